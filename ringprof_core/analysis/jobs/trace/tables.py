"""The tables of a trace."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from ringprof_core.analysis.jobs.base import Schedule
from ringprof_core.analysis.jobs.changes import FixCalls, FixHosts, FixKernels, FreeHosts, ScaleWork
from ringprof_core.analysis.jobs.coverage import missing_ranks
from ringprof_core.analysis.jobs.ring.links import link_transfers
from ringprof_core.analysis.jobs.ring.overlap import Need
from ringprof_core.analysis.jobs.ring.tables import RingTables
from ringprof_core.analysis.jobs.steps.peers import peer_groups
from ringprof_core.analysis.jobs.steps.tables import Tables
from ringprof_core.analysis.jobs.tables import Exposure, Fix, Idle, Lateness, LongCall, Phase, Route, Transfers
from ringprof_core.analysis.jobs.totals import KEY, in_whole_iteration, rank_iterations
from ringprof_core.analysis.jobs.trace import tables_calls
from ringprof_core.analysis.jobs.trace.measure import beside_compute, traffic
from ringprof_core.analysis.jobs.trace.measure.calls import clock_offsets
from ringprof_core.analysis.jobs.trace.measure.idle import idle_by_cause, unseen_work
from ringprof_core.analysis.jobs.trace.measure.layout import grouping
from ringprof_core.analysis.jobs.trace.measure.members import communication_kernels
from ringprof_core.analysis.jobs.trace.measure.work import has_gpu_work
from ringprof_core.analysis.jobs.trace.replay.edits import time_in_loader
from ringprof_core.analysis.jobs.trace.replay.graph import Graph, trace_graph
from ringprof_core.analysis.jobs.trace.replay.ring import ring_in_trace, ring_schedule
from ringprof_core.analysis.stats import Floats, Ints, median, medians
from ringprof_core.model.intervals import union
from ringprof_core.model.kernel_names import readable_name
from ringprof_core.model.operations import COMPUTE, DURATION, OPTIMIZER, SYNCHRONISE
from ringprof_core.model.run import Run
from ringprof_core.text.units import seconds, upper_first

_NOTABLE_SKEW_S = 1e-4
_NO_STEPS = (
    "The ring's steps: its launches follow no known order. Put torch.profiler.record_function or an NVTX range round "
    'each step, named as in "ring fwd step 2".'
)
_IN_LOADER = pl.col("cause") == "data loader"


class TraceTables(Tables):
    """Of any trace. On a CPU it shows no kernels or hosts, and does not tell a transfer from waiting."""

    shows_calls = True

    @property
    def by_step(self) -> Run:
        """A ring's ranks are compared by its steps, since a mask gives them different work around those."""
        return ring_in_trace(self.run) or self.run

    @property
    def ring(self) -> RingTables | None:
        return RingTables(schedule) if (schedule := ring_schedule(self.run)) else None

    def lateness(self) -> Lateness | None:
        is_ring = self.ring or "ring" in self.schedule.layout.degrees  # gloo's sends hold the compute beside them
        return None if is_ring else super().lateness()

    def idle(self, iterations: Ints) -> Idle | None:
        return None

    def exposure(self, iterations: Ints, slow: Sequence[Route], long: Sequence[LongCall]) -> list[Exposure]:
        return []

    def causal_steps(self) -> int | None:
        return ring.causal_steps() if (ring := self.ring) else None

    def blind_spots(self) -> list[str]:
        return [*self._of_the_ring(), "Transfers: a CPU trace does not tell them from waiting."]

    def _of_the_ring(self) -> list[str]:
        if not self.ring:
            return [_NO_STEPS] if "ring" in self.schedule.layout.degrees else []
        missing = missing_ranks(self.run)
        return [f"The ring's links to ranks that were not loaded: {missing}."] if missing else []

    def beside_compute(self, rest_s: float) -> dict[str, float]:
        return beside_compute.traced_rest(self.schedule, rest_s)

    def inside(self, part: str, part_s: float) -> pl.DataFrame:
        return beside_compute.inside(self.run, part, part_s)

    def caveats_on(self, parts: Mapping[str, float], least_s: float) -> list[str]:
        notes, unseen = [], unseen_work(self.run, sum(parts.values()))
        if float(beside_compute.exposed_by_call(self.run).filter("is_bound")["transfers"].sum()) > least_s:
            notes.append("Some calls' other ranks are not loaded or not matched, so their transfers include waiting.")
        return [*notes, upper_first(unseen)] if unseen else notes

    def bandwidth_needs(self) -> list[Need]:
        return ring.bandwidth_needs() if (ring := self.ring) else []

    def traffic_by_rank(self) -> pl.DataFrame:
        return traffic.traffic_by_rank(self.run)

    def traffic_by_route(self) -> pl.DataFrame:
        return traffic.traffic_by_route(self.run)

    def traffic_by_size(self) -> pl.DataFrame:
        return traffic.traffic_by_size(self.run)

    def traffic_notes(self) -> list[str]:
        rows, offsets, lines = self.traffic_by_rank(), clock_offsets(self.run).values(), []
        if missing := missing_ranks(self.run):
            lines.append(f"{upper_first(missing)}, so waiting and bandwidth are lower bounds. Load every rank's trace.")
        if rows.drop_nulls("bytes").filter(pl.col("bus_bytes").is_null(), axis="unknown").height:
            lines.append("Bus bandwidth needs a group's size: state the job's layout where the trace does not.")
        if rows.filter(pl.col("late_s") > 0, axis="ring", collective="send_recv").height:
            lines.append("Waiting travels round a ring, so the last to arrive may itself have been held up.")
        if not has_gpu_work(self.run):
            lines.append("A CPU trace does not show all compute, so exposed time is not known.")
        if (skew := max(offsets, default=0) - min(offsets, default=0)) > _NOTABLE_SKEW_S:
            lines.append(f"The hosts' clocks differ by up to {seconds(skew)}, and were aligned by the calls' ends.")
        return lines

    def lack_of_traffic(self) -> str:
        return "No communication ran in this trace's iterations."

    def lack_of_sizes(self) -> str:
        in_nsight = "Nsight's kernels state none; a PyTorch trace with record_shapes=True does."
        way_out = in_nsight if self.run.format == "nsys" else "Profile with record_shapes=True."
        return f"{super().lack_of_sizes()} {way_out}"

    def may_be_larger(self, group: list[int]) -> bool:
        found = grouping(self.run)
        return any(list(one.ranks) == group for one in found.layout.groups if one.name in found.incomplete)

    def callers(self) -> pl.Expr:
        return pl.lit(self.run.ranks.height)  # a rank that lacks a collective never calls it

    def groups_of(self, axis: str, collective: str) -> list[list[int]]:
        used = set(communication_kernels(self.run).filter(axis=axis, collective=collective)["group"].unique())
        return [list(ranks) for ranks in sorted({one.ranks for one in self.schedule.layout.groups if one.name in used})]


