"""What a named number is, from the words of its name and its unit."""

import re

from ringprof_core.text.units import UNITS

#: What counts the lines, best first. `count` is a bare 10/500, `label` the number that a line starts with, and
#: `unnamed` any other whole number without a name.
COUNTERS = ("global_step", "step", "count", "epoch", "label", "unnamed")
#: A step's whole time, best first. An `unclear_time` may be a step's, an interval's or a running total.
WHOLES = ("time", "iterations_per_s", "unclear_time", "mean_time")
PLAIN_TIMES = ("time", "iterations_per_s", "mean_time")
PARTS = ("input", "forward", "backward", "compute", "comm", "wait", "other_time")

_STEP = r"(steps?|timesteps?|iters?|iterations?|itr|it|batch|batches|minibatch|updates?)"
_ONE_STEP = r"(step|iter|iteration|itr|it|batch|minibatch|update)"
_TIME = r"(time|timer|timing|duration|latency|cost|elapsed|elasped|took|taken|wall|walltime|runtime|dt|speed)"
_UNIT = r"(s|secs?|seconds?|ms|msec|millis|milliseconds?|us|mins?|minutes?|hours?)"
_PER_S = r"(per (s|sec|second)|sec|s)"
_GPU = r"(per )?(gpu|device|chip|rank)"
_TOKENS = r"(tokens?|toks?)"
_ITEMS = r"(samples?|images?|imgs?|examples?|seqs?|sequences?)"
_NOT_TRAINING = re.compile(
    r"\b(eval\w*|val|valid\w*|test\w*|sav\w+|checkpoint\w*|ckpt|timeout|limit|best)\b"
    r"|^(max|min|std)\b|\b(max|std|slowest)\b"
)
_FORECAST = re.compile(r"\b(eta|etc|remain\w*|left|estimated?|est)\b")
_FIGURES = {
    "tokens_per_s_per_gpu": rf"\b{_TOKENS} ({_PER_S} {_GPU}|{_GPU} {_PER_S})\b|device {_TOKENS} {_PER_S}$|\btgs\b",
    "tokens_per_s": rf"\b{_TOKENS} {_PER_S}\b",
    "throughput": rf"(?<!device )\b{_ITEMS} {_PER_S}$",
    "iterations_per_s": rf"\b({_STEP}|b) per (s|sec|second)$|\b(it|iters|steps) (s|sec)$",
    "tokens": rf"^((total|seen|consumed|n|num) )?{_TOKENS}( (seen|processed|total|consumed))?$",
    "tflops": rf"\btflops? ({_PER_S} )?{_GPU}\b",
    "mfu": r"\bmfu\b",
    "batch": r"\b(global batch size|gbs)$",
    "rank": r"^(\w+ )?(rank|worker|proc|process|gpu)( id)?$",
}
_PARTS = {
    "input": r"\b(data|dataload\w*|load\w*|reader|fetch|io)\b",
    "wait": r"\b(wait\w*|idle|barrier)\b",
    "comm": r"\b(comms?|communication|all ?reduce|all ?gather|reduce|sync|nccl)\b",
    "compute": r"\b(comp|compute|computation|(forward|fwd) (backward|bwd))\b",
    "forward": r"\b(forward|fwd|fw)\b",
    "backward": r"\b(backward|bwd|bw)\b",
    "other_time": r"\b(opt|optim\w*)\b",
}
_A_STEP = re.compile(
    rf"\b({_TIME}|{_UNIT}) (per|a|each) ({_STEP}|b)( (in|avg|mean|{_UNIT}|per|{_STEP}))*$"  # not `s/update_actor`
    rf"|\b{_ONE_STEP} (total )?({_TIME}|{_UNIT}|avg)\b|^[bd]t\b"
)
_WHOLE = re.compile(
    rf"(({_TIME}|{_UNIT}|t|tot|total|train\w*|clock|used|spent|in|for|last|this|cumulative|avg|average|mean|epoch|"
    r"timestamp|ts|info|perf|so|far|is|consumption|consuming|done|completed?|finished|of|one|the|use|passed|run|running|"
    r"since|start|execution|processing|uptime) ?)*"
)
_MEAN = re.compile(r"\b(avg|average|mean|running|ema)\b")
_SO_FAR = r"( (completed?|done|finished|processed|seen|trained|run|performed))?( so far)?"
_COUNTER = re.compile(rf"\b{_STEP}( (train\w*|idx|index|id|no|nr|num|number|count|counter))?$")
_SETTING = re.compile(r"\b(num|n|max|total|warmup|best) epochs?$")
_NO_COUNTER = re.compile(r"\b(per|every|skipped|nan|micro|max|warmup|accum\w*|time|loss)\b \w+$")


