"""All that a framework's format needs. Its lines are split into the table of steps, and counted as any log's are.

In a pattern, `#` stands for the number that is wanted.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ringprof_core.model.facts import Facts
from ringprof_core.model.metrics import JOB_METRICS, Metric
from ringprof_core.model.run import Note
from ringprof_core.readers.attempts import MEMORY_METRICS, TIME, Attempt, Figures, NoSteps
from ringprof_core.readers.events.figures import stamp_of
from ringprof_core.readers.naming import seconds_of
from ringprof_core.readers.same_job import SAME_MOMENT_S
from ringprof_core.readers.steps.clock import Column, step_times
from ringprof_core.readers.steps.counting import are_late, restart_lines
from ringprof_core.readers.steps.table import ATTEMPT, COVERS, LINE, RANK, STAMP, STEP, Table, stacked
from ringprof_core.sources import File

NUMBER = r"(?:[0-9][0-9,]*\.?[0-9]*(?:[eE][-+]?[0-9]+)?|nan|inf)"
_WORLD, _START_UP = " world size", " start-up"
_METRICS = (*(metric.name for metric in JOB_METRICS), *MEMORY_METRICS)


@dataclass
class Start:
    """One start of the job, while its reader works out its times and its facts."""

    printed: Table  # a row for each step line; RANK is the process that printed it
    text: str  # what else the job said
    facts: Facts = field(default_factory=Facts)
    notes: list[Note] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.steps = self.printed.first_of_each(STEP)

    def number(self, pattern: str) -> float | None:
        return find_number(pattern, self.text)

    def word(self, pattern: str) -> str | None:
        """The first group of the first match."""
        return match[1] if (match := re.search(pattern, self.text)) else None

    def state(self, **facts: object) -> None:
        self.facts = self.facts.filling("the log", **facts)

    def put(self, columns: dict[str, Column]) -> None:
        self.steps = self.steps.adding(columns)

    def time_by_clock(self) -> None:
        self.put({TIME: step_times(self.steps[STEP], self.steps[STAMP]), COVERS: self.steps[STEP] * np.nan})

    @property
    def gpus(self) -> int | None:
        return self._all_facts.gpus

    @property
    def _all_facts(self) -> Facts:
        return self.facts.filling("the rank prefix in the log", gpus=self.steps.usual(_WORLD))

    def attempt(self, metrics: Sequence[Metric] = (), more: Iterable[Figures] = ()) -> Attempt:
        """The columns that are named as a job's metric, or as one of `metrics`, are the whole job's figures."""
        steps, declared = self.steps, {metric.name: metric for metric in metrics}
        names = [name for name in (*_METRICS, *declared) if name in steps.columns]
        figures = [*(Figures(name, steps[STEP], steps[STEP] * np.nan, steps[name]) for name in names), *more]
        usable = (each.where((each.value > 0) & (each.value < 1e18) & ~(each.rank >= 2**31)) for each in figures)
        return Attempt(steps, [each for each in usable if len(each.step)], self._all_facts, declared, self.notes)


def split(lines: pl.DataFrame, patterns: Mapping[str, str]) -> Table:
    """A column for each pattern, which is NaN where a line lacks it. `lines` are as `extracts.picked` gives them."""
    if lines.is_empty():
        return Table({}, {LINE: np.empty(0)})
    numbers = {
        name: pl.col("text").str.extract(_with_number(pattern)).str.replace_all(",", "").cast(pl.Float64, strict=False)
        for name, pattern in {**patterns, _WORLD: r"\[rank-\d+/#\]"}.items()
    }
    stamps = [seconds_of(stamp) if (stamp := stamp_of(text)) else np.nan for text in lines["text"]]
    table = lines.select(pl.col("line").cast(pl.Float64).alias(LINE), **numbers)
    columns = {column.name: np.where((values := column.to_numpy()) < 1e18, values, np.nan) for column in table}
    return Table({}, columns | {STAMP: np.array(stamps, float)})


def starts_of(printed: Table, said: pl.DataFrame, start_up: str) -> list[Start]:
    """The job starts again where its count falls, and where a line of `said` that matches `start_up` follows a step."""
    printed = printed.rows((printed[STEP] < 2**31) & (printed[STEP] % 1 == 0))
    marks = said.filter(pl.col("text").str.contains(start_up))["line"].to_numpy()
    steps_above, first = np.unique(np.searchsorted(printed[LINE], marks), return_index=True)
    begins = marks[first[steps_above > 0]]
    edges, starts = [0, *np.searchsorted(said["line"], begins), said.height], []
    for rows in printed.adding({_START_UP: np.searchsorted(begins, printed[LINE]).astype(float)}).groups(_START_UP):
        at = int(rows[_START_UP][0])
        text = "\n".join(said["text"][int(edges[at]) : int(edges[at + 1])])
        starts += [Start(own, text) for own in stacked(list(_by_process(rows))).groups(ATTEMPT)]
    return starts or [Start(printed, "\n".join(said["text"]))]


def _by_process(rows: Table) -> Iterator[Table]:
    """Without the lines that only repeat a step, however late: with the same figures, or at the same moment."""
    for own in rows.groups(RANK):
        _, firsts, steps = np.unique(own[STEP], return_index=True, return_inverse=True)
        first, figures = own.rows(firsts[steps]), own.columns.keys() - {LINE, STAMP}
        is_same = np.all([np.fmax(own[name], 0) == np.fmax(first[name], 0) for name in figures], axis=0)
        is_repeat = (own[LINE] > first[LINE]) & (is_same | (abs(own[STAMP] - first[STAMP]) <= SAME_MOMENT_S))
        restarts = restart_lines(own.rows(~is_repeat & ~are_late(own[STEP], own[STAMP])), STEP)
        yield own.adding({ATTEMPT: np.searchsorted(restarts, own[LINE], side="right").astype(float)}).rows(~is_repeat)


def timed(file: File, attempts: list[Attempt], no_times: str) -> list[Attempt]:
    """`no_times` follows the file's name where none has a step."""
    if not (with_steps := [attempt for attempt in attempts if len(attempt.steps) and attempt.figures]):
        raise NoSteps(f"{file.name} {no_times}", attempts[0])
    return with_steps


def to_number(text: str | None) -> float | None:
    try:
        value = float((text or "").replace(",", ""))
    except ValueError:
        return None
    return value if np.isfinite(value) else None


def find_number(pattern: str, text: str) -> float | None:
    return to_number(match[1]) if (match := re.search(_with_number(pattern), text)) else None


def _with_number(pattern: str) -> str:
    return pattern.replace("#", rf"[ \t]*({NUMBER})")
