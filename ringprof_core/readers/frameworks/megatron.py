"""Megatron-LM and its DeepSpeed dialects: iteration lines, with the arguments and the timers around them."""

import math
import re
from dataclasses import replace

import numpy as np
import polars as pl

from ringprof_core.model.run import Note
from ringprof_core.readers.attempts import MEMORY, TIME, Attempt, Figures
from ringprof_core.readers.base import Options
from ringprof_core.readers.extracts import matching, numbered_lines
from ringprof_core.readers.frameworks import megatron_facts, megatron_timers
from ringprof_core.readers.frameworks.log import Start, split, starts_of, timed
from ringprof_core.readers.log_runs import log_reader
from ringprof_core.readers.steps.table import BATCH, COVERS, LINE, STAMP, STEP, TOKENS, WARM_UP, Table, known, median
from ringprof_core.sources import File

_FIGURES = {
    STEP: r"iteration#\s*/\s*\d+\s*\|",
    "ms": r"elapsed time per iteration \(ms\):#",
    "s": r"elapsed time per iteration \(s\):#",
    "logged_tflops_per_gpu": r"TFLOP(?:/s/GPU\)|s):#",
    "tokens_per_s_per_gpu": r"(?i:tokens/sec/gpu|\(tgs\)):#",
    BATCH: "global batch size:#",
    "consumed": "consumed samples:#",
    "length": "actual seqlen:#",
}
_MEMORY = {
    STEP: "after# iterations",
    "rank": r"\[Rank#\] \(after",
    **{metric.name: rf"\| {kind.replace('peak_', 'max ')}:#" for kind, metric in MEMORY.items()},
}
_MARKS = (  # the last two are of timers without iteration lines
    r"elapsed time per iteration \(",
    r"time \(ms\) \| forward(-compute)?: \d(?!.*backward_inner)",
    r"across ranks \(ms\):\s+\S*\s*forward-backward",
)
_KINDS = megatron_timers.ITERATION, r"iterations\)? memory \(MB\)", megatron_facts.WANTED
_WANTED = "|".join((*_KINDS, megatron_timers.WANTED))
_LEVEL_NOISE = 0.05  # early iterations differ by this much from each other anyway
_SLOW_START = 1.2  # a first iteration holds compilation and set-up, so it is at least this much slower
_NO_LINES = (
    "has Megatron's arguments but no iteration lines. The last rank prints those: "
    "add the log of the last node, or lower --log-interval if the job ended early."
)
_NUMBERED = Note(
    "The log has timers but no iteration lines. Its blocks are numbered from 1, and an iteration's time is "
    "the sum of the outermost timers, without whatever they do not time."
)
_NO_TIMES = "has Megatron's iteration lines, but their times are missing: none is a positive number. Check its timer."


def sniff(head: str) -> bool:
    return ("using world size:" in head and "- arguments -" in head) or any(re.search(mark, head) for mark in _MARKS)


def read(file: File, options: Options) -> list[Attempt]:
    timers, others = megatron_timers.TimerLines(file), []
    for batch in file.lines():
        lines = numbered_lines(file, batch, timers.but_for_ranks(batch, _WANTED))
        others += [line for line in lines if not timers.take(*line)]
    iterations, memory, said = matching(others, *_KINDS)
    steps, figures = _steps(iterations, file), timers.figures()
    is_numbered = bool(len(steps))
    starts = starts_of(steps if is_numbered else _from_blocks(timers.blocks, figures), said, megatron_facts.START_UP)
    ends = [*(start.steps[LINE].min() for start in starts[1:]), math.inf]
    sizes = split(memory, _MEMORY)
    of_starts = sizes.adding({LINE: np.searchsorted(ends, sizes[LINE]).astype(float)})
    attempts = []
    for number, (start, end) in enumerate(zip(starts, ends, strict=True)):
        if not is_numbered and len(start.steps):
            start.notes.append(_NUMBERED)
        attempts.append(_attempt(start, figures, end, of_starts.rows(of_starts[LINE] == number)))
    return timed(file, attempts, _NO_TIMES if iterations.height else _NO_LINES)