def words_of(name: str) -> str:
    """`Tokens/s/GPU` is `tokens per s per gpu`, but `train/step` is `train step`."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("_", " ").replace("µ", "u")
    text = re.sub(r"\b(batch|iter|step|epoch|data|train|total|elapsed)(?=(time|iter|step)\b)", r"\1 ", text)
    text = re.sub(r"/\s*(?=(s|sec|second|gpu|device|chip|rank)\b(?!/))|(?<=/s)/|(?<=/sec)/", " per ", text)
    text = re.sub(r"/(?=(s|sec) per)", " per ", text)
    text = re.sub(rf"\b({_UNIT}|time)\s*/", r"\1 per ", text)
    return " ".join(re.findall(r"[a-z][a-z0-9]*", text))


def unit_in_name(words: str) -> float | None:
    """The seconds in the unit that a name such as `step time (ms)` states."""
    units = [word for word in words.split() if re.fullmatch(_UNIT, word) and word in UNITS]
    if units[-1:] == ["min"] and (units[1:] or not re.search(rf"\b({_TIME}|per)\b", words)):
        units.pop()  # a minimum
    return UNITS[units[-1]][1] if units and not re.search(r"per (s|sec|second)\b", words) else None


def meaning_of(words: str, has_time_unit: bool, is_fraction: bool) -> str | None:
    """None also for the 1 of `time taken for 1 epoch`."""
    if not has_time_unit and (counter := _counter(words, is_fraction)):
        return counter
    if _NOT_TRAINING.search(words) or (not has_time_unit and re.search(r"\b(for|per|last|over)$", words)):
        return None
    if _FORECAST.search(words):
        return "eta" if has_time_unit else None
    figure = next((meaning for meaning, pattern in _FIGURES.items() if re.search(pattern, words)), None)
    if figure and (not has_time_unit or re.fullmatch(r"(it|iters|steps) (s|sec)", words)):
        return figure
    is_time = has_time_unit or re.search(rf"\b(?!speed|cost){_TIME}\b", words)
    if not (is_time or re.search(r"\b(batch|reader) cost\b|^(data|t|timestamp)$", words)):
        return None
    if part := next((meaning for meaning, pattern in _PARTS.items() if re.search(pattern, words)), None):
        return part
    if _A_STEP.search(words):
        return "mean_time" if _MEAN.search(words) else "time"
    return "unclear_time" if _WHOLE.fullmatch(words) else "other_time"


def may_count(name: str) -> bool:
    """Whether a line's first number could count in a word of its own, as in `train 50` or `Round 3`."""
    return not re.search(rf"\b({_TIME}|loss|lr|fold|seed|rank|size|for|per|last|over)\b", words_of(name))


def _counter(words: str, is_fraction: bool) -> str | None:
    if not re.search(rf"\b{_TIME}\b", words):
        words = re.sub(rf"{_SO_FAR}$", "", words)  # `iterations completed` counts as `iterations` does
    if re.search(r"\b(global steps?( max steps)?|num updates|current steps)$", words):
        return "global_step"
    if re.search(r"\b(epochs?|ep)( train)?$", words):
        return None if _SETTING.search(words) else "epoch"
    if _COUNTER.search(words) and not _NO_COUNTER.search(words):
        return "count" if re.search(r"\btotal \w+$", words) else "step"
    is_a_figure = re.search(r"mem|acc|correct|rank|gpu|layer|shard|\b(time|data)$", words)  # `Time 0.31/0.35`
    return "count" if is_fraction and not is_a_figure else None
