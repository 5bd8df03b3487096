"""A file or its start -> a scan. Polars rewrites and sifts the lines, so that Python sees only those that matter."""

from collections.abc import Mapping

import polars as pl

from ringprof_core.readers.frameworks.records import LONGEST_LINE
from ringprof_core.readers.steplog.blocks import as_lines
from ringprof_core.readers.steplog.chinese import in_english
from ringprof_core.readers.steplog.columns import Columns
from ringprof_core.readers.steplog.scan import KINDS, Scan
from ringprof_core.sources import File

SNIFFED_LINES = 400
_NCCL_DEBUG = r"^(\S+ ){0,5}NCCL INFO "  # it can be most of a log, and `Channel 03/24` looks like a count


def scanned(file: File, chosen: Mapping[str, str], own: str | None = None) -> Scan:
    """The lines that match the polars regex `own` are kept whole, for a reader that knows them."""
    scan, columns = Scan(chosen), Columns()
    for batch in file.lines():
        found = _found(lines := columns.named(as_lines(in_english(batch.text))))
        file.budget.spend("samples", 10 * len(found), file.name)  # a line in Python costs about ten rows
        scan.take(found + batch.first, lines.gather(found))
        if own:
            found = batch.text.str.contains(own).arg_true()
            file.budget.spend("samples", len(found), file.name)
            scan.own += zip(found + batch.first, batch.text.gather(found).str.slice(0, LONGEST_LINE), strict=True)
    return scan


def scanned_head(head: str, with_columns: bool = False) -> Scan:
    """Enough of a file's start to tell whether it is a step log: stretches of the lines that may matter."""
    lines = as_lines(in_english(pl.Series([head]).str.split("\n").explode()))
    lines = Columns().named(lines) if with_columns else lines
    found = _found(lines)
    if len(found) > 3 * SNIFFED_LINES:
        found = pl.concat(
            found.slice(at, SNIFFED_LINES) for at in (0, len(found) // 2 - SNIFFED_LINES // 2, -SNIFFED_LINES)
        )
    scan = Scan()
    scan.take(found, lines.gather(found))
    return scan


def _found(lines: pl.Series) -> pl.Series:
    return (lines.str.contains("|".join(KINDS.values())) & ~lines.str.contains(_NCCL_DEBUG)).arg_true()
