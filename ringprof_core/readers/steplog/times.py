"""Which field of a step line is the step's time, in which unit, and for how many steps.

Each way to read a field is held against what else the log says: its clock, its forecast, or the time of its epochs.
"""

import math
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from ringprof_core.readers.clock import AGREEMENT
from ringprof_core.readers.steplog.forecasts import by_forecast
from ringprof_core.readers.steplog.guesses import Unclear, guessed
from ringprof_core.readers.steplog.meanings import PLAIN_TIMES, WHOLES
from ringprof_core.readers.steplog.reading import How, StepTime, values_of
from ringprof_core.readers.steplog.series import Series
from ringprof_core.readers.steplog.timers import cold_starts, finest, is_a_mean_so_far
from ringprof_core.readers.steplog.totals import LEAST_MINUTES, as_clock, doubt_about, is_running_total, whole_minutes
from ringprof_core.text.units import seconds

_CHOSEN: dict[str, How] = {"chosen_time": "step", "chosen_rate": "rate", "interval": "interval", "clock": "clock"}
_SLOWER = 1.03  # than the clock, by more than its rounding
_A_PART = 3  # times shorter than another timer of a step


def step_time(
    series: Series, unit: float | None, witness: Callable[[], float | None] = lambda: None
) -> StepTime | None:
    """`unit` is the user's, in seconds, for a field that states none. `witness` has a step's time from other lines."""
    for meaning, how in _CHOSEN.items():
        for name in series.named(meaning):
            return StepTime(name, how, 1.0 if series.fields[name].has_unit or how == "rate" else unit or 1.0)
    job, forecast = series.longest, by_forecast(series)
    names = [
        name for name in series.named(*WHOLES) if values_of(job, name) and not (forecast and forecast.field == name)
    ]
    names.sort(key=lambda name: _is_a_part(series, name))
    totals = [name for name in names if series.meanings[name] == "unclear_time" and is_running_total(job, name)]
    clocks = [clock for name in totals if (clock := as_clock(series, name, unit))]
    # The script's own total stops for evaluations, or has finer ticks, so it goes before the timestamps.
    clock = next((clock for clock in (*clocks, StepTime(None, "clock")) if clock.spans(job)), None)
    is_too_coarse = clock is not None and not clock.field and whole_minutes(job) < LEAST_MINUTES
    clock_s = clock.usual(job) if clock and not (series.counts_samples or is_too_coarse) else None
    unclear, contradicted = None, None
    for name in (name for name in names if name not in totals):
        if series.meanings[name] == "mean_time" and clock and clock.field:
            break
        ways = _ways(series, name, unit)
        if series.counts_epochs and times_one_step(series, name):
            return next(iter(ways))  # the clock is the epochs'
        try:
            if clock_s:
                found = _by_the_clock(series, name, ways, clock_s)
            else:
                found = _confirmed(ways, forecast.usual(job) if forecast else None)
                found = found or (_confirmed(ways, witness()) if len(ways) > 1 else None) or guessed(series, name, ways)
        except Unclear as error:
            unclear = unclear or error
            continue
        is_slower = found and clock_s and ways.get(found, 0) > _SLOWER * clock_s
        if found and clock and is_slower and is_a_mean_so_far(series, found, clock):
            return clock
        if found:
            passes = series.named("unclear_time") if series.ends_passes else []
            passes_read = [way for other in passes for way in _ways(series, other, None)]
            return finest(series, found, clock if clock_s else None, passes_read)
        if clock_s and series.usual(name) < clock_s:
            contradicted = contradicted or name
    if clock and contradicted:
        doubt = f'"{contradicted}" is well below the time of a step by the log\'s clock, so the clock is used.'
        return replace(clock, doubt=f"{doubt} If that field is right, give --column time={shlex.quote(contradicted)}.")
    if clock and not (is_too_coarse and unclear):
        return replace(clock, doubt=doubt_about(clock, series, unit))
    if unclear or totals:
        raise unclear or Unclear(f'"{totals[0]}" is a running total, but has no unit')
    return None


def by_another_timer(series: Series) -> StepTime | None:
    """The last resort: the longest time on the line, whatever it is called."""
    names = [name for name in series.named("other_time") if series.usual(name)]
    if not names or series.named("forward", "compute") or not series.counts_steps:
        return None
    name = max(names, key=series.usual)
    with suppress(Unclear):
        if time := step_time(replace(series, meanings=series.meanings | {name: "unclear_time"}), None):
            doubt = None if time.how == "clock" else f'"{name}" is the longest timer, but may be only part of a step.'
            return replace(time, doubt=time.doubt or doubt)
    return None


def times_one_step(series: Series, name: str | None) -> bool:
    """On a line that sums up an epoch, only a field that says so does, or a meter with its mean beside it."""
    if name is None:
        return False
    is_a_meter = series.fields[name].has_mean and bool(series.named("input"))
    return series.meanings[name] in PLAIN_TIMES or is_a_meter


def _is_a_part(series: Series, name: str) -> bool:
    """Beside a longer `forward`, `step time` is the optimizer's. Beside a far longer `bt`, `dt` is the loader's."""
    if series.meanings[name] == "iterations_per_s":
        return False
    factors = dict.fromkeys(series.named("forward", "backward", "compute"), 1)
    factors |= dict.fromkeys(series.named("time"), _A_PART) if series.meanings[name] == "time" else {}
    alike = (other for other in factors if series.fields[other].has_unit == series.fields[name].has_unit)
    return any(series.usual(other) > factors[other] * series.usual(name) for other in alike)


def _ways(series: Series, name: str, unit: float | None) -> dict[StepTime, float]:
    """The ways to read a field, the plainest first, each with the step time that it gives."""
    field, meaning = series.fields[name], series.meanings[name]
    scales = [1.0] if field.has_unit else [unit] if unit else [1.0, 1e-3]
    ways = [StepTime(name, how, scale) for how in ("step", "interval") for scale in scales]
    if meaning == "iterations_per_s":
        ways = [StepTime(name, "rate")]
    elif series.dialect and meaning == "time":
        ways = ways[:1]
    elif series.ends_passes and meaning == "unclear_time" and not field.has_mean:
        ways = [StepTime(name, "pass", scales[0], steps=lambda line: line.values[series.counter])]
    return {way: step_s for way in ways if (step_s := way.usual(series.longest))}


def _confirmed(ways: Mapping[StepTime, float], step_s: float | None) -> StepTime | None:
    off = {way: abs(math.log(its / step_s)) for way, its in ways.items()} if step_s else {}
    best = min(off, key=lambda way: round(off[way], 1), default=None)
    return best if best and off[best] < math.log(AGREEMENT) else None


def _by_the_clock(series: Series, name: str, ways: Mapping[StepTime, float], clock_s: float) -> StepTime | None:
    """None for a field that the clock contradicts, unless its name is plain."""
    if best := _confirmed(ways, clock_s):
        return best
    if series.meanings[name] == "unclear_time" and not series.fields[name].has_mean:
        return None
    way = min((way for way in ways if way.how != "interval"), key=lambda way: abs(math.log(ways[way] / clock_s)))
    if cold_starts(series, way):
        return way
    doubt = f'"{name}" gives {seconds(ways[way])} a step, but the log\'s clock gives {seconds(clock_s)}.'
    return replace(way, doubt=f"{doubt} Check what that timer leaves out.")
