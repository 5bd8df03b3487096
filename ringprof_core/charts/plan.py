"""The pictures of a plan. Every figure in them is modelled, unless it is marked as a run."""

from collections.abc import Mapping
from dataclasses import dataclass

import plotly.graph_objects as go
import polars as pl

from ringprof_core.analysis.planning import memory, step_time
from ringprof_core.analysis.planning.launch import FRAMEWORKS, launch_text
from ringprof_core.analysis.planning.plans import Plan, for_people
from ringprof_core.analysis.planning.space import describe
from ringprof_core.analysis.planning.table import LAYOUT, Row
from ringprof_core.analysis.stats import median_of
from ringprof_core.charts.theme import (
    AXIS_COLOURS,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    SERIES,
    SKY,
    Chart,
    finish,
    text,
)
from ringprof_core.model.hardware import GIB
from ringprof_core.text.tables import filled
from ringprof_core.text.units import count, number, percent, seconds

AXES = {axis: LAYOUT[axis].label for axis in LAYOUT if axis != "zigzag"}
_REPORTED = 5
_MOST_POINTS = 300  # of each verdict
_VERDICTS = {
    "fits": ("Fits", BLUE, "circle"),
    "tight": ("Tight", ORANGE, "diamond"),
    "no": ("Does not fit", GREY, "circle-open"),
}
_TIME_COLOURS = AXIS_COLOURS | {
    "matmul": BLUE,
    "attention": SKY,
    "other_kernels": "#A9C4D6",
    "recompute": RED,
    "pipeline": ORANGE,
    "host": GREY,
}


def plan_charts(plan: Plan, chosen: Row | None = None) -> list[Chart]:
    """Time against memory, then the chosen layout's time and its memory in parts."""
    chosen = chosen or plan.best
    rows = {"Chosen": chosen} | ({"Your run": plan.current} if plan.current else {})
    return [_frontier(plan, chosen), _time_parts(rows), _memory_parts(rows)]


@dataclass(frozen=True)
class PlanSection:
    """A plan as a report shows it."""

    about: str
    headline: str
    notes: list[str]
    rows: pl.DataFrame
    charts: list[Chart]
    launch: dict[str, str]


def plan_section(plan: Plan, chosen_text: str | None = None) -> PlanSection:
    chosen, rows = plan.chosen(chosen_text), filled(map(for_people, plan.to_dicts(_REPORTED))).fill_null("")
    launch = {f"{name}: {describe(chosen)}": launch_text(name, chosen) for name in FRAMEWORKS if chosen["fit"] != "no"}
    return PlanSection(plan.about(), plan.headline(), plan.notes(), rows, plan_charts(plan, chosen), launch)


def _subtitle(plan: Plan) -> str:
    return f"{plan.job['gpus']:,} x {text(plan.job['gpu_model'])} · modelled"


