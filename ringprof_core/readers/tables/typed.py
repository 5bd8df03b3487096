"""What people type in place of a table: columns lined up with spaces, a table on its side, or `8 gpus: 1.92s`."""

import re
from typing import NamedTuple

from ringprof_core.readers.tables.headers import are_key_headers
from ringprof_core.readers.tables.units import LARGER_PART, suffix_unit

LONGEST = 2**14  # nobody types more
NUMERIC = re.compile(
    rf"(?i)[*`~]*[-+]?({LARGER_PART}){{0,3}}"
    r"[\d.,:' \xa0\u202f]*\d[\d.,]*(e[-+]?\d+)?\s*[%a-zµ]{0,7}(/[a-z]{1,7}){0,2}( ?±.*)?[*`]*"
)
_SIZE_AND_FIGURE = re.compile(
    r"(?i)[\s*•-]*(?:(?:on|with) )?"
    r"(?:(?P<count>\d{1,7}) ?[x×-]? ?(?P<of>gpu|node)s?|(?P<of_>gpu|node)s[ :=]+(?P<count_>\d{1,7}))\b"
    r"[\s:=,|>→-]*(?P<name>[a-z][^\d:=]{0,40}?)?[\s:=]*"
    rf"(?P<figure>~?(?:{LARGER_PART})*\d(?:[\d.,:]*\d)? ?[a-zµ/ ]{{0,20}}?)[\s.,;]*"
)
_OTHER_SIZES = r"(?i)\d+ nodes? \((\d+) gpus?\)|(?<![\w.])(\d+) ?[x×] ?[a-z]{1,4} ?\d{1,4}\w*"  # as in 8xH100


def with_tabs(text: str, gap: str) -> str:
    """A unit stays with its number, as in `700 ms`, and with its name, as in `time (s)`. `1m 32s` stays whole."""
    text = re.sub(r"\b(\d+ ?h) (?=\d+ ?m(in)?\b)|\b(\d+ ?m(?:in)?) (?=[\d.]+ ?s(ec)?\b)", r"\1\3", text)
    text = re.sub(r"(?<=\d) ([A-Za-zµ%/]+)(?!\S)", lambda unit: unit[1 if suffix_unit(unit[1].lower()) else 0], text)
    return re.sub(rf"(?:{gap}|\t)[ \t]*+(?![(\[])", "\t", re.sub(r"(?m)^[ \t]+|(?<=\S)[ \t]+$", "", text))


class Retyped(NamedTuple):
    text: str  # an upright table with tabs
    added_lines: int | None  # above those that were typed. None where its rows were typed as columns.


def retyped(text: str) -> Retyped | None:
    """If it is one of these forms. A title may stand above it."""
    lines = [line for line in text.split("\n") if re.search(r"\d", line)] if len(text) < LONGEST else []
    if not lines:
        return None
    forms = (
        (_from_sentences(text.split("\n"), len(lines)), 1),
        (_from_its_side(lines) or _from_its_side(lines[1:]), None),
        (_from_spaced_commas(text), len(text.lstrip().split("\n")) - len(text.split("\n"))),
    )
    return next((Retyped("".join("\t".join(row) + "\n" for row in rows), added) for rows, added in forms if rows), None)


def _from_sentences(lines: list[str], with_numbers: int) -> list[list[str]] | None:
    """A row for each line, so that the lines keep their numbers."""
    lines = [re.sub(_OTHER_SIZES, lambda size: f"{size[1] or size[2]} gpus", line[:100]) for line in lines]
    matches = [_SIZE_AND_FIGURE.fullmatch(line) if len(line) < 100 else None for line in lines]
    found = list(filter(None, matches))
    kinds = {((match["of"] or match["of_"]).lower(), (match["name"] or "figure").lower()) for match in found}
    if len(kinds) != 1 or len(found) < max(with_numbers - 1, min(with_numbers, 2)):
        return None
    [(counted, name)] = kinds
    rows = ([match["count"] or match["count_"], match["figure"]] if match else [] for match in matches)
    return [[f"{counted}s", name], *rows]


def _from_spaced_commas(text: str) -> list[list[str]] | None:
    """In `8, 273,000`, only the comma with a space after it parts cells."""
    names, *rows = (line.split(", ") for line in text.strip().split("\n"))
    is_even = len(names) > 1 and all(len(row) == len(names) for row in rows) and "," not in "".join(names)
    return [names, *rows] if is_even and re.search(r"\d,\d", text) and not re.search(r'["\t;|]', text) else None


def _from_its_side(lines: list[str]) -> list[list[str]] | None:
    """Each line is a name and as many numbers as the others have."""
    for delimiter in "\t;|, " if 2 <= len(lines) <= 40 else "":
        rows = []
        for line in lines:
            name, figures = re.fullmatch(r"[\s|]*(.*?)(?:[\s:=|;,]+(~?\d.*?))?[\s|]*", line[:1000]).groups("")  # type: ignore[union-attr]
            cells = with_tabs(figures, " ").split("\t") if delimiter == " " else figures.split(delimiter)
            rows.append([name.strip("*"), *(cell.strip() for cell in cells)])
        names, width = [row[0] for row in rows], len(rows[0])
        is_even = width > 2 and all(len(row) == width and all(map(NUMERIC.fullmatch, row[1:])) for row in rows)
        are_names = len(set(names)) == len(names) and not any(map(NUMERIC.fullmatch, names))
        if is_even and are_names and are_key_headers(names):
            return [list(row) for row in zip(*rows, strict=True)]
    return None
