"""The clocks of step lines: their timestamps, and the fields that are running totals."""

import math
import re
from itertools import pairwise

from ringprof_core.readers.clock import AGREEMENT, LEAST_TICKS, gaps_of, usual_step
from ringprof_core.readers.steplog.meanings import words_of
from ringprof_core.readers.steplog.reading import StepTime, readings_of, values_of
from ringprof_core.readers.steplog.series import Job, Series

LONGEST_BARE_STEP = 60  # a time above this without a unit may as well be in milliseconds
LEAST_MINUTES = 5  # over fewer, timestamps without seconds cannot check a timer
ADDS_UP = re.compile(r"\b(elapsed|total|wall\w*|runtime|cumulative|train\w* time|timestamp|ts)\b")
_ALWAYS_RISING = 12  # a step's time does not rise so often without falling
_LEAST_RISE = 0.001  # a step; a mean since the start may also only rise, but by less


def is_running_total(job: Job, name: str) -> bool:
    """It rises from line to line, and about as fast as the steps do, or its name says that it adds up."""
    found = [(at, at.item.values[name]) for at in job if name in at.item.values]
    changes = [after - before for (last, before), (at, after) in pairwise(found) if at.lap == last.lap]
    falls = sum(change < 0 for change in changes)
    if not changes or falls > len(changes) / 10 or not any(change > 0 for change in changes):
        return False
    values = [value for _, value in found]
    if sum(change == 0 for change in changes) > len(changes) / 2 and len(set(values)) < 4:
        return False
    rises = [change for change in changes if change > 0]
    if len(rises) >= max(_ALWAYS_RISING, len(changes) / 4) and sum(rises) > _LEAST_RISE * (job[-1].step - job[0].step):
        return True
    if values[0] > 1e9 or (len(changes) >= 5 and ADDS_UP.search(words_of(name))):
        return True
    return max(values) >= 1.8 * values[0] and (len(changes) >= 5 or min(changes) > 0.5 * max(changes))


def as_clock(series: Series, name: str, unit: float | None) -> StepTime | None:
    job = series.longest
    if series.fields[name].has_unit or unit:
        return StepTime(name, "clock", 1.0 if series.fields[name].has_unit else unit or 1.0)
    if (first := values_of(job, name)[0]) > 1e9:  # seconds or milliseconds since 1970
        return StepTime(name, "clock", 1e-3 if first > 1e12 else 1.0)
    own, stamps = usual_step(readings_of(job, name)), usual_step(readings_of(job, None))
    stamps = None if whole_minutes(job) < LEAST_MINUTES else stamps
    if own and stamps and not 1 / AGREEMENT < own / stamps < AGREEMENT:
        return None
    return StepTime(name, "clock") if own and (stamps or series.counts_epochs or own <= LONGEST_BARE_STEP) else None


def whole_minutes(job: Job) -> float:
    """How long timestamps without seconds ran. Finer ones are as good as endless."""
    if all(at.item.stamp.has_seconds for at in job):
        return math.inf
    return sum(gap.seconds for gap in gaps_of(readings_of(job, None))) / 60


def doubt_about(clock: StepTime, series: Series, unit: float | None) -> str | None:
    job = series.longest
    if series.jumps_about:
        return f'"{series.counter}" rises and falls unevenly, so these lines may not be the steps of one training.'
    if not clock.field:
        if (minutes := whole_minutes(job)) < LEAST_TICKS:
            return f"The timestamps have no seconds and cover only {minutes:.0f} min, so the times are rough."
    elif _may_be_the_time_of_day(series, clock.field):
        return (
            f'"{clock.field}" is taken for minutes and seconds. If it is the time of day, steps take 60 times as long.'
        )
    elif not unit and _has_no_known_unit(series, clock.field):
        return f'"{clock.field}" has no unit, and is taken for seconds. If not, give --column time_unit=min or ms.'
    return None


def _has_no_known_unit(series: Series, name: str) -> bool:
    """Timestamps would confirm one, and so would its being the time since 1970."""
    job = series.longest
    is_confirmed = values_of(job, name)[0] > 1e9 or usual_step(readings_of(job, None))
    return not (series.fields[name].has_unit or series.dialect or is_confirmed)


def _may_be_the_time_of_day(series: Series, name: str) -> bool:
    """A total such as 01:32 that did not begin at zero with the steps, and never passes 23:59."""
    if not series.fields[name].has_one_colon or ADDS_UP.search(words_of(name)):
        return False
    readings = readings_of(series.longest, name)
    since_step_zero = (readings[0].step + 1) * (usual_step(readings) or 0)
    return readings[0].seconds > 2 * since_step_zero + 1 and all(each.seconds < 24 * 60 for each in readings)
