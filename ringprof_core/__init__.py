"""ringprof: where a multi-GPU job's time goes, and what a fix would gain. These names are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ringprof_core.analysis.across.compare import compare
    from ringprof_core.analysis.across.scaling import scaling
    from ringprof_core.analysis.diagnosis import diagnose
    from ringprof_core.analysis.measure.summary import summarize
    from ringprof_core.analysis.replay.whatif import what_if
    from ringprof_core.analysis.stops.ending import ending
    from ringprof_core.analysis.stops.goodput import goodput
    from ringprof_core.errors import InputError
    from ringprof_core.model.run import Run
    from ringprof_core.notebook import efficiency, figures, load, report_html
    from ringprof_core.planner import plan

__all__ = [
    "InputError",
    "Run",
    "compare",
    "diagnose",
    "efficiency",
    "ending",
    "figures",
    "goodput",
    "load",
    "plan",
    "report_html",
    "scaling",
    "summarize",
    "what_if",
]
# Each is imported at its first use, so that a command pays only for what it runs, and the recorder for nothing.
_HOMES = {
    "InputError": "errors",
    "Run": "model.run",
    "compare": "analysis.across.compare",
    "diagnose": "analysis.diagnosis",
    "efficiency": "notebook",
    "ending": "analysis.stops.ending",
    "goodput": "analysis.stops.goodput",
    "plan": "planner",
    "figures": "notebook",
    "load": "notebook",
    "report_html": "notebook",
    "scaling": "analysis.across.scaling",
    "summarize": "analysis.measure.summary",
    "what_if": "analysis.replay.whatif",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
