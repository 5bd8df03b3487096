"""A step's time from a clock that was read now and then: timestamps, a running total, or a progress bar."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from ringprof_core.model.run import Note

AGREEMENT = 1.5  # a script's timer leaves some of the loop out, so it is this far from the wall clock at most
LEAST_TICKS = 34  # a span of this many ticks of the clock is right within 3%
_TICKS = (360.0, 60.0, 36.0, 6.0, 1.0, 0.6, 0.1, 0.01, 0.001)  # seconds, minutes, and their or an hour's decimals


@dataclass(frozen=True, slots=True)
class Reading:
    step: int
    seconds: float
    lap: int = 0  # an epoch; what lies between two of them is no step


@dataclass(frozen=True, slots=True)
class Span:
    step: int  # the last of those that it covers
    steps: int
    seconds: float
    is_shared: bool = False  # its time is the mean of its neighbours' and its own

    @property
    def a_step(self) -> float:
        return self.seconds / self.steps


def gaps_of(readings: Sequence[Reading]) -> list[Span]:
    """From each reading to the next. A clock that goes back was reset, so that gap is unknown."""
    return [
        Span(after.step, after.step - before.step, after.seconds - before.seconds)
        for before, after in pairwise(readings)
        if after.step > before.step and after.seconds >= before.seconds and after.lap == before.lap
    ]


def spans_of(readings: Sequence[Reading]) -> list[Span]:
    return evened(gaps_of(readings))


def evened(gaps: list[Span]) -> list[Span]:
    """Neighbours share their mean until the clock's rounding no longer shows: 2, 3, 2, 3 is a steady 2.5 s.

    A gap that is far too long for rounding to explain keeps its own time.
    """
    if len({round(gap.a_step, 6) for gap in gaps}) <= 1:
        return [gap for gap in gaps if gap.seconds]
    tick, usual = _tick(gaps), median(gap.a_step for gap in gaps)
    spans, block, seconds = list[Span](), list[Span](), 0.0
    blocks: list[list[Span]] = []
    for gap in gaps:
        if gap.seconds > 1.5 * (usual * gap.steps + tick):
            spans.append(gap)
            continue
        block.append(gap)
        if (seconds := seconds + gap.seconds) and seconds >= LEAST_TICKS * tick:
            blocks.append(block)
            block, seconds = [], 0.0
    blocks[-1:] = [[*(blocks[-1] if blocks else []), *block]]
    for block in filter(None, blocks):
        mean = sum(gap.seconds for gap in block) / sum(gap.steps for gap in block)
        spans += [Span(gap.step, gap.steps, mean * gap.steps, is_shared=len(block) > 1) for gap in block if mean]
    return sorted(spans, key=lambda span: span.step)


def rounding_notes(spans: list[Span]) -> list[Note]:
    text = "The log's clock is too coarse for single steps, so neighbours share their mean. A long stall still shows."
    return [Note(text)] if sum(span.is_shared for span in spans) > len(spans) / 4 else []


def usual_step(readings: Sequence[Reading]) -> float | None:
    spans = spans_of(readings)
    return median(span.a_step for span in spans) if spans else None


def _tick(gaps: list[Span]) -> float:
    lengths = {gap.seconds for gap in gaps}
    divides = (tick for tick in _TICKS if all(abs(length / tick - round(length / tick)) < 1e-3 for length in lengths))
    return next(divides, 0.0)
