"""Ranks against steps, iterations or kinds of work, reduced to a screen's size without averaging an outlier away."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from ringprof_core.analysis.diagnosis import Evidence, Finding
from ringprof_core.analysis.jobs.choice import schedule_of, tables_of
from ringprof_core.analysis.jobs.totals import metric_totals, phase_order, whole_iterations
from ringprof_core.analysis.stats import Floats, Ints, median, ratio
from ringprof_core.analysis.views.kinds_of_work import kinds_of_work
from ringprof_core.model.memo import once_per_run, remembered
from ringprof_core.model.metrics import Metric
from ringprof_core.model.run import Run, quantity_names

Across = Literal["step", "iteration", "part", "collective", "kernel"]
#: Columns that are kinds of work. They take all of a run's times, so a view's metric and phase do not apply.
CATEGORIES: dict[Across, str] = {"part": "Part of the iteration", "collective": "Collective", "kernel": "Kernel class"}
Window = tuple[int, int] | None
MOST_ROWS, MOST_COLUMNS = 128, 128
_MOST_GROUPS = 32


@dataclass(frozen=True)
class View:
    metric: str
    phase: str | None = None  # None sums the phases
    iteration: int | None = None  # None is the median of the whole ones
    across: Across = "step"


@dataclass(frozen=True)
class Axis:
    """Each bin's first and last rank, step or iteration."""

    first: Ints
    last: Ints

    @property
    def is_binned(self) -> bool:
        return bool((self.first != self.last).any())

    def bins_of(self, numbers: Sequence[int]) -> Ints:
        """The bins that hold any of these, in order."""
        wanted = np.asarray(numbers)[:, None]
        return np.flatnonzero(((wanted >= self.first) & (wanted <= self.last)).any(axis=0))


@dataclass(frozen=True)
class Heat:
    view: View
    unit: str
    cells: pl.DataFrame  # rank, column, value, deviation: exact, inside the window
    rows: Axis
    columns: Axis
    values: Floats  # [row, column]: a bin shows its cell that lies furthest from the other ranks
    deviations: Floats
    cell_ranks: Floats  # which cell that is
    cell_columns: Floats
    is_relative: bool  # deviations are fractions of the peers' median; else differences from it
    totals: pl.DataFrame  # rank, total: the most unusual rank of each row
    labels: tuple[str, ...] = ()  # of the columns, where they are kinds of work

    @property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self.values).any())

    @property
    def most_unusual_rank(self) -> int:
        return int(self.totals["rank"][(self.totals["total"] - median(self.totals["total"])).abs().arg_max() or 0])


def holder_of(run: Run, metric: str) -> Run:
    """The run that has this metric's samples: the run itself, or the ring inside its trace."""
    return run if metric in run.metrics else tables_of(run).by_step


def metric_of(run: Run, view: View) -> Metric:
    return holder_of(run, view.metric).metrics[view.metric]


@once_per_run
def metric_phases(run: Run) -> dict[str, tuple[list[str], bool]]:
    """For each metric that has ranks, the weightiest roles first: its phases, and whether it has steps."""
    ring = tables_of(run).by_step
    by_metric = metric_totals(run).drop_nulls("rank").group_by("metric")
    rows = by_metric.agg(pl.col("phase").drop_nulls().unique(), pl.any("stepped"))
    order = ["compute", "wait", "comm", "total", "bytes", "other"]
    found = {name: (sorted(phases, key=phase_order), stepped) for name, phases, stepped in rows.iter_rows()}
    own = dict(sorted(found.items(), key=lambda item: (order.index(run.metrics[item[0]].role), item[0])))
    return own if ring is run else metric_phases(ring) | own


def default_view(run: Run, metric: str | None = None) -> View | None:
    available = metric_phases(run)
    metric = metric if metric in available else next(iter(available), None)
    if metric is None:
        return None
    phases, stepped = available[metric]
    return View(metric, phases[-1] if phases and stepped else None, across=columns_offered(run, metric)[0])


def columns_offered(run: Run, metric: str) -> list[Across]:
    """What a map of this run can have as its columns, the most telling first. One column alone is no map."""
    offered: list[Across] = ["step"] if metric_phases(run)[metric][1] else []
    offered += ["iteration"] if len(whole_iterations(run)) > 1 else []
    # A ring's steps say more than its sums do, and working those out would slow every click.
    kinds = () if "step" in offered and holder_of(run, metric) is run else CATEGORIES
    offered += [across for across in kinds if kinds_of_work(run, across)["name"].n_unique() > 1]
    return offered or ["iteration"]


def opening_view(run: Run, findings: Sequence[Finding]) -> View | None:
    """The map that shows the costliest finding which any map shows."""
    for found in findings:
        if found.evidence and (view := evidence_view(run, found.evidence)):
            return view
        if found.kind == "late_rank" and (lateness := lateness_metrics(run)):
            return default_view(run, lateness[0])
    return default_view(run)


