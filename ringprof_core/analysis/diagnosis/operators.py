"""Operators that could be faster: products in 32 bits or in awkward shapes, and work that is not fused."""

import math
from collections.abc import Iterator

import polars as pl

from ringprof_core.analysis.diagnosis.finding import Evidence, Fault, Outcome
from ringprof_core.analysis.efficiency.flops import POINTWISE
from ringprof_core.analysis.efficiency.mfu import MOSTLY_UNCOUNTED
from ringprof_core.analysis.efficiency.operators import (
    IS_COUNTED,
    IS_PRODUCT,
    ROOFLINE_S,
    chains_of,
    gpu_of,
    gpu_rows,
    operations_of,
    peak_flops,
    uncounted_share,
)
from ringprof_core.analysis.jobs.changes import ScaleWork
from ringprof_core.analysis.jobs.totals import in_whole_iteration, rank_iterations
from ringprof_core.analysis.measure.iteration_times import mean_time_s
from ringprof_core.model.operations import COMPUTE, OPTIMIZER
from ringprof_core.model.operators import MATMUL
from ringprof_core.model.run import Run
from ringprof_core.text.units import number, percent, rank_list, seconds

_SHORTEST_CALL_S = 20e-6  # below this a kernel's time is mostly its start
_FAR_BELOW = 0.6  # times its peers' share of the roofline
_PEERS = 0.75  # the peers are the better products that do this much of the FLOPs
_ATTAINABLE = 0.6  # of the 16-bit roofline, at most, for a product that changes its type
_IS_WIDE = pl.col("dtype").is_in(["fp32", "tf32"])
_SHARE = ROOFLINE_S / pl.col("time_s")
_FUSED_BYTES_A_LOGIT = 6  # it reads the 16-bit logits twice, and writes their gradient
_FEWEST_PASSES = 3
_KEPT_OF_A_CHAIN = 2  # a fused chain is taken to last as long as its two longest kernels
_OTHER_KERNELS = Evidence("efficiency", name="other_kernels")
_FUSABLE = [*POINTWISE, "aten::sum", "aten::mean", "aten::native_dropout", "aten::native_dropout_backward"]
_LEAST_GAIN = 0.03  # of an iteration. Every job has some operator that could be a little faster.


def check_products(run: Run) -> Outcome:
    if (rows := gpu_rows(run)) is None:
        return Outcome()
    rows = rows.filter(pl.col("time_s") >= _SHORTEST_CALL_S * pl.col("calls"))
    if not rows["dtype"].count():
        return Outcome()
    counted = rows.filter(IS_COUNTED)
    wide, narrow = counted.filter(_IS_WIDE), counted.filter(~_IS_WIDE, product=MATMUL)
    faults = [*_in_32_bits(run, wide), *_far_below(run, narrow)]
    if (unknown := uncounted_share(run) or 0) <= MOSTLY_UNCOUNTED:
        all_clear = "No product is slow enough to matter, by its shape or by its type."
        return Outcome(faults, all_clear=all_clear) if counted.height else Outcome()
    text = f"Slow products: the trace does not give the FLOPs of {percent(unknown)} of the products' time."
    is_pytorchs = pl.col("name").str.starts_with("aten::")  # any other function may cast its inputs
    if (in_fp32 := rows.filter(IS_PRODUCT, ~IS_COUNTED, is_pytorchs, dtype="fp32")).height:
        text += f" Those in fp32 take {time_text(run, in_fp32)}, which torch.autocast would shorten."
    return Outcome(faults, not_checked=[text])


