"""Published sweeps as the planner's table. A cluster is calibrated alone; a sweep may hold several."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ringprof_core.analysis.planning.table import Row, shape_of, table_of
from ringprof_core.planner import plan, rows_in
from ringprof_core.sources.blob import Blob

_LLAMA = {"layers": 32, "hidden": 4096, "heads": 32, "gated": True}
_USP_MODELS = {
    "LLaMA2-7B": _LLAMA | {"ffn": 11008, "kv_heads": 32, "vocab": 32000},
    "LLaMA3-8B": _LLAMA | {"ffn": 14336, "kv_heads": 8, "vocab": 128256},
}


@dataclass(frozen=True)
class Cluster:
    sweep: str
    runs: pl.DataFrame
    has_memory: bool = True  # whether the table says enough to reckon it

    @property
    def gpu(self) -> str:
        return str(self.runs["gpu_model"][0])


def clusters(folder: Path) -> list[Cluster]:
    """Every CSV in the folder, and the two tables of ring against Ulysses if they lie in `../tables`."""
    found = [
        Cluster(path.stem, runs)
        for path in sorted(folder.glob("*.csv"))
        for runs in table_of(rows_in(Blob(path.name, path)), path.name).partition_by("gpu_model")
    ]
    for name, convert in (("usp_a800_training", _usp), ("loongtrain_attention_64gpu", _loongtrain)):
        if (path := folder.parent / "tables" / f"{name}.csv").exists():
            found.append(Cluster(name, table_of(map(convert, pl.read_csv(path).to_dicts()), name), has_memory=False))
    return found


def unfitted(folder: Path) -> list[Cluster]:
    """Megatron's two scaling tables. They leave too much unsaid to fit the defaults on."""
    stacks: dict[str, Row] = {
        "megatron_weak_scaling_a100_2021": {"gpu_model": "A100", "flash": False, "recompute": "full", "zero": 0},
        "megatron_weak_scaling_h100": {"gpu_model": "H100", "overlap": True, "recompute": "none", "zero": 1},
    }
    return [
        Cluster(name, table_of((_megatron(row, stack) for row in pl.read_csv(path).to_dicts()), name), has_memory=False)
        for name, stack in stacks.items()
        if (path := folder.parent / "tables" / f"{name}.csv").exists()
    ]


def _megatron(row: Row, stack: Row) -> Row:
    """Its TFLOP/s count masked attention and recomputation. What it leaves unsaid is taken to be the best that fits."""
    layers, hidden, vocab, seq_len = row["n_layers"], row["hidden_size"], row["vocab_size"], row["seq_len"]
    model = {"layers": layers, "hidden": hidden, "heads": row.get("n_heads", hidden // 128), "vocab": vocab}
    tp = row.get("tp") or min(row["model_parallel_size"], 8)
    mesh = {"tp": tp, "pp": row.get("pp") or row["model_parallel_size"] // tp, "ring": 1, "ulysses": 1}
    job = {"gpus": row["gpus"], "seq_len": seq_len, "batch": row["global_batch_seqs"], "tied": True}
    best = plan(**model | mesh | job | stack, sequence_parallel="overlap" in stack).best
    passes = 3 + (stack["recompute"] == "full")
    flops = passes * layers * hidden * (24 * hidden + 4 * seq_len) + 6 * vocab * hidden
    return best | {"time_s": flops * seq_len * job["batch"] / (row["gpus"] * row["tflops_per_gpu"] * 1e12)}


def _usp(row: Row) -> Row:
    """Megatron-LM with ZeRO 1 and sequence parallelism. Its TFLOP/s are taken to count only unmasked attention."""
    model, seq_len = _USP_MODELS[row["model"]], row["seq_len"]
    row = row | model | {"zero": 1, "sequence_parallel": row["tp"] > 1, "network_gbit_s": 1600}
    shape = shape_of(table_of([row], "USP").row(0, named=True))
    flops = 6 * (shape.params - shape.vocab * shape.hidden) + 6 * shape.layers * shape.hidden * seq_len
    return row | {"time_s": flops * seq_len * row["global_batch"] / (row["gpus"] * row["tflops_per_gpu"] * 1e12)}


def _loongtrain(row: Row) -> Row:
    """Attention alone: one layer whose width leaves nothing to the products. Both placements are scored as ours."""
    cluster = {"gpu_model": "A800", "network_gbit_s": 800}
    model = {"layers": 1, "hidden": row["heads"], "ffn": 0, "vocab": 0, "batch": 1}
    return row | cluster | model | {"time_s": row["fwd_bwd_ms"] / 1000}
