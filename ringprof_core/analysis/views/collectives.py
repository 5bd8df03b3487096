"""A run's collectives in words, the same on the page and in the terminal."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from ringprof_core.analysis.jobs.bus import kind_name
from ringprof_core.analysis.jobs.choice import schedule_of, tables_of
from ringprof_core.analysis.measure.collectives import (
    bandwidth_by_size,
    collectives,
    routes,
    share_of_benchmark,
)
from ringprof_core.model.benchmark import bus_curve
from ringprof_core.model.run import Run
from ringprof_core.text.units import amount, count, gbps, percent, rank_list, seconds, upper_first

_ABOUT_EVEN = 0.1


def collective_rows(run: Run) -> list[dict[str, str | None]]:
    """`collectives` for people. A figure that is only a bound says so."""
    rows = []
    for row in collectives(run).iter_rows(named=True):
        at_most, at_least = ("at most ", "at least ") if row["is_bound"] else ("", "")
        last = None if row["last_rank"] is None else f"rank {row['last_rank']}, by {seconds(row['last_rank_s'])}"
        rows.append(
            {
                "collective": upper_first(kind_name(row["axis"], row["collective"])),
                "groups": _groups_text(run, tables_of(run).groups_of(row["axis"], row["collective"])),
                "calls": _figure(row["calls"], ""),
                "bytes": _figure(row["bytes"], "B"),
                "transfer": _figure(row["transfer_s"], "s", at_most),
                "waiting": _figure(row["wait_s"], "s", at_least),
                "exposed": _figure(row["exposed_s"], "s"),
                "bus GB/s": _figure(row["bus_gb_per_s"], "", at_least),
                "last to arrive": last,
            }
        )
    return rows


def _figure(value: float | None, unit: str, bound: str = "") -> str | None:
    return None if value is None else bound + amount(value, unit)


def _groups_text(run: Run, groups: list[list[int]]) -> str | None:
    if len(groups) > 1:
        return f"{len(groups):,} groups of {count(max(map(len, groups)), 'rank')}"
    if not groups:
        return None
    return f"{'at least ' * tables_of(run).may_be_larger(groups[0])}{rank_list(sorted(groups[0]))}"


def slowest_route(run: Run, axis: str, collective: str) -> str | None:
    """The slowest group or link against the median one. None where there is only one."""
    table = routes(run, axis, collective)
    if table.height < 2:
        return None
    has_sizes, what = not table["bus_gb_per_s"].null_count(), "link" if collective == "send_recv" else "group"

    def speed(row: dict[str, Any]) -> str:
        if has_sizes:
            return f"{'at least ' * row['is_bound']}{gbps(row['bus_gb_per_s'] * 1e9)}"
        return f"{'at most ' * row['is_bound']}{seconds(row['call_s'])} a call"

    slowest = table.row(0, named=True)
    usual = table.select(pl.median("call_s", "bus_gb_per_s"), pl.col("is_bound").mean() >= 0.5).row(0, named=True)
    if not slowest["is_bound"] and (slowest["slowdown"] or 0) >= _ABOUT_EVEN:
        is_as_slow = (1 + pl.col("slowdown")) * (1 + _ABOUT_EVEN) > 1 + slowest["slowdown"]
        alike = table[1:].filter(is_as_slow, ~pl.col("is_bound"), pl.col("slowdown") >= _ABOUT_EVEN).height
        name = f"{slowest['route']}, with {alike:,} more like it" if alike else slowest["route"]
        return f"The slowest {what} is {name}: {speed(slowest)}, against a median of {speed(usual)}"
    if bounds := int(table["is_bound"].sum()):
        return f"No {what} is known to be slow: the times of {bounds:,} of {table.height:,} may hold waiting"
    return f"The {what}s are about even: none is {percent(_ABOUT_EVEN)} slower than their median of {speed(usual)}"


def benchmark_lines(run: Run, benchmarks: Sequence[Run]) -> list[str]:
    """How the run's bandwidth compares with each benchmark's, or why it does not."""
    lines = []
    for benchmark in benchmarks:
        shares, curves = share_of_benchmark(run, benchmark), bus_curve(benchmark)
        for axis, collective, ranks, share in shares:
            line = f"The {kind_name(axis, collective)} reaches {percent(share)} of the bandwidth that "
            line += f"{benchmark.name} measured at the same sizes."
            if ranks and collective != "send_recv" and benchmark.facts.gpus not in (None, ranks):
                line += f" That ran on {benchmark.facts.gpus:,} GPUs and this on {ranks:,}, so the links may differ."
            lines.append(line)
        if not shares and curves.height and bandwidth_by_size(run).height:
            names = " and ".join(kind_name("unknown", name) for name in curves["collective"].unique().sort())
            sizes = " to ".join(amount(size, "B") for size in curves["bytes"].sort()[[0, -1]])
            lines.append(f"{benchmark.name} measured {names} from {sizes}. This run makes no such call.")
    return lines


def what_is_missing(run: Run) -> list[str]:
    """What a reader of `collectives` has to know."""
    table, layout = collectives(run), schedule_of(run).layout
    if not table.height:
        return [tables_of(run).lack_of_traffic()]
    lines = []
    if table["is_bound"].any():
        lines.append("Where it is not known when a call's last member arrived, its transfer is an upper bound.")
    if run.iterations["partial"].all():
        lines.append("No iteration is whole, so the figures are of the part that was logged.")
    if layout.is_inferred:
        lines.append(f"The layout is inferred ({layout.origin}).")
    if table["bytes"].null_count():
        lines.append(tables_of(run).lack_of_sizes())
    if table.filter(axis="pp", collective="send_recv").height:
        lines.append("Stages wait for each other even in a healthy pipeline, and more bandwidth does not shrink that.")
    return lines + tables_of(run).traffic_notes()
