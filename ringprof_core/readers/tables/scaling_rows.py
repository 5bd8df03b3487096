"""A scaling table: GPUs beside a time or a throughput. Each row becomes a run, and repeated rows its records."""

import operator
import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

import polars as pl

from ringprof_core.errors import AmbiguousColumns, InputError
from ringprof_core.model.facts import SPECS, Facts
from ringprof_core.model.mesh import filled_mesh, mesh_text
from ringprof_core.model.run import Note, Run
from ringprof_core.model.tables import as_samples
from ringprof_core.readers.base import Part, make_run
from ringprof_core.readers.naming import run_name
from ringprof_core.readers.steps.choices import seconds_in_unit
from ringprof_core.readers.tables.cells import COUNTED_GPUS, Cells
from ringprof_core.readers.tables.headers import RATES, figures_in, seconds_in, time_columns
from ringprof_core.readers.tables.pieces import JOB_UNITS
from ringprof_core.readers.tables.scaling_series import LAYOUT, series_and_variants, setting_columns
from ringprof_core.readers.tables.units import heading_of

_LOGGED = ("logged_tflops_per_gpu", "logged_mfu")
_SHAPE = ("params", "active_params", "layers", "hidden", "heads", "head_dim", "seq_len", "batch", "peak_tflops")
_A_PART = r"\b(all|reduce|gather|scatter|a2a|comm\w*|wait\w*|data|load\w*|std\w*|min|max|err\w*)\b"
_WHOLE = (r"\b(iter\w*|step|batch\w*|it)\b", r"\b(fwd bwd|forward backward)\b", r"\b(total|e2e|wall|mean|avg|median)\b")


def scaling_runs(cells: Cells, columns: dict[str, str], chosen: Mapping[str, str]) -> list[Run]:
    file, table = cells.file, _table(cells, columns, chosen)
    counted = table["gpus"].is_between(1, SPECS["gpus"].most).fill_null(False)
    for line in table["line"].filter(~counted).head(10):
        cells.note("This row has no usable GPU count and was left out.", line)
    settings = {header: texts.filter(counted) for header, texts in setting_columns(cells, columns).items()}
    table = table.filter(counted)
    file.limits.check("files", table.height, file.name, "the number of runs")
    jobs: dict[tuple[str, int, str | None], tuple[Facts, list[dict[str, float]]]] = {}
    labels = zip(*series_and_variants(table, settings), strict=True) if table.height else ()
    for row, (words, variant) in zip(table.iter_rows(named=True), labels, strict=True):
        series = words or run_name([file.source()])
        if (record := _record(row)).keys() - {"tokens"}:
            jobs.setdefault((series, row["gpus"], variant), (_facts(row, series, variant), []))[1].append(record)
        else:
            cells.note("This row has no usable time or throughput and was left out.", row["line"])
    part = Part(file.source(), tuple(file.notes), None)
    runs = [
        _run(f"{series} {gpus}gpu {variant or ''}".strip(), part, *job) for (series, gpus, variant), job in jobs.items()
    ]
    if not runs:
        raise InputError(f"{file.name} holds no usable time or throughput. Check the numbers under its headers.")
    return runs


def _run(name: str, part: Part[None], facts: Facts, records: list[dict[str, float]]) -> Run:
    tokens = [record.pop("tokens", None) for record in records]
    rows = [
        (number, *figure, JOB_UNITS[figure[0]]) for number, record in enumerate(records) for figure in record.items()
    ]
    samples = as_samples(pl.DataFrame(rows, ["iteration", "metric", "value", "unit"], orient="row"))
    iterations = pl.DataFrame({"iteration": range(len(records)), "tokens": pl.Series(tokens, dtype=pl.Float64)})
    return make_run(name, "table", facts, samples, [part], iterations=iterations)


def _table(cells: Cells, columns: dict[str, str], chosen: Mapping[str, str]) -> pl.DataFrame:
    table = {"line": cells.lines}
    for meaning, header in columns.items():
        if meaning in ("series", "model", "gpu_model", "precision", "run"):
            table[meaning] = cells.labels(header, slips_only=False)
        elif meaning in (*RATES, *_LOGGED, *_SHAPE):
            table[meaning] = figures_in(cells, header, meaning)
        elif meaning in (*LAYOUT, "gpus_per_node") and cells.is_numeric(header):
            table[meaning] = cells.whole_numbers(header)
    table["gpus"] = _gpus(cells, columns, chosen, table)
    if "gpus" in columns and cells.text(columns["gpus"]).str.contains(COUNTED_GPUS).all():
        table.setdefault("gpu_model", cells.text(columns["gpus"]).str.replace(r"^\d+ ?[x× ] ?", ""))
    if "run" in table and "series" not in table:
        table["series"] = table.pop("run")
    if passes := _only_passes(cells, columns):
        cells.file.note(f"A step's time is taken for the sum of {', '.join(passes)}.")
        table["time"] = reduce(operator.add, (seconds_in(cells, header) for header in passes))
    elif timed := _time_column(cells, columns):
        batches = re.search(r"per ([1-9]\d{0,8}) ", heading_of(timed).words)
        factor = seconds_in_unit(chosen.get("time_unit", chosen.get("value_unit")))
        table["time"] = seconds_in(cells, timed, factor) / (int(batches[1]) if batches else 1)
    return pl.DataFrame(table)


