"""A log's lines -> tables: one for each kind of step line, one of the progress bars, and what the job states."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ringprof_core.readers.extracts import LONGEST_LINE
from ringprof_core.readers.steps import statements
from ringprof_core.readers.steps.alike import Alike, alike_lines
from ringprof_core.readers.steps.choices import Choices
from ringprof_core.readers.steps.drawings import drawings_in
from ringprof_core.readers.steps.rewriting import Rewriter
from ringprof_core.readers.steps.shapes import Shape, shape_of
from ringprof_core.readers.steps.statements import Statement
from ringprof_core.readers.steps.table import EPOCH, LINE, STAMP, Key, Table, known, last_before, stacked, total_of
from ringprof_core.readers.steps.vocabulary import COUNTERS, TIMES
from ringprof_core.sources import File
from ringprof_core.sources.text import LAUNCHER_PREFIX
from ringprof_core.sources.threads import read_ahead

LABEL = "line label"  # the name of the number in a launcher's prefix
BARE_NUMBERS = r"^[\s(\[]*(?:-?[0-9][0-9.e+-]*\)?[\s,;|]+){1,8}[0-9][0-9.e+-]*[\s)\]]*$"
_REACH = 16  # a line for each of several losses may come between a step's line and its time
_MOST_KINDS = 50
_MOST_STATEMENTS = 200  # of one shape in a batch of lines; more are part of a step line
# `step12: ` looks like a host's name, and the epoch of `[3][10/500]` like a rank.
_PREFIX = rf"(?!\s*(?i:step|iter|epoch)\S*: |\s*\[\d+\]\[ *\d+/)(?:{LAUNCHER_PREFIX})"
_RANK_IN_PREFIX = r"\[(?:rank|default|\d+,)?(\d{1,9})\]|(?:^|\s)(\d{1,9}): "
_LONE_FIGURE = (
    r"""^(\S*[\]:]\s)?\s*["']?[A-Za-z][A-Za-z0-9_/ ().-]{0,60}["']? ?[=:] ?-?[0-9][0-9.,eE+-]* ?[A-Za-z%]{0,3},?\s*$"""
)
_WANTED = (
    r"(?i-u:step|iter|itr|\bit\b|batch|epoch|\bep\b|update|loss|\blr\b|tim(e[rs]?|ing)\b|elaps|seconds|train)"
    rf"|[0-9] ?/ ?[0-9]|[0-9]k?it[ /]|{_LONE_FIGURE}|{BARE_NUMBERS}|{statements.WANTED}"
)
# NCCL's debug lines can be most of a log, and `Channel 03/24` looks like a count. DeepSpeed's have their own reader.
_UNWANTED = r"NCCL INFO |SamplesPerSec=|time \(ms\) \| |comm op: "


class Lines(NamedTuple):
    """Of one shape."""

    table: Table
    shape: Shape
    counts: bool  # they may be steps
    follows: bool  # their figures belong to the step line above
    may_be_uncounted: bool  # they may be steps, though they count none

    def named(self, *meanings: str) -> frozenset[str]:
        return frozenset(self.table.named(*meanings))


