"""Which key counts the steps, and one rising count for each rank and each start of the job."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, permutations

import numpy as np

from ringprof_core.readers.same_job import SAME_MOMENT_S
from ringprof_core.readers.steps.clock import Column, rises
from ringprof_core.readers.steps.table import (
    AGAIN,
    ALIKE,
    ATTEMPT,
    EPOCH,
    LAP,
    LINE,
    RANK,
    STAMP,
    STEP,
    Key,
    Rows,
    Table,
    commonest,
    known,
    median,
    stacked,
    total_of,
    turns,
)
from ringprof_core.readers.steps.vocabulary import COUNTERS

LEAST_ROWS = 3  # fewer could be a sentence that mentions a step
ROW_COUNT = "line count"  # the counter of rows that have none
_MOST_RESTARTS = 20  # a counter that falls more often than this belongs to an inner loop
_LATE = 3  # ranks wait for each other, so a copy of a line comes at most this many lines late


@dataclass
class Loop:
    """Rows of one kind, and the key that counts them."""

    table: Table
    counter: str
    left_out: Sequence[float] = ()  # the lines that are like its own, but of another loop
    step_times: dict[Hashable, float] = field(default_factory=dict)  # the usual one, by each way that was tried

    @property
    def counts(self) -> str | None:
        return self.table.keys[self.counter].meaning

    @property
    def counts_epochs(self) -> bool:
        return self.counts == "epoch"

    @property
    def counts_steps(self) -> bool:
        """Its counter has a step's name or a total, or runs inside an epoch."""
        if self.counts == "unnamed":
            is_bare = re.search(r"(?i)^number \d|train(ing)?$", self.counter)  # not `Client 3`
            return bool(is_bare and (self.longest[LAP][-1] or self.table.named("epoch")))
        return not self.counts_epochs and self.counter != ROW_COUNT

    @cached_property
    def stride(self) -> float:
        return median(np.diff(self.longest[STEP])) or 1

    @cached_property
    def ends_passes(self) -> bool:
        """Each row stands at the end of its count, as in `80/80`."""
        counts = self.table[self.counter]
        return bool(((counts > 1) & (counts == self.table.total(self.counter))).all())

    @cached_property
    def jumps_about(self) -> bool:
        """Its count has no stride and often falls, as in the lines that say where each of many trainings stopped."""
        changes = np.diff(self.table[self.counter])
        rises, falls = changes[changes > 0], np.sum(changes < 0)
        has_epochs = self.table.named("epoch") or len(set(known(self.table[EPOCH]))) > 1
        is_uneven = 2 * commonest(rises)[1] < len(rises) or falls > len(rises)
        return bool(falls >= max(LEAST_ROWS, (len(rises) + falls) / 10) and not has_epochs and is_uneven)

    @cached_property
    def batch(self) -> int | None:
        """`[50/9000]`, `[1050/9000]`, `[2050/9000]` are samples after a first batch of 50, and after 20 more each."""
        steps = self.longest[STEP]
        if self.counts != "count" or not self.longest[LAP][-1] or not 4 <= steps[0] < self.stride:
            return None
        return int(steps[0]) if self.stride % steps[0] == 0 and steps[1] == steps[0] + self.stride else None

    @cached_property
    def counts_samples(self) -> bool:
        """People log every 10, 50 or 100 steps. `[640/60000]` rises by a number of batches, and so does 6400."""
        stride = int(commonest(np.diff(self.longest[STEP]))[0])
        by_batches = self.counts in ("count", "unnamed") and stride % 32 == 0 and len(str(stride).rstrip("0")) > 1
        return bool(self.batch or by_batches or (self.table.dialect and self.table.dialect.counts_samples))

    @cached_property
    def rank_key(self) -> str | None:
        """A rank's number is whole, and where there are several, they print the same steps."""
        for name in (name for name in self.table.named("rank", "label") if name != self.counter):
            ranks, counts = self.table[name], self.table[self.counter]
            if _are_whole(ranks) and (self.table.keys[name].is_chosen or 2 * len(set(ranks)) <= len(ranks)):
                shares_steps = len(np.unique(ranks * 2**31 + counts)) >= 1.5 * len(np.unique(counts))
                if shares_steps or self.table.keys[name].is_chosen or ranks.min() == ranks.max():
                    return name
        return None

    @cached_property
    def stretches(self) -> list[Table]:
        """The numbered rows of each rank and each start of the job."""
        table = self.table.adding({RANK: self.table[self.rank_key or RANK], EPOCH: self._epochs()})
        wraps = self.counts == "count" or "batch" in self.counter.lower()
        length = table[self.counter].max() + 1
        ranks = (numbered(own, self.counter, wraps, length) for own in table.groups(RANK))
        return [stretch for own in ranks for stretch in own.groups(ATTEMPT)] or [table.adding({STEP: table[STEP]})]

    @cached_property
    def longest(self) -> Table:
        return max(self.stretches, key=len)

    def _epochs(self) -> Column:
        """A counter in front of the step's that mostly stands is the epoch too, as in [3, 200]."""
        table, names = self.table, list(self.table.keys)
        outer = [name for name in table.named("step", "count", "unnamed") if name in names[: names.index(self.counter)]]
        outer = [name for name in outer if np.mean(rises(table[name]) != 0) < ALIKE]
        if self.counts_epochs:
            return np.full(len(table), np.nan)
        if epochs := table.named("epoch") + outer:
            return table[epochs[0]]
        is_a_pass_each = self.ends_passes and 2 * len(set(known(table[EPOCH]))) < len(table)
        return np.arange(len(table), dtype=float) if is_a_pass_each else table[EPOCH]


