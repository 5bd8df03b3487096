"""A table's columns of figures, as keys for the one reading of steps, and as samples once that has timed them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ringprof_core.model.metrics import Metric
from ringprof_core.model.run import Note
from ringprof_core.readers.attempts import TIME
from ringprof_core.readers.roles import infer_metrics
from ringprof_core.readers.steps import vocabulary
from ringprof_core.readers.steps.choices import Unclear, choices_of
from ringprof_core.readers.steps.counting import Loop
from ringprof_core.readers.steps.figures import rates_in, timing_notes
from ringprof_core.readers.steps.table import LAP, LINE, STAMP, STEP, Key, Table, known, median
from ringprof_core.readers.steps.timing import LONGEST_BARE_STEP, Timing, by_another_timer, is_running_total, step_time
from ringprof_core.readers.steps.vocabulary import PARTS, PLAIN_TIMES, RATES, TIMES
from ringprof_core.readers.tables.cells import Cells
from ringprof_core.readers.tables.headers import figures_in, meaning_in, names_a_time
from ringprof_core.readers.tables.pieces import JOB_UNITS, SERIES
from ringprof_core.readers.tables.units import heading_of
from ringprof_core.text.units import upper_first

_UNIX_TIMES = 9.5e8, 4.1e9  # the years 2000 to 2100, in seconds
_SERIAL_1970, _DAY_S = 25_569, 86_400  # a spreadsheet counts days from 1899
_LONGEST_SERIAL_GAP = 1e-3  # 86 s in days; in seconds, it is quicker than a step
_UNNAMED = r"column \d|Unnamed|(?i:index|id)$"
_ENDS = r"(?:t |time )?(start|begin|end|stop|finish)(?: time| timestamp| ts)?"
_COUNTER = " iteration"


@dataclass(frozen=True)
class Figure:
    key: Key  # its name is the header
    values: pl.Series
    metric: str
    unit: str | None

    @property
    def column(self) -> str:
        """Apart from the names of the columns that say whose row it is."""
        return f" {self.key.name}"


def figures_of(cells: Cells, columns: Mapping[str, str], chosen: Mapping[str, str]) -> list[Figure]:
    """Of all the columns that do not say whose row it is. The finest clock with dates is the timestamp."""
    choices = choices_of(chosen)
    taken = {header for meaning, header in columns.items() if meaning not in (*vocabulary.TIMES, *vocabulary.RATES)}
    headers = [header for header in cells.frame.columns if header not in taken and not re.match(_UNNAMED, header)]
    stamps = {header: seconds for header in headers if (seconds := _since_1970(cells, header)) is not None}
    figures = [
        _figure(cells, header, choices.meanings.get(header), choices.unit)
        for header in headers
        if header not in stamps and cells.is_numeric(header)
    ]
    values = {figure.key.name: figure.values for figure in figures} | stamps
    ends = {
        match[1] in ("start", "begin"): name
        for name in values
        if (match := re.fullmatch(_ENDS, heading_of(name).words))
    }
    if len(ends) == 2:
        figures = [figure for figure in figures if figure.key.name not in ends.values()]
        figures.append(Figure(Key("duration", "time", True), values[ends[False]] - values[ends[True]], "duration", "s"))
    if stamps:
        finest = min(stamps, key=lambda name: (name != columns.get("clock"), (stamps[name] % 1 == 0).all()))
        key = Key(STAMP, "clock" if finest == columns.get("clock") else None, has_unit=True, is_chosen=True)
        figures.append(Figure(key, stamps[finest], STAMP, None))
    metrics = [figure.metric for figure in figures]
    return [each if metrics.count(each.metric) == 1 else replace(each, metric=each.key.name) for each in figures]


def _figure(cells: Cells, header: str, chosen: str | None, unit_s: float | None) -> Figure:
    heading, in_cells = heading_of(header, cells.frame.columns), cells.unit_of(header)
    unit, rate = in_cells or heading.unit, meaning_in(cells, header)
    if (rate := chosen or rate) in (*vocabulary.RATES, "iterations_per_s") and in_cells != "s":
        key = Key(header, rate, has_unit=rate == "logged_mfu", is_chosen=bool(chosen))
        return Figure(key, figures_in(cells, header, rate or ""), heading.stem, "1/s")
    meaning = vocabulary.meaning_of(heading.stem.replace("_", " ") + " s" * (unit == "s"), unit == "s")
    if in_cells == "s" and cells.text(header).head(9).str.contains("/").any():  # as in 2.5s/it
        meaning = "time"
    guess = infer_metrics([(heading.stem, "s")])[heading.stem]
    is_named_so = (
        meaning in (*vocabulary.TIMES, *vocabulary.PARTS) or guess.role != "other" or guess.quantity == "input"
    )
    if not (chosen or unit == "s" or (unit is None and not heading.is_rate and (is_named_so or names_a_time(header)))):
        meaning = meaning if meaning == "tokens" else None
        return Figure(Key(header, meaning), cells.numbers(header, heading.factor), heading.stem, unit)
    factor = unit_s if unit_s and (chosen or not unit) else None
    meaning = "time" if chosen == "iterations_per_s" else chosen or meaning
    key = Key(header, meaning, bool(unit or factor), is_fine=heading.factor < 1, is_chosen=bool(chosen))
    return Figure(key, cells.numbers(header, factor or heading.factor, is_time=True), heading.stem, "s")


def _since_1970(cells: Cells, header: str) -> pl.Series | None:
    """Seconds, if the column holds dates with times, or is named like a clock and holds Unix times or day numbers."""
    if (moments := cells.moments(header)) is not None:
        return moments
    heading = heading_of(header)
    if not re.search(r"time|date|clock|elapsed|^ts?$|start|begin|end|stop", heading.words):
        return None
    numbers = cells.frame[header].cast(pl.Float64, strict=False)
    ends = pl.Series([numbers.min(), numbers.max()], dtype=pl.Float64).fill_null(0)
    gap = median(np.diff(np.unique(numbers.head(10_000).to_numpy())))
    counts_days = (0 < gap < _LONGEST_SERIAL_GAP and not heading.unit) or heading.words in ("date", "datetime")
    if counts_days and ((ends - _SERIAL_1970) * _DAY_S).is_between(*_UNIX_TIMES).all():
        cells.file.note(f"{header} is taken for a spreadsheet's dates, which count days.")
        return ((numbers - _SERIAL_1970) * _DAY_S).round(3)
    return next((numbers / size for size in (1, 1e3, 1e6, 1e9) if (ends / size).is_between(*_UNIX_TIMES).all()), None)


def timed_samples(
    rows: pl.DataFrame, figures: list[Figure], is_wide: bool, notes: list[Note]
) -> tuple[list[pl.DataFrame], dict[str, Metric]]:
    """The samples, with each step's time among them, and the roles that follow from that."""
    places = [name for name in SERIES if name in rows.columns and name != "metric"]
    loop = _first_series(rows, figures)
    timing = step_time(loop) or (None if "rank" in places else by_another_timer(loop))
    columns = _columns(figures, loop, timing, places, notes) if is_wide else [map(pl.col, ("metric", "value", "unit"))]
    samples = [rows.select("iteration", *places, *own) for own in columns]
    names = {pair for own in samples for pair in own[: 1 if is_wide else None]["metric", "unit"].unique().rows()}
    metrics = infer_metrics(pair for pair in names if None not in pair)
    declared = {}
    for figure in (figure for figure in figures if timing and figure.metric in metrics):
        is_total = timing is not None and (figure.key.name, "step") == (timing.key, timing.how)
        if is_total or (metrics[figure.metric].role == "total" and figure.key.meaning in TIMES):
            declared[figure.metric] = Metric(figure.metric, "s", "total" if is_total else "other", origin="its values")
    roles = {metric.role for metric in (metrics | declared).values()}
    if is_wide and not (timing or rates_in(loop) or "rank" in places or roles - {"other"}):
        raise Unclear("it has no column that is clearly a time or a throughput")
    if timing and (timing.how != "clock" or not roles & {"total", "wait"}):
        notes += [Note(f"{upper_first(timing.sentence(loop.table))}."), *timing_notes(loop, timing)]
        samples += [] if timing.how == "step" else [_from_each_rank(rows, timing)]
    return samples, declared


