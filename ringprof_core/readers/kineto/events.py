"""The events that matter, as columns: GPU work, launches, operators, annotations, steps, calls and allocations."""

import re
from array import array
from collections.abc import Hashable
from itertools import compress
from operator import not_

import numpy as np

from ringprof_core.model.intervals import Floats
from ringprof_core.model.kernel_names import communicates
from ringprof_core.model.layout import Ints
from ringprof_core.readers.kineto.communication import Calls, Statement
from ringprof_core.readers.kineto.schema import Event, as_floats, whole_number
from ringprof_core.readers.kineto.thinning import WITHOUT_KERNELS

_KERNELS = ("kernel", "Kernel")
_COPIES = ("gpu_memcpy", "gpu_memset", "Gpu_memcpy", "Gpu_memset", "memcpy", "memset", "Memcpy", "Memset")
_LAUNCHES = ("cuda_runtime", "cuda_driver", "Runtime", "runtime", "xpu_runtime")
_OPERATORS = ("cpu_op", "Operator")
#: Older traces file annotations among the operators, where only their names tell them apart.
_ANNOTATED = ("ProfilerStep#", "nccl:", "gloo:", "record_param_comms", "enumerate(DataLoader)", "Optimizer.")
_GATHERS = "c10d::_allgather_base_"
_IGNORED = ("gpu_user_annotation", "python_function")
APART = b"\0"  # between an operator's inputs; JSON cannot hold it
_STEP = re.compile(r"ProfilerStep#(\d{1,9})")


class Codes(dict[Hashable, int]):
    """Numbers its keys in the order in which they are first looked up."""

    def __missing__(self, key: Hashable) -> int:
        self[key] = code = len(self)
        return code


class Columns:
    """Events of one sort, without their objects: a trace can hold millions."""

    def __init__(self, names: Codes, lanes: Codes, linked: bool = False, on_streams: bool = False) -> None:
        self._names, self._lanes, self._linked, self._on_streams = names, lanes, linked, on_streams
        self._start, self._length, self._link = array("d"), array("d"), array("d")
        self._name, self._lane = array("q"), array("q")

    def __len__(self) -> int:
        return len(self._start)

    def add(self, events: list[Event]) -> None:
        if not events:
            return
        names, lanes = self._names, self._lanes
        self._start.fromlist([event.ts for event in events])
        self._length.fromlist([event.dur for event in events])
        self._name.fromlist([names[event.name] for event in events])
        if self._linked:
            self._link += as_floats([event.args.correlation for event in events])
        if self._on_streams:
            self._lane.fromlist([lanes[e.tid if e.args.stream is None else e.args.stream] for e in events])
        else:
            self._lane.fromlist([lanes[event.tid] for event in events])

    def seconds(self, origin_us: float) -> tuple[Floats, Floats]:
        """Starts and ends."""
        start = (np.asarray(self._start) - origin_us) / 1e6
        return start, start + np.asarray(self._length) / 1e6

    @property
    def start_us(self) -> Floats:
        return np.asarray(self._start)

    @property
    def length_us(self) -> Floats:
        return np.asarray(self._length)

    @property
    def link(self) -> Floats:
        """The id that a launch shares with its GPU work; -1 or NaN where there is none."""
        return np.asarray(self._link)

    @property
    def name(self) -> Ints:
        return np.asarray(self._name)

    @property
    def lane(self) -> Ints:
        """The thread or the stream."""
        return np.asarray(self._lane)


