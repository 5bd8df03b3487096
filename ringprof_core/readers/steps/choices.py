"""The user's word on which key is what, and the question that asks for it."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ringprof_core.errors import AmbiguousColumns, InputError
from ringprof_core.readers.steps.table import Key, Table
from ringprof_core.readers.steps.vocabulary import COUNTERS, PARTS, TIMES, may_be_a_time
from ringprof_core.text.units import listed, to_base

_CHOICES = ("time", "interval", "clock", "iteration", "rank", "iterations_per_s", "throughput", "tokens_per_s")


class Unclear(Exception):
    """There is a time, but only the user can say what it means."""


@dataclass(frozen=True)
class Choices:
    meanings: dict[str, str]  # by key
    unit: float | None  # in seconds, for a time that states none

    def applied(self, key: Key, scale: float = 1.0) -> tuple[Key, float]:
        """With the factor that leads to its base unit."""
        key = replace(key, meaning=self.meanings[key.name], is_chosen=True) if key.name in self.meanings else key
        is_a_time = key.meaning in (*TIMES, *PARTS) and key.meaning != "iterations_per_s"
        if self.unit and is_a_time and not key.has_unit and (key.is_chosen or key.meaning != "clock"):
            return replace(key, has_unit=True, is_fine=self.unit < 1), scale * self.unit
        return key, scale


def choices_of(columns: Mapping[str, str]) -> Choices:
    meanings, unit = {}, columns.get("time_unit") or columns.get("clock_unit")
    for meaning, name in columns.items():
        if meaning in (*_CHOICES, "step"):
            meanings[name] = "global_step" if meaning in ("step", "iteration") else meaning
            if (with_unit := re.fullmatch(r"(.+?) ?\((\w+)\)", name)) and to_base(with_unit[2])[0] == "s":
                meanings[with_unit[1]], unit = meanings[name], unit or with_unit[2]
    return Choices(meanings, seconds_in_unit(unit))


def seconds_in_unit(unit: str | None) -> float | None:
    if unit and to_base(unit)[0] != "s":
        raise InputError(f"The unit of a time is ns, us, ms, s, min or h, not {unit[:40]!r}.")
    return to_base(unit)[1] if unit else None


def question(file: str, cause: str, table: Table, meanings: tuple[str, ...] = _CHOICES) -> AmbiguousColumns:
    """With an example that can be typed as it stands."""
    names = list(table.keys)
    others = [name for name in names if table.keys[name].meaning not in COUNTERS and may_be_a_time(name)]
    example = shlex.quote((table.named(*TIMES)[:1] or others or ["NAME"])[-1])
    return AmbiguousColumns(
        f"{file}: {cause}. It has {listed(names, 20)}. Say which is which: in the app, or as with --column "
        f"time={example} (one step), interval={example} (since the record before) or clock={example} (a running "
        "total); add --column time_unit=ms where it gives no unit.",
        tuple(names),
        meanings,
    )
