"""TFLOP/s, MFU and HFU, from a stated shape or from a trace's. No shape is ever guessed."""

from dataclasses import dataclass

import polars as pl

from ringprof_core.analysis.efficiency.operators import operator_rows, uncounted_share
from ringprof_core.analysis.efficiency.shape_checks import input_embedding, shape_doubts, shape_problem, used_params
from ringprof_core.analysis.jobs.totals import logged_figure, metric_totals
from ringprof_core.analysis.jobs.trace.measure.work import has_gpu_work
from ringprof_core.analysis.measure.timing import timing
from ringprof_core.analysis.stats import median_of
from ringprof_core.errors import InputError
from ringprof_core.model.facts import BY_USER, Facts
from ringprof_core.model.hardware import GPUS, find_gpu
from ringprof_core.model.memo import once_per_run, remembered
from ringprof_core.model.metrics import BACKWARD, FORWARD
from ringprof_core.model.operations import OPTIMIZER, RECOMPUTE
from ringprof_core.model.operators import CONVOLUTION, product_kind
from ringprof_core.model.run import Run, quantity_names
from ringprof_core.text.units import number, percent

MODEL_FORMULA = "FLOPs a token = 6 × parameters + 12 × layers × hidden size × sequence length"
LOGGED_FORMULA = "The TFLOP/s are the framework's own, by its own count of FLOPs"
TRACE_FORMULA = "FLOPs from the shapes of the trace's products, each against the peak of its own data type"
_WITHOUT_TOKENS = ("deepmd", "nccl_tests")  # formats whose work the formulas do not describe
MOSTLY_UNCOUNTED = 0.8  # of the products' time: a floor from the rest would mislead
_ALL_COUNTED = 0.02  # of the products' time: less with unknown FLOPs changes no figure
ATTENTION_FORMULA = (
    "forward FLOPs = 4 × batch × sequence length² × query heads × head size × layers, halved by a causal mask; "
    "with the backward pass, 3 times that for MFU and 3.5 times for HFU"
)


@dataclass(frozen=True)
class Utilisation:
    tflops_per_gpu: float | None = None
    mfu: float | None = None
    hfu: float | None = None
    basis: str | None = None  # "shape": ringprof's formula; "logged": the framework's own count; "trace": its shapes
    formula: str = ""
    peak_tflops: float | None = None
    is_floor: bool = False  # some products' FLOPs are unknown, and left out

    @property
    def mfu_text(self) -> str | None:
        return f"{'at least ' * self.is_floor}{percent(self.mfu)}" if self.mfu else None

    @property
    def warning(self) -> str | None:
        if self.mfu is None or self.mfu <= 1:
            return None
        return (
            f"An MFU of {percent(self.mfu)} is above 100%, so an input is wrong. Check the shape, the GPU count, "
            "the GPU model and the precision, and that the rate is the whole job's."
        )


def _against_peak(facts: Facts, tflops: float, formula: str, hardware_factor: float | None = None) -> Utilisation:
    """`hardware_factor` is the FLOPs executed over those needed."""
    share = tflops / peak if (peak := peak_tflops(facts)) else None
    return Utilisation(tflops, share, share and hardware_factor and share * hardware_factor, "shape", formula, peak)


def peak_tflops(facts: Facts) -> float | None:
    gpu = find_gpu(facts.gpu_model)
    return facts.peak_tflops or (gpu.peak(facts.precision) if gpu else None)


def require_peak(facts: Facts) -> float:
    if peak := peak_tflops(facts):
        return peak
    if gpu := find_gpu(facts.gpu_model):
        raise InputError(f"The {gpu.name} has no fp8. Choose bf16, or give the peak TFLOP/s yourself.")
    raise InputError(
        f"The peak rate of {facts.gpu_model or 'this GPU'} is unknown. Give it, or choose from {', '.join(GPUS)}."
    )


def attention_width(facts: Facts) -> int:
    """Heads times head size, which need not be the hidden size: Qwen3-0.6B's is twice that."""
    return facts.heads * facts.head_dim if facts.heads and facts.head_dim else facts.hidden or 0


def attention_flops_a_token(facts: Facts) -> int:
    return 12 * (facts.layers or 0) * attention_width(facts) * (facts.seq_len or 0)


def flops_a_token(facts: Facts) -> float:
    return 6 * ((used_params(facts) or 0) - input_embedding(facts)) + attention_flops_a_token(facts)


