"""The events that matter, as columns: GPU work, launches, profiler steps and collectives."""

import re
from dataclasses import dataclass, field

import msgspec

from ringprof_core.readers.kineto.decode import Args, Event

COMPUTE, COMM, COPY = 0, 1, 2
_GPU = {"kernel": COMPUTE, "gpu_memcpy": COPY, "gpu_memset": COPY, "memcpy": COPY, "memset": COPY}
_GPU |= {name.capitalize(): kind for name, kind in _GPU.items()}
_LAUNCH = {"cuda_runtime", "cuda_driver", "Runtime", "runtime"}
_ANNOTATED = ("ProfilerStep#", "nccl:", "gloo:")  # how the names that matter begin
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
    correlation: list[int | None] = field(default_factory=list)
    collectives: dict[int, Collective] = field(default_factory=dict)  # by position in the lists above
    launch_start: dict[int | None, float] = field(default_factory=dict)  # by correlation
    kernel_launches: int = 0
    steps: dict[int, tuple[float, float]] = field(default_factory=dict)  # number -> start, duration
    nccl_calls: list[tuple[float, float, str]] = field(default_factory=list)
    gloo_calls: list[tuple[float, float, str]] = field(default_factory=list)
    _kernels: dict[str, tuple[str, bool]] = field(default_factory=dict)

    def add(self, batch: list[Event]) -> None:
        work, launches, annotations = _by_kind(batch)
        self.launch_start.update([(event.args.correlation, event.ts) for event in launches])
        self.kernel_launches += len([event for event in launches if "LaunchKernel" in event.name])
        for event in work:
            if (known := self._kernels.get(event.name)) is None:
                known = self._kernels[event.name] = event.name[:200], bool(re.search("(?i)[nr]ccl", event.name))
            kind = _GPU[event.cat]
            if known[1] and kind == COMPUTE:
                kind, self.collectives[len(self.kind)] = COMM, _collective(event.args)
            self.kind.append(kind)
            self.name.append(known[0])
        self.start += [event.ts for event in work]
        self.duration += [event.dur for event in work]
        self.correlation += [event.args.correlation for event in work]
        for event in annotations:
            if step := re.fullmatch(r"ProfilerStep#(\d{1,9})", event.name):
                self.steps[int(step[1])] = event.ts, event.dur
            elif event.name.startswith(("nccl:", "gloo:")):
                calls = self.gloo_calls if event.name.startswith("gloo:") else self.nccl_calls
                calls.append((event.ts, event.dur, event.name))


def _by_kind(batch: list[Event]) -> tuple[list[Event], list[Event], list[Event]]:
    """GPU work, launches and annotations. This loop sees every event of a trace, so it does little for each."""
    work: list[Event] = []
    launches: list[Event] = []
    others: list[Event] = []
    ignored: list[Event] = []
    places = dict.fromkeys(_GPU, work) | dict.fromkeys(_LAUNCH, launches) | {"gpu_user_annotation": ignored}
    for event in batch:
        if 0.0 <= event.dur < 1e12 and -1e17 < event.ts < 1e17:
            places.get(event.cat, others).append(event)
    wanted = {name for name in {event.name for event in others} if name.startswith(_ANNOTATED)}
    return work, launches, [event for event in others if event.name in wanted] if wanted else []


def whole_number(value: object) -> int | None:
    """Some exporters write 8 as "8" or 8.0."""
    try:
        return msgspec.convert(value, int, strict=False)
    except msgspec.ValidationError:
        return None


def collective_in(text: str) -> str | None:
    letters = re.sub("[^a-z]", "", text.lower())
    return next((name for word, name in _COLLECTIVES.items() if word in letters), None)


def _collective(args: Args) -> Collective:
    elements, width = whole_number(args.elements), _ELEMENT_BYTES.get(str(args.dtype).lower())
    size = float(elements * width) if width and elements is not None and 0 <= elements < 2**60 else None
    return Collective(collective_in(str(args.collective)), size, f"{args.group} {args.members}"[:80])
