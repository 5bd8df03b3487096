"""Which field of a kind of line counts its steps."""

from collections import Counter
from itertools import pairwise, permutations

from ringprof_core.readers.steplog.lines import Line
from ringprof_core.readers.steplog.series import ALIKE, LEAST_LINES


def counter_of(lines: list[Line], names: list[str], meanings: dict[str, str | None], is_known: bool) -> str | None:
    """The field that rises most often: of `epoch 2, step 40`, the step; of `iter 80, step 10`, the iter."""
    loops = [name for name in names if meanings[name] in ("count", "epoch")]
    inner = [(outer, name) for outer, name in permutations(loops[:3], 2) if _runs_inside(lines, name, outer)]
    rises, has_steps = {}, False
    for name in names:
        values = [line.values[name] for line in lines]
        if all(value == int(value) for value in values):
            rises[name] = sum(after > before for before, after in pairwise(values))
            falls = sum(after < before for before, after in pairwise(values))
            if meanings[name] == "chosen_step" or (is_known and meanings[name] == "global_step"):
                return name
            if meanings[name] in ("global_step", "step") and rises[name] >= LEAST_LINES and not falls:
                has_steps = True  # a rounded count, such as 2K, may rise less often than the epoch
            is_alone = all(other == name or meanings[other] == "unnamed" for other in names)
            is_inner = any(name == inside for _, inside in inner)
            is_ruled_out = {
                "label": not is_alone or len(set(values)) < len(values) / 2,  # it is the rank
                "count": falls > rises[name] * 0.6 and not (is_known or is_inner),  # a score, such as 57/64
                "epoch": has_steps,
                "unnamed": has_steps or not _rises_evenly(values),
            }
            if is_ruled_out.get(meanings[name] or "") or any(name == outer for outer, _ in inner):
                del rises[name]
    most = max(rises.values(), default=0)
    if not most:  # one line an epoch, each with the count at its end
        ends = [name for name in rises if all(line.values[name] == line.out_of.get(name) for line in lines)]
        return next(iter(ends or (rises if is_known else ())), None)
    return next(name for name, count in rises.items() if count >= 0.9 * most)


def _runs_inside(lines: list[Line], name: str, outer: str) -> bool:
    """In `[3/90][1/2]`, the second count rises while the first stands, and falls whenever the first rises."""
    turns = set()
    for before, after in pairwise(lines):
        own, its = (after.values[each] - before.values[each] for each in (name, outer))
        if not ((own > 0 and its == 0) or (own < 0 < its)):
            return False
        turns.add(own > 0)
    return len(turns) == 2


def _rises_evenly(values: list[float]) -> bool:
    """But for where it goes back to its start, as an epoch's count does."""
    start = min(values)
    strides = Counter(after - before for before, after in pairwise(values) if after not in (before, start))
    return any(stride > 0 and times >= max(ALIKE * strides.total(), LEAST_LINES) for stride, times in strides.items())
