"""From the GPU's peak to the measured step: parts that add up to an iteration, as a mean over ranks."""

from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from ringprof_core.analysis.efficiency import mfu
from ringprof_core.analysis.efficiency.operators import IS_COUNTED, operator_rows, uncounted_share
from ringprof_core.analysis.jobs.choice import tables_of
from ringprof_core.analysis.measure.summary import summarize
from ringprof_core.model.memo import once_per_run
from ringprof_core.model.operations import COMPUTE
from ringprof_core.model.operators import ATTENTION, MATMUL
from ringprof_core.model.run import Run

PARTS = {
    "at_peak": "At peak",
    "matmul_below_peak": "Products below peak",
    "attention_below_peak": "Attention below peak",
    "other_kernels": "Other kernels",
    "transfers": "Transfers",
    "waiting": "Waiting",
    "idle": "Idle",
    "unaccounted": "The rest",
}
BELOW_PEAK = {MATMUL: "matmul_below_peak", ATTENTION: "attention_below_peak"}
AT_PEAK_S = pl.min_horizontal("peak_s", "time_s")
Basis = Literal["shapes", "model", "logged", "timers"]
BASES: dict[Basis, str] = {
    "shapes": "FLOPs from the trace's shapes",
    "model": "FLOPs from the model's size",
    "logged": "FLOPs by the framework's own count",
    "timers": "from its timers, with no time at peak",
}


@dataclass(frozen=True)
class Account:
    time_s: float
    parts: dict[str, float]  # by the names of PARTS, in their order. Those that the input cannot give are left out.
    basis: Basis
    flops: mfu.Utilisation  # on that basis
    has_kernels: bool  # else timers split it

    def to_dict(self) -> dict[str, Any]:
        return {"time_s": self.time_s, "parts": dict(self.parts), "basis": self.basis}

    def label(self, part: str) -> str:
        if part == "idle" and not self.has_kernels:
            return "Idle or other"
        return "Compute" if part == "other_kernels" and self.basis == "timers" else PARTS[part]

    @property
    def largest_loss(self) -> str | None:
        losses = {part: time for part, time in self.parts.items() if part not in ("at_peak", "unaccounted")}
        return max(losses, key=losses.__getitem__, default=None)


@once_per_run
def account(run: Run) -> Account | None:
    """None without an iteration's time. A `compute only` log's is a lower bound, and has none."""
    summary = summarize(run)
    if not summary.time_s or summary.time_basis == "compute only":
        return None
    time_s, kernels_s = summary.time_s, float(operator_rows(run)["time_s"].sum())
    compute_s = min(kernels_s if summary.compute_s is None else summary.compute_s, time_s)
    basis, flops = _flops_basis(run, (compute_s or time_s) / time_s)
    parts = _compute_parts(run, basis, (flops.mfu or 0) * time_s, compute_s)
    parts |= tables_of(run).beside_compute(max(time_s - sum(parts.values()), 0))
    return Account(time_s, parts, basis, flops, has_kernels=kernels_s > 0)


def _flops_basis(run: Run, compute_share: float) -> tuple[Basis, mfu.Utilisation]:
    """The trace's shapes, unless they leave products out and the model's size does not."""
    quoted, traced = mfu.headline(run), mfu.of_trace(run)
    is_stated = quoted.basis != "trace" and 0 < (quoted.mfu or 0) <= compute_share  # beyond it, a fact is wrong
    if is_stated and (traced.is_floor or not traced.mfu):
        return "logged" if quoted.basis == "logged" else "model", quoted
    is_counted = operator_rows(run)["peak_s"].count() and (uncounted_share(run) or 0) <= mfu.MOSTLY_UNCOUNTED
    return ("shapes", traced) if is_counted else ("timers", mfu.Utilisation())


def _compute_parts(run: Run, basis: Basis, stated_s: float, compute_s: float) -> dict[str, float]:
    if basis == "timers":
        return {"other_kernels": compute_s} if compute_s else {}
    if not compute_s:
        return {"at_peak": stated_s}
    rows = operator_rows(run).filter(pl.col("kind") == COMPUTE)
    counted = rows.filter(IS_COUNTED) if basis == "shapes" else _classes_by_model(run, rows, stated_s)
    at_peak_s = counted.select(AT_PEAK_S.sum()).item() if basis == "shapes" else stated_s
    parts = {"at_peak": min(at_peak_s, compute_s)}
    left_s = compute_s - parts["at_peak"]
    # Kernels that run side by side share the time.
    scale = compute_s / (float(rows["time_s"].sum()) or compute_s)
    for kernel_class, part in BELOW_PEAK.items():
        if (own := counted.filter(pl.col("class") == kernel_class)).height:
            parts[part] = min(max(scale * float(own["time_s"].sum()) - float(own["peak_s"].sum()), 0), left_s)
            left_s -= parts[part]
    return parts | {"other_kernels": left_s}


def _classes_by_model(run: Run, rows: pl.DataFrame, at_peak_s: float) -> pl.DataFrame:
    """Each class's time, and its share of the time at peak. The formula counts the pairs that a causal mask skips."""
    times = [float(rows.filter(pl.col("class") == name)["time_s"].sum()) for name in BELOW_PEAK]
    attention_s = min(at_peak_s * mfu.attention_share(run), times[1])
    classes = {"class": list(BELOW_PEAK), "time_s": times, "peak_s": [at_peak_s - attention_s, attention_s]}
    return pl.DataFrame(classes).filter(pl.col("time_s") > 0)


def side_by_side(base: Run, new: Run) -> pl.DataFrame:
    """part, base_s, new_s and change_s. Null where only one of the two inputs gives a part."""
    before, after = (found.parts if (found := account(run)) else {} for run in (base, new))
    rows = [(part, before.get(part), after.get(part)) for part in PARTS if part in before | after]
    table = pl.DataFrame(rows, {"part": pl.String, "base_s": pl.Float64, "new_s": pl.Float64}, orient="row")
    return table.with_columns(change_s=pl.col("new_s") - pl.col("base_s"))
