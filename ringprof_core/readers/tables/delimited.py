"""Delimited text -> cells, whatever the delimiter and however many title rows come first."""

import csv
import re
import string
from collections.abc import Collection
from itertools import chain, islice
from typing import NamedTuple

import polars as pl

from ringprof_core.errors import InputError
from ringprof_core.readers.tables.cells import Cells
from ringprof_core.readers.tables.dashboards import is_export
from ringprof_core.readers.tables.headers import RATES, are_key_headers, meaning_of, names_a_time
from ringprof_core.readers.tables.typed import LONGEST, NUMERIC, retyped, with_tabs
from ringprof_core.sources import File

_GAP, _WIDE_GAP = " ", "  "  # between columns that are lined up with spaces
_SURE_ROWS = 10
_NO_PADDING = f"{string.ascii_letters}{string.digits}_.,\n-".encode()


class Header(NamedTuple):
    line: int  # from 0
    delimiter: str
    names: list[str]


def find_header(head: str, known: Collection[str] = ()) -> Header | None:
    """The first row of words with numbers under it. One that names a rank, GPUs or a `known` column goes first."""
    head = typed.text if (typed := retyped(head)) else head
    lines = [
        (number, line) for number, line in enumerate(head[:65_536].split("\n", 200)[:200]) if re.search(r"\w", line)
    ]
    top = [line.strip() for _, line in lines[:_SURE_ROWS]]
    if (len(top) > 2 and _is_one_column(top)) or (top and top[0].lower() in known):
        return Header(lines[0][0], ";", [lines[0][1].strip()])
    found = []
    for position, (number, line) in enumerate(lines[:40]):
        for delimiter in (*"\t;,|", _WIDE_GAP, _GAP):
            names, is_gap = _split(line, delimiter), delimiter in (_GAP, _WIDE_GAP)
            if not is_gap and position < 3 and len(names) > 1 and is_export(names):
                return Header(number, delimiter, names)
            if sum(map(bool, names)) < 2 or sum(bool(NUMERIC.fullmatch(name)) for name in names) > len(names) / 3:
                continue
            below = [_split(text, delimiter) for _, text in lines[position + 1 : position + 4]]
            width = len(below[0]) if is_gap and below else 0
            if 1 < width < len(names) and all(map(meaning_of, names[: width - 1])):
                names = [*names[: width - 1], " ".join(names[width - 1 :])]  # as in `GPUs step time`
            fits = [len(row) >= 2 and any(map(NUMERIC.fullmatch, row)) for row in below]
            same_width = all(len(row) == len(names) for row in below)
            is_keyed = are_key_headers(names) or any(name.lower() in known for name in names)
            is_lined_up = same_width and position < 5 and not re.search(r"[\d:=]", line)
            is_lone = len(lines) == 1 and not is_gap
            if is_keyed and (any(fits[:2]) or is_lone) and (not is_gap or is_lined_up):
                return Header(number, delimiter, names)
            is_markdown = delimiter == "|" and line.lstrip().startswith("|") and below
            is_at_the_top = position < 3 and fits and all(fits) and same_width and not is_gap
            if is_at_the_top or (is_markdown and _has_timings(names, below[0])):
                found.append(Header(number, delimiter, names))
    return found[0] if found else None


def starts_with_header(head: str) -> bool:
    """Whether the first line names a step, a rank or the like, and the next lines have as many cells."""
    lines = [line for line in head[:65_536].split("\n", _SURE_ROWS)[:_SURE_ROWS] if line.strip()]
    for delimiter in "\t;,":
        names, *rows = [_split(line, delimiter) for line in lines] or [[]]
        is_header = len(names) > 1 and are_key_headers(names) and not any(map(NUMERIC.fullmatch, names))
        if is_header and all(len(row) == len(names) for row in rows):
            return True
    return False


def _is_one_column(lines: list[str]) -> bool:
    header, *cells = lines
    is_a_name = not re.search(r"[\d\t;,|:=]", header) and names_a_time(header)
    return is_a_name and all(re.fullmatch(r"\d[\d.,]*(e-?\d+)? ?[a-z]{0,3}", cell) for cell in cells)


