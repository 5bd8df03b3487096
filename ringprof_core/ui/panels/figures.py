"""A run's headline figures, and the table of all runs."""

from collections.abc import Sequence

import polars as pl
import streamlit as st

from ringprof_core.analysis.efficiency import mfu
from ringprof_core.analysis.efficiency.account import account
from ringprof_core.analysis.jobs.choice import tables_of
from ringprof_core.analysis.measure.summary import Summary, gpu_count_column, gpu_count_text, layout_text, summarize
from ringprof_core.model.hardware import find_gpu
from ringprof_core.model.run import Run
from ringprof_core.text.escaping import markdown
from ringprof_core.text.glossary import explain
from ringprof_core.text.tables import as_frame
from ringprof_core.text.units import UNKNOWN, amount, count, number, percent, seconds
from ringprof_core.ui import show
from ringprof_core.ui.intake.facts_editor import enter_facts

_FOR_MFU = ["gpu_model", "params", "layers", "hidden", "seq_len", "batch"]


def tile(label: str, value: str | None, under: str | None = None, help: str | None = None) -> None:
    """An unknown value is a dash with its reason, never a zero."""
    under = markdown((under or "") if value else under or UNKNOWN) or None
    st.metric(
        label, value or "–", under, delta_color="off", delta_arrow="off", help=help, border=True, height="stretch"
    )


def headline(run: Run) -> None:
    """What is unknown and can be typed has its field under its tile."""
    s, flops, parts = summarize(run), mfu.headline(run), found.parts if (found := account(run)) else {}
    row = st.container(horizontal=True, key="tiles", gap="xsmall")
    with row.container():
        tile("Iteration", seconds(s.time_s) if s.time_s else None, s.time_basis, explain("Iteration", "Time basis"))
    with row.container(gap=None):
        tile("GPUs", gpu_count_text(run), f"{count(s.ranks, 'rank')} logged" if s.ranks else None, explain("Rank"))
        if not s.gpus:
            enter_facts(run, ["gpus"], "Enter it")
    for part, term in (("transfers", "Transfers"), ("waiting", "Waiting")):
        if part in parts and s.time_s:
            with row.container():
                tile(term, percent(parts[part] / s.time_s), seconds(parts[part]), explain(term))
    if rate := next(((label, value, under) for label, value, under in _rates(s) if value), None):
        with row.container():
            tile(rate[0], number(rate[1]), rate[2])
    elif s.sent_bytes and "transfers" not in parts:
        with row.container():
            tile("Sent", amount(s.sent_bytes, "B"), "per GPU")
    with row.container(gap=None):
        lacks = "needs the GPU" if s.tflops_per_gpu else "needs the model" if mfu.needs_facts(run) else None
        known = "as logged" if s.flops_basis == "logged" else f"{number(s.tflops_per_gpu)} TFLOP/s"
        tile(
            "MFU",
            f"{'≥ ' * flops.is_floor}{percent(s.mfu)}" if s.mfu else None,
            known if s.mfu else lacks,
            explain("MFU"),
        )
        if lacks and not s.mfu:
            enter_facts(run, ["gpu_model", "peak_tflops"] if s.tflops_per_gpu else _FOR_MFU, "Enter it")


def _rates(s: Summary) -> list[tuple[str, float | None, str]]:
    return [
        ("Tokens/s", s.tokens_per_s_per_gpu, "per GPU"),
        ("Tokens/s", s.tokens_per_s, "whole job"),
        ("Samples/s", s.samples_per_s, "whole job"),
    ]


def bandwidth_table(run: Run) -> None:
    needs = [need for need in tables_of(run).bandwidth_needs() if need.bytes or need.compute_s]
    if not needs:
        return
    st.subheader("Bandwidth needed to hide the transfers", help=explain("Step", "Hidden transfer", "KV and dKV"))
    modelled = " (modelled)" if run.facts.bandwidth else ""
    rows = [
        {
            "Pass": need.phase,
            "Compute a step": seconds(need.compute_s),
            "Transfer a step": seconds(need.transfer_s) + modelled * bool(need.transfer_s),
            "KV": amount(need.kv_bytes, "B"),
            "dKV": amount(need.dkv_bytes, "B"),
            "Bytes a step": amount(need.bytes, "B"),
            "Needed (GB/s)": number(need.needed and need.needed / 1e9),
            "Reached (GB/s)": number(need.reached and need.reached / 1e9) + modelled * bool(need.reached),
            "Needed ÷ reached": number(need.shortfall),
        }
        for need in needs
    ]
    table = pl.DataFrame(rows)
    unknown = [name for name in table.columns if (table[name] == UNKNOWN).all()]
    show.table(table.drop(unknown))
    if "Bytes a step" in unknown:
        show.caption("The sizes of the transfers are not in this log, so there is no figure in GB/s.")
    if gpu := find_gpu(run.facts.gpu_model):
        show.caption(
            f"The {gpu.name}'s {gpu.link} carries at most {gpu.link_gbps:g} GB/s in one direction, inside a node."
        )


def runs_table(runs: Sequence[Run]) -> None:
    rows = [
        {
            "Run": s.name,
            "Format": s.format,
            "GPUs": gpus,
            "GPU": s.gpu_model,
            "Layout": layout_text(run),
            "Ranks logged": s.ranks,
            "Iterations": s.iterations,
            "Time (s)": s.time_s,
            "Basis": s.time_basis,
        }
        for run, s, gpus in zip(runs, map(summarize, runs), gpu_count_column(runs), strict=True)
    ]
    show.table(as_frame(rows), "runs", **{"Time (s)": st.column_config.NumberColumn(format="%.4g")})
