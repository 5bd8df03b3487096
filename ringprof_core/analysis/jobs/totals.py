"""The samples summed over steps: the small table that most analysis starts from."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from ringprof_core.analysis.stats import Floats, Ints
from ringprof_core.model.memo import once_per_run, remembered
from ringprof_core.model.metrics import BACKWARD, FORWARD
from ringprof_core.model.run import Run, quantity_names

KEY, CELL = ["iteration", "rank"], ["iteration", "rank", "phase"]
_AS_TEXT = pl.col("phase", "metric").cast(pl.String)
_NOTHING = pl.DataFrame(schema={"iteration": pl.Int32, "rank": pl.Int32, "phase": pl.String, "value": pl.Float64})


def phase_order(phase: str | None) -> tuple[int, str]:
    return 0 if phase in FORWARD else 1 if phase in BACKWARD else 2, phase or ""


@once_per_run
def _totals(run: Run) -> pl.DataFrame:
    """With the samples' compact labels. A figure without a step, beside its steps, is their sum."""
    rows, keys = run.samples.with_columns(stepped=pl.col("step").is_not_null()), ["metric", *CELL]
    if run.steps is None and _is_in_order(by_metric := rows.sort("metric", maintain_order=True), keys):
        return by_metric.select(*keys, "stepped", "value")
    sums = rows.lazy().group_by(*keys, "stepped").agg(pl.col("value").sum()).collect()
    if sums["stepped"].n_unique() > 1:
        sums = sums.filter(pl.col("stepped") == pl.col("stepped").max().over(keys))
    return sums.sort(keys)


def _is_in_order(rows: pl.DataFrame, keys: list[str]) -> bool:
    """Most logs state each cell once and in order, which is far cheaper to see than to group them."""
    rises = np.zeros(max(rows.height - 1, 0), np.bool_)
    for column in (rows[key].to_physical() for key in reversed(keys) if rows[key].count()):
        numbers = (column.cast(pl.Int32).fill_null(-1) if column.has_nulls() else column).to_numpy()
        rises = (numbers[1:] > numbers[:-1]) | ((numbers[1:] == numbers[:-1]) & rises)
    return bool(rises.all())


@once_per_run
def metric_totals(run: Run) -> pl.DataFrame:
    """A row for each metric, iteration, rank and phase, in that order."""
    return _totals(run).with_columns(_AS_TEXT)


def totals_of(run: Run, names: list[str]) -> pl.DataFrame:
    """These metrics' rows of `metric_totals`."""
    return _rows_of(run, names).with_columns(_AS_TEXT)


def _rows_of(run: Run, names: list[str]) -> pl.DataFrame:
    rows = _totals(run)
    logged = set(rows["metric"].dtype.categories)  # type: ignore[attr-defined]
    return rows.filter(pl.col("metric").is_in(wanted)) if (wanted := logged.intersection(names)) else rows.clear()


def summed(run: Run, names: list[str]) -> pl.DataFrame:
    """These metrics together, by iteration, rank and phase. The whole job's count only where no rank has any."""
    if not names or not (rows := _rows_of(run, names)).height:  # most figures that are asked for are not in a given log
        return _NOTHING
    if 0 < rows["rank"].count() < rows.height:
        rows = rows.drop_nulls("rank")
    if 0 < rows["phase"].count() < rows.height:  # the same metric without a phase is the sum of its phases
        rows = rows.filter(pl.col("phase").is_not_null() | pl.col("phase").is_null().all().over("metric"))
    each = side_by_side({str(at): own for at, own in enumerate(rows.partition_by("metric"))}, CELL)
    return each.select("iteration", "rank", pl.col("phase").cast(pl.String), value=pl.sum_horizontal(pl.exclude(CELL)))


def side_by_side(tables: Mapping[str, pl.DataFrame], keys: list[str]) -> pl.DataFrame:
    """Each table's `value` as a column of that name, in the order of the keys, which is each table's own."""
    first, *others = filled = [table for table in tables.values() if table.height] or [_NOTHING]
    if all(table.height == first.height and table[keys].equals(first[keys]) for table in others):
        values = {name: table["value"] if table.height else pl.lit(None, pl.Float64) for name, table in tables.items()}
        return first.select(*keys, **values)
    cells = pl.concat(table[keys] for table in filled).unique().sort(keys)
    for name, table in tables.items():
        own = table.select(*keys, pl.col("value").alias(name))
        cells = cells.join(own, on=keys, how="left", nulls_equal=True, maintain_order="left")
    return cells


def by_rank(run: Run, names: list[str], column: str = "value") -> pl.DataFrame:
    rows = summed(run, names)
    if rows["phase"].count():
        rows = rows.group_by("iteration", "rank", maintain_order=True).agg(pl.col("value").sum())
    return pl.DataFrame([rows["iteration"], rows["rank"], rows["value"].alias(column)])


@remembered(most=16)
def logged_figure(run: Run, quantity: str) -> pl.Series:
    """A figure such as the logged MFU, in each whole iteration."""
    rows = summed(run, quantity_names(run, quantity))
    return (rows.filter(in_whole_iteration(run)) if rows.height else rows)["value"]


def in_whole_iteration(run: Run) -> pl.Expr:
    partial = run.iterations["partial"]
    return ~pl.col("iteration").is_in([] if partial.all() else run.iterations["iteration"].filter(partial).to_list())


@once_per_run
def whole_iterations(run: Run) -> pl.Series:
    """The iterations that medians use: the whole ones or, if there is none, all."""
    whole = run.iterations.filter(~pl.col("partial"))
    return (whole if whole.height else run.iterations)["iteration"]


def rank_iterations(run: Run) -> int:
    """What a total over the whole iterations is divided by, for one iteration of a mean rank."""
    return max(len(whole_iterations(run)) * run.ranks.height, 1)


def least_of_ranks(run: Run, names: list[str], iterations: Ints) -> Floats:
    """These metrics on the rank that has least of them, in each of these iterations."""
    least = by_rank(run, names).drop_nulls("iteration").group_by("iteration").agg(pl.min("value")).sort("iteration")
    return looked_up(least["iteration"].to_numpy(), least["value"].to_numpy(), iterations)


def looked_up(keys: Ints, values: Floats, wanted: Ints, missing: float = 0) -> Floats:
    """The values of the `wanted` keys. `keys` are in order."""
    rows = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, 0)[rows] == wanted, np.append(values, missing)[rows], missing)


def fill_an_array(rows: pl.DataFrame, cells: int) -> bool:
    """A large array of this many cells would not be nearly all gaps."""
    return cells <= 10 * rows.height + 10_000


def as_array(rows: pl.DataFrame, **axes: Ints) -> Floats:
    """`value` with an axis for each of these columns, whose numbers are in order. NaN where there is no row."""
    array, places = np.full([len(numbers) for numbers in axes.values()], np.nan), []
    for name, numbers in axes.items():
        has_gaps, column = numbers[-1] - numbers[0] >= len(numbers), rows[name].to_numpy()
        places.append(np.searchsorted(numbers, column) if has_gaps else column - int(numbers[0]))
    array[tuple(places)] = rows["value"].to_numpy()
    return array


def known_sum(column: pl.Expr) -> pl.Expr:
    """Null, and not 0, where nothing is known."""
    return pl.when(column.count() > 0).then(column.sum())
