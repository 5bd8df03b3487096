"""What the Plan page answers."""

import polars as pl
import streamlit as st

from ringprof_core.analysis.planning.launch import FRAMEWORKS, launch_text
from ringprof_core.analysis.planning.plans import Plan, for_people
from ringprof_core.analysis.planning.space import describe
from ringprof_core.analysis.planning.table import Row
from ringprof_core.charts.plan import AXES, axes_chart, checks_chart
from ringprof_core.text.escaping import without_formulas
from ringprof_core.text.tables import filled
from ringprof_core.ui import choices, show


def ranking(plan: Plan) -> None:
    layouts = plan.shortlist
    choices.select("Chosen layout", "plan_layout", list(layouts), next(iter(layouts)))
    show.table(filled(map(for_people, layouts.values())).fill_null(""))
    show.download(
        f"CSV of all {plan.ranked.height:,}",
        lambda: without_formulas(_flat(plan.table())).write_csv(),
        "layouts.csv",
        type="tertiary",
    )


def _flat(table: pl.DataFrame) -> pl.DataFrame:
    parts = pl.col("parts").name.suffix_fields("_s"), pl.col("memory_parts").name.suffix_fields("_bytes")
    return table.with_columns(*parts, pl.col("unchecked").list.join(", ")).unnest("parts", "memory_parts")


def heatmap(plan: Plan) -> None:
    left, right = st.columns(2)
    with left:
        across = choices.select("Across", "plan_across", list(AXES), "tp", AXES.__getitem__)
    with right:
        others = [axis for axis in AXES if axis != across]
        down = choices.select("Down", "plan_down", others, "pp" if across != "pp" else "tp", AXES.__getitem__)
    show.chart(axes_chart(plan, across, down))


def calibration(plan: Plan) -> None:
    left, right = st.columns(2)
    with left:
        if (telling := plan.next_runs()).height:
            st.markdown("**The runs that would teach the most**")
            show.bullets(describe(row) for row in telling.to_dicts())
        if plan.evidence.unused:
            st.markdown("**Not calibrated on**")
            show.bullets(f"{name}: {why}" for name, why in list(plan.evidence.unused.items())[:10])
    with right:
        if chart := checks_chart(plan.checks()):
            show.chart(chart)
        else:
            show.caption("Load logs or a table of runs on this GPU to see predicted against measured.")


def launch(plan: Plan, chosen: Row) -> None:
    for place, framework in zip(st.columns(len(FRAMEWORKS)), FRAMEWORKS, strict=True):
        with place:
            st.markdown(f"**{framework}**")
            st.code(launch_text(framework, chosen), None)
            if (other := plan.best_for(framework)) is not plan.best and FRAMEWORKS[framework].lacks(chosen):
                show.caption(f"Its fastest layout is {describe(other)}:")
                st.code(launch_text(framework, other), None)
