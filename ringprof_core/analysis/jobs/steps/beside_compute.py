"""The time of an iteration that is not compute, as far as timers split it."""

import polars as pl

from ringprof_core.analysis.jobs.base import Schedule
from ringprof_core.analysis.jobs.breakdown import exposed_parts, typical_parts
from ringprof_core.analysis.jobs.totals import in_whole_iteration, totals_of
from ringprof_core.analysis.stats import median_of
from ringprof_core.model.run import Run
from ringprof_core.text.glossary import metric_label

_ROUNDING = 1e-9


def logged_rest(schedule: Schedule, rest_s: float) -> dict[str, float]:
    """Without the parts of which there is none, since that only means that no timer tells them apart."""
    run, timed = schedule.run, schedule.timing()
    typical = typical_parts(run, timed)
    least = timed.parts.filter(in_whole_iteration(run)).group_by("iteration").agg(pl.min("exposed_comm_s", "idle_s"))
    exposed_s = typical["exposed_comm_s"] or 0
    # Even the rank that waits least spends this on transfers. In a pipeline, it sits through the bubble too.
    most_s = typical["comm_s"] or (0 if "pp" in schedule.layout.degrees else exposed_s)
    parts = exposed_parts(min(exposed_s, rest_s), min(most_s, median_of(least["exposed_comm_s"]) or 0))
    rest_s = max(rest_s - sum(parts.values()), 0)
    if typical["compute_s"] is None or typical["idle_s"] is None:
        parts["unaccounted"] = rest_s
    else:
        # What the mean rank idles beyond the busiest one, it waits for that one, at a barrier that is not timed.
        done_early_s = min(max(typical["idle_s"] - (median_of(least["idle_s"]) or 0), 0), rest_s)
        parts |= {"waiting": parts["waiting"] + done_early_s, "idle": rest_s - done_early_s}
    return {part: time_s for part, time_s in parts.items() if time_s > _ROUNDING}


def typical_timers(run: Run, names: list[str]) -> pl.DataFrame:
    """name and time_s: each timer and phase in the median iteration, as a mean over ranks."""
    rows = totals_of(run, names).filter(in_whole_iteration(run))
    by_iteration = rows.group_by("metric", "phase", "iteration").agg(pl.mean("value"))
    typical = by_iteration.group_by("metric", "phase").agg(time_s=pl.median("value"))
    label = pl.Series([metric_label(name) for name in typical["metric"]], dtype=pl.String)
    return typical.select("time_s", name=pl.concat_str(label, "phase", separator=", ", ignore_nulls=True))
