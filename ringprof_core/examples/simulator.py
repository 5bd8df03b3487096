"""A seeded simulator of ring attention that writes ring logs. It imports nothing of the analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Job:
    """The defaults are the magnitudes of published L20 logs, on a link fast enough to hide them."""

    ranks: int = 16
    iterations: int = 3
    forward_s: float = 0.028
    backward_s: float = 0.070
    kv_mb: float = 1280
    link_gbps: float = 150
    network_gbps: float | None = None  # between nodes
    gpus_per_node: int = 8
    stride: int = 1
    direction: int = 1
    noise: float = 0.003
    seed: int = 0
    causal: bool = False
    shared_link: bool = False  # KV and dKV in flight together slow each other
    slow_gpus: Mapping[int, float] = field(default_factory=dict)  # rank -> times as slow
    slow_links: Mapping[int, float] = field(default_factory=dict)  # sender -> times as slow
    stall: tuple[int, int, int, float] | None = None  # iteration, rank, backward step, seconds
    warm_up: float = 1.0  # the first iteration's compute, times as slow
    drift: float = 0.0  # growth of compute an iteration
    log_transfers: bool = True
    log_waits: bool = True
    logged_ranks: int | None = None
    facts: Mapping[str, object] = field(default_factory=dict)
    start: datetime = datetime(2025, 8, 13, 12, 0, 39)


@dataclass(frozen=True)
class Iteration:
    time_s: float
    columns: dict[tuple[str, str], Floats]  # (key stem, unit) -> [step, rank]


def simulate(job: Job) -> list[Iteration]:
    random = np.random.default_rng(job.seed)
    iterations = []
    for number in range(job.iterations):
        passes = [_one_pass(job, number, phase, random) for phase in ("fwd", "bwd")]
        iterations.append(Iteration(passes[0][0] + passes[1][0], passes[0][1] | passes[1][1]))
    return iterations


def _one_pass(
    job: Job, number: int, phase: str, random: "np.random.Generator"
) -> tuple[float, dict[tuple[str, str], Floats]]:
    rank, steps = np.arange(job.ranks), job.ranks // job.stride
    receiver = (rank + job.direction * job.stride) % job.ranks

    def jitter(rows: int) -> Floats:
        return np.maximum(random.normal(1, job.noise, (rows, job.ranks)), 0.01)

    compute = (job.forward_s if phase == "fwd" else job.backward_s) * jitter(steps)
    compute *= [job.slow_gpus.get(int(r), 1.0) for r in rank]
    compute *= (job.warm_up if number == 0 else 1) * (1 + job.drift * number)
    if job.causal:
        compute *= np.arange(steps)[:, None] <= rank // job.stride
        compute[0] /= 2
    if job.stall and phase == "bwd" and job.stall[0] == number:
        compute[job.stall[2], job.stall[1]] += job.stall[3]
    crosses = rank // job.gpus_per_node != receiver // job.gpus_per_node
    gbps = np.where(crosses, job.network_gbps or job.link_gbps, job.link_gbps)
    block_s = job.kv_mb * 2**20 / (gbps * 1e9) * [job.slow_links.get(int(r), 1.0) for r in rank]
    kv, dkv = block_s * jitter(steps - 1), 2 * block_s * jitter(steps if phase == "bwd" else 0)
    if job.shared_link and phase == "bwd":
        kv[1:] *= 2
        dkv[:-2] *= 1.5

    def after(transfer: Floats, ready: Floats, free: Floats) -> Floats:
        """When each rank is free, once its send and its receive are over too."""
        arrives = np.maximum(ready, ready[receiver]) + transfer
        free = np.maximum(free, arrives)
        free[receiver] = np.maximum(free[receiver], arrives)
        return free

    now, wait = np.zeros(job.ranks), np.zeros_like(compute)
    for step in range(steps):
        free = now + compute[step]
        if step < len(kv):
            free = after(kv[step], now, free)
        if step and len(dkv):
            free = after(dkv[step - 1], now, free)
        if step == len(dkv) - 1:
            free = after(dkv[step], free, free)
        wait[step], now = np.maximum(free - now - compute[step], 0), free

    columns = {(f"{phase}_comp_time", "second"): compute}
    for channel, times, size in (("kv", kv, job.kv_mb), ("dkv", dkv, 2 * job.kv_mb)):
        columns[f"{phase}_send_amount_{channel}", "MB"] = np.full_like(times, size)
        if job.log_transfers:
            columns[f"{phase}_send_time_{channel}", "second"] = times
    if job.log_waits:
        columns[f"{phase}_wait_time", "second"] = wait
    return float(now.max()), columns


def ring_log(job: Job, iterations: list[Iteration] | None = None) -> bytes:
    """The log as the published ones look: sorted keys and five decimals."""
    ranks = sorted(range(job.logged_ranks or job.ranks), key=lambda rank: f"{rank}_")
    facts = "".join(
        f'    "{name}": {str(value).lower() if isinstance(value, bool) else repr(value).replace(chr(39), chr(34))},\n'
        for name, value in {"simulated": True, **job.facts}.items()
    )
    blocks, clock = [], job.start
    for iteration in iterations or simulate(job):
        columns = sorted(iteration.columns.items())
        keys = pl.Series(
            [f"{stem}_step_{step:03d}({unit})" for (stem, unit), rows in columns for step in range(len(rows))]
        )
        values = np.concatenate([rows for _, rows in columns])[:, ranks].T.ravel()
        table = pl.DataFrame(
            {
                "rank": np.repeat(ranks, len(keys)),
                "key": keys.gather(np.tile(np.arange(len(keys)), len(ranks))),
                "value": np.rint(values * 1e5).astype(np.int64),
            }
        )
        decimals = (pl.col("value") % 100_000).cast(pl.String).str.zfill(5)
        line = pl.format('    "rank_{}_{}": {}.{}', "rank", "key", pl.col("value") // 100_000, decimals)
        body = table.select(line.str.join(",\n")).item()
        blocks.append(f"{'=' * 20}{clock:%Y-%m-%d %H:%M:%S}{'=' * 20}\n{{\n{facts}{body}\n}}\n".encode())
        clock += timedelta(seconds=iteration.time_s)
    return b"".join(blocks)
