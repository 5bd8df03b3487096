"""The drawings of progress bars in a line, and what each says that it counts."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TypedDict

from ringprof_core.readers.steplog.numbers import value_of
from ringprof_core.text.units import typed_number

_TQDM = re.compile(
    r"(?<![\d.])(?P<count>\d{1,9})(?:/(?P<total>\d{1,9})|it) \[(?P<elapsed>\d{1,4}(?::\d\d){1,2})(?:<[^,\]]{0,30})?"
    r"(?:, *(?P<rate>\d{1,9}(?:\.\d+)?|\?)(?P<unit> ?[A-Za-z]+ ?/ ?[A-Za-z]+))?(?P<postfix>[^\]]*)\]"
)
# tqdm-loggable, which JAX trainers use, writes a bar as a log line and rounds its count to three digits.
_LOGGED = re.compile(
    r"Progress on(?P<title>[^:]*): (?P<count>[\d.]{1,9}[kM]?)it/(?P<total>[\d.]{1,9}[kM]?)it rate:\S+ "
    r"remaining:\S+ elapsed:(?P<elapsed>\d{1,4}(?::\d\d){1,2}).*"
)
# Ultralytics draws its own, as in `40% ━━━━╸─── 2/5 6.3s/it 12.0s<19.0s`. Its rate is smoothed from zero, so too slow.
_ULTRALYTICS = re.compile(
    r"% \S{1,40} (?P<count>\d{1,9})/(?P<total>\d{1,9}) (?:[\d.]{1,9}(?:s/it|[KMG]?it/s))? "
    r"(?:(?P<seconds>\d\d?\.\d)s|(?P<elapsed>\d{1,4}(?::\d\d){1,2}))(?:<\S{1,12})?"
)
_STEP_UNIT = re.compile(r"(?i)(s/)?(it|iters?|iterations?|steps?|batch|batches|updates?|epochs?)(/s)?")
_SAMPLE_UNIT = re.compile(r"(?i)im(g|age)|sample|example|\bex\b|seq|sent|tok|frame")
# `Epoch:  40` or `Epochs progress:  40`, up to the percent sign; not `Epoch 3:  40`
_OF_EPOCHS = re.compile(r"(?i)\bepochs?( loop| progress)?\W*:\s+\d+$")
_EPOCH = re.compile(r"(?i)\bepoch\W{0,3}(\d{1,9})(?![\d%.])")
_EVALUATES = re.compile(r"(?i)eval|\bval\b|valid|\btest|sanity|predict|infer|mAP50")
_OTHER_WORK = re.compile(
    r"(?i)load|fetch|\bmap\b|filter|tokeniz|generat|extract|sampling|writ|sav(e|ing)|resolv|"
    r"process(?!\w* (epoch|batch))|pars|convert|captur|scan|cach|encod|embed|build|comput|read"
)
_SAYS_STEPS = re.compile(r"(?i)step|iter|batch|update|epoch\W{0,3}\d+\W")
_DIGITS = re.compile(r"\d+")
_LONGEST_TITLE = 100
_TRAINING = re.compile(r"(?i)train|loss|epoch|\bsteps?\b|\dG +\d")  # YOLO shows its memory and losses without names


@dataclass(frozen=True, slots=True)
class Bar:
    """One drawing of a bar."""

    line: int
    count: int
    total: int | None
    elapsed: float
    shown_s: float | None  # seconds a step, as tqdm smooths them
    says_training: bool
    counts_epochs: bool = False
    batch: int = 0  # the samples in a step, where the log's own bar counted those
    counts_samples: bool = False
    says_steps: bool = False
    epoch: int | None = None  # as its title or its figures name it


@dataclass(frozen=True, slots=True)
class Drawing:
    """Where a line shows a bar. `bar` is None if it counts no training steps."""

    bar: Bar | None
    title: str
    postfix: str
    end: int


def drawings(text: str, line: int) -> Iterator[Drawing]:
    start = 0
    for match in _TQDM.finditer(text) if " [" in text else ():
        title = text[start : match.start()]
        yield Drawing(_bar_of(match, title, line), title, match["postfix"], start := match.end())
    if "% " in text and (own := _ULTRALYTICS.search(text)):
        title = text[: own.start()][-_LONGEST_TITLE:]
        yield Drawing(_ultralytics_bar(own, title, line), title, "", own.end())
    if "Progress on" in text and (logged := _LOGGED.search(text)):
        with suppress(ValueError):
            count, total = (round(typed_number(logged[name])) for name in ("count", "total"))
            bar = Bar(
                line,
                count,
                total,
                value_of(logged["elapsed"]),
                None,
                bool(_TRAINING.search(logged[0])),
                says_steps=True,
            )
            yield Drawing(None if _names_other_work(logged["title"], "") else bar, logged["title"], "", logged.end())


def _bar_of(match: re.Match[str], before: str, line: int) -> Bar | None:
    """None for a bar that counts something else: files, bytes, or an evaluation's batches."""
    title, unit = before.partition("%|")[0][-_LONGEST_TITLE:], (match["unit"] or "it").replace(" ", "")
    words = _words(title, unit, _DIGITS.sub("0", match["postfix"]))
    if words is None:
        return None
    rate = float(match["rate"]) if match["rate"] not in (None, "?") else 0.0
    shown_s = (rate if unit.startswith("s/") else 1 / rate) if rate else None
    total = int(match["total"]) if match["total"] else None
    epoch = _EPOCH.search(title + match["postfix"])
    elapsed = value_of(match["elapsed"])
    return Bar(line, int(match["count"]), total, elapsed, shown_s, epoch=int(epoch[1]) if epoch else None, **words)


def _ultralytics_bar(match: re.Match[str], title: str, line: int) -> Bar | None:
    words, total = _words(title, "it", ""), int(match["total"])
    count = min(int(match["count"]) + 1, total)  # it is drawn after a batch, and before that batch is counted
    return Bar(line, count, total, value_of(match["seconds"] or match["elapsed"]), None, **words) if words else None


class _Words(TypedDict):
    says_training: bool
    says_steps: bool
    counts_epochs: bool
    counts_samples: bool


@lru_cache(maxsize=1024)
def _words(title: str, unit: str, postfix: str) -> _Words | None:
    says_training = bool(_TRAINING.search(f"{title} {postfix}"))
    if not (says_training or _STEP_UNIT.fullmatch(unit)) or _names_other_work(title, postfix):
        return None
    return _Words(
        says_training=says_training,
        says_steps=bool(_SAYS_STEPS.search(title + unit)),
        counts_epochs="epoch" in unit.lower() or bool(_OF_EPOCHS.search(title)),
        counts_samples=bool(_SAMPLE_UNIT.search(unit)),
    )


def _names_other_work(title: str, postfix: str) -> bool:
    """`Loading train data` and `Epoch 3 validation` do; `Epoch 3, loss 0.2, val 0.3` does not.

    Nor does `Autoencoder` or `Processing`, with a loss beside the bar.
    """
    heading = re.split("(?i)train|loss", title, maxsplit=1)[0]
    return bool(_EVALUATES.search(heading) or (_OTHER_WORK.search(heading) and "loss" not in (title + postfix).lower()))
