"""Of all that a log has, the best source of step times."""

import re
import shlex
from functools import partial

from ringprof_core.model.run import Note
from ringprof_core.readers.base import Options
from ringprof_core.readers.steplog.bars import Bar
from ringprof_core.readers.steplog.choices import choices_of, question
from ringprof_core.readers.steplog.epochs import by_epochs, in_steps
from ringprof_core.readers.steplog.forecasts import by_forecast
from ringprof_core.readers.steplog.from_bar import from_bar
from ringprof_core.readers.steplog.from_lines import RATES, from_series
from ringprof_core.readers.steplog.guesses import Unclear
from ringprof_core.readers.steplog.jobs import Placed
from ringprof_core.readers.steplog.kinds import series_in
from ringprof_core.readers.steplog.meanings import PARTS, PLAIN_TIMES, WHOLES
from ringprof_core.readers.steplog.passes import last_drawings, seconds_run, training_bar
from ringprof_core.readers.steplog.rates import by_rate
from ringprof_core.readers.steplog.reading import StepTime
from ringprof_core.readers.steplog.scan import Scan
from ringprof_core.readers.steplog.series import LEAST_LINES, Series
from ringprof_core.readers.steplog.statements import stated_batch, stated_count
from ringprof_core.readers.steplog.times import step_time
from ringprof_core.sources import File
from ringprof_core.text.units import seconds

_FEW = 10  # times fewer lines than a bar has drawings
_QUICKEST_STEP_S = 0.002  # a step of a network through Python is seldom quicker
_BRIEF_BAR = Note("This bar ran for a small part of the epochs' time, so it may be an evaluation's.", warning=True)
_SAYS_A_TIME = (*WHOLES, *RATES, "forward", "backward", "compute", "chosen_throughput", "chosen_tokens_per_s")


def is_training(series: Series) -> bool:
    """A numbered list has steps too, but neither a loss nor a timer."""
    if series.mentions_training or series.named(*PLAIN_TIMES, *RATES, "forward"):
        return True
    has_step = series.meanings[series.counter] in ("global_step", "step", "chosen_step")
    has_step |= len(series.named("count")) > 1  # an epoch and its batch, as in `0/29 40/165`
    is_timed = series.named(*WHOLES, *PARTS[1:-1], "chosen_time") or (series.has_stamps and series.is_a_loop)
    return has_step and bool(is_timed)


def has_bar(scan: Scan) -> bool:
    drawn = training_bar(scan.bars)
    return _speaks_for_itself(drawn) or (
        len(last_drawings(drawn)) >= LEAST_LINES and any(line.shape.mentions_training for line in scan.lines)
    )


def _speaks_for_itself(drawn: list[Bar]) -> bool:
    """The last drawings of a bar without a title do not: they count only where no lines time the steps."""
    return len({bar.count for bar in drawn}) >= LEAST_LINES or any(bar.says_training for bar in drawn)


def steps_in(scan: Scan, file: File, options: Options, bar_wraps: bool = True) -> list[Placed]:
    """A script's own timer, else a progress bar, timestamps, what other figures imply, or rates alone."""
    candidates = [each for each in series_in(scan) if is_training(each) or _is_chosen(each, scan)]
    bar = in_steps(from_bar(scan, bar_wraps), candidates, scan) if has_bar(scan) else []
    placed = _best(candidates, bar, scan, file, choices_of(options.columns).unit)
    for one in placed:
        if not scan.chosen and not one.counts_epochs and 0 < (step_s := one.usual_step()) < _QUICKEST_STEP_S:
            doubt = f"At {seconds(step_s)} a count, this log may count samples or an environment's steps."
            one.segment.notes.append(Note(doubt, warning=True))
    return placed