def of_model(facts: Facts, tokens_per_s: float | None, recomputes: bool | None = None) -> Utilisation | None:
    if not (used_params(facts) and attention_flops_a_token(facts) and facts.gpus and tokens_per_s) or shape_problem(
        facts
    ):
        return None
    factor = None if recomputes is None else 4 / 3 if recomputes else 1.0
    return _against_peak(facts, flops_a_token(facts) * tokens_per_s / facts.gpus / 1e12, _formula(facts), factor)


def _formula(facts: Facts) -> str:
    counted = "active parameters" if facts.active_params not in (None, facts.params) else "parameters"
    counted = f"({counted} − input embedding)" if input_embedding(facts) else counted
    width = "hidden size" if attention_width(facts) == facts.hidden else "heads × head size"
    return MODEL_FORMULA.replace("parameters", counted).replace("hidden size", width)


def of_attention(facts: Facts, time_s: float | None, forward: bool = True, backward: bool = True) -> Utilisation | None:
    if not (facts.batch and facts.seq_len and facts.heads and facts.head_dim and facts.gpus and time_s):
        return None
    if facts.causal is None or not (forward or backward):
        return None
    flops = 4 * facts.batch * facts.seq_len**2 * facts.heads * facts.head_dim * (facts.layers or 1) / (1 + facts.causal)
    needed, executed = forward + 2 * backward, forward + 2.5 * backward  # flash attention recomputes the scores
    return _against_peak(facts, needed * flops / time_s / facts.gpus / 1e12, ATTENTION_FORMULA, executed / needed)


@once_per_run
def usable_time(run: Run) -> float | None:
    """An iteration's time, unless it is only a lower bound or a fragment's."""
    is_bound = timing(run).basis == "compute only" or run.iterations["partial"].all()
    return None if is_bound else timing(run).time_s


@once_per_run
def tokens_per_iteration(run: Run) -> float | None:
    facts = run.facts
    rate, time_s = _logged_rate(run), usable_time(run)
    batch = facts.batch or round((logged(run, "samples_per_s") or 0) * (time_s or 0))
    stated = float(batch * facts.seq_len) if batch and facts.seq_len else None
    return median_of(run.iterations["tokens"]) or (rate * time_s if rate and time_s else stated)


def tokens_per_s(run: Run) -> float | None:
    tokens, time_s = tokens_per_iteration(run), usable_time(run)
    return _logged_rate(run) or (tokens / time_s if tokens and time_s else None)


def samples_per_s(run: Run) -> float | None:
    batch, time_s = run.facts.batch, usable_time(run)
    return logged(run, "samples_per_s") or (batch / time_s if batch and time_s else None)


def _logged_rate(run: Run) -> float | None:
    per_gpu = logged(run, "tokens_per_s_per_gpu")
    return logged(run, "tokens_per_s") or (per_gpu * run.facts.gpus if per_gpu and run.facts.gpus else None)


@remembered(most=8)
def logged(run: Run, quantity: str) -> float | None:
    return median_of(logged_figure(run, quantity)) if quantity_names(run, quantity) else None


@once_per_run
def utilisation(run: Run) -> Utilisation | None:
    """By ringprof's own formulas, so that frameworks compare."""
    if run.facts.is_attention_alone:
        phases = set(metric_totals(run)["phase"].unique())
        passes = bool(phases.intersection(FORWARD)), bool(phases.intersection(BACKWARD))
        if found := of_attention(run.facts, usable_time(run), *passes):
            return found
    return of_model(run.facts, tokens_per_s(run))


def attention_share(run: Run) -> float:
    """Of the FLOPs that `utilisation` counts."""
    ours, facts = utilisation(run), run.facts
    if ours is None or ours.formula == ATTENTION_FORMULA:
        return float(ours is not None)
    return attention_flops_a_token(facts) / flops_a_token(facts)


@once_per_run
def of_trace(run: Run) -> Utilisation:
    """Recomputation and the optimizer's products keep the GPU busy, so they count for HFU alone."""
    if not (run.operators["dims"].count() and has_gpu_work(run) and (time_s := usable_time(run))):
        return Utilisation()
    rows = operator_rows(run).filter(pl.col("flops") > 0)
    needed = rows.filter(~pl.col("phase").is_in([RECOMPUTE, OPTIMIZER]))
    uncounted = uncounted_share(run) or 0
    if not needed.height or uncounted > MOSTLY_UNCOUNTED:
        return Utilisation()
    needed_s = needed.select((pl.col("peak_s") * pl.col("model_flops") / pl.col("flops")).sum()).item()
    mfu, hfu = (float(seconds) / time_s or None for seconds in (needed_s, rows["peak_s"].sum()))
    tflops = float(needed["model_flops"].sum()) / time_s / 1e12
    return Utilisation(tflops, mfu, hfu, "trace", TRACE_FORMULA, is_floor=uncounted > _ALL_COUNTED)


