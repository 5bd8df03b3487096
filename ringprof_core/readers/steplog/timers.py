"""Where a timer is rightly read, but misleads: it has too few digits, is a mean since the start, or starts cold."""

from dataclasses import replace
from decimal import Decimal
from itertools import groupby
from statistics import median

from ringprof_core.readers.clock import LEAST_TICKS
from ringprof_core.readers.steplog.reading import StepTime, readings_of, values_of
from ringprof_core.readers.steplog.series import Series

_ROUGH = 5  # of its last digit: a smaller figure may be over 10% off
_COLD = 1.25  # times a later step
_ADDS_UP = 0.01  # a mean times its steps is the clock's time within this share


def finest(series: Series, timer: StepTime, clock: StepTime | None, passes: list[StepTime]) -> StepTime:
    """The timer, or where it has few digits, the clock or a pass's time."""
    ticks, tick = _ticks(series, timer)
    if ticks >= LEAST_TICKS / 2 or timer.how not in ("step", "rate", "pass"):
        return timer
    # `3ms/step` may be 2.5 or 3.5, so what rounds to it and has more digits goes before it.
    finer = [other for other in passes if _ticks(series, other)[0] > ticks] + ([clock] if clock else [])
    for other in finer if timer.how != "pass" else ():
        if step_s := other.usual(series.longest):
            shown = (1 / step_s if timer.how == "rate" else step_s) / timer.scale
            if ticks / LEAST_TICKS < abs(shown / tick - ticks) <= 0.55:
                return other
    varies = len({at.item.values.get(timer.field or "") for at in series.longest}) > 1
    if ticks < _ROUGH and varies and not (timer.doubt or clock):
        return replace(timer, doubt=f'"{timer.field}" has only one digit, so the times are rough.')
    return timer


def is_a_mean_so_far(series: Series, timer: StepTime, clock: StepTime) -> bool:
    """Such a mean carries the start-up and each evaluation along. Times its count, it rises as the clock does."""
    if timer.how not in ("step", "rate"):
        return False
    by_timer = by_clock = 0.0
    for _, lap in groupby(series.longest, lambda at: at.lap):
        lines = list(lap)
        ends = [lines[len(lines) // 4], lines[-1]]
        spans, readings = timer.spans(ends), readings_of(ends, clock.field, clock.scale)
        if len(spans) == len(readings) == 2:
            first, last = (span.a_step * at.item.values[series.counter] for span, at in zip(spans, ends, strict=True))
            by_timer += last - first
            by_clock += readings[1].seconds - readings[0].seconds
    return abs(by_timer - by_clock) < _ADDS_UP * by_clock


def _ticks(series: Series, time: StepTime) -> tuple[float, float]:
    """A field's usual value, in units of its last digit, and that unit."""
    values = values_of(series.longest, time.field or "")
    tick = 10.0 ** min(0, *(int(Decimal(f"{value:g}").normalize().as_tuple().exponent) for value in set(values)))
    return median(values) / tick, tick


def cold_starts(series: Series, time: StepTime) -> set[int]:
    """The lines of each epoch's first step, if they wait for the data loader and are enough to move the median."""
    job = series.longest
    first = {at.step for at in job if at.item.values[series.counter] <= 1}
    if time.how not in ("step", "rate") or not len(job) / 5 <= len(first) < len(job) or not job[-1].lap:
        return set()
    cold, warm = (time.usual([at for at in job if (at.step in first) == wanted]) for wanted in (True, False))
    if not cold or not warm or cold < _COLD * warm:
        return set()
    return {line.number for line in series.lines if line.values[series.counter] <= 1}
