"""A run's headline figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import polars as pl

from ringprof_core.analysis.efficiency import mfu
from ringprof_core.analysis.efficiency.mfu_gap import gap_notes
from ringprof_core.analysis.jobs.breakdown import PARTS, impossible_timers, typical_parts
from ringprof_core.analysis.jobs.choice import schedule_of
from ringprof_core.analysis.jobs.totals import known_sum
from ringprof_core.analysis.measure.timing import timing
from ringprof_core.analysis.stops.ending import ending
from ringprof_core.analysis.stops.goodput import goodput
from ringprof_core.model.memo import once_per_run, own_copy
from ringprof_core.model.run import Run
from ringprof_core.model.tables import conform
from ringprof_core.text.asking import ask_for


@dataclass(frozen=True)
class Summary:
    """Times are seconds an iteration, as a mean over ranks; `per_rank` is totalled over the whole input."""

    name: str
    format: str
    gpus: int | None
    gpu_model: str | None
    ranks: int
    iterations: int
    steps: int | None
    time_s: float | None
    time_basis: str | None
    compute_s: float | None
    comm_s: float | None
    exposed_comm_s: float | None
    idle_s: float | None
    sent_bytes: float | None
    tokens_per_s: float | None
    tokens_per_s_per_gpu: float | None
    tflops_per_gpu: float | None
    mfu: float | None
    hfu: float | None
    flops_basis: str | None  # "shape": ringprof's formula; "logged": the framework's own count; "trace": its shapes
    logged_tflops_per_gpu: float | None
    logged_mfu: float | None
    notes: list[str] = field(repr=False)
    per_rank: pl.DataFrame = field(repr=False)
    samples_per_s: float | None = None
    layout: dict[str, int] | None = None  # each axis's degree, stated or inferred
    gpus_is_floor: bool = False  # the job had at least `gpus`
    mfu_is_floor: bool = False  # some of a trace's products could not be counted
    goodput: float | None = None  # the share of the wall time spent on steps that were kept
    wall_time: dict[str, Any] | None = field(default=None, repr=False)  # where the rest of it went
    ending: dict[str, Any] | None = field(default=None, repr=False)  # finished, cut off or failed, and where

    def to_dict(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)} | {"per_rank": self.per_rank.to_dicts()}


def summarize(run: Run) -> Summary:
    return own_copy(_summary(run))


@once_per_run
def _summary(run: Run) -> Summary:
    timed, facts = timing(run), run.facts
    per_rank = conform(run.ranks, {"rank": pl.Int32} | dict.fromkeys(PARTS, pl.Float64))
    if timed.parts.height:
        totals = timed.parts.group_by("rank").agg(known_sum(pl.col(PARTS)))
        per_rank = run.ranks.select("rank").join(totals, on="rank", how="left", maintain_order="left")
    flops, rate, wall = mfu.headline(run), mfu.tokens_per_s(run), goodput(run)
    return Summary(
        name=run.name,
        format=run.format,
        gpus=facts.gpus,
        gpu_model=facts.gpu_model,
        ranks=run.ranks.height,
        iterations=run.iterations.height,
        steps=run.steps,
        time_s=timed.time_s,
        time_basis=timed.basis,
        **typical_parts(run, timed),
        tokens_per_s=rate,
        tokens_per_s_per_gpu=rate / facts.gpus if rate and facts.gpus else mfu.logged(run, "tokens_per_s_per_gpu"),
        tflops_per_gpu=flops.tflops_per_gpu,
        mfu=flops.mfu,
        hfu=flops.hfu,
        flops_basis=flops.basis,
        logged_tflops_per_gpu=mfu.logged(run, "tflops"),
        logged_mfu=mfu.logged(run, "mfu"),
        notes=[*caveats(run), *map(str, run.notes)],
        per_rank=per_rank,
        samples_per_s=mfu.samples_per_s(run),
        layout=dict(schedule_of(run).layout.all_degrees) or None,
        gpus_is_floor=run.may_have_more_gpus,
        mfu_is_floor=flops.is_floor,
        goodput=wall.share if wall else None,
        wall_time=wall.to_dict() if wall else None,
        ending=ending(run).to_dict(),
    )


def layout_text(run: Run) -> str | None:
    """As in `TP 2 x PP 2 x DP 2`, with a word where any of it is not stated."""
    layout = schedule_of(run).layout
    return (text := layout.describe()) and f"{text}{' (inferred)' if layout.is_inferred else ''}"


def gpu_count_text(run: Run) -> str | None:
    return f"{run.facts.gpus:,}{'+' * run.may_have_more_gpus}" if run.facts.gpus else None


def gpus_text(run: Run) -> str | None:
    """As in `1 GPU` or `98+ GPUs`."""
    return f"{gpu_count_text(run)} GPU{'s' * (run.facts.gpus > 1)}" if run.facts.gpus else None


def gpu_count_column(runs: Sequence[Run]) -> Sequence[int | str | None]:
    """Numbers, which a table can sort, unless one of them needs its `+`."""
    if any(run.may_have_more_gpus for run in runs):
        return [gpu_count_text(run) for run in runs]
    return [run.facts.gpus for run in runs]


def caveats(run: Run) -> list[str]:
    """What a reader of this run's figures has to know."""
    timed, facts = timing(run), run.facts
    notes = ["This data is simulated."] if facts.simulated else []
    if run.iterations.height and run.iterations["partial"].all():
        notes.append("The log is cut off, so its figures cover only a part of an iteration.")
    if timed.basis == "compute only":
        notes.append("The log says nothing on transfer time, so its time is compute alone: a lower bound.")
    notes += schedule_of(run).caveats()
    if facts.gpus is None:
        notes.append(ask_for("The log states no GPU count.", "Give it", "gpus", "N"))
    return [*notes, *impossible_timers(run).values(), *mfu.mfu_warnings(run), *gap_notes(run)]
