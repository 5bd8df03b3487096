"""torchtitan's console log. It prints no step time, so that comes from the tokens a step and the rate."""

import math
import re

import numpy as np
import polars as pl

from ringprof_core.model.mesh import mesh_text
from ringprof_core.model.run import Note
from ringprof_core.readers.attempts import MEMORY, TIME, Attempt, Figures
from ringprof_core.readers.base import Options
from ringprof_core.readers.extracts import picked
from ringprof_core.readers.frameworks.log import Start, split, starts_of, timed
from ringprof_core.readers.log_runs import log_reader
from ringprof_core.readers.steps.table import RANK, STEP, TOKENS
from ringprof_core.sources import File

_STEP = r"step:\s*\d{1,12}\s+loss:.*\b[tw]ps:\s*[\d,.]*\d\s"
_RATE = "tokens_per_s_per_gpu"
_FIGURES = {
    STEP: r"step:#\s+loss:",
    RANK: r"\[rank-?#",
    "global rank": r"\[rank-?#/\d",  # torchrun's prefix, which has no world size, is the rank on its node
    _RATE: r"\b[tw]ps:#",
    "logged_tflops_per_gpu": "tflops:#",
    "percent": "mfu:#",
    "GiB": "memory:#",
}
_SHAPE = {"hidden": "dim", "layers": "n_layers", "vocab": "vocab_size", "heads": "n_heads", "kv_heads": "n_kv_heads"}
_SHAPE |= {"head_dim": "head_dim"}
_SCHEDULES = {"1f1b": "1f1b", "gpipe": "gpipe", "interleaved1f1b": "interleaved"}
_FP8 = r"(?i)((?:float8|mxfp8).* (?:active|enabled)|active with recipe mxfp8|(?:Swapped|layers) to (?:Float8|MX))"
_START_UP = "Starting job:|device mesh|capacity:|global batch size|tokens per train step"
_SETTINGS = (
    rf"{_START_UP}|batch size|Peak FLOPS|total parameters|dim|Total parameter count|n_layers|vocab_size|"
    r"weight_tying|tie_word|microbatches and|(?i:float8|mxfp8)|MXLinear|heads|Applied "
)
_NO_TIMES = "is a torchtitan log without step lines. Lower --metrics.log_freq."


def sniff(head: str) -> bool:
    return re.search(f"(?<!validate ){_STEP}", head) is not None or "[titan]" in head


def read(file: File, options: Options) -> list[Attempt]:
    steps, said = picked(file, _STEP, _SETTINGS)
    table = split(steps.filter(~pl.col("text").str.contains("validate step:")), _FIGURES)
    starts = starts_of(table.rows(table[_RATE] > 0), said, _START_UP)
    return timed(file, [_attempt(start) for start in starts], _NO_TIMES)


def _attempt(start: Start) -> Attempt:
    _state_mesh(start)
    _state_set_up(start)
    steps, printed, facts = start.steps, start.printed, start.facts
    tokens = start.number("# tokens per train step") or (facts.batch or 0) * (facts.seq_len or 0) or np.nan
    start.put({TOKENS: np.full(len(steps), tokens), "logged_mfu": steps["percent"] / 100})
    if start.gpus and tokens > 0:
        start.put({TIME: tokens / (steps[_RATE] * start.gpus)})
    else:
        start.notes.append(Note("The log lacks the mesh or the batch size, so times come from its timestamps."))
        start.time_by_clock()
    ranks = printed[RANK if (start.gpus or math.inf) <= facts.gpus_per_node else "global rank"]
    return start.attempt(more=[Figures(MEMORY["peak_reserved"].name, printed[STEP], ranks, printed["GiB"] * 2**30)])


def _state_set_up(start: Start) -> None:
    stages, peak = start.facts.stages or 1, start.number("Peak FLOPS used for computing MFU:#")
    schedule, all_chunks = start.word(r"(\w+) with \d+ microbatches and"), start.number(r"\d microbatches and#")
    sharding = start.word(r"Applied (?:\w+ ){0,2}([FH]SDP|DDP)")
    start.state(
        batch=start.number("global batch size#"),
        seq_len=start.number("(?:sequence length|maximum context length)#"),
        micro_batch=None if stages > 1 else start.number("local batch size#"),  # stages split it further
        logged_peak_tflops=peak and peak / 1e12,
        gpu_model=start.word("capacity: (.+) with"),
        gpu_memory=start.number("capacity: .+ with#"),
        params=start.number("size:# total parameters"),
        active_params=start.number("parameter count.*sparse#") and start.number("parameter count.*active#"),
        schedule=schedule and _SCHEDULES.get(schedule.lower(), "other"),
        micro_batches=start.number("with# microbatches and"),
        chunks=all_chunks and start.facts.stages and all_chunks / stages,
        recompute=start.word("Applied (selective|full) activation checkpointing"),
        zero=sharding and (0 if sharding == "DDP" else 3),
        precision=start.word(_FP8) and "fp8",
        tied_embeddings=start.word(r'(?:weight_tying|tie_word_embeddings)"?[=:][ \t]*(\w+)'),
        **{fact: start.number(rf'\b{name}"?[=:]#') for fact, name in _SHAPE.items()},
    )


def _state_mesh(start: Start) -> None:
    """Ranks go to TP first, then to CP, DP and PP. Experts reuse those GPUs, from the innermost on."""
    line = start.word(r"device mesh(.*(?:\w=|\[)\d.*)") or ""
    pairs = re.findall(r"(\w+)=(\d{1,7})", line)
    if old := re.search(r"with \[(.*)\], \[([\d, ]*)\]", line):
        pairs = list(zip(re.findall(r"\w+", old[1]), re.findall(r"\d{1,7}", old[2]), strict=False))
    sizes = {name: int(size) for name, size in pairs}
    experts, expert_tensor = sizes.pop("ep", 1), sizes.pop("etp", 1)
    if not sizes:
        return
    data = math.prod(size for name, size in sizes.items() if name.startswith("dp"))
    axes = [("tp", sizes.get("tp", 1)), ("ring", sizes.get("cp", 1)), ("dp", data), ("pp", sizes.get("pp", 1))]
    gpus = math.prod(sizes.values())
    is_understood = math.prod(size for _, size in axes) == gpus
    axes.insert(0 if expert_tensor == 1 else 1, ("ep", experts))
    mesh = mesh_text(axis for axis in axes if axis[1] > 1) if is_understood else None
    start.state(gpus=gpus, stages=sizes.get("pp"), mesh=mesh)


ADVICE = "run torchtitan with --profiler.enable_profiling, which writes a trace for each rank"
READER = log_reader("torchtitan", sniff, read, ADVICE)
