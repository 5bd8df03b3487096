"""What collectives cost, how fast they run, and who keeps them waiting."""

import math
from collections.abc import Sequence
from itertools import cycle

import plotly.graph_objects as go
import polars as pl

from ringprof_core.analysis.jobs.bus import KIND, kind_name
from ringprof_core.analysis.measure.collectives import (
    bandwidth_by_size,
    collectives,
    collectives_by_rank,
    routes,
)
from ringprof_core.analysis.views.collectives import slowest_route
from ringprof_core.charts.colours import colour_bar
from ringprof_core.charts.theme import AMOUNTS, BLUE, GREY, ORANGE, RED, SERIES, SYMBOLS, Chart, about, finish, text
from ringprof_core.model.benchmark import bus_curve
from ringprof_core.model.run import Run
from ringprof_core.text.units import amount, display_unit, number, percent, seconds, upper_first

_MOST_ROUTES = 16
_MOST_PARTED_RANKS, _MOST_LABELLED_RANKS = 100, 16
_MOST_TICKS = 7
_EXPOSED = "Exposed: no compute beside it"


def _names(table: pl.DataFrame) -> list[str]:
    return [text(upper_first(kind_name(*kind)), 40) for kind in table[KIND].rows()]


def collectives_chart(run: Run) -> Chart | None:
    """Transfer against waiting for each axis and collective, and how much of it no compute hides."""
    table = collectives(run).with_row_index().filter(pl.any_horizontal(pl.col("time_s", "exposed_s").is_not_null()))
    if not table.height:
        return None
    unit, factor = display_unit("s", table.select(pl.max_horizontal("time_s", "exposed_s").max()).item())
    is_split = pl.col("wait_s").is_not_null() | (pl.col("transfer_s").is_not_null() & ~pl.col("is_bound"))
    parts = {
        "Transfer": (pl.when(is_split).then("transfer_s"), BLUE),
        "Waiting for a peer": (pl.col("wait_s"), ORANGE),
        "Transfer and waiting, not told apart": (pl.when(~is_split).then("time_s"), GREY),
    }
    figure, names, hover = go.Figure(), _names(table), f"%{{y}}: %{{x:.4~g}} {unit}"
    for name, (part, colour) in parts.items():
        if (values := table.select(part * factor).to_series()).count():
            figure.add_bar(
                x=values.to_list(), y=names, name=name, orientation="h", marker_color=colour, hovertemplate=hover
            )
    if not figure.data:  # only the exposed time is known
        exposed = (table["exposed_s"] * factor).to_list()
        figure.add_bar(x=exposed, y=names, name=_EXPOSED, orientation="h", marker_color=RED, hovertemplate=hover)
    elif table["exposed_s"].count():
        marker = {"color": RED, "size": 13, "symbol": "diamond", "line": {"color": "white", "width": 1.5}}
        exposed = (table["exposed_s"] * factor).to_list()
        figure.add_scatter(x=exposed, y=names, name=_EXPOSED, mode="markers", marker=marker, hovertemplate=hover)
    figure.update_traces(customdata=table["index"].to_list()).update_layout(barmode="stack", showlegend=True)
    figure.update_xaxes(title=f"Mean over ranks ({unit} an iteration)", rangemode="tozero")
    figure.update_yaxes(autorange="reversed")
    title = _cost_title(names[0], table.row(0, named=True))
    return Chart("collectives", finish(figure, title, about(run), 210 + 34 * table.height), table.drop("index"))


def _cost_title(name: str, row: dict[str, float | None]) -> str:
    time, wait, exposed = row["time_s"], row["wait_s"], row["exposed_s"]
    if time is None:
        return f"{name} is exposed for {seconds(exposed)} an iteration"
    title = f"{name} takes {seconds(time)} an iteration"
    title += f", {percent(wait / time)} of it waiting for peers" if wait is not None and time else ""
    return title if exposed is None else f"{title}; exposed: {seconds(exposed)}"


