"""Scaling by GPU count."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle

import numpy as np
import plotly.graph_objects as go
import polars as pl

from ringprof_core.analysis.across.configuration import agree
from ringprof_core.analysis.across.curve import Point, Series
from ringprof_core.analysis.across.parts import COMPUTE, IDLE, REST
from ringprof_core.analysis.planning.forecast import Forecast
from ringprof_core.charts.theme import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PARTS,
    PURPLE,
    RED,
    SERIES,
    SKY,
    SYMBOLS,
    Chart,
    finish,
    log2_axis,
    text,
)
from ringprof_core.text.tables import as_frame
from ringprof_core.text.units import display_unit

Forecasts = Mapping[str, Sequence[Forecast]]  # by series
_IDEAL = {"mode": "lines", "line": {"dash": "dash", "color": GREY, "width": 1.5}, "hoverinfo": "skip", "name": "Ideal"}
_FORECAST = "Forecast (modelled)"
_LOSS_COLOURS = {COMPUTE: BLUE, IDLE: GREY, REST: PARTS["The rest"]}
_AXIS_COLOURS = (ORANGE, RED, PURPLE, GREEN, SKY)
_LEAST_DRAWN_LOSS = 0.001
_SAME_FIGURE = 0.01
_SIZE = ("gpus", "gpus_is_floor")
_FRACTIONS = ("efficiency", "efficiency_lost", "mfu", "logged_mfu")


def scaling_table(all_series: Sequence[Series]) -> pl.DataFrame:
    """Every figure of every point, as people get it."""
    return _for_people(_points(all_series))


def _for_people(table: pl.DataFrame) -> pl.DataFrame:
    """Each header names its unit, and a count that is only a floor has its `+`."""
    if table["gpus_is_floor"].any():
        gpus = pl.col("gpus").cast(pl.String)
        table = table.with_columns(pl.when("gpus_is_floor").then(gpus + "+").otherwise(gpus))
    return table.drop("gpus_is_floor").rename({name: f"{name}_fraction" for name in _FRACTIONS}, strict=False)


def _points(all_series: Sequence[Series]) -> pl.DataFrame:
    rows = [
        {
            "series": series.series,
            "mode": series.mode,
            **{k: v for k, v in vars(point).items() if k not in ("runs", "figures", "losses")},
            **point.figures,
        }
        for series in all_series
        for point in series.points
    ]
    return as_frame(rows)


def scaling_charts(all_series: Sequence[Series], simulated: bool, forecasts: Forecasts | None = None) -> list[Chart]:
    """Every chart that the data can fill, the most telling first."""
    if not all_series:
        return []
    drawer = _Drawer(all_series, simulated, forecasts or {})
    sent = [point.figures["sent_bytes"] or 0 for series in all_series for point in series.points]
    size_unit, size_factor = display_unit("B", max(sent, default=0))
    own = [drawer.speedup(), drawer.efficiency(), drawer.times()]
    across = [drawer.figure("tokens_per_s_per_gpu", "Throughput per GPU", "Tokens a second per GPU", 1), drawer.mfu()]
    charts = [
        *(across + own if all_series[1:] else own + across),
        drawer.split(),
        drawer.figure("sent_bytes", "Traffic per GPU", f"Sent by one GPU ({size_unit} an iteration)", size_factor),
    ]
    return [chart for chart in charts if chart]


def losses_chart(series: Series, name: str = "losses") -> Chart | None:
    """None where nothing notable is lost, or the logs do not break an iteration down."""
    if (title := series.loss_headline()) is None:
        return None
    rows = [(point.gpus, point.gpus_is_floor, *loss) for point in series.points for loss in point.losses.items()]
    table = pl.DataFrame(rows, schema=[*_SIZE, "cause", "efficiency_lost"], orient="row")
    figure, spare_colours = go.Figure(), cycle(_AXIS_COLOURS)
    sizes = {point.gpus: point.size for point in series.points if point.losses}
    drawn = table.filter(pl.col("efficiency_lost").abs().max().over("cause") >= _LEAST_DRAWN_LOSS)
    for (cause,), own in drawn.group_by("cause", maintain_order=True):
        figure.add_bar(
            x=[sizes[gpus] for gpus in own["gpus"]],
            y=(own["efficiency_lost"] * 100).to_list(),
            name=text(cause, 60),
            marker_color=_LOSS_COLOURS.get(cause) or next(spare_colours),
            hovertemplate="%{x} GPUs: %{y:.1f} points",
        )
    figure.update_layout(
        barmode="relative",
        showlegend=True,
        xaxis={"title": "GPUs", "type": "category", "categoryarray": list(sizes.values())},
        yaxis_title="Efficiency lost (points)",
    )
    subtitle = f"{text(series.series, 40)} · against the smallest run"
    return Chart(name, finish(figure, text(title), subtitle, 398, narrow=True), _for_people(table))


def _figure(name: str) -> Callable[[Point], float | None]:
    return lambda point: point.figures[name]


def _logged_if_other(name: str) -> Callable[[Point], float | None]:
    """Where a log's own figure agrees with ours, its line would only lie under ours."""

    def logged(point: Point) -> float | None:
        value = point.figures[f"logged_{name}"]
        return None if agree(value, point.figures[name], _SAME_FIGURE) else value

    return logged


