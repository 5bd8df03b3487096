"""One way to read a step's time from step lines."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Literal

from ringprof_core.readers.clock import Reading, Span, spans_of
from ringprof_core.readers.steplog.lines import Line
from ringprof_core.readers.steplog.series import Job, Series

How = Literal["step", "rate", "interval", "clock", "pass", "forecast"]
SENTENCES = {
    "step": "is the time of one step",
    "rate": "is steps a second",
    "interval": "is the time since the line before",
    "clock": "is a running total, whose differences give the time of a step",
    "pass": "is the time of all the steps that the line counts",
    "forecast": "is the time for the steps that are left",
}


@dataclass(frozen=True)
class StepTime:
    field: str | None  # None is the lines' timestamps
    how: How
    scale: float = 1.0  # for a field without a unit, or a rate of something else than steps
    doubt: str | None = None
    steps: Callable[[Line], float] = lambda _: 1  # how many a pass or a forecast is for; 0 leaves the line out

    def spans(self, job: Job) -> list[Span]:
        if self.how == "clock":
            return spans_of(readings_of(job, self.field, self.scale))
        found = [(at, value * self.scale) for at in job if (value := at.item.values.get(self.field or ""))]
        if self.how in ("pass", "forecast"):
            return [Span(at.step, 1, value / steps) for at, value in found if (steps := self.steps(at.item)) > 0]
        if self.how != "interval":
            return [Span(at.step, 1, value if self.how == "step" else 1 / value) for at, value in found]
        pairs = pairwise(found)
        return [Span(at.step, at.step - last.step, value) for (last, _), (at, value) in pairs if at.lap == last.lap]

    def usual(self, job: Job) -> float | None:
        return median(span.a_step for span in spans) if (spans := self.spans(job)) else None

    def sentence(self, series: Series) -> str:
        if self.field is None:
            return "a step's time is the gap between the lines' timestamps, with whatever else ran in it"
        if self.how == "rate" and self.scale != 1:
            return f'a step\'s time is {1 / self.scale:,.0f} over "{self.field}"'
        is_bare = not series.fields[self.field].has_unit and self.how != "rate"
        unit = {1.0: " (in seconds)", 1e-3: " (in milliseconds)"}.get(self.scale, "") if is_bare else ""
        return f'"{self.field}"{unit} {SENTENCES[self.how]}'


def values_of(job: Job, name: str) -> list[float]:
    return [value for at in job if (value := at.item.values.get(name))]


def readings_of(job: Job, name: str | None, scale: float = 1.0) -> list[Reading]:
    clocks = ((at, at.item.values.get(name) if name else at.item.stamp.seconds) for at in job)
    return [Reading(at.step, clock * scale, at.lap) for at, clock in clocks if clock is not None]
