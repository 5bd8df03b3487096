"""A progress bar -> records, and the notes that say how it was read."""

import math
from dataclasses import replace
from itertools import pairwise
from statistics import median

from ringprof_core.model.run import Note
from ringprof_core.readers.clock import rounding_notes
from ringprof_core.readers.steplog.bars import Bar
from ringprof_core.readers.steplog.jobs import Placed
from ringprof_core.readers.steplog.passes import (
    bar_jobs,
    bar_spans,
    last_drawings,
    other_trainings,
    training_bar,
    without_evaluations,
)
from ringprof_core.readers.steplog.scan import Scan

_LEAST_BATCH = 16  # a bar of steps may be redrawn at every eighth
_LEAST_DRAWINGS = 5  # fewer counts may share a divisor by chance
_MOST_LISTED = 5
_LONG_COUNT_S = 20  # more often an epoch's time than a step's


def from_bar(scan: Scan, wraps: bool) -> list[Placed]:
    taken = training_bar(scan.bars)
    drawn, placed = _in_steps(taken), []
    drawn, doubt = without_evaluations(drawn) if wraps else (drawn, None)
    counts_epochs = _counts_epochs(drawn, scan)
    notes = _notes(drawn, wraps, counts_epochs) + ([Note(doubt, warning=True)] if doubt else [])
    if others := other_trainings(scan.bars, taken):
        totals = ", ".join(f"{total:,}" for total in others[:_MOST_LISTED]) + " and more" * (len(others) > _MOST_LISTED)
        notes.append(Note(f"Bars that count to {totals} also train, and were left out. Load each training on its own."))
    for job in bar_jobs(drawn, wraps):
        one, lines = Placed(counts_epochs=counts_epochs), {at.step: at.item.line for at in job}
        for span in (spans := bar_spans(job)):
            record = one.at(span.step, lines[span.step])
            record.covers = span.steps
            record.put("iteration_time", span.a_step)
        if one.records:
            one.segment.notes += notes + rounding_notes(spans)
            one.segment.settings["steps"] = str(drawn[0].total or "")
            placed.append(one)
    return placed


def _in_steps(drawn: list[Bar]) -> list[Bar]:
    """A bar that goes 32, 96, 128 counts samples, with a batch of 32. An epoch's last batch may be smaller."""
    counts = {bar.count for bar in drawn if bar.count and bar.count != bar.total}
    batch = math.gcd(*counts)
    is_plain = drawn[-1].counts_samples or (batch % _LEAST_BATCH == 0 and batch % 100 != 0)
    if len(counts) < _LEAST_DRAWINGS or not is_plain or (batch == 1 and 1 not in counts):
        return drawn
    return [
        replace(
            bar,
            count=math.ceil(bar.count / batch),
            total=bar.total and math.ceil(bar.total / batch),
            shown_s=bar.shown_s and bar.shown_s * batch,
            batch=batch,
        )
        for bar in drawn
    ]


def _notes(drawn: list[Bar], wraps: bool, counts_epochs: bool) -> list[Note]:
    first = drawn[0]
    if first.counts_epochs and first.total == 1:
        return [Note("Times are from the progress bar, which shows only whole epochs.")]
    bar = f"the progress bar that counts to {first.total:,}" if first.total else "the progress bar"
    notes = [Note(f"Times are from {bar}" + ("." if counts_epochs else ", each count of which is taken for a step."))]
    if first.batch:
        notes = [Note(f"Times are from the progress bar, which counts samples, {first.batch:,} to a step.")]
    elif any(bar.counts_samples for bar in drawn):
        notes.append(Note("This bar counts samples and shows no batch, so the times are one sample's.", warning=True))
    if wraps and last_drawings(drawn):
        notes.append(Note("The log has only the last drawing of each pass, so each time is the mean of a pass."))
    is_untitled = not any(bar.says_training for bar in drawn)
    if wraps and is_untitled and last_drawings(drawn):
        notes.append(Note("This bar does not say what it counts, so it may be an evaluation's.", warning=True))
    elif wraps and not counts_epochs and _may_count_epochs(drawn):
        notes.append(Note("This bar is slow and does not say what it counts, so it may count epochs.", warning=True))
    return notes


def _may_count_epochs(drawn: list[Bar]) -> bool:
    is_slow = median([bar.shown_s for bar in drawn if bar.shown_s] or [0]) > _LONG_COUNT_S
    return is_slow and not _restarts(drawn) and not any(bar.says_steps for bar in drawn)


def _restarts(drawn: list[Bar]) -> int:
    return sum(after.count < before.count for before, after in pairwise(drawn))


def _counts_epochs(drawn: list[Bar], scan: Scan) -> bool:
    """The bar says so, or the log's epochs go as far as it does. A bar inside them would start over with each."""
    if drawn[0].counts_epochs or len(scan.epochs) < 3 or last_drawings(drawn):
        return drawn[0].counts_epochs
    counts, epochs = max(bar.count for bar in drawn), sorted(scan.epochs)
    stride = median(after - before for before, after in pairwise(epochs))
    named = [epoch for epoch in epochs if epoch <= counts + 1]  # `epochs: 300` may be a setting
    goes_as_far = len(named) >= len(epochs) - 1 and counts - named[-1] <= max(stride + 1, counts / 10)
    return counts > 2 and goes_as_far and 2 * (_restarts(drawn) + 1) <= counts
