"""Step lines -> records, and the notes that say how they were read."""

from collections.abc import Iterator
from statistics import median

from ringprof_core.model.facts import Facts
from ringprof_core.model.metrics import Metric
from ringprof_core.model.run import Note
from ringprof_core.readers.clock import rounding_notes
from ringprof_core.readers.steplog.jobs import Placed
from ringprof_core.readers.steplog.lines import LABEL
from ringprof_core.readers.steplog.meanings import PARTS, WHOLES
from ringprof_core.readers.steplog.reading import StepTime
from ringprof_core.readers.steplog.series import LINE_COUNT, Job, Series
from ringprof_core.readers.steplog.timers import cold_starts
from ringprof_core.readers.steplog.times import times_one_step

#: A field's meaning -> the job's metric that it is, and that in words.
RATES = {
    "tokens_per_s": ("tokens_per_s", "the whole job's tokens a second"),
    "tokens_per_s_per_gpu": ("tokens_per_s_per_gpu", "one GPU's tokens a second"),
    "throughput": ("samples_per_s", "the whole job's samples a second"),
    "tflops": ("logged_tflops_per_gpu", "one GPU's TFLOP/s"),
    "mfu": ("logged_mfu", "the MFU"),
}
_PART_WORDS = {"input": "loading data", "comm": "communication", "wait": "waiting", "other_time": "another timer"}


def from_series(series: Series, time: StepTime | None, file_rank: int | None, batch: int | None) -> list[Placed]:
    """`batch` is for lines that count samples."""
    parts, left_out = _parts(series, time)
    rates = rates_in(series)
    placed = [Placed() for _ in range(max(map(len, series.jobs.values())))]
    for rank, jobs in series.jobs.items():
        own_rank = file_rank if file_rank is not None and len(series.jobs) == 1 else rank
        for one, job in zip(placed, jobs, strict=False):
            _put_job(one, job, own_rank, series, time, parts, rates)
    notes = _notes(series, time, parts, rates, left_out)
    if cold := cold_starts(series, time) if time else set():
        notes.append(Note("The first step of each epoch is slower than the others, and is left out."))
    is_of_one_step = time is None or times_one_step(series, time.field)
    for one in placed:
        one.records = {step: (line, record) for step, (line, record) in one.records.items() if line not in cold}
        one.counts_epochs = series.counts_epochs and not is_of_one_step
        one.segment.metrics = {name: _part_metric(name, series.meanings[name]) for name in parts}
        one.segment.notes += notes
        if series.dialect:
            one.segment.facts = Facts().filling(f"{series.dialect.name}'s source", **series.dialect.facts)
    for name in series.named("batch")[:1]:
        for one, job in zip(placed, next(iter(series.jobs.values())), strict=False):
            one.segment.state(batch=median([at.item.values.get(name, 0) for at in job] or [0]))
    is_of_one_count = time and (
        time.how not in ("step", "rate") or (series.dialect and series.dialect.times_one_sample)
    )
    if is_of_one_count and series.counts_samples and batch and series.stride % batch == 0:
        placed = [one.recounted(1 / batch) for one in placed]
        doubts = [Note(f'"{series.counter}" is taken to count samples, {batch:,} to a step.')]
    else:
        doubts = [Note(doubt, warning=True) for doubt in _doubts(series, bool(is_of_one_count), is_of_one_step)]
    for one in placed:
        one.segment.notes += doubts
    return placed


def _doubts(series: Series, is_of_one_count: bool, is_of_one_step: bool) -> Iterator[str]:
    """About what the lines count."""
    is_unnamed = series.meanings[series.counter] == "unnamed" and not series.counts_steps
    if (is_of_one_count and series.may_count_samples) or (is_unnamed and not is_of_one_step):
        yield f'"{series.counter}" may count samples or epochs. If so, these are the times of one of those.'
    if series.counter == LINE_COUNT and not (is_of_one_step or series.counts_epochs):
        yield "These lines count no steps. If there is one every few steps, or one an epoch, so are the times."
    if series.may_be_evaluation:
        yield "These lines may be an evaluation's. If so, the times are not the training's."


