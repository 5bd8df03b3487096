"""A trace's operators against the GPU's peaks. Amounts are of an iteration, as a mean over the loaded ranks."""

import polars as pl

from ringprof_core.analysis.efficiency.flops import Cost, cost_of
from ringprof_core.analysis.jobs.totals import in_whole_iteration, known_sum, rank_iterations
from ringprof_core.analysis.jobs.trace.measure.work import has_gpu_work
from ringprof_core.model.hardware import Gpu, find_gpu
from ringprof_core.model.kernel_names import kernel_class, readable_name
from ringprof_core.model.memo import once_per_run
from ringprof_core.model.operations import COMPUTE, COPY, DURATION
from ringprof_core.model.operators import ATTENTION, MATMUL, product_kind, shapes_text
from ringprof_core.model.run import Run

IS_PRODUCT = pl.col("class").is_in([MATMUL, ATTENTION])  # convolutions are of the first class
IS_COUNTED = pl.col("peak_s").is_not_null()
ROOFLINE_S = pl.max_horizontal("peak_s", "memory_s")
KERNEL_KEY = ["operator", "phase", "kind", "name"]  # of `run.operations`
_COSTS = dict(zip(Cost._fields, (pl.Float64, pl.Float64, pl.Float64, pl.String, pl.Float64, pl.Boolean), strict=True))
_DESCRIBED = {"operator": pl.Int32, "operator_name": pl.String, "scope": pl.String, "shapes": pl.String}
_TF32 = r"(?i)tf32|xf32|s1688|s16816|nvjet"
_LOSS = r"(?i)cross_?entropy|nll_?loss|log_?softmax"
_BEYOND_BANDWIDTH = 1.05  # such a kernel reads only a part of its inputs, or finds them in the cache


def gpu_of(run: Run) -> Gpu | None:
    """Only where the work ran on it."""
    return find_gpu(run.facts.gpu_model) if has_gpu_work(run) else None


def peak_flops(run: Run, dtype: str | None) -> float | None:
    """A typed peak is that of the run's precision. It stands for the wider types too where the GPU is unknown."""
    gpu, typed = gpu_of(run), run.facts.peak_tflops
    is_typed = (
        dtype == "fp8" if run.facts.precision == "fp8" else dtype in ("bf16", "fp16") or not (gpu or dtype == "fp8")
    )
    tflops = typed if typed and is_typed else gpu.peak(dtype) if gpu and dtype else None
    return tflops * 1e12 if tflops else None


@once_per_run
def kernels_by_operator(run: Run) -> pl.DataFrame:
    """A row for each `KERNEL_KEY`, with its operator's cost for one call, and the `row` of `operator_rows`."""
    work = run.operations.lazy().filter(pl.col("kind").is_in([COMPUTE, COPY]), in_whole_iteration(run))
    by_name = work.group_by("operator", "phase", "kind", hash=pl.col("name").hash())  # long names make costly keys
    totals = by_name.agg(pl.first("name"), time_s=DURATION.sum(), kernels=pl.len(), calls=pl.col("counts_call").sum())
    kernels = totals.sort(KERNEL_KEY).collect()
    described = [
        (number, name, scope, shapes_text(dims), product_kind(name), *cost_of(name or "", dims, types, values))
        for number, name, scope, dims, types, values in run.operators.iter_rows()
    ]
    operators = pl.DataFrame(described, _DESCRIBED | {"product": pl.String} | _COSTS, orient="row")
    names = [name or "" for name in kernels["name"]]
    named = {"label": [readable_name(name) for name in names], "class": [kernel_class(name) for name in names]}
    is_copy, product = pl.col("kind") == COPY, pl.col("product").replace("convolution", MATMUL)
    kernels = kernels.with_columns(
        *(pl.Series(column, cells, pl.String) for column, cells in named.items()),
        owner=pl.when(~is_copy).then("operator"),
    ).join(operators, left_on="owner", right_on="operator", how="left", maintain_order="left")
    kernels = kernels.with_columns(
        pl.when(is_copy).then(pl.lit(COPY)).otherwise(pl.coalesce(product, "class")).alias("class"),
        label=pl.coalesce("operator_name", "label"),
        calls=pl.when(pl.col("owner").is_null()).then("kernels").otherwise(pl.sum("calls").over("owner", "phase")),
    )
    # An autograd node can launch products of its own beside other kernels, and each sort gets a row.
    row = pl.struct("owner", "label", "phase", "kind", pl.when(IS_PRODUCT).then("class")).rank("dense")
    return kernels.with_columns(row=row)