def _in_32_bits(run: Run, rows: pl.DataFrame) -> Iterator[Fault]:
    if not (rows.height and (peak := peak_flops(run, "bf16"))):
        return
    halved_s = pl.max_horizontal(pl.col("flops") / peak, pl.col("memory_s") / 2) / _SHARE.clip(upper_bound=_ATTAINABLE)
    target_s = halved_s.clip(_SHORTEST_CALL_S * pl.col("calls"), "time_s")
    time_s, faster_s = rows.select(pl.sum("time_s"), target_s.sum().alias("target")).row(0)
    if is_worth_a_replay(run, time_s - faster_s):
        half = gpu.half_type if (gpu := gpu_of(run)) else "bf16"
        text = (
            f"Products in {' and '.join(rows['dtype'].unique().sort())} take {time_text(run, rows)}, and would be "
            f"about {number(time_s / faster_s)} times as fast in {half}."
        )
        advice = f"Run them in {half}, as under torch.autocast, if the model's numerics allow it."
        yield _slow_products(run, rows, time_s / faster_s, text, "Products run in 32 bits", advice)


def _far_below(run: Run, rows: pl.DataFrame) -> Iterator[Fault]:
    ranked = rows.sort(_SHARE, descending=True)
    # The best product is its own peer, so one that does most of the FLOPs is held against the better ones alone.
    before = pl.col("flops").cum_sum() - pl.col("flops")
    peers = ranked.filter(before < _PEERS * pl.col("flops").sum(), _FAR_BELOW * _SHARE.first() <= _SHARE)
    if not peers.height:
        return
    usual = peers.select(ROOFLINE_S.sum() / pl.col("time_s").sum()).item()
    slow = rows.filter(_FAR_BELOW * usual > _SHARE)
    for (is_aligned,), own in slow.group_by(pl.col("is_aligned").fill_null(True), maintain_order=True):
        time_s, floor_s = own.select(pl.sum("time_s"), ROOFLINE_S.sum()).row(0)
        faster_s = max(floor_s / usual, _SHORTEST_CALL_S * float(own["calls"].sum()))
        if is_worth_a_replay(run, time_s - faster_s):
            text = (
                f"Some products reach {percent(floor_s / time_s)} of the roofline, against {percent(usual)} for the "
                f"others, and take {time_text(run, own)}."
            )
            title, advice = (
                ("Some products are far below their peers", "Make them larger: more tokens a call, or fewer shards.")
                if is_aligned
                else ("Odd sizes slow some products", "Pad those sizes, such as the vocabulary, to multiples of 64.")
            )
            yield _slow_products(run, own, time_s / faster_s, text, title, advice)


def _slow_products(run: Run, rows: pl.DataFrame, speed: float, text: str, title: str, advice: str) -> Fault:
    name, shapes = rows.sort("time_s")["name", "shapes"].row(-1)
    text += f" The longest is {name} on {shapes}."
    return speedup("slow_product", text, sped_up(run, rows, speed), Evidence("operators", name=name), title, advice)


def check_fusion(run: Run) -> Outcome:
    if (rows := gpu_rows(run)) is None or not run.operators.height:
        return Outcome()
    rows = rows.filter(pl.col("name").str.starts_with("aten::"), kind=COMPUTE)
    others = rows.filter(~pl.col("is_loss"), ~IS_PRODUCT, pl.col("phase") != OPTIMIZER)
    scores = others.filter(_on_scores())
    fusable = others.join(scores, on="row", how="anti").filter(pl.col("name").is_in(_FUSABLE))
    faults = [*_loss(run, rows.filter("is_loss")), *_attention(run, scores), *_chains(run, fusable)]
    return Outcome(faults, all_clear="Fusing the loss or chains of element-wise operators would gain little.")


def _loss(run: Run, rows: pl.DataFrame) -> Iterator[Fault]:
    rows = rows.filter(pl.col("elements") == pl.col("elements").max(), pl.col("bytes") > 0)
    if rows.height < _FEWEST_PASSES:
        return
    fused_bytes = _FUSED_BYTES_A_LOGIT * pl.col("elements").first() * pl.col("calls").min()
    speed, saved_s = rows.select(pl.sum("bytes") / fused_bytes, pl.sum("time_s")).row(0)
    if speed <= 1 or not is_worth_a_replay(run, saved_s):
        return
    text = (
        f"The loss passes over the logits {number(rows['calls'].sum() / min(rows['calls']))} times, which takes "
        f"{time_text(run, rows)}. A fused loss moves {number(speed)} times fewer bytes."
    )
    advice = "Use a fused cross-entropy: Megatron's --cross-entropy-loss-fusion, Liger's, or torch.compile on the loss."
    yield speedup("unfused", text, sped_up(run, rows, speed), _OTHER_KERNELS, "The loss is not fused", advice)


