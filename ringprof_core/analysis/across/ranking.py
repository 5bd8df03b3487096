"""Runs of the same work on the same number of GPUs: which layout is best?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from ringprof_core.analysis.across.comparability import comparability
from ringprof_core.analysis.across.configuration import configuration, differ, failure_warnings
from ringprof_core.analysis.across.kinds import measure_of
from ringprof_core.analysis.across.names import in_numeric_order, shared_name
from ringprof_core.analysis.across.series import Sweep
from ringprof_core.analysis.efficiency import mfu
from ringprof_core.analysis.grouping import clustered, grouped
from ringprof_core.analysis.measure.summary import Summary, gpu_count_column, gpus_text, summarize
from ringprof_core.analysis.stops.ending import ending
from ringprof_core.model.mesh import AXES
from ringprof_core.model.run import Run
from ringprof_core.text.tables import as_frame
from ringprof_core.text.units import number, percent, seconds

_TRAITS: dict[str, Callable[[Run], object]] = {
    "GPU": lambda run: configuration(run).gpu,
    "precision": lambda run: run.facts.precision,
    "format": lambda run: run.format,
    "micro-batches": lambda run: run.facts.micro_batches,
}


@dataclass(frozen=True)
class Ranking:
    name: str
    gpus: int
    runs: list[Run]  # best first
    speeds: list[float]  # against the best
    warnings: list[str]

    @property
    def title(self) -> str:
        return f"{self.name} on {gpus_text(self.runs[0])}"

    def headline(self) -> str:
        return (
            f"{_label(self.runs[0])} is the fastest of {len(self.runs)}; "
            f"the slowest, {_label(self.runs[-1])}, reaches {percent(self.speeds[-1])} of its speed"
        )

    def to_dict(self) -> dict[str, object]:
        places = [
            {"run": run.name, "variant": configuration(run).variant, "layout": summarize(run).layout, "speed": speed}
            for run, speed in zip(self.runs, self.speeds, strict=True)
        ]
        return {"gpus": self.gpus, "places": places, "warnings": self.warnings}

    def table(self) -> pl.DataFrame:
        """As text: the columns in which the runs differ, and the figures that they have."""
        speeds = pl.Series("speed", [f"{speed:.1%}" for speed in self.speeds])
        return self._places().with_columns(speeds).hstack(_texts(self.runs))

    def figures(self) -> pl.DataFrame:
        """For a spreadsheet: numbers, with their units in the headers."""
        speeds = pl.Series("speed_fraction", self.speeds)
        return self._places().with_columns(speeds).hstack(runs_figures(self.runs).drop("run"))

    def _places(self) -> pl.DataFrame:
        traits = {label: partial(_degree, axis=axis) for axis, label in AXES.items()} | _TRAITS
        columns = {label: [trait(run) for run in self.runs] for label, trait in traits.items()}
        differing = {label: values for label, values in columns.items() if len(set(values)) > 1}
        return pl.DataFrame({"place": range(1, len(self.runs) + 1), "run": list(map(_label, self.runs)), **differing})


def rankings(sweeps: Sequence[Sweep]) -> list[Ranking]:
    """Of the layouts that a series holds at one size, and of the runs that are on no curve."""
    found, alone = [], []
    for sweep in sweeps:
        for runs in grouped(sweep.runs, lambda run: run.facts.gpus):
            if len({configuration(run).variant for run in runs}) > 1:
                found.append(_ranked(sweep.name, runs))
            elif not sweep.is_curve:
                alone += runs
    found += [_ranked(shared_name(runs), runs) for runs in clustered(alone, _do_equal_work)]
    return [ranking for ranking in found if ranking]


def unmatched(sweeps: Sequence[Sweep], ranked: Sequence[Ranking]) -> list[Run]:
    """The runs that are on no curve and in no ranking."""
    placed = {run for ranking in ranked for run in ranking.runs}
    alone = [run for sweep in sweeps if not sweep.is_curve for run in sweep.runs if run not in placed]
    return sorted(alone, key=lambda run: (run.facts.gpus or 0, in_numeric_order(run)))


def winners_table(ranked: Sequence[Ranking]) -> pl.DataFrame:
    rows = [(one.title, _label(one.runs[0]), f"{one.speeds[-1]:.0%}") for one in ranked]
    return pl.DataFrame(rows, schema=["work", "fastest", "slowest's speed"], orient="row")


def runs_table(runs: Sequence[Run], always: Sequence[str] = ()) -> pl.DataFrame:
    table = pl.DataFrame({"run": [run.name for run in runs], "GPUs": gpu_count_column(runs)})
    return table.hstack(_texts(runs, always))


def runs_figures(runs: Sequence[Run]) -> pl.DataFrame:
    """For a spreadsheet: numbers, with their units in the headers."""
    rows = [
        {
            "run": s.name,
            "gpus": gpus,
            "time_s": s.time_s,
            "time_basis": s.time_basis,
            "tokens_per_s": s.tokens_per_s,
            "tflops_per_gpu": s.tflops_per_gpu,
            "mfu_fraction": s.mfu,
            "flops_basis": s.flops_basis,
        }
        for s, gpus in zip(map(summarize, runs), gpu_count_column(runs), strict=True)
    ]
    return as_frame(rows)


def _texts(runs: Sequence[Run], always: Sequence[str] = ()) -> pl.DataFrame:
    """Each run's figures as text. A column that no run has is left out, unless it is wanted `always`."""
    summaries = [summarize(run) for run in runs]
    columns: dict[str, Sequence[object]] = {
        "iteration": [time_text(run) for run in runs],
        "tokens/s": [number(s.tokens_per_s) if s.tokens_per_s else None for s in summaries],
        "TFLOP/s/GPU": [number(s.tflops_per_gpu) if s.tflops_per_gpu else None for s in summaries],
        "MFU": [_mfu_text(s) for s in summaries],
    }
    return pl.DataFrame({label: values for label, values in columns.items() if any(values) or label in always})


