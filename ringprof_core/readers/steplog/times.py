"""Which field of a step line is the step's time, in which unit, and for how many steps.

Each way to read a field is held against what else the log says: its clock, its forecast, or the time of its epochs.
"""

import math
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from statistics import median

from ringprof_core.readers.clock import AGREEMENT, LEAST_TICKS
from ringprof_core.readers.steplog.forecasts import by_forecast
from ringprof_core.readers.steplog.guesses import Unclear, guessed
from ringprof_core.readers.steplog.meanings import PLAIN_TIMES, WHOLES
from ringprof_core.readers.steplog.reading import How, StepTime, values_of
from ringprof_core.readers.steplog.series import Series
from ringprof_core.readers.steplog.totals import LEAST_MINUTES, as_clock, doubt_about, is_running_total, whole_minutes
from ringprof_core.text.units import seconds

_CHOSEN: dict[str, How] = {"chosen_time": "step", "chosen_rate": "rate", "interval": "interval", "clock": "clock"}
_ROUGH = 5  # of its last digit: a smaller figure may be over 10% off
_COLD = 1.25  # times a later step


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
    names.sort(key=lambda name: _is_less_than_a_pass(series, name))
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
            if clock_s and ways:
                found = _by_the_clock(series, name, ways, clock_s)
            else:
                found = _confirmed(ways, forecast.usual(job) if forecast else None)
                found = found or (_confirmed(ways, witness()) if len(ways) > 1 else None) or guessed(series, name, ways)
        except Unclear as error:
            unclear = unclear or error
            continue
        if found:
            return _finest(series, found, clock if clock_s else None)
        if clock_s and series.usual(name) < clock_s:
            contradicted = contradicted or name
    if clock and contradicted:
        doubt = f'"{contradicted}" is well below the time of a step by the log\'s clock, so the clock is used.'
        return replace(clock, doubt=f"{doubt} If that field is right, give --column time={shlex.quote(contradicted)}.")
    if clock and not (is_too_coarse and unclear):
        return replace(clock, doubt=doubt_about(clock, series))
    if unclear or totals:
        raise unclear or Unclear(f'"{totals[0]}" is a running total, but has no unit')
    return None


def times_one_step(series: Series, name: str | None) -> bool:
    """On a line that sums up an epoch, only a field that says so does, or a meter with its mean beside it."""
    if name is None:
        return False
    is_a_meter = series.fields[name].has_mean and bool(series.named("input"))
    return series.meanings[name] in PLAIN_TIMES or is_a_meter


def _is_less_than_a_pass(series: Series, name: str) -> bool:
    """Beside a longer `forward`, `step time` is the optimizer's and `iter_time` the data loader's."""
    passes = series.named("forward", "backward", "compute")
    alike = (other for other in passes if series.fields[other].has_unit == series.fields[name].has_unit)
    is_time = series.meanings[name] != "iterations_per_s"
    return is_time and any(series.usual(other) > series.usual(name) for other in alike)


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


def _finest(series: Series, timer: StepTime, clock: StepTime | None) -> StepTime:
    """`3ms/step` may be 2.5 or 3.5. Where a timer has so few digits, what rounds to it and has more goes before it."""
    job, (ticks, tick) = series.longest, _ticks(series, timer)
    if ticks >= LEAST_TICKS / 2 or timer.how not in ("step", "rate", "pass"):
        return timer
    passes = series.named("unclear_time") if series.ends_passes else []
    others = [way for name in passes for way in _ways(series, name, None) if _ticks(series, way)[0] > ticks]
    for other in (*others, *filter(None, [clock])) if timer.how != "pass" else ():
        if step_s := other.usual(job):
            shown = (1 / step_s if timer.how == "rate" else step_s) / timer.scale
            if ticks / LEAST_TICKS < abs(shown / tick - ticks) <= 0.55:
                return other
    if (
        ticks < _ROUGH
        and not timer.doubt
        and not clock
        and len({at.item.values.get(timer.field or "") for at in job}) > 1
    ):
        return replace(timer, doubt=f'"{timer.field}" has only one digit, so the times are rough.')
    return timer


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
