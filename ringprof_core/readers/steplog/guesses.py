"""What a field such as `time` covers, in a log that has nothing to hold it against."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from statistics import median

from ringprof_core.readers.steplog.meanings import words_of
from ringprof_core.readers.steplog.reading import SENTENCES, How, StepTime, values_of
from ringprof_core.readers.steplog.series import Job, Series
from ringprof_core.readers.steplog.totals import ADDS_UP, LONGEST_BARE_STEP

_SAME_TIME = 1.25  # two steps of one job are mostly within this factor
# People who print only every so many steps do not want a line every second or two, and few steps take six seconds.
_SURELY_A_STEP_S = 2
_SURELY_SEVERAL_S = 6


class Unclear(Exception):
    """The lines have a time, but only the user can say what it means."""


def guessed(series: Series, name: str, ways: Mapping[StepTime, float]) -> StepTime:
    plainest, usual = next(iter(ways)), series.usual(name)
    if series.fields[name].is_of_several or _follows_the_stride(series, name):
        return StepTime(name, "interval")
    if series.meanings[name] == "unclear_time" and plainest.how == "step" and not _looks_like_one_step(series, name):
        told = _told_by_the_first_line(series.longest, name)
        how = told or _told_by_its_size(series, name, usual * plainest.scale)
        way = StepTime(name, how or "step", plainest.scale)
        if not how or way not in ways or (ways[way] > LONGEST_BARE_STEP and _may_be_milliseconds(ways)):
            raise Unclear(f'"{name}" could be the time of one step, of the steps since the line before, or a total')
        other = f"{'interval' if how == 'step' else 'time'}={shlex.quote(name)}"
        why = "Only the first line shows" if told else "Only its size suggests"
        return replace(way, doubt=f'{why} that "{name}" {SENTENCES[how]}. If it is not, give --column {other}.')
    if _may_be_milliseconds(ways) and not series.counts_epochs and usual > LONGEST_BARE_STEP:
        raise Unclear(f'"{name}" has no unit, and could be seconds or milliseconds')
    return plainest


def _follows_the_stride(series: Series, name: str) -> bool:
    """As in `10iter: 2.5 sec`, on a line every ten steps."""
    before = [other for other in series.named("step") if series.fields[other].slot == series.fields[name].slot - 1]
    return any({line.values.get(other) for line in series.lines} == {series.stride} for other in before)


def _may_be_milliseconds(ways: Mapping[StepTime, float]) -> bool:
    return len({way.scale for way in ways}) > 1


def _looks_like_one_step(series: Series, name: str) -> bool:
    field = series.fields[name]
    if _only_rises_or_falls(values_of(series.longest, name)) and not field.has_mean:
        return False
    in_milliseconds = field.has_unit and field.scale < 1 and not ADDS_UP.search(words_of(name))
    has_parts = bool(series.named("input", "forward", "backward"))
    is_short = series.usual(name) < _SURELY_SEVERAL_S or field.has_mean
    return series.stride == 1 or field.has_mean or ((in_milliseconds or has_parts) and is_short)


def _only_rises_or_falls(values: list[float]) -> bool:
    """As a total does, or the time that is left."""
    rises = all(after > before for before, after in pairwise(values))
    falls = all(after <= before for before, after in pairwise(values))
    return len(set(values)) >= 6 and (rises or falls)


def _told_by_the_first_line(job: Job, name: str) -> How | None:
    """A line at step 0 or 1 covers one step. If later ones, many steps apart, show the same time, so do they."""
    first, later = job[0].item.values.get(name), values_of(job[1:], name)
    if not first or len(later) < 5 or job[0].step > 1 or job[2].step - job[1].step < 5:
        return None
    share = first / median(later)
    return "interval" if share < 0.5 else "step" if 1 / _SAME_TIME < share < _SAME_TIME else None


def _told_by_its_size(series: Series, name: str, usual_s: float) -> How | None:
    if usual_s < _SURELY_A_STEP_S or re.search(r"\b(avg|average|mean)\b", words_of(name)):
        return "step"
    is_steady = not _only_rises_or_falls(values_of(series.longest, name))
    return "interval" if usual_s > _SURELY_SEVERAL_S and is_steady else None
