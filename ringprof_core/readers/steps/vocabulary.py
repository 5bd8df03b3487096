"""What a key means, from the words of its name: a field of a line, a table's header and a TensorBoard tag alike."""

import re
from functools import lru_cache

from ringprof_core.text.units import UNITS

#: What counts the rows, best first. `count` is a bare 10/500, `label` the number that a line starts with, and
#: `unnamed` any other whole number without a name.
COUNTERS = ("global_step", "step", "count", "epoch", "label", "unnamed")
#: These say that they are of one step.
PLAIN_TIMES = ("time", "iterations_per_s", "mean_time")
#: All that can time a whole step, best first. An `unclear_time` may be a step's, an interval's or a running total.
TIMES = ("time", "iterations_per_s", "interval", "unclear_time", "mean_time", "clock")
PARTS = ("input", "forward", "backward", "compute", "comm", "wait", "timer")
#: A meaning -> the job's metric that it is, and that in words.
RATES = {
    "tokens_per_s": ("tokens_per_s", "the whole job's tokens a second"),
    "tokens_per_s_per_gpu": ("tokens_per_s_per_gpu", "one GPU's tokens a second"),
    "throughput": ("samples_per_s", "the whole job's samples a second"),
    "logged_tflops_per_gpu": ("logged_tflops_per_gpu", "one GPU's TFLOP/s"),
    "logged_mfu": ("logged_mfu", "the MFU"),
}

_STEPS = r"(steps?|timesteps?|iters?|iterations?|itr|it|batch|batches|minibatch|updates?)"
_STEP = r"(step|iter|iteration|itr|it|batch|minibatch|update)"
_TIME = r"(time|timer|timing|duration|latency|elapsed|elasped|took|taken|wall|walltime|runtime|dt)"
_UNIT = r"(s|secs?|seconds?|ms|msec|millis|milliseconds?|us|ns|mins?|minutes?|hours?)"
_PER_S = r"(per (s|sec|second)|sec|s)"
_GPU = r"(per )?(gpu|device|chip|rank)"
_TOKENS = r"(tokens?|toks?)"
_ITEMS = r"(samples?|images?|imgs?|examples?|seqs?|sequences?|frames)"

#: The names of one step's time. A new one is a new line.
_STEP_TIMES = (
    rf"\b({_TIME}|{_UNIT}) (per|a|each) ({_STEPS}|b)( (in|avg|mean|{_UNIT}|per|{_STEPS}))*$",  # not `s/update_actor`
    rf"\b{_STEP} (total )?({_TIME}|{_UNIT}|avg|speed)\b",
    r"^[bd]t\b",
    r"\bbatch cost\b",  # Paddle
    r"^itime\b",
    r"\bend to end\b",  # torchtitan
)
#: The words for a part of a step. `roles` reads the names of a table's and a ring's metrics by them too.
LOADING = r"data|dataload\w*|load\w*|reader|input|fetch|io|rtime"
WAITING = r"wait\w*|idle|stall\w*|blocked|exposed"
COMMUNICATING = (
    r"send\w*|sent|recv|receive\w*|comms?|communication|transfer\w*|p2p|nccl|sync|a2a|alltoall|(all)?reduce"
    r"|(all)?gather|(reduce)?scatter|broadcast"
)
_PARTS = {
    "input": rf"\b({LOADING})\b",
    "wait": rf"\b({WAITING}|barrier)\b",  # in a ring's log, a barrier's timer is not the wait in its steps
    "comm": rf"\b({COMMUNICATING})\b",
    "compute": r"\b(comp|compute|computation|(forward|fwd) (backward|bwd))\b",
    "forward": r"\b(forward|fwd|fw)\b",
    "backward": r"\b(backward|bwd|bw)\b",
    "timer": r"\b(opt|optim\w*)\b",
}
#: Times, though they have neither a unit nor a word for time.
_BARE_TIMES = (
    r"\b(batch|reader) cost\b|\btime ?stamp$|^(data|t|ts|[ir]time|forward|fwd|backward|bwd|compute|comm|wait)$"
)
_CLOCK = r"\b(time ?stamp|ts|cumulative|cum|since start|so far|relative time|uptime)\b"
_FIGURES = {
    "tokens_per_s_per_gpu": rf"\b{_TOKENS} ({_PER_S} {_GPU}|{_GPU} {_PER_S})\b|device {_TOKENS} {_PER_S}$|\btgs\b"
    r"|^throughput (device )?tps$",
    "tokens_per_s": rf"\b{_TOKENS} {_PER_S}\b",
    "throughput_per_gpu": rf"\b{_ITEMS} {_PER_S} {_GPU}$|device {_ITEMS} {_PER_S}$",
    "throughput": rf"\b{_ITEMS} {_PER_S}( total| global| aggregate)?$",
    "iterations_per_s": rf"\b({_STEPS}|b) per (s|sec|second)$|\b(it|iters|steps|global step) (s|sec)$|device bps$",
    "tokens": rf"^(train )?((total|seen|consumed|n|num|input) )*{_TOKENS}( (seen|processed|total|consumed))?$",
    "logged_tflops_per_gpu": rf"\btflops? ({_PER_S} )?{_GPU}\b|device tflops {_PER_S}$",
    "logged_mfu": r"\bmfu( pct| percent)?$",
    "batch": r"\b(global batch size|gbs)$",
    "rank": r"^(\w+ )?(rank|worker|proc|process|gpu)( id)?$",
}
_NOT_TRAINING = (
    r"\b(eval\w*|val|valid\w*|test\w*|predict\w*|sav\w+|checkpoint\w*|ckpt|timeout|limit|best|vs)\b"
    r"|^(max|min|std)\b|\b(max|std|slowest)\b|\bper (token|sample)\b"
)
_FORECAST = r"\b(eta|etc|remain\w*|left|estimated?|est)\b"
#: A time whose name has only such words is not of a part.
_OF_THE_WHOLE = (
    rf"(({_TIME}|{_UNIT}|t|tot|total|train\w*|clock|used|spent|in|for|last|this|avg|average|mean|epoch|cost|speed|"
    r"info|perf|is|consumption|consuming|done|completed?|finished|of|one|the|use|passed|run|running|"
    r"execution|processing)\b ?)*"
)
_SO_FAR = r"( (completed?|done|finished|processed|seen|trained|run|performed))?( so far)?"
_COUNTER = rf"\b{_STEPS}( (train\w*|idx|index|id|no|nr|num|number|count|counter))?$"
_NO_COUNTER = r"\b(per|every|skipped|nan|micro|max|warmup|accum\w*|time|loss)\b \w+$"


