"""The charts that the pages open with, for a notebook."""

from collections.abc import Sequence
from dataclasses import replace

from ringprof_core.analysis.across.pairs import Sides, compare_sets, usual_sides
from ringprof_core.analysis.across.ranking import rankings
from ringprof_core.analysis.across.scaling import series_of
from ringprof_core.analysis.across.series import sweeps
from ringprof_core.analysis.across.trend import trends
from ringprof_core.analysis.diagnosis import diagnose
from ringprof_core.analysis.efficiency.account import account
from ringprof_core.analysis.planning.forecast import continuations
from ringprof_core.analysis.views import heat
from ringprof_core.charts import communication, kernels, overview
from ringprof_core.charts.channels import channels_chart
from ringprof_core.charts.compare import pair_charts
from ringprof_core.charts.efficiency import account_chart, roofline_chart
from ringprof_core.charts.evidence import evidence_chart
from ringprof_core.charts.goodput import goodput_chart, goodputs_chart
from ringprof_core.charts.heatmap import heatmap
from ringprof_core.charts.memory import memory_chart, memory_trend_chart
from ringprof_core.charts.ranking import ranking_chart
from ringprof_core.charts.scaling import losses_chart, scaling_charts
from ringprof_core.charts.spread import spread_lines
from ringprof_core.charts.stops import calls_chart
from ringprof_core.charts.theme import Chart
from ringprof_core.charts.timeline import usual_timeline_chart
from ringprof_core.charts.trend import trend_chart
from ringprof_core.charts.whatif import bandwidth_chart
from ringprof_core.errors import InputError
from ringprof_core.model.run import Run
from ringprof_core.text.units import listed


def charts_of_run(
    run: Run,
    metric: str | None = None,
    phase: str | None = None,
    iteration: int | None = None,
    across: heat.Across | None = None,
    ranks: Sequence[int] | None = None,
) -> list[Chart]:
    charts = [overview.split_chart(run), overview.course_chart(run) if run.iterations.height > 1 else None]
    _require(run, "metric by rank", metric, list(heat.metric_phases(run)))
    _require(run, "iteration", iteration, run.iterations["iteration"].to_list())
    findings = diagnose(run).findings
    if view := heat.default_view(run, metric):
        _require(run, "phase", phase, heat.metric_phases(run)[view.metric][0])
        _require(run, "heatmap across", across, heat.columns_offered(run, view.metric))
        view = replace(view, phase=phase or view.phase, iteration=iteration, across=across or view.across)
        if table := heat.heat(run, view):
            charts.append(heatmap(run, table, by_deviation=bool(table.labels)))
            charts.append(None if table.labels else spread_lines(run, view))
    charts.append(usual_timeline_chart(run, iteration, ranks))
    charts += [channels_chart(run), communication.collectives_chart(run), communication.arrivals_chart(run)]
    charts += [_named("bandwidth_by_size", communication.bandwidth_chart(run)), bandwidth_chart(run)]
    if run.kernels.height:
        charts += [kernels.classes_chart(run), kernels.classes_by_rank_chart(run), kernels.idle_chart(run)]
    charts += [*efficiency_charts(run), calls_chart(run), goodput_chart(run)]
    for number, found in enumerate(findings, start=1):
        charts.append(_named(f"evidence_{number}", evidence_chart(run, found)))
    return [chart for chart in charts if chart]


def efficiency_charts(run: Run) -> list[Chart | None]:
    """An account of one part says nothing."""
    has_parts = (found := account(run)) and len(found.parts) > 1
    return [
        account_chart(run) if has_parts else None,
        roofline_chart(run),
        memory_chart(run) or memory_trend_chart(run),
    ]


def charts_of_runs(runs: Sequence[Run], sides: Sides | None = None) -> list[Chart]:
    """Without `sides`, the jobs that ran more than once are compared."""
    found = sweeps(runs)
    curves = [series_of(sweep) for sweep in found if sweep.is_curve]
    charts: list[Chart | None] = [
        *scaling_charts(curves, any(run.facts.simulated for run in runs), continuations(curves, runs))
    ]
    charts += [losses_chart(series, f"losses: {series.series}") for series in curves]
    charts += [_named(f"ranking: {ranking.title}", ranking_chart(ranking)) for ranking in rankings(found)]
    if (sides := sides or usual_sides(runs)) and (changes := compare_sets(*sides)).pairs:
        charts += pair_charts(changes.leading)
    charts += [trend_chart(trends(runs)), goodputs_chart(runs)]
    return [chart for chart in charts if chart]


def _named(name: str, chart: Chart | None) -> Chart | None:
    return chart and replace(chart, name=name)


def _require(run: Run, what: str, wanted: object, offered: Sequence[object]) -> None:
    if wanted is not None and wanted not in offered:
        raise InputError(f"{run.name} has no {what} {wanted!r}. It has {listed(offered, 12) or 'none'}.")
