"""A loop and its timing -> each step's time, parts and rates, with the notes that say what was taken for what."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ringprof_core.model.facts import Facts
from ringprof_core.model.metrics import Metric
from ringprof_core.model.run import Note
from ringprof_core.readers.attempts import MEMORY, MEMORY_METRICS, TIME, Attempt, Figures
from ringprof_core.readers.steps.clock import Column, agree, rises
from ringprof_core.readers.steps.counting import ROW_COUNT, Loop
from ringprof_core.readers.steps.statements import Statement, stated_by_attempt
from ringprof_core.readers.steps.table import (
    AGAIN,
    ATTEMPT,
    COVERS,
    LINE,
    RANK,
    STAMP,
    STEP,
    TOKENS,
    Table,
    last_before,
    median,
    stacked,
)
from ringprof_core.readers.steps.timing import Timing, cold_starts, tick_of, times_one_step
from ringprof_core.readers.steps.vocabulary import PARTS, RATES, TIMES, phase_of, words_of
from ringprof_core.text.units import count, listed

RATE_METRICS = [metric for metric, _ in RATES.values()]
COARSE_CLOCK = Note("The clock is too coarse for single steps, so neighbours share their mean. A long stall shows.")
_WHOLE_EPOCHS = Note("This log times epochs, not steps, so each iteration here is a whole epoch.", warning=True)
_OF_ANOTHER_TIMER = r"^(last|avg|average|mean) | (last|avg|average|mean)$"  # `last_data_time` beside `data_time`
_PART_WORDS = {"input": "loading data", "comm": "communication", "wait": "waiting", "timer": "another timer"}


@dataclass(frozen=True)
class Steps:
    """The table has a row for each printed step and rank, and a column for each metric."""

    table: Table
    notes: list[Note]
    parts: dict[str, Metric] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)
    counts_epochs: bool = False
    is_of_epochs: bool = False  # its times are of epochs, though they may have been shared out among their steps

    @property
    def longest(self) -> Table:
        return max(self.table.groups(RANK, ATTEMPT), key=len, default=self.table)

    @property
    def usual(self) -> float:
        return median(self.longest[TIME])

    def noting(self, text: str, warning: bool = False) -> "Steps":
        return replace(self, notes=[*self.notes, Note(text, warning=warning)])

    def recounted(self, steps_a_count: float) -> "Steps":
        """Where the counts and the times are those of epochs or of samples."""
        counts = {name: (self.table[name] * steps_a_count).round() for name in (STEP, COVERS)}
        table = self.table.adding(counts | {name: self.table[name] / steps_a_count for name in (TIME, *self.parts)})
        return replace(self, table=table.rows(table[STEP] < 2**31), counts_epochs=False)

    def with_rates_of(self, other: "Steps") -> "Steps":
        """Each step gets the rates of the other lines that lie just above it."""
        rows, names = other.table, [name for name in RATE_METRICS if name not in self.table.columns]
        rates = {name: last_before(self.table[LINE], rows[LINE], rows[name]) for name in names if name in rows.columns}
        return replace(self, table=self.table.adding(rates))


def steps_of(loop: Loop, timing: Timing | None) -> Steps:
    table, dialect = loop.table, loop.table.dialect
    parts, rates = _parts(loop, timing), rates_in(loop)
    is_cold = timing is not None and cold_starts(loop, timing)
    is_gap = timing is not None and (timing.how in ("clock", "interval"))
    stretches = []
    for rows in loop.stretches:
        columns = {name: rows[name] for name in (LINE, STEP, RANK, ATTEMPT, STAMP)}
        columns |= {name: rows.positive(name) * scale for name, scale in parts.items()}
        columns |= {RATES[meaning][0]: _rate(rows, name, timing) for meaning, name in rates.items()}
        columns |= {MEMORY[its].name: rows.positive(name) for its in MEMORY for name in table.named(its)[:1]}
        if timing:
            columns[TIME] = np.where(is_cold & (rows[loop.counter] <= 1), np.nan, timing.seconds(rows))
        if timing and is_gap:
            columns[COVERS] = rises(rows[STEP] + 0 * rows[timing.key].clip(0))
        elif dialect and dialect.times_one_step:
            columns[COVERS] = np.ones(len(rows))
        stretches.append(Table({}, columns))
    is_of_one_step = timing is None or times_one_step(table, timing.key)
    notes = [*_notes(loop, timing, parts, rates), *_doubts(loop, is_of_one_step)]
    notes += [Note("The first step of each epoch is slower than the others, and is left out.")] * is_cold
    facts = Facts().filling(f"{dialect.name}'s source", **dialect.facts) if dialect else Facts()
    facts = facts.filling("the log", batch=next((table.usual(name) for name in table.named("batch")), None))
    metrics = {name: _part(name, table.keys[name].meaning) for name in parts}
    return Steps(stacked(stretches), notes, metrics, facts, loop.counts_epochs and not is_of_one_step)


def _parts(loop: Loop, timing: Timing | None) -> dict[str, float]:
    """The timers that fit into a step, each with the factor to its seconds a step."""
    table, parts = loop.longest, {}
    step_s = timing.usual(loop) if timing else 0
    timers = {words_of(name) for name in table.named(*PARTS)}
    for name in table.named(*PARTS):
        plain = re.sub(_OF_ANOTHER_TIMER, "", words_of(name)).strip()
        if plain != words_of(name) and plain in timers:
            continue
        scale = 1.0 if table.keys[name].has_unit or timing is None or timing.how == "rate" else timing.scale
        scale /= loop.stride if timing and timing.how == "interval" else 1
        if table.usual(name) and (table.usual(name) * scale <= 1.05 * step_s or not step_s):
            parts[name] = scale
    return parts


def _part(name: str, meaning: str | None) -> Metric:
    if meaning in ("forward", "backward", "compute"):
        return Metric(name, "s", "compute", phase={"forward": "fwd", "backward": "bwd"}.get(meaning))
    if meaning in ("comm", "wait"):
        return Metric(name, "s", meaning, includes_wait=meaning == "comm")
    return Metric(name, "s", quantity=meaning, phase=phase_of(name))


def rates_in(loop: Loop) -> dict[str, str]:
    """Meaning -> key. Of two rates that are named alike, a far smaller one is one GPU's."""
    table, rates = loop.longest, dict[str, str]()
    for meaning in RATES:
        usual = {name: table.usual(name) for name in table.named(meaning)}
        whole = (name for name in usual if table.keys[name].is_chosen or agree(usual[name], max(usual.values())))
        rates |= {meaning: name} if (name := next(whole, None)) else {}
    return rates


