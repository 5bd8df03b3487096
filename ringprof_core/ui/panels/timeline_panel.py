"""One iteration on lanes, with its choice of ranks and its zoom."""

import streamlit as st

from ringprof_core.analysis.jobs.coverage import how_to_log_more
from ringprof_core.analysis.jobs.lanes import Timeline
from ringprof_core.analysis.views import timeline
from ringprof_core.analysis.views.timeline_bars import longest_events
from ringprof_core.charts.timeline import timeline_chart
from ringprof_core.model.run import Run
from ringprof_core.report.perfetto import chrome_trace
from ringprof_core.text.glossary import explain
from ringprof_core.text.tables import filled
from ringprof_core.text.units import amount, seconds
from ringprof_core.ui import chart_events, choices, show
from ringprof_core.ui.panels import selection, views
from ringprof_core.ui.workspace.sessions import workspace

_MOST_RANKS, _MOST_OPENED = 64, 8


def lanes(run: Run, controls: st.delta_generator.DeltaGenerator) -> int | None:
    """Returns the iteration that was chosen."""
    usual, logged = timeline.ranks_that_matter(run), run.ranks["rank"].to_list()
    with controls:
        with st.container(width=110):
            iteration = views.choose_iteration(run, allow_median=False)
        with st.popover("Ranks"), st.container(width=320):
            help = "At first, all that fit, beginning with those that the findings name."
            ranks = choices.several("Ranks", "lanes", logged, usual, _MOST_RANKS, help) or usual
        with st.container(width=220):
            opened = choices.several("Open into streams", "streams", ranks, ranks * (len(ranks) == 1), _MOST_OPENED)
        reset = st.container(width="content")
    if (line := timeline.timeline(run, iteration or 0, tuple(sorted(ranks)))) is None:
        no_lanes(run)
        return iteration
    focus = timeline.Focus.parse(workspace().view.get("at", ""))
    window, found = _window(line, focus), selection.led_here(run, "timeline")
    if window:
        reset.button("Whole iteration", on_click=_set_window, args=(line, None), icon=":material/zoom_out:")
    marked = (found.link or found.ranks) if found else ()
    chart = timeline_chart(run, line, window, focus=focus, opened=opened, marked=marked)
    show.chart(selection.as_proof(run, chart, "timeline"))
    some = f"{len(ranks)} of {len(logged):,} ranks are drawn. " * (len(ranks) < len(logged))
    terms = ("Last to arrive", "Critical path") if line.is_real else ("Step", "KV and dKV", "Critical path")
    show.caption(f"{some}{line.basis} Drag to zoom. F3 is the forward pass of step or micro-batch 3.", explain(*terms))
    _longest(line, window or (0.0, line.length_s))
    perfetto_button(run, iteration, "This iteration, all ranks.")
    return iteration


def open_call(run: Run, axis: str, collective: str) -> None:
    """Goes to the longest call of this collective in a typical iteration."""
    ranks = tuple(timeline.ranks_that_matter(run))
    line = timeline.timeline(run, timeline.typical_iteration(run) or 0, ranks)
    call = timeline.longest_call(line, axis, collective) if line else None
    where = {"streams": call[0], "window": ",".join(map(str, call[1]))} if call else {}
    selection.open_page("timeline", run, tab="lanes", **where)


def no_lanes(run: Run) -> None:
    show.info(f"There are no times by rank here, so there are no lanes to draw. {how_to_log_more(run)}")


def perfetto_button(run: Run, iteration: int | None, holds: str) -> None:
    help = f"{holds} Open it at ui.perfetto.dev."
    show.download("Trace for Perfetto", lambda: chrome_trace(run, iteration), f"{run.name}.trace.json", help=help)


def _window(line: Timeline, focus: timeline.Focus | None) -> timeline.Window | None:
    view = workspace().view
    if (zoom := chart_events.zoomed("timeline")) is not None:
        _set_window(line, (zoom[0], zoom[1]) if len(zoom) == 2 else None)
    elif focus and "window" not in view:
        _set_window(line, focus.window(line))
    try:
        start, end = map(float, view.get("window", "").split(","))
    except ValueError:
        return None
    start, end = max(start, 0.0), min(end, line.length_s)
    return (start, end) if start < end else None


def _longest(line: Timeline, window: timeline.Window) -> None:
    rows = [
        {
            "Rank": event["rank"],
            "Event": event["name"] or event["lane"],
            "Operator": event["operator"],
            "Step": event["step"],
            "Duration": seconds(event["seconds"]),
            "Bytes": None if event["bytes"] is None else amount(event["bytes"], "B"),
            "Starts at": seconds(event["start"]),
        }
        for event in longest_events(line, window).iter_rows(named=True)
    ]
    if rows:
        st.subheader("The longest events in view")
        show.table(filled(rows).fill_null(""))


def _set_window(line: Timeline, window: timeline.Window | None) -> None:
    start, end = (max(window[0], 0.0), min(window[1], line.length_s)) if window else (0.0, 0.0)
    workspace().view["window"] = f"{start},{end}" if start < end else "all"
