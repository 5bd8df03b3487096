"""A network benchmark, loaded beside a log that has only bytes, gives that log its bandwidth."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ringprof_core.model.benchmark import bus_curve, is_benchmark
from ringprof_core.model.run import Run, metric_names
from ringprof_core.text.units import amount

ORIGIN = "nccl-tests"
# A ring's hop is a send and a receive. The others' bus bandwidth is what the slowest link of a ring carries.
_NEAREST = ("send_recv", "all_gather", "reduce_scatter", "all_reduce", "broadcast", "all_to_all", "unknown")


def with_measured_bandwidth(runs: Sequence[Run]) -> list[Run]:
    """The same runs, in order. A bandwidth that the user gave stays; one from a benchmark that is gone does not."""
    benchmarks = [run for run in runs if is_benchmark(run)]
    return [_measured(run, benchmarks) if _has_only_bytes(run) else run for run in runs]


def _has_only_bytes(run: Run) -> bool:
    is_open = run.facts.bandwidth is None or run.facts.origin("bandwidth").startswith(ORIGIN)
    return is_open and bool(metric_names(run, "bytes")) and not (metric_names(run, "comm") or metric_names(run, "wait"))


def _measured(run: Run, benchmarks: list[Run]) -> Run:
    sent = run.samples.filter(pl.col("metric").is_in(metric_names(run, "bytes")), pl.col("value") > 0)
    size = sent.select(pl.col("value").median()).item()
    # NVLink says nothing about the network between nodes, nor the network about NVLink.
    alike = [benchmark for benchmark in benchmarks if _crosses_nodes(benchmark) in (_crosses_nodes(run), None)]
    alike.sort(key=lambda benchmark: abs(np.log((benchmark.facts.gpus or 1) / (run.facts.gpus or 1))))
    for collective in _NEAREST if size else ():
        for benchmark in alike:
            curve = bus_curve(benchmark).filter(pl.col("bus_gb_per_s") > 0, collective=collective)
            if curve.height:
                bandwidth = np.interp(np.log(size), np.log(curve["bytes"].to_numpy()), curve["bus_gb_per_s"].to_numpy())
                origin = f"{ORIGIN} ({benchmark.name}): {collective} at this run's {amount(size, 'B')} a message"
                return _with(run, round(float(bandwidth), 2), origin)
    return _with(run, None, None)


def _crosses_nodes(run: Run) -> bool | None:
    if (hosts := run.ranks["host"].drop_nulls().n_unique()) > 1 or (hosts and is_benchmark(run)):
        return hosts > 1
    return run.facts.gpus > run.facts.gpus_per_node if run.facts.gpus else None


def _with(run: Run, bandwidth: float | None, origin: str | None) -> Run:
    origins = {name: source for name, source in run.facts.origins.items() if name != "bandwidth"}
    facts = replace(run.facts, bandwidth=bandwidth, origins=origins | ({"bandwidth": origin} if origin else {}))
    return run if facts == run.facts else replace(run, facts=facts)