def loop_of(table: Table) -> Loop | None:
    """None if no key counts its rows."""
    for name in table.named("step"):  # in `Batch 3/200`, what follows the slash is no total if it keeps rising
        if 2 * np.sum(np.diff(table.total(name)) > 0) > len(table):
            table = table.adding({name: table.total(name), EPOCH: table[name], total_of(name): table[STEP]})
    counter = _counter(table)
    return _without_shorter_loops(table, counter) if counter else None


def in_order(table: Table, counts: str = "count") -> Loop:
    """For rows that count nothing."""
    others = (Key(name, None) for name in table.named(*COUNTERS))
    return Loop(table.adding({ROW_COUNT: np.arange(1.0, len(table) + 1)}, *others, Key(ROW_COUNT, counts)), ROW_COUNT)


def _are_whole(values: Column) -> bool:
    return bool(((values >= 0) & (values < 2**31) & (values == np.floor(values))).all())


def _counter(table: Table) -> str | None:
    """The key that rises most often: of `epoch 2, step 40`, the step; of `iter 80, step 10`, the iter."""
    changes = {name: np.diff(table[name]) for name in table.named(*COUNTERS) if _are_whole(table[name])}
    loops = [name for name in changes if table.keys[name].meaning in ("count", "epoch")]
    nested = [(outer, inner) for outer, inner in permutations(loops[:3], 2) if _nests(changes[outer], changes[inner])]
    rises, has_steps = {}, False
    for name, change in changes.items():
        meaning, up, down = table.keys[name].meaning, int(np.sum(change > 0)), int(np.sum(change < 0))
        if meaning == "global_step" and (table.dialect or table.keys[name].is_chosen):
            return name
        has_steps |= meaning in ("global_step", "step") and up >= LEAST_ROWS and not down  # 2K may seldom rise
        if meaning == "label":  # it is mostly the rank
            counts = len(table.named(*COUNTERS[:-1])) == 1 and 2 * len(set(table[name])) >= len(table)
        elif meaning == "count":  # it may be a score, such as 57/64
            counts = down <= 0.6 * up or bool(table.dialect) or any(name == inner for _, inner in nested)
        elif meaning == "unnamed":  # it rises evenly, but for where it goes back to its start
            stride, times = commonest(strides := change[(change != 0) & (table[name][1:] != table[name].min())])
            counts = not has_steps and stride > 0 and times >= max(ALIKE * len(strides), LEAST_ROWS)
        else:
            counts = meaning != "epoch" or not has_steps
        if counts and all(name != outer for outer, _ in nested):
            rises[name] = up
    if not any(rises.values()):  # one line an epoch, each with the count at its end
        ends = [name for name in rises if (table[name] == table.total(name)).all()]
        return next(iter(ends or (rises if table.dialect else ())), None)
    return next(name for name, count in rises.items() if count >= 0.9 * max(rises.values()))


def _nests(outer: Column, inner: Column) -> bool:
    """In `[3/90][1/2]`, the second count rises while the first stands, and falls whenever the first rises."""
    within, between = (inner > 0) & (outer == 0), (inner < 0) & (outer > 0)
    return bool((within | between).all() and within.any() and between.any())


def _without_shorter_loops(table: Table, counter: str) -> Loop:
    """Where `n/614` and `n/88` take turns, or share an epoch, the shorter is an untitled evaluation."""
    loop, totals, epochs = Loop(table, counter), table.total(counter), table[EPOCH]
    stretches = [rows for rows in turns(totals) if totals[rows[0]] > 0]
    sizes, times = np.unique([totals[rows[0]] for rows in stretches], return_counts=True)
    shorter = set(sizes[times > 1][:-1])
    for before, after in pairwise(stretches):
        if totals[after[0]] < totals[before[0]] and epochs[before[0]] != epochs[before[-1]] == epochs[after[-1]]:
            shorter.add(totals[after[0]])
    says_so = loop.counts_epochs or any("train" in name.lower() for name in table.keys)
    others = np.isin(totals, [] if says_so else list(shorter))
    return Loop(table.rows(~others), counter, table[LINE][others].tolist()) if others.any() else loop