def _best(candidates: list[Series], bar: list[Placed], scan: Scan, file: File, unit: float | None) -> list[Placed]:
    rank = re.search(r"(?i)rank[-_]?(\d{1,6})(?!\d)", file.name.rpartition("/")[2])
    is_last_resort = bool(bar) and not _speaks_for_itself(training_bar(scan.bars))

    for series in candidates:
        try:
            time = step_time(series, unit, partial(_step_by_epochs, series, candidates, scan))
        except Unclear as error:
            if bar and (series.counts_epochs or not is_last_resort):
                return bar
            raise question(file.name, str(error), list(series.fields)) from None
        if time and not time.field and any(_is_finer(other, series) for other in candidates):
            continue
        if bar and not _is_chosen(series, scan) and _gives_way(series, time, bar, scan, is_last_resort):
            return bar
        if not time and not (series.named("tokens_per_s") and stated_count(scan.statements, "tokens")):
            time = by_rate(series, scan) or by_forecast(series)
            if (not time or (time.doubt and time.how == "rate")) and (placed := by_epochs(series, candidates, scan)):
                return placed
        if time or series.named(*_SAYS_A_TIME):
            batch = series.batch or stated_batch(scan.statements)
            placed = from_series(series, time, int(rank[1]) if rank else None, batch)
            for one in placed:
                one.segment.notes += _rivals(series, candidates)
            return in_steps(placed, candidates, scan)
    return bar


def _step_by_epochs(series: Series, candidates: list[Series], scan: Scan) -> float | None:
    return max((one.usual_step() for one in by_epochs(series, candidates, scan)), default=None)


def _is_finer(other: Series, series: Series) -> bool:
    """Where only timestamps time the steps, the lines of every few go before a summary of every thousand."""
    are_steps = other.counts_steps and other.has_stamps and other.mentions_training and not other.may_be_evaluation
    return are_steps and not other.jumps_about and len(other.longest) > LEAST_LINES * len(series.longest)


def _is_chosen(series: Series, scan: Scan) -> bool:
    return bool(scan.chosen.keys() & series.fields.keys())


def _gives_way(series: Series, time: StepTime | None, bar: list[Placed], scan: Scan, is_last_resort: bool) -> bool:
    """Whether a bar is the better source. If so, it may get a warning."""
    if not time:
        return True
    is_of_steps = not series.counts_epochs and not series.may_be_evaluation
    if is_of_steps and (is_last_resort or (series.counts_steps and bar[0].is_of_epochs)):
        return False
    is_few = _FEW * len(series.lines) < len(scan.bars)
    is_a_sideline = series.may_be_evaluation or (is_few and not series.mentions_training)  # of checkpoints, say
    is_finer = series.mentions_training and len(series.longest) > max(len(one.records) for one in bar)
    if (time.field or is_finer) and series.counts_steps and not is_a_sideline and not (time.doubt and is_few):
        return False
    if not _is_brief_beside(scan, series, time):
        return True
    for one in bar if series.counts_epochs else ():
        one.segment.notes.append(_BRIEF_BAR)
    return series.counts_epochs


def _is_brief_beside(scan: Scan, series: Series, time: StepTime) -> bool:
    """A bar that does not say what it counts, and ran for under half as long as the training, counts something else."""
    drawn = training_bar(scan.bars)
    if any(bar.says_training for bar in drawn) or series.may_be_evaluation:
        return False
    jobs = next(iter(series.jobs.values()))
    return 2 * seconds_run(drawn) < sum(span.seconds for job in jobs for span in time.spans(job))


def _rivals(taken: Series, candidates: list[Series]) -> list[Note]:
    """More lines of another kind also have steps and times, so the choice may be wrong."""
    return [
        Note(
            f"{len(other.lines):,} lines such as line {other.lines[0].number} also count steps, and were left out. "
            f"If they are the training, give --column time={shlex.quote(other.named(*WHOLES)[0])}."
        )
        for other in candidates
        if len(other.lines) > len(taken.lines) and other.named(*WHOLES)
    ][:1]
