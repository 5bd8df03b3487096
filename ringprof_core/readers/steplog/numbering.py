"""A log's own step numbers -> one rising count a job: epochs are laid end to end, and repeats count once."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, TypeVar

from ringprof_core.readers.segments import SAME_MOMENT

T = TypeVar("T")

MOST_RESTARTS = 20  # a counter that falls more often than this belongs to an inner loop
_LATE = 3  # ranks wait for each other, so a copy of a line comes at most this many lines late
_SAME_MOMENT_S = SAME_MOMENT.total_seconds()


@dataclass(frozen=True, slots=True)
class Tick(Generic[T]):
    item: T
    step: int
    epoch: float | None = None
    out_of: int | None = None
    seconds: float | None = None  # its timestamp

    def is_long_after(self, other: "Tick[T]") -> bool:
        return None not in (self.seconds, other.seconds) and (self.seconds or 0) - (other.seconds or 0) > _SAME_MOMENT_S


@dataclass(frozen=True, slots=True)
class Numbered(Generic[T]):
    item: T
    step: int
    lap: int
    restarts: int = 0  # so far in this job, where there were too many to be jobs of their own


def numbered(ticks: Sequence[Tick[T]], wraps: bool, length: int | None = None) -> list[list[Numbered[T]]]:
    """One process's lines, as a list for each start of the job.

    With `wraps`, a count that falls after reaching its end begins an epoch even if the log names none.
    `length` is an epoch's, for a log that does not say.
    """
    length = length or max((tick.step for tick in ticks), default=0) + 1
    jobs = _numbered(ticks, wraps, length, never_restarts=False)
    return jobs if len(jobs) <= MOST_RESTARTS else _numbered(ticks, wraps, length, never_restarts=True)


def _numbered(ticks: Sequence[Tick[T]], wraps: bool, length: int, never_restarts: bool) -> list[list[Numbered[T]]]:
    has_copies = any((a.step, a.epoch) == (b.step, b.epoch) for a, b in pairwise(ticks))
    jobs: list[list[Numbered[T]]] = [[]]
    recent: deque[Tick[T]] = deque(maxlen=_LATE)
    offset = lap = restarts = 0
    for tick in ticks:
        if recent and tick.step <= (last := recent[-1]).step:
            is_new_epoch = tick.epoch is not None and (last.epoch is None or tick.epoch > last.epoch)
            is_late_copy = any(tick.step == seen.step and not tick.is_long_after(seen) for seen in recent)
            is_copy = tick.step == last.step or (has_copies and is_late_copy)
            if (
                is_copy and len(jobs[-1]) == 1 and not is_new_epoch and tick.is_long_after(last)
            ):  # the job ended at its first line
                jobs[-1][0], recent[-1] = Numbered(tick.item, offset + tick.step, lap), tick
            if is_copy and not (is_new_epoch and (tick.step < last.step or last.step == last.out_of)):
                continue
            is_new_epoch |= wraps and tick.epoch in (last.epoch, None) and _is_at_end(recent)
            if is_new_epoch or never_restarts:
                restarts += not is_new_epoch
                offset += max(last.out_of or length, last.step - tick.step + 1)
                lap += 1
            else:
                jobs.append([])
                offset = lap = 0
            recent.clear()
        recent.append(tick)
        if offset + tick.step < 2**31:
            jobs[-1].append(Numbered(tick.item, offset + tick.step, lap, restarts))
    return jobs


def _is_at_end(recent: deque[Tick[T]]) -> bool:
    last = recent[-1]
    gap = last.step - recent[-2].step if len(recent) > 1 else 0
    return last.out_of is not None and last.step + max(gap, 1) >= last.out_of
