"""A line -> its named numbers. Lines that differ only in their numbers share a `Shape`, which is worked out once."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

from ringprof_core.readers.steplog.dialects import DIALECTS, Dialect
from ringprof_core.readers.steplog.meanings import may_count, meaning_of, unit_in_name, words_of
from ringprof_core.readers.steplog.numbers import numbers_in
from ringprof_core.text.units import UNITS

FRACTION = "n/N"  # the name of a bare 10/500

_TIME_UNIT = r"milliseconds?|seconds?|minutes?|hours?|msec|secs?|mins?|ms|us|µs|s|m|h"
_PER = r"\s?(?:/|per )\s?"
_UNIT = re.compile(
    rf"""(?P<prefix>[kKMBG](?![A-Za-z]))?\ ?(?P<unit>
        %(?:(?:\ \w+)?\ MFU(?!\s*[:=]))?
        | \[?(?P<time>{_TIME_UNIT})(?:{_PER}[a-z]+)?(?:\ (?:left|remaining)(?=[,.)\]]|\ ?\||$))?
        | [A-Za-z]*{_PER}(?:second|sec|s)(?:{_PER}(?i:gpu|device))?
        | (?:training\ )?(?P<counted>steps|step(?=\(s\))|iters|iterations|batches|updates)
        | (?<!\ )(?:(?:st|nd|rd|th)\ |-)?(?P<ordinal>step|iteration|iter|batch|epoch)
    )?(?!\w|/(?!$))""",
    re.VERBOSE,
)
_PREFIXES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9}
_IN_FULL = {"m": "minutes", "min": "minutes", "h": "hours"}  # in a name, they are mostly something else
_BEFORE_VALUE = re.compile(r"(?:tensor|np\.float\d+|array)\($|(?i:(?<=\bep)|(?<=\bit)|(?<=\biter)|(?<=\bno))\. ?$")
_AFTER_A_NAME = " \t:=[({<>\"'`*#~-\u2192\u3010\uff08"  # as in `step: {1}`, `step -> 1` and their full-width kin
_WRAPPED_SLASH = re.compile(r"\s*[\])}>]\s*/\s*[\[({<]\s*")  # {10}/{500}
_BETWEEN_FIELDS = re.compile(r"""[|,;\t{}\[\]:="'<>]|\s-+\s|\s\s|\.\s|^\s*\)|[^\x00-\x7fµ]""")
_SEVERAL_STEPS = re.compile(
    r"(?i)((train\w*[ _])?time ?(taken |spent )?(for|of|per|/) ?)?((the )?last )?(?<=[ /])# ?(steps|iter\w*s|batches)"
    r"( took)?[ :=]*"
)
_EVALUATES = r"\b(eval\w*|val|valid\w*|test\w*|dev|inference)\b"
_TRAINS = re.compile(r"loss|\b(lr|learning rate|acc\w*|reward|ppl|train\w*|grad\w*|epoch|nll)\b")


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    meaning: str | None
    slot: int  # which of the line's numbers it is
    scale: float = 1.0  # to seconds, or from thousands and millions
    has_unit: bool = False  # of time, or the percent sign
    out_of: int | None = None  # the slot of the 500 in 10/500
    has_mean: bool = False  # as in `Time 0.31 (0.35)`, which a meter of single steps prints
    is_of_several: bool = False  # as in `time for 10 steps: 5s` or `5s/10it`
    has_one_colon: bool = False  # 01:32, which may be minutes and seconds, or hours and minutes


@dataclass(frozen=True, eq=False)
class Shape:
    fields: tuple[Field, ...]
    dialect: Dialect | None
    mentions_training: bool
    mentions_evaluation: bool
    may_be_a_batch: bool  # it has a loss, and a word for a step or an epoch
    is_evaluation: bool  # its steps are those of an evaluation loop
    may_be_evaluation: bool  # it has an evaluation's figures, and none of the training's before them


def split(line: str) -> tuple[Shape, list[str]]:
    """The line's shape, and its numbers as text."""
    numbers, gaps, colons = numbers_in(line)
    return _shape(gaps, colons), numbers