@lru_cache(maxsize=4096)
def words_of(name: str) -> str:
    """`Tokens/s/GPU` is `tokens per s per gpu`, but `train/step` is `train step`."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("_", " ").replace("µ", "u")
    text = re.sub(r"\b(batch|iter|step|epoch|data|train|total|elapsed)(?=(time|iter|step)\b)", r"\1 ", text)
    text = re.sub(r"(?<!throughput)/\s*(?=(s|sec|second|gpu|device|chip|rank)\b)|(?<=/s)/|(?<=/sec)/", " per ", text)
    text = re.sub(rf"\b({_UNIT}|time)\s*/", r"\1 per ", text)
    return " ".join(re.findall(r"[a-z][a-z0-9]*", text))


def unit_in_name(words: str) -> float | None:
    """The seconds in the unit that a name such as `step time (ms)` states."""
    units = [word for word in words.split() if re.fullmatch(_UNIT, word) and word in UNITS]
    if units[-1:] == ["min"] and (units[1:] or not re.search(rf"\b({_TIME}|per)\b", words)):
        units.pop()  # a minimum
    is_a_rate = re.search(rf"per (s|sec|second)\b|{_FIGURES['iterations_per_s']}", words)
    return UNITS[units[-1]][1] if units and not is_a_rate else None


@lru_cache(maxsize=4096)
def meaning_of(words: str, has_time_unit: bool = False, is_fraction: bool = False) -> str | None:
    """None also for the 1 of `time taken for 1 epoch`."""
    if not has_time_unit and (counter := _counter(words, is_fraction)):
        return counter
    if re.search(_NOT_TRAINING, words) or (not has_time_unit and re.search(r"\b(for|per|last|over)$", words)):
        return None
    if re.search(_FORECAST, words):
        return "eta" if has_time_unit else None
    if not has_time_unit and (figure := _first(_FIGURES, words)):
        return figure
    if not (has_time_unit or re.search(rf"\b{_TIME}\b|{_BARE_TIMES}", words)):
        return None
    if part := _first(_PARTS, words):
        return part
    if re.search("|".join(_STEP_TIMES), words):
        return "mean_time" if re.search(r"\b(avg|average|mean|running|ema)\b", words) else "time"
    if re.search(_CLOCK, words):
        return "clock"
    return "unclear_time" if re.fullmatch(_OF_THE_WHOLE, words) else "timer"


def adds_up(name: str) -> bool:
    """Whether an unclear time's name is more often a running total's than a step's."""
    return bool(re.search(r"\b(elapsed|total|wall\w*|runtime|train\w* time)\b", words_of(name)))


def memory_of(words: str) -> str | None:
    """Which GPU memory a size is, as a metric's quantity."""
    is_another = re.search(r"\b(cpu|host|ram|rss|free|total|sys\w*)\b", words)
    if is_another or not re.search(r"mem|vram|alloc|reserved", words):
        return None
    return "peak_" * bool(re.search(r"max|peak", words)) + ("reserved" if "reserved" in words else "allocated")


def phase_of(name: str) -> str | None:
    """Of a timer."""
    phases = {"generation": r"\b(gen|generat\w+|rollout)\b", "reward": "reward", "optimizer": _PARTS["timer"]}
    return _first(phases, words_of(name))


def may_count(name: str) -> bool:
    """Whether a line's first number could count in a word of its own, as in `train 50` or `Round 3`."""
    return not re.search(rf"\b({_TIME}|cost|speed|loss|lr|fold|seed|rank|size|for|per|last|over)\b", words_of(name))


def may_be_a_time(name: str) -> bool:
    never = r"loss|\b(lr|learning|acc\w*|g?norm|ppl|perplexity|epoch|reward|top\d|mem\w*)\b|^(step|iteration|rank)$"
    return not re.search(never, words_of(name))


def _first(patterns: dict[str, str], words: str) -> str | None:
    return next((meaning for meaning, pattern in patterns.items() if re.search(pattern, words)), None)


def _counter(words: str, is_fraction: bool) -> str | None:
    if not re.search(rf"\b{_TIME}\b", words):
        words = re.sub(rf"{_SO_FAR}$", "", words)  # `iterations completed` counts as `iterations` does
    if re.search(r"\b(global steps?( max steps)?|num updates|current steps)$", words):
        return "global_step"
    if re.search(r"\b(epochs?|ep)( train)?$", words):
        return None if re.search(r"\b(num|n|max|total|warmup|best) epochs?$", words) else "epoch"
    if re.search(_COUNTER, words) and not re.search(_NO_COUNTER, words):
        return "count" if re.search(r"\btotal \w+$", words) else "step"
    is_a_figure = re.search(r"mem|acc|correct|rank|gpu|layer|shard|\b(time|data)$", words)  # `Time 0.31/0.35`
    return "count" if is_fraction and not is_a_figure else None
