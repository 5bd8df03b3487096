"""`plan()`: the planner, from files, names and keywords."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from ringprof_core.analysis.planning.job import job_of_row, stated_job
from ringprof_core.analysis.planning.models import MODELS
from ringprof_core.analysis.planning.plans import Evidence, Plan, evidence_of, make_plan
from ringprof_core.analysis.planning.table import (
    COLUMNS,
    MOST_ROWS,
    Row,
    overlaid,
    table_of,
)
from ringprof_core.errors import InputError
from ringprof_core.model.model_config import MAX_BYTES, Shape, read_config
from ringprof_core.model.run import Run
from ringprof_core.readers.tables.delimited import read_cells
from ringprof_core.sources.blob import Blob, Budget
from ringprof_core.sources.limits import Limits
from ringprof_core.sources.unpack import unpack

Model = str | PathLike[str] | Shape | None
Table = Any  # a CSV file's path, a polars or pandas frame, or a list of dicts


def plan(
    runs: Run | Sequence[Run] = (),
    *,
    model: Model = None,
    measured: Table = None,
    tokens: float | None = None,
    **stated: object,
) -> Plan:
    """Ranks every valid layout of a job.

    `model` is a well-known name or the path of a `config.json`. Keywords are columns of the planner's table:
    `gpu_model`, `gpus`, `seq_len`, `batch`, a typed shape, or an axis to fix, as in `tp=8`. What they leave open
    comes from the last run that states a shape, or else from the last measured row. `runs` and `measured` calibrate.
    """
    runs = [runs] if isinstance(runs, Run) else runs
    job = stated_job(runs, _shape(model), stated)
    table = None if measured is None else _table(measured, "The measured table", job)
    if table is not None and not runs:
        job = overlaid(job_of_row(table.row(-1, named=True)), job)
    return make_plan(job, runs, table, tokens)


def plan_candidates(
    candidates: Table,
    runs: Sequence[Run] = (),
    *,
    model: Model = None,
    measured: Table = None,
    tokens: float | None = None,
    **stated: object,
) -> tuple[pl.DataFrame, Evidence]:
    """As `plan`, for the rows of a table, in its order. Its own measurements are not looked at."""
    job = stated_job(runs, _shape(model), stated)
    table = _table(candidates, "The candidates' table", job, measures=False)
    known = None if measured is None else _table(measured, "The measured table", job)
    evidence = evidence_of(runs, table.row(0, named=True), known)
    return evidence.estimate(table, tokens), evidence


def _shape(model: Model) -> Shape | None:
    if model is None or isinstance(model, Shape):
        return model
    if known := MODELS.get(str(model).lower()):
        return known
    path = Path(model) / "config.json" if Path(model).is_dir() else Path(model)
    if not path.exists():
        raise InputError(f"The model {str(model)!r} is neither a config.json nor one of {', '.join(MODELS)}.")
    try:
        with path.open("rb") as file:
            return read_config(file.read(MAX_BYTES + 1), path.name)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def rows_in(blob: Blob) -> list[Row]:
    """A table is split as any other is, however it was saved or typed."""
    for file in unpack(blob, Budget(Limits.current())):
        if isinstance(file, InputError):
            raise file
        cells = read_cells(file, known=COLUMNS)
        rows = cells.frame.head(MOST_ROWS + 1).rename(lambda header: header.lower().replace(" ", "_"))
        if cells.delimiter == ";":  # there a comma is the decimal mark, even before three digits
            rows = rows.with_columns(pl.all().str.replace(",", "."))
        return rows.to_dicts()
    return []


def _table(source: Table, name: str, job: Row, measures: bool = True) -> pl.DataFrame:
    rows: Iterable[Row] = source
    if isinstance(source, str | PathLike):
        rows = rows_in(Blob(name := Path(source).name, Path(source)))
    elif hasattr(source, "to_dict"):
        rows = source.to_dicts() if isinstance(source, pl.DataFrame) else source.to_dict("records")
    return table_of(rows if measures else ({**row, "time_s": None, "memory_gib": None} for row in rows), name, job)
