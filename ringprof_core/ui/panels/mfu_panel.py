"""MFU: of the loaded run, and as a calculator that needs no log."""

from contextlib import suppress

import streamlit as st

from ringprof_core.analysis.efficiency import mfu
from ringprof_core.analysis.efficiency.mfu_gap import gap_notes
from ringprof_core.analysis.efficiency.shape_checks import shape_doubts, shape_problem
from ringprof_core.errors import InputError
from ringprof_core.model.facts import BY_USER, SPECS, Facts
from ringprof_core.model.hardware import GPUS
from ringprof_core.model.model_config import MAX_BYTES, read_config
from ringprof_core.model.run import Run
from ringprof_core.text.glossary import explain
from ringprof_core.text.tables import as_frame
from ringprof_core.text.units import number, percent, typed_number
from ringprof_core.ui import choices, show
from ringprof_core.ui.intake import facts_editor
from ringprof_core.ui.panels.figures import tile
from ringprof_core.ui.workspace.sessions import workspace

_MODEL = ("params", "layers", "hidden", "seq_len", "gpus")
_ATTENTION = ("batch", "seq_len", "heads", "head_dim", "gpus")
_IN_A_CONFIG = ("params", "active_params", "layers", "hidden", "heads", "head_dim", "vocab")
_OPTIONAL = {"model": ("peak_tflops", "active_params", "vocab", "heads", "head_dim"), "attention": ("peak_tflops",)}
_EXAMPLES = {"params": "14.8B", "seq_len": "8k", "rate": "81,700"}


def run_mfu(run: Run) -> None:
    ours, quoted = mfu.utilisation(run), mfu.headline(run)
    if quoted.basis:
        _result(quoted)
    elif mfu.is_without_tokens(run):
        st.info("This work has no tokens and the input counts no FLOPs, so there is no MFU.")
    elif not mfu.needs_facts(run):
        st.info("MFU needs a whole iteration's time, and this log has only a lower bound or none.")
    for note in (*mfu.mfu_warnings(run), *gap_notes(run)):
        show.warning(note)
    if quoted.is_floor:
        show.caption("Some products' FLOPs are unknown, so these are floors. The model's shape gives the whole figure.")
    if mfu.logged(run, "mfu") or (ours and mfu.logged(run, "tflops")):
        show.caption(
            "The framework's own figures, by its own count of FLOPs: TFLOP/s per GPU "
            f"{number(mfu.logged(run, 'tflops'))}, MFU {percent(mfu.logged(run, 'mfu'))}."
        )
    asked = ask_missing(run)
    with st.expander("All the facts that MFU uses"):
        if not asked:
            _config_upload(run)
        facts_editor.facts_form(run, ("gpu_model", "gpus", *facts_editor.SHAPE), "shape")


def ask_missing(run: Run) -> bool:
    """Asks for the facts that an MFU still needs. True if it offered the upload of a model's shape."""
    missing = mfu.missing_facts(run)
    if missing == ("gpu_model",):
        facts_editor.ask_fact(run, "gpu_model", "Which GPU did it run on? MFU needs its peak rate.")
    elif missing:
        with st.container(border=True):
            st.markdown(f"MFU and the time at peak need {'these facts' if missing[1:] else 'this fact'}:")
            facts_editor.facts_form(run, missing, "missing")
            if set(missing) & set(_IN_A_CONFIG):
                _config_upload(run)
                return True
    return False


def _config_upload(run: Run | None = None) -> None:
    """Into the run's facts, or else into the calculator."""
    problem = "config_problem"
    key = f"config_{st.session_state.setdefault('configs_read', 0)}"  # a new widget holds no file

    def arrived() -> None:
        if (file := st.session_state.get(key)) is None:
            return
        st.session_state["configs_read"] += 1
        try:
            facts = read_config(file.getvalue(), file.name).facts()
            if run:
                workspace().override([run.name], dict.fromkeys(("experts", "active_params")) | facts)
            else:
                facts["vocab"] = "" if facts["tied_embeddings"] else facts["vocab"]
                workspace().view |= {f"calc_{name}": str(facts.get(name, "")) for name in _IN_A_CONFIG}
        except InputError as error:
            st.session_state[problem] = str(error)

    label = "Or take the shape from a Hugging Face config.json"
    st.file_uploader(label, "json", key=key, on_change=arrived, max_upload_size=MAX_BYTES >> 20)
    if problem in st.session_state:
        show.error(st.session_state.pop(problem))


