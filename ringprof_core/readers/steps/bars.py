"""Which of a log's progress bars counts training steps, and how long each took."""

import numpy as np

from ringprof_core.model.run import Note
from ringprof_core.readers.attempts import TIME
from ringprof_core.readers.steps.clock import AGREEMENT, LEAST_TICKS, Column, coarse_tick, rises, step_times
from ringprof_core.readers.steps.counting import numbered
from ringprof_core.readers.steps.figures import COARSE_CLOCK, Steps
from ringprof_core.readers.steps.table import (
    ATTEMPT,
    COVERS,
    EPOCH,
    LAP,
    LINE,
    STEP,
    Table,
    commonest,
    known,
    last_before,
    median,
    stacked,
    total_of,
)

_MOSTLY = 0.8  # of last drawings, this share is complete; the rest were interrupted
_SMOOTHING = 0.3  # tqdm's default weight of the newest step in the rate that it shows
_LEAST_BATCH = 16  # a bar of steps may be redrawn at every eighth
_LONG_COUNT_S = 20  # more often an epoch's time than a step's


def training_bar(drawings: list[Table]) -> Table | None:
    """Bars are told apart by their totals. Of those that say they train and ran for long, the finest is taken."""
    bars = stacked(drawings).groups("total", "of epochs") if drawings else []
    if not (longest := max(map(seconds_run, bars), default=0)):
        return None
    long = [bar for bar in bars if seconds_run(bar) >= longest / 2]
    inner = [bar for bar in bars if seconds_run(bar) < longest / 2 and _trains(bar)]
    if sum(map(seconds_run, inner)) >= longest / 2 and not any(map(_trains, long)):
        return max(inner, key=seconds_run)  # trainings of several sizes, under one bar of epochs
    long = [bar for bar in long if not bar["of epochs"][0]] or long
    training = [bar for bar in long if bar["trains"].any()]
    return max(training, key=lambda bar: median(bar["total"])) if training else max(long, key=seconds_run)


def _trains(bar: Table) -> bool:
    return bool(not bar["of epochs"][0] and bar["trains"].any())


def last_drawings(bar: Table) -> Table:
    """One for each pass, if the log kept no others, as a notebook or a copy from a terminal does. Else none."""
    counts = bar["count"]
    end = commonest(counts)[0]  # some bars are last drawn before their last step
    shows_progress = ((counts[:-1] > 0) & (counts[:-1] < counts[1:]) & (counts[1:] < end)).any()
    are_ends = end >= _MOSTLY * (median(bar["total"]) or counts.max()) and np.mean(counts >= end) >= _MOSTLY
    same = {name: np.diff(np.nan_to_num(bar[name]), prepend=-1) == 0 for name in ("count", "elapsed", "shown", EPOCH)}
    goes_on = (bar[EPOCH] >= 0) & (rises(bar["elapsed"]) >= 0)  # Lightning draws its last epoch again as it closes
    is_alike = goes_on | (same["elapsed"] & same["shown"])
    is_redrawn = same["count"] & same[EPOCH] & is_alike & (rises(bar[LINE]) <= 1)
    return bar.rows(~is_redrawn & (counts > 0) & (len(bar) > 1 and are_ends and not shows_progress))


def seconds_run(bar: Table) -> float:
    ends = last_drawings(bar)
    return float(ends["elapsed"].sum() if len(ends) else np.diff(bar["elapsed"]).clip(0).sum() or bar["elapsed"][-1])