@dataclass
class Scan:
    lines: list[Lines] = field(default_factory=list)
    drawings: list[Table] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)

    def take(self, texts: pl.Series, first_line: int, choices: Choices, spend: Callable[[int], None]) -> None:
        for alike in alike_lines(texts, first_line, _WANTED, _UNWANTED):
            spend(10 + len(alike.line))  # a shape in Python costs about ten rows
            if re.search(statements.WANTED, alike.text):
                for line in map(int, alike.line[:_MOST_STATEMENTS]):
                    self.statements += statements.statements_in(texts[line - first_line], line)
            drawn, text = drawings_in(alike)
            self.drawings += drawn
            self.lines += _split(alike, text, choices) if text.strip(" |") else []

    def between(self, start: float, end: float) -> "Scan":
        """What follows line `start`, up to line `end`."""

        def cut(table: Table) -> Table:
            return table.rows(np.arange(*np.searchsorted(table[LINE], [start, end], side="right")))

        lines = [each._replace(table=own) for each in self.lines if len(own := cut(each.table))]
        said = [each for each in self.statements if start < each.line <= end]
        return Scan(lines, [own for each in self.drawings if len(own := cut(each))], said)

    def epochs(self) -> list[float]:
        """All that a line or a bar names."""
        named = (each.table[name] for each in self.lines for name in each.named("epoch"))
        return sorted({*known(np.concatenate([[], *named, *(drawn[EPOCH] for drawn in self.drawings)]))})

    def step_lines(self) -> list[Table]:
        """A table for each kind, with the epoch that was announced above each line and the figures below it."""
        counting = [each for each in self.lines if each.counts]
        announcing = [each for each in counting if each.named(*COUNTERS[:4]) == each.named("epoch") != set()]
        announced = _one([each.table.adding({EPOCH: each.table[each.table.named("epoch")[0]]}) for each in announcing])
        steps = [each for each in counting if each.named(*COUNTERS) != each.named("epoch") or len(each.table.keys) > 1]
        owners = _one([each.table for each in steps or counting])[LINE]  # a lone `epoch: 3` is one more figure
        followers = _grouped((each for each in self.lines if each.follows), lambda each: tuple(each.table.keys))
        following = _one(followers)[LINE]
        tables = []
        for table in _grouped(counting, _kind):
            table = table.adding({EPOCH: last_before(table[LINE], announced[LINE], announced[EPOCH])})
            for below in followers:
                above = last_before(below[LINE], owners, owners)
                between = np.searchsorted(following, below[LINE]) - np.searchsorted(following, above)
                table = _joined(table, below, np.where(below[LINE] - above - between <= _REACH, above, np.nan))
            tables.append(table)
        return tables

    def uncounted(self, accepts: Callable[[Table], bool]) -> Table | None:
        """The commonest kind of line that has a time, or a timestamp and a loss, but no step. One rank's."""
        lines = (each for each in self.lines if each.may_be_uncounted and accepts(each.table))
        kinds = _grouped(lines, lambda each: tuple(each.table.keys))
        return max((own for table in kinds for own in table.groups(LABEL)), key=len, default=None)


def scanned(file: File, choices: Choices) -> Scan:
    scan = Scan()
    with closing(read_ahead(_batches(file))) as batches:
        for texts, first in batches:
            scan.take(texts, first, choices, lambda count: file.budget.spend("samples", count, file.name))
    return scan


def _batches(file: File) -> Iterator[tuple[pl.Series, int]]:
    rewriter = Rewriter(with_columns=True)
    for batch in file.lines():
        texts = batch.text.str.slice(0, LONGEST_LINE)
        texts = texts.str.replace(r"[0-9.]+ ?m$", "") if file.ends_mid_line else texts  # `202ms` was cut off
        yield rewriter.rewritten(texts), batch.first


