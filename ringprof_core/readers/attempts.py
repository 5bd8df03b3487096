"""What the reader of a log with steps gives for each start of the job, and the tables of a run that come of it.

All of it is in numpy until then: on a small log, a few polars queries take longer than the reading.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import polars as pl

from ringprof_core.errors import InputError
from ringprof_core.model.facts import Facts
from ringprof_core.model.metrics import JOB_METRICS, Metric
from ringprof_core.model.run import Note
from ringprof_core.model.tables import ITERATIONS, SAMPLES, Schema
from ringprof_core.readers.base import NO_EVENTS
from ringprof_core.readers.roles import infer_metrics
from ringprof_core.readers.steps.clock import Column
from ringprof_core.readers.steps.table import LINE, STAMP, STEP, Rows, Table, takes_all

TIME = "iteration_time"
Row = tuple[int, int | None, str, float]  # a step, a rank, a metric and its value

#: The GPU memory that frameworks log, by quantity.
MEMORY = {
    quantity: Metric(f"{quantity}_memory", "B", quantity=quantity)
    for quantity in ("allocated", "peak_allocated", "reserved", "peak_reserved")
}
MEMORY_METRICS = [metric.name for metric in MEMORY.values()]
_DECLARED = {metric.name: metric for metric in (*JOB_METRICS, *MEMORY.values())}


@dataclass(frozen=True)
class Figures:
    """Of one metric, in seconds or bytes. A rank of NaN is the whole job."""

    metric: str
    step: Column
    rank: Column
    value: Column

    def where(self, rows: Rows) -> "Figures":
        if takes_all(rows, len(self.step)):
            return self
        return Figures(self.metric, self.step[rows], self.rank[rows], self.value[rows])

    def of_rank(self, rank: float) -> "Figures":
        return replace(self, rank=np.full(len(self.step), rank, float))

    def at(self, steps: Table) -> "Figures":
        return self.where(np.isin(self.step.astype(int), steps[STEP].astype(int)))


@dataclass(frozen=True)
class Attempt:
    """One file's steps, from one start of the job to the next.

    `steps` has a row for each STEP, with its first LINE and perhaps a STAMP, COVERS, TOKENS, BATCH and WARM_UP.
    A record covers all iterations since the one before, unless it says otherwise.
    """

    steps: Table = field(default_factory=lambda: Table({}, {LINE: np.empty(0)}))
    figures: Sequence[Figures] = ()  # where one comes twice, the first stands
    facts: Facts = field(default_factory=Facts)
    metrics: Mapping[str, Metric] = field(default_factory=dict)  # beyond JOB_METRICS; the undeclared are seconds
    notes: Sequence[Note] = ()
    events: pl.DataFrame = field(default_factory=lambda: NO_EVENTS)  # those of its own lines

    @property
    def values(self) -> pl.DataFrame:
        samples, _ = samples_of(self.figures, self.metrics)
        return samples["iteration", "rank", "metric", "value"].cast({"metric": pl.String})

    @property
    def iterations(self) -> pl.DataFrame:
        return iterations_of(self.steps)


class NoSteps(InputError):
    """A log without timed steps. What it does say still counts if it tells of a failure, or lies beside its job."""

    def __init__(self, message: str, attempt: Attempt | None = None) -> None:
        super().__init__(message)
        self.attempt = attempt


def figures_of(rows: Iterable[Row]) -> list[Figures]:
    by_metric = defaultdict(list)
    for step, rank, metric, value in rows:
        by_metric[metric].append((step, rank, value))
    return [Figures(metric, *np.array(own, float).T) for metric, own in by_metric.items()]


def iterations_of(steps: Table, schema: Schema = ITERATIONS) -> pl.DataFrame:
    """A column comes from that of its name in `steps`, and is null without one."""
    columns = {"iteration": steps[STEP], "timestamp": (steps[STAMP] * 1e6).round()}
    return pl.DataFrame({name: _series(columns.get(name, steps[f" {name}"]), kind) for name, kind in schema.items()})


def samples_of(figures: Iterable[Figures], declared: Mapping[str, Metric]) -> tuple[pl.DataFrame, dict[str, Metric]]:
    """With the metrics that they are of."""
    by_metric = defaultdict(list)
    for each in (each for each in figures if len(each.step)):
        by_metric[each.metric].append(each)
    names, declared = sorted(by_metric), {**_DECLARED, **declared}
    guessed = infer_metrics((name, "s") for name in names if name not in declared)
    metrics = {name: declared.get(name) or guessed[name] for name in names}
    joined = [_first_of_each(by_metric[name]) for name in names]
    labels = _labels(tuple(metrics.values()))[np.arange(len(names)).repeat([len(each.step) for each in joined])]
    step, rank, value = _columns(joined)
    numbers = {"iteration": step, "rank": rank, "step": step * np.nan, "value": value}
    samples = labels.hstack([_series(values, SAMPLES[name]).alias(name) for name, values in numbers.items()])
    return samples[list(SAMPLES)], metrics


def _columns(figures: list[Figures]) -> list[Column]:
    return [np.concatenate([[], *(getattr(each, name) for each in figures)]) for name in ("step", "rank", "value")]


def _first_of_each(figures: list[Figures]) -> Figures:
    """Several lines or files may print the same figure of one step and rank."""
    whole = Figures(figures[0].metric, *_columns(figures)) if figures[1:] else figures[0]
    cells = whole.step.astype(int) * 2**32 + np.fmax(whole.rank, -1).astype(int)
    return whole.where(np.unique(cells, return_index=True)[1])


@lru_cache(maxsize=64)
def _labels(metrics: tuple[Metric, ...]) -> pl.DataFrame:
    fields = {"metric": "name", "phase": "phase", "unit": "unit"}
    cells = {column: [getattr(metric, name) for metric in metrics] for column, name in fields.items()}
    return pl.DataFrame(cells, {name: pl.Enum(sorted(set(own) - {None})) for name, own in cells.items()})


def _series(values: Column, kind: pl.DataType) -> pl.Series:
    return pl.Series(values, nan_to_null=True).cast(kind)
