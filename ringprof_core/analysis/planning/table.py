"""The planner's one table: a row is a cluster, a model, a batch and a layout, and perhaps what was measured."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import lru_cache
from typing import Any

import polars as pl

from ringprof_core.errors import InputError, LimitError
from ringprof_core.model.facts import SPECS, FactSpec
from ringprof_core.model.hardware import GIB, GPUS, Gpu, find_gpu
from ringprof_core.model.model_config import Shape

MOST_ROWS = 20_000
Row = dict[str, Any]


def _size(label: str, about: str = "", most: float = 2**20) -> FactSpec:
    return FactSpec(label, int, about, most=most, thousand=1024)


def _switch(label: str, about: str = "") -> FactSpec:
    return FactSpec(label, bool, about)


CLUSTER = {
    **{name: SPECS[name] for name in ("gpu_model", "gpus", "gpus_per_node", "gpu_memory")},
    "network_gbit_s": FactSpec("Network (Gbit/s)", float, "One node's, all its cards together.", most=1e6),
}
MODEL = {
    **{name: SPECS[name] for name in ("layers", "hidden", "ffn", "heads", "kv_heads", "head_dim", "vocab", "gated")},
    "tied": SPECS["tied_embeddings"],
    "experts": SPECS["experts"],
    "active_experts": _size("Active experts", "Those that the router picks for a token."),
    "shared_ffn": _size("Shared experts' size", "The width that every token passes beside its experts.", 1e8),
    "dense_layers": _size("Dense layers", "Without experts, in a model that has them."),
    "dense_ffn": _size("Dense layers' size", "Their feed-forward width.", 1e8),
    "latent_attention": _size("Latent attention", "A layer's attention parameters, if low-rank.", 1e12),
}
WORK = {
    **{name: SPECS[name] for name in ("seq_len", "batch", "precision", "flash", "overlap")},
    "selective_ops": _switch("Selective by operator", "torchtitan's selective recomputation, not Megatron's."),
}
LAYOUT = {
    "tp": _size("TP"),
    "pp": _size("PP"),
    "dp": _size("DP"),
    "ring": _size("Ring"),
    "ulysses": _size("Ulysses"),
    "ep": _size("EP"),
    **{name: SPECS[name] for name in ("chunks", "micro_batch", "zero", "sequence_parallel", "recompute")},
    "zigzag": _switch("Zigzag", "Balances a ring's causal work."),
}
MEASURED = {
    "name": FactSpec("Name", str, ""),
    "time_s": FactSpec("Step time (s)", float, "", most=1e7),
    "memory_gib": FactSpec("Peak memory (GiB)", float, "", most=1e5),
    "out_of_memory": _switch("Out of memory"),
    "assumed": FactSpec("Assumed", str, "The columns that a run's log did not state."),
}
STATED = CLUSTER | MODEL | WORK | LAYOUT
COLUMNS = STATED | MEASURED
SCHEMA: dict[str, Any] = {name: spec.kind for name, spec in COLUMNS.items()}
NEEDED = ("gpu_model", "gpus", "layers", "hidden", "heads", "seq_len", "batch")
MESH = ("tp", "pp", "dp", "ring", "ulysses")
AS_STATED = ~pl.col("assumed").fill_null("").str.contains_any(list(LAYOUT))  # of a measured row

_MAY_BE_ZERO = (
    "ffn",
    "vocab",
    "experts",
    "active_experts",
    "shared_ffn",
    "dense_layers",
    "dense_ffn",
    "latent_attention",
)
_ZERO_IS_UNKNOWN = ("time_s", "memory_gib", "network_gbit_s")
_BLANK = ("", "nan", "null", "na", "n/a", "-")
_SPELLINGS = {
    "cp": "ring",
    "tied_embeddings": "tied",
    "gpu": "gpu_model",
    "global_batch": "batch",
    "oom": "out_of_memory",
    **dict.fromkeys(("step_time", "step_time_s"), "time_s"),
}
_SYNONYMS = {("precision", "fp16"): "bf16", ("recompute", "true"): "full", ("recompute", "false"): "none"}
_DEFAULTS: Row = {
    **dict.fromkeys((*MESH, "ep", "chunks", "micro_batch"), 1),
    **dict.fromkeys(_MAY_BE_ZERO, 0),
    **dict.fromkeys(("gated", "tied", "overlap", "selective_ops", "sequence_parallel", "out_of_memory"), False),
    "gpus_per_node": 8,
    "vocab": 32_000,
    "precision": "bf16",
    "flash": True,
    "zigzag": True,
    "zero": 0,
    "recompute": "none",
}


def parsed(values: Mapping[str, object]) -> Row:
    """The known columns that are filled in, each in its own type."""
    named = {_SPELLINGS.get(name, name): value for name, value in values.items() if value is not None}
    cells = {name: _cell(name, str(value).strip()) for name, value in named.items() if name in COLUMNS}
    if size := re.search(r"(?<![\d.])(\d{2,3}) ?GB", str(named.get("gpu_model")), re.IGNORECASE):
        gpu = gpu_named(cells["gpu_model"])  # the same chip is sold with other memory, as in `H100 94GB`
        cells["gpu_memory"] = cells.get("gpu_memory") or gpu.memory_bytes / GIB * (int(size[1]) / gpu.memory_gb)
    return {name: value for name, value in cells.items() if value is not None}


@lru_cache(4096)
def _cell(name: str, text: str) -> Any:
    is_zero = text in ("0", "0.0")
    if text.lower() in _BLANK or (is_zero and name in _ZERO_IS_UNKNOWN):
        return None
    if is_zero and name in _MAY_BE_ZERO:
        return 0
    word = _SYNONYMS.get((name, text.lower()), text.lower())
    value = COLUMNS[name].parse(word if COLUMNS[name].choices else text)
    return gpu_named(value).name if name == "gpu_model" else value


@lru_cache(256)
def gpu_named(name: str) -> Gpu:
    if gpu := find_gpu(name):
        return gpu
    raise InputError(f"The rates of the GPU {name[:40]!r} are unknown. Choose the nearest of {', '.join(GPUS)}.")


def completed(stated: Row) -> Row:
    """With a default in every column that has one."""
    row = _DEFAULTS | stated
    if "dp" in stated:
        row.setdefault("gpus", math.prod(row[axis] for axis in MESH))
    if missing := [name for name in NEEDED if name not in row]:
        raise InputError(f"A plan needs {', '.join(missing)}.")
    gpu = gpu_named(row["gpu_model"])
    if gpu.peak(row["precision"]) is None:
        raise InputError(f"The {gpu.name} has no {row['precision']}. Choose bf16.")
    if row["experts"] > 1 and not 0 < row["active_experts"] <= row["experts"]:
        raise InputError(f"How many of the {row['experts']} experts does a token use? Type the shape's active_experts.")
    if row["heads"] % row.get("kv_heads", 1) or row["heads"] > row["hidden"] or row["dense_layers"] > row["layers"]:
        raise InputError(
            "This shape contradicts itself: the key and value heads must divide the query heads, the heads be no "
            "more than the hidden size, and the dense layers no more than the layers."
        )
    derived = {
        "dp": max(row["gpus"] // math.prod(row[axis] for axis in MESH), 1),
        "ffn": row["hidden"] * 8 // 3 if row["gated"] else row["hidden"] * 4,
        "kv_heads": row["heads"],
        "head_dim": row["hidden"] // row["heads"],
        "network_gbit_s": usual_network_gbit_s(gpu, row["gpus_per_node"]),
        "gpu_memory": gpu.memory_bytes / GIB,
    }
    return row | derived | stated | ({} if row["experts"] > 1 else {"experts": 0, "active_experts": 0})


def overlaid(base: Row, over: Row) -> Row:
    """Another GPU brings its own memory and network, and a whole new shape takes nothing from the old one."""
    stale = (
        set(MODEL)
        if {"layers", "hidden", "heads"} <= set(over) and base.get("hidden", over["hidden"]) != over["hidden"]
        else set()
    )
    if "gpu_model" in base and over.get("gpu_model", base["gpu_model"]) != base["gpu_model"]:
        stale |= {"gpu_memory", "network_gbit_s"}
    return {name: value for name, value in base.items() if name not in stale} | over


def usual_network_gbit_s(gpu: Gpu, gpus_per_node: int) -> float:
    """A card for each GPU, as in the makers' own servers; one card in all for a server of PCIe GPUs."""
    return 200.0 if gpu.link.startswith("PCIe") else (400.0 if gpu.has_fp8 else 200.0) * gpus_per_node


def shape_of(row: Row) -> Shape:
    return Shape(**{field.name: row[field.name] for field in fields(Shape)})


def as_table(rows: Iterable[Row]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), schema=SCHEMA)


def table_of(rows: Iterable[Mapping[str, object]], name: str, job: Row | None = None) -> pl.DataFrame:
    """`job` fills the columns that the rows lack."""
    whole = []
    for number, row in enumerate(rows, 1):
        if number > MOST_ROWS:
            raise LimitError(f"{name} has over {MOST_ROWS:,} rows. Split it.")
        try:
            is_oom = str(row.get("time_s")).strip().lower() in ("oom", "out of memory")
            cells = parsed({**row, "time_s": None, "out_of_memory": True} if is_oom else row)
            whole.append(completed({"name": f"row {number}"} | overlaid(job or {}, cells)))
        except InputError as error:
            raise InputError(f"{name}, row {number}: {error}") from None
    if not whole:
        raise InputError(f"{name} has no rows. It needs a header with {', '.join(NEEDED)}, and a row a layout.")
    return as_table(whole)
