"""A metric's role, guessed from its name and unit, for the formats in which users choose the names."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ringprof_core.model.metrics import BACKWARD, FORWARD, INFERRED, JOB_METRICS, Metric
from ringprof_core.readers.steps.vocabulary import COMMUNICATING, LOADING, WAITING

_JOB_METRICS = {metric.name: metric for metric in JOB_METRICS}
_WORDS = {
    "wait": WAITING,
    "comm": COMMUNICATING,
    "compute": r"comp|comput\w+|attn|attention|kernel|matmul|gemm|flash",
    "total": r"total|e2e|iter|iteration|elapsed|wall|overall",
}
_PASSES = {"forward": {*FORWARD}, "backward": {*BACKWARD}, "optimizer": {"optimizer", "optim", "opt", "update"}}
_FILLERS = {"time", "duration", "latency", "step", "pass", "per", "train", "training", "batch", "it", "loop", "speed"}
_COLLECTIVE = re.compile(r"sync|reduce|gather|scatter|broadcast|a2a|alltoall")
_STATISTIC = re.compile(r"min|max|avg|mean|median|std|p\d\d|start|timestamp|kernels")


def is_role_word(word: str) -> bool:
    return any(re.fullmatch(pattern, word) for pattern in _WORDS.values())


def infer_metrics(names_and_units: Iterable[tuple[str, str]]) -> dict[str, Metric]:
    metrics = {
        name: _known(name, unit) or replace(_infer(name, unit), origin=INFERRED)
        for name, unit in sorted(names_and_units)
    }
    metrics |= {name: replace(metrics[name], role="compute") for name in _passes_that_compute(metrics)}
    sums = {name for name, metric in metrics.items() if metric.role != "total" and "total" in _words(name)}
    with_parts = {metric.role for name, metric in metrics.items() if name not in sums}
    # `total_comp_time` beside `comp_time` is their sum, and a total is never added to its own parts.
    return {
        name: replace(metric, role="other") if name in sums and metric.role in with_parts else metric
        for name, metric in metrics.items()
    }


def with_declared(metrics: Mapping[str, Metric], declared: Iterable[Metric]) -> dict[str, Metric]:
    """What a reader declares replaces the guess for that name and unit."""
    guessed = {(metric.name, metric.unit) for metric in metrics.values() if metric.origin == INFERRED}
    return {**metrics, **{metric.name: metric for metric in declared if (metric.name, metric.unit) in guessed}}


def _passes_that_compute(metrics: dict[str, Metric]) -> list[str]:
    """`forward` and `backward` are the compute, unless another metric is, or they hold or repeat other metrics."""
    if any(metric.role == "compute" for metric in metrics.values()):
        return []
    passes = {}
    for name, metric in metrics.items():
        words = set(_words(name)) - _FILLERS - {""}
        kinds = {kind for kind, spellings in _PASSES.items() if words & spellings}
        is_plain = words <= set().union(*_PASSES.values()) and len(words) == len(kinds) > 0
        holds_others = any(other.startswith(f"{name}-") for other in metrics) if is_plain else False
        if is_plain and not holds_others and (metric.unit, metric.role) == ("s", "other"):
            passes[name] = kinds
    if not any(kinds - {"optimizer"} for kinds in passes.values()):
        return []
    return [name for name, kinds in passes.items() if not any(other < kinds for other in passes.values())]


def _known(name: str, unit: str) -> Metric | None:
    metric = _JOB_METRICS.get(name)
    return replace(metric, unit=unit) if metric and (unit == metric.unit or metric.role == "other") else None


def _words(name: str) -> list[str]:
    return re.split(r"[^a-z0-9]+", name.lower())


def _infer(name: str, unit: str) -> Metric:
    words = _words(name)
    matched = [role for role, pattern in _WORDS.items() if any(re.fullmatch(pattern, word) for word in words)]
    channel = "dkv" if {"dkv", "dk", "dv"} & set(words) else "kv" if "kv" in words else None
    direction = next(
        ("send" if word[0] == "s" else "recv" for word in words if re.match("sen[dt]|rec[ve]", word)), None
    )
    if any(_STATISTIC.fullmatch(word) for word in words):
        return Metric(name, unit)
    if unit == "B" and ("comm" in matched or channel) and not {"mem", "memory", "cache"} & set(words):
        return Metric(name, unit, "bytes", channel, direction)
    if unit != "s":
        return Metric(name, unit)
    loading = {word for word in words if re.fullmatch(LOADING, word)}
    if loading and set(words) <= loading | _FILLERS | {"wait", "iter"}:
        return Metric(name, unit, quantity="input")
    if not matched:
        whole = set(words) <= _FILLERS - {"pass"} and set(words) != {"speed"}
        return Metric(name, unit, "total" if whole else "comm" if channel else "other", channel)
    if matched[0] != "comm":
        return Metric(name, unit, matched[0])
    return Metric(name, unit, "comm", channel, direction, includes_wait=bool(_COLLECTIVE.search(name.lower())))
