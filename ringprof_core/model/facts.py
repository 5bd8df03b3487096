"""What is known about a run beside its timings, and where each fact came from."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, get_args

from ringprof_core.errors import InputError
from ringprof_core.model.mesh import AXES, mesh_text, parse_mesh
from ringprof_core.text.units import typed_number

BY_USER = "set by you"


@dataclass(frozen=True)
class FactSpec:
    label: str
    kind: type
    help: str
    choices: tuple[Any, ...] = ()
    most: float = 1e15
    thousand: int = 1000  # what a typed k stands for
    unit: str = ""  # a pattern for the unit that may be typed after the number

    def parse(self, value: object) -> Any:
        """The value in its own type, whether it came as text, JSON or a number."""
        text = str(value).strip()
        try:
            if self.kind is bool:
                return {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}[text.lower()]
            parsed: Any = text[:200] if self.kind is str else self._number(text)
            if self.kind is int:
                parsed = int(parsed) if parsed.is_integer() else math.nan
            if parsed in self.choices if self.choices else self.kind is str or 1e-6 <= parsed <= self.most:
                return parsed
        except (KeyError, ValueError):
            pass
        numeric = f"a positive {'whole ' if self.kind is int else ''}number up to {self.most:,.0f}"
        wanted = " or ".join(map(str, self.choices)) or ("true or false" if self.kind is bool else numeric)
        raise InputError(f"{self.label} must be {wanted}, but is {text[:40]!r}.")

    def _number(self, text: str) -> float:
        return typed_number(re.sub(f"(?:{self.unit})$", "", text[:200]), self.thousand)


class MeshSpec(FactSpec):
    def parse(self, value: object) -> str:
        try:
            return mesh_text(parse_mesh(str(value)[:200]))
        except ValueError:
            axes = ", ".join(axis for axis in AXES if axis != "unknown")
            raise InputError(
                f"{self.label} must be sizes such as tp=2,dp=4,pp=2, with each of {axes} at most once, "
                f"but is {str(value)[:40]!r}."
            ) from None


def _fact(label: str, help: str, choices: tuple[Any, ...] = (), default: Any = None, **spec: Any) -> Any:
    """A field of `Facts`, with all of its `FactSpec` but the kind, which its annotation gives."""
    return field(default=default, metadata={"label": label, "help": help, "choices": choices, **spec})


@dataclass(frozen=True)
class Facts:
    """None is unknown. `origins` says in words where each known fact came from."""

    gpus: int | None = _fact("GPU count", "The job's world size, logged or not.", most=2**20, thousand=1024)
    gpu_model: str | None = _fact("GPU model", "Gives the peak rate and the link's bandwidth.")
    gpus_per_node: int = _fact("GPUs a node", "Places the node boundaries.", most=2**20, default=8)
    bandwidth: float | None = _fact(
        "Bandwidth (GB/s)", "A link's 10^9 bytes a second, in one direction.", most=1e6, unit="GB/s|GBps"
    )
    mesh: str | None = _fact("Layout", "Sizes by axis, from the one with consecutive ranks outwards: tp=2,dp=4,pp=2.")
    topology: str | None = _fact(
        "Topology", "How the ranks work together.", ("ring", "pipeline", "data_parallel", "mesh")
    )
    ring_stride: int | None = _fact("Ring stride", "Rank r sends to r + stride: the Ulysses degree.", most=2**20)
    ring_direction: int = _fact("Ring direction", "1 sends to higher ranks, -1 to lower ones.", (1, -1), default=1)
    stages: int | None = _fact("Pipeline stages", "Stages hold consecutive ranks.", most=2**20)
    micro_batches: int | None = _fact("Micro-batches", "Those of one pipeline, in one iteration.", most=2**20)
    micro_batch: int | None = _fact("Micro-batch size", "Sequences in one micro-batch.", most=2**20)
    chunks: int | None = _fact("Chunks a rank", "Virtual stages of an interleaved pipeline.", most=2**10)
    schedule: str | None = _fact(
        "Pipeline schedule", "Others are measured, and not replayed.", ("1f1b", "gpipe", "interleaved", "other")
    )
    zero: int | None = _fact("ZeRO stage", "3 is FSDP.", (0, 1, 2, 3))
    sequence_parallel: bool | None = _fact(
        "Sequence parallelism", "Megatron's kind, inside the tensor-parallel groups."
    )
    recompute: str | None = _fact("Recomputation", "Of activations, in backward.", ("none", "selective", "full"))
    flash: bool | None = _fact("Fused attention", "FlashAttention or cuDNN: the scores never reach memory.")
    overlap: bool | None = _fact("Overlapped TP", "Megatron's --tp-comm-overlap, or torchtitan's async TP.")
    gpu_memory: float | None = _fact("GPU memory (GiB)", "One GPU's. Replaces the model's own.", most=1e5, unit="Gi?B")
    params: float | None = _fact("Parameters", "All of the model's parameters, embeddings too.")
    active_params: float | None = _fact("Active parameters", "Of a mixture of experts: those that one token uses.")
    vocab: int | None = _fact("Vocabulary", "Sizes the input embedding, which does no FLOPs.", most=1e8)
    tied_embeddings: bool | None = _fact(
        "Tied embeddings", "The input embedding is the output layer too, so it counts."
    )
    experts: int | None = _fact("Experts", "In each layer of a mixture of experts.", most=1e7)
    layers: int | None = _fact("Layers", "Transformer layers; for a ring, attention calls an iteration.", most=1e5)
    hidden: int | None = _fact("Hidden size", "The model's width.", most=1e7, thousand=1024)
    ffn: int | None = _fact("Feed-forward size", "The inner width; of one expert, if any.", most=1e8, thousand=1024)
    gated: bool | None = _fact("Gated feed-forward", "It has three matrices, as SwiGLU does.")
    seq_len: int | None = _fact(
        "Sequence length", "Tokens in one whole sequence, over all ranks. 32k is 32,768.", most=1e10, thousand=1024
    )
    batch: int | None = _fact("Batch", "Sequences an iteration, over the whole job.", most=1e9, thousand=1024)
    heads: int | None = _fact("Query heads", "For attention FLOPs.", most=1e5)
    kv_heads: int | None = _fact("Key and value heads", "Fewer than the query heads where they are grouped.", most=1e5)
    head_dim: int | None = _fact("Head size", "For attention FLOPs.", most=1e5)
    causal: bool | None = _fact("Causal mask", "Halves the attention FLOPs of a ring.")
    precision: str | None = _fact("Precision", "fp8 doubles the peak rate.", ("bf16", "fp8"))
    peak_tflops: float | None = _fact(
        "Peak TFLOP/s", "Dense, per GPU. Replaces the model's own.", most=1e6, unit="(?i:tflop(s|/s)?)"
    )
    logged_peak_tflops: float | None = _fact("Framework's peak TFLOP/s", "What its own MFU was divided by.", most=1e6)
    unprofiled_time: float | None = _fact(
        "Step without the profiler (s)", "Tells how much of a trace's idle time is the profiler's.", unit="s"
    )
    model_name: str | None = _fact("Model's name", "Runs that name different models are different jobs.")
    logged_batch: int | None = _fact("Batch as logged", "With accumulation; it may be one GPU's.", most=1e9)
    series: str | None = _fact("Series", "Runs of one series share a line on the Scaling page.")
    variant: str | None = _fact("Variant", "How its set-up differs from other runs of the same work and GPU count.")
    scaling: str | None = _fact("Kind of scaling", "How the work grows.", ("strong", "weak", "weak-sequence"))
    simulated: bool | None = _fact("Simulated", "The timings come from a simulator.")

    origins: Mapping[str, str] = field(default_factory=dict)
    replaced: Mapping[str, Any] = field(default_factory=dict)  # what the input stated, where the user overrode it
    gpus_is_floor: bool = False  # the count is only the highest rank or step that was seen

    @property
    def is_attention_alone(self) -> bool:
        """A ring's log times attention, whatever model that belongs to. Its layers are its attention calls."""
        return self.topology == "ring"

    def origin(self, name: str) -> str:
        return self.origins.get(name, "unknown" if getattr(self, name) is None else "assumed")

    def known(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SPECS if getattr(self, name) is not None}

    def stating(self, origin: str, /, **values: object) -> "Facts":
        """These facts with others laid over them. A None changes nothing; a wrong value is an error."""
        if strangers := sorted(set(values) - set(SPECS)):
            raise InputError(f"There is no fact named {strangers[0]!r}. The facts are {', '.join(SPECS)}.")
        return self._with(origin, {name: SPECS[name].parse(one) for name, one in values.items() if one is not None})

    def _with(self, origin: str, parsed: Mapping[str, Any]) -> "Facts":
        origins = {**self.origins, **dict.fromkeys(parsed, origin)}
        is_floor = self.gpus_is_floor and "gpus" not in parsed
        overridden = [name for name in parsed if origin == BY_USER and self.origins.get(name) not in (None, BY_USER)]
        replaced = {name: getattr(self, name) for name in overridden} | dict(self.replaced)
        return replace(self, **parsed, origins=origins, replaced=replaced, gpus_is_floor=is_floor)

    def at_least(self, origin: str, gpus: int | None) -> "Facts":
        """For readers: a GPU count that is only a lower bound, unless one is known."""
        facts = self.filling(origin, gpus=gpus)
        return replace(facts, gpus_is_floor=True) if facts.gpus != self.gpus else facts

    def filling(self, origin: str, /, **values: object) -> "Facts":
        """For readers: the first source of a fact wins, and a value that cannot be right stays unknown."""
        parsed = {}
        for name, value in values.items():
            if value is not None and name in SPECS and name not in self.origins:
                with suppress(InputError):
                    parsed[name] = SPECS[name].parse(value)
        return self._with(origin, parsed) if parsed else self


def _spec_of(fact: Field[Any]) -> FactSpec:
    kind: Any = (get_args(fact.type) or [fact.type])[0]  # the int of `int | None`
    return (MeshSpec if fact.name == "mesh" else FactSpec)(kind=kind, **fact.metadata)


SPECS = {fact.name: _spec_of(fact) for fact in fields(Facts) if fact.metadata}
