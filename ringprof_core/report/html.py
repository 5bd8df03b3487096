"""The review as one HTML file that needs no network."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import plotly.graph_objects as go
from markdown_it import MarkdownIt
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from ringprof_core.analysis.across.curve import fastest_per_gpu
from ringprof_core.analysis.across.ranking import runs_table, winners_table
from ringprof_core.analysis.diagnosis import diagnose
from ringprof_core.analysis.measure.summary import caveats, layout_text
from ringprof_core.analysis.planning.job import plan_for
from ringprof_core.analysis.stops.goodput import goodput_lines
from ringprof_core.charts import theme
from ringprof_core.charts.plan import plan_section
from ringprof_core.charts.theme import Chart
from ringprof_core.errors import InputError
from ringprof_core.model.run import Run
from ringprof_core.report.content import Options, charts_of, review_of
from ringprof_core.report.first_screen import featured_runs, headline
from ringprof_core.report.provenance import provenance
from ringprof_core.text.escaping import printable
from ringprof_core.text.glossary import TERMS
from ringprof_core.version import __version__

__all__ = ["Options", "is_report", "render"]

_MARK = b'<meta name="generator" content="ringprof">'


def render(runs: Sequence[Run], options: Options | None = None) -> str:
    options = options or Options()
    review = review_of(runs, options)
    if not review.runs:
        raise InputError("A report takes at least one training run. Network benchmarks have no iterations.")
    plan = options.plan or plan_for(review.current)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ringprof_core", "report/templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"figure": _figure, "markdown": _markdown}
    return environment.get_template("report.html.j2").render(
        options=options,
        review=review,
        charts=charts_of(review),
        plan=plan and plan_section(plan, options.planned_layout),
        goodput_lines=goodput_lines,
        headline=headline(review),
        featured=featured_runs(review),
        winner=fastest_per_gpu(review.curves),
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        version=__version__,
        plotly=get_plotlyjs(),
        config=theme.CONFIG | {"responsive": False, "displayModeBar": False},
        template=_template(),
        runs_table=partial(runs_table, always=("tokens/s", "MFU")),
        winners_table=winners_table,
        diagnose=diagnose,
        caveats=caveats,
        layout_text=layout_text,
        provenance=provenance,
        terms_in=_terms_in,
    )


def is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK in file.read(200)


def _markdown(notes: str) -> Markup:
    """No raw HTML and no images; the parser itself refuses `javascript:` links."""
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    return Markup(parser.disable("image").render(printable(notes.replace("\r\n", "\n"))))


def _terms_in(page: str) -> dict[str, str]:
    return {term: meaning for term, meaning in TERMS.items() if re.search(rf"\b{term.split(' and ')[0]}", page, re.I)}


def _figure(chart: Chart, is_half: bool, height: int) -> str:
    """JSON that is safe in an attribute once escaped. The template is sent once, not with every figure."""
    figure = go.Figure(chart.figure).update_layout(template=None)
    if is_half:
        title = figure.layout.title
        theme.finish(figure, title.text.replace("<br>", " "), title.subtitle.text or "", height, narrow=True)
        figure.update_layout(font_size=12, title_font_size=15)
    return str(figure.to_json())


def _template() -> dict[str, Any]:
    axis = {"gridcolor": "#e6e6e6", "zerolinecolor": "#cccccc"}
    return {"layout": {"xaxis": axis, "yaxis": axis, "font": {"family": "system-ui, sans-serif", "color": "#222"}}}
