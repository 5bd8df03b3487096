"""DeepSpeed's own log: throughput lines, or its timers alone."""

import re
from dataclasses import dataclass
from datetime import datetime
from statistics import median

from ringprof_core.model.run import Note
from ringprof_core.readers import steplog
from ringprof_core.readers.base import Options, Reader
from ringprof_core.readers.clock import Reading, spans_of
from ringprof_core.readers.frameworks import deepspeed_timers
from ringprof_core.readers.frameworks.deepspeed_timers import timers_in, total_of
from ringprof_core.readers.frameworks.records import find_number, require_records, timestamp_of
from ringprof_core.readers.segments import Segment
from ringprof_core.readers.steplog.choices import choices_of
from ringprof_core.readers.steplog.jobs import Placed, finished
from ringprof_core.readers.steplog.numbering import Tick, numbered
from ringprof_core.readers.steplog.scan import Scan
from ringprof_core.readers.steplog.sifting import scanned
from ringprof_core.sources import File

# Before version 0.8 the line counts micro-steps within an epoch, as `0/50`.
_THROUGHPUT = re.compile(
    r"(?:global_step=(?P<step>\d{1,9})|(?<![\d=])(?P<epoch>\d{1,9})/(?P<micro>\d{1,9})), "
    r"(?:RunningAvg)?SamplesPerSec=[\d.]+.*\d(?=GB|,|\s*$)"
)
_TIMERS = re.compile(r"time \(ms\) \| (fwd|forward_microstep|forward: [\d.]+ \| backward: [\d.]+ \| backward_)")


@dataclass(frozen=True, slots=True)
class _Rate:
    line: int
    timestamp: datetime | None
    current: float | None
    running: float | None


def sniff(head: str) -> bool:
    if "SamplesPerSec=" in head and _THROUGHPUT.search(head):
        return True
    return _TIMERS.search(head) is not None and not steplog.has_own_times(head)


def read(file: File, options: Options) -> list[Segment]:
    scan = scanned(file, choices_of(options.columns).meanings, own="SamplesPerSec=")
    ticks, counts_micro_steps = [], False
    for number, line in scan.own:
        if match := _THROUGHPUT.search(line):
            rates = find_number("CurrSamplesPerSec=", match[0]), find_number("(?<!Curr)SamplesPerSec=", match[0])
            epoch = int(match["epoch"]) if match["epoch"] else None
            ticks.append(Tick(_Rate(number, timestamp_of(line), *rates), int(match["step"] or match["micro"]), epoch))
            counts_micro_steps = epoch is not None
    if ticks and not scan.chosen:
        segments = _from_throughput(ticks, scan, counts_micro_steps)
    else:
        segments = finished(steplog.steps_in(scan, file, options) if scan.chosen else _from_timers(scan), scan)
    return require_records(
        file,
        segments,
        'is a DeepSpeed log without times. Set "wall_clock_breakdown": true, or lower "steps_per_print".',
    )


def _from_throughput(ticks: list[Tick[_Rate]], scan: Scan, counts_micro_steps: bool) -> list[Segment]:
    placed = []
    for job in numbered(ticks, wraps=False):
        one = Placed()
        current, running = ([getattr(at.item, name) or 0 for at in job] or [0] for name in ("current", "running"))
        # Some versions divide one batch by the time of the whole interval.
        is_sound = median(current) > median(running) / 2
        for at in job:
            record = one.at(at.step, at.item.line)
            record.timestamp, record.covers = at.item.timestamp, 1 if is_sound else None
            record.put("samples_per_s", at.item.current if is_sound else at.item.running)
        if not is_sound:
            one.segment.notes.append(Note("The rate is DeepSpeed's mean since the start, so a slow step hardly shows."))
        placed.append(one)
    segments = finished(placed, scan)
    for segment in segments:
        _add_times(segment, counts_micro_steps)
    return segments


def _add_times(segment: Segment, counts_micro_steps: bool) -> None:
    if batch := segment.facts.batch:
        for record in segment.records:
            rate = record.get("samples_per_s")
            record.put("iteration_time", batch / rate if rate else None)
        text = (
            f"A step's time is the batch of {batch:,} over DeepSpeed's samples a second, which leave out loading data."
        )
    else:
        by_step = {record.iteration: record for record in segment.records}
        stamps = [(step, record.timestamp) for step, record in by_step.items() if record.timestamp]
        for span in spans_of([Reading(step, (stamp - datetime.min).total_seconds()) for step, stamp in stamps]):
            by_step[span.step].put("iteration_time", span.a_step)
            by_step[span.step].covers = span.steps
        step = "micro-step" if counts_micro_steps else "step"
        text = f"The log does not state train_batch_size, so the time of a {step} comes from its timestamps."
    segment.notes.append(Note(text))


def _from_timers(scan: Scan) -> list[Placed]:
    """Without step numbers, each line of the optimizer's step is an iteration or, if there is none, each micro-step."""
    lines = [(number, text, timers) for number, text in scan.timers if (timers := timers_in(text))]
    whole = [(number, text, timers) for number, text, timers in lines if "fwd" in timers]
    one = Placed()
    for step, (number, text, timers) in enumerate(whole or lines, start=1):
        if re.search(r"\| step(_microstep)?: [\d.]*\d\s*$", text):  # else the line is cut off
            record = one.at(step, number)
            record.timestamp = timestamp_of(text)
            record.put("iteration_time", total_of(timers))
    what = "a step" if whole else "a micro-step, as the log has no line for a whole step"
    one.segment.notes.append(Note(f"An iteration is {what}. Its time is fwd + bwd + step, without loading data."))
    return [one]


ADVICE = 'set "wall_clock_breakdown": true and enable "comms_logger", or record a torch.profiler trace on every rank'
READER = Reader(
    "deepspeed",
    sniff,
    read,
    lambda parts, _: steplog.assemble_as("deepspeed", parts),
    ADVICE,
    deepspeed_timers.METRICS,
)
