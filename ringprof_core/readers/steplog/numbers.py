"""The numbers in a line, durations such as `0:01:52` and `1m 52s` among them, and the text around them."""

import re
from functools import lru_cache

_ON_A_CLOCK = r"(?:\d{1,4} days?, )?\d{1,4}:(?:\d\d?:\d\d?|\d\d)(?:\.\d+)?(?!\d)"
_IN_WORDS = (
    r"(?:\d{1,4}(?:\.0+)?(?:[dhm][ :]?| ?(?:days?|hours?|hrs?|minutes?|mins?),? ?)){1,3}"
    r"\d{1,2}(?:\.\d+)?(?:[ms]| ?(?:min(?:ute)?|sec(?:ond)?)s?)\b(?!/[a-z])|\d\d?s\d{1,3}ms"
)
_DECIMAL_COMMA = r"(?:0,\d+|\d+,(?:\d\d?|\d{4,}))(?= ?m?s\b)"
_NUMBER = rf"{_DECIMAL_COMMA}|[1-9]\d{{0,2}}(?:,\d{{3}})+(?!\d)(?:\.\d+)?|-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|nan\b|inf\b"
_VALUE = re.compile(rf"(?=[-\dni])(?<![\w.])(?:({_ON_A_CLOCK}|{_IN_WORDS})|({_NUMBER}))")
_GLUED = re.compile(  # step12, and the E3 and B40/200 of `[E3 B40/200]`
    r"(?i)(?<=[a-z])(?=\d)(?:(?<=\b[bs])(?=\d+/\d)|(?<=\be)(?=\d{1,3}[ /|\]])|(?=\d+\b)(?:"
    + "|".join(rf"(?<=(?<![a-z/_-]){word})" for word in ("step", "iter", "it", "batch", "epoch", "ep", "rank", "gpu"))
    + "))"
)
_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3}


def numbers_in(line: str) -> tuple[list[str], tuple[str, ...], tuple[int | None, ...]]:
    """The numbers, the text around them, and the count of colons in each duration, or None for any other number."""
    pieces = _VALUE.split(_GLUED.sub(" ", line))
    durations = pieces[1::3]
    numbers = [duration or number for duration, number in zip(durations, pieces[2::3], strict=True)]
    return numbers, tuple(pieces[::3]), tuple([duration.count(":") if duration else None for duration in durations])


def value_of(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return _spelled_out(text)


@lru_cache(maxsize=1024)  # a bar shows each second many times
def _spelled_out(text: str) -> float:
    if text[-1].isalpha():
        return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(r"([\d.]+) ?(ms|[dhms])", text))
    if ":" in text:
        days, _, clock = text.rpartition(", ")
        seconds = sum(float(part) * 60**place for place, part in enumerate(reversed(clock.split(":"))))
        return float(seconds + 86_400 * int(days.split()[0] if days else 0))
    is_thousands = re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text)
    return float(text.replace(",", "" if is_thousands else "."))
