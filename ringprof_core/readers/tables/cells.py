"""A table's cells as numbers, in whichever way its author writes them."""

import re
import unicodedata
from contextlib import suppress
from functools import cached_property

import polars as pl

from ringprof_core.errors import InputError
from ringprof_core.model.run import Note
from ringprof_core.readers.tables.units import durations, is_duration, suffix_unit, with_units
from ringprof_core.sources import File
from ringprof_core.text.units import listed

_MISSING = ["", "-", "–", "—", "n/a", "na", "#n/a", "nan", "null", "none", "oom", "?", "\\n"]
_CELL = r"^(?P<digits>[-+]?[\d.,]*\d[.,]?(?:e[-+]?\d+)?)(?P<suffix>[a-zµμ%/]*)$"
_PRODUCT = r"^\d+[x×]\d+$"
COUNTED_GPUS = r"^(\d{1,7}) ?[x×] ?[A-Za-z]|^(\d{1,3}) [A-Za-z]+ ?\d"  # 4x A100, 8 H100
_SAMPLED = 1000  # rows that are looked at to tell what a column holds
#: Those that polars does not infer. It takes the year or the day to come first.
_DATE_FORMATS = [
    f"{day} {time}" for day in ("%m/%d/%Y", "%b %d %Y", "%d %b %Y") for time in ("%H:%M:%S%.f", "%I:%M:%S%.f %p")
]
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}(%s\d{3})+$"