def scanned_head(head: str, with_columns: bool = False, most: int = 400) -> Scan:
    """Enough of a file's start to tell whether it is a step log: three stretches of the lines that may matter."""
    lines = Rewriter(with_columns).rewritten(pl.Series(head.split("\n")).str.slice(0, LONGEST_LINE))
    if len(lines) > 3 * most and len(lines := lines.filter(lines.str.contains(_WANTED))) > 3 * most:
        lines = pl.concat(lines.slice(at, most) for at in (0, (len(lines) - most) // 2, -most))
    (scan := Scan()).take(lines, 1, Choices({}, None), lambda _: None)
    return scan


def _split(alike: Alike, text: str, choices: Choices) -> list[Lines]:
    """`text` is the first line, in which what was read already is blanked out."""
    columns, keys, to_the_minute = {LINE: alike.line}, {}, False
    prefix = match[0] if (match := re.match(_PREFIX, text)) else ""
    if labels := list(re.finditer(_RANK_IN_PREFIX, prefix)):
        columns[LABEL] = alike.number(*labels[-1].span(labels[-1].lastindex or 0))
    is_indented, text = text[len(prefix) :].startswith("\t"), " " * len(prefix) + text[len(prefix) :]
    is_lone = bool(re.match(_LONE_FIGURE, alike.text))
    if stamp := alike.stamp(text):
        match, seconds, to_the_minute = stamp
        text = text[: match.start()] + " |".ljust(len(match[0])) + text[match.end() :]
        columns |= {} if seconds is None else {STAMP: seconds}
    shape, spans = shape_of(text)
    for each in shape.fields:
        key, scale = choices.applied(each.key, each.scale)
        is_no_count = key.meaning == "unnamed" and not text[slice(*spans[each.place])].isdecimal()
        keys[key.name] = key = replace(key, meaning=None) if is_no_count else key
        if key.meaning:
            columns[key.name] = alike.number(*spans[each.place]) * scale
        if key.meaning in COUNTERS and each.has_total:
            total = alike.number(*spans[each.place + 1])
            columns[total_of(key.name)] = np.where((total > 0) & (total < 2**31), total, np.nan)
    keys |= {LABEL: choices.applied(Key(LABEL, "label"))[0]} if labels else {}
    table = Table(keys, columns, shape.dialect, shape.trains, shape.may_evaluate, to_the_minute)
    steps, named, counters = (table.named(*COUNTERS[:some]) for some in (2, 4, 6))
    has_time, is_bare = bool(table.named(*TIMES)), bool(re.match(BARE_NUMBERS, alike.text))
    is_only_a_time = (not named and not (counters and shape.trains)) or (is_indented and not (shape.trains or steps))
    is_only_a_time &= has_time and not (labels or shape.may_evaluate or is_bare)
    follows = is_only_a_time or (is_lone and not named)
    counts = not follows and bool(named or (counters and (shape.trains or is_bare)))
    is_timed = has_time or (shape.may_be_a_batch and STAMP in columns)
    may_be_uncounted = is_timed and named == table.named("epoch") and not text.lstrip().startswith('"')  # no JSON key
    return [] if shape.is_evaluation else [Lines(table, shape, counts, follows, may_be_uncounted)]


def _kind(lines: Lines) -> Hashable:
    first = [name for name, key in lines.table.keys.items() if key.meaning][:1]
    counters = lines.named(*COUNTERS[:4]) or frozenset(first)
    return counters | lines.named(*TIMES), lines.shape.mentions_evaluation, lines.shape.trains, lines.shape.may_evaluate


def _grouped(lines: Iterable[Lines], by: Callable[[Lines], Hashable]) -> list[Table]:
    kinds = defaultdict(list)
    for each in lines:
        kinds[by(each)].append(each.table)
    return [stacked(kind) for kind in sorted(kinds.values(), key=lambda kind: -sum(map(len, kind)))[:_MOST_KINDS]]


def _one(tables: Sequence[Table]) -> Table:
    """Only their lines and epochs."""
    return stacked([Table({}, {LINE: table[LINE], EPOCH: table[EPOCH]}) for table in tables])


def _joined(table: Table, below: Table, owners: np.ndarray) -> Table:
    """With the figures of the lines below, if most of its rows have those. Where one comes twice, the first stands."""
    lines, first = np.unique(owners, return_index=True)
    if below.keys.keys() & table.keys.keys() - {LABEL} or 2 * (has := np.isin(table[LINE], lines)).sum() <= len(table):
        return table
    rows = first[np.searchsorted(lines, table[LINE]).clip(max=len(lines) - 1)]
    keys = [key for name, key in below.keys.items() if name != LABEL]
    keys = [replace(key, meaning=None) if key.meaning in COUNTERS else key for key in keys]
    table = table.adding({key.name: np.where(has, below[key.name][rows], np.nan) for key in keys}, *keys)
    return replace(table, dialect=table.dialect or below.dialect, trains=table.trains or below.trains)
