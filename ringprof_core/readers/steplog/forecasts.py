"""What a line's ETA says of a step's time: with 200 steps to go and 100 s left, it is 0.5 s."""

import math
from collections.abc import Callable
from itertools import groupby

from ringprof_core.readers.clock import AGREEMENT
from ringprof_core.readers.steplog.lines import Line
from ringprof_core.readers.steplog.reading import StepTime
from ringprof_core.readers.steplog.series import LEAST_LINES, Job, Series

_DOUBT = "The log has no time but its own forecast, which is often a mean since the start, with any evaluations in it."
_SHOWS_ITS_PACE = 0.1  # once a forecast has run down by this share, its fall is more than its jitter
_LAST_SHARE = 0.05  # of a count, where the rounding of what is left outweighs it


def by_forecast(series: Series) -> StepTime | None:
    """A forecast may be for the epoch or for the whole training. How fast it falls tells which."""
    job = series.longest
    for name in series.named("eta", "unclear_time"):
        if not series.fields[name].has_unit or len(job) < LEAST_LINES:
            continue
        ways = [StepTime(name, "forecast", doubt=_DOUBT, steps=left) for left in _horizons(series)]
        usual = {way: step_s for way in ways if (step_s := way.usual(job))}
        fall_s, share = _fall(job, name)
        is_named = series.meanings[name] == "eta"
        if is_named and len(usual) == 1 and share < _SHOWS_ITS_PACE and not series.named("epoch"):
            return next(iter(usual))
        if usual and fall_s > 0:
            off = {way: abs(math.log(step_s / fall_s)) for way, step_s in usual.items()}
            if min(off.values()) < math.log(AGREEMENT) * (2 if is_named else 1):
                return min(off, key=off.__getitem__)
    return None


def _horizons(series: Series) -> list[Callable[[Line], float]]:
    """The steps that are left at a line: of its own count, and of all epochs."""
    counter = series.counter

    def of_its_count(line: Line) -> float:
        left = line.out_of.get(counter, 0) - line.values[counter]
        return left if left > _LAST_SHARE * line.values[counter] else 0

    epoch = next((name for name in series.named("epoch") if name in series.lines[0].out_of), None)
    if epoch is None or epoch == counter:
        return [of_its_count]
    starts_at_zero = any(line.values.get(epoch) == 0 for line in series.lines)

    def of_all_epochs(line: Line) -> float:
        epochs = line.out_of.get(epoch, 0) - line.values.get(epoch, 0) + (not starts_at_zero)
        return epochs * line.out_of.get(counter, 0) - line.values[counter]

    return [of_its_count, of_all_epochs]


def _fall(job: Job, name: str) -> tuple[float, float]:
    """By how much it falls a step, and as a share of itself. The first quarter of each epoch holds its warm-up."""
    fell = steps = highest = 0.0
    for _, lap in groupby((at for at in job if name in at.item.values), lambda at: at.lap):
        lines = list(lap)
        first, last = lines[len(lines) // 4], lines[-1]
        fell += first.item.values[name] - last.item.values[name]
        steps += last.step - first.step
        highest = max(highest, first.item.values[name])
    return (fell / steps, fell / highest) if steps and highest else (0, 0)
