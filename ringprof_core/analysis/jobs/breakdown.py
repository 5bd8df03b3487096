"""An iteration's time and its parts, as far as the log states them. Each schedule adds what it can model."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from ringprof_core.analysis.jobs.totals import KEY, by_rank, in_whole_iteration, side_by_side, totals_of
from ringprof_core.analysis.stats import median, median_of
from ringprof_core.model.hardware import find_gpu
from ringprof_core.model.memo import once_per_run
from ringprof_core.model.run import Run, metric_names, quantity_names
from ringprof_core.text.units import gbps

Basis = Literal["measured", "modelled", "compute only"]
PARTS = ("compute_s", "comm_s", "exposed_comm_s", "idle_s", "sent_bytes")
Parts = dict[str, pl.DataFrame]  # each of PARTS -> iteration, rank, value, in that order
_FASTEST_LINK = 1800e9  # twice the best GPU link there is


@dataclass(frozen=True)
class Timing:
    basis: Basis | None
    times: pl.DataFrame  # iteration, time_s; whole iterations only, in order
    parts: pl.DataFrame  # iteration, rank and PARTS; all iterations
    start_up: tuple[int, ...] = ()  # the first iterations, where the schedule knows them to be no measure of the job

    @property
    def time_s(self) -> float | None:
        return median_of(self.times["time_s"].slice(len(self.start_up)))


def logged_parts(run: Run, exposed: list[str]) -> Parts:
    """`exposed` names the metrics during which a rank is blocked."""
    return {
        "compute_s": by_rank(run, metric_names(run, "compute")),
        "comm_s": by_rank(run, trusted_transfer_metrics(run)),
        "exposed_comm_s": by_rank(run, exposed),
        "idle_s": by_rank(run, quantity_names(run, "idle")),
        "sent_bytes": by_rank(run, _all_that_is_sent(run)),
    }


def logged_total(run: Run) -> pl.DataFrame:
    """The widest total that the log has: the job's before a rank's, an iteration's before its phases'."""
    rows = totals_of(run, metric_names(run, "total"))
    for wider in ("phase", "rank"):
        if 0 < rows[wider].null_count() < rows.height:
            rows = rows.filter(pl.col(wider).is_null())
    return slowest_of_each_phase(rows)


def slowest_of_each_phase(rows: pl.DataFrame) -> pl.DataFrame:
    if rows["iteration"].n_unique() < rows.height:
        slowest = rows.group_by("iteration", "phase").agg(pl.col("value").max())
        rows = slowest.group_by("iteration").agg(pl.col("value").sum())
    return rows.select("iteration", time_s="value").sort("iteration")


def as_timing(run: Run, basis: Basis, times: pl.DataFrame, columns: Parts) -> Timing:
    """`times` are in order. Idle time that is not logged is what compute and exposed communication leave of them."""
    whole = times.filter(in_whole_iteration(run), pl.col("time_s") > 0)
    parts = side_by_side({name: columns[name] for name in PARTS}, KEY)
    if 0 < parts["rank"].count() < parts.height:
        parts = parts.drop_nulls("rank")
    if parts.height and not columns["idle_s"].height and basis != "compute only":
        rest = (pl.col("time_s") - pl.col("compute_s") - pl.col("exposed_comm_s")).clip(lower_bound=0)
        rest = rest.round(12)  # what is left below a picosecond is the sums' rounding, not idle time
        parts = parts.join(times, on="iteration", how="left", maintain_order="left")
        parts = parts.with_columns(idle_s=rest).drop("time_s")
    return Timing(basis if whole.height else None, whole, parts)


def typical_parts(run: Run, timed: Timing) -> dict[str, float | None]:
    """Each of PARTS in the median iteration, as a mean over ranks."""
    if not timed.parts.height:
        return dict.fromkeys(PARTS)
    counted = timed.parts.filter(in_whole_iteration(run), ~pl.col("iteration").is_in(timed.start_up))
    return counted.group_by("iteration").agg(pl.col(PARTS).mean()).median().drop("iteration").row(0, named=True)


def exposed_parts(exposed_s: float, transfers_s: float) -> dict[str, float]:
    return {"transfers": min(transfers_s, exposed_s), "waiting": round(max(exposed_s - transfers_s, 0), 12)}


def _all_that_is_sent(run: Run) -> list[str]:
    """The metrics of bytes, or none if a collective's kernels ran without a size: unknown is not 0."""
    names = metric_names(run, "bytes")
    traced = {one.collective for one in run.metrics.values() if one.role == "other" and one.includes_wait}
    return [] if traced - {run.metrics[name].collective for name in names} - {"barrier", None} else names


@once_per_run
def impossible_timers(run: Run) -> dict[str, str]:
    """Transfer timers that imply more bandwidth than a link has, each with the evidence."""
    gpu = find_gpu(run.facts.gpu_model)
    ceiling = min(_FASTEST_LINK, 20 * gpu.link_gbps * 1e9) if gpu else _FASTEST_LINK
    found = {}
    for name in metric_names(run, "comm"):
        metric = run.metrics[name]
        sizes = metric_names(run, "bytes", metric.channel)
        if not sizes or metric.includes_wait or (metric.channel is None and run.facts.topology != "ring"):
            continue
        both = by_rank(run, sizes, "bytes").join(by_rank(run, [name]), on=["iteration", "rank"], nulls_equal=True)
        rate = median(both["bytes"].to_numpy() / np.maximum(both["value"].to_numpy(), 1e-12))
        if rate > ceiling:
            implied = gbps(rate) if median(both["value"]) > 0 else "transfers in no time at all"
            found[name] = f"{name} implies {implied}, which no link carries, so it is not used."
    return found


def trusted_transfer_metrics(run: Run) -> list[str]:
    return [name for name in metric_names(run, "comm") if name not in impossible_timers(run)]
