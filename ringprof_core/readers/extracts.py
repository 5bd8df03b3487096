"""What Python gets to see of a file, within the limits: the lines that polars picks out, or all of a small one."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from ringprof_core.readers.steps.table import Rows
from ringprof_core.sources import File
from ringprof_core.sources.file import Lines

LONGEST_LINE = 4000  # what follows is a dump of some object, and would only slow the patterns down


def rows_with(pattern: str, texts: pl.Series) -> Rows:
    return np.flatnonzero(texts.str.contains(pattern).to_numpy())


def numbered_lines(file: File, batch: Lines, rows: Rows) -> list[tuple[int, str]]:
    file.budget.spend("samples", 10 * len(rows), file.name)  # a line in Python costs about ten rows
    texts = batch.text[rows].to_list() if len(rows) else []
    return [(batch.first + row, text[:LONGEST_LINE]) for row, text in zip(rows.tolist(), texts, strict=True)]


def picked(file: File, *patterns: str) -> list[pl.DataFrame]:
    """For each polars regex, the lines that match it. A file can be read once only."""
    wanted = "|".join(f"(?:{pattern})" for pattern in patterns)
    lines = [line for batch in file.lines() for line in numbered_lines(file, batch, rows_with(wanted, batch.text))]
    return matching(lines, *patterns)


def matching(lines: list[tuple[int, str]], *patterns: str) -> list[pl.DataFrame]:
    table = pl.DataFrame(lines, {"line": pl.Int64, "text": pl.String}, orient="row")
    return [table.filter(table["text"].str.contains(pattern)) for pattern in patterns]


def whole(file: File, pieces: Iterable[bytes], what: str) -> bytes:
    content = bytearray()
    for piece in pieces:
        content += piece
        file.limits.check("line_mb", len(content), file.name, f"the size of {what}")
    return bytes(content)
