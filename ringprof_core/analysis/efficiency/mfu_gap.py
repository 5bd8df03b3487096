"""Why ringprof's TFLOP/s or MFU is not the figure that the framework prints."""

from ringprof_core.analysis.efficiency import mfu
from ringprof_core.analysis.efficiency.shape_checks import input_embedding
from ringprof_core.model.facts import Facts
from ringprof_core.model.run import Run
from ringprof_core.text.units import number, percent

LEAST_GAP = 0.10  # ways of counting FLOPs always differ by a few percent
FITS = 0.04  # a way of counting explains the gap if it comes this near the logged figure
LARGEST_VOCABULARY = 270_000  # an input embedding that would need more is not the explanation


def gap_notes(run: Run) -> list[str]:
    ours, facts = mfu.utilisation(run), run.facts
    their_tflops, their_mfu = mfu.logged(run, "tflops"), mfu.logged(run, "mfu")
    if ours is None or not ours.tflops_per_gpu or facts.is_attention_alone:
        return []
    notes = []
    if their_tflops and _differ(ours.tflops_per_gpu, their_tflops):
        figures = f"{number(ours.tflops_per_gpu)} TFLOP/s per GPU, and the log says {number(their_tflops)}"
        notes.append(f"ringprof counts {figures}. {_cause(facts, their_tflops / ours.tflops_per_gpu)}")
    if not (ours.mfu and ours.peak_tflops and their_mfu and _differ(ours.mfu, their_mfu)) or mfu.mfu_warnings(run):
        return notes
    figures = f"ringprof's MFU is {percent(ours.mfu)}, and the log says {percent(their_mfu)}."
    their_peak = facts.logged_peak_tflops or (their_tflops / their_mfu if their_tflops else None)
    if their_peak and abs(their_peak / ours.peak_tflops - 1) > FITS:
        which = "the fp8 peak" if facts.precision == "fp8" and not facts.peak_tflops else "a peak"
        peaks = f"{number(their_peak)} TFLOP/s, and ringprof by {which} of {number(ours.peak_tflops)}"
        notes.append(f"{figures} The framework divides by {peaks}.")
    elif not notes:
        notes.append(f"{figures} {_cause(facts, their_mfu / ours.mfu)}")
    return notes


def _differ(ours: float, theirs: float) -> bool:
    return abs(ours / theirs - 1) > LEAST_GAP


def _cause(facts: Facts, ratio: float) -> str:
    """Tries the ways in which frameworks are known to count. `ratio` is their figure over ours."""
    attention, embedding = mfu.attention_flops_a_token(facts), input_embedding(facts)
    ours = mfu.flops_a_token(facts)
    counts = {
        "it halves attention for the causal mask": ours - attention / 2,
        "it leaves attention out": ours - attention,
        "it also counts the recomputed forward pass, as HFU does": ours * 4 / 3,
        "it counts the input embedding": ours + 6 * embedding,
        "it counts every expert, used or not": 6 * ((facts.params or 0) - embedding) + attention,
    }
    nearest = min(counts, key=lambda way: abs(counts[way] - ours * ratio))
    if abs(counts[nearest] / (ours * ratio) - 1) < FITS:
        return f"The framework's figure fits if {nearest}."
    implied_vocabulary = ours * (1 - ratio) / 6 / (facts.hidden or 1)
    if facts.vocab is None and 0 < implied_vocabulary < LARGEST_VOCABULARY:
        return "The framework may leave out the input embedding. Give the vocabulary, and ringprof does too."
    return (
        "No usual way of counting explains that. The model may not be a plain transformer (sparse or linear "
        "attention, experts, frozen weights), or one of its facts is wrong: check them."
    )