def _on_scores() -> pl.Expr:
    """Attention's scores are the squares, one a head, that a softmax takes. Its masks and dropout take them too."""
    sides = pl.col("shapes").str.extract_groups(r"^\[[\d, ]+, (\d+), (\d+)\]").struct
    is_square = sides[0] == sides[1]
    sizes = pl.col("elements").filter(is_square & (pl.col("name") == "aten::_softmax"))
    return is_square & pl.col("elements").is_in(sizes.implode())


def _attention(run: Run, rows: pl.DataFrame) -> Iterator[Fault]:
    if is_worth_a_replay(run, float(rows["time_s"].sum())):
        text = (
            f"Attention's scores are written to memory, and their softmax, masks and dropout take "
            f"{time_text(run, rows)}. Fused attention is taken to last as long as the products alone do now."
        )
        advice = "Use scaled_dot_product_attention or FlashAttention."
        yield speedup("unfused", text, sped_up(run, rows, math.inf), _OTHER_KERNELS, "Attention is not fused", advice)


def _chains(run: Run, rows: pl.DataFrame) -> Iterator[Fault]:
    if not is_worth_a_replay(run, float(rows["time_s"].sum())):
        return
    chained = chains_of(run, rows).filter(pl.len().over("chain") >= _FEWEST_PASSES)
    saved = chained.filter(pl.col("time_s").rank("ordinal", descending=True).over("chain") > _KEPT_OF_A_CHAIN)
    count, counted = rank_iterations(run), chained.filter(in_whole_iteration(run))
    if is_worth_a_replay(run, float(saved.filter(in_whole_iteration(run))["time_s"].sum()) / count):
        text = (
            f"{number(counted.height / count)} element-wise kernels run one after another, in "
            f"{number(counted['chain'].n_unique() / count)} chains, and take "
            f"{seconds(float(counted['time_s'].sum()) / count)} an iteration. A fused chain is taken to last as long "
            "as its two longest kernels."
        )
        advice = "Apply torch.compile to those layers, or use fused norms, activations and rotary embeddings."
        undo = ScaleWork(math.inf, ids=tuple(saved["id"]))
        yield speedup("unfused", text, undo, _OTHER_KERNELS, "Element-wise work is not fused", advice)


def sped_up(run: Run, rows: pl.DataFrame, speed: float) -> ScaleWork:
    """`rows` are some of `operator_rows`."""
    return ScaleWork(speed, ids=tuple(operations_of(run, rows)["id"]))


def time_text(run: Run, rows: pl.DataFrame) -> str:
    """Their time in an iteration, on the ranks that run them."""
    ranks = operations_of(run, rows).filter(in_whole_iteration(run))["rank"].unique().sort().to_list()
    time_s = float(rows["time_s"].sum()) * run.ranks.height / len(ranks)
    return f"{seconds(time_s)} an iteration{f' on {rank_list(ranks)}' * (len(ranks) < run.ranks.height)}"


def is_worth_a_replay(run: Run, saved_s: float) -> bool:
    """A saving is a mean over ranks, and the ranks that have it may be those that the others wait for."""
    return 2 * saved_s >= _LEAST_GAIN * mean_time_s(run)


def speedup(kind: str, text: str, undo: ScaleWork, evidence: Evidence, title: str, advice: str) -> Fault:
    return Fault(kind, text, undo, evidence, advice=advice, title=title, least_share=_LEAST_GAIN)
