"""What the Plan page asks. The answers live in the workspace's view, so links and the report have them too."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict

import streamlit as st

from ringprof_core.analysis.planning.job import job_of_row, plan_for
from ringprof_core.analysis.planning.models import MODELS
from ringprof_core.analysis.planning.plans import Plan, make_plan
from ringprof_core.analysis.planning.runs import has_shape, job_of
from ringprof_core.analysis.planning.table import (
    LAYOUT,
    MODEL,
    STATED,
    Row,
    completed,
    overlaid,
    parsed,
    table_of,
)
from ringprof_core.errors import InputError
from ringprof_core.model.benchmark import training_runs
from ringprof_core.model.facts import FactSpec
from ringprof_core.model.hardware import GPUS
from ringprof_core.model.model_config import read_config
from ringprof_core.model.run import Run
from ringprof_core.planner import rows_in
from ringprof_core.sources.blob import Blob
from ringprof_core.ui import choices, show
from ringprof_core.ui.workspace.sessions import workspace

_KEY = "plan_"
_OWN, _TYPED, _TABLE = "run", "typed", "plan_measured"
_START = {"gpu_model": "H100", "gpus": 64, "seq_len": 8192, "batch": 256}
_MOST_MB = 5
_START_MODEL = "llama-3-8b"
_TOKENS = FactSpec("Token budget", float, "For GPU hours, as in 2T.", most=1e18)
_MORE = ("gpus_per_node", "network_gbit_s", "gpu_memory", "precision", "flash", "overlap", "selective_ops")


def _anchor() -> Run | None:
    """The run chosen in the sidebar, or else the last one that states a shape."""
    runs = [run for run in training_runs(workspace().runs) if not run.facts.is_attention_alone]
    chosen = next((run for run in runs if run.name == workspace().view.get("run")), None)
    return chosen or next(filter(has_shape, reversed(runs)), runs[-1] if runs else None)


def _table_rows() -> list[Row]:
    return list(json.loads(workspace().typed.get(_TABLE) or "[]"))


def _loaded_job() -> Row:
    if run := _anchor():
        return job_of(run)
    with suppress(InputError):
        return job_of_row(table_of(_table_rows()[-1:], "").row(0, named=True))
    return {}


def _model(loaded: Row) -> str:
    wanted, has_own = workspace().view.get(_KEY + "model"), "layers" in loaded and "hidden" in loaded
    return wanted if wanted in (*MODELS, _TYPED) else _OWN if has_own else _START_MODEL


def _offered() -> Row:
    """What holds where nothing is typed."""
    loaded = _loaded_job()
    model = _model(loaded)
    return _START | loaded | (asdict(MODELS[model]) if model in MODELS else {})


def _typed() -> Row:
    view = workspace().view
    names = [name for name in STATED if name not in MODEL or view.get(_KEY + "model") == _TYPED]
    return parsed({name: view.get(_KEY + name) for name in names})


def chosen_plan() -> Plan:
    view = workspace().view
    stated = overlaid(_offered(), _typed())
    tokens = _TOKENS.parse(text) if (text := view.get(_KEY + "tokens", "").strip()) else None
    job = {name: value for name, value in stated.items() if name not in LAYOUT}
    table = table_of(rows, "The measured table", job) if (rows := _table_rows()) else None
    return make_plan(stated, training_runs(workspace().runs), table, tokens)


def plan_to_report() -> Plan | None:
    """The Plan page's, if anything was chosen there; else the loaded runs' own."""
    if not any(key.startswith(_KEY) for key in workspace().view):
        return plan_for(training_runs(workspace().runs))
    try:
        return chosen_plan()
    except InputError:
        return None


def ask() -> None:
    loaded, run, offered = _loaded_job(), _anchor(), _offered()
    with suppress(InputError):
        offered = completed(overlaid(offered, _typed())) | {name: offered[name] for name in _START}
    names = {_OWN: f"As in {run.name if run else 'the table'}"} if "layers" in loaded and "hidden" in loaded else {}
    names |= {name: name for name in MODELS} | {_TYPED: "Typed, or a config.json"}
    model, gpu, *others = st.columns([3, 2, 2, 2, 2])
    with model:
        is_typed = choices.select("Model", _KEY + "model", list(names), _model(loaded), names.__getitem__) == _TYPED
    with gpu:
        choices.select("GPU", _KEY + "gpu_model", list(GPUS), offered["gpu_model"])
    for place, name in zip(others, ("gpus", "seq_len", "batch"), strict=True):
        with place:
            _field(name, offered.get(name))
    if is_typed:
        with st.expander("Shape", expanded=True):
            _upload("A Hugging Face config.json", "json", _take_config)
            _fields(list(MODEL), offered)
    with st.expander("Cluster, fixed axes and measured runs"):
        with _fields(_MORE, offered)[len(_MORE)]:
            choices.text(_TOKENS.label, _KEY + "tokens", linked=True, placeholder="none", help=_TOKENS.help)
        _fields(list(LAYOUT), dict.fromkeys(LAYOUT, "any"))
        _upload("A CSV table of measured runs, to calibrate on", "csv", _take_table)
        if workspace().typed.get(_TABLE):
            show.caption("A measured table is in use. Links do not carry it.")
            st.button("Drop the table", on_click=workspace().typed.update, args=({_TABLE: ""},))


def _fields(names: Sequence[str], offered: Row) -> list[st.delta_generator.DeltaGenerator]:
    places = [column for _ in names[::6] for column in st.columns(6)]
    for place, name in zip(places, names, strict=False):
        with place:
            _field(name, offered.get(name))
    return places


def _field(name: str, offered: object) -> None:
    spec = STATED[name]
    shown = "" if offered is None else f"{offered:g}" if isinstance(offered, float) else str(offered)
    if options := [str(choice) for choice in spec.choices or ((True, False) if spec.kind is bool else ())]:
        choices.select(spec.label, _KEY + name, ["", *options], "", lambda text: text or f"({shown})", spec.help)
    elif name in _START:
        choices.text(spec.label, _KEY + name, shown, linked=True, placeholder=shown, help=spec.help)
    else:
        choices.text(spec.label, _KEY + name, linked=True, placeholder=shown, help=spec.help or None)


def _upload(label: str, kind: str, take: Callable[[bytes, str], None]) -> None:
    key = f"plan_upload_{kind}"

    def arrived() -> None:
        try:
            if file := st.session_state[key]:
                take(file.getvalue(), file.name)
        except InputError as error:
            workspace().problems.append(error)

    st.file_uploader(label, kind, key=key, on_change=arrived, max_upload_size=_MOST_MB)


def _take_config(content: bytes, name: str) -> None:
    workspace().view |= {_KEY + size: str(value) for size, value in asdict(read_config(content, name)).items()}


def _take_table(content: bytes, name: str) -> None:
    rows = rows_in(Blob(name, content))
    table_of(rows, name, _offered())  # a table that cannot be read must not replace one that can
    workspace().typed[_TABLE] = json.dumps(rows)
