"""The CSV exports of TensorBoard and W&B, split into scalars by tag."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from ringprof_core.errors import AmbiguousColumns, InputError
from ringprof_core.readers.steps.choices import choices_of
from ringprof_core.readers.steps.clock import agree, step_times
from ringprof_core.readers.steps.table import median
from ringprof_core.readers.steps.tags import Points, tagged_attempts
from ringprof_core.readers.steps.vocabulary import may_be_a_time
from ringprof_core.readers.tables.cells import Cells
from ringprof_core.readers.tables.pieces import Piece, piece_of
from ringprof_core.readers.tables.units import words_of
from ringprof_core.text.units import listed

_TENSORBOARD = {"wall time", "step", "value"}
_STEPS = ("train/global_step", "trainer/global_step", "global_step", "iteration", "iter", "step", "_step", "Step")
_CLOCKS = ("_timestamp", "_runtime", "Wall time", "Relative Time (Wall)", "Relative Time (Process)")
_NEAR = 1.15  # the wall clock also holds evaluation and checkpoints, so a step time is only near it
_WAY_OUT = (
    "Export a panel that plots a step time, or `_runtime` (Relative Time), against Step; or save "
    "run.scan_history() as CSV, which has `_timestamp`."
)
Tags = dict[str, str]  # a tag -> its header


def is_export(headers: list[str]) -> bool:
    is_panel = any(header.endswith("__MIN") for header in headers)
    is_panel |= headers[:1] == ["Step"] and len(headers) > 1 and all(" - " in header for header in headers[1:])
    return _is_tensorboards(headers) or is_panel or ("_step" in headers and "rank" not in headers)


def _is_tensorboards(headers: list[str]) -> bool:
    """A table that also has a column of tags or ranks is an ordinary long one."""
    words = {words_of(header) for header in headers}
    return words >= _TENSORBOARD and not words & {"tag", "metric", "name", "rank", "run"}


def export_pieces(cells: Cells, chosen: Mapping[str, str]) -> list[Piece]:
    """A choice of one run's column holds for the same tag of the others."""
    headers = [header for header in cells.frame.columns if not header.endswith(("__MIN", "__MAX"))]
    pieces, runs, questions = [], _runs(cells, headers), []
    for name, tags in runs.items():
        by_header = {header: tag for tag, header in tags.items()}
        picked = {meaning: by_header.get(header, header.rpartition(" - ")[2]) for meaning, header in chosen.items()}
        choices = choices_of({"time" if meaning == "value" else meaning: tag for meaning, tag in picked.items()})
        try:
            attempts = (
                tagged_attempts(scalars, choices, cells.file.name) if (scalars := _scalars(cells, tags, picked)) else []
            )
            pieces += [piece_of(name, attempt) for attempt in attempts]
        except AmbiguousColumns as question:
            questions.append(question)
    others = sorted({tag for tags in runs.values() for tag in tags if tag not in _STEPS})
    if not pieces and questions and any(map(may_be_a_time, others)):
        raise AmbiguousColumns(f"{questions[0]} If none is a time: {_WAY_OUT}", tuple(headers), questions[0].meanings)
    if not pieces:
        only = listed(others, 6) or "steps"
        raise InputError(f"{cells.file.name} is a W&B export with no step time or clock in it, only {only}. {_WAY_OUT}")
    return pieces


def _runs(cells: Cells, headers: list[str]) -> dict[str | None, Tags]:
    """A panel's headers are `run - tag`. TensorBoard has one tag, and names it only in the file's name."""
    if _is_tensorboards(headers):
        named = {words_of(header): header for header in headers}
        tag = re.sub(r"(?i)( ?\(\d+\))?\.csv.*$", "", cells.file.name.rpartition("/")[2]).rpartition("-tag-")[2]
        wall, step, value = (cells.numbers(named[words]).to_numpy() for words in ("wall time", "step", "value"))
        for unit, factor in (("s", 1), ("ms", 1e-3)) if "-tag-" not in cells.file.name and may_be_a_time(tag) else ():
            if agree(median(value) * factor, median(step_times(step, wall)), _NEAR):
                cells.file.note(f"{named['value']} agrees with the wall clock, so it is taken for a step's time.")
                tag = f"step time ({unit})"
        return {None: {"Wall time": named["wall time"], "Step": named["step"], tag: named["value"]}}
    shared = {header: header for header in headers if " - " not in header or "_step" in headers}
    runs: dict[str | None, Tags] = {}
    for header in (header for header in headers if header not in shared):
        name, _, tag = header.rpartition(" - ")
        runs.setdefault(name, dict(shared))[tag] = header
    return runs or {None: shared}


def _scalars(cells: Cells, tags: Tags, picked: Mapping[str, str]) -> dict[str, Points]:
    tags = {tag: header for tag, header in tags.items() if cells.frame[header].count() and cells.is_numeric(header)}
    step, clock = (
        next((tag for tag in names if tag in tags), None) for names in ((picked.get("iteration"), *_STEPS), _CLOCKS)
    )
    if step == "_step":
        cells.file.note("_step counts calls of wandb.log. If another column counts training steps, choose it.")
    steps = cells.whole_numbers(tags[step]) if step else pl.int_range(cells.frame.height, eager=True)
    axes = pl.DataFrame({"step": steps.cast(pl.Float64)}).with_columns(
        wall=cells.numbers(tags[clock]) if clock and step else np.nan
    )
    scalars: dict[str, Points] = {}
    for tag in [tag for tag in tags if tag not in (*_STEPS, *_CLOCKS) or tag in picked.values()] or list(tags)[:1]:
        # A row holds only the tags of one call, and a resumed run logs some steps again.
        rows = axes.with_columns(value=cells.numbers(tags[tag])).drop_nulls(["step", "value"])
        rows = rows.filter(pl.col("step") < 2**31).unique("step", keep="last").sort("step")
        scalars |= {tag: Points(*(column.to_numpy() for column in rows))} if rows.height else {}
    return scalars
