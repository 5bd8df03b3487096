"""Stable-Baselines and its kin print a box with a `| name | value |` row for each figure. It becomes one line."""

import polars as pl

_ROW = r"^\| +[A-Za-z][^|]{0,60}\| +[-0-9.eE+naif]* *\|\s*$"


def as_lines(lines: pl.Series) -> pl.Series:
    """Each box's figures stand in its first row, and its other rows are empty."""
    is_row = lines.str.contains(_ROW)
    if not is_row.any():
        return lines
    figure = pl.col("line").str.replace(r"^\| +([^|]*?) *\| +(\S*) *\|\s*$", "$1: $2")
    rows = pl.DataFrame({"line": lines, "box": is_row.rle_id()}).with_row_index().filter(is_row)
    boxes = rows.group_by("box").agg(pl.col("index").first(), figure.str.join(" | ")).sort("index")
    return lines.clone().scatter(rows["index"], "").scatter(boxes["index"], boxes["line"])
