"""What do I send to the team?"""

import streamlit as st

from ringprof_core.report.html import MOST_DETAILED, Options, render, usual_baseline
from ringprof_core.ui import choices, show
from ringprof_core.ui.frame import require_runs

st.title("What do I send to the team?")
runs = {run.name: run for run in require_runs()}
st.write(
    "One HTML file that opens offline and prints: the summary, findings with their costs, heatmaps, timelines, "
    "scaling, the comparison, your notes, and where every number came from."
)
names = list(runs)
chosen = [runs[name] for name in choices.several("Runs", "reported", names, names)]
if not chosen:
    st.stop()

left, right = st.columns(2)
title = left.text_input("Title", "Performance review", key="report_title", persist_state="session")
with right:
    default = usual.name if (usual := usual_baseline(chosen)) else None
    base = choices.select(
        "Baseline", "base", [None, *(run.name for run in chosen)], default, lambda name: name or "no comparison"
    )
notes = st.text_area(
    "Your notes", key="report_notes", persist_state="session", placeholder="What changed, and what you propose"
)
options = Options(title, notes, runs[base] if base else None)
show.download("Download the report", lambda: render(chosen, options), f"{title}.html", type="primary")
if len(chosen) > MOST_DETAILED:
    st.caption(f"To keep the file small, the {MOST_DETAILED} runs with the dearest findings get charts of their own.")