@once_per_run
def operator_rows(run: Run) -> pl.DataFrame:
    """A row an operator, inputs, scope and phase. `peak_s` is its FLOPs at peak, and `memory_s` its bytes'."""
    calls, gpu = rank_iterations(run), gpu_of(run)
    rows = (
        kernels_by_operator(run)
        .group_by("row")
        .agg(
            pl.first("label").alias("name"),
            pl.first("kind", "scope", "shapes", "product", *_COSTS),
            pl.first("phase").cast(pl.String),
            pl.col("class").get(pl.col("time_s").arg_max()),
            calls=pl.when(pl.first("owner").is_null()).then(pl.sum("calls")).otherwise(pl.first("calls")) / calls,
            kernels=pl.sum("kernels") / calls,
            time_s=pl.sum("time_s") / calls,
            is_tf32=pl.col("name").str.contains(_TF32).any(),
        )
        .with_columns(pl.col("flops", "model_flops", "bytes") * pl.col("calls"))
    )
    # The inputs' type is fp32 either way. The kernel's name tells, or a rate that only tensor cores can reach.
    too_fast = pl.col("flops") / pl.col("time_s") > pl.lit(peak_flops(run, "fp32"), pl.Float64)
    too_fast &= pl.col("product") != "convolution"  # Winograd's and FFT's save FLOPs
    is_tf32 = (pl.col("dtype") == "fp32") & IS_PRODUCT & (pl.col("is_tf32") | too_fast) & bool(gpu and gpu.tf32_tflops)
    rows = rows.with_columns(dtype=pl.when(is_tf32).then(pl.lit("tf32")).otherwise("dtype"))
    peaks = {dtype: peak_flops(run, dtype) for dtype in rows["dtype"].drop_nulls().unique()}
    peak = pl.Series([peaks.get(dtype) for dtype in rows["dtype"]], dtype=pl.Float64)
    memory_s = pl.col("bytes") / pl.lit(gpu and gpu.memory_gb_per_s * 1e9, pl.Float64)
    is_floor = (memory_s <= _BEYOND_BANDWIDTH * pl.col("time_s")) & (~IS_PRODUCT | pl.col("flops").is_not_null())
    return rows.with_columns(
        peak_s=pl.col("flops") / peak, memory_s=pl.when(is_floor).then(memory_s), is_loss=_is_loss()
    ).sort("row")


def gpu_rows(run: Run) -> pl.DataFrame | None:
    """`operator_rows`, where they ran on a GPU."""
    return operator_rows(run) if has_gpu_work(run) else None


def _is_loss() -> pl.Expr:
    """The loss's operators, and the casts round them, which have the logits' size."""
    named = (pl.col("scope").str.contains(_LOSS) | pl.col("name").str.contains(_LOSS)) & ~IS_PRODUCT
    logits = pl.col("elements").filter(named).max()
    calls = pl.col("calls").filter(named & (pl.col("elements") == logits)).max()
    casts = (pl.col("name") == "aten::copy_") & (pl.col("elements") == logits) & (pl.col("calls") <= calls)
    is_misnamed = pl.col("name").str.starts_with("triton_") & (pl.col("elements") < logits)  # after its neighbours
    return ((named & ~is_misnamed.fill_null(False)) | casts).fill_null(False)


@once_per_run
def operator_table(run: Run) -> pl.DataFrame:
    """A row a name, shape and phase, by the time to be won at the roofline, and then by time.

    `share_of_peak` is of the FLOP/s of its own type for a product, and of the memory bandwidth for the rest.
    """
    known = [pl.col(name).is_null().alias(f"no_{name}") for name in ("flops", "memory_s")]
    amounts = pl.col("calls", "time_s", "flops", "bytes", "peak_s", "memory_s")
    alike = operator_rows(run).group_by("name", "shapes", "dtype", "phase", "class", *known)
    floor_s = pl.when(IS_PRODUCT).then("peak_s").otherwise("memory_s")
    if_known = pl.when(floor_s.is_not_null())
    table = alike.agg(known_sum(amounts)).with_columns(
        share_of_peak=pl.when(pl.col("time_s") > 0).then(floor_s / pl.col("time_s")),
        peak_of=if_known.then(pl.when(IS_PRODUCT).then(pl.lit("flops")).otherwise(pl.lit("bandwidth"))),
        to_win_s=if_known.then((pl.col("time_s") - ROOFLINE_S).clip(0)),
    )
    order = -pl.col("to_win_s"), -pl.col("time_s"), "name", "shapes", "phase", "dtype", "class"
    return table.drop("no_flops", "no_memory_s", "peak_s", "memory_s").sort(order, nulls_last=True)


def uncounted_share(run: Run) -> float | None:
    """Of the time in products and attention, the share whose FLOPs are unknown."""
    rows = operator_rows(run).filter(IS_PRODUCT)
    unknown = rows.filter(pl.col("flops").is_null())["time_s"].sum()
    return float(unknown) / float(time_s) if (time_s := rows["time_s"].sum()) else None


def operations_of(run: Run, rows: pl.DataFrame) -> pl.DataFrame:
    """The operations behind some of `operator_rows`, in all iterations, each with its `row`."""
    kernels = kernels_by_operator(run).join(rows, on="row", how="semi").select(*KERNEL_KEY, "row")
    return run.operations.join(kernels, on=KERNEL_KEY, nulls_equal=True, maintain_order="left")


def chains_of(run: Run, rows: pl.DataFrame) -> pl.DataFrame:
    """The kernels behind these rows. Those that follow each other on a stream, in one phase, share a `chain`."""
    kernels = run.operations.filter(kind=COMPUTE).select("id", "rank", "iteration", "stream", "phase", time_s=DURATION)
    is_own = pl.col("id").is_in(operations_of(run, rows)["id"].implode())
    chain = pl.struct("rank", "iteration", "stream", "phase", is_own).rle_id()
    return kernels.sort("rank", "stream", maintain_order=True).with_columns(chain=chain).filter(is_own)