@dataclass(frozen=True)
class GpuTraceTables(TraceTables):
    graph: Graph

    def kernels(self, iterations: Ints) -> pl.DataFrame:
        work, ranks = self.graph.work, self.run.ranks["rank"]
        rows = work.table.select(*KEY, "kind", seconds=DURATION, name=work.name)
        rows = rows.filter(pl.col("iteration").is_in(iterations), kind=COMPUTE)
        rows = rows.group_by(*KEY, "name").agg(pl.sum("seconds"), calls=pl.len())
        rows = rows.with_columns(name=pl.Series(map(readable_name, work.names), dtype=pl.String).gather(rows["name"]))
        peers = peer_groups(self.run, self.schedule.layout, ranks.to_numpy().astype(np.int64))
        return rows.group_by(*KEY, "name").sum().join(pl.DataFrame({"rank": ranks, "peers": peers}), "rank")

    def phases(self, iterations: Ints) -> list[Phase]:
        own = self.run.operations.lazy().filter(in_whole_iteration(self.run), kind=COMPUTE, phase=OPTIMIZER)
        time_s, kernels = (own.select(DURATION.sum(), pl.len()).collect() / rank_iterations(self.run)).row(0)
        return [Phase(OPTIMIZER, time_s, None, kernels, (ScaleWork(math.inf, OPTIMIZER),))]

    def lateness(self) -> Lateness | None:
        return _late_hosts(self.run, self.graph) if self._has_matched_calls else None

    def loading(self) -> Idle | None:
        """On the rank that waits least for it: one slow loader among many is a late host."""
        by_iteration = idle_by_cause(self.run).filter(_IN_LOADER).group_by("iteration")
        rows = by_iteration.agg(rank=pl.lit(None, pl.Int32), value=pl.min("seconds"))
        return Idle(rows, fix=(FreeHosts(loading=True),)) if rows["value"].sum() > 0 else None

    def idle(self, iterations: Ints) -> Idle | None:
        if not (gaps := idle_by_cause(self.run).filter(~_IN_LOADER)).height:
            return None
        cause, hosts = gaps.group_by("cause").agg(pl.sum("seconds")).sort("seconds")["cause"][-1], self.graph.hosts
        frees = self.run.operations.filter(pl.col("name").str.contains("Free"), kind=SYNCHRONISE)
        if cause == "synchronising" and 2 * frees.select(DURATION.sum()).item() > gaps["seconds"].sum():
            cause = "freeing"
        busy = np.bincount(hosts.rank, hosts.busy * np.isin(hosts.iteration, iterations))
        launching_s = float(np.nan_to_num(median(busy[busy > 0]))) / len(iterations)
        rows = gaps.group_by(KEY).agg(value=pl.sum("seconds"))
        doubt = unseen_work(self.run, median(self.graph.windows.measured))
        return Idle(rows, None, cause, (FreeHosts(False),), launching_s, doubt)

    def transfers(self, iterations: Ints) -> list[Transfers]:
        """A ring's links are judged by its steps. A send to a rank that was not loaded may just be waiting for it."""
        ring, members = self.ring, self._members(iterations)
        others = tables_calls.transfers(members.filter(pl.col("axis") != "ring") if ring else members, self.run)
        if not (ring and ring.grid.transfers == "logged"):
            return others
        links = link_transfers(ring.run, ring.grid)
        return [replace(links, pace=np.where(ring.grid.ring.both_ends_logged, links.pace, np.nan)), *others]

    def long_calls(self, iterations: Ints, least_s: float) -> list[LongCall]:
        return tables_calls.long_calls(self.graph.members, self.run, iterations, least_s)

    def exposure(self, iterations: Ints, slow: Sequence[Route], long: Sequence[LongCall]) -> list[Exposure]:
        """A ring's steps also tell the bandwidth that would hide its transfers."""
        axes = tables_calls.exposure(self.graph, self._members(iterations), slow, _numbers(long))
        ring = self.ring
        steps = ring.exposure(iterations, slow, long) if ring and ring.grid.transfers == "logged" else []
        if why := next((one for one in steps if 2 * np.count_nonzero(one.seconds) >= len(one.seconds)), None):
            return [replace(one, should_hide=True, detail=why.detail) if one.axis == "ring" else one for one in axes]
        return axes

    def blind_spots(self) -> list[str]:
        lines, members = self._of_the_ring(), self.graph.members
        if not self._has_matched_calls and (self.run.facts.gpus or 1) > 1:
            lines.append(f"Late ranks: {missing_ranks(self.run) or 'no call was matched across ranks'}.")
        if members.filter(tables_calls.MAY_BE_BUBBLE).height:
            lines.append("Sends and receives: their other ends are not loaded.")
        return lines

    def fix_compute(self, ranks: tuple[int, ...], iterations: tuple[int, ...] | None = None) -> Fix:
        return (FixKernels(ranks, iterations),)

    def fix_hosts(self, ranks: tuple[int, ...], iterations: tuple[int, ...] | None = None) -> Fix:
        return (FixHosts(ranks, iterations),)

    def fix_calls(self, calls: Sequence[LongCall]) -> Fix:
        return (FixCalls(_numbers(calls)),)

    @property
    def _has_matched_calls(self) -> bool:
        return bool((self.graph.members["members"] > 1).any())

    def _members(self, iterations: Ints) -> pl.DataFrame:
        return self.graph.members.filter(pl.col("iteration").is_in(iterations))


