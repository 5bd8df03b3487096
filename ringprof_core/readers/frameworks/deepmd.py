"""DeePMD-kit, with the TensorFlow or the PyTorch back end."""

import re
from collections import Counter

import numpy as np

from ringprof_core.model.metrics import Metric
from ringprof_core.model.run import Note
from ringprof_core.readers.attempts import TIME, Attempt
from ringprof_core.readers.base import Options
from ringprof_core.readers.extracts import picked
from ringprof_core.readers.frameworks.log import Start, split, starts_of, timed
from ringprof_core.readers.log_runs import log_reader
from ringprof_core.readers.naming import gpus_in_name
from ringprof_core.readers.steps.table import COVERS, RANK, STEP
from ringprof_core.sources import File

_BATCH = r"[Bb]atch\s+\d{1,12}:? (?:training time|total wall time)"
_FIGURES = {STEP: "[Bb]atch#", RANK: "DEEPMD rank:#", "training": "training time#", "wall": "total wall time =?#"}
_START_UP = r"(?i:world size:|computing device|device name|serial execution)|Rank: \d+/\d"
_RUN_WALL_TIME = Metric("run_wall_time", "s", quantity="run_wall")
_NO_TIMES = "is a DeePMD-kit log without batch times. Set time_training to true."


def sniff(head: str) -> bool:
    has_batches = "training time" in head or "total wall time" in head  # `in` is far quicker
    return bool((has_batches and re.search(_BATCH, head)) or re.search(r"DEEPMD (rank:\d+\s+)?(INFO|WARNING)", head))


def read(file: File, options: Options) -> list[Attempt]:
    batches, said = picked(file, _BATCH, rf"{_START_UP}|(?i:backend:|visible gpu|wall time: )")
    table = split(batches, _FIGURES)
    starts = starts_of(table.rows((table["training"] > 0) | (table["wall"] > 0)), said, _START_UP)
    for start in starts:
        start.state(gpus=start.number(r"(?:(?i:world size:)|Rank: \d+/)#"))
        start.state(gpu_model=start.word(r"(?i)device name:[ \t]*(.+)"))
        if device := start.word(r"(?i)computing device:[ \t]*(.+)"):
            start.state(topology="data_parallel")
            if device.lower().startswith("cpu"):
                start.notes.append(Note("This job computed on a CPU.", file.name))
        _per_batch(start)
        _count_processes(start, file.name)
        start.facts = start.facts.filling("DeePMD-kit's batch size is per GPU", scaling="weak")
    return timed(file, [start.attempt([_RUN_WALL_TIME]) for start in starts], _NO_TIMES)


def _count_processes(start: Start, file: str) -> None:
    """The TensorFlow back end prints a world size whenever it has several processes, so its silence means one."""
    named = next(filter(None, map(gpus_in_name, reversed(file.split("/")))), 1)
    is_tensorflow = start.steps.usual("training") or start.word("(?i)backend: *(TensorFlow)")
    if serial := start.text.lower().count("serial execution"):
        start.facts = start.facts.stating("the log: it fell back to serial execution", gpus=1)
        if serial > 1 or named > 1 or (start.number("(?i:visible gpu(?: count)?):#") or 1) > 1:
            text = "Horovod is missing, so each process trained alone: more GPUs gave nothing. Install Horovod."
            start.notes.append(Note(text, file, warning=True))
    elif start.word("(?i)(computing device):") and is_tensorflow and not start.gpus and named > 1:
        start.facts = start.facts.stating("the log: it states no world size, so one process ran", gpus=1)
        text = (
            f"The name says {named} GPUs, but the log states no world size, so one process trained on one GPU. "
            f"Start it with horovodrun -np {named}, or mpirun."
        )
        start.notes.append(Note(text, file, warning=True))


def _per_batch(start: Start) -> None:
    """A line's time covers the batches since the line before it, even if that line was lost."""
    steps = start.steps
    if not len(gaps := np.diff(steps[STEP], prepend=0)):
        return
    counts = Counter(gaps[1:].tolist() or gaps.tolist())
    usual = max(counts, key=lambda gap: (counts[gap], gap))
    covers, is_whole = gaps.clip(max=usual), 0 < gaps.min() <= gaps.max() <= usual
    if not 0 < gaps[0] <= usual:
        start.notes.append(Note(f"Batch {steps[STEP][0]:.0f} was left out: how many batches it covers is unknown."))
        covers[0] = np.nan
    has_training = steps["training"] > 0
    training, wall = np.where(has_training, steps["training"], steps["wall"]), steps["wall"] * has_training
    start.put({COVERS: covers, TIME: training / covers, "wall_time": wall / covers})
    # The closing figure can be held against the lines only if they are all there, and of one start.
    if is_whole and (closing_s := start.number("wall time:#")):
        start.put({_RUN_WALL_TIME.name: closing_s * (steps[STEP] == steps[STEP][-1])})


# "profiling" would have every rank write the same timeline.json.
ADVICE = 'set "enable_profiler": true under "training"; the PyTorch back end then writes a trace for each rank'
READER = log_reader("deepmd", sniff, read, ADVICE, [_RUN_WALL_TIME])