def lateness_metrics(run: Run) -> list[str]:
    """Those in which a late rank stands out: the others wait for it while its GPU idles."""
    names = (*quantity_names(run, "late"), *quantity_names(run, "idle"))
    return [name for name in names if name in metric_phases(run)]


def is_best_as_deviation(run: Run, view: View, findings: Sequence[Finding]) -> bool:
    """A whole stage that is heavy shows only in the values, and hides all else in them."""
    blamed = next((found.kind for found in findings if found.ranks or found.link), None)
    return blamed != "stage_imbalance" and (view.across in CATEGORIES or has_peer_groups(run))


def evidence_view(run: Run, evidence: Evidence) -> View | None:
    """The heatmap that a finding's evidence names. None where its picture is of another kind."""
    if evidence.view != "heatmap" or evidence.metric not in metric_phases(run):
        return None
    offered = columns_offered(run, evidence.metric)
    across = evidence.across if evidence.across in offered else offered[0]
    first, last = evidence.iterations or (None, None)
    return View(evidence.metric, evidence.phase, first if first == last and across == "step" else None, across)


@remembered(most=4)
def cells_of(run: Run, view: View) -> pl.DataFrame:
    """rank, column, value."""
    if view.across in CATEGORIES:
        column = pl.col("name").rle_id().cast(pl.Int32)  # as in `_labels`
        return kinds_of_work(run, view.across).select("rank", column.alias("column"), "value").sort("rank", "column")
    run = holder_of(run, view.metric)
    rows = run.samples if view.across == "step" else metric_totals(run)
    chosen = rows.lazy().filter(pl.col("metric") == view.metric).drop_nulls(["rank", "iteration", view.across])
    if view.phase is not None:
        chosen = chosen.filter(pl.col("phase") == view.phase)
    if view.across == "step":
        iterations = whole_iterations(run) if view.iteration is None else pl.Series([view.iteration], dtype=pl.Int32)
        chosen = chosen.filter(pl.col("iteration").is_in(iterations.implode()))
    cells = chosen.select("iteration", "rank", "phase", "value", column=view.across).collect()
    if view.phase is None:
        cells = cells.group_by("iteration", "rank", "column").agg(pl.col("value").sum())
    if view.across == "step" and cells["iteration"].n_unique() > 1:
        cells = cells.group_by("rank", "column").agg(pl.col("value").median())
    return cells.select("rank", "column", "value").sort("rank", "column")


@remembered(most=4)
def heat(run: Run, view: View, ranks: Window = None, columns: Window = None) -> Heat | None:
    cells = cells_of(run, view)
    if not cells.height:
        return None
    cells = cells.with_columns(usual=_usual(run, cells["rank"]))
    # Against a median near zero, as waits have, a percentage means nothing.
    is_relative = view.across not in CATEGORIES and bool(
        median(cells["usual"]) > 0.1 * np.quantile(cells["value"].abs(), 0.99) and (cells["usual"] > 0).all()
    )
    deviation = pl.col("value") / pl.col("usual") - 1 if is_relative else pl.col("value") - pl.col("usual")
    return _reduced(run, view, cells.with_columns(deviation=deviation).drop("usual"), is_relative, ranks, columns)


def _usual(run: Run, ranks: pl.Series) -> pl.Expr:
    """What a cell is held against: its peers' median, since the stages of a pipeline do different work."""
    value, logged = pl.col("value"), ranks.unique()
    if len(logged) == 1:
        return value.median()
    if not has_peer_groups(run):
        return value.median().over("column")
    stages = schedule_of(run).layout.stage_of(logged.to_list())
    return value.median().over("column", pl.col("rank").replace_strict(logged, stages))


@once_per_run
def has_peer_groups(run: Run) -> bool:
    """Several stages are logged, and a stage has several ranks to compare."""
    stages = np.unique(schedule_of(run).layout.stage_of(run.ranks["rank"].to_list()))
    return 1 < len(stages) < run.ranks.height


def row_groups(run: Run, rows: Axis) -> dict[int, str]:
    """The rows at which a stage or a node begins, with their names. None of a kind that is too many to draw."""
    layout, ranks = schedule_of(run).layout, rows.first.tolist()
    stages, nodes = layout.stage_of(ranks), layout.node_of(ranks)
    stage_names = [f"stage {stage}" for stage in stages]
    node_names = [layout.hosts.get(rank) or f"node {layout.node_name(rank)}" for rank in ranks]
    groups: dict[int, list[str]] = {}
    for numbers, names in ((stages, stage_names), (nodes, node_names)):
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
        if 1 < len(firsts) == len(np.unique(numbers)) <= _MOST_GROUPS:
            for row in firsts:
                groups.setdefault(row, []).append(names[row])
    return {row: ", ".join(groups[row]) for row in sorted(groups)}