@lru_cache(maxsize=4096)
def _shape(gaps: tuple[str, ...], colons: tuple[int | None, ...]) -> Shape:
    """`gaps` are the pieces of text around the numbers: each holds one number's unit and the next one's name."""
    template = "#".join(gaps)
    gaps = tuple("/" if _WRAPPED_SLASH.fullmatch(gap) else gap for gap in gaps)
    dialect = next((dialect for dialect in DIALECTS if re.search(dialect.mark, template)), None)
    fields: dict[str, Field] = {}
    before = gaps[0]
    for slot, (after, unit) in enumerate(zip(gaps[1:], _units(gaps[1:]), strict=True)):
        is_last = slot == len(gaps) - 2
        is_denominator = slot and re.fullmatch(r"\s*((ms|[smh])?/|of)\s*", gaps[slot])  # 10/500, 10 of 500, 5s/10 iters
        if not is_denominator:
            found = _field(slot, _label(before), unit, colons[slot] is not None, after, is_last, dialect)
            found = replace(found, has_one_colon=colons[slot] == 1)
            is_over_steps = not is_last and after.endswith("/") and re.match(r" ?(it|step|batch)", gaps[slot + 2])
            if found.has_unit and (is_over_steps or (slot and _times_several_steps(gaps[slot - 1], gaps[slot]))):
                found = replace(found, name="time of several steps", meaning="unclear_time")
                found = replace(found, is_of_several=True, has_mean=False)
            if found.meaning == "unnamed" and gaps[slot] == "][" and any(f.meaning == "epoch" for f in fields.values()):
                found = replace(found, name="[step]", meaning="step")  # Epoch: [3][50]
            if slot == 0 and found.meaning is None and not (unit and unit["unit"]) and may_count(found.name):
                found = replace(found, meaning="unnamed")
            if _is_a_mean(found, fields):
                found = replace(found, meaning=None)
            if found.name in fields:
                found = Field(f"{found.name} #{slot + 1}", _if_counter(found), slot, found.scale, False, found.out_of)
            fields[found.name] = found
        before = after[unit.end() if unit else 0 :]
    words = words_of(template)
    counters = [field.slot for field in fields.values() if field.meaning in ("step", "count", "global_step")]
    heading = words_of(" ".join(gaps[: counters[0] + 1])) if counters else ""
    return Shape(
        tuple(fields.values()),
        dialect,
        mentions_training=bool(dialect or _TRAINS.search(words)),
        mentions_evaluation=bool(re.search(_EVALUATES, words)),
        may_be_a_batch="loss" in words and bool(re.search(r"batch|step|iter|epoch", words)),
        is_evaluation=bool(re.search(_EVALUATES, " ".join(heading.split()[-3:]))) and "loss" not in heading,
        may_be_evaluation=bool(re.search(_EVALUATES, words.partition("loss")[0])) and not _also_trains(words, fields),
    )


def _also_trains(words: str, names: Iterable[str]) -> bool:
    """A logger that is called `training` does not show it."""
    has_both_losses = words.count("loss") == 2 and len(re.findall(rf"{_EVALUATES} loss", words)) == 1
    return has_both_losses or any("train" in name.lower() for name in names)


def _is_a_mean(found: Field, earlier: dict[str, Field]) -> bool:
    """The second figure of `Data 0.001s (0.002s)`, which would else pass for a time of its own."""
    last = next(reversed(earlier.values()), None)
    is_bare = found.name in UNITS
    return is_bare and last is not None and last.has_mean and last.has_unit and last.slot == found.slot - 1


def _times_several_steps(before_count: str, after_count: str) -> bool:
    """Whether the text around a number, up to a time, reads `time for # steps: ` or `last # iters took `."""
    lead = _BETWEEN_FIELDS.split(before_count)[-1]
    return bool(_SEVERAL_STEPS.fullmatch(f"{lead}#{after_count}".strip()))


def _if_counter(field: Field) -> str | None:
    """A name that comes twice in a line means nothing the second time, but for `[3/90][10/500]`."""
    return field.meaning if field.meaning == "count" else None


def _units(gaps: tuple[str, ...]) -> list[re.Match[str] | None]:
    """The unit at the start of each gap. Between two numbers, `tok/s` names the second unless that has a unit."""
    units: list[re.Match[str] | None] = []
    for after in reversed(gaps):
        match = _UNIT.match(after)
        if units and match and match["unit"] and after.startswith(" "):
            rest, next_has_one = after[match.end() :], units[-1] and "/" in (units[-1]["unit"] or "")
            if re.match(r"\s*[:=]", rest) or not (rest.strip() or next_has_one or match["unit"] == match["time"]):
                match = None
        units.append(match)
    return units[::-1]


def _label(before: str) -> str:
    text = _BEFORE_VALUE.sub("", before[-120:]).rstrip(_AFTER_A_NAME)
    return " ".join(_BETWEEN_FIELDS.split(text)[-1].split()[-5:]).lstrip("-*(/ ")


def _field(
    slot: int,
    label: str,
    unit: re.Match[str] | None,
    is_duration: bool,
    after: str,
    is_last: bool,
    dialect: Dialect | None,
) -> Field:
    unit_text = (unit["counted"] or unit["ordinal"] or unit["unit"] or "") if unit else ""
    time_unit = unit["time"] if unit else None
    is_fraction = after.strip() == "/" and not is_last
    name = label or unit_text or (FRACTION if is_fraction else f"number {slot + 1}")
    label_words = words_of(label)
    seconds = 1.0 if is_duration else UNITS.get(time_unit, ("s", 60.0))[1] if time_unit else unit_in_name(label_words)
    unit_words = _IN_FULL.get(unit_text, unit_text)
    meaning = meaning_of(words_of(f"{label} {unit_words}"), seconds is not None, is_fraction)
    if not (label or unit_text or meaning):
        meaning = "unnamed"
    if dialect:
        meaning = dialect.meanings.get(label_words or words_of(unit_text) or name, meaning)
    is_percent = unit_text.startswith("%")
    scale = (0.01 if is_percent else seconds or 1.0) * _PREFIXES.get(unit["prefix"] if unit else "", 1.0)
    has_mean = not is_last and after[unit.end() if unit else 0 :].strip() in ("(", "/")
    out_of = slot + 1 if is_fraction or (after.strip() == "of" and not is_last) else None
    return Field(name, meaning, slot, scale, is_percent or bool(seconds), out_of, has_mean)
