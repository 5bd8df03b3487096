"""Ranking a large cluster's layouts, against drawing the page that shows them."""

import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from streamlit.testing.v1 import AppTest

from ringprof_core.analysis.planning.table import Row
from ringprof_core.planner import plan

JOBS: tuple[Row, ...] = (
    {"model": "llama-3-70b", "seq_len": 8192, "batch": 2048},
    {"model": "qwen3-30b-a3b", "seq_len": 131072, "batch": 1024},  # experts and a long sequence: near the limit
)
_PAGE = Path(__file__).parents[2] / "pages" / "plan.py"


def _cpu_s(action: Callable[[], object]) -> float:
    """The least of three."""
    spent = []
    for _ in range(3):
        start = time.process_time()
        action()
        spent.append(time.process_time() - start)
    return min(spent)


def speed(job: Row) -> str:
    job = job | {"gpu_model": "H100", "gpus": 4096}
    measured = [row | {"time_s": 1.1 * row["time_s"]} for row in plan(**job).next_runs().to_dicts()]
    ranking_s = _cpu_s(lambda: plan(measured=measured, **job).best)
    ready, page = plan(measured=measured, **job), AppTest.from_file(str(_PAGE), default_timeout=120)
    with patch("ringprof_core.ui.panels.plan_inputs.chosen_plan", lambda: ready):
        page_s = _cpu_s(page.run)
    if page.exception:
        raise RuntimeError(page.exception[0].message)
    return (
        f"Calibrating on three runs and ranking {ready.ranked.height:,} layouts for 4,096 GPUs: {ranking_s:.2f} s of "
        f"CPU. Drawing the rest of the page, on the server alone: {page_s:.2f} s."
    )