def arrivals_chart(run: Run) -> Chart | None:
    """Rank x collective: how long the others wait for each rank."""
    rows = collectives_by_rank(run).drop_nulls(["rank", "late_s"]).select("rank", *KIND, "late_s", "last_share")
    if not rows.height:
        return None
    kinds = collectives(run).join(rows, on=KIND, how="semi", maintain_order="left").select(KIND)
    ranks = rows["rank"].unique().sort()
    cells = kinds.join(ranks.to_frame(), how="cross", maintain_order="left_right")
    cells = cells.join(rows, on=[*KIND, "rank"], how="left", maintain_order="left")
    late, last = (cells[name].to_numpy().reshape(kinds.height, -1) for name in ("late_s", "last_share"))
    worst = rows.sort("late_s", "rank", descending=[True, False]).row(0, named=True)
    unit, factor = display_unit("s", worst["late_s"])
    decimals = 3 - len(f"{worst['late_s'] * factor:.0f}"[:3])  # the largest cell gets three digits
    heatmap = go.Heatmap(
        z=late * factor,
        x=[str(rank) for rank in ranks],
        y=_names(kinds),
        customdata=last,
        colorscale=AMOUNTS,
        zmin=0,
        zmax=worst["late_s"] * factor or 1,  # plotly ignores one end alone
        xgap=1 if len(ranks) <= _MOST_PARTED_RANKS else 0,
        ygap=2,
        hoverongaps=False,
        texttemplate=f"%{{z:.{decimals}~f}}" if len(ranks) <= _MOST_LABELLED_RANKS else None,
        colorbar=colour_bar(f"{unit} an iteration"),
        hovertemplate=f"%{{y}}<br>others wait %{{z:.4~g}} {unit} for rank %{{x}}, "
        "which is last in %{customdata:.0%} of its calls<extra></extra>",
    )
    figure = go.Figure(heatmap)
    figure.update_xaxes(title="Rank", type="category", showgrid=False, nticks=32)
    figure.update_yaxes(autorange="reversed", showgrid=False)
    title = (
        f"The longest wait is for rank {worst['rank']}: {seconds(worst['late_s'])} an iteration, "
        f"at the {text(kind_name(worst['axis'], worst['collective']))}"
    )
    title = title if collectives(run)["last_rank"].count() else "No rank keeps the others waiting"
    subtitle = about(run, "how long the others wait for the rank that arrives last")
    return Chart("arrivals", finish(figure, title, subtitle, max(240 + 44 * kinds.height, 320)), rows)


def routes_chart(run: Run, axis: str, collective: str) -> Chart | None:
    """One collective's groups or links side by side, the slowest first. None where there is only one."""
    table, title = routes(run, axis, collective), slowest_route(run, axis, collective)
    if title is None:
        return None
    shown, has_sizes = table.head(_MOST_ROUTES), not table["bus_gb_per_s"].null_count()
    column = "bus_gb_per_s" if has_sizes else "call_s"
    median = table.select(pl.median(column)).item()
    unit, factor = ("GB/s", 1.0) if has_sizes else display_unit("s", median)
    names, hover = [text(route, 30) for route in shown["route"]], f"%{{y}}: %{{x:.4~g}} {unit}<extra></extra>"
    colours = [GREY if is_bound else BLUE for is_bound in shown["is_bound"]]
    bars = go.Bar(x=shown[column] * factor, y=names, orientation="h", marker_color=colours, hovertemplate=hover)
    figure = go.Figure(bars)
    figure.add_vline(median * factor, line={"color": ORANGE, "dash": "dash"})
    figure.update_xaxes(
        title=f"{'Bus bandwidth' if has_sizes else 'Transfer time of a call'} ({unit}); dashed: the median"
    )
    figure.update_yaxes(autorange="reversed", type="category")
    some = f"the {shown.height} slowest of {table.height:,}" if shown.height < table.height else None
    subtitle = about(run, kind_name(axis, collective), some, "grey: may be faster" * shown["is_bound"].any())
    return Chart("routes", finish(figure, text(title, 200), subtitle, 190 + 24 * shown.height), table)


