"""A log's lines -> the kinds of them that count something up, the likeliest to be the training steps first."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import groupby, pairwise

from ringprof_core.readers.steplog.counters import counter_of
from ringprof_core.readers.steplog.fields import Field, Shape
from ringprof_core.readers.steplog.lines import LABEL, Line
from ringprof_core.readers.steplog.meanings import COUNTERS, PLAIN_TIMES, WHOLES
from ringprof_core.readers.steplog.scan import Scan
from ringprof_core.readers.steplog.series import LEAST_LINES, LINE_COUNT, Series

_TIMES = (*WHOLES, "clock", "interval", "chosen_time")
_MANY = 10  # lines an epoch: fewer may be its summaries, one for each data set


def series_in(scan: Scan) -> list[Series]:
    kinds: dict[object, list[Line]] = defaultdict(list)
    kind_of: dict[object, object] = {}
    for line in scan.lines:
        look = line.shape, len(line.values)
        if look not in kind_of:
            own = {each.name: scan.meaning(each) for each in line.shape.fields if each.name in line.values}
            names = {name for name, meaning in own.items() if meaning in (*COUNTERS[:-1], "chosen_step")}
            names = (names or set(list(own)[:1])) | {name for name, meaning in own.items() if meaning in _TIMES}
            kind_of[look] = (
                frozenset(names),
                line.shape.mentions_evaluation,
                line.shape.mentions_training,
                line.shape.may_be_evaluation,
            )
        kinds[kind_of[look]].append(line)
    found = [series for lines in kinds.values() if (series := _series(lines, scan))]
    found.sort(key=lambda series: _promise(series, scan), reverse=True)
    if uncounted := _uncounted(scan, max((len(series.longest) for series in found), default=0)):
        return sorted([*found, uncounted], key=lambda each: (each.counts_epochs, not _has_times(each)))
    return found


def _has_times(series: Series) -> bool:
    return bool(series.named(*_TIMES)) or series.has_stamps


def _uncounted(scan: Scan, counted: int) -> Series | None:
    """Timed lines of training that count no steps, if they far outnumber the `counted` ones."""
    lines = _commonest([line for line in scan.uncounted if _says_training(line.shape)])
    if len(lines) < LEAST_LINES * max(counted, 2):
        return None
    series = _in_their_order(lines, scan, "count")
    names = [each.name for each in lines[0].shape.fields if each.meaning == "epoch"]
    epochs = len(list(groupby(lines, lambda line: [line.values.get(name) for name in names])))
    return series if len(lines) >= epochs * (2 if series.named(*_TIMES) else _MANY) else None


def _says_training(shape: Shape) -> bool:
    has_timer = any(each.meaning in PLAIN_TIMES for each in shape.fields)
    return has_timer or (shape.mentions_training and not shape.may_be_evaluation)


def timed_between(scan: Scan) -> Series | None:
    """Lines such as `Time elapsed: 1.5 min`, which count nothing, and may each close an epoch."""
    has_time = {line.shape: any(scan.meaning(each) in _TIMES for each in line.shape.fields) for line in scan.uncounted}
    lines = _commonest([line for line in scan.uncounted if has_time[line.shape] and not line.shape.may_be_evaluation])
    return _in_their_order(lines, scan, "epoch") if len(lines) >= 2 else None


def _commonest(lines: list[Line]) -> list[Line]:
    kinds: dict[object, list[Line]] = defaultdict(list)
    for line in lines:
        kinds[tuple(each.name for each in line.shape.fields), line.values.get(LABEL)].append(line)
    return max(kinds.values(), key=len, default=[])


def _in_their_order(lines: list[Line], scan: Scan, counts: str) -> Series:
    fields = {each.name: each for each in lines[0].shape.fields}
    meanings = {name: None if each.meaning in COUNTERS else scan.meaning(each) for name, each in fields.items()}
    lines = [replace(line, values=line.values | {LINE_COUNT: count}) for count, line in enumerate(lines, start=1)]
    fields[LINE_COUNT], meanings[LINE_COUNT] = Field(LINE_COUNT, counts, -1), counts
    return Series(lines, fields, meanings, None, LINE_COUNT, [])


def _promise(series: Series, scan: Scan) -> tuple[int, ...]:
    """Timed lines with neither a loss nor a word for their step are often an evaluation's, so they come late."""
    timers = series.named(*_TIMES)
    is_timed = bool(timers)
    shows_time = [at for at in series.longest if not timers or any(map(at.item.values.get, timers))]  # not `0s/step`
    is_named = series.meanings[series.counter] in ("global_step", "step")
    reports_progress = series.mentions_training and len(series.fields) > 1 and not series.jumps_about
    return (
        len(scan.chosen.keys() & series.fields.keys()),
        bool(series.dialect) and is_timed,
        series.counts_steps or (not series.counts_epochs and len(series.longest) > len(scan.epochs)),
        not series.may_be_evaluation,
        is_timed and (series.mentions_training or is_named),
        series.has_stamps and reports_progress,
        is_timed,
        series.meanings[series.counter] != "unnamed",
        len(shows_time),
    )


