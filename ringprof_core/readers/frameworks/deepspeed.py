"""DeepSpeed's own log: throughput lines, or its timers alone. `deepspeed_lines` adds the rest."""

import re

import numpy as np
import polars as pl

from ringprof_core.model.run import Note
from ringprof_core.readers.attempts import TIME, Attempt
from ringprof_core.readers.base import Options
from ringprof_core.readers.extracts import picked
from ringprof_core.readers.frameworks.deepspeed_lines import timers_in
from ringprof_core.readers.frameworks.log import Start, split, starts_of, timed
from ringprof_core.readers.log_runs import log_reader
from ringprof_core.readers.steps import logs, statements
from ringprof_core.readers.steps.clock import rises
from ringprof_core.readers.steps.table import COVERS, LINE, STEP, TOKENS, Table, median, turns
from ringprof_core.sources import File

# Before version 0.8 the line counts micro-steps within an epoch, as `0/50`.
_THROUGHPUT = r"(?:global_step=\d{1,9}|(?:^|[^\d=])\d{1,9}/\d{1,9}), (?:RunningAvg)?SamplesPerSec=[\d.]*\d(?:,|\s*$)"
_FIGURES = {
    STEP: r"(?:global_step=|\d/)#, (?:RunningAvg)?SamplesPerSec",
    "epoch": r"#/\d+, (?:RunningAvg)?SamplesPerSec",
    "current": "CurrSamplesPerSec=#",
    "mean": " (?:RunningAvg)?SamplesPerSec=#",
}
_TIMERS = r"time \(ms\) \| (fwd|forward_microstep|forward: [\d.]+ \| backward: [\d.]+ \| backward_)"
_UNTIMED_STEPS = 2  # the running mean begins after these
_NO_TIMES = 'is a DeepSpeed log without times. Set "wall_clock_breakdown": true, or lower "steps_per_print".'


def sniff(head: str) -> bool:
    if "SamplesPerSec=" in head and re.search(_THROUGHPUT, head, re.MULTILINE):
        return True
    return re.search(_TIMERS, head) is not None and not logs.has_own_times(head)


def read(file: File, options: Options) -> list[Attempt]:
    if options.columns.keys() & {"time", "interval", "clock", "iterations_per_s"}:
        return logs.read(file, options)
    rates, timers, others = picked(file, _THROUGHPUT, _TIMERS, statements.WANTED)
    table = _epochs_end_to_end(split(rates, _FIGURES))
    starts = starts_of(table, others.clear(), "") if len(table) else [_from_timers(timers)]
    said = [each for line, text in others.rows() for each in statements.statements_in(text, line)]
    ends = [start.steps[LINE].max(initial=0) for start in starts]
    for start, (facts, tokens) in zip(starts, statements.stated_by_attempt(said, ends), strict=True):
        start.facts = facts
        start.put({TOKENS: np.full(len(start.steps), tokens or np.nan)})
        if len(table):
            _keep_sound_rate(start)
            _add_times(start, "micro-step" if table["epoch"][-1] >= 0 else "step")
    return timed(file, [start.attempt() for start in starts], _NO_TIMES)


def _epochs_end_to_end(table: Table) -> Table:
    """Until the epoch falls, which is a new start."""
    turned, steps = rises(table["epoch"]), table[STEP].copy()
    lengths = np.where(turned > 0, np.roll(steps, 1), 0)
    for rows in turns(np.cumsum(turned < 0)):
        steps[rows] += lengths[rows].cumsum()
    return table.adding({STEP: steps})


def _keep_sound_rate(start: Start) -> None:
    """Some versions divide one batch by the time of the whole interval, and early ones print only the running mean."""
    steps = start.steps
    if median(np.nan_to_num(steps["current"])) > median(np.nan_to_num(steps["mean"])) / 2:
        start.put({"samples_per_s": steps["current"], COVERS: np.ones(len(steps))})
        return
    done = steps[STEP] - _UNTIMED_STEPS
    elapsed = np.append(0, done / steps.positive("mean"))
    rose = np.flatnonzero(elapsed[1:] > np.fmax.accumulate(elapsed)[:-1])
    rates = np.full(len(steps), np.nan)
    rates[rose] = np.diff(done[rose], prepend=0) / np.diff(elapsed[1:][rose], prepend=0)
    start.put({"samples_per_s": rates})


def _add_times(start: Start, step: str) -> None:
    if batch := start.facts.batch:
        start.put({TIME: batch / start.steps.positive("samples_per_s")})
        text = f"A step's time is the batch of {batch:,} over DeepSpeed's samples a second, without loading data."
    else:
        start.time_by_clock()
        text = f"The log does not state train_batch_size, so the time of a {step} comes from its timestamps."
    start.notes.append(Note(text))


def _from_timers(lines: pl.DataFrame) -> Start:
    """Without step numbers, each line of the optimizer's step is an iteration or, if there is none, each micro-step."""
    whole = lines.filter(pl.col("text").str.contains(r"\| (fwd|forward): "))
    is_complete = pl.col("text").str.contains(r"\| step(_microstep)?: [\d.]*\d\s*$")
    lines = (whole if whole.height else lines).filter(is_complete)
    # `step` is the optimizer's timer, and `bwd` holds its inner part and the all-reduce.
    times = [
        sum(timers.get(name, timers.get(f"{name}_microstep", 0)) for name in ("fwd", "bwd", "step"))
        for timers in map(timers_in, lines["text"])
    ]
    table = split(lines, {}).adding({TIME: np.array(times, float), COVERS: np.ones(len(times))})
    table = table.rows(table[TIME] > 0)
    what = "a step" if whole.height else "a micro-step, as the log has no line for a whole step"
    note = Note(f"An iteration is {what}. Its time is fwd + bwd + step, without loading data.")
    return Start(table.adding({STEP: np.arange(1.0, len(table) + 1)}), "", notes=[note])


ADVICE = (
    'record a torch.profiler trace on every rank, or set "wall_clock_breakdown": true. For a short run, "comms_logger"'
    ' with "enabled" and "verbose" times each collective; it waits for every call, which slows the job'
)
READER = log_reader("deepspeed", sniff, read, ADVICE)
