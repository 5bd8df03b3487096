"""Units as logs spell them, and figures as people read them."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

_SECONDS = {
    1.0: "s sec secs second seconds",
    1e-3: "ms msec msecs millis millisecond milliseconds",
    1e-6: "us µs μs usec microsecond microseconds",
    1e-9: "ns nanosecond nanoseconds",
    60.0: "min mins minute minutes",
    3600.0: "h hr hrs hour hours",
    86_400.0: "day days",
}
_BYTES = {1.0: "b byte bytes", 2.0**10: "kb kib", 2.0**20: "mb mib", 2.0**30: "gb gib", 2.0**40: "tb tib"}

#: Lower-case spelling -> (base unit, factor).
UNITS = {
    spelling: (base, factor)
    for base, table in (("s", _SECONDS), ("B", _BYTES))
    for factor, spellings in table.items()
    for spelling in spellings.split()
}
UNKNOWN = "not in this log"

#: A multiplier's lower-case spelling -> its power of a thousand.
MULTIPLIERS = {
    spelling: power
    for power, spellings in enumerate(("k thousand", "m mn million", "b g bn billion", "t trillion"), start=1)
    for spelling in spellings.split()
}


def typed_number(text: str, thousand: int = 1000) -> float:
    """A number as people type it: `14.8B`, `14,8 billion`, `14,768,307,200`, `1.48e10`. Raises `ValueError`.

    `thousand` is what `k` stands for: a sequence of 32k holds 32 x 1,024 tokens.
    """
    tidy = re.sub(r"(?<=\d)[\s_'’](?=\d{3}(?!\d))", "", unicodedata.normalize("NFKC", text).strip().lower())
    match = re.fullmatch(r"([-+]?[\d.,]+)(e[-+]?\d{1,3})?\s*([a-z]*)", tidy)
    if match is None or (match[3] and match[3] not in MULTIPLIERS):
        raise ValueError(f"{text!r} is not a number")
    digits = match[1]
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", digits):
        digits = digits.replace(",", "")
    elif re.fullmatch(r"[-+]?[1-9]\d{0,2}((\.\d{3}){2,}|(\.\d{3})+,\d+)", digits):
        digits = digits.replace(".", "")
    value = Decimal(str(float(digits.replace(",", ".") + (match[2] or ""))))  # so that 4.1M is a whole number
    return float(value * thousand ** MULTIPLIERS.get(match[3], 0))


def to_base(unit: str | None) -> tuple[str, float]:
    """The unit that the sample table uses for a logged one, and the factor that leads there."""
    logged = (unit or "").strip()
    return UNITS.get(logged.lower(), (logged, 1.0))


def display_unit(unit: str, typical: float) -> tuple[str, float]:
    """A unit in which `typical` reads well, and what to multiply base values by."""
    ladders = {
        "s": [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)],
        "B": [("GiB", 2.0**30), ("MiB", 2.0**20), ("KiB", 2.0**10), ("B", 1.0)],
    }
    ladder = ladders.get(unit)
    if ladder is None or not typical or not math.isfinite(typical):
        return unit, 1.0
    # Logs speak of 2,560 MiB, so MiB lasts until five digits.
    name, size = next(
        (rung for rung in ladder if abs(typical) >= rung[1] * (10 if rung[0] == "GiB" else 1)), ladder[-1]
    )
    return name, 1 / size


def number(value: float | None) -> str:
    """Three significant digits, without an exponent for everyday sizes."""
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return UNKNOWN
    name, factor = display_unit(unit, value)
    return f"{number(value * factor)} {name}".strip()


def seconds(value: float | None) -> str:
    return amount(value, "s")


def signed_seconds(value: float) -> str:
    return f"{'-' if round(value, 9) < 0 else '+'}{seconds(abs(round(value, 9)))}"


def gbps(bytes_per_s: float) -> str:
    return f"{number(bytes_per_s / 1e9)} GB/s"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return f"{share:.1%}" if round(abs(share), 3) < 0.1 else f"{share:.0%}"


def signed_percent(share: float) -> str:
    return f"{share:+z.1%}"


def count(number_of: int, noun: str) -> str:
    return f"{number_of:,} {noun}{'' if number_of == 1 else 's'}"


def listed(names: Sequence[object], most: int) -> str:
    """`a, b and 3 more`."""
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)


def rank_list(ranks: list[int] | tuple[int, ...]) -> str:
    """`rank 3`, `ranks 8 to 15`, `ranks 1, 4 and 9`."""
    if len(ranks) == 1:
        return f"rank {ranks[0]}"
    if len(ranks) > 2 and ranks[-1] - ranks[0] == len(ranks) - 1:
        return f"ranks {ranks[0]} to {ranks[-1]}"
    if len(ranks) > 8:
        return f"ranks {listed(ranks, 6)}"
    return f"ranks {', '.join(map(str, ranks[:-1]))} and {ranks[-1]}"


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]