def _gpus(cells: Cells, columns: dict[str, str], chosen: Mapping[str, str], table: dict[str, pl.Series]) -> pl.Series:
    """Beside a GPU count, the node count is one more setting, and is taken out of `columns`."""
    if "gpus" in columns:
        gpus = cells.whole_numbers(columns["gpus"])
        if "nodes" not in columns or not cells.is_numeric(columns["nodes"]):
            return gpus
        nodes = cells.whole_numbers(columns["nodes"])
        if "gpus_per_node" in table or (gpus % nodes == 0).all():
            if gpus.n_unique() == 1 < nodes.n_unique():
                cells.file.note(
                    f"{columns['gpus']} is taken for the whole job's GPUs. If it is each node's, "
                    f"say so with --column gpus_per_node={columns['gpus']}."
                )
            del columns["nodes"]
            return gpus
        table["gpus_per_node"] = gpus
        cells.file.note(f"{columns['gpus']} cannot be spread over the nodes, so it is taken for each node's GPUs.")
    elif "nodes" not in columns:
        degrees = [table[axis].fill_null(1) for axis in LAYOUT if axis in table and axis != "ep"]
        return reduce(operator.mul, degrees)
    nodes = cells.whole_numbers(columns["nodes"])
    if "gpus_per_node" in table:
        return nodes * table["gpus_per_node"]
    if typed := chosen.get("gpus_per_node"):
        size = int(SPECS["gpus_per_node"].parse(typed))
        table["gpus_per_node"] = pl.repeat(size, len(nodes), eager=True)
        return nodes * size
    text = (
        f"The table counts nodes, so {Facts().gpus_per_node} GPUs a node are assumed. "
        "Add a gpus_per_node column, or use --column gpus_per_node=N."
    )
    cells.file.notes.append(Note(text, cells.file.name, warning=True))
    return nodes * Facts().gpus_per_node


def _only_passes(cells: Cells, columns: dict[str, str]) -> list[str]:
    """The time columns, if they are only a forward, a backward and perhaps an optimizer's time."""
    times = time_columns(cells, columns)
    words = " ".join(sorted(heading_of(header).words.removesuffix(" time") for header in times))
    are_passes = re.fullmatch(r"(backward|bwd) (forward|fwd)( opt\w*)?", words)
    return times if are_passes and not columns.keys() & {"time", "value", *RATES} else []


def _time_column(cells: Cells, columns: dict[str, str]) -> str | None:
    times = time_columns(cells, columns)
    timed = columns.get("time") or columns.get("value") or _whole_time(times)
    if timed is None and not columns.keys() & {*RATES, *_LOGGED}:
        raise AmbiguousColumns(
            f"{cells.file.name} has a GPU count, but {'several columns' if times else 'no column'} that could be the "
            "time or the throughput. Say which: in the app, or with --column time=HEADER or --column "
            "throughput=HEADER.",
            tuple(cells.frame.columns),
        )
    if left_out := [header for header in times if header != timed]:
        used = f"The time is {timed}, so" if timed else "None is clearly a step's time, so"
        cells.file.note(f"{used} {', '.join(left_out)} was left out. Choose another with --column time=HEADER.")
    return timed


def _whole_time(times: list[str]) -> str | None:
    """The one column that times a whole step, beside those of its parts."""
    candidates = [header for header in times if not re.search(_A_PART, heading_of(header, times).words)] or times
    named = ([header for header in candidates if re.search(words, heading_of(header).words)] for words in _WHOLE)
    bare = [header for header in candidates if heading_of(header).stem == "time"]
    best = next((found for found in (*named, bare) if found), candidates)
    return best[0] if len(best) == 1 else None


def _facts(row: dict[str, Any], series: str, variant: str | None) -> Facts:
    precision = row.get("precision") and ("fp8" if "fp8" in row["precision"].lower() else "bf16")
    stated = {name: row.get(name) for name in ("gpus", "gpus_per_node", "gpu_model", *_SHAPE)}
    sizes = tuple((axis, row[axis]) for axis in LAYOUT if (row.get(axis) or 1) > 1)
    mesh = filled_mesh(sizes, row["gpus"]) if row.keys() & {*LAYOUT} else None
    stated["mesh"] = mesh_text(mesh) if mesh else None
    return Facts().filling("the table", **stated, precision=precision, series=series, variant=variant)


def _record(row: dict[str, Any]) -> dict[str, float]:
    row = {name: value for name, value in row.items() if isinstance(value, int | float) and 0 < value < 1e18}
    tokens = row.get("batch", 0) * row.get("seq_len", 0) or None
    rate = row.get("tokens_per_s") or row.get("tokens_per_s_per_gpu", 0) * row["gpus"]
    time = row.get("time") or (1 / row["iterations_per_s"] if "iterations_per_s" in row else None)
    time = time or (tokens / rate if tokens and rate else None)
    from_batch = row.get("batch", 0) / time if time else None
    samples = row.get("throughput") or from_batch or row.get("throughput_per_gpu", 0) * row["gpus"]
    figures = {"iteration_time": time, "tokens_per_s": rate, "samples_per_s": samples, "tokens": tokens}
    figures |= {name: row.get(name) for name in _LOGGED}
    return {name: float(value) for name, value in figures.items() if value and value < 1e18}
