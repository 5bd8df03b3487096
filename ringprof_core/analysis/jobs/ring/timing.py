"""A ring's iteration times, as logged where the log has waits and else replayed, and how they were reached."""

import numpy as np
import polars as pl

from ringprof_core.analysis.jobs.breakdown import (
    Basis,
    Timing,
    as_timing,
    impossible_timers,
    logged_parts,
    logged_total,
    slowest_of_each_phase,
)
from ringprof_core.analysis.jobs.ring.arrays import Grid
from ringprof_core.analysis.jobs.ring.passes import Barriers, beside_each_step
from ringprof_core.analysis.jobs.ring.planes import phase_of_collectives, ring_roles
from ringprof_core.analysis.jobs.totals import CELL, KEY, by_rank, in_whole_iteration, looked_up, metric_totals, summed
from ringprof_core.analysis.stats import Floats, median
from ringprof_core.model.layout import Layout
from ringprof_core.model.memo import once_per_run
from ringprof_core.model.run import Run, metric_names
from ringprof_core.text.asking import ask_for
from ringprof_core.text.units import listed, seconds

SAME_TOTALS = 0.25  # of what adding each phase's slowest rank would add: ranks whose totals differ less had no barrier
WAITS_IMPLAUSIBLE = "The wait timer reads microseconds although the transfers outlast the compute, so it is not used."
MOST_NAMED = 4
_BARRIERS = {
    "iteration": "The waits show no barrier between passes, so an iteration lasts as long as its slowest rank's total.",
    "none": "The waits show no barriers, so an iteration's time is the job's period, in which skew counts once.",
}


@once_per_run
def ring_timing(run: Run, grid: Grid) -> Timing:
    roles = ring_roles(run)
    waits = [] if grid.waits_implausible else roles.wait
    columns = logged_parts(run, waits + roles.blocking)
    replayed = None
    if grid.transfers in ("logged", "bandwidth"):
        busy = sum(np.nansum(beside_each_step(one.kv, one.dkv), axis=1) for one in grid.passes)
        columns["comm_s"] = _with_collectives(run, grid, np.asarray(busy))
        if grid.has_compute and not waits:
            clocks = grid.clocks()
            replayed = pl.DataFrame({"iteration": run.iterations["iteration"], "time_s": clocks.lengths})
            lengths = sum(start[:, -1] - start[:, 0] for start in clocks.starts)
            waiting = np.maximum(lengths - sum(one.compute.sum(axis=1) for one in grid.passes), 0)
            columns["exposed_comm_s"] = _with_collectives(run, grid, waiting)
    elif not roles.comm and roles.blocking:  # the collectives alone are not all of the communication
        columns["comm_s"] = columns["comm_s"].clear()

    basis: Basis
    if (times := logged_total(run)).height or not roles.compute:
        basis = "measured"
    elif waits:
        basis, times = "measured", _logged_period(run, grid)
    elif replayed is not None:
        basis, times = "modelled", replayed
    else:
        basis, times = "compute only", slowest_of_each_phase(_logged_rows(run, roles.compute))
    return as_timing(run, basis, times, columns)


@once_per_run
def _logged_period(run: Run, grid: Grid) -> pl.DataFrame:
    """Each whole iteration's time, from all that the ranks logged: how far the last rank gets in it."""
    rows = _logged_rows(run, ring_roles(run).compute + ring_roles(run).wait).filter(in_whole_iteration(run))
    by_phase = slowest_of_each_phase(rows)
    totals = rows.group_by(KEY).agg(pl.col("value").sum()).sort(KEY)
    barriers = grid.barriers if grid.fit.is_tested else _barriers_by_totals(totals, by_phase)
    if barriers == "pass":
        return by_phase
    if barriers == "iteration":
        return totals.group_by("iteration").agg(time_s=pl.col("value").max()).sort("iteration")
    # A rank that lacks an iteration must not fall behind by it, so each adds up its lead over the others.
    usual = pl.col("value").mean().over("iteration")
    lags = totals.with_columns(usual=usual).with_columns(lag=(pl.col("value") - pl.col("usual")).cum_sum().over("rank"))
    last = lags.group_by("iteration").agg(pl.col("usual").first(), pl.col("lag").max()).sort("iteration")
    return last.select("iteration", time_s=pl.col("usual") + pl.col("lag") - pl.col("lag").shift(fill_value=0))


def unexplained_times(run: Run, grid: Grid) -> Floats:
    """How much longer than its replay each whole iteration was, by its logged waits."""
    if not grid.has_compute or all(one.wait is None for one in grid.passes):
        return np.zeros_like(grid.times)
    iterations, logged = (column.to_numpy() for column in _logged_period(run, grid))
    return np.asarray(np.nan_to_num(looked_up(iterations, logged, grid.iterations[grid.whole], np.nan) - grid.times))


def _barriers_by_totals(totals: pl.DataFrame, by_phase: pl.DataFrame) -> Barriers:
    """For waits without steps. With no barrier to wait at, all ranks log the same total."""
    value = pl.col("value")
    ends = totals.group_by("iteration").agg(low=value.min(), high=value.max()).sort("iteration")
    counted_twice = median(by_phase["time_s"] - ends["high"])
    return "iteration" if median(ends["high"] - ends["low"]) < SAME_TOTALS * counted_twice else "pass"


