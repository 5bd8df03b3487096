"""Each rank's time by part of the iteration, by collective or by class of kernel."""

import polars as pl

from ringprof_core.analysis.jobs.bus import kind_name
from ringprof_core.analysis.jobs.totals import in_whole_iteration, totals_of
from ringprof_core.analysis.jobs.trace.measure.kernels import classes_by_rank
from ringprof_core.analysis.measure.collectives import collectives_by_rank
from ringprof_core.model.kernel_names import KERNEL_CLASSES
from ringprof_core.model.memo import remembered
from ringprof_core.model.run import Run, metric_names, quantity_names
from ringprof_core.text.glossary import metric_label

MOST_KINDS = 24


@remembered(most=3)
def kinds_of_work(run: Run, by: str) -> pl.DataFrame:
    """rank, name, value: seconds an iteration, with the weightiest kind first."""
    cells = {"part": _parts, "collective": _collectives, "kernel": _kernel_classes}[by](run)
    weights = cells.group_by("name").agg(weight=pl.col("value").sum()).sort("weight", "name", descending=True)
    return weights.head(MOST_KINDS).join(cells, on="name", maintain_order="left").select("rank", "name", "value")


def _parts(run: Run) -> pl.DataFrame:
    """Transfers count only where no wait is logged, or they would count twice."""
    blocked = metric_names(run, "wait") or metric_names(run, "comm")
    names = [*metric_names(run, "compute"), *blocked, *quantity_names(run, "idle"), *quantity_names(run, "copy")]
    rows = totals_of(run, names).drop_nulls("rank").filter(in_whole_iteration(run))
    by_iteration = rows.group_by("iteration", "rank", name="metric").agg(pl.col("value").sum())
    typical = by_iteration.group_by("rank", "name").agg(pl.col("value").median())
    return typical.with_columns(pl.col("name").cast(pl.String).replace({name: metric_label(name) for name in names}))


def _collectives(run: Run) -> pl.DataFrame:
    rows = collectives_by_rank(run).drop_nulls(["rank", "time_s"])
    names = [kind_name(axis, collective) for axis, collective in rows.select("axis", "collective").iter_rows()]
    return rows.select("rank", name=pl.Series(names, dtype=pl.String), value="time_s")


def _kernel_classes(run: Run) -> pl.DataFrame:
    return classes_by_rank(run).select("rank", name=pl.col("class").replace(KERNEL_CLASSES), value="time_s")