def calculator() -> None:
    """Its inputs are kept in the view, so they survive a change of page or a reload, and travel in a link."""
    work = choices.switch("Work", "calc_work", {"model": "Whole model", "attention": "Attention only"}, "model")
    is_model = work == "model"
    places = iter([column for _ in range(4 if is_model else 3) for column in st.columns(4)])
    typed = {}
    for name in _MODEL if is_model else _ATTENTION:
        with next(places):
            typed[name] = _field(name, SPECS[name].label, SPECS[name].help)
    rate_label = "Tokens a second, whole job" if is_model else "Seconds for forward and backward"
    with next(places):
        rate_text = _field("rate" if is_model else "seconds", rate_label)
    lacking = [SPECS[name].label for name in typed if not typed[name]] + ([] if rate_text else [rate_label])
    with next(places):
        model = choices.select("GPU", "calc_gpu", list(GPUS), "H100")
    with next(places):
        precision = choices.select("Precision", "calc_precision", ["bf16", "fp8"], "bf16")
    for name in _OPTIONAL[work]:
        with next(places):
            typed[name] = _field(name, f"{SPECS[name].label} (optional)", SPECS[name].help)
    flag = choices.toggle(
        *(("Activations are recomputed", "calc_recompute") if is_model else ("Causal mask", "calc_causal"))
    )
    try:
        facts = Facts().stating(BY_USER, **typed, gpu_model=model, precision=precision, causal=flag)
        rate = _rate(rate_text, rate_label)
        mfu.require_peak(facts)
        if problem := shape_problem(facts):
            show.error(problem)
        elif result := mfu.of_model(facts, rate, flag) if is_model else mfu.of_attention(facts, rate):
            _result(result)
            for doubt in filter(None, [*shape_doubts(facts), result.warning]):
                show.warning(doubt)
        else:
            formula = mfu.MODEL_FORMULA if is_model else mfu.ATTENTION_FORMULA
            show.caption(f"Still to fill in: {'; '.join(lacking)}. {formula}.")
    except InputError as error:
        show.error(str(error))
    _config_upload()
    _peak_rates()


def _field(name: str, label: str, help: str | None = None) -> str | None:
    example = f"such as {_EXAMPLES[name]}" if name in _EXAMPLES else None
    return choices.text(label, f"calc_{name}", linked=True, help=help, placeholder=example).strip() or None


def _rate(text: str | None, label: str) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        if 0 < (value := typed_number(text)) < 1e18:
            return value
    raise InputError(f"{label} must be a positive number, but is {text[:40]!r}.")


def _peak_rates() -> None:
    with st.expander("Peak rates"):
        rows = [
            {
                "GPU": gpu.name,
                **{f"{dtype} TFLOP/s": gpu.peak(dtype) for dtype in ("bf16", "fp8", "tf32", "fp32")},
                "Memory (GB)": gpu.memory_gb,
                "Memory (GB/s)": gpu.memory_gb_per_s,
                "Link": gpu.link,
                "Link (GB/s a direction)": gpu.link_gbps,
            }
            for gpu in GPUS.values()
        ]
        st.dataframe(as_frame(rows), hide_index=True, placeholder="none")
        st.caption(
            "These are dense rates; data sheets often print the sparse one, which is twice that. The V100's and T4's "
            "bf16 stands for fp16, and the MI250X's figures are one die's."
        )


def _result(result: mfu.Utilisation) -> None:
    tflops, places, sign = result.tflops_per_gpu, st.columns(3), "≥ " * result.is_floor
    peak = result.peak_tflops or (tflops / result.mfu if tflops and result.mfu else None)
    with places[0]:
        tile("TFLOP/s per GPU", sign + number(tflops) if tflops else None, f"of {peak:,.4g} at peak" if peak else None)
    shares = ("MFU", result.mfu, "needs the GPU's peak"), ("HFU", result.hfu, "see the calculator")
    for place, (term, share, if_unknown) in zip(places[1:], shares, strict=True):
        with place:
            tile(term, f"{sign}{share:.1%}" if share else None, None if share else if_unknown, explain(term))
    st.caption(f"{result.formula}.")