def _rate(rows: Table, name: str, timing: Timing | None) -> Column:
    values, key = rows.positive(name), rows.keys[name]
    if key.meaning == "logged_mfu" and not key.has_unit and median(values) > 1:
        return values / 100
    if timing and timing.how == "clock" and key.meaning == "tokens_per_s":
        for tokens in rows.named("tokens"):  # a mean since the start is the tokens so far over the time so far
            seconds = rows.positive(timing.key) * timing.scale
            if agree(median(rows[tokens] / seconds / values), 1, 1.001):
                return rises(rows[tokens]) / np.where(rises(seconds) > 0, rises(seconds), np.nan)
    return values


def _notes(loop: Loop, timing: Timing | None, parts: dict[str, float], rates: dict[str, str]) -> Iterator[Note]:
    table, dialect = loop.table, loop.table.dialect
    taken = ["each record is the step after the last" if loop.counter == ROW_COUNT else f'"{loop.counter}" is the step']
    taken += [timing.sentence(table)] if timing else []
    taken += [f'"{loop.rank_key}" is the rank'] * (len(table.groups(loop.rank_key or RANK)) > 1)
    taken += [f'"{name}" is {_PART_WORDS.get(table.keys[name].meaning or "", "compute")}' for name in parts]
    taken += [f'"{name}" is {RATES[meaning][1]}' for meaning, name in rates.items()]
    kind = f"{dialect.name}'s step lines" if dialect else "named numbers"
    yield Note(f"Read as {kind}, from line {table[LINE][0]:.0f} on: {'; '.join(taken)}.")
    used = {*parts, timing and timing.key}
    if left_out := [name for name in table.named(*TIMES, *PARTS) if name not in used and table.usual(name)]:
        yield Note(f"These times are not used: {listed(left_out, 12)}. To use one, give --column time=NAME.")
    if dialect and dialect.remark:
        yield Note(dialect.remark)
    if restarts := np.sum(loop.longest[AGAIN] > 0):
        text = f"The count starts over {restarts:,} times, so it is taken for an inner loop of one run."
        yield Note(text, warning=loop.counts_epochs or bool(table.total(loop.counter)[0] > 0))
    if timing:
        yield from timing_notes(loop, timing)


