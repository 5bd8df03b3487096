"""Step lines of one kind: what their count is like, and which rank and which start of the job printed each."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from statistics import median

from ringprof_core.readers.steplog.dialects import Dialect
from ringprof_core.readers.steplog.fields import Field
from ringprof_core.readers.steplog.lines import Line
from ringprof_core.readers.steplog.numbering import Numbered, Tick, numbered

LEAST_LINES = 3  # fewer could be a sentence that mentions a step
ALIKE = 0.8  # a loop's lines are alike, and its count rises by one stride, in at least this share of them
_LONGEST_LIST = 100  # the steps of a build or a recipe end before this
_LEAST_BATCH = 4
_LONG_EPOCH, _LONG_STRIDE = 20_000, 500
_ONE_GO_S = 0.002
LINE_COUNT = "line count"  # the counter of lines that have none
Job = list[Numbered[Line]]


@dataclass
class Series:
    """Lines of one kind."""

    lines: list[Line]
    fields: dict[str, Field]
    meanings: dict[str, str | None]
    dialect: Dialect | None
    counter: str
    other_loop: list[Line]  # lines like its own that were left out

    def named(self, *meanings: str) -> list[str]:
        return [name for meaning in meanings for name, its in self.meanings.items() if its == meaning]

    def usual(self, name: str) -> float:
        return median([value for at in self.longest if (value := at.item.values.get(name))] or [0.0])

    @property
    def counts_epochs(self) -> bool:
        return self.meanings[self.counter] == "epoch"

    @property
    def counts_steps(self) -> bool:
        """Its counter has a step's name or a total, or runs inside an epoch."""
        if self.meanings[self.counter] == "unnamed":
            is_bare = re.search(r"(?i)^number \d|train(ing)?$", self.counter)  # not `Client 3`
            return bool(is_bare and (self.longest[-1].lap or self.named("epoch")))
        return not self.counts_epochs and self.counter != LINE_COUNT

    @cached_property
    def stride(self) -> float:
        return median([after.step - before.step for before, after in pairwise(self.longest)] or [1])

    @cached_property
    def ends_passes(self) -> bool:
        """Each line stands at the end of its count, as in `80/80`."""
        return all(1 < line.values[self.counter] == line.out_of.get(self.counter) for line in self.lines)

    @property
    def mentions_training(self) -> bool:
        return any(shape.mentions_training for line in self.lines[:5] for shape in (line.shape, *line.more))

    @property
    def may_be_evaluation(self) -> bool:
        return self.lines[0].shape.may_be_evaluation

    @property
    def has_stamps(self) -> bool:
        return self.lines[len(self.lines) // 2].stamp.seconds is not None

    @property
    def is_a_loop(self) -> bool:
        """One print statement wrote its lines: with a figure beside the count, or too many for a list of steps."""
        [(fields, lines)] = Counter(len(line.shape.fields) for line in self.lines).most_common(1)
        if fields == 1:
            if self.longest[-1].step <= _LONGEST_LIST:
                return False
            [(_, lines)] = Counter(line.shape for line in self.lines).most_common(1)
        return lines >= max(ALIKE * len(self.lines), 2 * LEAST_LINES)

    @property
    def comes_in_bursts(self) -> bool:
        """Its lines were written in one go, as a list of results is."""
        stamps = [at.item.stamp.seconds for at in self.longest]
        gaps = [after - before for before, after in pairwise(stamps) if before is not None and after is not None]
        return any(stamp % 1 for stamp in stamps if stamp) and median(gaps or [1]) < _ONE_GO_S

    @cached_property
    def jumps_about(self) -> bool:
        """Its count has no stride and often falls, as in the lines that say where each of many trainings stopped."""
        counts = [line.values[self.counter] for line in self.lines]
        changes = [after - before for before, after in pairwise(counts) if after != before]
        strides = Counter(change for change in changes if change > 0)
        falls_often = len(changes) - strides.total() >= max(LEAST_LINES, len(changes) / 10)
        has_epochs = bool(self.named("epoch")) or self.lines[0].epoch != self.lines[-1].epoch
        is_uneven = 2 * max(strides.values(), default=0) < strides.total()
        counts_down = 2 * strides.total() < len(changes)  # as a diffusion model's sampling does
        return falls_often and not has_epochs and (is_uneven or counts_down)

    @cached_property
    def batch(self) -> int | None:
        """`[50/9000]`, `[1050/9000]`, `[2050/9000]` are samples after a first batch of 50, and after 20 more each."""
        first = self.longest[0].step
        has_a_total = self.meanings[self.counter] == "count" and self.longest[-1].lap > 0
        if not (has_a_total and _LEAST_BATCH <= first < self.stride and self.stride % first == 0):
            return None
        starts = Counter(next(lap).item.values[self.counter] for _, lap in groupby(self.longest, lambda at: at.lap))
        goes_on = len(self.longest) > 1 and self.longest[1].step == first + self.stride
        return first if goes_on and 2 * starts[first] > starts.total() else None

    @cached_property
    def counts_samples(self) -> bool:
        """People log every 10, 50 or 100 steps. `[640/60000]` rises by a number of batches, and so does 6400."""
        if self.batch or (self.dialect and self.dialect.counts_samples):
            return True
        strides = Counter(after.step - before.step for before, after in pairwise(self.longest))
        is_bare = self.meanings[self.counter] in ("count", "unnamed")
        return is_bare and any(
            stride % 32 == 0 and len(str(stride).rstrip("0")) > 1 for stride, _ in strides.most_common(1)
        )

    @property
    def may_count_samples(self) -> bool:
        """As `[52000/118287]` does: so long an epoch with so few lines is more often one of samples than of steps."""
        is_long = self.lines[0].out_of.get(self.counter, 0) >= _LONG_EPOCH and self.stride >= _LONG_STRIDE
        return self.counts_samples or (is_long and self.meanings[self.counter] == "count" and bool(self.named("epoch")))

    @cached_property
    def rank_field(self) -> str | None:
        """A rank's number is whole, and where there are several, they print the same steps."""
        for name in (name for name in self.named("chosen_rank", "rank", "label") if name != self.counter):
            ranks = {line.values.get(name) for line in self.lines}
            if all(rank is not None and rank == int(rank) for rank in ranks) and 2 * len(ranks) <= len(self.lines):
                cells = {(line.values[name], line.values[self.counter]) for line in self.lines}
                if len(ranks) == 1 or len(cells) >= 1.5 * len({step for _, step in cells}):
                    return name
        return next(iter(self.named("chosen_rank")), None)

    @cached_property
    def jobs(self) -> dict[int | None, list[Job]]:
        """Each rank's lines, as a list for each start of the job."""
        slot = self.fields[self.counter].slot  # a counter in front of it may be the epoch, as in [3, 200]
        outer = (name for name in self.named("step", "count", "unnamed") if self.fields[name].slot < slot)
        outer = (name for name in outer if self._mostly_stands(name))
        epoch = next((name for name in (*self.named("epoch"), *outer) if name != self.counter), None)
        ticks: dict[int | None, list[Tick[Line]]] = defaultdict(list)
        is_a_pass_each = (
            self.ends_passes and not epoch and 2 * len({line.epoch for line in self.lines}) < len(self.lines)
        )
        for line in self.lines:
            rank = line.values.get(self.rank_field or "")
            at = None if self.counts_epochs else line.values.get(epoch or "", line.epoch)
            at = line.number if is_a_pass_each else at
            tick = Tick(line, int(line.values[self.counter]), at, line.out_of.get(self.counter), line.stamp.seconds)
            ticks[None if rank is None else int(rank)].append(tick)
        wraps = self.meanings[self.counter] == "count" or "batch" in self.counter.lower()
        length = int(max(line.values[self.counter] for line in self.lines)) + 1
        return {rank: numbered(own, wraps, length) for rank, own in ticks.items()}

    def _mostly_stands(self, name: str) -> bool:
        return len(list(groupby(line.values.get(name) for line in self.lines))) < ALIKE * len(self.lines)

    @cached_property
    def longest(self) -> Job:
        return max((job for jobs in self.jobs.values() for job in jobs), key=len)