def _mfu_text(s: Summary) -> str | None:
    """Frameworks count FLOPs in different ways, so their own figure is marked."""
    return f"{'≥ ' * s.mfu_is_floor}{percent(s.mfu)}{' (logged)' * (s.flops_basis == 'logged')}" if s.mfu else None


def time_text(run: Run) -> str | None:
    """With what a reader has to know of it, unless a clock measured a whole iteration."""
    if not (setup := configuration(run)).time_s:
        return None
    basis = None if setup.time_basis == "measured" else setup.time_basis
    remarks = ", ".join(filter(None, [basis, "cut off" * setup.is_fragment, "failed" * ending(run).failed]))
    return f"{seconds(setup.time_s)} ({remarks})" if remarks else seconds(setup.time_s)


def _do_equal_work(a: Run, b: Run) -> bool:
    same_size = a.facts.gpus == b.facts.gpus and not differ(configuration(a).samples, configuration(b).samples)
    return same_size and comparability(a, b).obstacle is None


def _ranked(name: str, runs: list[Run]) -> Ranking | None:
    measure = measure_of(runs)
    rates = {run: measure.rate(run) if measure else 1 / (mfu.usable_time(run) or float("inf")) for run in runs}
    # A layout that died is not the fastest, whatever its steps took.
    speeds = {run: rate for run, rate in rates.items() if rate and not ending(run).failed}
    if len(speeds) < 2:
        return None
    best, *others = ranked = sorted(speeds, key=lambda run: -speeds[run])
    is_stated = len({run.facts.series for run in runs}) == 1 and best.facts.series
    doubts = [] if is_stated else [comparability(best, run).assumption for run in others]
    warnings = [*dict.fromkeys(filter(None, doubts)), *failure_warnings(runs)]
    return Ranking(name, best.facts.gpus or 0, ranked, [speeds[run] / speeds[best] for run in ranked], warnings)


def _label(run: Run) -> str:
    return configuration(run).variant or run.name


def _degree(run: Run, axis: str) -> int | None:
    layout = configuration(run).layout
    return layout.get(axis, 1) if layout else None
