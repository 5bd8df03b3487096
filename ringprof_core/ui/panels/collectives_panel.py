"""A run's collectives: what they cost, who keeps them waiting, and how fast they run."""

from collections.abc import Sequence

import streamlit as st

from ringprof_core.analysis.jobs.bus import KIND, kind_name
from ringprof_core.analysis.jobs.choice import tables_of
from ringprof_core.analysis.measure.collectives import collectives, routes
from ringprof_core.analysis.views.collectives import benchmark_lines, collective_rows, what_is_missing
from ringprof_core.charts import communication as charts
from ringprof_core.model.mesh import AXES
from ringprof_core.model.run import Run
from ringprof_core.text.escaping import markdown
from ringprof_core.text.glossary import explain
from ringprof_core.text.tables import filled
from ringprof_core.text.units import upper_first
from ringprof_core.ui import chart_events, choices, show
from ringprof_core.ui.panels.timeline_panel import open_call

_BUS = (
    "Bytes times the share that crosses each link, over the transfer time, as nccl-tests defines it. "
    "Small messages are bound by latency, so compare like sizes."
)


def collectives_tab(run: Run, benchmarks: Sequence[Run]) -> None:
    if not collectives(run).height:
        show.info(" ".join(what_is_missing(run)))
        return
    show.chart(charts.collectives_chart(run))
    show.caption(" ".join(what_is_missing(run)))
    show.table(filled(collective_rows(run)).rename(upper_first))
    _way_to_a_call(run)
    if arrivals := charts.arrivals_chart(run):
        st.subheader("Who arrives last?", help=explain("Last to arrive"))
        show.chart(arrivals)
    _routes(run)
    if bandwidth := charts.bandwidth_chart(run, benchmarks):
        st.subheader("Bandwidth against message size", help=_BUS)
        show.chart(bandwidth)
        if benchmarks:
            show.bullets(benchmark_lines(run, benchmarks))
        else:
            show.caption("Load nccl-tests' output from the same machines, and its curve is drawn beside these points.")


def _way_to_a_call(run: Run) -> None:
    """By a click on the collective's bar, or by its button."""
    kinds = collectives(run)[KIND].rows()
    if not tables_of(run).shows_calls:
        return
    match chart_events.clicked("collectives"):
        case [at] if 0 <= at < len(kinds):
            open_call(run, *kinds[int(at)])
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption("Its longest call on the Timeline:", width="content")
        for axis, collective in kinds:
            if st.button(markdown(kind_name(axis, collective)), key=f"call_{axis}_{collective}"):
                open_call(run, axis, collective)


def _routes(run: Run) -> None:
    """Opens on the collective whose slowest group or link stands out most."""
    tables = {kind: routes(run, *kind) for kind in collectives(run)[KIND].rows()}
    slowdowns = {kind: table["slowdown"][0] or 0 for kind, table in tables.items() if table.height > 1}
    if not slowdowns:
        return
    st.subheader("Which group or link is slow?")
    kinds = sorted(slowdowns, key=lambda kind: -slowdowns[kind])
    left, right, _ = st.columns(3)
    with left:
        axes = list(dict.fromkeys(axis for axis, _ in kinds))
        axis = choices.select("Axis", "axis", axes, axes[0], lambda axis: AXES.get(axis, axis))
    with right:
        names = [collective for own, collective in kinds if own == axis]
        collective = choices.select(
            "Collective", "collective", names, names[0], lambda name: kind_name("unknown", name)
        )
    show.chart(charts.routes_chart(run, axis, collective))
