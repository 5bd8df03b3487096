"""What is in each part of the account, and what a reader has to know about it."""

import json
from typing import Any

import polars as pl

from ringprof_core.analysis.efficiency.account import AT_PEAK_S, BELOW_PEAK, Basis, account
from ringprof_core.analysis.efficiency.memory import peak_memory
from ringprof_core.analysis.efficiency.mfu import headline
from ringprof_core.analysis.efficiency.operators import (
    IS_COUNTED,
    IS_PRODUCT,
    operator_rows,
    operator_table,
    uncounted_share,
)
from ringprof_core.analysis.efficiency.profiler import profiler_cost
from ringprof_core.analysis.jobs.choice import tables_of
from ringprof_core.model.operations import COMPUTE, OPTIMIZER
from ringprof_core.model.operators import ATTENTION
from ringprof_core.model.run import Run
from ringprof_core.text.units import percent, seconds

_OF_KERNELS = ("at_peak", *BELOW_PEAK.values(), "other_kernels")
FIRST_SHAPES = pl.col("shapes").str.extract(r"^(\[.*?\](?:, \[.*?\])?)")  # enough to tell operators apart
_ADDS_UP = 1.03  # a part is a median over iterations, and its contents are means
_WORTH_A_NOTE = 0.01  # of an iteration


def contents(run: Run, part: str) -> pl.DataFrame:
    """name and time_s, the largest first. Empty where the input says no more than the part's total.

    Where their times hold more than the part, as a collective's holds its waiting, it `is_shared` in proportion.
    """
    if (found := account(run)) is None or part not in found.parts:
        return pl.DataFrame(schema={"name": pl.String, "time_s": pl.Float64, "is_shared": pl.Boolean})
    part_s, is_kernels = found.parts[part], found.has_kernels and part in _OF_KERNELS
    table = _kernels_in(run, part, found.basis) if is_kernels else tables_of(run).inside(part, part_s)
    table = table.group_by(pl.col("name").cast(pl.String)).agg(pl.sum("time_s")).filter(pl.col("time_s") > 0)
    is_shared = pl.sum("time_s") > _ADDS_UP * part_s
    shared = pl.when(is_shared).then(pl.col("time_s") * part_s / pl.sum("time_s")).otherwise("time_s")
    table = table.with_columns(time_s=shared, is_shared=is_shared).filter(pl.col("time_s") > 0)
    return table.sort("time_s", "name", descending=[True, False])


def _kernels_in(run: Run, part: str, basis: Basis) -> pl.DataFrame:
    rows = operator_rows(run)
    with_shapes = pl.concat_str("name", FIRST_SHAPES, separator=" ", ignore_nulls=True)
    if part == "at_peak":
        return rows.filter(IS_COUNTED, basis == "shapes").select(name=with_shapes, time_s=AT_PEAK_S)
    if kernel_class := next((name for name, below in BELOW_PEAK.items() if below == part), None):
        own = rows.filter(pl.col("class") == kernel_class)
        own = own.filter(IS_COUNTED).with_columns(pl.col("time_s") - pl.col("peak_s")) if basis == "shapes" else own
        return own.select("time_s", name=with_shapes)
    is_elsewhere = {"shapes": IS_COUNTED, "timers": pl.lit(False)}.get(basis, IS_PRODUCT)
    product = pl.when(pl.col("class") == ATTENTION).then(pl.lit("Attention")).otherwise(pl.lit("Products"))
    name = (
        pl.when(IS_PRODUCT & pl.col("flops").is_null())
        .then(pl.format("{} with unknown FLOPs", product))
        .when("is_loss")
        .then(pl.lit("The loss"))
        .when(pl.col("phase") == OPTIMIZER)
        .then(pl.lit("The optimizer"))
        .otherwise("name")
    )
    return rows.filter(pl.col("kind") == COMPUTE, ~is_elsewhere).select("time_s", name=name)


def account_notes(run: Run) -> list[str]:
    if (found := account(run)) is None:
        return []
    rows, notes, least_s = operator_rows(run), [], _WORTH_A_NOTE * found.time_s
    unknown_s = float(rows.filter(IS_PRODUCT, pl.col("flops").is_null())["time_s"].sum())
    if found.basis == "shapes" and unknown_s > least_s:
        notes.append(
            f"The trace does not give the FLOPs of {percent(uncounted_share(run))} of the time in products and "
            f"attention. Those {seconds(unknown_s)} are among the other kernels, and the time at peak is a floor."
        )
    if found.basis == "timers" and run.operators["dims"].count() and unknown_s > least_s:
        notes.append(f"The trace does not give the FLOPs of {percent(uncounted_share(run))} of its products' time.")
    if found.has_kernels and not run.operators["dims"].count():
        notes.append("The trace has no shapes. PyTorch's profiler keeps them with record_shapes=True.")
    if found.basis in ("model", "logged") and "other_kernels" in found.parts and not found.has_kernels:
        notes.append("A log does not tell kernels apart, so the other kernels include the products' time below peak.")
    notes += tables_of(run).caveats_on(found.parts, least_s)
    if (cost := profiler_cost(run)) and (cost.is_measured or cost.seconds > least_s):
        notes.append(cost.text)
    return notes


def efficiency_record(run: Run) -> dict[str, Any]:
    """What `ringprof efficiency --json` prints."""
    found, flops, cost = account(run), headline(run), profiler_cost(run)
    return {
        "run": run.name,
        **(found.to_dict() if found else {"time_s": None, "parts": {}, "basis": None}),
        "mfu": flops.mfu,
        "hfu": flops.hfu,
        "uncounted_share": uncounted_share(run),
        "profiler_s": cost and cost.seconds,
        "profiler_is_measured": cost and cost.is_measured,
        "notes": account_notes(run),
        "operators": [
            row | {"shapes": row["shapes"] and json.loads(f"[{row['shapes']}]")}
            for row in operator_table(run).to_dicts()
        ],
        "memory": peak_memory(run).to_dicts(),
    }