class Cells:
    def __init__(
        self, frame: pl.DataFrame, file: File, first_line: int | None, delimiter: str, fewest_cells: int = 2
    ) -> None:
        """A table that was typed on its side has no `first_line`. A row with fewer cells is taken for a remark."""
        self.file, self.delimiter, self._has_lines = file, delimiter, first_line is not None
        frame = frame.select(name for name, dtype in frame.schema.items() if not dtype.is_nested())
        frame = frame.with_columns(pl.selectors.categorical().cast(pl.String), pl.selectors.enum().cast(pl.String))
        texts = [name for name, dtype in frame.schema.items() if dtype == pl.String]
        keep = frame.select(pl.sum_horizontal(pl.all().is_not_null()) >= min(frame.width, fewest_cells)).to_series()
        empty = [name for name in frame.columns if not frame[name].count()]
        if empty and frame.columns[0] not in empty and not keep.any():
            raise InputError(f"{file.name} has rows, but nothing under {listed(empty, 6)}. Check what wrote it.")
        if texts:  # repeated headers, comments and a Markdown table's rule
            is_header = pl.sum_horizontal(pl.col(name).eq_missing(name) for name in texts) > 1
            is_rule = pl.sum_horizontal(pl.col(name).str.contains(r"^:?-{2,}:?$") for name in texts) > 1
            is_comment = pl.col(texts[0]).str.contains("^(#|```)").fill_null(False)
            keep &= frame.select(~is_header & ~is_rule & ~is_comment).to_series()
        self.frame, self.lines = frame if keep.all() else frame.filter(keep), keep.arg_true() + (first_line or 1)
        if self.frame.height > 1 and _is_total(self.frame):
            self.note("The last row is a total and was left out.", self.lines[-1])
            self.frame, self.lines = self.frame[:-1], self.lines[:-1]
        if not self.frame.height:
            raise InputError(f"{file.name} is a table without rows. Add the figures under its header.")

    def text(self, name: str) -> pl.Series:
        column = self.frame[name]
        return column.dt.to_string() if column.dtype == pl.Duration else column.cast(pl.String, strict=False)

    def labels(self, name: str, slips_only: bool) -> pl.Series:
        """Spellings that differ only in case, width or a full stop become the commonest one.

        With `slips_only`, a spelling that is used often stands, since it may be meant.
        """
        texts, usual, slips = self.text(name), dict[str, tuple[str, int]](), {}
        counts = texts.drop_nulls().rename("text").value_counts().sort("count", "text", descending=[True, False])
        for text, count in counts.rows():
            first, most = usual.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), (text, count))
            if first != text and (4 * count <= most or not slips_only):
                slips[text] = first
        return texts.replace(slips) if slips else texts

    def is_numeric(self, name: str) -> bool:
        dtype = self.frame[name].dtype
        if dtype != pl.String:
            return dtype.is_numeric() or dtype == pl.Duration
        cells = self._tidied(name, _SAMPLED).drop_nulls()
        return len(cells) > 0 and (cells.str.contains(_CELL) | is_duration(cells)).sum() >= 0.5 * len(cells)

    def unit_of(self, name: str) -> str | None:
        """The base unit that the cells themselves state, if any does. Steps a second count as a time."""
        if self.frame[name].dtype != pl.String:
            return "s" if self.frame[name].dtype == pl.Duration else None
        cells = self._tidied(name, _SAMPLED).drop_nulls()
        suffixes = cells.str.extract(_CELL, 2).drop_nulls().unique(maintain_order=True)
        units = [unit[0] for suffix in suffixes if (unit := suffix_unit(suffix)) and unit[0]]
        return "s" if "1/s" in units or is_duration(cells).any() else next(iter(units), None)

    def moments(self, name: str) -> pl.Series | None:
        """Seconds since 1970, if the column holds dates with times."""
        column = self.frame[name]
        if column.dtype == pl.String and column.head(_SAMPLED).str.contains(r"\d{4}\b.*\d:\d\d").any():
            column = _dates(column.str.replace(r"(:\d\d),", "$1.").str.replace_all(",", ""))
        return column.dt.epoch("us") / 1e6 if column.dtype == pl.Datetime else None

    def numbers(
        self, name: str, factor: float = 1.0, is_time: bool = False, thousand: int = 1000, is_rate: bool = False
    ) -> pl.Series:
        """`factor` is the header's unit; a unit in the cell itself replaces it. `thousand` is what a `k` is."""
        column = self.frame[name]
        if column.dtype == pl.Duration:
            return column.dt.total_nanoseconds() / 1e9
        self._refuse_doubtful_thousands(name, is_rate)
        if column.dtype.is_numeric() or (
            column.dtype == pl.String and (self.delimiter == "," or not self._decimal_comma)
        ):
            plain = column.cast(pl.Float64, strict=False)
            if plain.null_count() == column.null_count():
                return self._without_cut_end(name, plain * factor)
        cells = self._tidied(name)
        digits, suffix = cells.str.extract_groups(_CELL).struct.unnest()
        digits = self._with_decimal_point(digits, is_rate)
        numbers = with_units(digits.cast(pl.Float64, strict=False), suffix, factor, is_time, thousand)
        if is_duration(cells).any():
            numbers = numbers.fill_null(self._durations(name, cells))
        for row in (numbers.is_null() & cells.is_not_null()).arg_true().head(10):
            self.note(f"Expected a number under {name}, found {column[row]!s:.40}. It was left out.", self.lines[row])
        return self._without_cut_end(name, numbers)

    def _with_decimal_point(self, digits: pl.Series, is_rate: bool) -> pl.Series:
        """Without the marks between thousands."""
        has_comma = digits.str.contains(",").fill_null(False)
        if self._decimal_comma:
            is_grouped = has_comma | digits.str.contains(_THOUSANDS % r"\.").fill_null(False)
            return digits.str.replace_all(r"\.", "").zip_with(is_grouped, digits).str.replace_all(",", ".")
        if self._decimal_comma is None and has_comma.any() and not (is_rate and _is_in_thousands(digits)):
            doubt = f"the comma in {digits.filter(has_comma)[0]} could mark decimals or thousands"
            raise self._error(has_comma, f"{doubt}. Write it with a decimal point or none.")
        return digits.str.replace_all(",", "")

    def _refuse_doubtful_thousands(self, name: str, is_rate: bool) -> None:
        """Where commas may be decimal, `1.000` above `520` is likely a thousand, but may be one."""
        if self.delimiter != ";":
            return
        cells = self.text(name).head(_SAMPLED)
        marked, is_short = cells.str.contains(r"^[1-9]\d{0,2}[.,]\d{3}$"), cells.str.contains(r"^\d{3}$")
        others = (self.text(other).head(_SAMPLED) for other in self.frame.columns if other != name)
        may_be_thousands = is_short.any() or (is_rate and _is_in_thousands(cells))
        is_doubtful = marked.any() and (marked | is_short).all() and may_be_thousands
        if is_doubtful and not any(column.str.contains(r"\d[.,]\d").any() for column in others):
            doubt = f"the mark in {cells.filter(marked)[0]} could be for decimals or thousands"
            raise self._error(marked, f"{doubt}. Write the number without it.")

    def _error(self, rows: pl.Series, cause: str) -> InputError:
        return InputError(f"{self.file.name}{f', line {self.lines.filter(rows)[0]}' * self._has_lines}: {cause}")

    def _durations(self, name: str, cells: pl.Series) -> pl.Series:
        """`12:30` is minutes and seconds, unless the header says hours."""
        seconds, has_two_parts = durations(cells), cells.str.contains(r"^\d+:\d\d$").fill_null(False)
        if re.search(r"(?i)h:mm(?!:)|hours?\b|[(\[]h[)\]]", name):
            return (seconds * 60).zip_with(has_two_parts, seconds)
        if has_two_parts.sum() == cells.count() and not re.search(r"(?i)m:ss|min", name):
            self.note(f"{name} is taken for minutes and seconds. Write `{name} (h:mm)` if it is hours and minutes.")
        return seconds

    def note(self, text: str, line: int | None = None) -> None:
        """A column may be read more than once."""
        if (note := Note(text, self.file.name, line if self._has_lines else None)) not in self.file.notes:
            self.file.notes.append(note)

    def whole_numbers(self, name: str) -> pl.Series:
        """Also from labels, and from products such as `2 x 8`."""
        if self.frame[name].dtype == pl.String and self._tidied(name, _SAMPLED).str.contains(_PRODUCT).any():
            first, second = self._tidied(name).str.extract_groups(r"^(\d{1,7})(?:[x×](\d{1,7}))?$").struct.unnest()
            return first.cast(pl.Int64) * second.cast(pl.Int64).fill_null(1)
        numbers = self._labelled(name) if self.frame[name].dtype == pl.String else None
        numbers = self.numbers(name) if numbers is None else numbers
        if (wrong := (numbers < 0) | (numbers != numbers.floor()) | numbers.is_infinite()).any():
            raise self._error(wrong, f"expected a whole number under {name}, found {numbers.filter(wrong)[0]}.")
        return numbers.fill_nan(None).clip(upper_bound=1e18).cast(pl.Int64)

    def _labelled(self, name: str) -> pl.Series | None:
        """The numbers in labels such as `rank 3` or `4x A100`, if all cells are of one such kind."""
        for pattern, form in ((r"^[A-Za-z][A-Za-z_ :#-]*\d+$", r"(\d+)$"), (COUNTED_GPUS, r"^(\d+)")):
            if self.text(name).drop_nulls().head(_SAMPLED).str.contains(pattern).all():
                return self.text(name).str.extract(form).cast(pl.Float64)
        return None

    def _tidied(self, name: str, rows: int | None = None) -> pl.Series:
        cells = (
            self.text(name)[:rows]
            .str.normalize("NFKC")
            .str.to_lowercase()
            .str.replace_all(" per ", "/")
            .str.replace_all(r"[\s'’\"=`~≈]|^\*+|\*+$|(±|\+/-).*", "")
            .str.replace("*", "x", literal=True)
            .str.replace("−", "-")
        )
        return cells.replace(dict.fromkeys(_MISSING))

    @cached_property
    def _decimal_comma(self) -> bool | None:
        """Decided for the whole table by any cell that can be read in one way only."""
        names = [name for name, dtype in self.frame.schema.items() if dtype == pl.String]
        digits = pl.concat([pl.Series([""]), *(self._tidied(name, 5000).str.extract(_CELL) for name in names)])
        ends_comma = digits.str.contains(r",\d*(e.*)?$") & ~digits.str.contains(_THOUSANDS % ",")
        ends_point = digits.str.contains(r"\.\d*(e.*)?$") & ~digits.str.contains(_THOUSANDS % r"\.")
        if ends_comma.any():
            return True
        if ends_point.any() or digits.str.contains(r",\d{3},").any():
            return False
        return True if self.delimiter == ";" and digits.str.contains(",").any() else None

    def _without_cut_end(self, name: str, numbers: pl.Series) -> pl.Series:
        """A last number with no line end after it is not trusted if it is shorter than the column's fixed format."""
        if not self.file.ends_mid_line or name != self.frame.columns[-1] or len(numbers) < 4:
            return numbers
        decimals = self.text(name).tail(50).str.extract(r"[.,](\d+)$").str.len_chars().fill_null(0)
        if decimals[:-1].n_unique() == 1 and decimals[-1] < decimals[0]:
            self.note(f"The file ends inside a number ({self.frame[name][-1]}), which was left out.", self.lines[-1])
            return numbers.scatter(len(numbers) - 1, None)
        if decimals[:-1].n_unique() > 1 and len(numbers) > 50:
            self.note("The file has no final line end. If it was cut off, its last number is wrong.", self.lines[-1])
        return numbers