@once_per_run
def headline(run: Run) -> Utilisation:
    """By the model's shape if that is known; else by the framework's own figures, or by the trace's shapes."""
    if ours := utilisation(run):
        return ours
    tflops, share, peak = logged(run, "tflops"), logged(run, "mfu"), peak_tflops(run.facts)
    if not (tflops or share):
        return of_trace(run)
    by_peak = tflops / peak if tflops and peak else None
    peak_is_users = any(run.facts.origin(fact) == BY_USER for fact in ("gpu_model", "precision", "peak_tflops"))
    if not share or _wrong_logged_mfu(run) or (peak_is_users and by_peak):
        share = by_peak
    return Utilisation(tflops, share, None, "logged", LOGGED_FORMULA)


def missing_facts(run: Run) -> tuple[str, ...]:
    """The fewest facts that would give this run an MFU. Empty if it has one, or if no fact would help."""
    facts = run.facts
    if headline(run).mfu:
        return ()
    peak = () if peak_tflops(facts) else ("peak_tflops",) if facts.gpu_model else ("gpu_model",)
    if headline(run).tflops_per_gpu:
        return peak
    return (*shape, *peak) if (shape := missing_shape(run)) else ()


def needs_facts(run: Run) -> bool:
    """Some are missing, or those that are stated make no model."""
    return bool(missing_facts(run) or shape_problem(run.facts))


def missing_shape(run: Run) -> tuple[str, ...]:
    """What ringprof's own count of FLOPs still needs. Empty if it needs nothing, or what no fact can give."""
    facts = run.facts
    if utilisation(run) or is_without_tokens(run) or not (usable_time(run) or tokens_per_s(run)):
        return ()
    if facts.is_attention_alone:
        needed = ["batch", "seq_len", "heads", "head_dim", "causal", "gpus"]
    else:
        size = [] if used_params(facts) else ["active_params" if (facts.experts or 1) > 1 else "params"]
        has_rate = tokens_per_s(run) or logged(run, "tokens_per_s_per_gpu") or logged(run, "samples_per_s")
        needed = [*size, "layers", "hidden", "seq_len", *([] if has_rate else ["batch"]), "gpus"]
    return tuple(name for name in needed if getattr(facts, name) is None)


def is_without_tokens(run: Run) -> bool:
    """A transformer may begin with a convolution, so a convolutional network is one with mostly those."""
    products = [kind for name in run.operators["name"] if (kind := product_kind(name))]
    return run.format in _WITHOUT_TOKENS or 2 * products.count(CONVOLUTION) > len(products)


def mfu_warnings(run: Run) -> list[str]:
    too_high = _against_peak(run.facts, headline(run).tflops_per_gpu or 0, "").warning
    warnings = shape_problem(run.facts), *shape_doubts(run.facts), _unlike_the_trace(run), too_high
    return [text for text in (*warnings, _wrong_logged_mfu(run)) if text]


def _unlike_the_trace(run: Run) -> str | None:
    """The formula counts what a causal mask skips, so it may give up to twice the trace's FLOPs."""
    if not ((ours := utilisation(run)) and ours.tflops_per_gpu and (counted := of_trace(run)).tflops_per_gpu):
        return None
    ratio = ours.tflops_per_gpu / counted.tflops_per_gpu
    if run.ranks.height < (run.facts.gpus or 0) or (ratio > 0.75 and (ratio < 2.5 or counted.is_floor)):
        return None
    return (
        f"The model's shape gives {number(ours.tflops_per_gpu)} TFLOP/s per GPU, but the trace's own products do "
        f"{'at least ' * counted.is_floor}{number(counted.tflops_per_gpu)}. Check the shape and the batch."
    )


def _wrong_logged_mfu(run: Run) -> str | None:
    facts, theirs, a100 = run.facts, logged(run, "mfu"), GPUS["A100"].peak_tflops
    gpu = find_gpu(facts.gpu_model)
    if facts.logged_peak_tflops == a100 and facts.gpu_model and (not gpu or gpu.peak_tflops != a100):
        real = f"; its own is {number(peak_tflops(facts))} TFLOP/s" if peak_tflops(facts) else ""
        wrong = f"its MFU of {percent(theirs)} is wrong" if theirs else "any MFU that it prints is wrong"
        return f"The framework used the A100's peak of {a100:g} TFLOP/s for the {facts.gpu_model}{real}, so {wrong}."
    if theirs and theirs > 1:
        return f"The logged MFU of {percent(theirs)} is above 100%: the framework divided by the wrong peak."
    return None
