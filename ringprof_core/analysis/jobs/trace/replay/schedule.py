"""A profiler trace as a schedule: its graph, run again after changes, or else its pipeline or its ring."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ringprof_core.analysis.jobs.base import Replay
from ringprof_core.analysis.jobs.breakdown import Timing
from ringprof_core.analysis.jobs.changes import (
    Balance,
    Change,
    FixHosts,
    FixLinks,
    FixRanks,
    MicroBatches,
    Resize,
    ScaleCompute,
    ScaleTransfers,
    ScaleWork,
    of_kind,
)
from ringprof_core.analysis.jobs.lanes import Timeline, as_timeline
from ringprof_core.analysis.jobs.pipeline import edits as in_pipeline
from ringprof_core.analysis.jobs.pipeline.replay import lengths, pipeline_timeline
from ringprof_core.analysis.jobs.pipeline.stages import Stages
from ringprof_core.analysis.jobs.steps.schedule import LockstepSchedule
from ringprof_core.analysis.jobs.totals import looked_up
from ringprof_core.analysis.jobs.trace.measure.layout import trace_layout
from ringprof_core.analysis.jobs.trace.measure.work import has_gpu_work
from ringprof_core.analysis.jobs.trace.replay.edits import durations_after
from ringprof_core.analysis.jobs.trace.replay.graph import Graph, trace_graph
from ringprof_core.analysis.jobs.trace.replay.ring import ring_schedule
from ringprof_core.analysis.jobs.trace.replay.stages import measured_stages, traced_stages
from ringprof_core.analysis.jobs.trace.replay.timeline import trace_timeline
from ringprof_core.analysis.jobs.trace.replay.windows import start_up, timed_iterations
from ringprof_core.analysis.jobs.trace.replay.work import work_names
from ringprof_core.analysis.stats import Bools, Floats
from ringprof_core.model.layout import Layout
from ringprof_core.model.memo import remembered
from ringprof_core.model.mesh import AXES
from ringprof_core.model.run import Run
from ringprof_core.text.units import listed

NO_OPERATIONS = "This run was saved without its operations, so it is not replayed. Load the traces themselves."
_UNSEEN_WORK = "This run cannot answer that: its stages do their work outside PyTorch's operators."
_INFERRED_WAITS = "Waits between streams are inferred: the range runs from those seen to bind to all that may exist."


@dataclass(frozen=True)
class TraceSchedule(LockstepSchedule):
    """Without operations, as in an old bundle, it can do what `LockstepSchedule` can."""

    @property
    def graph(self) -> Graph | None:
        return trace_graph(self.run)

    @property
    def is_bound(self) -> bool:
        return self.graph is None

    @property
    def layout(self) -> Layout:
        return trace_layout(self.run) if self.run.operations.height else self.run.layout

    def pipeline(self) -> Stages | None:
        return measured_stages(self.run)

    def work_names(self) -> list[str]:
        return work_names(self.run) if self.graph else []

    def timing(self) -> Timing:
        timed, timings = super().timing(), timed_iterations(self.run)
        if not timings.height:
            return timed
        return replace(timed, times=timings.select("iteration", "time_s"), start_up=start_up(self.run))

    def caveats(self) -> list[str]:
        if not (first := start_up(self.run)):
            return super().caveats()
        which = f"Iterations {first[0]} and {first[1]} are" if first[1:] else f"Iteration {first[0]} is"
        return [*super().caveats(), f"{which} start-up, and left out of the iteration time and its parts."]

    def cannot(self, change: Change) -> str | None:
        if (graph := self.graph) is None:
            return (reason := super().cannot(change)) and f"{reason} {NO_OPERATIONS}"
        if self._needs_ring_replay(change) and (ring := ring_schedule(self.run)):
            return ring.cannot(change)
        job = self.pipeline()
        if "pp" in self.layout.degrees and not has_gpu_work(self.run) and not (job and job.is_replayed):
            return in_pipeline.cannot_split(job, MicroBatches()) if job else _UNSEEN_WORK
        if isinstance(change, MicroBatches):
            return in_pipeline.cannot_split(job, change)
        return (reason := self._what_is_missing(graph, change)) and f"This run cannot answer that: {reason}"

    def _what_is_missing(self, graph: Graph, change: Change) -> str | None:
        members, is_pipeline = graph.members, "pp" in self.layout.degrees
        match change:
            case FixHosts() if not has_gpu_work(self.run):
                return "only a trace of GPU work shows when its hosts launch it."
            case FixRanks() | FixLinks() if self.run.ranks.height < 2:
                return "it holds one rank, which has no peers to be like. Load the traces of the other ranks too."
            case ScaleTransfers() | FixLinks() if not members.height:
                return "it holds no communication."
            case ScaleTransfers() | FixLinks() if not has_gpu_work(self.run):
                return "a CPU trace does not tell transfers from waiting."
            case ScaleTransfers(axis=str(axis)) if axis not in members["axis"]:
                return f"none of its communication is known to be on the axis {AXES.get(axis, axis)}."
            case ScaleWork(name=str(name)) if name not in (names := self.work_names()):
                return f"it has no class, phase, operator or kernel named {name}. It has {listed(names, 15)}."
            case Balance() if not is_pipeline:
                return "it has neither a pipeline's stages nor a ring's steps to even out."
            case Resize():
                return (
                    "only a ring can be resized, and only with the same tokens on each GPU. Load runs of other sizes."
                )
        return None

    def replay(self, changes: Sequence[Change] = ()) -> Replay:
        if (graph := self.graph) is None:
            bound = super().replay(changes)
            return replace(bound, assumptions=(NO_OPERATIONS, *bound.assumptions))
        iterations, (times, stages) = graph.windows.iterations, self._in_the_graph(graph, changes)
        if stages:
            times = times - in_pipeline.gain_from_splitting(stages, changes)
        notes = [_INFERRED_WAITS] * has_gpu_work(self.run)
        if has_gpu_work(self.run) and _lacks_members(graph).any():
            notes.append("Some calls have members that were not loaded, so their transfers may be partly waiting.")
        if self._needs_pipeline_replay(changes) and stages and stages.is_replayed:
            notes += in_pipeline.assumptions(stages, changes)
        if len(others := tuple(change for change in changes if not self._needs_ring_replay(change))) < len(changes):
            before, after = _ring_replay(self.run, others), _ring_replay(self.run, tuple(changes))
            times = times - looked_up(after.iterations, before.times - after.times, iterations)
            notes += ["The ring is replayed by its steps, and the rest stays as it is.", *after.assumptions]
        counted = ~np.isin(iterations, start_up(self.run))
        middle, low, high = np.maximum(times, 0)[:, counted]
        return Replay(iterations[counted], middle, low, high, tuple(notes))

    def _in_the_graph(self, graph: Graph, changes: Sequence[Change]) -> tuple[Floats, Stages | None]:
        own = (one for one in changes if not (self._needs_ring_replay(one) or isinstance(one, MicroBatches)))
        return _rerun(self.run, graph, tuple(own))

    def _needs_pipeline_replay(self, changes: Sequence[Change]) -> bool:
        return bool(of_kind(changes, MicroBatches)) or not has_gpu_work(self.run)

    def timeline(self, iteration: int, ranks: tuple[int, ...], changes: Sequence[Change] = ()) -> Timeline | None:
        if (graph := self.graph) is None:
            return None if changes else self._saved_timeline(iteration, ranks)
        if any(map(self._needs_ring_replay, changes)):
            return None  # they change which operations there are
        if changes and self._needs_pipeline_replay(changes) and (job := self._in_the_graph(graph, changes)[1]):
            return pipeline_timeline(in_pipeline.resplit(job, changes), iteration, ranks)
        changed = durations_after(self.run, graph, changes) if changes else None
        return trace_timeline(self.run, graph, iteration, ranks, changed)

    def _saved_timeline(self, iteration: int, ranks: tuple[int, ...]) -> Timeline | None:
        spans = self.run.spans.filter(iteration=iteration)
        spans = spans.with_columns(pl.col("start", "end") - pl.col("start").min())
        basis = f"Positions are the trace's own timestamps, on each host's own clock. {NO_OPERATIONS}"
        return as_timeline(spans.filter(pl.col("rank").is_in(ranks)), basis, is_real=True, is_measured=True)

    def _needs_ring_replay(self, change: Change) -> bool:
        """Changes that only the ring's own replay can make. On a CPU, where operators miss most of a step, all are."""
        if isinstance(change, Resize) and (change.keep_sequence or {"tp", "pp", "dp"} & set(self.layout.degrees)):
            return False
        is_balance = isinstance(change, Balance) and "pp" not in self.layout.degrees
        is_wanted = is_balance or isinstance(change, Resize) or not has_gpu_work(self.run)
        return is_wanted and ring_schedule(self.run) is not None


