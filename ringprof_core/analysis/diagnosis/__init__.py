"""What is wrong with a run, what it costs, and what could not be checked."""

from ringprof_core.analysis.diagnosis.finding import Diagnosis, Evidence, Finding
from ringprof_core.analysis.diagnosis.idle_gpus import allowing_for_profiler
from ringprof_core.analysis.diagnosis.kinds import FAILURES
from ringprof_core.analysis.diagnosis.over_time import check_course
from ringprof_core.analysis.diagnosis.pricing import gain_together_s, price
from ringprof_core.analysis.diagnosis.rules import RULES, WITHOUT_A_TIME
from ringprof_core.analysis.jobs.coverage import how_to_log_more
from ringprof_core.analysis.measure.timing import timing
from ringprof_core.model.memo import once_per_run, own_copy
from ringprof_core.model.run import Run

__all__ = ["Diagnosis", "Evidence", "Finding", "diagnose"]


def diagnose(run: Run) -> Diagnosis:
    return own_copy(_diagnosis(run))


@once_per_run
def _diagnosis(run: Run) -> Diagnosis:
    outcomes = [check(run) for check in (WITHOUT_A_TIME if timing(run).time_s is None else RULES)]
    priced, explained = price(run, outcomes)
    course = check_course(run, explained)
    priced |= price(run, course)[0]

    findings: list[Finding] = []
    checked: list[str] = []
    not_checked: list[str] = []
    for outcome in (*outcomes, *course):
        found = [priced[fault] for fault in outcome.faults if fault in priced]
        free = [fault.if_free for fault in outcome.faults if fault.if_free and fault not in priced]
        findings += found
        checked += [*(f"{text.removesuffix('.')}; that costs little." for text in free), *outcome.checked]
        checked += [outcome.all_clear] if outcome.all_clear and not found else []
        not_checked += outcome.not_checked
    allowed = (allowing_for_profiler(run, one) if one.kind == "host_bound" else one for one in findings)
    findings = [one for one in allowed if one]
    checked, not_checked = list(dict.fromkeys(checked)), _with_one_way_out(run, not_checked)
    return Diagnosis(sorted(findings, key=_urgency), checked, not_checked, gain_together_s(run, findings))


def _urgency(found: Finding) -> tuple[bool, bool, int, float]:
    cost_s = max(found.cost_s or 0, found.unmasked_cost_s or 0)
    return found.kind not in FAILURES, found.kind == "warm_up", ("high", "medium", "low").index(found.severity), -cost_s


def _with_one_way_out(run: Run, lacks: list[str]) -> list[str]:
    """Several rules may lack what one switch would log. The first of them names it."""
    way_out, lacks = f" {how_to_log_more(run)}", list(dict.fromkeys(lacks))
    later = [line for line in lacks if line.endswith(way_out)][1:]
    return [line.removesuffix(way_out) if line in later else line for line in lacks]
