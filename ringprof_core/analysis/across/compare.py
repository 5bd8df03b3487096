"""Did the change help? A verdict on two runs, and where the difference comes from."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from ringprof_core.analysis.across.comparability import Comparability, comparability
from ringprof_core.analysis.across.noise import TimeChange, time_change
from ringprof_core.analysis.across.parts import LEAST_LISTED, REST, Moved, changes_by_phase, moved_operations
from ringprof_core.analysis.across.problems import identity, lasting_findings
from ringprof_core.analysis.diagnosis import Finding
from ringprof_core.analysis.measure.iteration_times import steady_times
from ringprof_core.analysis.measure.timing import timing
from ringprof_core.analysis.stops.ending import ending
from ringprof_core.errors import InputError
from ringprof_core.model.run import Run
from ringprof_core.text.tables import as_frame, filled
from ringprof_core.text.units import percent, seconds, signed_percent, signed_seconds


@dataclass(frozen=True)
class Comparison:
    base: str
    new: str
    base_s: float
    new_s: float  # for the baseline's GPU count and work; `new_unscaled_s` is what the clock said
    new_unscaled_s: float
    change: float
    interval: tuple[float, float] | None  # 95%, of the change
    verdict: str | None  # faster, slower or same; None where the runs did not do comparable work
    text: str
    warnings: list[str]
    parts: list[tuple[str, float]] = field(repr=False)  # seconds, adding up to new_s - base_s
    appeared: list[Finding] = field(repr=False)
    went_away: list[Finding] = field(repr=False)
    is_scaled: bool = False
    operations: list[Moved] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict[str, Any]:
        findings = {name: [found.to_dict() for found in getattr(self, name)] for name in ("appeared", "went_away")}
        return vars(self) | findings | {"parts": dict(self.parts), "operations": list(map(vars, self.operations))}

    @property
    def statement(self) -> str:
        """The verdict as it must be shown: with its warnings."""
        return " ".join([self.text, *self.warnings])

    def operations_table(self) -> pl.DataFrame:
        """As text, with only the columns that say something."""
        rows = [
            {
                "kind": one.kind,
                "name": one.name,
                "before": seconds(one.base_s),
                "after": seconds(one.new_s),
                "change": signed_seconds(one.new_s - one.base_s),
                "in waiting": None if one.wait_change_s is None else signed_seconds(one.wait_change_s),
                "in exposed time": None if one.exposed_change_s is None else signed_seconds(one.exposed_change_s),
            }
            for one in self.operations
        ]
        return filled(rows)

    def operations_figures(self) -> pl.DataFrame:
        """For a spreadsheet: numbers, with their units in the headers."""
        return as_frame(map(vars, self.operations))

    def notable_parts(self) -> list[tuple[str, float]]:
        """Empty where the logs do not break an iteration down."""
        notable = [(part, change) for part, change in self.parts if abs(change) >= LEAST_LISTED * self.base_s]
        return notable if self.parts[1:] else []

    @property
    def went_away_label(self) -> str:
        """A new fault that sets the pace can hide an old one, as a slow GPU hides slow transfers."""
        is_masked = self.appeared and self.verdict == "slower"
        return "Went away, or got hidden by what appeared" if is_masked else "Went away"

    @property
    def has_details(self) -> bool:
        """There is more to say than the verdict."""
        return bool(self.largest_part() or self.largest_operation() or self.appeared or self.went_away)

    def largest_operation(self) -> str | None:
        if not any(one.kind == "kernel" for one in self.operations):
            return None
        one = self.operations[0]
        exposed = "" if one.exposed_change_s is None else f", and {signed_seconds(one.exposed_change_s)} exposed"
        return f"The {one.kind} {one.name} changed most: {signed_seconds(one.new_s - one.base_s)}{exposed}"

    def largest_part(self) -> str | None:
        """None where there is no change, or the logs do not break it down."""
        if self.verdict not in ("faster", "slower") or not self.parts[1:]:
            return None
        label, largest = max(self.parts, key=lambda part: part[1] * self.change)
        where = "outside the logged parts" if label == REST else label
        return f"The largest part of the change is {where}: {signed_seconds(largest)}"


def compare(base: Run, new: Run) -> Comparison:
    """Warm-up is left out, and a run of another size is scaled to the baseline's GPUs and work."""
    require_time(base)
    require_time(new)
    failure = ending(new).headline if ending(new).failed else None  # however fast its steps were
    basis = Comparability(obstacle=failure) if failure else comparability(base, new)
    before, after = (steady_times(run)["time_s"].to_numpy() for run in (base, new))
    times = time_change(before, after * basis.scale)
    figures = base.name, new.name, times.base_s, times.new_s, times.new_s / basis.scale, times.change
    if basis.obstacle:
        text = f"the runs' work is not comparable ({seconds(times.new_s)} against {seconds(times.base_s)} an iteration)"
        text = "The new run failed, so it gets no verdict." if failure else f"No verdict: {text}."
        return Comparison(*figures, None, None, text, [basis.obstacle], [], [], [], bool(basis.per))
    warnings = [basis.assumption, *basis.remarks]
    if ending(base).failed:
        warnings.append("The baseline failed, and its time is that of its steps until then.")
    elif stopped_short(base, new):
        warnings.insert(1, f"The new run did not finish. {ending(new).headline}")
    parts = changes_by_phase(base, new, basis.scale)
    rest_s = times.new_s - times.base_s - sum(change for _, change in parts)
    return Comparison(
        *figures,
        interval=times.interval,
        verdict=times.verdict,
        text=_text(times, basis),
        warnings=list(filter(None, warnings)),
        parts=[*parts, (REST if parts else "not broken down in these logs", rest_s)],
        appeared=_only_in(new, base),
        went_away=_only_in(base, new),
        is_scaled=bool(basis.per),
        operations=[] if basis.per else moved_operations(base, new, times.base_s),
    )


def stopped_short(base: Run, new: Run) -> bool:
    """Most logs just end, so that counts only beside a baseline that says it finished."""
    before, after = ending(base), ending(new)
    was_killed, is_killed = (bool(end.event and end.event.detail == "signal") for end in (before, after))
    return after.state == "cut_off" and (before.state == "finished" or (is_killed and not was_killed))


def require_time(run: Run) -> None:
    if timing(run).time_s is None:
        raise InputError(
            f"{run.name} has no iteration time, so it cannot be compared. Log compute or total times. "
            "Scaling sets runs side by side by their rates alone."
        )


def more_or_less(change: float) -> str:
    return f"{percent(abs(change))} {'more' if change > 0 else 'less'}"


def _text(times: TimeChange, basis: Comparability) -> str:
    new, base = seconds(times.new_s), seconds(times.base_s)
    if times.verdict == "same":
        verdict = f"shows no clear change: {signed_percent(times.change)}"
    else:
        verdict = f"is {times.verdict}: it takes {more_or_less(times.change)} time"
    if basis.per:
        verdict, new = f"{verdict} {basis.per}", f"{new}, scaled from {seconds(times.new_s / basis.scale)},"
    if times.interval is None:
        doubt = "a single iteration has no spread, so this may be noise"
    else:
        doubt = f"95% interval {signed_percent(times.interval[0])} to {signed_percent(times.interval[1])}"
    return f"The new run {verdict} ({new} against {base} an iteration; {doubt})."


def _only_in(run: Run, other: Run) -> list[Finding]:
    known = set(map(identity, lasting_findings(other)))
    return [found for found in lasting_findings(run) if identity(found) not in known]
