"""What a review says, and which charts have something to add."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ringprof_core.analysis.across.curve import Series
from ringprof_core.analysis.across.names import in_numeric_order
from ringprof_core.analysis.across.order import order_doubt
from ringprof_core.analysis.across.pairs import Changes, Pair, Sides, compare_sets, usual_sides
from ringprof_core.analysis.across.problems import Problem, costliest_problems, lasting_findings
from ringprof_core.analysis.across.ranking import Ranking, rankings
from ringprof_core.analysis.across.scaling import series_of
from ringprof_core.analysis.across.series import Sweep, sweeps
from ringprof_core.analysis.across.trend import Trend, trends
from ringprof_core.analysis.diagnosis import Finding
from ringprof_core.analysis.efficiency.profiler import beside_its_log
from ringprof_core.analysis.measure.summary import summarize
from ringprof_core.analysis.planning.forecast import continuations
from ringprof_core.analysis.planning.plans import Plan
from ringprof_core.analysis.stops.ending import ending
from ringprof_core.analysis.views import timeline
from ringprof_core.charts.communication import collectives_chart
from ringprof_core.charts.compare import pair_charts
from ringprof_core.charts.evidence import evidence_chart
from ringprof_core.charts.gallery import efficiency_charts
from ringprof_core.charts.goodput import goodputs_chart
from ringprof_core.charts.kernels import classes_chart
from ringprof_core.charts.overview import split_chart
from ringprof_core.charts.ranking import ranking_chart
from ringprof_core.charts.scaling import losses_chart, scaling_charts
from ringprof_core.charts.theme import Chart
from ringprof_core.charts.timeline import usual_timeline_chart
from ringprof_core.charts.trend import trend_chart
from ringprof_core.model.benchmark import training_runs
from ringprof_core.model.run import Run, Source

MOST_DETAILED = 6  # problems, pairs or runs that get charts of their own; this keeps the file small enough to mail
_WIDE_CHARTS = ("timeline", "routes")  # their labels leave no room at half the width


@dataclass(frozen=True)
class Options:
    title: str = "Performance review"
    notes: str = ""  # Markdown
    sides: Sides | None = None  # None compares the jobs that ran more than once
    compared: bool = True
    is_guess: bool = False  # nobody chose the sides
    sweeps: Sequence[Sweep] | None = None  # None groups the runs as the Scaling page does at first
    mode: str | None = None
    plan: Plan | None = None  # None plans for the runs' own model and cluster, if they state them
    planned_layout: str | None = None


@dataclass(frozen=True)
class Review:
    runs: list[Run]  # by GPU count
    changes: Changes | None
    curves: list[Series]
    rankings: list[Ranking]
    problems: list[Problem]  # of the new runs, where there is a baseline
    current: list[Run]  # all but the baseline's
    order_doubt: str | None  # where the baseline is a guess
    trends: list[Trend]

    @property
    def is_simulated(self) -> bool:
        return any(run.facts.simulated for run in self.runs)

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.current if ending(run).failed]

    @property
    def is_bad_news(self) -> bool:
        return bool(self.failed or (self.changes and self.changes.verdict == "slower"))

    @property
    def curves_by_need(self) -> list[Series]:
        """The one that ends least efficient first."""
        return sorted(self.curves, key=lambda series: series.points[-1].efficiency or math.inf)

    @property
    def diagnosed(self) -> list[Run]:
        """Without the rows of a scaling table, which hold nothing to diagnose."""
        return [run for run in self.runs if run.format != "table" or run.ranks.height or run.iterations.height > 1]

    def other_findings(self, run: Run) -> list[Finding]:
        """Those that have no card among the problems: the baseline's, and what costs more in another run."""
        carded = [problem.finding for problem in self.problems if problem.run.name == run.name]
        return [found for found in lasting_findings(run) if found not in carded]

    @property
    def sources(self) -> list[Source]:
        return list(dict.fromkeys(source for run in self.runs for source in run.sources))