class Events:
    def __init__(self) -> None:
        self.names, self.threads, self.streams = Codes(), Codes(), Codes()
        self.kernels, self.copies, self.transfers, self.waits = (
            Columns(self.names, self.streams, linked=True, on_streams=True) for _ in "1234"
        )
        self.launches = Columns(self.names, self.threads, linked=True)
        self.annotations, self.gloo, self.operators = (Columns(self.names, self.threads) for _ in "123")
        self.inputs, self.inputs_of = Codes(), array("q")  # each distinct text of inputs; which each operator has
        self.allocations, self.totals = Columns(self.names, self.threads), array("d")  # device, allocated, reserved
        self.statements: list[Statement | None] = []  # what each of `transfers` says of itself
        self.steps: dict[int, tuple[float, float]] = {}  # number -> start, duration
        self.calls = Calls()
        self.device: int | None = None
        self.has_a_gpu = False

    def __len__(self) -> int:
        """What may last. Beside a GPU's work, an operator's calls with the same inputs become one row."""
        operators = len(self.inputs) if self.has_a_gpu else len(self.operators)
        host = len(self.launches) + len(self.annotations) + len(self.gloo) + len(self.calls)
        return self.on_gpu + len(self.waits) + host + operators

    @property
    def on_gpu(self) -> int:
        return len(self.kernels) + len(self.copies) + len(self.transfers)

    def add(self, batch: list[Event], has_a_gpu: bool) -> None:
        kernels, copies, launches, annotations, waits, operators, others, allocations = _by_category(batch)
        self._add_kernels(kernels)
        self.copies.add(copies)
        self.launches.add(launches)
        self.waits.add([event for event in waits if event.name == "Stream Sync"])
        self.has_a_gpu = bool(has_a_gpu or self.on_gpu or len(self.launches))
        others += operators
        names = {event.name for event in others}
        if _GATHERS in names:
            for event in (event for event in operators if event.name == _GATHERS):
                self.calls.add_gather(event, self.threads[event.tid])
        wanted = {name for name in names if name.startswith(_ANNOTATED)}
        self._add_annotations(annotations + [event for event in others if event.name in wanted])
        unwanted = wanted | WITHOUT_KERNELS if self.has_a_gpu else wanted  # on the CPU, all operators are work
        self._add_operators([event for event in operators if event.name not in unwanted])
        self._add_allocations(allocations)

    def _add_operators(self, operators: list[Event]) -> None:
        self.operators.add(operators)
        inputs, join, arguments = self.inputs, APART.join, [event.args for event in operators]
        self.inputs_of.fromlist(
            [inputs[join((a.input_dims, a.input_types, a.input_values, a.forward_thread))] for a in arguments]
        )

    def _add_allocations(self, events: list[Event]) -> None:
        events = [event for event in events if event.args.device_type not in (0, "0")]
        self.allocations.add(events)
        self.totals += as_floats([n for e in events for n in (e.args.device_id, e.args.allocated, e.args.reserved)])

    def _add_kernels(self, kernels: list[Event]) -> None:
        talking = set(filter(communicates, {event.name for event in kernels}))
        talks = [event.args.collective or event.name in talking for event in kernels]
        self.transfers.add(transfers := list(compress(kernels, talks)))
        self.kernels.add(list(compress(kernels, map(not_, talks))))
        self.statements += [self.calls.statement(event.args) for event in transfers]
        if kernels and self.device is None:
            self.device = whole_number(kernels[0].args.device)

    def _add_annotations(self, events: list[Event]) -> None:
        own, gloo = [], []
        for event in events:
            if event.name.startswith(("nccl:", "record_param_comms")):
                self.calls.add(event, self.threads[event.tid])
            elif event.name.startswith("gloo:"):
                gloo.append(event)
                self.calls.add_gloo(event)
            elif step := _STEP.fullmatch(event.name):
                self.steps[int(step[1])] = event.ts, event.dur
            else:
                own.append(event)
        self.annotations.add(own)
        self.gloo.add(gloo)


def _by_category(batch: list[Event]) -> list[list[Event]]:
    """The sorts that are not ignored, the rest, and allocations. This loop sees every event, so it does little."""
    sorts = (_KERNELS, _COPIES, _LAUNCHES, ("user_annotation",), ("cuda_sync",), _OPERATORS, _IGNORED)
    found: list[list[Event]] = [[] for _ in sorts]
    places = {category: events for sort, events in zip(sorts, found, strict=True) for category in sort}
    others: list[Event] = []
    allocations: list[Event] = []
    for event in batch:
        if 0.0 <= event.dur < 1e12 and -1e17 < event.ts < 1e17:
            places.get(event.cat, others).append(event)
        elif event.name == "[memory]" and -1e17 < event.ts < 1e17:
            allocations.append(event)
    return [*found[:-1], others, allocations]