def bandwidth_chart(run: Run, benchmarks: Sequence[Run] = ()) -> Chart | None:
    """Bus bandwidth against message size, with the benchmarks' curves of the same collectives as lines."""
    table = bandwidth_by_size(run)
    if not table.height:
        return None
    figure, colours = go.Figure(), dict(zip(table["collective"].unique(maintain_order=True), cycle(SERIES)))
    sizes = table["bytes"].to_list()
    for benchmark, dash in zip(benchmarks, cycle(("dash", "dot", "dashdot"))):
        curves = bus_curve(benchmark).filter(pl.col("collective").is_in(list(colours)), pl.col("bytes") > 0)
        for (collective,), curve in curves.group_by("collective", maintain_order=True):
            name = f"{kind_name('unknown', collective)} in {benchmark.name}"
            _add_curve(figure, curve, name, mode="lines", line={"color": colours[collective], "dash": dash})
        sizes += curves["bytes"].to_list()
    for ((axis, collective), points), symbol in zip(table.group_by(KIND, maintain_order=True), cycle(SYMBOLS)):
        marker = {"color": colours[collective], "symbol": symbol, "size": 11, "opacity": 0.75}
        _add_curve(figure, points, upper_first(kind_name(axis, collective)), mode="markers", marker=marker)
    best = table.sort("bus_gb_per_s").row(-1, named=True)
    title = _peak(kind_name(best["axis"], best["collective"]), best)
    _size_axes(figure, sizes)
    return Chart("bandwidth", finish(figure, title, about(run, "the median call of each size"), 400), table)


def benchmark_chart(benchmark: Run) -> Chart | None:
    table = bus_curve(benchmark).filter(pl.col("bytes") > 0)
    if not table.height:
        return None
    figure = go.Figure()
    for ((collective,), curve), colour in zip(table.group_by("collective", maintain_order=True), cycle(SERIES)):
        _add_curve(figure, curve, kind_name("unknown", collective), mode="lines+markers", line={"color": colour})
    best = table.sort("bus_gb_per_s").row(-1, named=True)
    title = _peak(kind_name("unknown", best["collective"]), best)
    _size_axes(figure, table["bytes"].to_list())
    return Chart("bandwidth", finish(figure, title, about(benchmark), 420), table)


def _peak(name: str, point: dict[str, float]) -> str:
    size = amount(point["bytes"], "B")
    return f"The {text(name)} reaches {number(point['bus_gb_per_s'])} GB/s on the bus, with messages of {size}"


def _add_curve(figure: go.Figure, points: pl.DataFrame, name: str, **looks: object) -> None:
    figure.add_scatter(
        x=points["bytes"],
        y=points["bus_gb_per_s"],
        name=text(name, 70),
        customdata=[amount(size, "B") for size in points["bytes"]],
        hovertemplate="%{customdata}: %{y:.4~g} GB/s",
        cliponaxis=False,
        **looks,
    )


def _size_axes(figure: go.Figure, sizes: list[float]) -> None:
    low, high = max(int(min(sizes)).bit_length() - 2, 0), int(max(sizes)).bit_length()
    ticks = [2.0**power for power in range(low, high + 1, -(-(high - low + 1) // _MOST_TICKS))]
    labels = [amount(tick, "B") for tick in ticks]
    reach = [math.log10(2) * power for power in (low, high + 0.3)]
    figure.update_xaxes(
        title="Message size: the whole buffer", type="log", tickvals=ticks, ticktext=labels, range=reach
    )
    figure.update_yaxes(title="Bus bandwidth (GB/s)", rangemode="tozero")
    figure.update_layout(showlegend=True)
