"""Every kind of finding has a title, one action and a picture, its percentages add up, and its gain is its what-if."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.accuracy.traces import run_of
from ringprof_core.analysis import diagnosis
from ringprof_core.analysis.diagnosis.kinds import KINDS
from ringprof_core.examples.trace_job import TraceJob
from tests.findings import check_findings, unfounded_percentages
from tests.logs import megatron, one_run, simulated

MESH = TraceJob(tp=2, dp=2, pp=2, micro_batches=3, link_gbps=200)
DP = TraceJob(dp=4, link_gbps=400)


def table(**columns):
    """Each column is [iteration, rank], in seconds."""
    cells = np.ndindex(next(iter(columns.values())).shape)
    rows = [",".join(map(str, (*cell, *(values[cell] for values in columns.values())))) for cell in cells]
    return one_run("\n".join([",".join(["iteration,rank", *(f"{name}_s" for name in columns)]), *rows, ""]))


def late_in_a_table():
    waits = np.tile([0.4, 0.4, 0.0, 0.4], (8, 1))
    return table(compute=np.ones((8, 4)), wait=waits + 0.01, total=np.full((8, 4), 1.41))


CASES = {
    "slow_gpu slow_link": lambda: simulated(ranks=8, slow_gpus={3: 1.3, 5: 1.3}, slow_links={1: 9}),
    "slow_node": lambda: simulated(slow_gpus=dict.fromkeys(range(8), 1.3)),
    "slow_network": lambda: simulated(network_gbps=25),
    "comm_bound": lambda: simulated(ranks=4, link_gbps=20),
    "causal_imbalance": lambda: simulated(ranks=4, causal=True),
    "stall": lambda: simulated(ranks=8, iterations=8, pauses=(0.1, 0.3)),
    "unplaced_wait": lambda: simulated(ranks=16, logged_ranks=4, slow_links={9: 6}, log_transfers=False),
    "late_rank": late_in_a_table,
    "work_imbalance": lambda: table(compute=np.random.default_rng(0).lognormal(0, 0.2, (30, 8))),
    "warm_up periodic drift": lambda: one_run(megatron([9000] + ([1000] * 9 + [3600]) * 2 + ([1400] * 9 + [4000]) * 4)),
    "slow_kernel pipeline_bubble": lambda: run_of(replace(MESH, slow_kernels={1: 12, 3: 12})),
    "stage_imbalance pipeline_bubble": lambda: run_of(replace(MESH, stage_loads={1: 1.5})),
    "slow_group": lambda: run_of(TraceJob(tp=2, dp=4, link_gbps=50, slow_groups={(4, 5): 4})),
    "late_rank of a trace": lambda: run_of(replace(DP, late_hosts={2: 0.02})),
    "input_bound": lambda: run_of(replace(DP, loader_s=0.02)),
    "host_bound": lambda: run_of(replace(DP, launch_s=0.003)),
}


@pytest.mark.parametrize("case", CASES)
def test_each_finding_can_be_read_seen_and_tried(case):
    assert check_findings(CASES[case]()) >= set(case.split()) & set(KINDS)


@pytest.mark.parametrize(
    ("sentence", "unfounded"),
    [
        ("Stage 1 has 35% more work (346 ms against 291 ms).", ["35"]),
        ("Stage 1 has 19% more work (346 ms against 291 ms).", []),
        ("That costs 110 ms an iteration (9.3% of the mean 1.18 s).", []),
        ("That costs 110 ms an iteration (9.3%).", ["9.3"]),
    ],
)
def test_the_check_of_percentages_can_fail(sentence, unfounded):
    assert unfounded_percentages(sentence) == unfounded


def test_nothing_outside_the_jobs_asks_for_the_kind_of_job():
    package = Path(diagnosis.__file__).parents[2]
    later = [package / folder for folder in ("analysis", "charts", "report", "cli", "ui", "../pages")]
    sources = [path for folder in later for path in folder.rglob("*.py") if "jobs" not in path.parts]
    assert len(sources) > 200
    asks = r'format [!=]= "(ring|kineto|nsys)|\.(operations|spans)\.(height|is_empty)|\.topology|\w+Schedule\)'
    assert [path.name for path in sources if re.search(asks, path.read_text())] == []
    rules = [path for path in sources if "diagnosis" in path.parts and path.name != "pipeline.py"]
    assert [
        path.name for path in rules if re.search(r"jobs\.(ring|trace|pipeline)|run\.format", path.read_text())
    ] == []
