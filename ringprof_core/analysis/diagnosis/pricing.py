"""A fault's cost is what the replay gains without it, or else what it was measured to lose: a mean over iterations."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ringprof_core.analysis.diagnosis.episodes import LEAST_ITERATIONS
from ringprof_core.analysis.diagnosis.finding import (
    HIGH_SHARE,
    LEAST_SHARE,
    Fault,
    Finding,
    Outcome,
    by_iteration,
    gains_more_last,
    severity_of,
    share_of_mean,
)
from ringprof_core.analysis.diagnosis.kinds import KINDS, about
from ringprof_core.analysis.jobs.base import Replay
from ringprof_core.analysis.jobs.changes import Change
from ringprof_core.analysis.jobs.choice import schedule_of
from ringprof_core.analysis.measure.iteration_times import mean_over_iterations, mean_time_s
from ringprof_core.analysis.measure.timing import timing
from ringprof_core.analysis.replay.replays import gain_scale, mean_gain_s, replayed
from ringprof_core.analysis.stats import ratio
from ringprof_core.model.run import Run
from ringprof_core.text.units import seconds, upper_first

_DEARER = 1.25  # times its mean cost: a fault that costs this much at the end of the log says so


def price(run: Run, outcomes: Sequence[Outcome]) -> tuple[dict[Fault, Finding], Mapping[int, float]]:
    """The faults that cost enough, and the share of each iteration that they explain, so that no cause counts twice."""
    faults, schedule = [fault for outcome in outcomes for fault in outcome.faults], schedule_of(run)
    replayable = [fault for fault in faults if fault.changes and not any(map(schedule.cannot, fault.changes))]
    costly = [fault for fault in replayable if _matters(run, fault, replayable)]
    # Again, since "the other faults" are those that the reader sees.
    findings = {fault: _by_replay(run, fault, costly) for fault in costly if _matters(run, fault, costly)}
    measured = {fault: found for fault in faults if fault not in replayable and (found := _as_measured(run, fault))}

    explained: Counter[int] = Counter()
    if replayable:
        shares = 1 - ratio(_without(run, replayable).times, replayed(run).times)
        explained.update(by_iteration(replayed(run).iterations, shares))
    unreplayed = [*measured, *(fault for fault, found in findings.items() if _is_masked(run, fault, found))]
    for lost in filter(None, (fault.lost for fault in unreplayed)):
        times = timing(run).times.rows()
        explained.update({number: lost[number] / time_s for number, time_s in times if number in lost})
    return findings | measured, explained


def gain_together_s(run: Run, findings: Sequence[Finding]) -> float | None:
    """From all the fixes that a replay can make. The findings are in their rules' order."""
    changes = tuple(change for found in findings if found.cost_s is not None for change in found.fix)
    return max(mean_gain_s(run, replayed(run), replayed(run, changes)), 0) if changes else None


def _without(run: Run, faults: Sequence[Fault]) -> Replay:
    return replayed(run, tuple(change for fault in faults for change in fault.changes))


def _gain_s(run: Run, before: Sequence[Fault], after: Sequence[Fault]) -> float:
    return max(mean_gain_s(run, _without(run, before), _without(run, after)), 0)


def _gains_s(run: Run, fault: Fault, among: Sequence[Fault]) -> tuple[float, float, float]:
    """From undoing it alone, from undoing it last, and at the end of the log if it lasts until then."""
    unchanged, span, ongoing = replayed(run), fault.evidence.iterations, 0.0
    if span and span[1] >= unchanged.iterations[-1]:
        gains = (unchanged.times - _without(run, [fault]).times)[unchanged.iterations >= span[0]]
        ongoing = gain_scale(run) * float(gains.mean()) if len(gains) >= LEAST_ITERATIONS else 0
    return _gain_s(run, [], [fault]), _gain_s(run, [other for other in among if other is not fault], among), ongoing


def _matters(run: Run, fault: Fault, among: Sequence[Fault]) -> bool:
    alone, last, ongoing = _gains_s(run, fault, among)
    return max(alone, last) >= fault.least_share * mean_time_s(run) or ongoing >= HIGH_SHARE * mean_time_s(run)


def _is_masked(run: Run, fault: Fault, found: Finding) -> bool:
    """The replay gains less than half of what was measured, even with the other faults gone."""
    return bool(fault.lost) and 2 * max(found.cost_s or 0, found.unmasked_cost_s or 0) < _lost_s(run, fault)


def _lost_s(run: Run, fault: Fault) -> float:
    return mean_over_iterations(run, fault.lost or {})


def _by_replay(run: Run, fault: Fault, among: Sequence[Fault]) -> Finding:
    (alone, last, ongoing), margin = _gains_s(run, fault, among), LEAST_SHARE * mean_time_s(run)
    text = f" That costs {share_of_mean(run, alone, ', modelled')}"
    text += f", and {seconds(last)} once the other faults are fixed." if gains_more_last(run, alone, last) else "."
    if ongoing > _DEARER * alone + margin:
        text += f" It is still there at the end of the log, where it costs {seconds(ongoing)}."
    if fault.lost and alone > _DEARER * _lost_s(run, fault) + margin:
        text += " The cost is above the time that it takes, since ranks also wait for each other."
    found = _finding(run, fault, text, alone, last, ongoing)
    masked = " Fixing this alone gains little, since something else would set the pace next."
    return replace(found, text=found.text + masked * _is_masked(run, fault, found), fix=fault.changes)


def _as_measured(run: Run, fault: Fault) -> Finding | None:
    if not isinstance(fault.cost, Change | tuple):
        return _finding(run, fault, "", fault.cost)
    if fault.lost is None:
        return _finding(run, fault, " This log cannot tell what that costs.", None)
    cost = _lost_s(run, fault)
    is_dear = cost >= fault.least_share * mean_time_s(run)
    return _finding(run, fault, f" That costs at most {share_of_mean(run, cost)}.", cost) if is_dear else None


def _finding(
    run: Run, fault: Fault, costs: str, alone: float | None, last: float | None = None, ongoing: float = 0
) -> Finding:
    """It is as severe as its largest cost: two equally slow GPUs hide each other, and a late fault has just begun."""
    kind, ranks, link, text = fault.kind, fault.ranks, fault.link, fault.text + costs
    severity = fault.severity or severity_of(kind, max(alone or 0, last or 0, ongoing) / mean_time_s(run))
    title = fault.title or upper_first(about(KINDS[kind].title, ranks, link))
    advice = fault.advice or about(KINDS[kind].advice, ranks, link)
    return Finding(run.name, kind, title, severity, ranks, link, alone, text, advice, last, fault.evidence)