def review_of(runs: Sequence[Run], options: Options) -> Review:
    runs = training_runs(runs)
    sides = (options.sides or usual_sides(runs)) if options.compared else None
    base, new = sides or ([], [])
    runs = list(dict.fromkeys([*runs, *base, *new]))
    found = sweeps(runs) if options.sweeps is None else options.sweeps
    current = [run for run in runs if run in new or run not in base]
    changes = compare_sets(base, new) if sides else None
    compared = {run for pair in (changes.pairs if changes else ()) for run in (pair.base, pair.new)}
    return Review(
        runs=sorted(runs, key=lambda run: (run.facts.gpus or 0, run not in base, in_numeric_order(run))),
        changes=changes,
        curves=[series_of(sweep, options.mode) for sweep in found if sweep.is_curve],
        # Runs of one job on several dates are a comparison, and no choice of layouts.
        rankings=[ranking for ranking in rankings(found) if len(compared.intersection(ranking.runs)) < 2],
        problems=costliest_problems([beside_its_log(run, runs) for run in current]),
        current=current,
        order_doubt=order_doubt(base, new) if sides and (options.is_guess or not options.sides) else None,
        trends=trends(runs),
    )


@dataclass(frozen=True)
class Charts:
    lead: Chart | None  # beside the summary
    goodput: Chart | None
    trend: Chart | None  # unless it leads
    lead_proof: Chart | None  # below it: the costliest problem's evidence
    proofs: dict[Problem, Chart]  # all other evidence
    pairs: dict[Pair, list[Chart]]
    scaling: list[Chart]
    runs: dict[Run, list[Chart]]

    @property
    def has_wide_proof(self) -> bool:
        return bool(self.lead_proof and self.lead_proof.name in _WIDE_CHARTS)


def charts_of(review: Review) -> Charts:
    scaling = scaling_charts(review.curves, review.is_simulated, continuations(review.curves, review.runs))
    scaling += filter(None, (losses_chart(series) for series in review.curves[:MOST_DETAILED]))
    proofs = {
        problem: chart
        for problem in review.problems[:MOST_DETAILED]
        if (chart := evidence_chart(problem.run, problem.finding))
    }
    changed = [pair for pair in (review.changes.pairs if review.changes else ()) if pair.result.largest_part()]
    by_name = {run.name: run for run in review.runs}
    troubled = [by_name[problem.run.name] for problem in review.problems]
    traced = [run for run in review.current if run.kernels.height]
    detailed = list(dict.fromkeys([*troubled, *traced]))[:MOST_DETAILED] if review.current[1:] else review.current
    run_charts = {run: _run_charts(run, shown=list(proofs.values())) for run in detailed}

    curve = next((chart for chart in scaling if chart.name == "efficiency"), None)
    trend = trend_chart(review.trends)
    has_moved = any(one.shifts for one in review.trends)
    overall = (trend if has_moved else curve) or next(map(ranking_chart, review.rankings[:1]), None)
    overall = overall or next((split for run in detailed[:1] if (split := _split_chart(run))), None)
    lead_proof = proofs.get(review.problems[0]) if review.problems else None
    return Charts(
        lead=overall,
        goodput=goodputs_chart(review.runs),
        trend=None if trend is overall else trend,
        lead_proof=lead_proof,
        proofs={problem: chart for problem, chart in proofs.items() if chart is not lead_proof},
        pairs={pair: pair_charts(pair) for pair in changed[:MOST_DETAILED]},
        scaling=[chart for chart in scaling if chart is not overall],
        runs={run: [c for c in charts if not _is_among(c, [overall])] for run, charts in run_charts.items()},
    )


def _split_chart(run: Run) -> Chart | None:
    return None if summarize(run).time_basis == "compute only" else split_chart(run)


def _run_charts(run: Run, shown: list[Chart]) -> list[Chart]:
    charts = [_split_chart(run), *efficiency_charts(run)]
    if run.kernels.height:
        charts += [collectives_chart(run), classes_chart(run)]
    if lasting_findings(run):
        charts.append(usual_timeline_chart(run, ranks=timeline.ranks_that_matter(run, most=16)))
    return [chart for chart in charts if chart and not _is_among(chart, shown)]


def _is_among(chart: Chart, others: Sequence[Chart | None]) -> bool:
    """A subtitle names the run, so a chart of the same name and subtitle shows the same."""
    subtitle = chart.figure.layout.title.subtitle.text
    return any(one and (one.name, one.figure.layout.title.subtitle.text) == (chart.name, subtitle) for one in others)