def bar_steps(bar: Table, drawings: list[Table], epochs: list[float], wraps: bool) -> Steps:
    """`epochs` are those that the log names. With `wraps`, a bar that starts over is the next epoch's."""
    counts_to = f" that counts to {bar['total'][0]:,.0f}" if bar["total"][0] > 0 else ""
    notes = [Note(f"Times are from the progress bar{counts_to}.")]
    others = [own for own in stacked(drawings).groups("total") if own["total"][0] != bar["total"][0] and _trains(own)]
    if counts_to and sum(map(seconds_run, others)) >= seconds_run(bar) / 4:
        totals = ", ".join(f"{median(own['total']):,.0f}" for own in others[:5])
        notes.append(Note(f"Bars that count to {totals} also train, and were left out. Load each training on its own."))
    bar = _in_steps(bar, notes)
    bar = _without_evaluations(bar, notes) if wraps else bar
    ends, counts_epochs = last_drawings(bar), _counts_epochs(bar, epochs)
    if wraps and len(ends):
        notes.append(Note("The log has only the last drawing of each pass, so each time is the mean of a pass."))
        jobs = [ends.adding({STEP: ends["count"].cumsum(), LAP: np.arange(len(ends)), ATTEMPT: 0 * ends[LINE]})]
        if not bar["trains"].any():
            notes.append(Note("This bar does not say what it counts, so it may be an evaluation's.", warning=True))
    else:
        named = bar.rows(bar[EPOCH] >= 0)  # a pass is first drawn without its title, so it has the epoch named next
        epoch = last_before(-bar[LINE], -named[LINE][::-1], named[EPOCH][::-1])
        bar = bar.adding({EPOCH: epoch, total_of("count"): bar["total"]})
        jobs = numbered(bar, "count", wraps, bar["count"].max() + 1).groups(ATTEMPT)
        is_untitled = wraps and not (counts_epochs or bar["of steps"].any() or (rises(bar["count"]) < 0).any())
        if is_untitled and median(bar["shown"]) > _LONG_COUNT_S:
            doubt = "This bar is slow and does not say what it counts, so it may count epochs."
            notes.append(Note(doubt, warning=True))
    timed = [_timed(job, notes) for job in jobs if job[STEP].max() < 2**31]
    return Steps(stacked(timed), notes, counts_epochs=counts_epochs)


def _in_steps(bar: Table, notes: list[Note]) -> Table:
    """A bar that goes 32, 96, 128 counts samples, with a batch of 32. An epoch's last batch may be smaller."""
    counts = np.unique(bar["count"][(bar["count"] > 0) & (bar["count"] != bar["total"])]).astype(int)
    batch, says_samples = int(np.gcd.reduce(counts)), bar["of samples"][-1]
    is_plain = says_samples or (batch % _LEAST_BATCH == 0 and batch % 100 != 0)
    if len(counts) >= 5 and is_plain and (batch > 1 or 1 in counts):  # fewer counts may share a divisor by chance
        notes.append(Note(f"This bar counts samples, {batch:,} to a step."))
        in_steps = {name: np.ceil(bar[name] / batch) for name in ("count", "total")}
        return bar.adding(in_steps | {"shown": bar["shown"] * batch})
    if says_samples:
        notes.append(Note("This bar counts samples and shows no batch, so the times are one sample's.", warning=True))
    return bar


