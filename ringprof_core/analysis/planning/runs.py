"""Loaded runs as rows of the planner's table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import polars as pl

from ringprof_core.analysis.efficiency import mfu
from ringprof_core.analysis.efficiency.memory import peak_memory
from ringprof_core.analysis.measure.summary import summarize
from ringprof_core.analysis.planning.calibration import Machine
from ringprof_core.analysis.planning.estimate import ranked
from ringprof_core.analysis.planning.layouts import Layouts
from ringprof_core.analysis.planning.memory import Footprint, memory_parts
from ringprof_core.analysis.planning.table import (
    CLUSTER,
    LAYOUT,
    MESH,
    MODEL,
    NEEDED,
    STATED,
    WORK,
    Row,
    as_table,
    completed,
    parsed,
    shape_of,
)
from ringprof_core.analysis.stops.ending import ending
from ringprof_core.errors import InputError
from ringprof_core.model.hardware import GIB, find_gpu
from ringprof_core.model.memo import once_per_run
from ringprof_core.model.run import Run

_SAME_SIZE = 0.1  # logs round their parameter counts, and pad their vocabularies
_MOST_RUNS = 60  # the latest; more teach nothing new
_SETTINGS = ("micro_batch", "zero", "sequence_parallel", "recompute")
_WORTH_SAYING = ("gpu_model", "heads", "ffn", "vocab", "dp", "micro_batch", "zero", "recompute")


@once_per_run
def stated_by(run: Run) -> Row:
    """The columns that the run's log or its user state."""
    facts, tokens = run.facts, mfu.tokens_per_iteration(run)
    known = facts.known() | dict(summarize(run).layout or {})
    if not facts.batch and tokens and facts.seq_len:
        known["batch"] = round(tokens / facts.seq_len) or None
    if _ran_out(run) and (event := ending(run).event) and event.total:
        known.setdefault("gpu_memory", event.total / GIB)
    known["gpu_model"] = facts.gpu_model if find_gpu(facts.gpu_model) else None
    if facts.micro_batches and not facts.micro_batch and known.get("batch"):
        known["micro_batch"] = known["batch"] // (facts.micro_batches * known.get("dp", 1)) or None
    row = parsed(known | {"selective_ops": run.format == "torchtitan"})
    return _with_widths(row, facts.params, facts.active_params)


def _with_widths(row: Row, params: float | None, active: float | None) -> Row:
    """A log seldom gives the feed-forward size or the active experts, but its parameter counts do."""
    if not (row.get("layers") and row.get("hidden")):
        return row
    row = {"heads": max(row["hidden"] // 128, 1)} | row
    sizes = {name: row[name] for name in MODEL if name in row}
    try:
        shape = shape_of(
            completed({"gpu_model": "H100", "gpus": 1, "seq_len": 1, "batch": 1, "active_experts": 1} | sizes)
        )
    except InputError:
        return row
    if params and "ffn" not in row:
        rest, per_width = replace(shape, ffn=0).params, replace(shape, ffn=1).params - replace(shape, ffn=0).params
        shape = replace(shape, ffn=max(round((params - rest) / per_width / 128), 1) * 128)
        row["ffn"] = shape.ffn
    if shape.experts and active and (one := replace(shape, active_experts=2).active_params - shape.active_params):
        row["active_experts"] = min(max(1 + round((active - shape.active_params) / one), 1), shape.experts)
    return row


def job_of(run: Run) -> Row:
    return {name: value for name, value in stated_by(run).items() if name in CLUSTER | MODEL | WORK}


def has_shape(run: Run) -> bool:
    return not run.facts.is_attention_alone and bool(run.facts.layers and run.facts.hidden)


def row_of(run: Run, job: Row) -> Row:
    """The planned job lends its cluster to a run that names no other, and its shape to a run of the same size."""
    own, facts = stated_by(run), run.facts
    if facts.is_attention_alone:
        raise InputError("It times attention alone.")
    if "layers" in own and "hidden" in own:
        same_model = all(own[name] == job.get(name) for name in ("layers", "hidden"))
    else:
        same_model = "layers" in job and abs((facts.params or 0) / shape_of(job).params - 1) < _SAME_SIZE
    lent = {
        name: job[name] for name in (*(MODEL if same_model else ()), "gpu_model", "flash", "overlap") if name in job
    }
    if own.get("gpu_model", job["gpu_model"]) == job["gpu_model"]:
        lent |= {name: job[name] for name in ("network_gbit_s", "gpu_memory") if name in job}
    derived = {name for name in ("heads", "ffn") if getattr(facts, name) is None}
    known = lent | {name: value for name, value in own.items() if name not in derived & set(lent)}
    if missing := [STATED[name].label for name in NEEDED if name not in known]:
        raise InputError(f"Its log lacks these facts: {', '.join(missing)}.")
    row = completed(known)
    stated = {*own, *(["dp"] if own.keys() & MESH or row["gpus"] == 1 else [])} - (derived & {"heads"})
    stated |= {"zero"} if row["dp"] * row["ring"] * row["ulysses"] == 1 else set()
    stated |= set(MODEL) if same_model and "layers" not in own else set()  # the user chose that model
    assumed = ", ".join(name for name in _WORTH_SAYING if name not in stated)
    return row | {"name": run.name, "assumed": assumed or None}


def measured_runs(runs: Sequence[Run], job: Row) -> tuple[pl.DataFrame, dict[str, str]]:
    """The runs that can calibrate, and why each other one cannot."""
    rows, unused = [], {}
    for run in runs[-_MOST_RUNS:]:
        try:
            row = row_of(run, job) | _outcome(run)
        except InputError as error:
            unused[run.name] = str(error)
            continue
        if row["out_of_memory"]:
            rows.append(row)
        elif row["time_s"]:
            settled = (name for name in STATED if name not in _SETTINGS or name in stated_by(run))
            rows.append(row | _likeliest(tuple((name, row[name]) for name in settled)))
        else:
            unused[run.name] = "It has no step time."
    return as_table(rows), unused


@lru_cache(1024)
def _likeliest(settled: tuple[tuple[str, Any], ...]) -> Row:
    """The settings that a log leaves out are taken to be the best that fit, so that no gain rests on a guess."""
    row = dict(settled)
    fixed = {axis: row[axis] for axis in LAYOUT if axis in row}
    if len(fixed) < len(LAYOUT):
        with suppress(InputError):  # it ran, whatever the rules say
            return ranked(row, fixed, Machine(), Footprint()).select(_SETTINGS).row(0, named=True)
    return {}


@once_per_run
def _outcome(run: Run) -> Row:
    memory = peak_memory(run)
    peak = memory["peak_bytes"].max() or memory["reserved_bytes"].max()
    return {
        "time_s": mfu.usable_time(run),
        "memory_gib": cast(float, peak) / GIB if peak else None,
        "out_of_memory": _ran_out(run),
    }


def _ran_out(run: Run) -> bool:
    """Of the GPU's memory: the host's says nothing about a layout."""
    end = ending(run)
    return end.kind == "out_of_memory" and getattr(end.failure, "cause", None) != "host"


def modelled_memory(run: Run) -> dict[str, float] | None:
    """The fullest GPU's bytes by part. None unless the run states its shape, micro-batch, ZeRO and recomputation."""
    try:
        row = row_of(run, {"gpu_model": "H100"})  # the GPU changes nothing here
    except InputError:
        return None
    if set((row["assumed"] or "").split(", ")) & set(LAYOUT):
        return None
    return {part: float(size[0]) for part, size in memory_parts(Layouts(as_table([row])), Footprint()).items()}