def _logged_rows(run: Run, names: list[str]) -> pl.DataFrame:
    """These metrics and the collectives, by iteration, rank and phase."""
    rows, collectives = summed(run, names), summed(run, ring_roles(run).blocking)
    if not collectives.height:
        return rows
    if not collectives["rank"].count():  # a figure of the whole job is every rank's
        collectives = collectives.drop("rank").join(rows.select(KEY).unique(), on="iteration").select(rows.columns)
    return pl.concat([rows, collectives.with_columns(phase_of_collectives(run))]).group_by(CELL).sum()


def _with_collectives(run: Run, grid: Grid, seconds: Floats) -> pl.DataFrame:
    """An [iteration, rank] array as rows, for the ranks that each iteration logged, plus their time in collectives."""
    iteration, rank = (numbers.ravel() for numbers in np.meshgrid(grid.iterations, grid.ring.ranks, indexing="ij"))
    rows = pl.DataFrame({"iteration": iteration, "rank": rank, "value": seconds.ravel()}).cast({pl.Int64: pl.Int32})
    rows = rows.join(metric_totals(run), on=KEY, how="semi", maintain_order="left")
    collectives = by_rank(run, ring_roles(run).blocking)
    return pl.concat([rows, collectives]).group_by(KEY).sum().sort(KEY) if collectives.height else rows


def ring_caveats(run: Run, grid: Grid, basis: Basis | None) -> list[str]:
    notes = [foreign_traffic(run), _layout(run, grid), _BARRIERS.get(grid.barriers), _left_out(run, grid)]
    if basis == "modelled":
        is_given = grid.transfers == "bandwidth"
        source = f"a bandwidth of {run.facts.bandwidth:g} GB/s" if is_given else "the transfer times"
        notes.append(f"The time is modelled: the ring is replayed from the compute times and {source}.")
        if run.ranks.height < (gpus := run.facts.gpus or 0):
            of_all = f"{'at least ' * run.facts.gpus_is_floor}{gpus:,}"
            notes.append(f"{run.ranks.height:,} of {of_all} ranks are logged; the others are taken to behave alike.")
    return [note for note in notes if note] + [WAITS_IMPLAUSIBLE] * grid.waits_implausible


def foreign_traffic(run: Run) -> str | None:
    """A warning, if the ring passes on anything but KV and dKV."""
    roles = ring_roles(run)
    channels = sorted({run.metrics[name].channel or "kv" for name in roles.bytes + roles.comm} - {"kv", "dkv"})
    if not channels:
        return None
    return (
        f"This ring also sends {' and '.join(map(str.upper, channels))}, which is not the schedule that is modelled "
        "(KV and dKV to one neighbour). All of it is counted as KV, so modelled times are rough and no link is named."
    )


def fits_no_ring(grid: Grid) -> bool:
    """With ranks missing, the cause of the waits may be among those, and the layout right."""
    return not grid.fit.explains_waits and grid.ring.is_whole and bool(grid.ring.logged.all())


def _layout(run: Run, grid: Grid) -> str | None:
    fit = grid.fit
    if fits_no_ring(grid):
        tried = "any layout of plain rings" if fit.layout.is_inferred else f"the stated layout, {_words(fit.layout)}"
        return (
            f"The waits do not fit {tried}. The ring may have two levels, its sends may be buffered, or the ranks may "
            "wait for work that is not logged. No link is named, and what-ifs are rough."
        )
    turned = " The waits show that it sends to lower ranks." * fit.is_turned
    if fit.rivals:
        others = ", ".join(map(_words, fit.rivals[:MOST_NAMED]))
        why = "The waits fit these as well" if fit.is_tested else "The log has no waits to rule out these"
        reason = f"The layout is assumed to be {_words(fit.layout)}.{turned} {why}: {others}."
        return ask_for(reason, "State it", "mesh", "ulysses=2,ring=8")
    if turned or (fit.layout.is_inferred and len(fit.layout.degrees) > 1):
        return f"The layout is {_words(fit.layout)} ({fit.layout.origin}).{turned}"
    return None


def _words(layout: Layout) -> str:
    return layout.describe() or "one ring"


def _left_out(run: Run, grid: Grid) -> str | None:
    """Times that are neither compute, a wait nor a transfer of the replay. A logged total holds them anyway."""
    roles = ring_roles(run)
    if logged_total(run).height or not roles.compute:
        return None
    unknown = [name for name in metric_names(run, "other") if run.metrics[name].unit == "s"]
    stepless = [name for name in metric_names(run, "comm") if name not in roles.comm + roles.blocking]
    names = unknown + [name for name in stepless if not roles.wait and not roles.comm]
    names = [name for name in names if name not in impossible_timers(run)]
    names = metric_totals(run).filter(pl.col("metric").is_in(names))["metric"].unique().sort().to_list()
    if not names:
        return None
    times = [f"{name} ({seconds(median(by_rank(run, [name])['value']))})" for name in names]
    return (
        f"Logged, but not part of the iteration's time: {listed(times, MOST_NAMED)}. "
        "To count a time that no other holds, give it the role compute or wait."
    )
