"""`ringprof scaling`."""

from argparse import Namespace

from ringprof_core.analysis.across.curve import Point, Series, fastest_per_gpu
from ringprof_core.analysis.across.kinds import IDEAL_EXPONENT
from ringprof_core.analysis.across.problems import causes_of_drop
from ringprof_core.analysis.across.ranking import Ranking, rankings, runs_table, unmatched
from ringprof_core.analysis.across.scaling import series_of
from ringprof_core.analysis.across.series import Sweep, sweeps
from ringprof_core.analysis.measure.summary import gpus_text
from ringprof_core.analysis.planning.forecast import continuations
from ringprof_core.cli.arguments import Commands, add_command
from ringprof_core.cli.output import say, say_json, say_records, warn
from ringprof_core.cli.training import read_training_runs
from ringprof_core.text.units import number, seconds

_LEAST_LISTED_LOSS = 0.005  # less would be printed as 0 points


def register(commands: Commands) -> None:
    one = add_command(commands, "scaling", scaling, "speed-up and efficiency by GPU count, and a ranking of layouts")
    one.add_argument("--mode", choices=list(IDEAL_EXPONENT), help="for the series that do not state their work")


def scaling(arguments: Namespace) -> None:
    runs = read_training_runs(arguments)
    for run in runs:
        if not run.facts.gpus:
            way_out = "Put one in its file name, as in run_8gpu.log, or give --set gpus=N."
            warn(f"{run.name} states no GPU count and is left out. {way_out}")
    found = sweeps(runs)
    all_series, ranked = [series_of(sweep, arguments.mode) for sweep in found], rankings(found)
    if arguments.json:
        say_json([series.to_dict() | {"rankings": _rankings_of(series, ranked)} for series in all_series])
        for series in all_series:
            for line in (*series.warnings, *series.notes):
                warn(f"{series.series}: {line}")
        return
    for sweep, series in zip(found, all_series, strict=True):
        if series.is_curve:
            _say_curve(sweep, series)
    if winner := fastest_per_gpu([series for series in all_series if series.is_curve]):
        say(f"{winner}\n")
    for ranking in ranked:
        say(" ".join([f"{ranking.title}: {ranking.headline()}.", *ranking.warnings]))
        say_records(ranking.table())
        say()
    if alone := unmatched(found, ranked):
        say("With no other GPU count or layout of the same work:")
        say_records(runs_table(alone))


def _rankings_of(series: Series, ranked: list[Ranking]) -> list[dict[str, object]]:
    own = {name for point in series.points for name in point.runs}
    return [ranking.to_dict() for ranking in ranked if any(run.name in own for run in ranking.runs)]


def _say_curve(sweep: Sweep, series: Series) -> None:
    kind = f"{series.mode} scaling ({series.mode_origin})"
    say(" ".join([f"{series.series}: {kind}. {series.headline()}.", *series.warnings]))
    say_records([_row(point) for point in series.points])
    for note in series.notes:
        say(note)
    for one in continuations([series], sweep.runs).get(series.series, ()):
        say(f"At {one.gpus:,} GPUs (modelled): {seconds(one.time_s)} with {one.layout}.")
    for cause in causes_of_drop(sweep, series):
        say(f"At {gpus_text(cause.run)}, where it falls most: {cause.finding.text}")
    say()


def _row(point: Point) -> dict[str, object]:
    figures = point.figures
    return {
        "GPUs": point.size,
        "time": point.time_s and seconds(point.time_s),
        "basis": point.time_basis,
        "tokens/s per GPU": figures["tokens_per_s_per_gpu"] and number(figures["tokens_per_s_per_gpu"]),
        "MFU": figures["mfu"] and f"{figures['mfu']:.1%}",
        "logged TFLOP/s per GPU": figures["logged_tflops_per_gpu"] and number(figures["logged_tflops_per_gpu"]),
        "speed-up": point.speedup and f"{point.speedup:.2f}",
        "efficiency": point.efficiency and f"{point.efficiency:.1%}",
        "points lost": _losses(point),
    }


def _losses(point: Point) -> str | None:
    if (point.efficiency or 1) > 1 - _LEAST_LISTED_LOSS:
        return None
    largest_first = sorted(point.losses.items(), key=lambda loss: -loss[1])
    listed = [f"{cause}: {share * 100:.0f}" for cause, share in largest_first if abs(share) >= _LEAST_LISTED_LOSS]
    return "; ".join(listed) or None
