"""How the run ended and, if it failed, who is at fault."""

import streamlit as st

from ringprof_core.analysis.stops.ending import ending
from ringprof_core.analysis.stops.pictures import stack_groups
from ringprof_core.charts.stops import calls_chart
from ringprof_core.model.run import Run
from ringprof_core.text.escaping import code_span, markdown, one_line, printable
from ringprof_core.text.units import listed, rank_list, upper_first
from ringprof_core.ui import show
from ringprof_core.ui.panels.selection import open_page

_MOST_STACKS = 8
_ICONS = {"finished": ":green[:material/check_circle:]", "cut_off": ":gray[:material/pause_circle:]"}


def ending_panel(run: Run) -> None:
    """One line for a run that did not fail, and nothing for an input that is no console."""
    end = ending(run)
    if (failure := end.failure) is None:
        if end.state != "unknown":
            st.markdown(f"{_ICONS[end.state]} {markdown(end.headline)}", help=end.place and markdown(end.place))
        return
    hosts = f" Host: {listed(failure.hosts, 8)}." if failure.hosts else ""
    st.error(f"**{markdown(end.headline)}** {markdown(failure.text + hosts)}", icon=":material/error:")
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(markdown(failure.advice), width="stretch")
        if end.event and end.place:
            with st.popover(f"Line {end.event.line:,} of the log"):
                show.caption(end.place)
                st.code(one_line(end.event.text), language=None, wrap_lines=True)
        if failure.kind == "out_of_memory" and failure.cause != "host" and st.button("What would fit?", key="to_plan"):
            open_page("plan", run, plan_model="run")
    show.chart(calls_chart(run))
    _stacks(run)


def _stacks(run: Run) -> None:
    groups = stack_groups(run)
    for ranks, do, where, stack in groups.head(_MOST_STACKS).iter_rows():
        with st.expander(f"{upper_first(rank_list(ranks))}: {markdown(do)}, at {code_span(where)}"):
            st.code(printable(stack), language=None)
    if groups.height > _MOST_STACKS:
        show.caption(f"The other ranks stand in {groups.height - _MOST_STACKS:,} more places.")