def _columns(
    figures: list[Figure], loop: Loop, timing: Timing | None, places: list[str], notes: list[Note]
) -> Iterator[Iterable[pl.Expr]]:
    """The metric, value and unit of each column that is no clock."""
    rates = {name: RATES[meaning][0] for meaning, name in rates_in(loop).items()}
    for figure in figures:
        key, metric, unit, values = figure.key, figure.metric, figure.unit, pl.col(figure.column)
        if key.name == STAMP or (key.meaning in TIMES and is_running_total(loop.longest, key.name)):
            continue
        if key.name in rates:  # beside ranks, a rate may be the rank's own or the job's, so no figure is built on it
            metric, unit = rates[key.name], JOB_UNITS[rates[key.name]]
            metric += "_by_rank" * ("rank" in places and metric in ("tokens_per_s", "samples_per_s"))
        elif key.meaning in RATES:
            metric += "_unused"
        elif unit == "s":
            values = _per_step(figure, loop, places, notes) * _scale(key, loop, timing, notes)
        yield pl.lit(metric).alias("metric"), values.alias("value"), pl.lit(unit or "").alias("unit")


def _first_series(rows: pl.DataFrame, figures: list[Figure]) -> Loop:
    """One rank's rows, of one phase and step, stand for all."""
    first = rows.row(0, named=True)
    is_alike = [pl.col(name).eq_missing(first[name]) for name in SERIES if name in first]
    own = rows.filter(pl.col("iteration").is_not_null(), *is_alike).unique("iteration", keep="first").sort("iteration")
    counts = "epoch" if "epoch" in first and own["epoch"].equals(own["iteration"]) else "global_step"
    keys = {figure.key.name: figure.key for figure in figures} | {_COUNTER: Key(_COUNTER, counts)}
    columns = {figure.key.name: own[figure.column] for figure in figures}
    return Loop(_table(keys, columns | {LINE: own["line"], _COUNTER: own["iteration"]}), _COUNTER)


