"""The account from peak to step, and the operators against their peaks."""

import polars as pl
import streamlit as st

from ringprof_core.analysis.diagnosis import diagnose
from ringprof_core.analysis.efficiency import mfu
from ringprof_core.analysis.efficiency.account import PARTS, account
from ringprof_core.analysis.efficiency.contents import account_notes, contents
from ringprof_core.analysis.efficiency.operators import operator_table
from ringprof_core.charts import efficiency as charts
from ringprof_core.model.run import Run
from ringprof_core.text.tables import filled
from ringprof_core.ui import chart_events, choices, show
from ringprof_core.ui.panels import mfu_panel
from ringprof_core.ui.panels.findings import finding_cards
from ringprof_core.ui.workspace.sessions import workspace

_MOST_LISTED, _MOST_FINDINGS = 500, 5
_MEANINGS = (
    "**At peak:** the counted FLOPs at the peak of their data type. **Below peak:** the rest of those kernels' time. "
    "**Transfers** move data with no compute beside them; **waiting** is for a peer, as in a bubble. "
    "**Idle:** the host, the data loader and copies."
)
_COLUMNS = (
    "Of an iteration, as a mean over ranks. A product is held against the FLOP/s of its own type, and the rest "
    "against memory bandwidth. To win is the time above the roofline, which no kernel quite reaches."
)


def account_tab(run: Run) -> None:
    if (found := account(run)) is None:
        st.info("The account needs a whole iteration's time, and this log has only a lower bound or none.")
        return
    match chart_events.clicked("account"):
        case [place] if 0 <= place < len(PARTS):
            workspace().view["part"] = list(PARTS)[int(place)]
    by_size = sorted(found.parts, key=lambda part: (part == "at_peak", -found.parts[part]))
    if opens := [part for part in by_size if contents(run, part).height]:
        part = chosen if (chosen := workspace().view.get("part", "")) in found.parts else opens[0]
        whole, inside = st.columns([3, 2], gap="medium")
        with whole:
            show.chart(charts.account_chart(run, part))
        with inside:
            show.chart(chart := charts.contents_chart(run, part))
            show.caption("" if chart else f"{found.label(part)}: this input does not tell what is in it.")
        with st.container(width=260):
            choices.select("Click a bar, or open", "part", list(found.parts), opens[0], found.label, _MEANINGS)
    elif set(found.parts) != {"unaccounted"}:
        show.chart(charts.account_chart(run))
    for warning in mfu.mfu_warnings(run):
        show.warning(warning)
    for note in account_notes(run):
        show.caption(note)
    mfu_panel.ask_missing(run)
    finding_cards(run, [one for one in diagnose(run).findings if one.fix][:_MOST_FINDINGS])


def operators_tab(run: Run) -> None:
    table = operator_table(run)
    show.side_by_side([charts.roofline_chart(run), charts.memory_bandwidth_chart(run)])
    for note in account_notes(run)[:1]:
        show.caption(note)
    st.subheader("Operators, by the time to be won", help=_COLUMNS)
    shown = table.head(_MOST_LISTED).select(
        pl.col("name").alias("Operator"),
        pl.col("to_win_s").mul(1000).round(3).alias("To win (ms)"),
        pl.col("time_s").mul(1000).round(3).alias("ms"),
        pl.col("share_of_peak").round(3).alias("Share of peak"),
        pl.col("peak_of").replace("flops", "FLOP/s").alias("Peak of"),
        pl.col("phase").alias("Phase"),
        pl.col("dtype").alias("Type"),
        pl.col("calls").round(1).alias("Calls"),
        pl.col("shapes").alias("Shapes"),
    )
    columns = {
        "Share of peak": st.column_config.ProgressColumn(format="percent", min_value=0, max_value=1, color="blue"),
        "Operator": st.column_config.TextColumn(width=260),
    }
    show.table(filled(shown), None, **columns)
    show.csv_button(table, "operator_table")
