"""The choices that Scaling, Compare and Report share, so that a report shows what the pages show."""

from collections.abc import Sequence

import streamlit as st

from ringprof_core.analysis.across.kinds import stated_kind
from ringprof_core.analysis.across.order import order_doubt
from ringprof_core.analysis.across.pairs import Sides, nearest_sides, usual_sides
from ringprof_core.analysis.across.series import Sweep
from ringprof_core.model.benchmark import training_runs
from ringprof_core.model.run import Run
from ringprof_core.text.escaping import markdown
from ringprof_core.text.glossary import explain
from ringprof_core.text.units import listed
from ringprof_core.ui import choices, show
from ringprof_core.ui.frame import require_runs
from ringprof_core.ui.workspace.sessions import workspace

_MOST_CURVES = 7  # the theme has no more colours
_KINDS = {"auto": "Inferred", "strong": "Strong", "weak": "Weak", "weak-sequence": "Weak-sequence"}


def require_training_runs() -> list[Run]:
    if not (runs := training_runs(require_runs())):
        st.info("Only a network benchmark is loaded, which has no iterations. The Communication page shows it.")
        st.stop()
    return runs


def choose_sides(runs: Sequence[Run]) -> Sides:
    """Of at least two runs."""
    by_name, usual = {run.name: run for run in runs}, usual_sides(runs) or nearest_sides(runs)
    left, middle, right = st.columns([6, 1.4, 6], vertical_alignment="bottom")
    with left:
        base = choices.several("Baseline", "base", list(by_name), [run.name for run in usual[0]])
    with right:
        others = [name for name in by_name if name not in base]
        default = [run.name for run in usual[1] if run.name in others] or others[-1:]
        new = choices.several("Compared with", "new", others, default)
    middle.button("Swap", on_click=_keep_sides, args=(new, base), icon=":material/swap_horiz:", width="stretch")
    if are_sides_guessed() and (doubt := order_doubt(*usual)):
        show.caption(f"{doubt} Swap them if it is wrong.")
    newest = [run.name for run in usual[1]]
    if not {*base, *new}.intersection(newest):
        label = markdown(f"Compare the newest: {listed(newest, 1)}")
        st.button(label, on_click=_keep_sides, args=(base, newest), icon=":material/update:")
    return [by_name[name] for name in base], [by_name[name] for name in new]


def are_sides_guessed() -> bool:
    return "base" not in workspace().view


def _keep_sides(base: Sequence[str], new: Sequence[str]) -> None:
    workspace().view |= {"base": "\n".join(base), "new": "\n".join(new)}


def put_in_report(base: Sequence[Run], new: Sequence[Run]) -> None:
    view = workspace().view
    view["compared"] = "True"
    if "reported" in view:  # runs that were left out of an earlier report
        view["reported"] = "\n".join(dict.fromkeys([*view["reported"].splitlines(), *(r.name for r in (*base, *new))]))


def choose_comparing(runs: Sequence[Run]) -> bool:
    """Whether the report holds a comparison: at first, if runs were chosen for one or a job ran twice."""
    view = workspace().view
    is_wanted = "base" in view or "new" in view or usual_sides(runs) is not None
    return bool(runs[1:]) and choices.toggle("Include the comparison", "compared", default=is_wanted)


def choose_curves(curves: Sequence[Sweep]) -> list[Sweep]:
    """What is kept is which series are hidden, so that one with a new name shows."""
    names, shown = [curve.name for curve in curves], shown_curves(curves)

    def store() -> None:
        _hide([name for name in names if name not in st.session_state["shown_series"]])

    if curves[1:] or not shown:
        st.session_state["shown_series"] = [curve.name for curve in shown]
        st.multiselect("Series", names, key="shown_series", on_change=store)
    return shown


def shown_curves(curves: Sequence[Sweep]) -> list[Sweep]:
    view, names = workspace().view, [curve.name for curve in curves]
    if "hidden" not in view and names[_MOST_CURVES:]:
        _hide(names[_MOST_CURVES:])
    return [curve for curve in curves if curve.name not in view.get("hidden", "").split("\n")]


def _hide(names: Sequence[str]) -> None:
    workspace().view["hidden"] = "\n".join(names)


def choose_kind(sweep: Sweep, number: int) -> None:
    """The choice becomes a fact of the series' runs, so it follows them into a report or a link."""
    key, stated = f"kind_{number}", stated_kind(sweep.runs)
    st.session_state[key] = stated.mode if stated else "auto"

    def store() -> None:
        mode = st.session_state[key]
        workspace().override([run.name for run in sweep.runs], {"scaling": None if mode == "auto" else mode})

    st.segmented_control(
        "Kind of scaling",
        _KINDS,
        format_func=lambda mode: _KINDS[mode],
        required=True,
        key=key,
        on_change=store,
        help=explain("Strong scaling", "Weak scaling", "Weak-sequence scaling", "Efficiency"),
    )


def regrouping(sweeps: Sequence[Sweep], is_open: bool) -> None:
    space, names = workspace(), [run.name for sweep in sweeps for run in sweep.runs]

    def regroup() -> None:
        name = st.session_state["regroup_name"].strip() or "my series"
        joined = [run.name for sweep in sweeps if sweep.name == name for run in sweep.runs]
        space.override([*joined, *st.session_state["regroup_runs"]], {"series": name})

    with st.expander("Regroup the runs", is_open), st.form("regroup", border=False, clear_on_submit=True):
        left, right = st.columns([2, 1])
        left.multiselect("Runs that make one series", names, key="regroup_runs", wrap=True)
        right.text_input("Its name", key="regroup_name", help="Give the name of a series to add the runs to it.")
        with st.container(horizontal=True):
            st.form_submit_button("Make them one series", on_click=regroup)
            if any("series" in space.overrides.get(name, {}) for name in names):
                st.form_submit_button("Undo all regrouping", on_click=space.override, args=(names, {"series": None}))