def _without_evaluations(bar: Table, notes: list[Note]) -> Table:
    """An evaluation may have the training's total. It is quicker, and takes turns with it or lacks its title."""
    bar = ends if len(ends := last_drawings(bar)) else bar
    passes = np.cumsum((rises(bar["count"]) < 0) | bool(len(ends))).astype(float)
    last = bar.adding({LAP: passes}).rows(np.diff(passes, append=-1) != 0)
    last = last.rows(2 * last["count"] > last["total"])
    trains = np.isin(last[LAP], passes[bar["trains"] > 0])
    if trains.all():
        return bar
    slow = np.sort(last["elapsed"] / last["count"])[3 * len(last) // 4]  # not a cold first one
    is_quick = AGREEMENT * (last["elapsed"] + 1) / last["count"] < slow  # seconds are cut off
    others, turns = last[LAP][is_quick & ~trains], np.sum(is_quick[1:] != is_quick[:-1])
    if not len(others) or (len(last) >= 5 and 2 * turns < len(last) and not trains.any()):  # its pace only drifts
        return bar
    if trains.any() or turns == len(last) - 1 >= 3:
        notes.append(Note(f"{len(others):,} quicker passes of this bar are left out as evaluations.", warning=True))
        return bar.rows(~np.isin(passes, others))
    notes.append(Note("Some passes of this bar are much quicker. If they evaluate, the times mix both.", warning=True))
    return bar


def _counts_epochs(bar: Table, epochs: list[float]) -> bool:
    """The bar says so, or the log's epochs go as far as it does. A bar inside them would start over with each."""
    if bar["of epochs"][0] or len(epochs) < 3 or len(last_drawings(bar)):
        return bool(bar["of epochs"][0])
    counts, restarts = bar["count"].max(), np.sum(rises(bar["count"]) < 0)
    named = [epoch for epoch in epochs if epoch <= counts + 1]  # `epochs: 300` may be a setting
    goes_as_far = len(named) >= len(epochs) - 1 and counts - named[-1] <= max(median(np.diff(epochs)) + 1, counts / 10)
    return bool(counts > 2 and goes_as_far and 2 * (restarts + 1) <= counts)


def _timed(job: Table, notes: list[Note]) -> Table:
    strides, gaps = (np.where(rises(job[LAP]) == 0, rises(job[name]), np.nan) for name in (STEP, "elapsed"))
    if not len(known(gaps)):  # a closed bar shows its mean rate, which is finer than a few whole seconds
        strides, by_rate = np.where(job["count"] > 0, job["count"], np.nan), job["count"] * job["shown"]
        is_finer = (job["elapsed"] < LEAST_TICKS) & (abs(by_rate - job["elapsed"] - 0.5) < 0.5 + 0.01 * by_rate)
        times = np.where(is_finer, by_rate, job["elapsed"]) / strides
    else:
        if len(job) > 3 and strides[1] > 10 * median(strides) and gaps[1] / strides[1] < gaps[2] / strides[2]:
            gaps[1] = np.nan  # a resumed job's bar jumps to its checkpoint
        if median(gaps) < LEAST_TICKS and (finer := _unsmoothed(job, strides, gaps)) is not None:
            times = finer
        else:
            clock = np.where(np.arange(len(job)) < np.isnan(gaps[1]), np.nan, job["elapsed"])
            times = step_times(job[STEP], clock, job[LAP])
            notes += [COARSE_CLOCK] * (bool(coarse_tick(gaps)) and COARSE_CLOCK not in notes)
    columns = {name: job[name] for name in (LINE, STEP, ATTEMPT, "total")}
    return Table({}, columns | {TIME: np.where(times > 0, times, np.nan), COVERS: strides})


def _unsmoothed(job: Table, strides: Column, gaps: Column) -> Column | None:
    """The bar's clock shows whole seconds, but its rate has three digits, and the smoothing can be undone.

    The rate is a moving mean of seconds over a moving mean of steps. None unless the result agrees with the clock.
    """
    keep = 1 - _SMOOTHING
    passes = np.split(np.nan_to_num(strides), np.flatnonzero(~(strides > 0)))
    weights = _SMOOTHING * keep ** np.arange(50)  # what is older weighs under a ten-millionth
    mean_steps = np.concatenate([np.convolve(own, weights)[: len(own)] for own in passes if len(own)])
    mean_seconds = np.where(strides > 0, job["shown"] * mean_steps, 0)
    seconds = ((mean_seconds - keep * np.roll(mean_seconds, 1)) / _SMOOTHING)[timed := gaps >= 0]
    is_near = (seconds > 0) & (abs(seconds - gaps[timed]) < 1 + 0.03 * gaps[timed])
    if not is_near.all() or abs(seconds.sum() - gaps[timed].sum()) >= job[LAP][-1] + 1 + 0.01 * gaps[timed].sum():
        return None
    times = np.full(len(job), np.nan)
    times[timed] = seconds / strides[timed]
    return times
