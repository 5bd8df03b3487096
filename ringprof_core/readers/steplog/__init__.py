"""Any log with a line a step.

fields (a line -> named numbers), scan (a file -> lines and bars), kinds (which lines count steps), times (which field
is their time), choosing (lines, bar or epochs), from_lines and from_bar (those -> records), jobs (-> segments).
"""

import re
from dataclasses import replace

from ringprof_core.model.run import Run
from ringprof_core.readers.base import Options, Part, Reader
from ringprof_core.readers.frameworks import deepspeed_timers
from ringprof_core.readers.frameworks.records import require_records
from ringprof_core.readers.segment_runs import files_by_job, merged_segments, runs_of
from ringprof_core.readers.segments import Segment
from ringprof_core.readers.steplog.choices import choices_of, question
from ringprof_core.readers.steplog.choosing import has_bar, is_training, steps_in
from ringprof_core.readers.steplog.jobs import finished
from ringprof_core.readers.steplog.kinds import series_in
from ringprof_core.readers.steplog.meanings import PARTS, WHOLES, words_of
from ringprof_core.readers.steplog.scan import Scan
from ringprof_core.readers.steplog.sifting import scanned, scanned_head
from ringprof_core.readers.tables.delimited import find_header
from ringprof_core.readers.untimed import PRINT_A_TIME, untimed_tool
from ringprof_core.sources import File

__all__ = ["READER", "assemble_as", "has_own_times", "steps_in"]

_NEVER_A_TIME = re.compile(r"loss|\b(lr|learning|acc\w*|norm|gnorm|ppl|perplexity|epoch|reward|number|top\d|mem\w*)\b")


def sniff(head: str) -> bool:
    scan = scanned_head(head, with_columns=find_header(head) is None)  # the reader of tables gets more out of one
    return any(map(is_training, series_in(scan))) or has_bar(scan)


def has_own_times(head: str) -> bool:
    return any(is_training(series) and series.named(*WHOLES) for series in series_in(scanned_head(head)))


def read(file: File, options: Options) -> list[Segment]:
    tool = untimed_tool(file.head(2**18).decode(errors="replace"))
    scan = scanned(file, choices_of(options.columns).meanings)
    placed = steps_in(scan, file, options)
    if not placed and not tool:
        _ask_for_a_field(scan, file)
    return require_records(file, finished(placed, scan), tool or f"has steps, but no times. {PRINT_A_TIME}")


def _ask_for_a_field(scan: Scan, file: File) -> None:
    """Unless the lines hold only a loss and the like, the user may know one of their fields to be a time."""
    for series in series_in(scan)[:1]:
        unknown = [name for name in series.fields if series.meanings[name] in (None, "unnamed", *PARTS)]
        if any(not _NEVER_A_TIME.search(words_of(name) or "number") for name in unknown):
            cause = f"no number in its step lines is clearly a time. {PRINT_A_TIME} If one is a time, name it"
            raise question(file.name, cause, list(series.fields))


def assemble_as(format: str, parts: list[Part[list[Segment]]]) -> list[Run]:
    runs = []
    for files in files_by_job(parts):
        runs += runs_of(format, files, [_for_the_job(segment) for segment in merged_segments(files)])
    return runs


def _for_the_job(segment: Segment) -> Segment:
    """Where only one rank prints, as is usual, it speaks for the job."""
    if len(segment.ranks) != 1:
        return segment
    records = [
        replace(record, values={(None, name): value for (_, name), value in record.values.items()})
        for record in segment.records
    ]
    return replace(segment, records=records)


ADVICE = "print each rank's own forward, backward and data times in its step line, or record a torch.profiler trace"
READER = Reader(
    "steplog", sniff, read, lambda parts, _: assemble_as("steplog", parts), ADVICE, deepspeed_timers.METRICS
)
