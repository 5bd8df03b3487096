"""The doors from a notebook: frames in; tables, figures and the report out."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from ringprof_core.analysis.across.pairs import Sides
from ringprof_core.analysis.efficiency.contents import efficiency_record
from ringprof_core.errors import InputError
from ringprof_core.loading import local
from ringprof_core.model.run import Run
from ringprof_core.report.run_row import run_row
from ringprof_core.sources import Blob
from ringprof_core.text.html_table import html_table
from ringprof_core.text.tables import filled

if TYPE_CHECKING:
    import pandas as pd

    from ringprof_core.charts.theme import Figure

OneOrMore = Run | Sequence[Run]


class Runs(list[Run]):
    """A list that a notebook displays as a table."""

    def _repr_html_(self) -> str:
        table = filled(map(run_row, self))
        return html_table(table.columns, table.rows())


def load(
    source: "local.SourceName | Sequence[local.SourceName] | pl.DataFrame | pd.DataFrame",
    *,
    token: str | None = None,
    columns: Mapping[str, str] | None = None,
    join: bool | None = None,
) -> list[Run]:
    """Read files, folders, archives, Hub datasets, `example:NAME`, or a polars or pandas frame.

    Files that could not be read are named in the first run's notes. If none could, this raises `InputError`.
    `columns` says which header of a table holds what, such as `{"gpus": "cards", "time": "secs"}`.
    `join=True` makes one run of all files, and `join=False` one of each file and attempt.
    """
    if isinstance(source, str | os.PathLike) or not hasattr(source, "columns"):
        return Runs(local.load(source, token=token, columns=columns, join=join))
    return Runs(local.load_blobs([Blob("frame", _as_parquet(source))], columns).or_raise())


def efficiency(run: Run) -> dict[str, Any]:
    """Where the FLOPs and the memory go, with the keys of `ringprof efficiency --json`."""
    return efficiency_record(run)


def figures(runs: OneOrMore, *, baseline: OneOrMore | None = None, **selection: Any) -> "dict[str, Figure]":
    """The pages' plotly figures by name: those of one run, or the scaling and comparison of several.

    For one run, `metric`, `phase`, `iteration`, `across` and `ranks` choose what the heatmap and the timeline show.
    """
    from ringprof_core.charts.gallery import charts_of_run, charts_of_runs  # plotly is slow to import

    listed, sides = _with_baseline(runs, baseline)
    if listed[1:] and selection:
        raise InputError(f"{', '.join(selection)} can be chosen for one run only, and these are {len(listed)}.")
    charts = charts_of_runs(listed, sides) if listed[1:] else charts_of_run(listed[0], **selection)
    return {chart.name: chart.figure for chart in charts}


def report_html(
    runs: OneOrMore, *, baseline: OneOrMore | None = None, title: str = "Performance review", notes: str = ""
) -> str:
    """The review as one HTML page that needs no network. `notes` is Markdown."""
    from ringprof_core.report.html import Options, render

    listed, sides = _with_baseline(runs, baseline)
    return render(listed, Options(title, notes, sides))


def _with_baseline(runs: OneOrMore, baseline: OneOrMore | None) -> tuple[list[Run], Sides | None]:
    """All runs under distinct names, and the two sides if there is a baseline."""
    base = [] if baseline is None else _listed(baseline)
    listed = local.with_distinct_names([*base, *_listed(runs)])
    return listed, (listed[: len(base)], listed[len(base) :]) if base else None


def _listed(runs: OneOrMore) -> list[Run]:
    listed = [runs] if isinstance(runs, Run) else list(runs)
    if not listed or not all(isinstance(run, Run) for run in listed):
        raise InputError("There is no run to show. Pass what `load` returned.")
    return listed


def _as_parquet(frame: Any) -> bytes:
    """A frame takes the way of a Parquet file, so the same rules and limits hold for it."""
    if not isinstance(frame, pl.DataFrame):
        frame = pl.from_pandas(frame, include_index=any(frame.index.names))
    frame.write_parquet(buffer := io.BytesIO(), compression="uncompressed")
    return buffer.getvalue()