def timing_notes(loop: Loop, timing: Timing) -> Iterator[Note]:
    if timing.how == "clock" and tick_of(loop, timing):
        yield COARSE_CLOCK
    if timing.doubt:
        yield Note(timing.doubt, warning=True)
    values = loop.table[timing.key]
    if timing.how != "clock" and not timing.steps and len(bad := loop.table[LINE][(values <= 0) | (values >= 1e15)]):
        text = f'{count(len(bad), "value")} of "{timing.key}" cannot be a time (NaN, infinite, negative or zero)'
        yield Note(f"{text}, the first in line {bad[0]:.0f}. Those steps are left out.")


def _doubts(loop: Loop, is_of_one_step: bool) -> Iterator[Note]:
    """About what the rows count."""
    if loop.counts == "unnamed" and not loop.counts_steps and not is_of_one_step:
        yield may_count_samples(loop)
    if loop.counter == ROW_COUNT and not (is_of_one_step or loop.counts_epochs):
        text = "These lines count no steps. If there is one every few steps, or one an epoch, so are the times."
        yield Note(text, warning=True)
    if loop.table.may_evaluate:
        yield Note("These lines may be an evaluation's. If so, the times are not the training's.", warning=True)


def may_count_samples(loop: Loop) -> Note:
    text = f'"{loop.counter}" may count samples or epochs. If so, these are the times of one of those.'
    return Note(text, warning=True)


def attempts_of(steps: Steps, statements: list[Statement]) -> list[Attempt]:
    """One for each start of the job, with what the lines before and within it state."""
    attempts, tables = [], steps.table.groups(ATTEMPT)
    ends = [rows[LINE].max() for rows in tables]
    for rows, (said, tokens) in zip(tables, stated_by_attempt(statements, ends), strict=True):
        facts = steps.facts.filling("the log", **{name: getattr(said, name) for name in said.origins})
        notes = [*steps.notes, *[_WHOLE_EPOCHS] * steps.counts_epochs]
        rows = _with_the_jobs_rates(rows, facts, tokens, notes)
        dated = np.where((rows[STAMP] > 1e8) & (rows[STAMP] < 2**33), rows[STAMP], np.nan)
        columns = {name: rows[name] for name in (LINE, STEP, COVERS)}
        own = Table({}, columns | {STAMP: dated, TOKENS: np.full(len(rows), tokens or np.nan)})
        if figures := list(_figures(rows, steps.parts)):
            attempts.append(Attempt(own.first_of_each(STEP), figures, facts, steps.parts, notes))
    return attempts


def _with_the_jobs_rates(rows: Table, facts: Facts, tokens: float | None, notes: list[Note]) -> Table:
    """A rate that gets through one GPU's share of the batch in a step is that GPU's, whatever its name."""
    tokens = tokens or (facts.batch or 0) * (facts.seq_len or 0)
    for name, size in (("tokens_per_s", tokens), ("samples_per_s", facts.batch)):
        if size and (facts.gpus or 0) > 1 and agree(median(rows[name] * rows[TIME]) * (facts.gpus or 0), size, 1.25):
            rows = rows.adding({name: rows[name] * (facts.gpus or 0)})
            notes.append(Note(f"By the stated batch, the logged {name} is one GPU's, so it is multiplied by all."))
    return rows


def _figures(rows: Table, parts: Iterable[str]) -> Iterator[Figures]:
    """A rate is the job's, and a step without its time has no other figures."""
    is_timed = rows[TIME] > 0 if TIME in rows.columns else True
    for name in (name for name in (TIME, *parts, *RATE_METRICS, *MEMORY_METRICS) if name in rows.columns):
        if (kept := is_timed & (rows[name] > 0)).any():
            figures = Figures(name, rows[STEP], rows[RANK], rows[name]).where(kept)
            yield figures.of_rank(np.nan) if name in RATE_METRICS else figures
