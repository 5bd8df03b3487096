"""A line that may be a step's, and the prefix that a launcher puts in front of it."""

import re
from dataclasses import dataclass

from ringprof_core.readers.steplog.fields import Shape
from ringprof_core.readers.steplog.stamps import Stamp
from ringprof_core.sources.text import LAUNCHER_PREFIX

LABEL = "line label"  # the name of the number in a launcher's prefix
# `step12: ` looks like a host's name, and the epoch of `[3][10/500]` like a rank.
_PREFIX = re.compile(rf"(?!\s*(?i:step|iter|epoch)\S*: |\s*\[\d+\]\[ *\d+/)(?:{LAUNCHER_PREFIX})")
_RANK_IN_PREFIX = re.compile(r"\[(?:rank|default|\d+,)?(\d{1,9})\]|(?:^|\s)(\d{1,9}): ")


@dataclass(slots=True)
class Line:
    """A line with a counter. `values` are by field name, with times in seconds where the line gives their unit."""

    number: int
    shape: Shape
    values: dict[str, float]
    out_of: dict[str, int]
    stamp: Stamp
    epoch: float | None  # as last announced on a line of its own
    more: tuple[Shape, ...] = ()  # the lines below it that belong to it


def without_prefix(text: str) -> tuple[str, int | None]:
    """The line without a launcher's prefix, and the number in that."""
    if not (prefix := _PREFIX.match(text)) or not prefix[0]:
        return text, None
    labels = _RANK_IN_PREFIX.findall(prefix[0])
    return text[prefix.end() :], int("".join(labels[-1])) if labels else None
