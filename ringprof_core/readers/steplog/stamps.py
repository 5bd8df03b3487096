"""The timestamp that a logger puts into a line."""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
# Without one of these in front of it, 0:10:00 is a duration.
_BEFORE_A_TIME = (
    r"(?<!\d)(?P<year>20\d\d)[-/.]?(?P<month>\d\d)[-/.]?(?P<day>\d\d)[ T_|,-]{1,3}",
    r"(?<![\d.])\d\d(?:[-/]\d\d(?:[-/]\d{2,4})?|\.\d\d\.\d{2,4})[ T_|,-]",
    rf"(?<!\d)\d\d?[-/ ]{_MONTH}[-/ ]\d{{2,4}}[ :]",
    rf"\b{_MONTH} +\d\d?,? (?:\d{{4}} )?",
    r"\b[IWEF]\d{4} ",  # glog
    r"^\W{0,3}(?:(?:INFO|DEBUG|WARNING|I)\W{1,8})?",
    r"\[",
)
_STAMP = re.compile(
    rf"(?:{'|'.join(_BEFORE_A_TIME)})(?P<hour>\d\d)(?(year)[-:]|:)(?P<minute>\d\d)(?(year)[-:]|:)(?P<second>\d\d)"
    r"(?:[.,:](?P<fraction>\d{1,9}))?(?:Z|[-+]\d\d:?\d\d| (?P<half>[AP])M\b)?"
)
_HAS_A_TIME = re.compile(r"\d\d[-:]\d\d[-:]\d\d")  # much quicker to rule out
# Only a date tells 01:32 from minutes and seconds. `03/07` is not enough, since it may be a count.
_BEFORE_A_MINUTE = (
    r"(?<!\d)(?P<year>20\d\d)[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)[ T_,-]{1,3}",
    r"(?<![\d.])\d\d?[-/.]\d\d?[-/.](?:20)?\d\d,? ",
    r"(?<![\d.-])(?:0\d|1[012])-[0-3]\d ",
    rf"(?<!\d)\d\d?[-/ ]{_MONTH}[-/ ]\d{{2,4}},? ",
    rf"\b{_MONTH} +\d\d?,? (?:\d{{4}},? )?",
)
_TO_THE_MINUTE = re.compile(
    rf"(?:{'|'.join(_BEFORE_A_MINUTE)})(?P<hour>[012]?\d):(?P<minute>[0-5]\d)(?![:.]?\d)(?: ?(?P<half>[AP])M\b)?"
)
_HAS_A_MINUTE = re.compile(r":\d\d(?!\d)")
_UNIX_TIME = re.compile(r"\[?(1[4-9]\d{8}(?:\.\d+)?)\b")
_FORECAST = re.compile(r"(?i)\b(eta|etc|(estimated|expected|finish|ends?|completion|done)[ a-z_]*)\W*$")
_AROUND = 40  # characters that hold a time's date, fraction and zone
_EPOCH_ZERO = datetime(1970, 1, 1)


class Stamp(NamedTuple):
    seconds: float | None = None
    moment: datetime | None = None  # where it has a full date
    has_seconds: bool = True


def without_stamp(line: str) -> tuple[str, Stamp]:
    match = _near(_HAS_A_TIME, _STAMP, line) or _near(_HAS_A_MINUTE, _TO_THE_MINUTE, line)
    if not match:
        unix = _UNIX_TIME.match(line)
        return (line[unix.end() :], Stamp(float(unix[1]))) if unix else (line, Stamp())
    is_forecast = _FORECAST.search(line, max(match.start() - _AROUND, 0), match.start())
    return f"{line[: match.start()]} | {line[match.end() :]}", Stamp() if is_forecast else _stamp(match)


def _near(hint: re.Pattern[str], stamp: re.Pattern[str], line: str) -> re.Match[str] | None:
    time = hint.search(line)
    return stamp.search(line, max(time.start() - _AROUND, 0), time.end() + _AROUND) if time else None


def _stamp(match: re.Match[str]) -> Stamp:
    has_seconds = match.re is _STAMP
    hour, minute = int(match["hour"]), int(match["minute"])
    hour = hour % 12 + 12 * (match["half"] == "P") if match["half"] else hour
    second, fraction = (int(match["second"]), float(f"0.{match['fraction'] or 0}")) if has_seconds else (0, 0.0)
    if not match["year"]:
        return Stamp(3600 * hour + 60 * minute + second + fraction, None, has_seconds)
    with suppress(ValueError):
        date = int(match["year"]), int(match["month"]), int(match["day"])
        moment = datetime(*date, hour, minute, second, int(fraction * 1e6))
        return Stamp((moment - _EPOCH_ZERO).total_seconds(), moment, has_seconds)
    return Stamp()
