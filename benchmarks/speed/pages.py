"""From a click to the drawn chart, on a large run and a small one."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import inputs
from benchmarks.speed.bench import Bench, Row, timed
from ringprof_core.examples.simulator import Job, ring_log

_OF_ONE_RUN = (
    "Heatmaps",
    "Deviation",
    "Value",
    "Timeline",
    "Communication",
    "Scaling",
    "Diagnose",
    "Report",
    "Overview",
)
_OF_TWO_RUNS = ("Compare", "Swap", "Report")
_WIDGETS = ("Deviation", "Value", "Swap")
_SIZES = (1024, 8)


def pages(bench: Bench) -> Iterator[Row]:
    one = [[inputs.ring(bench.folder, ranks)] for ranks in _SIZES]
    two = [[*logs, _rerun(bench.folder, ranks)] for logs, ranks in zip(one, _SIZES, strict=True)]
    for clicks, sides, what in ((_OF_ONE_RUN, one, ""), (_OF_TWO_RUNS, two, "two runs of ")):
        times = [_seconds(logs, clicks, bench.repeats) for logs in sides]
        for name, large, small in zip(clicks, *times, strict=True):
            yield (
                f"{'widget' if name in _WIDGETS else 'page'} {name}, {what}1,024 ranks",
                "8 ranks",
                large,
                small,
                "s",
                1.5,
            )


def _rerun(folder: Path, ranks: int) -> Path:
    (path := folder / f"rerun_{ranks}.log").write_bytes(ring_log(Job(ranks=ranks, iterations=1, slow_gpus={3: 1.2})))
    return path


def _seconds(logs: Sequence[Path], clicks: Sequence[str], repeats: int) -> list[float]:
    """Of each click, after a first round."""
    from scripts.browser import SETTLE_S, chromium, go_to, press, serving, visit

    with chromium() as browser, serving(*map(str, logs)) as server:
        page = visit(browser, server.url)
        actions = [partial(press if name in _WIDGETS else go_to, page, name) for name in clicks]
        rounds = [[timed(action) - SETTLE_S for action in actions] for _ in range(repeats + 1)]
    return [median(click) for click in zip(*rounds[1:], strict=True)]
