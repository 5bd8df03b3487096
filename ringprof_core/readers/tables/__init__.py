"""Tables, as text or Parquet: ringprof's exports and bundles, a run's timings, dashboards' exports, scaling tables."""

import re
from collections.abc import Mapping

import polars as pl

from ringprof_core.errors import AmbiguousColumns, InputError
from ringprof_core.model.run import Run
from ringprof_core.readers.base import Options, Part, Reader
from ringprof_core.readers.tables import dashboards, delimited
from ringprof_core.readers.tables.cells import Cells
from ringprof_core.readers.tables.headers import meanings_of, time_columns
from ringprof_core.readers.tables.pieces import Piece
from ringprof_core.readers.tables.scaling_rows import scaling_runs
from ringprof_core.readers.tables.tidy import tidy_pieces
from ringprof_core.readers.tables.tidy_runs import tidy_runs
from ringprof_core.sources import File, parquet
from ringprof_core.sources.text import JSON_START
from ringprof_core.storage.bundle import FOOTER_KEY, read_bundle
from ringprof_core.text.units import listed

_DAMAGE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError, KeyError, TypeError)


def sniff(head: str) -> bool:
    is_json = re.match(JSON_START, head)
    return not is_json and delimited.find_header(head) is not None


def read(file: File, options: Options) -> list[Run] | list[Piece]:
    """Pieces wait for the other files of their job."""
    if file.peek(4) == parquet.MAGIC:
        data = b"".join(file.raw_pieces())
        try:
            table = pl.read_parquet(data)
            if footer := pl.read_parquet_metadata(data).get(FOOTER_KEY):
                return read_bundle(data, table, footer, file.name, file.limits)
        except InputError:
            raise
        except _DAMAGE:
            raise InputError(f"{file.name} is a damaged Parquet file. Copy it again.") from None
        file.limits.check("columns", table.width, file.name)
        cells = Cells(table, file, first_line=1, delimiter="")
    else:
        cells = delimited.read_cells(file)
    if dashboards.is_export(cells.frame.columns):
        return dashboards.export_pieces(cells, options.columns)
    columns = meanings_of(cells, options.columns)
    if columns.keys() & {"gpus", "nodes"} and "rank" not in columns and "batch" in columns.get("step", "").lower():
        del columns["step"]  # beside a GPU count, `micro_batch` is a size
    if _is_of_one_job(cells, columns):
        return tidy_pieces(cells, columns, options.columns)
    if columns.keys() & {"gpus", "nodes", "dp"}:
        return scaling_runs(cells, columns, options.columns)
    raise AmbiguousColumns(
        f"{file.name} is a table, but none of its columns ({listed(cells.frame.columns, 12)}) is clearly a step, "
        "a rank or a GPU count. Say which is which: in the app, or with --column gpus=HEADER (or iteration=, or rank=) "
        "and --column time=HEADER.",
        tuple(cells.frame.columns),
    )


def _is_of_one_job(cells: Cells, columns: Mapping[str, str]) -> bool:
    """Whether rows are a job's iterations or ranks, not jobs of their own."""
    if columns.keys() & {"rank", "local_rank"} or {"metric", "value"} <= columns.keys():
        return True
    counter = columns.get("iteration", columns.get("step"))
    if "gpus" in columns and counter:
        return cells.frame.n_unique([columns["gpus"], counter]) > cells.frame[columns["gpus"]].n_unique()
    if columns.keys() & {"gpus", "nodes", "dp"}:
        return False
    is_a_ranks_file = re.search(r"rank[-_]?\d", cells.file.name.lower())
    only_times = len(time_columns(cells, {})) == cells.frame.width
    return bool(counter or columns.keys() & {"epoch", "clock", "interval"} or is_a_ranks_file or only_times)


def assemble(parts: list[Part[list[Run] | list[Piece]]], options: Options) -> list[Run]:
    whole = [item for part in parts for item in part.content if isinstance(item, Run)]
    pieces = [(part, item) for part in parts for item in part.content if isinstance(item, Piece)]
    return [*whole, *tidy_runs(pieces)]


def claims(start: bytes, name: str) -> bool:
    return start.startswith(parquet.MAGIC)


ADVICE = "give the table a row for each rank, with columns such as rank, compute_ms and wait_ms"
READER = Reader("table", sniff, read, assemble, ADVICE, claims=claims)