def numbered(table: Table, counter: str, wraps: bool, length: float) -> Table:
    """One process's rows with their step, lap and attempt. Epochs are laid end to end, and repeats count once.

    With `wraps`, a count that falls after reaching its end begins an epoch even if the log names none.
    `length` is an epoch's, for a log that does not say.
    """
    kept, epochs, restarts = _falls(table, counter, wraps)
    table = table.rows(np.array(kept)) if len(kept) < len(table) else table
    if len(restarts) >= _MOST_RESTARTS and not _are_checkpoints(table[counter][restarts]):
        table = table.adding({AGAIN: np.isin(np.arange(len(table)), restarts).astype(float)})
        epochs, restarts = epochs + restarts, []
    counts, (lap, attempt, offset) = table[counter], np.zeros((3, len(table)))
    ends = np.array(epochs, int) - 1
    lap[epochs], attempt[restarts] = 1, 1
    offset[epochs] = np.maximum(
        np.nan_to_num(table.total(counter)[ends], nan=length), counts[ends] - counts[epochs] + 1
    )
    stretches = [
        own.adding({STEP: own[counter] + own[STEP].cumsum(), LAP: own[LAP].cumsum()})
        for own in table.adding({STEP: offset, LAP: lap, ATTEMPT: attempt.cumsum()}).groups(ATTEMPT)
    ]
    return stacked([own if own[STEP][-1] < 2**31 else own.rows(own[STEP] < 2**31) for own in stretches])


def _are_checkpoints(counts: Column) -> bool:
    """A job that resumes does so ever further on, and an inner loop starts where it did before."""
    return bool((np.diff(counts) >= 0).all() and counts[-1] > counts[0])


def restart_lines(table: Table, counter: str) -> Column:
    """Those of one process at which its count starts again, in a log that counts no epochs."""
    kept, _, restarts = _falls(table, counter, wraps=False)
    return table[LINE][[kept[at] for at in restarts]]


def are_late(counts: Column, stamps: Column) -> Rows:
    """Another rank's lines in a block: the clock falls with the count, and each step has the moment that it had before.

    A job that ran beside this one, and was appended to it, reaches its steps at other moments.
    """
    is_late, moments, latest = np.zeros(len(counts), bool), dict[float, float](), np.fmax.accumulate(stamps)
    if (np.diff(stamps) < 0).any():
        for rows in np.split(np.arange(len(counts)), np.flatnonzero((np.diff(counts) < 0) & (np.diff(stamps) < 0)) + 1):
            apart = abs(stamps[rows] - [moments.get(count, np.nan) for count in counts[rows].tolist()])
            if len(known(apart)) and known(apart).max() <= SAME_MOMENT_S:
                is_late[rows] = stamps[rows] <= latest[rows[0]]
            moments |= zip(counts[rows].tolist(), stamps[rows].tolist(), strict=True)
    return is_late


def _falls(table: Table, counter: str, wraps: bool) -> tuple[list[int] | range, list[int], list[int]]:
    """The rows that are no copies. Then, among those, the ones that begin an epoch, and a new start of the job."""
    changes = np.diff(table[counter])
    if (changes > 0).all():
        return range(len(table)), [], []
    epoch_column = np.nan_to_num(table[EPOCH], nan=-1)
    has_copies = ((changes == 0) & (np.diff(epoch_column) == 0)).any()
    count, epoch, total, stamp = np.array([table[counter], epoch_column, table.total(counter), table[STAMP]]).tolist()
    kept, epochs, restarts, start = [0], list[int](), list[int](), 0
    for row in (np.flatnonzero(~are_late(table[counter], table[STAMP])[1:]) + 1).tolist():
        if count[row] <= count[last := kept[-1]]:
            recent = kept[max(start, len(kept) - _LATE) :]
            is_new_epoch = epoch[row] > epoch[last] and (count[row] < count[last] or count[last] == total[last])
            twins = [seen for seen in recent if count[seen] == count[row] and (seen == last or has_copies)]
            is_long_after = bool(twins) and stamp[row] - stamp[twins[0]] > SAME_MOMENT_S
            if twins and not is_new_epoch and not (is_long_after and (twins[0] != last or len(kept) == start + 1)):
                continue
            stride = count[last] - count[recent[-2]] if recent[1:] else 1
            is_new_epoch |= wraps and epoch[row] in (epoch[last], -1) and count[last] + stride >= total[last]
            (epochs if is_new_epoch else restarts).append(start := len(kept))
        kept.append(row)
    return kept, epochs, restarts
