"""Composer's console logger with its speed monitor."""

import numpy as np
import polars as pl

from ringprof_core.model.run import Note
from ringprof_core.readers.attempts import MEMORY, TIME, Attempt
from ringprof_core.readers.base import Options
from ringprof_core.readers.extracts import picked
from ringprof_core.readers.frameworks.log import Start, split, starts_of, timed
from ringprof_core.readers.log_runs import log_reader
from ringprof_core.readers.steps.table import STEP
from ringprof_core.sources import File
from ringprof_core.sources.text import LAUNCHER_PREFIX

_HEADER = r"\[(?:Eval )?(?:batch|token|sample)=\d"
_FIGURES = {
    "header": r"\[(?:batch|token|sample)=#",
    "done": "time/batch:#",
    "batches": "throughput/batches_per_sec:#",
    "tokens_per_s": "throughput/tokens_per_sec:#",
    "tokens_per_s_per_gpu": "throughput/device/tokens_per_sec:#",
    "samples_per_s": "throughput/samples_per_sec:#",
    "flops": "throughput/device/flops_per_sec:#",
    "logged_mfu": "throughput/device/mfu:#",
    **{kind: f"memory/(?:current_)?{kind}_mem:#" for kind in MEMORY},  # in 10^9 bytes
}
_FACTS = {
    "seq_len": "max_seq_len",
    "hidden": "d_model",
    "layers": "n_layers",
    "heads": "n_heads",
    "kv_heads": "kv_n_heads",
    "batch": "global_train_batch_size",
    "micro_batch": "device_train_microbatch_size",
    "params": "n_params",
    "active_params": "n_active_params",
}
_START_UP = rf"\b(?:{'|'.join(_FACTS.values())}|num_nodes|num_gpus_per_node)[:=]"
_SETTINGS = rf"{_START_UP}|(?i:amp_fp8|sharding_strategy:| activation_checkpointing:)"
_NO_TIMES = "is a Composer log without throughput. Add the SpeedMonitor callback, and let its window fill."


def sniff(head: str) -> bool:
    return "composer_version:" in head or "Train throughput/" in head or "Train time/batch" in head


def read(file: File, options: Options) -> list[Attempt]:
    blocks, said = picked(file, rf"{_HEADER}|Train (time/batch|throughput/|memory/)", _SETTINGS)
    said = said.filter(~pl.col("text").str.contains("Train "))  # the micro-batch is also printed with every batch
    table = split(_one_line_a_batch(blocks), _FIGURES)
    table = table.rows(table["batches"] > 0)
    columns = {metric.name: table[kind] * 1e9 for kind, metric in MEMORY.items()}
    columns |= {TIME: 1 / table["batches"], "logged_tflops_per_gpu": table["flops"] / 1e12}
    columns[STEP] = np.where(np.isnan(table["done"]), table["header"], table["done"] + 1)
    return timed(file, [_attempt(start) for start in starts_of(table.adding(columns), said, _START_UP)], _NO_TIMES)


def _one_line_a_batch(lines: pl.DataFrame) -> pl.DataFrame:
    """Each figure has a line under its batch's header, and the blocks of several ranks interleave."""
    text = pl.col("text")
    prefix = text.str.extract(LAUNCHER_PREFIX, 0).str.strip_chars().alias("prefix")
    block = text.str.contains(_HEADER).cum_sum().over(prefix).alias("block")
    return lines.group_by(prefix, block, maintain_order=True).agg(pl.first("line"), text.str.join(" | "))


def _attempt(start: Start) -> Attempt:
    nodes, gpus_per_node = start.number("num_nodes:#"), start.number("num_gpus_per_node:#")
    if nodes and gpus_per_node:
        start.state(gpus=nodes * gpus_per_node, gpus_per_node=gpus_per_node)
    sharding = start.word(r"(?i)sharding_strategy: (\w+)") or ""
    recomputes = start.word(r"(?i) activation_checkpointing: (\w+)") or ""
    start.state(
        **{fact: start.number(rf"\b{setting}[:=]#") for fact, setting in _FACTS.items()},
        precision=start.word("(?i)amp_(fp8)") and "fp8",
        zero={"full_shard": 3, "shard_grad_op": 2}.get(sharding.lower()),
        recompute={"true": "full", "false": "none"}.get(recomputes.lower()),
    )
    for batches in start.steps["batches"][:1]:
        start.notes.append(Note("Composer logs rolling means, so one slow batch shows in several records."))
        if batches < 0.01:
            doubt = f"{0.00005 / batches:.1%}"
            start.notes.append(Note(f"batches_per_sec has four decimals, so the time is uncertain by {doubt}."))
    return start.attempt()


ADVICE = "add Composer's Profiler with torch_prof_folder set, which writes a trace for each rank"
READER = log_reader("composer", sniff, read, ADVICE)
