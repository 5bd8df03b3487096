"""Which of a log's progress bars counts training steps, and how long each took."""

from collections import Counter, defaultdict
from itertools import accumulate, pairwise
from statistics import median

from ringprof_core.readers.clock import AGREEMENT, LEAST_TICKS, Reading, Span, evened, gaps_of
from ringprof_core.readers.steplog.bars import Bar
from ringprof_core.readers.steplog.numbering import Numbered, Tick, numbered

_MOSTLY = 0.8  # of last drawings, this share is complete; the rest were interrupted
_MANY_PASSES = 5  # among so many, an evaluation's would come back at every turn
_WORTH_A_NOTE = 0.25  # of the time of the bar that is read
_SMOOTHING = 0.3  # tqdm's default weight of the newest step in the rate that it shows


def training_bar(bars: list[Bar]) -> list[Bar]:
    """Bars are told apart by their totals. Of those that say they train and ran for long, the finest is taken."""
    by_total: dict[tuple[int | None, bool], list[Bar]] = defaultdict(list)
    for bar in bars:
        by_total[bar.total, bar.counts_epochs].append(bar)
    ran = {total: seconds_run(drawn) for total, drawn in by_total.items()}
    longest = max(ran.values(), default=0)
    if not longest:
        return []
    long = [drawn for total, drawn in by_total.items() if ran[total] >= longest / 2]
    inner = [drawn for total, drawn in by_total.items() if ran[total] < longest / 2 and _trains(drawn)]
    if sum(map(seconds_run, inner)) >= longest / 2 and not any(map(_trains, long)):
        return max(inner, key=seconds_run)  # trainings of several sizes, under one bar of epochs
    long = [drawn for drawn in long if not drawn[0].counts_epochs] or long
    if training := [drawn for drawn in long if any(bar.says_training for bar in drawn)]:
        return max(training, key=lambda drawn: drawn[0].total or 0)
    return max(long, key=seconds_run)


def other_trainings(bars: list[Bar], taken: list[Bar]) -> list[int]:
    """The totals of the other bars that say they train, if those ran for long."""
    others = [bar for bar in bars if bar.total not in (taken[0].total, None) and _trains([bar])]
    totals = sorted({bar.total for bar in others if bar.total})
    return totals if others and seconds_run(others) >= _WORTH_A_NOTE * seconds_run(taken) else []


def _trains(drawn: list[Bar]) -> bool:
    return not drawn[0].counts_epochs and any(bar.says_training for bar in drawn)


def last_drawings(drawn: list[Bar]) -> list[Bar]:
    """One for each pass, if the log kept no others, as a notebook or a copy from a terminal does. Else none."""
    if len(drawn) < 2:
        return []
    [(end, _)] = Counter(bar.count for bar in drawn).most_common(1)  # some bars are last drawn before their last step
    if end < _MOSTLY * (drawn[0].total or max(bar.count for bar in drawn)):
        return []
    shows_progress = any(0 < before.count < after.count < end for before, after in pairwise(drawn))
    if shows_progress or sum(bar.count >= end for bar in drawn) < _MOSTLY * len(drawn):
        return []
    later = [after for before, after in pairwise(drawn) if not _is_redrawn(before, after)]
    return [bar for bar in (drawn[0], *later) if bar.count]


def _is_redrawn(before: Bar, after: Bar) -> bool:
    is_same = (before.count, before.elapsed, before.shown_s) == (after.count, after.elapsed, after.shown_s)
    return is_same and after.line <= before.line + 1


def seconds_run(drawn: list[Bar]) -> float:
    if ends := last_drawings(drawn):
        return sum(bar.elapsed for bar in ends)
    return sum(max(after.elapsed - before.elapsed, 0) for before, after in pairwise(drawn)) or drawn[-1].elapsed


