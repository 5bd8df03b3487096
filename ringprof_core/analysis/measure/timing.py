"""How long each iteration took, and each rank's parts of it."""

from ringprof_core.analysis.jobs.breakdown import Timing
from ringprof_core.analysis.jobs.choice import schedule_of
from ringprof_core.model.run import Run


def timing(run: Run) -> Timing:
    return schedule_of(run).timing()
