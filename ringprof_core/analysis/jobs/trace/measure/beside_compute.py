"""The time of an iteration in which no compute kernel runs: transfers, waiting for a peer, and gaps."""

import polars as pl

from ringprof_core.analysis.jobs.base import Schedule
from ringprof_core.analysis.jobs.breakdown import exposed_parts, typical_parts
from ringprof_core.analysis.jobs.bus import by_collective
from ringprof_core.analysis.jobs.totals import in_whole_iteration, logged_figure, rank_iterations
from ringprof_core.analysis.jobs.trace.measure.calls import matched_calls
from ringprof_core.analysis.jobs.trace.measure.idle import idle_by_rank
from ringprof_core.analysis.jobs.trace.measure.work import LENGTH, time_beside, work_intervals
from ringprof_core.model.memo import once_per_run
from ringprof_core.model.operations import COPY
from ringprof_core.model.run import Run

_BUBBLE = {"PP send/receive": "The bubble and uneven stages (PP send/receive)"}


def traced_rest(schedule: Schedule, rest_s: float) -> dict[str, float]:
    moving_s, waiting_s = (float(exposed_by_call(schedule.run)[part].sum()) for part in ("transfers", "waiting"))
    exposed_s = typical_parts(schedule.run, schedule.timing())["exposed_comm_s"]
    exposed_s = moving_s + waiting_s if exposed_s is None else exposed_s
    parts = exposed_parts(min(exposed_s, rest_s), exposed_s * moving_s / (moving_s + waiting_s or 1))
    return parts | {"idle": max(rest_s - sum(parts.values()), 0)}


def inside(run: Run, part: str, part_s: float) -> pl.DataFrame:
    if part in ("transfers", "waiting"):
        calls = by_collective(exposed_by_call(run), part)
        return calls.with_columns(pl.col("name").replace(_BUBBLE)) if part == "waiting" else calls
    causes = idle_by_rank(run).rows() if run.ranks.height else []
    rows = [(f"Gaps: {cause}", time_s / run.ranks.height) for _, cause, time_s in causes]
    rows.append(("Copies alone", logged_figure(run, COPY).mean() or 0))
    rest = "A shorter step than the slowest rank's" if run.ranks.height > 1 else "Other idle time"
    rows.append((rest, part_s - sum(time_s for _, time_s in rows)))
    return pl.DataFrame(rows, {"name": pl.String, "time_s": pl.Float64}, orient="row")


@once_per_run
def exposed_by_call(run: Run) -> pl.DataFrame:
    """A trace's communication with no compute beside it, in seconds of an iteration.

    The columns are axis, collective, transfers, waiting, and `is_bound` where transfers may hold waits.
    A kernel waits first, and then moves its data. Where two run at once, moving counts before waiting.
    """
    work = work_intervals(run)
    # A pipeline's message whose other end is unseen is mostly the bubble. The quickest of its size is the transfer.
    in_bubble = pl.col("is_bound") & (pl.col("axis") == "pp") & (pl.col("collective") == "send_recv")
    quickest = pl.col("transfer").min().over("axis", "collective", "bytes")
    calls = matched_calls(run).with_columns(transfer=pl.when(in_bubble).then(quickest).otherwise("transfer"))
    calls = calls.group_by("id").agg(pl.first("axis", "collective"), pl.max("transfer", "is_bound"))
    kernels = work.filter(in_whole_iteration(run)).join(calls, on="id")
    moving = kernels.with_columns(since=pl.max_horizontal("since", pl.col("until") - pl.col("transfer")))
    computing = work.filter("computes").select("since", "until")
    parts = [
        _uncovered(moving, computing, "transfers"),
        _uncovered(kernels, pl.concat([computing, moving.select("since", "until")]), "waiting"),
    ]
    totals = pl.concat(parts, how="diagonal").group_by("axis", "collective")
    means = (pl.sum("transfers", "waiting") / rank_iterations(run)).round(12)
    return totals.agg(means, pl.col("is_bound").any()).sort("axis", "collective")


def _uncovered(rows: pl.DataFrame, others: pl.DataFrame, name: str) -> pl.DataFrame:
    """Each row's time that neither the others nor an earlier row cover."""
    own = pl.max_horizontal("since", pl.col("until").cum_max().shift()).clip(upper_bound="until")
    rows = rows.sort("since").with_columns(since=own)
    bare = (LENGTH - pl.Series(time_beside(rows, others), dtype=pl.Float64)).clip(0)
    return rows.select("axis", "collective", "is_bound", bare.alias(name))
