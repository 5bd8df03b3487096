"""Megatron's timers and its StragglerDetector: what each one is, and the lines that print them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from ringprof_core.model.metrics import Metric
from ringprof_core.readers.attempts import Figures, Row, figures_of
from ringprof_core.readers.extracts import rows_with
from ringprof_core.readers.frameworks.log import NUMBER, to_number
from ringprof_core.readers.steps.table import LINE, STEP, Rows, Table, last_before
from ringprof_core.sources import File
from ringprof_core.sources.file import Lines
from ringprof_core.text.units import to_base

ITERATION = "elapsed time per iteration"  # in a line that ends a block
_NAME = r"[a-z][a-z0-9/_-]*"
WANTED = rf"across ranks \(ms\)|time \(ms\) \||{_NAME}:\s*$|{_NAME} \.*: |MxRtt/Rnk"
_HEADING = re.compile(rf"(?:^|[\s:])({_NAME}):\s*$")
_RANGE = re.compile(rf"(?:^|[\s:])({_NAME}) \.*: (?:\(({NUMBER}), )?({NUMBER})\)?\s*$")
_EXTREME = re.compile(rf"\b(M[nx](?:Rtt|Clk))/Rnk: ({NUMBER})(\w+)/(\d{{1,18}})")
_ONE_OFF = re.compile(r"setup|checkpoint|startup|eval|interval|model and optimizer|data iterators")


def _collective(name: str, collective: str | None, axis: str, phase: str | None = None) -> Metric:
    return Metric(name, "s", "comm", includes_wait=True, phase=phase, collective=collective, axis=axis)


def _between_stages(name: str) -> Metric:
    passes, directions = set(re.findall("forward|backward", name)), set(re.findall("send|recv", name))
    phase = None if len(passes) > 1 else "fwd" if "forward" in passes else "bwd"
    direction = directions.pop() if len(directions) == 1 else None
    return replace(_collective(name, "send_recv", "pp", phase), direction=direction)


# Timers nest. Only the innermost have a role, so that no time is added twice.
_TIMERS = (
    Metric("forward-compute", "s", "compute", phase="fwd"),
    Metric("forward", "s", "compute", phase="fwd"),
    Metric("backward-compute", "s", "compute", phase="bwd"),
    Metric("backward-backward", "s", "compute", phase="bwd"),
    Metric("batch-generator", "s", quantity="input", phase="fwd"),  # inside forward-compute
    Metric("batch generator", "s", quantity="input", phase="fwd"),
    Metric("optimizer", "s", quantity="timer", phase="optimizer"),
    _collective("all-grads-sync", None, "dp"),  # a reduce-scatter with the distributed optimizer, else an all-reduce
    _collective("grads-all-reduce", "all_reduce", "dp"),
    _collective("grads-reduce-scatter", "reduce_scatter", "dp"),
    _collective("params-all-gather", "all_gather", "dp"),
    _collective("backward-params-all-reduce", "all_reduce", "dp"),
    _collective("backward-allreduce", "all_reduce", "dp"),
    _collective("layernorm-grads-all-reduce", "all_reduce", "tp"),
    _collective("non-tensor-parallel-grads-all-reduce", "all_reduce", "tp"),
    _collective("embedding-grads-all-reduce", "all_reduce", "pp"),
    _collective("backward-embedding-all-reduce", "all_reduce", "pp"),
    *(_between_stages(f"{first}-{way}") for first in ("forward", "backward") for way in ("send", "recv")),
    *(_between_stages(f"{a}-send-{b}-recv") for a in ("forward", "backward") for b in ("forward", "backward")),
    _between_stages("forward-backward-send-forward-backward-recv"),
)
_EXTREMES = {
    "MxRtt": Metric("slowest rank's forward", "s", quantity="slowest"),
    "MnRtt": Metric("fastest rank's forward", "s", quantity="fastest"),
    "MnClk": Metric("lowest clock", "MHz", quantity="lowest_clock"),
    "MxClk": Metric("highest clock", "MHz", quantity="highest_clock"),
}


def _as_range(timer: Metric) -> Iterator[Metric]:
    """The rank that sets the pace computes longest and waits least, so those ends of a range keep the role.

    Between stages, the least is another stage's for each timer, and their sum would be no rank's.
    """
    counted = "max" if timer.role != "comm" else "min" if timer.axis != "pp" else None
    for end in ("min", "max"):
        name = f"{timer.name} ({end})"
        yield replace(timer, name=name) if end == counted else Metric(name, "s", phase=timer.phase)


METRICS = (*_TIMERS, *(metric for timer in _TIMERS for metric in _as_range(timer)), *_EXTREMES.values())
EXTREMES = [metric.name for metric in _EXTREMES.values()]
_DECLARED = {metric.name: metric for metric in METRICS}


def metric_of(name: str) -> Metric:
    return _DECLARED.get(name) or Metric(name, "s")


class TimerLines:
    """Reads the blocks of timers. One by rank names its timer on a line of its own, above a line for each rank."""

    def __init__(self, file: File) -> None:
        self.blocks: list[int] = []  # their first lines
        self._file, self._in_block = file, False
        self._rows: list[Row] = []
        self._headings: dict[int, str | None] = {0: None}  # by line; None ends one
        self._by_rank: list[pl.DataFrame] = []

    def but_for_ranks(self, batch: Lines, wanted: str) -> Rows:
        """Keeps the lines like `rank  3: 64.10`, which are nearly all of a large log. Returns the other wanted rows."""
        if not self._in_block and not batch.text.str.contains("times across ranks", literal=True).any():
            return rows_with(wanted, batch.text)
        pieces = pl.col("text").str.split("rank ").list  # the last, since a launcher's prefix may have the word too
        tail = pl.when(pieces.len() > 1).then(pieces.last())
        cells = pl.col("tail").str.split_exact(": ", 1)
        rank, value = (cells.struct[at].str.strip_chars() for at in (0, 1))
        lines = batch.text.to_frame("text").lazy().with_row_index().with_columns(tail=tail)
        table = lines.with_columns(
            rank=rank.cast(pl.UInt64, strict=False), ms=value.cast(float, strict=False)
        ).collect()
        is_ranks = table["rank"].is_not_null() & table["ms"].is_not_null()
        ranks, others = table.select("index", "rank", "ms").filter(is_ranks), table["index", "text"].filter(~is_ranks)
        highest = ranks.select(pl.max("rank")).item() or 0
        self._file.limits.check("rank", highest, self._file.name)
        self._file.budget.spend("samples", ranks.height, self._file.name)
        line = pl.col("index").cast(pl.Int64) + batch.first
        self._by_rank.append(ranks.select(line, "rank", pl.col("ms") / 1000).cast(pl.Float64))
        return others["index"].to_numpy()[rows_with(wanted, others["text"])]

    def take(self, number: int, line: str) -> bool:
        """Whether the line was a timer's."""
        if ITERATION in line:
            self._in_block, self._headings[number] = False, None
            return False
        if self._in_block and (match := _HEADING.search(line)):
            self._headings[number] = None if _ONE_OFF.search(match[1]) else match[1]
        elif "across ranks (ms)" in line:
            self._in_block, self._headings[number] = True, None
            self.blocks.append(number)
        elif "time (ms) |" in line and "_" not in line.partition("time (ms) |")[2] and "| fwd" not in line:
            self.blocks.append(number)
            for name, value in re.findall(rf"\| ([a-z][a-z/ -]*): ({NUMBER})", line):
                self._put(number, name, value)
        elif "MxRtt/Rnk" in line:
            for field, value, unit, rank in _EXTREME.findall(line):
                self._file.limits.check("rank", int(rank), self._file.name)
                amount = (to_number(value) or 0) * to_base(unit)[1]
                self._rows.append((number, int(rank), _EXTREMES[field].name, amount))
        elif self._in_block and (match := _RANGE.search(line)):
            self._put(number, f"{match[1]} (min)", match[2])
            self._put(number, f"{match[1]} (max)", match[3])
        else:
            return False
        return True

    def _put(self, line: int, name: str, milliseconds: str | None) -> None:
        if not _ONE_OFF.search(name):
            self._rows.append((line, None, name, (to_number(milliseconds) or 0) / 1000))

    def figures(self) -> list[Figures]:
        """Each has its line in place of a step."""
        timed = figures_of(self._rows)
        if self._by_rank:
            ranks, names = pl.concat(self._by_rank), pl.Series(list(self._headings.values()), dtype=pl.String)
            ranks = ranks.with_columns(name=names[np.searchsorted(list(self._headings), ranks["index"]) - 1])
            by_name = ranks.partition_by("name", include_key=False, as_dict=True)
            timed += [Figures(name, *own.to_numpy().T) for (name,), own in by_name.items() if name]
        return [each.where((each.value > 0) & (each.value < 1e18)) for each in timed]