def _labels(run: Run, view: View) -> tuple[str, ...]:
    return tuple(dict.fromkeys(kinds_of_work(run, view.across)["name"])) if view.across in CATEGORIES else ()


def difference(base: Run, new: Run, view: View) -> Heat | None:
    """The new run against the baseline, cell by cell. None unless their shapes match."""
    return _difference(new, weakref.ref(base), view)  # so that the kept result does not keep a removed baseline


@remembered(most=2)
def _difference(new: Run, baseline: weakref.ref[Run], view: View) -> Heat | None:
    base = baseline()
    if base is None or view.metric not in metric_phases(base) or view.metric not in metric_phases(new):
        return None
    view = replace(view, across="iteration") if view.across in CATEGORIES else view
    before, after = (_typical_cells(run, view) for run in (base, new))
    cells = after.join(before, on=["rank", "column"], suffix="_before", maintain_order="left")
    if not cells.height or cells.height < 0.9 * max(before.height, after.height):
        return None
    old = cells["value_before"].to_numpy()
    is_relative = bool(old.min() > 0.1 * np.quantile(old, 0.99))
    change = ratio(cells["value"].to_numpy(), old) - 1 if is_relative else cells["value"].to_numpy() - old
    return _reduced(new, view, cells.drop("value_before").with_columns(deviation=change), is_relative, None, None)


def _typical_cells(run: Run, view: View) -> pl.DataFrame:
    cells = cells_of(run, replace(view, iteration=None))
    if view.across == "step":
        return cells
    return cells.group_by("rank", maintain_order=True).agg(column=pl.lit(0, pl.Int32), value=pl.col("value").median())


@remembered(most=4)
def spread_by_column(run: Run, view: View) -> pl.DataFrame:
    """For each step or iteration, the median and the spread over ranks."""
    value = pl.col("value")
    figures = {"lowest": value.min(), "p10": value.quantile(0.1), "median": value.median(), "p90": value.quantile(0.9)}
    return cells_of(run, view).group_by("column").agg(**figures, highest=value.max()).sort("column")


def _reduced(
    run: Run, view: View, cells: pl.DataFrame, is_relative: bool, ranks: Window, columns: Window
) -> Heat | None:
    totals = cells.group_by("rank").agg(
        total=pl.col("value").median() if view.across == "iteration" else pl.col("value").sum()
    )
    for name, window in (("rank", ranks), ("column", columns)):
        cells = cells.filter(pl.col(name).is_between(*window)) if window else cells
    if not cells.height:
        return None
    rows, row = _by_stage(run, *_bins(cells["rank"], MOST_ROWS, fill_gaps=True))
    bins, column = _bins(cells["column"], MOST_COLUMNS, fill_gaps=view.across == "step")
    shown = _furthest(cells.with_columns(row=row, bin=column), ["row", "bin"], pl.col("deviation"))
    planes = np.full((4, len(rows.first), len(bins.first)), np.nan)
    planes[:, shown["row"], shown["bin"]] = shown.select("value", "deviation", "rank", "column").to_numpy().T
    totals = totals.with_columns(apart=pl.col("total") - pl.col("total").median())
    totals = totals.join(cells.select("rank", row=row).unique(), on="rank")
    totals = _furthest(totals, ["row"], pl.col("apart")).drop("apart").sort("row")
    labels = _labels(run, view)
    unit = "s" if labels else metric_of(run, view).unit
    return Heat(view, unit, cells, rows, bins, planes[0], planes[1], planes[2], planes[3], is_relative, totals, labels)


def _furthest(rows: pl.DataFrame, bins: list[str], deviation: pl.Expr) -> pl.DataFrame:
    return rows.group_by(bins).agg(pl.all().get(deviation.abs().arg_max()))


def _by_stage(run: Run, rows: Axis, row: Ints) -> tuple[Axis, Ints]:
    """Where the stages' ranks alternate, each stage's are put together."""
    if rows.is_binned or not has_peer_groups(run):
        return rows, row
    order = np.argsort(schedule_of(run).layout.stage_of(rows.first), kind="stable")
    return Axis(rows.first[order], rows.last[order]), np.argsort(order)[row]


def _bins(labels: pl.Series, most: int, fill_gaps: bool) -> tuple[Axis, Ints]:
    """With `fill_gaps`, a missing rank or step keeps its place, so that it shows as missing."""
    present = labels.unique().sort().to_numpy().astype(np.int64)
    if fill_gaps and present[-1] - present[0] < 8 * len(present) + most:
        present = np.arange(present[0], present[-1] + 1)
    width = -(-len(present) // most)
    first = present[::width]
    last = present[np.minimum(np.arange(len(first)) * width + width, len(present)) - 1]
    return Axis(first, last), np.searchsorted(first, labels.to_numpy(), side="right") - 1
