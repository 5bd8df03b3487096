"""The tables as far as durations give them. Rings, pipelines and traces add what they know beyond that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from ringprof_core.analysis.jobs.base import Schedule
from ringprof_core.analysis.jobs.breakdown import impossible_timers
from ringprof_core.analysis.jobs.bus import KIND, by_collective
from ringprof_core.analysis.jobs.changes import FixLinks, FixRanks
from ringprof_core.analysis.jobs.coverage import how_to_log_more, is_one_gpu
from ringprof_core.analysis.jobs.ring.overlap import Need
from ringprof_core.analysis.jobs.step_times import step_times
from ringprof_core.analysis.jobs.steps import traffic
from ringprof_core.analysis.jobs.steps.beside_compute import logged_rest, typical_timers
from ringprof_core.analysis.jobs.steps.peers import late_beyond_compute, peer_groups
from ringprof_core.analysis.jobs.tables import Compute, Exposure, Fix, Idle, Lateness, LongCall, Phase, Route, Transfers
from ringprof_core.analysis.jobs.totals import by_rank, totals_of
from ringprof_core.analysis.stats import Floats, Ints
from ringprof_core.model.metrics import BACKWARD, FORWARD
from ringprof_core.model.run import Run, metric_names, quantity_names


@dataclass(frozen=True)
class Tables:
    """What a run lacks is None or empty, and `blind_spots` says why. `iterations` are those to cover."""

    schedule: Schedule
    shows_calls: ClassVar[bool] = False  # its timeline has each call of a collective

    @property
    def run(self) -> Run:
        return self.schedule.run

    @property
    def by_step(self) -> Run:
        """The run whose samples give the compute step by step: itself, or the ring inside a trace."""
        return self.run

    def compute(self, iterations: Ints) -> Compute | None:
        ranks = self.run.ranks["rank"].to_numpy().astype(np.int64)
        if not len(ranks) or not len(iterations):
            return None
        groups = peer_groups(self.by_step, self.schedule.layout, ranks)
        parts = step_times(self.by_step, iterations, ranks, groups)
        return Compute(ranks, iterations, groups, parts) if parts else None

    def kernels(self, iterations: Ints) -> pl.DataFrame | None:
        """rank, peers (equal numbers do equal work), iteration, name, calls and seconds."""
        return None

    def phases(self, iterations: Ints) -> list[Phase]:
        """On the rank that takes least: the timer of any other also holds its waiting."""
        run = self.run
        timers = [m for m in run.metrics.values() if m.unit == "s" and (m.role == "compute" or m.quantity == "timer")]
        if not timers or not (rows := totals_of(run, [m.name for m in timers]).filter(~pl.col("stepped"))).height:
            return []
        phase = pl.coalesce("phase", pl.col("metric").replace_strict({m.name: m.phase for m in timers}, default=None))
        rows = rows.with_columns(phase=phase).filter(pl.col("phase").is_in([*FORWARD, *BACKWARD]).not_())
        least = rows.filter(pl.col("iteration").is_in(iterations)).group_by("phase", "metric", "iteration").min()
        usual = least.group_by("phase", "metric").agg(pl.median("value")).sort("metric")
        return [Phase(name, time_s, metric) for name, metric, time_s in usual.rows()]

    def lateness(self) -> Lateness | None:
        return late_beyond_compute(self.run)

    def loading(self) -> Idle | None:
        return self._timed("input")

    def idle(self, iterations: Ints) -> Idle | None:
        """Outside the data loader."""
        return self._timed("idle")

    def transfers(self, iterations: Ints) -> list[Transfers]:
        return []

    def long_calls(self, iterations: Ints, least_s: float) -> list[LongCall]:
        return []

    def exposure(self, iterations: Ints, slow: Sequence[Route], long: Sequence[LongCall]) -> list[Exposure]:
        """Apart from these routes and calls. In a log it is what the rank that waits least spends on communication."""
        if not (parts := self.schedule.timing().parts)["exposed_comm_s"].count():
            return []
        parts = parts.filter(pl.col("iteration").is_in(iterations)).drop_nulls("exposed_comm_s")
        least = parts.group_by("iteration").agg(seconds=pl.min("exposed_comm_s")).sort("iteration")
        metric = (metric_names(self.run, "wait") or metric_names(self.run, "comm"))[0]
        return [Exposure(None, least["iteration"].to_numpy(), least["seconds"].to_numpy(), metric=metric)]

    def unplaced_waits(self) -> tuple[Ints, Floats] | None:
        """Iterations, and the waiting in them for which no logged rank or link is to blame."""
        return None

    def causal_steps(self) -> int | None:
        """The steps of a ring whose compute is a causal mask's triangle; 0 for a ring without one."""
        return None

    def bad_timers(self) -> dict[str, str]:
        """Metrics that cannot be right, each with the reason."""
        return impossible_timers(self.run)

    def blind_spots(self) -> list[str]:
        """What the tables lack, so that no rule can check it."""
        run = self.run
        if run.spans.height:
            return ["Kernels, links and ring steps: this run was saved without its operations. Load the traces."]
        if self.schedule.timing().parts["exposed_comm_s"].count() or is_one_gpu(run):
            return []
        return [f"Exposed communication: it is not in this log. {how_to_log_more(run)}"]

    def fix_compute(self, ranks: tuple[int, ...], iterations: tuple[int, ...] | None = None) -> Fix:
        return (FixRanks(ranks, iterations),)

    def fix_hosts(self, ranks: tuple[int, ...], iterations: tuple[int, ...] | None = None) -> Fix:
        """These ranks load and arrive as their peers do."""
        return (FixRanks(ranks, iterations),)

    def fix_network(self, senders: tuple[int, ...], iterations: tuple[int, ...] | None) -> Fix:
        """These links between nodes are as fast as those inside one."""
        return (FixLinks(senders, iterations),)

    def fix_calls(self, calls: Sequence[LongCall]) -> Fix:
        return ()

    def beside_compute(self, rest_s: float) -> dict[str, float]:
        """This rest of an iteration as transfers, waiting, and idle or unaccounted time."""
        return logged_rest(self.schedule, rest_s)

    def inside(self, part: str, part_s: float) -> pl.DataFrame:
        """name and time_s of what makes up one of those parts or, without kernels, the compute."""
        run = self.run
        if part == "transfers":
            return by_collective(self.traffic_by_rank().group_by(KIND).agg(pl.mean("exposed_s")), "exposed_s")
        others = [*quantity_names(run, "timer"), *quantity_names(run, "input")]
        timers = {"other_kernels": metric_names(run, "compute"), "waiting": metric_names(run, "wait")}
        return typical_timers(run, others if part in ("idle", "unaccounted") else timers.get(part, []))

    def caveats_on(self, parts: Mapping[str, float], least_s: float) -> list[str]:
        """What a reader of these parts of an iteration has to know. `least_s` is worth a word."""
        notes = []
        if "transfers" in parts and self.run.ranks.height < 2:
            notes.append("The log times no more than one rank, so its transfers include waiting for the others.")
        if parts.get("unaccounted", 0) > sum(parts.values()) / 2:
            notes.append("This log does not split most of its step. A PyTorch trace with record_shapes=True does.")
        return notes

    def bandwidth_needs(self) -> list[Need]:
        """What it takes to hide the transfers of each ring pass."""
        return []

    def bandwidth_curve(self) -> pl.DataFrame | None:
        """compute_scale, scale (of the links' speed), gbps, and the iteration's length over today's."""
        return None

    def needs_bandwidth(self) -> bool:
        """The log has bytes and no transfer times, so these are modelled at a bandwidth that the user gives."""
        return False

    def traffic_by_rank(self) -> pl.DataFrame:
        """`bus.RANK_COLUMNS`: a row for each rank, axis and collective, as a mean over the whole iterations."""
        return traffic.logged_by_rank(self.schedule)

    def traffic_by_route(self) -> pl.DataFrame:
        return traffic.logged_by_route(self.schedule, self.traffic_by_rank())

    def traffic_by_size(self) -> pl.DataFrame:
        return traffic.logged_by_size(self.schedule)

    def traffic_notes(self) -> list[str]:
        """What a reader of the traffic has to know about how it was reached."""
        return traffic.logged_notes(self.schedule)

    def lack_of_traffic(self) -> str:
        return f"This log times no collective and no transfer. {how_to_log_more(self.run)}"

    def lack_of_sizes(self) -> str:
        return "Without message sizes there is no bandwidth."

    def may_be_larger(self, group: list[int]) -> bool:
        """Whether one of `groups_of` may have members that were not loaded."""
        return False

    def callers(self) -> pl.Expr:
        """How many ranks a collective's rows are a mean over. A rank that lacks one may just not have logged it."""
        return pl.len()

    def groups_of(self, axis: str, collective: str) -> list[list[int]]:
        return [list(group.ranks) for group in self.schedule.layout.along(axis) if axis != "unknown"]

    def _timed(self, quantity: str) -> Idle | None:
        names = quantity_names(self.run, quantity)
        return Idle(by_rank(self.run, names), names[0]) if names else None
