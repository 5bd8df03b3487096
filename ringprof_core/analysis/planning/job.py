"""The job to plan for: what the user states, over what the loaded runs do."""

from collections.abc import Sequence
from dataclasses import asdict

from ringprof_core.analysis.planning.plans import Plan, make_plan
from ringprof_core.analysis.planning.runs import has_shape, job_of
from ringprof_core.analysis.planning.table import CLUSTER, MODEL, STATED, WORK, Row, overlaid, parsed
from ringprof_core.errors import InputError
from ringprof_core.model.model_config import Shape
from ringprof_core.model.run import Run


def plan_for(runs: Sequence[Run]) -> Plan | None:
    """For the last run that states a shape, on its own cluster. None if the runs say too little."""
    try:
        return make_plan(stated_job(runs, None, {}), runs, None, None)
    except InputError:
        return None


def stated_job(runs: Sequence[Run], shape: Shape | None, stated: dict[str, object]) -> Row:
    if strangers := sorted(set(stated) - {*STATED, "gpu"}):
        raise InputError(f"A plan has no {strangers[0]!r}. It takes {', '.join(STATED)}.")
    anchor = next((run for run in reversed(runs) if has_shape(run)), runs[-1] if runs else None)
    of_model = asdict(shape) if shape else {}
    return overlaid(job_of(anchor) if anchor else {}, of_model | parsed(stated))


def job_of_row(row: Row) -> Row:
    return {name: row[name] for name in CLUSTER | MODEL | WORK}
