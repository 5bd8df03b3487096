"""What do more GPUs buy, and where does the rest go?"""

import streamlit as st

from ringprof_core.analysis.across.curve import fastest_per_gpu
from ringprof_core.analysis.across.ranking import rankings, runs_figures, runs_table, unmatched
from ringprof_core.analysis.across.scaling import series_of
from ringprof_core.analysis.across.series import sweeps
from ringprof_core.charts.scaling import scaling_charts, scaling_table
from ringprof_core.text.tables import filled
from ringprof_core.ui import show
from ringprof_core.ui.frame import current_run
from ringprof_core.ui.intake import facts_editor
from ringprof_core.ui.panels import review_choices, scaling_panels

st.title("What do more GPUs buy?")
runs = review_choices.require_training_runs()
facts_editor.ask_gpu_counts(runs)
facts_editor.ask_bandwidth(runs)

found = sweeps(runs)
ranked = rankings(found)
alone = unmatched(found, ranked)
curves = [sweep for sweep in found if sweep.is_curve]
shown = review_choices.choose_curves(curves) if curves else []
all_series = [series_of(sweep) for sweep in shown]
if winner := fastest_per_gpu(all_series):
    show.info(winner)
for number, (sweep, series) in enumerate(zip(shown, all_series, strict=True)):
    scaling_panels.series_card(sweep, series, number, is_alone=len(shown) == 1)
if found and not curves and not ranked:
    st.info("Load runs of the same job on other GPU counts for a curve, or in other layouts for a ranking.")

first_row = st.container()
if sum(len(sweep.runs) for sweep in found) > 1:
    has_strays = len({run.facts.gpus for sweep in found for run in sweep.runs}) > 1 and bool(alone)
    is_in_doubt = any(sweep.doubt for sweep in shown) or (has_strays and not all(run.facts.series for run in alone))
    review_choices.regrouping(found, is_open=is_in_doubt)
drawn = all_series or [series_of(sweep) for sweep in found if current_run() in sweep.runs]
forecasts = scaling_panels.forecasts(drawn, runs, current_run())
charts = scaling_charts(drawn if forecasts else all_series, any(run.facts.simulated for run in runs), forecasts)
with first_row:
    show.side_by_side(charts[:2])
for number, (sweep, series) in enumerate(zip(shown, all_series, strict=True)):
    scaling_panels.losses(sweep, series, number)
show.side_by_side(charts[2:])

if ranked:
    scaling_panels.layouts(ranked)
if alone:
    st.subheader("With no other GPU count or layout of the same work")
    show.table(runs_table(alone))
    show.csv_button(runs_figures(alone), "unmatched")
if all_series:
    with st.expander("All figures"):
        show.table(filled(scaling_table(all_series)), "scaling")
