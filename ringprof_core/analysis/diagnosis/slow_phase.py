"""Time that is neither forward nor backward: a phase that dominates, recomputation, the optimizer, and copies."""

import math
from dataclasses import replace

import polars as pl

from ringprof_core.analysis.diagnosis.finding import MEDIUM_SHARE, Evidence, Fault, Outcome
from ringprof_core.analysis.diagnosis.operators import is_worth_a_replay, sped_up, speedup
from ringprof_core.analysis.efficiency.memory import gib, peak_memory
from ringprof_core.analysis.efficiency.operators import gpu_rows, operator_rows
from ringprof_core.analysis.jobs.changes import ScaleWork
from ringprof_core.analysis.jobs.choice import tables_of
from ringprof_core.analysis.jobs.totals import logged_figure
from ringprof_core.analysis.measure.iteration_times import mean_time_s, settled_iterations, settled_times
from ringprof_core.analysis.stats import median
from ringprof_core.model.operations import COMPUTE, COPY, RECOMPUTE
from ringprof_core.model.run import Run
from ringprof_core.text.units import number, percent, seconds, upper_first

# Of an iteration. A timer also holds the optimizer's collectives, and generation rivals the training itself.
_LEAST_BY_TIMER, _LEAST_IN_KERNELS = 0.4, 0.1
_PHASES = {
    "optimizer": (
        "the optimizer",
        "Run the optimizer fused on the GPU; shard its state rather than offload it.",
    ),
    "generation": ("generation", "Give generation more GPUs or larger batches, or cap the longest responses."),
}
_MANY_COPIES = 0.1  # of an iteration
_DIRECTIONS = {
    "HtoD": (
        "from the host",
        "Keep that data on the GPU, or copy it from pinned memory on a side stream, ahead of use.",
    ),
    "DtoH": ("to the host", "Offload less, or copy into pinned memory on a side stream."),
    "": ("between buffers", "Find the .to(), .clone() or .contiguous() behind them, and avoid it or overlap it."),
}


def check_slow_phase(run: Run) -> Outcome:
    times, phases = settled_times(run), tables_of(run).phases(settled_iterations(run))
    if not (phase := max(phases, key=lambda phase: phase.seconds, default=None)):
        return Outcome()
    if not (_LEAST_BY_TIMER if phase.metric else _LEAST_IN_KERNELS) <= phase.seconds / median(times["time_s"]) < 1:
        return Outcome()
    words, advice = _PHASES.get(phase.name, (phase.name, f"Profile {phase.name} by itself, or overlap it."))
    sign = f"by the timer {phase.metric}" if phase.metric else f"in {number(phase.kernels)} kernels"
    text = f"{upper_first(words)} takes {seconds(phase.seconds)} of a usual iteration, {sign}."
    text += " A faster one wins only a part of its cost." * bool(phase.fix)
    evidence = Evidence("iteration_times", phase.metric) if phase.metric else Evidence("operators", phase=phase.name)
    title = f"{upper_first(words)} {'dominates the step' if phase.metric else 'is slow'}"
    fault = Fault("slow_phase", text, phase.fix, evidence, advice=advice, title=title, least_share=MEDIUM_SHARE)
    return Outcome([fault if phase.fix else replace(fault, lost=dict.fromkeys(times["iteration"], phase.seconds))])


def check_recomputation(run: Run) -> Outcome:
    if not run.operators.height:
        return Outcome()
    again_s = float(operator_rows(run).filter(kind=COMPUTE, phase=RECOMPUTE)["time_s"].sum())
    if not (again_s and is_worth_a_replay(run, again_s)):
        return Outcome()
    text = f"Backward runs forward operators again, for {seconds(again_s)} an iteration."
    if (headroom := min(peak_memory(run)["headroom_bytes"].drop_nulls(), default=None)) is not None:
        text += f" The fullest GPU has {gib(headroom)} to spare."
    undo, evidence = ScaleWork(math.inf, RECOMPUTE), Evidence("operators", phase=RECOMPUTE)
    advice = "Recompute fewer layers, or only attention, as far as memory allows."
    return Outcome([speedup("recomputation", text, undo, evidence, "Activations are recomputed", advice)])


def check_copies(run: Run) -> Outcome:
    """Only the copies with no kernel beside them count: the others are hidden."""
    if (rows := gpu_rows(run)) is None or not len(alone := logged_figure(run, COPY)):
        return Outcome()
    alone_s, time_s = float(alone.sum()) / len(alone), mean_time_s(run)
    if alone_s < _MANY_COPIES * time_s:
        return Outcome()
    rows = rows.filter(kind=COPY)
    direction = pl.col("name").str.extract("(HtoD|DtoH)").fill_null("")
    most, most_s = rows.group_by(direction).agg(pl.sum("time_s")).sort("time_s").row(-1)
    way, advice = _DIRECTIONS[most]
    text = (
        f"Copies {way} take {seconds(most_s)} of {seconds(time_s)}, and for {seconds(alone_s)} "
        f"({percent(alone_s / time_s)}) a GPU runs nothing but copies."
    )
    undo, evidence = sped_up(run, rows, math.inf), Evidence("efficiency", name="idle")
    return Outcome([Fault("copy_bound", text, undo, evidence, advice=advice, title=f"Copies {way} hold up the GPU")])
