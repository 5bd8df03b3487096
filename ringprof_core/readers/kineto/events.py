"""The events that matter, as columns: GPU work, launches, profiler steps and collectives."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ringprof_core.readers.kineto.decode import Event

COMPUTE, COMM, COPY = 0, 1, 2
_GPU = {"kernel": COMPUTE, "gpu_memcpy": COPY, "gpu_memset": COPY, "memcpy": COPY, "memset": COPY}
_GPU |= {name.capitalize(): kind for name, kind in _GPU.items()}
_LAUNCH = {"cuda_runtime", "cuda_driver", "Runtime", "runtime"}
_ANNOTATIONS = ("ProfilerStep#", "nccl:", "gloo:")
_COLLECTIVES = {
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "send": "send_recv",
    "recv": "send_recv",
    "reduce": "reduce",
}
_ELEMENT_BYTES = {"double": 8, "long": 8, "float": 4, "int": 4, "half": 2, "bfloat16": 2, "short": 2}
_ELEMENT_BYTES |= dict.fromkeys(("byte", "char", "bool", "float8_e4m3fn", "float8_e5m2"), 1)


class _Link(msgspec.Struct, gc=False):
    correlation: int = -1


_LINKS = msgspec.json.Decoder(list[_Link], strict=False)


@dataclass(frozen=True)
class Collective:
    """What a communication kernel's own arguments say."""

    name: str | None
    size: float | None  # bytes that this rank puts in
    group: str


@dataclass
class Events:
    start: list[float] = field(default_factory=list)  # of GPU events, in microseconds
    duration: list[float] = field(default_factory=list)
    kind: list[int] = field(default_factory=list)
    name: list[str] = field(default_factory=list)
    correlation: list[int] = field(default_factory=list)
    collectives: dict[int, Collective] = field(default_factory=dict)  # by position in the lists above
    launch_start: list[float] = field(default_factory=list)
    launch_correlation: list[int] = field(default_factory=list)
    kernel_launches: int = 0
    steps: dict[int, tuple[float, float]] = field(default_factory=dict)  # number -> start, duration
    nccl_calls: list[tuple[float, float, str]] = field(default_factory=list)
    gloo_calls: list[tuple[float, float, str]] = field(default_factory=list)
    _kernels: dict[str, tuple[str, bool]] = field(default_factory=dict)

    def add(self, batch: list[Event]) -> None:
        timed = [e for e in batch if e.ph == "X" and 0 <= e.dur < 1e12 and -1e17 < e.ts < 1e17]
        launches = [event for event in timed if event.cat in _LAUNCH]
        self.launch_start += [event.ts for event in launches]
        self.launch_correlation += _correlations(launches)
        self.kernel_launches += sum("LaunchKernel" in event.name for event in launches)
        work = [event for event in timed if event.cat in _GPU]
        self.correlation += _correlations(work)
        for event in work:
            if (known := self._kernels.get(event.name)) is None:
                known = self._kernels[event.name] = event.name[:200], bool(re.search("(?i)[nr]ccl", event.name))
            kind = _GPU[event.cat]
            if known[1] and kind == COMPUTE:
                kind, self.collectives[len(self.kind)] = COMM, _collective(event)
            self.kind.append(kind)
            self.name.append(known[0])
        self.start += [event.ts for event in work]
        self.duration += [event.dur for event in work]
        for event in [e for e in timed if e.name.startswith(_ANNOTATIONS) and e.cat != "gpu_user_annotation"]:
            if step := re.fullmatch(r"ProfilerStep#(\d{1,9})", event.name):
                self.steps[int(step[1])] = event.ts, event.dur
            elif not event.name.startswith("Profiler"):
                calls = self.gloo_calls if event.name.startswith("gloo:") else self.nccl_calls
                calls.append((event.ts, event.dur, event.name))


def whole_number(value: object) -> int | None:
    """Some exporters write 8 as "8" or 8.0."""
    try:
        return msgspec.convert(value, int, strict=False)
    except msgspec.ValidationError:
        return None


def collective_in(text: str) -> str | None:
    letters = re.sub("[^a-z]", "", text.lower())
    return next((name for word, name in _COLLECTIVES.items() if word in letters), None)


def _correlations(events: list[Event]) -> list[int]:
    try:
        links = _LINKS.decode(b"[" + b",".join([event.args for event in events]) + b"]")
    except (msgspec.DecodeError, UnicodeError):
        return [-1] if len(events) == 1 else [number for event in events for number in _correlations([event])]
    return [link.correlation if 0 <= link.correlation < 2**63 else -1 for link in links]


def _collective(event: Event) -> Collective:
    try:
        args = msgspec.json.decode(event.args, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError):
        args = {}
    elements, width = (
        whole_number(args.get("In msg nelems")),
        _ELEMENT_BYTES.get(str(args.get("dtype")).lower(), math.nan),
    )
    size = elements * width if elements is not None and 0 <= elements < 2**60 else math.nan
    group = f"{args.get('Process Group Name', '')} {args.get('Process Group Ranks', '')}"[:80]
    return Collective(collective_in(str(args.get("Collective name", ""))), None if math.isnan(size) else size, group)
