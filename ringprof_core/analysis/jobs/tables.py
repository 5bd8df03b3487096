"""The tables that every kind of job offers, and that the diagnosis is written against.

`choice.tables_of(run)` fills them. Arrays are seconds, and NaN is unknown. A `fix` is the changes with which the run's
replay takes that time away; it is empty where the replay has no such change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from ringprof_core.analysis.jobs.changes import Change
from ringprof_core.analysis.jobs.step_times import StepTimes
from ringprof_core.analysis.stats import Floats, Ints

Fix = tuple[Change, ...]


@dataclass(frozen=True, eq=False)
class Compute:
    """What each rank computed in each iteration and step, beside what its peers took."""

    ranks: Ints
    iterations: Ints
    groups: Ints  # by rank: equal numbers do equal work
    parts: Sequence[StepTimes]  # one for each metric and phase


@dataclass(frozen=True, eq=False)
class Lateness:
    """How long the others waited for each rank, beyond what its compute explains."""

    ranks: Ints
    iterations: Ints
    seconds: Floats  # [iteration, rank]
    metric: str | None = None  # the timer that this is read off; None where the rank's GPU was seen to idle
    loading: Floats | None = None  # [rank]: its host's time in the data loader, an iteration


@dataclass(frozen=True, eq=False)
class Idle:
    """Time in which GPUs wait for their hosts."""

    rows: pl.DataFrame  # iteration, rank (null for the whole job), value
    metric: str | None = None  # the timer; None in a trace
    cause: str | None = None  # of most of it: launches, synchronising or freeing
    fix: Fix = ()
    launching_s: float = 0  # what a typical host takes to launch an iteration
    doubt: str | None = None  # why much of it may not be idle at all


@dataclass(frozen=True)
class Phase:
    """A part of an iteration that is neither forward nor backward, such as the optimizer."""

    name: str
    seconds: float  # of a usual iteration
    metric: str | None = None  # the timer; None where its kernels were seen
    kernels: float = 0  # an iteration
    fix: Fix = ()


@dataclass(frozen=True)
class Route:
    """A link, or a group that runs collectives."""

    ranks: tuple[int, ...]  # a link's are its sender and its receiver
    crosses_nodes: bool
    group: str | None = None  # None for a link


@dataclass(frozen=True, eq=False)
class Calls:
    """One kind of call: a collective, or the messages beside a step of one ring pass."""

    name: str
    seconds: Floats  # [iteration, route]: of a typical one
    bytes: float = 0
    compute: Floats | None = None  # [iteration]: what runs beside each, and is meant to hide it
    metric: str | None = None  # with `phase`, the heatmap that shows them
    phase: str | None = None
    collective: str | None = None


@dataclass(frozen=True, eq=False)
class Transfers:
    """Routes that carry the same calls, and so should be equally fast."""

    axis: str
    basis: Literal["timers", "waits", "kernels"]  # what the times are read off
    iterations: Ints
    routes: Sequence[Route]
    pace: Floats  # [iteration, route]: all of its calls in one figure, of which only the ratios count
    calls: Sequence[Calls]
    noise: float | None = None  # of one pace, relative, where there are too few iterations to show it
    is_complete: bool = False  # every route of the job could be told apart
    knows_direction: bool = True
    caveat: str = ""  # for a finding that names one of them


@dataclass(frozen=True)
class LongCall:
    """A single transfer that took far longer than its like."""

    iteration: int
    route: Route
    name: str  # as in "all-gather" or "transfer in fwd step 3"
    seconds: float
    usual_s: float
    key: object  # what `Tables.fix_calls` knows it by
    is_first: bool = False  # of its kind on its route, in all that was recorded
    may_be_larger: bool = False  # its size is unknown, and no other iteration shows it quicker
    metric: str | None = None  # with `phase` and `step`, the heatmap that shows it
    phase: str | None = None
    step: int | None = None


@dataclass(frozen=True, eq=False)
class Exposure:
    """One axis's transfers that run with no compute beside them. Waiting for a peer is no part of it."""

    axis: str | None
    iterations: Ints
    seconds: Floats  # [iteration], on a mean rank
    fix: Fix = ()
    should_hide: bool = False  # as a ring's are meant to; other axes block by design
    metric: str | None = None  # the heatmap that shows it
    detail: str = ""  # a sentence on why