def without_evaluations(drawn: list[Bar]) -> tuple[list[Bar], str | None]:
    """Of a bar's passes, those that train, since an evaluation's may have the same total. Then any doubt about that."""
    passes = [bars for bars in _passes(drawn) if bars[-1].total and 2 * bars[-1].count > bars[-1].total]
    trains = [any(bar.says_training for bar in bars) for bars in passes]
    if all(trains):
        return drawn, None
    slow = sorted(bars[-1].elapsed / bars[-1].count for bars in passes)[3 * len(passes) // 4]  # not a cold first one
    is_quick = [AGREEMENT * (bars[-1].elapsed + 1) / bars[-1].count < slow for bars in passes]  # seconds are cut off
    others = [bars for bars, quick, says in zip(passes, is_quick, trains, strict=True) if quick and not says]
    turns = sum(before != after for before, after in pairwise(is_quick))
    takes_turns = len(passes) >= 4 and turns == len(passes) - 1
    only_drifts = len(passes) >= _MANY_PASSES and 2 * turns < len(passes) and not any(trains)
    if not others or only_drifts:
        return drawn, None
    if not (any(trains) or takes_turns):
        return drawn, "Some passes of this bar are much quicker than others. If they evaluate, the times mix both."
    left_out = {id(bar) for bars in others for bar in bars}
    doubt = f"{len(others):,} quicker passes of this bar are taken for an evaluation's, and left out."
    return [bar for bar in drawn if id(bar) not in left_out], doubt


def _passes(drawn: list[Bar]) -> list[list[Bar]]:
    if ends := last_drawings(drawn):
        return [[bar] for bar in ends]
    passes: list[list[Bar]] = []
    for bar in drawn:
        if not passes or bar.count < passes[-1][-1].count:
            passes.append([])
        passes[-1].append(bar)
    return passes


def bar_jobs(drawn: list[Bar], wraps: bool) -> list[list[Numbered[Bar]]]:
    if wraps and (ends := last_drawings(drawn)):
        steps = accumulate(bar.count for bar in ends)
        return [
            [Numbered(bar, step, lap) for lap, (bar, step) in enumerate(zip(ends, steps, strict=True)) if step < 2**31]
        ]
    ticks, epoch = [], None
    for bar in reversed(drawn):  # a pass is first drawn without its title, so it has the epoch that is named next
        epoch = epoch if bar.epoch is None else bar.epoch
        ticks.append(Tick(bar, bar.count, epoch, bar.total))
    return numbered(ticks[::-1], wraps)


def bar_spans(job: list[Numbered[Bar]]) -> list[Span]:
    gaps = gaps_of([Reading(at.step, at.item.elapsed, at.lap) for at in job])
    if len(gaps) > 2 and gaps[0].steps > 10 * median(gap.steps for gap in gaps) and gaps[0].a_step < gaps[1].a_step:
        gaps = gaps[1:]  # a resumed job's bar jumps to its checkpoint
    if not gaps:  # only the last drawing of each bar was kept, as in a notebook
        ends = [at for at in job if at.item.count and at.item.elapsed]
        return [Span(at.step, at.item.count, _seconds_of_a_pass(at.item)) for at in ends]
    is_coarse = median(gap.seconds for gap in gaps) < LEAST_TICKS
    return (_unsmoothed(job, gaps) if is_coarse else None) or evened(gaps)


def _seconds_of_a_pass(last: Bar) -> float:
    """A closed bar shows its mean rate, which is finer than a few whole seconds."""
    by_rate = last.count * (last.shown_s or 0)
    is_finer = last.elapsed < LEAST_TICKS and 0.99 * last.elapsed <= by_rate < 1.01 * (last.elapsed + 1)
    return by_rate if is_finer else last.elapsed


def _unsmoothed(job: list[Numbered[Bar]], gaps: list[Span]) -> list[Span] | None:
    """The bar's clock shows whole seconds, but its rate has three digits, and the smoothing can be undone.

    The rate is a moving mean of seconds over a moving mean of steps. None unless the result agrees with the clock.
    """
    seconds: dict[int, float] = {}
    mean_steps = mean_seconds = 0.0
    for before, at in pairwise(job):
        if at.lap != before.lap:
            mean_steps = mean_seconds = 0.0
        elif at.item.shown_s is None:
            return None
        else:
            mean_steps = _SMOOTHING * (at.step - before.step) + (1 - _SMOOTHING) * mean_steps
            earlier, mean_seconds = mean_seconds, at.item.shown_s * mean_steps
            seconds[at.step] = (mean_seconds - (1 - _SMOOTHING) * earlier) / _SMOOTHING
    spans = [Span(gap.step, gap.steps, seconds[gap.step]) for gap in gaps]
    is_near = (abs(span.seconds - gap.seconds) < 1 + 0.03 * gap.seconds for span, gap in zip(spans, gaps, strict=True))
    clock, laps = sum(gap.seconds for gap in gaps), job[-1].lap + 1
    agrees = all(is_near) and abs(sum(span.seconds for span in spans) - clock) < laps + 0.01 * clock
    return spans if agrees and all(span.seconds > 0 for span in spans) else None
