"""What the profiler itself costs. It slows the host, so a trace's step can be longer than the job's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from ringprof_core.analysis.jobs.changes import FreeHosts
from ringprof_core.analysis.jobs.choice import schedule_of
from ringprof_core.analysis.jobs.totals import in_whole_iteration, rank_iterations
from ringprof_core.analysis.jobs.trace.measure.work import has_gpu_work
from ringprof_core.analysis.measure.summary import summarize
from ringprof_core.analysis.measure.timing import timing
from ringprof_core.analysis.replay.replays import mean_gain_s, replayed
from ringprof_core.model.benchmark import is_benchmark
from ringprof_core.model.hardware import find_gpu
from ringprof_core.model.memo import once_per_run, remembered
from ringprof_core.model.operations import ON_GPU
from ringprof_core.model.run import Run
from ringprof_core.text.units import percent, seconds

# Of the host's time, for each launch with its operators. modded-nanogpt's trace, with shapes, shows 9 µs.
_MOST_A_LAUNCH_S = 20e-6
_NOISE = 0.02  # a log's step can be this much longer than the trace's
_COMPILED = 0.25  # of the kernels, in compiled regions


@dataclass(frozen=True)
class ProfilerCost:
    seconds: float  # of an iteration
    is_measured: bool  # against a log of the same job; else the most that it is likely to be
    text: str


@once_per_run
def profiler_cost(run: Run) -> ProfilerCost | None:
    """None unless the trace recorded a host's operators beside a GPU, or the step without it is known."""
    time_s, facts = timing(run).time_s, run.facts
    if not (time_s and has_gpu_work(run)):
        return None

    def share_text(cost_s: float) -> str:
        return f"{seconds(cost_s)} ({percent(cost_s / time_s)})"

    if facts.unprofiled_time:
        cost_s = max(time_s - facts.unprofiled_time, 0)
        text = (
            f"A step takes {seconds(facts.unprofiled_time)} without the profiler ({facts.origin('unprofiled_time')}) "
            f"and {seconds(time_s)} in this trace, so the profiler costs {share_text(cost_s)}."
        )
        return ProfilerCost(cost_s, True, text)
    if not run.operators.height or schedule_of(run).cannot(freed := FreeHosts(loading=False)):
        return None
    launches = run.operations.select((ON_GPU & in_whole_iteration(run)).sum()).item() / rank_iterations(run)
    hosts_s = mean_gain_s(run, replayed(run), replayed(run, (freed,)))
    cost_s = min(launches * _MOST_A_LAUNCH_S, max(hosts_s, 0))
    text = (
        f"Up to {share_text(cost_s)} of a step, in idle and waiting time, may be the profiler's own (modelled): it "
        f"slows each of {launches:,.0f} launches. A log of the same job, loaded beside the trace, settles that."
    )
    return ProfilerCost(cost_s, False, text)


def is_compiled(run: Run) -> bool:
    """Inductor names its kernels, and its regions hold the products between them. Other regions may fuse nothing."""
    is_triton = pl.col("name").str.starts_with("triton_")
    if not run.operations.select(is_triton.any()).item():
        return False
    from_compiler = pl.col("scope").str.contains("Compiled") | is_triton
    ids = run.operators.filter(from_compiler)["id"].implode()
    compiled = pl.col("operator").is_in(ids).fill_null(False) | is_triton
    return bool((run.operations.filter(kind="compute").select(compiled.mean()).item() or 0) >= _COMPILED)


def beside_its_log(run: Run, runs: Sequence[Run]) -> Run:
    """A trace with the step time of the one loaded log that can be of the same job. Any other run is unchanged."""
    if run.facts.unprofiled_time or not has_gpu_work(run):
        return run
    logs = [other for other in runs if _can_be_its_log(other, run)]
    return _with_step(run, timing(logs[0]).time_s, logs[0].name) if len(logs) == 1 else run


def _can_be_its_log(log: Run, trace: Run) -> bool:
    """The same GPU count, nothing that tells them apart, and a step between the trace's compute and its whole."""
    ours, theirs = trace.facts, log.facts
    if log.kernels.height or is_benchmark(log) or ours.simulated != theirs.simulated:
        return False
    is_in_its_folder = {source.origin for source in log.sources} == {source.origin for source in trace.sources}
    if theirs.gpus != ours.gpus and not (is_in_its_folder and (theirs.gpus is None or theirs.gpus_is_floor)):
        return False
    models = {gpu.peak_tflops for facts in (ours, theirs) if (gpu := find_gpu(facts.gpu_model))}
    logged, traced = timing(log), summarize(trace)
    if len(models) > 1 or logged.basis != "measured" or not (logged.time_s and traced.time_s):
        return False
    return (traced.compute_s or 0) <= logged.time_s <= (1 + _NOISE) * traced.time_s


@remembered(most=1)
def _with_step(run: Run, time_s: float | None, log: str) -> Run:
    return replace(run, facts=run.facts.stating(f"the log {log}", unprofiled_time=time_s))