@remembered(most=64)
def _rerun(run: Run, graph: Graph, changes: tuple[Change, ...]) -> tuple[Floats, Stages | None]:
    """The lengths by [the middle, the least or the most; iteration], and a pipeline's stages. The rest is large."""
    durations = durations_after(run, graph, changes)
    stages = traced_stages(run, graph, durations) if changes else measured_stages(run)
    if stages and stages.is_replayed and not has_gpu_work(run):  # gloo's messages name no peer, so no graph holds them
        return np.array([lengths(stages)] * 3), stages
    loose, tight = graph.lengths(durations)
    allowed, is_open = [loose, tight], _lacks_members(graph)
    if is_open.any() and any(isinstance(change, ScaleTransfers | ScaleCompute) for change in changes):
        # Where a call's members are missing, its transfer may be all waiting for their compute.
        speed = np.prod([change.speed for change in of_kind(changes, ScaleCompute)])
        transfer = np.where(is_open, graph.measured.transfer / speed, durations.transfer)
        allowed += graph.lengths(replace(durations, transfer=transfer))
    return np.array([(loose + tight) / 2, np.min(allowed, axis=0), np.max(allowed, axis=0)]), stages


@remembered(most=16)
def _ring_replay(run: Run, changes: tuple[Change, ...]) -> Replay:
    """The ring's own replay, with those of the changes that it can make."""
    ring = ring_schedule(run)
    assert ring is not None
    return ring.replay([change for change in changes if ring.cannot(change) is None])


def _lacks_members(graph: Graph) -> Bools:
    is_open = pl.col("members") < pl.col("size").fill_null(2)
    return graph.members.select(is_open & pl.col("iteration").is_not_null()).to_series().to_numpy()