def _dates(texts: pl.Series) -> pl.Series:
    """In the format that reads the most. Of 01/02 and 02/02, the reading that puts them a day apart, not a month."""
    readings = []
    for format in (None, *_DATE_FORMATS) if texts.str.contains(r"^\d{4}").not_().any() else (None,):
        with suppress(pl.exceptions.PolarsError):
            readings.append(texts.str.to_datetime(format, time_zone="UTC", strict=False))
    readings = [dates for dates in readings if dates.count()]
    return min(readings, key=lambda dates: (dates.null_count(), dates.dt.epoch().diff().abs().sum()), default=texts)


def _is_in_thousands(rates: pl.Series) -> bool:
    """People round a rate to thousands, but measured ones do not keep ending in three decimal zeros."""
    return rates.count() > 1 and 0 < rates.str.contains(",").sum() <= 2 * rates.str.ends_with(",000").sum()


def _is_total(frame: pl.DataFrame) -> bool:
    """Under a column of metrics, `total` is a metric."""
    column = frame.to_series(0)
    is_named_so = re.fullmatch(r"(grand )?(totals?|sum|average|mean|avg):?", str(column[-1]).lower())
    return bool(is_named_so) and (column == column[-1]).sum() == 1 and not re.match("metric|timer", column.name.lower())