def _table(keys: dict[str, Key], columns: dict[str, pl.Series]) -> Table:
    return Table(keys, {name: values.cast(pl.Float64).to_numpy() for name, values in columns.items()})


def _from_each_rank(rows: pl.DataFrame, timing: Timing) -> pl.DataFrame:
    """A row is written when its step has ended, so a clock's last reading counts."""
    ranks = [name for name in ("host", "rank") if name in rows.columns]
    steps = (
        rows.drop_nulls("iteration")
        .group_by(*ranks, "iteration")
        .agg(value=pl.max(f" {timing.key}"))
        .sort(*ranks, "iteration")
    )
    process = steps.select(pl.struct(ranks).rle_id()).to_series() if ranks else pl.zeros(steps.height, eager=True)
    columns = {LINE: steps["iteration"], STEP: steps["iteration"], LAP: process, timing.key: steps["value"]}
    seconds = pl.Series(timing.seconds(_table({}, columns)), nan_to_null=True)
    return steps.with_columns(value=seconds, metric=pl.lit(TIME), unit=pl.lit("s")).drop_nulls("value")


def _scale(key: Key, loop: Loop, timing: Timing | None, notes: list[Note]) -> float:
    """A time without a unit has that of the step's time."""
    if key.has_unit:
        return 1.0
    if timing and timing.how != "rate" and timing.scale != 1:
        return timing.scale
    if key.meaning in PARTS and loop.table.usual(key.name) > max(
        LONGEST_BARE_STEP, timing.usual(loop) if timing else 0
    ):
        raise Unclear(f'"{key.name}" has no unit, and could be seconds or milliseconds')
    notes.append(Note(f"{key.name} states no unit, so seconds are assumed. Write `{key.name} (ms)` if it is not."))
    return 1.0


def _per_step(figure: Figure, loop: Loop, places: list[str], notes: list[Note]) -> pl.Expr:
    """A part's running total grows by about its first value in each row."""
    first, values = known(loop.table[figure.key.name]), pl.col(figure.column)
    grows = len(first) >= 5 and (np.diff(first) > 0).all() and first[-1] > first[0] * len(first) / 2
    if figure.key.meaning in PLAIN_TIMES or not grows:
        return values
    notes.append(Note(f"{figure.key.name} is a running total, so its differences are used."))
    return values.diff().fill_null(values).over(places or pl.lit(0), order_by="iteration")
