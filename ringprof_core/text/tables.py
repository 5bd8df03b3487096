"""Rows for people to read, as a frame."""

from collections.abc import Iterable, Mapping

import polars as pl


def as_frame(rows: Iterable[Mapping[str, object]]) -> pl.DataFrame:
    """A column that only a late row fills still gets its type from that row."""
    return pl.DataFrame(list(rows), infer_schema_length=None)


def filled(table: pl.DataFrame | Iterable[Mapping[str, object]]) -> pl.DataFrame:
    """Without the columns that no row fills."""
    table = table if isinstance(table, pl.DataFrame) else as_frame(table)
    return pl.DataFrame([column for column in table if column.count()])