def after_steps(timed: list[Figures], steps: Table, end: float) -> Iterator[Figures]:
    """The timers from the first step's line up to `end`, each for the step whose line it follows."""
    steps = steps.first_of_each(LINE)
    for each in timed if len(steps) else ():
        if len((own := each.where((each.step >= steps[LINE][0]) & (each.step < end))).step):
            yield replace(own, step=last_before(own.step, steps[LINE], steps[STEP]))


def outermost_totals(blocks: list[int], timed: list[Figures]) -> list[tuple[int, float]]:
    """Each block of a step with its first line: the timers that lie inside no other, on the rank with the most."""
    lines, totals = np.array(blocks, float), defaultdict[int, dict[float, float]](lambda: defaultdict(float))
    timers = [
        replace(each, metric=each.metric.removesuffix(" (max)"), step=last_before(each.step, lines, lines))
        for each in timed
        if each.metric not in EXTREMES and not each.metric.endswith("(min)")
    ]
    of_steps = list({line for each in timers if each.metric.startswith("forward") for line in each.step.tolist()})
    timers = [own for each in timers if len((own := each.where(np.isin(each.step, of_steps))).step)]
    names = {each.metric for each in timers}
    for each in (each for each in timers if not _lies_inside(each.metric, names)):
        for line, rank, seconds in zip(each.step, np.fmax(each.rank, -1), each.value.tolist(), strict=True):
            totals[int(line)][rank] += seconds
    return [(line, max(totals[line].values())) for line in sorted(totals)]


def _lies_inside(name: str, timers: set[str]) -> bool:
    if name.startswith(("batch", "optimizer-")):
        return True
    if "forward-backward" in timers:
        return name not in ("forward-backward", "optimizer")
    return "backward" in timers and name.startswith("backward-")