def _steps(lines: pl.DataFrame, file: File) -> Table:
    """Megatron's own timestamp goes before a launcher's."""
    own_stamp = pl.col("text").str.extract(r"\[([^\[]*)iteration +[0-9]").fill_null("")
    table = split(lines.with_columns(own_stamp + pl.col("text")), _FIGURES)
    seconds = np.fmax(table.positive("ms") / 1000, table.positive("s"))
    batch = np.where(table[BATCH] >= 0, table[BATCH], (table["consumed"] / table[STEP].clip(1)).round())
    is_timed = (seconds > 0) & (table[STEP] >= 0)
    for line, text in lines.filter(~is_timed).head(file.limits.kept_lines).rows():
        file.notes.append(Note(text.strip(), file.name, line, unread=True))
    columns = {TIME: seconds, BATCH: batch, "samples_per_s": batch / seconds, TOKENS: batch * table["length"]}
    return table.adding(columns).rows(is_timed)


def _from_blocks(blocks: list[int], timers: list[Figures]) -> Table:
    """For a log with timers and no iteration lines."""
    lines, seconds = np.reshape(megatron_timers.outermost_totals(blocks, timers), (-1, 2)).T
    return Table({}, {LINE: lines, STEP: np.arange(1.0, len(lines) + 1), TIME: seconds})


def _attempt(start: Start, timers: list[Figures], end: float, memory: Table) -> Attempt:
    arguments = megatron_facts.state(start)
    interval, own = _mark_first_iteration(start, arguments.number("log_interval")), []
    for each in megatron_timers.after_steps(timers, start.steps, end):
        # The first are divided by the whole interval, although they hold one iteration.
        is_first = (each.step == start.steps[STEP][0]) & (each.metric not in megatron_timers.EXTREMES)
        own.append(replace(each, value=each.value * np.where(is_first, interval, 1)))
    if any(each.metric.endswith("(max)") for each in own):
        text = "The timers name no rank, so compute is the slowest rank's, and communication the least of any rank."
        start.notes.append(Note(text))
    sizes = (Figures(one.name, memory[STEP], memory["rank"], memory[one.name] * 2**20) for one in MEMORY.values())
    return start.attempt([megatron_timers.metric_of(each.metric) for each in own], [*sizes, *own])


def _mark_first_iteration(start: Start, stated_interval: float | None) -> int:
    """From core 0.16 on, known by its microseconds, the first iteration gets a line but nothing is reset after it.

    Returns the log's interval if this is such a line, and else 1.
    """
    steps = start.steps
    if len(steps) < 2 or not (known(steps[STAMP][:5]) % 1).any():
        return 1
    (first, second, *following), (first_s, second_s), later = steps[STEP][:3], steps[TIME][:2], steps[TIME][2:5]
    gap = second - first
    interval = max(int(stated_interval or (following[0] - second if following else gap + 1 if gap > 1 else 1)), 1)
    if (first - 1) % interval or (first > 1 and first_s < _SLOW_START * second_s):
        return 1  # an excerpt from the middle of a run
    covers = np.append(1, steps[COVERS][1:])
    without_first_s = (second_s * (gap + 1) - first_s) / gap
    level_s = median(later) or without_first_s
    # A fork may reset its clock after all. The records that follow tell.
    if without_first_s > 0 and abs(without_first_s - level_s) < abs(second_s - level_s) + _LEVEL_NOISE * level_s:
        covers[1] = gap + 1
    start.put({COVERS: covers, WARM_UP: (covers > 0).astype(float)})
    return interval


ADVICE = (
    "run Megatron with --timing-log-level 2 --timing-log-option all, or with --profile --use-pytorch-profiler"
    " and every rank in --profile-ranks"
)
READER = log_reader("megatron", sniff, read, ADVICE, megatron_timers.METRICS)