def _has_timings(names: list[str], row: list[str]) -> bool:
    """A Markdown table may stand anywhere in a text, so it must show that it is about speed."""
    figures = [(name, cell) for name, cell in zip(names, row, strict=False) if NUMERIC.fullmatch(cell)]
    return len(figures) > 1 and any(
        names_a_time(name) or meaning_of(name) in RATES or re.search(r"\d ?(m?s|s/it|\w+/s)$", cell)
        for name, cell in figures
    )


def read_cells(file: File, known: Collection[str] = ()) -> Cells:
    chunks = file.chunks(trust_last_number=True)  # tables typed by hand seldom end with a line break
    first = b"".join(islice(chunks, 2))
    added_lines: int | None = 0
    if len(first) < LONGEST and (typed := retyped(first.decode())):
        first, added_lines = typed.text.encode(), typed.added_lines
    header = find_header(first[:262_144].decode(errors="replace"), known)
    if header is None:
        raise InputError(f"{file.name} has no header row above its numbers. Add one, such as `gpus,time_s`.")
    file.limits.check("columns", len(header.names), file.name)
    names = [name.strip("*`") or f"column {number}" for number, name in enumerate(header.names, start=1)]
    names = [
        f"{name} ({number})" if name in names[: number - 1] else name for number, name in enumerate(names, start=1)
    ]
    frames = []
    *above, below = first.split(b"\n", header.line + 1)
    if header.delimiter == "|" and above and above[-1].lstrip().startswith(b"|"):
        below = _markdown_rows(below, file)
    for chunk in chain([below], chunks):
        file.budget.spend("samples", chunk.count(b"\n") * max(len(names) // 4, 1), file.name)
        if header.delimiter in (_GAP, _WIDE_GAP):
            chunk = with_tabs(chunk.decode(), header.delimiter).encode()
        frames.append(_parse(chunk, header.delimiter.strip(" ") or "\t", [*names, "\0"], file))
    frame = pl.concat(frames)
    if (extra := frame["\0"].is_not_null()).any():
        raise InputError(
            f"{file.name}, line {header.line + 2 + extra.arg_true()[0]}: there are more cells than headers. "
            "If commas mark decimals or thousands, quote those cells or separate the columns with semicolons."
        )
    edges = [name for name, header_text in zip(names, header.names, strict=True) if not header_text]
    frame = frame.drop("\0", *(name for name in edges if header.delimiter == "|" and not frame[name].count()))
    first_line = None if added_lines is None else header.line + 2 - added_lines
    return Cells(frame, file, first_line, header.delimiter, fewest_cells=1 if known else 2)


def _markdown_rows(text: bytes, file: File) -> bytes:
    """A Markdown table ends at the next prose or heading."""
    end = re.search(rb"(?m)^ *[^|\s]", text)
    if end and re.search(rb"(?m)^ *\|", text[end.start() :]):
        file.note("Only the first table with figures was read. Put each of the others in a file of its own.")
    return text[: end.start()] if end else text


def _parse(chunk: bytes, delimiter: str, names: list[str], file: File) -> pl.DataFrame:
    numbered = delimiter.join(f"c{number}" for number in range(len(names))).encode()
    try:
        frame = pl.read_csv(
            numbered + b"\n" + chunk, separator=delimiter, infer_schema=False, truncate_ragged_lines=True
        )
    except pl.exceptions.PolarsError:
        raise InputError(f"{file.name} has a quotation mark that is never closed. Save it again as CSV.") from None
    frame = frame.rename(dict(zip(frame.columns, names, strict=True)))
    may_be_padded = chunk.translate(None, _NO_PADDING)
    return frame.with_columns(pl.all().str.strip_chars().replace("", None)) if may_be_padded else frame


def _split(line: str, delimiter: str) -> list[str]:
    line = line[:65_536]
    if delimiter in (_GAP, _WIDE_GAP):
        return with_tabs(line, delimiter).split("\t")
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
