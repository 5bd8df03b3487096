"""Findings as rows that can be scanned, each with a way to the chart that shows it."""

from collections.abc import Sequence
from dataclasses import replace

import streamlit as st

from ringprof_core.analysis.across.problems import Problem
from ringprof_core.analysis.diagnosis import Evidence, Finding, diagnose
from ringprof_core.analysis.diagnosis.finding import gains_more_last
from ringprof_core.analysis.views.heat import evidence_view
from ringprof_core.charts.evidence import evidence_chart
from ringprof_core.charts.theme import GREY, ORANGE, RED
from ringprof_core.model.run import Run
from ringprof_core.text.escaping import markdown
from ringprof_core.text.units import percent, seconds
from ringprof_core.ui import show
from ringprof_core.ui.panels.selection import led_here, open_page
from ringprof_core.ui.panels.whatif_panel import try_finding
from ringprof_core.ui.workspace.sessions import workspace

_COLOURS = {"high": RED, "medium": ORANGE, "low": GREY}
#: The views that are not a page's first picture, by the page that draws them at its top.
_PROOFS = {
    "communication": ("communication",),
    "efficiency": ("kernels", "mfu", "efficiency", "operators", "memory"),
}


def finding_cards(run: Run, findings: Sequence[Finding], key: str = "finding", offers_fix: bool = False) -> None:
    for number, found in enumerate(findings):
        name = f"{key}_{number}"
        with st.container(border=True, horizontal=True, vertical_alignment="center", key=f"row_{name}"):
            with st.container(gap=None):
                st.markdown(f"**{markdown(found.title)}**")
                show.caption(found.advice)
            if found.cost_s and found.kind != "warm_up":  # that is paid once, and is no share of an iteration
                st.html(_gain(run, found, found.cost_s), width=200)
            with st.container(horizontal=True, width="content", vertical_alignment="center"):
                with st.popover("Figures", type="tertiary", key=f"{name}_figures"):
                    st.markdown(markdown(found.text))
                if found.evidence and st.button("Show", key=name, icon=":material/arrow_forward:"):
                    _go_to(run, found, found.evidence)
                if (
                    offers_fix
                    and found.fix
                    and found.cost_s is not None
                    and st.button("Try the fix", key=f"{name}_fix")
                ):
                    try_finding(run, found)


def _gain(run: Run, found: Finding, cost_s: float) -> str:
    """The whole bar is an iteration."""
    share = min(Problem(run, found).share, 1)
    bar = f'<div><span style="width:{share:.1%};background:{_COLOURS[found.severity]}"></span></div>'
    modelled = ", modelled" * bool(found.fix)
    is_masked = gains_more_last(run, cost_s, found.unmasked_cost_s)
    later = f"{seconds(found.unmasked_cost_s)} after the other fixes" if is_masked else ""
    return f'<div class="gain">Gain <b>{percent(share)}</b> ({seconds(cost_s)}{modelled}){bar}{later}</div>'


def proof(run: Run, page: str) -> None:
    """The picture of the finding whose Show led to this page."""
    if (found := led_here(run, *_PROOFS[page])) is None:
        return
    with st.container(border=True):
        if chart := evidence_chart(run, found):
            show.chart(replace(chart, name="proof"))
        else:
            st.markdown(f"**{markdown(found.title)}.** {markdown(found.text)}")
        st.button("Close", on_click=lambda: workspace().view.update(finding=""), type="tertiary")


def _go_to(run: Run, found: Finding, evidence: Evidence) -> None:
    led = {"finding": diagnose(run).findings.index(found)}
    if heatmap := evidence_view(run, evidence):
        rank = {"rank": evidence.ranks[0]} if evidence.ranks else {}
        open_page("heatmaps", run, **vars(heatmap), **rank, **led)
    for page, views in _PROOFS.items():
        if evidence.view in views:
            open_page(page, run, axis=evidence.axis, collective=evidence.name, kernel=evidence.kernel, **led)
    if evidence.view in ("ending", "calls", "goodput"):
        open_page("overview", run, **led)
    if evidence.view == "timeline":
        when = {"iteration": evidence.iterations[0]} if evidence.iterations else {}
        open_page("timeline", run, tab="lanes", **when, **led)
    span = {"marked": ",".join(map(str, evidence.iterations))} if evidence.iterations else {}
    open_page("timeline", run, tab="course", figure=evidence.metric, **span, **led)
