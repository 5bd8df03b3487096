"""Which group's collectives cost what, and whether they are slow or waiting. A trace says most; a log what it can."""

from typing import Any

import numpy as np
import polars as pl

from ringprof_core.analysis.jobs.bus import KIND, kind_name
from ringprof_core.analysis.jobs.choice import tables_of
from ringprof_core.analysis.jobs.trace.measure.kernels import changes
from ringprof_core.model.benchmark import bus_curve
from ringprof_core.model.memo import once_per_run
from ringprof_core.model.run import Run

AMOUNTS = ("calls", "bytes", "time_s", "transfer_s", "wait_s", "exposed_s")
_SIZES_AN_OCTAVE = 4  # sizes nearer than this are one point of a curve
_NO_WAIT_S = 1e-8  # below the clocks' resolution


@once_per_run
def collectives_by_rank(run: Run) -> pl.DataFrame:
    """`bus.RANK_COLUMNS`: a row for each rank, axis and collective, as a mean over the whole iterations."""
    return tables_of(run).traffic_by_rank()


@once_per_run
def collectives(run: Run) -> pl.DataFrame:
    """A row for each axis and collective, the costliest first. `AMOUNTS` are of an iteration, as a mean over ranks.

    `last_rank` is the one that the others wait for longest, and `last_rank_s` how long that is.
    """
    late = pl.col("late_s").max()
    rows, ranks = collectives_by_rank(run), tables_of(run).callers()
    table = rows.group_by(KIND).agg(
        pl.col(AMOUNTS).mean() * pl.len() / ranks,  # a rank whose figure is unknown is like the others, and not 0
        bus_gb_per_s=pl.when(pl.col("bus_s").sum() > 0).then(pl.col("bus_bytes").sum() / pl.col("bus_s").sum() / 1e9),
        is_bound=pl.col("is_bound").any(),
        last_rank=pl.when(late > _NO_WAIT_S).then(pl.col("rank").filter(pl.col("late_s") == late).min()),
        last_rank_s=pl.when(late > _NO_WAIT_S).then(late),
    )
    table = table.with_columns(pl.col("bytes").replace(0, None))  # only the receiving ends stated a size
    return table.sort("exposed_s", "time_s", *KIND, descending=[True, True, False, False], nulls_last=True)


def collective_records(run: Run) -> list[dict[str, Any]]:
    """What `ringprof collectives --json` prints."""
    records = []
    for row in collectives(run).iter_rows(named=True):
        axis, collective = row["axis"], row["collective"]
        details = {
            "groups": tables_of(run).groups_of(axis, collective),
            "routes": routes(run, axis, collective).drop(KIND).to_dicts(),
            "by_size": bandwidth_by_size(run).filter(axis=axis, collective=collective).drop(KIND).to_dicts(),
        }
        records.append({"run": run.name, **row, **details})
    return records


def exposed_by_axis(run: Run) -> dict[str, float]:
    """Seconds of an iteration, as a mean over ranks. Calls of two kinds that are exposed at once count in both."""
    return dict(collectives(run).drop_nulls("exposed_s").group_by("axis").agg(pl.sum("exposed_s")).sort("axis").rows())


def routes(run: Run, axis: str, collective: str) -> pl.DataFrame:
    """`bus.ROUTE_COLUMNS` for each group or link, with its `slowdown` against the median one.

    The slowest come first, and those that are only bounds last: they may just have waited for a missing rank.
    """
    table = _all_routes(run).filter(axis=axis, collective=collective)
    cost = pl.col("call_s") if table["bus_gb_per_s"].null_count() else 1 / pl.col("bus_gb_per_s")
    table = table.with_columns(slowdown=(cost / cost.median() - 1).fill_nan(None))
    return table.sort("is_bound", "slowdown", "route", descending=[False, True, False], nulls_last=True)


@once_per_run
def _all_routes(run: Run) -> pl.DataFrame:
    return tables_of(run).traffic_by_route()


@once_per_run
def bandwidth_by_size(run: Run) -> pl.DataFrame:
    """axis, collective, ranks, bytes, calls, call_s and bus_gb_per_s: the median call of each size."""
    calls = tables_of(run).traffic_by_size()
    points = calls.group_by(*KIND, "ranks", step=(pl.col("bytes").log(2) * _SIZES_AN_OCTAVE).round()).agg(
        pl.median("bytes"),
        calls=pl.len(),
        call_s=pl.median("call_s"),
        bus_gb_per_s=(pl.col("bus_bytes") / pl.col("call_s") / 1e9).median(),
    )
    return points.drop("step").sort(*KIND, "bytes")


def share_of_benchmark(run: Run, benchmark: Run) -> list[tuple[str, str, int | None, float]]:
    """Axis, collective, the group's size, and the run's bus bandwidth over the benchmark's at the same sizes.

    Sizes beyond the benchmark's are left out, and each size weighs as much as its calls take.
    """
    shares, curves = [], bus_curve(benchmark).filter(pl.col("bytes") > 0, pl.col("bus_gb_per_s") > 0)
    for (axis, collective, ranks), points in bandwidth_by_size(run).group_by(*KIND, "ranks", maintain_order=True):
        curve = curves.filter(collective=collective)
        if curve.height and (points := points.filter(pl.col("bytes").is_between(*curve["bytes"][[0, -1]]))).height:
            expected = np.exp(np.interp(np.log(points["bytes"]), np.log(curve["bytes"]), np.log(curve["bus_gb_per_s"])))
            share = np.average(points["bus_gb_per_s"].to_numpy() / expected, weights=points["calls"] * points["call_s"])
            shares.append((axis, collective, ranks, float(share)))
    return shares


def changed_collectives(base: Run, new: Run) -> pl.DataFrame:
    """name, base_s, new_s and change_s, of transfer and waiting together; then each part's change."""

    def named(run: Run) -> pl.DataFrame:
        table = collectives(run).drop_nulls("time_s")
        return table.with_columns(name=pl.Series([kind_name(*kind) for kind in table[KIND].rows()], dtype=pl.String))

    return changes(named(base), named(new), "transfer_s", "wait_s", "exposed_s")