def _put_job(
    one: Placed,
    job: Job,
    rank: int | None,
    series: Series,
    time: StepTime | None,
    parts: dict[str, float],
    rates: dict[str, tuple[str, float]],
) -> None:
    spans = {span.step: span for span in time.spans(job)} if time else {}
    for at in job:
        if time and at.step not in spans:
            continue
        record, values = one.at(at.step, at.item.number), at.item.values
        record.timestamp = record.timestamp or at.item.stamp.moment
        if time:
            record.put("iteration_time", spans[at.step].a_step, rank)
            if time.how in ("clock", "interval") or (series.dialect and series.dialect.times_one_step):
                record.covers = spans[at.step].steps
        for name, scale in parts.items():
            record.put(name, values.get(name, 0) * scale, rank)
        for name, (meaning, scale) in rates.items():
            if record.get(RATES[meaning][0]) is None:
                record.put(RATES[meaning][0], values.get(name, 0) * scale)


def _parts(series: Series, time: StepTime | None) -> tuple[dict[str, float], list[str]]:
    """The timers inside a step, each with the factor to its seconds a step, and those that do not fit into one."""
    step_s = time.usual(series.longest) if time else None
    parts, left_out = {}, []
    for name in series.named(*PARTS):
        scale = 1.0 if series.fields[name].has_unit or time is None or time.how == "rate" else time.scale
        scale /= series.stride if time and time.how == "interval" else 1
        fits = series.usual(name) * scale <= 1.05 * step_s if step_s else series.fields[name].has_unit
        if fits and series.usual(name):
            parts[name] = scale
        elif series.usual(name):
            left_out.append(name)
    left_out += [name for name in series.named(*WHOLES) if not time or name != time.field]
    return parts, left_out


def rates_in(series: Series) -> dict[str, tuple[str, float]]:
    rates = {}
    for meaning in RATES:
        for name in series.named(f"chosen_{meaning}", meaning)[:1]:
            if meaning != "mfu" or series.fields[name].has_unit:
                rates[name] = meaning, 1.0
            elif series.usual(name) > 1:  # below 1, it could be a share or a percentage
                rates[name] = meaning, 0.01
    return rates


def _part_metric(name: str, meaning: str | None) -> Metric:
    if meaning in ("forward", "backward", "compute"):
        return Metric(name, "s", "compute", phase={"forward": "fwd", "backward": "bwd"}.get(meaning))
    if meaning in ("comm", "wait"):
        return Metric(name, "s", meaning, includes_wait=meaning == "comm")
    return Metric(name, "s", quantity="input" if meaning == "input" else None)


def _notes(
    series: Series,
    time: StepTime | None,
    parts: dict[str, float],
    rates: dict[str, tuple[str, float]],
    left_out: list[str],
) -> list[Note]:
    step = "each line is the step after the last" if series.counter == LINE_COUNT else f'"{series.counter}" is the step'
    taken = [step, *([time.sentence(series)] if time else [])]
    if len(series.jobs) > 1:
        label = "the number before each line, which a launcher may count anew on each node,"
        taken.append(f"""{label if series.rank_field == LABEL else f'"{series.rank_field}"'} is the rank""")
    taken += [f'"{name}" is {_PART_WORDS.get(series.meanings[name] or "", "compute")}' for name in parts]
    taken += [f'"{name}" is {RATES[meaning][1]}' for name, (meaning, _) in rates.items()]
    kind = f"{series.dialect.name}'s step lines" if series.dialect else "lines of named numbers"
    notes = [Note(f"Read as {kind}, such as line {series.lines[0].number}: {'; '.join(taken)}.")]
    if left_out:
        notes.append(Note(f"These times are not used: {', '.join(left_out)}. To use one, give --column time=FIELD."))
    if series.dialect and series.dialect.remark:
        notes.append(Note(series.dialect.remark))
    if time and time.how in ("clock", "interval"):
        notes += rounding_notes(time.spans(series.longest))
    if restarts := series.longest[-1].restarts:
        text = f"The count starts over {restarts:,} times, so it is taken for an inner loop of one run."
        notes.append(Note(text, warning=series.counts_epochs or series.counter in series.lines[0].out_of))
    if other := series.other_loop:
        notes.append(
            Note(f"{len(other):,} lines such as line {other[0].number} count a shorter loop, and were left out.")
        )
    return notes + ([Note(time.doubt, warning=True)] if time and time.doubt else [])