def _frontier(plan: Plan, chosen: Row) -> Chart:
    capacity, figure = plan.job["gpu_memory"], go.Figure()
    near = plan.ranked.with_columns(memory_gib=pl.col("memory_bytes") / GIB).filter(
        pl.col("memory_gib") <= 1.6 * max(capacity, chosen["memory_bytes"] / GIB),
        pl.col("time_s") <= 1.6 * chosen["time_s"],
    )
    drawn = []
    for verdict, (name, colour, symbol) in _VERDICTS.items():
        own = near.filter(fit=verdict).sort("time_s")
        # The fastest, and a thinned sample of the rest.
        own = pl.concat(
            [own[: _MOST_POINTS // 3], own[_MOST_POINTS // 3 :].gather_every(own.height // _MOST_POINTS + 1)]
        )
        drawn.append(own.select(*LAYOUT, "time_s", "memory_gib", "fit"))
        _points(
            figure,
            name,
            own,
            [describe(row) for row in own.to_dicts()],
            color=colour,
            symbol=symbol,
            size=6,
            opacity=0.6,
        )
    if (runs := plan.own_runs).height:
        modelled = plan.evidence.estimate(runs)
        runs = runs.with_columns(
            pl.col("time_s").fill_null(modelled["time_s"]),
            pl.col("memory_gib").fill_null(modelled["memory_bytes"] / GIB),
        )
        for name, failed, colour, symbol in (("Your runs", False, GREEN, "square"), ("Ran out", True, RED, "x")):
            own = runs.filter(out_of_memory=failed)
            names = [f"{text(row['name'], 40)}: {describe(row)}" for row in own.to_dicts()]
            _points(figure, name, own, names, color=colour, symbol=symbol, size=11)
    star = pl.DataFrame({"memory_gib": [chosen["memory_bytes"] / GIB], "time_s": [chosen["time_s"]]})
    _points(
        figure,
        "Chosen",
        star,
        [describe(chosen)],
        color=PURPLE,
        symbol="star",
        size=18,
        line={"width": 1, "color": "white"},
    )
    _capacity_line(figure, capacity)
    figure.update_layout(xaxis={"title": "Memory a GPU (GiB)", "rangemode": "tozero"}, yaxis_title="Step time (s)")
    fitting = (plan.ranked["fit"] == "fits").sum()
    title = f"{fitting:,} of {count(plan.ranked.height, 'layout')} fit"
    return Chart("plan_frontier", finish(figure, title, _subtitle(plan), narrow=True), pl.concat(drawn))


def _points(figure: go.Figure, name: str, table: pl.DataFrame, labels: list[str], **marker: object) -> None:
    if table.height:
        figure.add_scatter(
            x=table["memory_gib"].to_list(),
            y=table["time_s"].to_list(),
            text=labels,
            name=name,
            mode="markers",
            marker=marker,
            hovertemplate="%{text}<br>%{y:.3~g} s, %{x:.3~g} GiB<extra></extra>",
        )


def _capacity_line(figure: go.Figure, capacity: float) -> None:
    line = {"dash": "dash", "color": GREY, "width": 1.5}
    figure.add_vline(capacity, line=line, annotation_text=f"{number(capacity)} GiB", annotation_position="top")


def _time_parts(rows: Mapping[str, Row]) -> Chart:
    chosen, current = rows["Chosen"]["parts"], rows.get("Your run", {}).get("parts")
    saved = {part: current[part] - chosen[part] for part in chosen} if current else {}
    if saved and sum(saved.values()) > 0.01 * sum(chosen.values()):
        part = max(saved, key=saved.__getitem__)
        title = f"{step_time.PARTS[part]}: {seconds(saved[part])} less than in your run"
    else:
        share = (chosen["matmul"] + chosen["attention"]) / sum(chosen.values())
        title = f"{percent(share)} is products and attention"
    sizes = {name: row["parts"] for name, row in rows.items()}
    return _stacked("plan_time", title, "Step time (s)", "time_s", sizes, step_time.PARTS, _TIME_COLOURS, rows)


def _memory_parts(rows: Mapping[str, Row]) -> Chart:
    sizes = {name: {part: size / GIB for part, size in row["memory_parts"].items()} for name, row in rows.items()}
    chosen, capacity = sizes["Chosen"], rows["Chosen"]["gpu_memory"]
    title = f"The fullest GPU holds {number(sum(chosen.values()))} of {number(capacity)} GiB"
    colours = dict(zip(memory.PARTS, SERIES, strict=False))
    chart = _stacked("plan_memory", title, "Memory (GiB)", "memory_gib", sizes, memory.PARTS, colours, rows)
    _capacity_line(chart.figure, capacity)
    return chart


def _stacked(
    name: str,
    title: str,
    axis: str,
    column: str,
    sizes: Mapping[str, Mapping[str, float]],
    labels: Mapping[str, str],
    colours: Mapping[str, str],
    rows: Mapping[str, Row],
) -> Chart:
    figure = go.Figure()
    for part, label in labels.items():
        if any(own[part] > 0.001 * sum(own.values()) for own in sizes.values()):
            figure.add_bar(
                y=list(sizes),
                x=[own[part] for own in sizes.values()],
                name=label,
                orientation="h",
                width=0.6,
                marker_color=colours[part],
                hovertemplate="%{x:.3~g}",
            )
    figure.update_layout(barmode="stack", xaxis_title=axis, yaxis_autorange="reversed")
    subtitle = "<br>".join(f"{which}: {text(describe(row), 64)}" for which, row in rows.items())
    cells = [(describe(rows[which]), labels[part], size) for which, own in sizes.items() for part, size in own.items()]
    table = pl.DataFrame(cells, ["layout", "part", column], orient="row")
    return Chart(name, finish(figure, f"{title} (modelled)", subtitle, narrow=True), table)


def axes_chart(plan: Plan, across: str, down: str) -> Chart:
    """In each cell, the best layout with those two values."""
    cells = plan.ranked.unique([across, down], keep="first", maintain_order=True)
    by_place = {(row[across], row[down]): row for row in cells.to_dicts()}
    xs, ys = (cells[axis].unique().sort().to_list() for axis in (across, down))
    grid = [[by_place.get((x, y)) for x in xs] for y in ys]
    best = plan.best["time_s"]

    def label(row: Row | None) -> str:
        return (
            "" if not row else "no fit" if row["fit"] == "no" else number(row["time_s"]) + "*" * (row["fit"] == "tight")
        )

    figure = go.Figure(
        go.Heatmap(
            x=list(map(str, xs)),
            y=list(map(str, ys)),
            z=[[row["time_s"] if row and row["fit"] != "no" else None for row in line] for line in grid],
            text=[[label(row) for row in line] for line in grid],
            customdata=[[describe(row) if row else "" for row in line] for line in grid],
            texttemplate="%{text}",
            hovertemplate="%{customdata}<br>%{z:.3~g} s<extra></extra>",
            hoverongaps=False,
            colorscale="Cividis_r",
            zmin=best,
            zmax=1.6 * best,
            colorbar_title="Step (s)",
            xgap=2,
            ygap=2,
        )
    )
    for side, axis in (("xaxis", across), ("yaxis", down)):
        figure.update_layout({side: {"title": AXES[axis], "type": "category", "showgrid": False}})
    title = f"The best step time for each {AXES[across]} and {AXES[down]}"
    subtitle = f"{_subtitle(plan)} · * is tight · blank is invalid"
    return Chart(
        "plan_axes",
        finish(figure, title, subtitle, 340, narrow=True),
        cells.select(*LAYOUT, "time_s", "memory_bytes", "fit"),
    )


def checks_chart(checks: pl.DataFrame) -> Chart | None:
    if checks.is_empty():
        return None
    measured, predicted = checks["time_s"], checks["predicted_s"]
    ends = [min(*measured, *checks["low_s"]), max(*measured, *checks["high_s"])]
    figure = go.Figure()
    figure.add_scatter(
        x=ends, y=ends, mode="lines", line={"dash": "dash", "color": GREY}, name="Exact", hoverinfo="skip"
    )
    figure.add_scatter(
        x=measured.to_list(),
        y=predicted.to_list(),
        error_y={
            "array": (checks["high_s"] - predicted).to_list(),
            "arrayminus": (predicted - checks["low_s"]).to_list(),
            "thickness": 1,
            "width": 0,
        },
        text=[f"{text(row['name'], 40)}: {describe(row)}" for row in checks.to_dicts()],
        mode="markers",
        marker={"color": BLUE, "size": 8},
        name="A run, with its 80% range",
        hovertemplate="%{text}<br>measured %{x:.3~g} s, predicted %{y:.3~g} s<extra></extra>",
    )
    scale = {"type": "log", "dtick": "D2", "minorloglabels": "complete"} if ends[1] > 5 * ends[0] else {}
    figure.update_layout(xaxis={"title": "Measured (s)", **scale}, yaxis={"title": "Predicted (s)", **scale})
    title = f"The median run is predicted within {percent(median_of((predicted / measured - 1).abs()))}"
    table = checks.select("name", *LAYOUT, "time_s", "predicted_s", "low_s", "high_s")
    return Chart("plan_checks", finish(figure, title, "each by a fit that left it out", narrow=True), table)