def _series(lines: list[Line], scan: Scan) -> Series | None:
    lines = lines[:-1] if _ends_inside_a_unit(lines) else lines
    shapes = list(dict.fromkeys(shape for line in lines for shape in (line.shape, *line.more)))
    dialect = next((shape.dialect for shape in shapes if shape.dialect), None)
    if len(lines) < LEAST_LINES and not dialect:
        return None
    seen = Counter(name for line in lines for name in line.values)
    fields = {each.name: each for shape in shapes for each in shape.fields}
    if LABEL in seen:
        fields[LABEL] = Field(LABEL, "label", -1)
    # A line that another one broke into has fields of that other line, and an epoch's last line gets the epoch's time.
    meanings = {name: scan.meaning(each) if 2 * seen[name] > len(lines) else None for name, each in fields.items()}
    for name in [name for name, meaning in meanings.items() if meaning == "step" and _is_epoch_and_step(lines, name)]:
        lines = [_with_total_as_count(line, name) for line in lines]
    order = ("chosen_step", *COUNTERS)
    counters = [name for meaning in order for name in fields if meanings[name] == meaning and seen[name] == len(lines)]
    counter = counter_of(lines, counters, meanings, bool(dialect))
    if counter is None:
        return None
    says_train = all(any("train" in each.name.lower() for each in shape.fields) for shape in shapes)
    others = set() if says_train or meanings[counter] == "epoch" else _other_totals(lines, counter)
    other_loop = [line for line in lines if line.out_of.get(counter) in others]
    own = [line for line in lines if line.out_of.get(counter) not in others]
    series = Series(own, fields, meanings, dialect, counter, other_loop)
    if series.comes_in_bursts and not series.named(*_TIMES):
        return None
    return series if len(series.longest) >= (1 if dialect else LEAST_LINES) else None


def _ends_inside_a_unit(lines: list[Line]) -> bool:
    """A file that was cut off may end in `202m`, where the line before has `201ms`."""
    last = lines[-1].shape.fields[-1:]
    before = lines[-2].shape.fields if len(lines) > 1 else ()
    return any(cut.scale == 60 and (whole.name, whole.scale) == (cut.name, 1e-3) for cut in last for whole in before)


def _is_epoch_and_step(lines: list[Line], name: str) -> bool:
    """In `Batch 3/200`, what follows the slash is no total if it rises from line to line."""
    totals = [line.out_of.get(name, 0) for line in lines]
    return 2 * sum(after > before for before, after in pairwise(totals)) > len(lines)


def _with_total_as_count(line: Line, name: str) -> Line:
    return replace(line, values=line.values | {name: line.out_of.get(name, 0)}, out_of={}, epoch=line.values.get(name))


def _other_totals(lines: list[Line], counter: str) -> set[int]:
    """Where `n/614` and `n/88` take turns, or share an epoch, the shorter loop is an untitled evaluation."""
    turns = [(total, list(own)) for total, own in groupby(lines, lambda line: line.out_of.get(counter)) if total]
    times = Counter(total for total, _ in turns)
    longest = max((total for total in times if times[total] > 1), default=0)
    others = {total for total in times if times[total] > 1 and total < longest}
    for (total, before), (shorter, after) in pairwise(turns):
        if shorter < total and before[0].epoch != before[-1].epoch == after[-1].epoch and times[shorter] == 1:
            others.add(shorter)
    return others
