"""Simple shapes fitted to a series: two levels, one raised stretch, a ramp, a regular beat."""

import numpy as np

from ringprof_core.analysis.stats import Bools, Floats, Ints, median, medians

_RAMP_KNOTS = 13  # where a ramp may start and end; its ends are known to a twelfth of the run
_ENOUGH_POINTS = 5000  # to choose among those
_PERIODS_TRIED = 5  # the commonest gaps between hits
FEWEST_BEATS = 3  # any two hits have a period
LASTING = 5  # hits in an average stretch: so many are a slower pace, and no stalls
USUALLY = 0.75  # of the beats that are due are kept, and of the hits are on the beat
_CHANCE_BEAT = 0.15  # the most that chance may give such a beat


def running_median(series: Floats, reach: int = 1) -> Floats:
    """The median of each value and `reach` neighbours on either side, which keeps steps and drops spikes."""
    width = min(2 * reach + 1, len(series))
    starts = (np.arange(len(series)) - width // 2).clip(0, len(series) - width)
    return medians(series[starts[:, None] + np.arange(width)], axis=1)


def two_levels(series: Floats) -> tuple[float, float]:
    """The medians of the low and the high values, split where the two groups are tightest."""
    ordered, below = np.sort(series), np.arange(1, len(series))
    split = int((np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])).argmax()) + 1
    return median(ordered[:split]), median(ordered[split:])


def best_span(series: Floats, low: float, high: float) -> Bools:
    """The one stretch that is most like `high` while the rest is like `low`."""
    gains = np.concatenate([[0], np.cumsum(np.clip(series, low, high) - (low + high) / 2)])
    end = int((gains - np.minimum.accumulate(gains)).argmax())
    start, position = int(gains[: end + 1].argmin()), np.arange(len(series))
    end = len(series) if end == len(series) - 1 and end - start > 4 else end  # one last value is no recovery
    return np.asarray((position >= start) & (position < end))


def starts_of(is_hit: Bools) -> Bools:
    """The first of each stretch of hits."""
    return np.asarray(is_hit & ~np.append(False, is_hit[:-1]))


def best_ramp(series: Floats) -> tuple[Floats, Floats]:
    """Level, rising, then level again: how far it has risen at each position (0 to 1), and the fitted values."""
    knots = np.unique(np.linspace(0, len(series) - 1, _RAMP_KNOTS).round())
    starts, ends = (knots[index, None] for index in np.triu_indices(len(knots), 1))
    position, sample = np.arange(len(series)), slice(None, None, len(series) // _ENOUGH_POINTS + 1)
    rises = np.clip((position[sample] - starts) / (ends - starts), 0, 1)
    rises -= rises.mean(axis=1, keepdims=True)
    best = int((rises @ series[sample] / np.linalg.norm(rises, axis=1)).argmax())
    rise = np.clip((position - starts[best]) / (ends[best] - starts[best]), 0, 1)
    centred = rise - rise.mean()
    return rise, series.mean() + centred * (centred @ series) / (centred @ centred)


def regular(iterations: Ints, is_hit: Bools, fewest: int = FEWEST_BEATS) -> tuple[int, Bools] | None:
    """The period with which hits come, and the hits that keep to it, if chance would hardly give that."""
    hits = iterations[is_hit]
    gaps, times = np.unique(np.diff(hits), return_counts=True)
    best: tuple[int, Bools] | None = None
    for period in gaps[np.argsort(-times, kind="stable")[:_PERIODS_TRIED]].tolist():
        offsets, on_offset = np.unique(hits % period, return_counts=True)
        is_due = iterations % period == offsets[on_offset.argmax()]
        kept, due, elsewhere = int(on_offset.max()), int(is_due.sum()), int((~is_due).sum())
        chance = (len(hits) - kept + 1) / (elsewhere + 1)
        is_beat = kept >= fewest and kept >= USUALLY * due and chance ** (kept - 2) < _CHANCE_BEAT
        if is_beat and (best is None or kept > best[1].sum()):
            best = period, is_due & is_hit
    return best


def period_of(iterations: Ints, is_hit: Bools, fewest: int = FEWEST_BEATS + 1) -> int | None:
    """The period that nearly all of the hits keep to."""
    beat = regular(iterations, is_hit, fewest)
    return beat[0] if beat and beat[1].sum() >= USUALLY * is_hit.sum() else None


def how_often(numbers: Ints, when: Bools) -> str:
    """As in `in 40 of 100 iterations`. A log that prints every 50th has far more iterations than records."""
    noun = "logged records" if len(numbers) > 1 and median(np.diff(numbers)) > 1 else "iterations"
    return f"in {when.sum():,} of {len(when):,} {noun}"