class _Drawer:
    def __init__(self, all_series: Sequence[Series], simulated: bool, forecasts: Forecasts) -> None:
        self.all, self.table, self.forecasts = all_series, _points(all_series), forecasts
        points = sorted((point for series in all_series for point in series.points), key=lambda p: p.gpus_is_floor)
        self.sizes = {point.gpus: point.size for point in points}
        modes = " and ".join(sorted({series.mode for series in all_series}))
        bases = sorted({point.time_basis or "" for series in all_series for point in series.points} - {"measured", ""})
        self.subtitle = " · ".join([f"{modes} scaling", *bases, *["simulated"] * simulated])

    def lines(self, value: Callable[[Point], float | None], factor: float = 1, dotted: bool = False) -> go.Figure:
        figure = go.Figure()
        for number, series in enumerate(self.all):
            if known := [(point, y) for point in series.points if (y := value(point)) is not None]:
                symbol = SYMBOLS[number % len(SYMBOLS)]
                figure.add_scatter(
                    x=[point.gpus for point, _ in known],
                    y=[y * factor for _, y in known],
                    customdata=[(point.size, point.time_basis or "no time") for point, _ in known],
                    name=text(series.series, 36) + (", as logged" if dotted else ""),
                    meta=number,
                    mode="lines+markers",
                    line={"color": SERIES[number % len(SERIES)], "dash": "dot" if dotted else None},
                    marker={"size": 9, "symbol": f"{symbol}-open" if dotted else symbol},
                    hovertemplate="%{customdata[0]} GPUs: %{y:.4~g} (%{customdata[1]})",
                )
        return figure

    def continue_lines(self, figure: go.Figure, name: str, factor: float = 1) -> None:
        """Dotted, from each curve's last point."""
        for number, series in enumerate(self.all):
            last, ahead = (
                series.points[-1],
                [one for one in self.forecasts.get(series.series, ()) if getattr(one, name)],
            )
            if not (ahead and getattr(last, name)):
                continue
            values = np.array([getattr(one, name) for one in (last, *ahead)]) * factor
            # The range is one of times, and a speed is their inverse.
            ends = np.array([(1, 1), *((one.low_s or one.time_s, one.high_s or one.time_s) for one in ahead)])
            ends = (ends / [[1], *([one.time_s] for one in ahead)]) ** (1 if name == "time_s" else -1)
            figure.add_scatter(
                x=[last.gpus, *(one.gpus for one in ahead)],
                y=values.tolist(),
                error_y={"array": values * (ends.max(1) - 1), "arrayminus": values * (1 - ends.min(1)), "thickness": 1},
                text=["measured", *(f"modelled: {one.layout}" for one in ahead)],
                name=_FORECAST,
                showlegend=all(trace.name != _FORECAST for trace in figure.data),
                mode="lines+markers",
                line={"color": SERIES[number % len(SERIES)], "dash": "dot"},
                marker={"size": [0, *[11] * len(ahead)], "symbol": "star-open"},
                hovertemplate="%{x} GPUs: %{y:.3~g} (%{text})<extra></extra>",
            )

    def chart(
        self, name: str, figure: go.Figure, title: str, axis: Mapping[str, object], *columns: str
    ) -> Chart | None:
        if not any(trace.name != "Ideal" for trace in figure.data):
            return None
        gpus = [count for trace in figure.data for count in trace.x]
        ticks = [self.sizes.get(count, f"{count:,}") for count in sorted(set(gpus))]
        figure.update_layout(xaxis=log2_axis(gpus) | {"ticktext": ticks}, yaxis=axis, showlegend=True)
        height = 380 + 18 * min(len(figure.data) // 2, 8)
        return Chart(
            name,
            finish(figure, title, self.subtitle, height, narrow=True),
            _for_people(self.table.select("series", *_SIZE, *columns)),
        )

    def speedup(self) -> Chart | None:
        if not any(point.speedup for series in self.all for point in series.points[1:]):
            return None
        figure = self.lines(lambda point: point.speedup)
        reach = {name: ahead[-1].gpus for name, ahead in self.forecasts.items() if ahead[-1].speedup}
        spans = {(trace.x[0], reach.get(self.all[trace.meta].series, trace.x[-1])) for trace in figure.data}
        self.continue_lines(figure, "speedup")
        for number, (first, last) in enumerate(sorted(spans)):
            figure.add_scatter(x=[first, last], y=[1, last / first], showlegend=not number, **_IDEAL)
        most = max(last // first for first, last in spans)
        axis = log2_axis([2**power for power in range(most.bit_length())], "Speed-up (times the smallest)")
        return self.chart(
            "speedup", figure, self.all[0].headline() if len(self.all) == 1 else "Speed-up", axis, "speedup"
        )

    def efficiency(self) -> Chart | None:
        if not any(point.efficiency for series in self.all for point in series.points[1:]):
            return None
        figure = self.lines(lambda point: point.efficiency, 100)
        self.continue_lines(figure, "efficiency", 100)
        gpus = [count for trace in figure.data for count in trace.x]
        figure.add_scatter(x=[min(gpus), max(gpus)], y=[100, 100], **_IDEAL)
        title = (self.all[0].drop_headline() if len(self.all) == 1 else None) or "Efficiency"
        return self.chart("efficiency", figure, title, {"title": "Efficiency (%)", "rangemode": "tozero"}, "efficiency")

    def times(self) -> Chart | None:
        unit, factor = display_unit("s", max(self.table["time_s"].drop_nulls(), default=1))
        figure = self.lines(lambda point: point.time_s, factor)
        for number, trace in enumerate(figure.data):
            points = [point for point in self.all[trace.meta].points if point.time_s is not None]
            above, below = (
                [abs((getattr(p, end) or p.time_s or 0) - (p.time_s or 0)) * factor for p in points]
                for end in ("slowest_s", "fastest_s")
            )
            trace.error_y = {"array": above, "arrayminus": below, "thickness": 1}
            if len(ideal := [(p.gpus, p.ideal_s * factor) for p in points if p.ideal_s]) > 1:
                figure.add_scatter(x=[x for x, _ in ideal], y=[y for _, y in ideal], showlegend=not number, **_IDEAL)
        self.continue_lines(figure, "time_s", factor)
        values = [y for trace in figure.data for y in trace.y if y > 0]
        scale = (
            {"type": "log", "dtick": "D2", "minorloglabels": "complete"}
            if values and max(values) > 5 * min(values)
            else {"rangemode": "tozero"}
        )
        axis = {"title": f"Iteration time ({unit})", **scale}
        title = "Iteration time" + ", with its 10th to 90th percentile" * bool(self.table["fastest_s"].count())
        return self.chart("time", figure, title, axis, "time_s", "time_basis", "ideal_s", "fastest_s", "slowest_s")

    def figure(self, name: str, title: str, label: str, factor: float) -> Chart | None:
        figure = self.lines(_figure(name), factor)
        return self.chart(name, figure, title, {"title": label, "rangemode": "tozero"}, name)

    def mfu(self) -> Chart | None:
        for name, label, factor in (("mfu", "MFU (%)", 100), ("tflops_per_gpu", "TFLOP/s per GPU", 1)):
            figure = self.lines(_figure(name), factor)
            title = (
                f"{label.split(' (')[0]} by one formula"
                if figure.data
                else f"{label.split(' (')[0]}, by each log's own count"
            )
            logged = self.lines(_logged_if_other(name), factor, dotted=True)
            if figure.add_traces(logged.data).data:
                return self.chart(name, figure, title, {"title": label, "rangemode": "tozero"}, name, f"logged_{name}")
        return None

    def split(self) -> Chart | None:
        columns = {
            "compute_s": "Compute",
            "exposed_comm_s": "Waiting for a transfer or a peer",
            "idle_s": "Idle or other",
        }
        table = self.table.filter(pl.col("compute_s").is_not_null() & pl.col("exposed_comm_s").is_not_null())
        if not table.height:
            return None
        several = table["series"].n_unique() > 1
        x = [
            f"{self.sizes[gpus]} · {text(series, 24)}" if several else self.sizes[gpus]
            for series, gpus in table.select("series", "gpus").rows()
        ]
        figure = go.Figure()
        for column, part in columns.items():
            figure.add_bar(
                x=x,
                y=table[column] / table["time_s"] * 100,
                name=part,
                marker_color=PARTS[part],
                hovertemplate="%{y:.1f}%",
            )
        figure.update_layout(
            barmode="stack", xaxis={"title": "GPUs", "type": "category"}, yaxis_title="Share of an iteration (%)"
        )
        figure = finish(figure, "Compute and communication at each size", self.subtitle, 398, narrow=True)
        return Chart("split", figure, _for_people(table.select("series", *_SIZE, "time_s", *columns)))