def trace_tables(schedule: Schedule) -> TraceTables:
    graph = trace_graph(schedule.run) if has_gpu_work(schedule.run) else None
    return GpuTraceTables(schedule, graph) if graph else TraceTables(schedule)


def _numbers(calls: Sequence[LongCall]) -> tuple[int, ...]:
    return tuple(cast(int, call.key) for call in calls)


def _late_hosts(run: Run, graph: Graph) -> Lateness:
    """How long the others waited for each rank, as far as its GPU was less busy than theirs.

    Arriving last is not enough, since a slow rank's partners arrive late at their other groups too. They are busy
    meanwhile, in a collective. A late host's GPU is idle.
    """
    work, members = graph.work, graph.members
    others_start = pl.when(pl.col("start") < pl.col("ready")).then("start").median().over("call")
    last = members.with_columns(since=others_start).filter(pl.col("start") == pl.col("ready")).drop_nulls("since")
    waited_for = _covered(graph, last["operation"].to_numpy(), last["since"].to_numpy(), last["start"].to_numpy())
    busy = _covered(graph, np.arange(len(work)), work.start, work.end)
    busy[busy == 0] = np.nan
    usual = medians(np.where(busy >= medians(busy, axis=1)[:, None], busy, np.nan), axis=1)  # half may be late
    late, ranks = np.minimum(waited_for, np.nan_to_num(usual[:, None] - busy)).clip(0), np.unique(work.rank)
    in_loader = np.bincount(graph.hosts.rank, time_in_loader(run, graph), ranks[-1] + 1) / run.iterations.height
    return Lateness(ranks, graph.windows.iterations, late[:, ranks], loading=in_loader[ranks])


def _covered(graph: Graph, operations: Ints, start: Floats, end: Floats) -> Floats:
    """[iteration, rank]: the union of an interval for each of these operations."""
    work, iterations = graph.work, graph.windows.iterations
    whole = np.isin(work.iteration[operations], iterations)
    shape = len(iterations), work.rank.max() + 1
    cell = (np.searchsorted(iterations, work.iteration[operations]) * shape[1] + work.rank[operations])[whole]
    span = work.end.max() - graph.origin + 1
    first, last = union(*(cell * span + times[whole] - graph.origin for times in (start, end)))
    return np.bincount((first / span + 1e-9).astype(np.int64), last - first, shape[0] * shape[1]).reshape(shape) * 1.0
