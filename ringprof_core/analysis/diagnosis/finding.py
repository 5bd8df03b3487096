"""What rules see and what a diagnosis says. A percentage is made here from the two figures that stand beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ringprof_core.analysis.diagnosis.kinds import FAILURES
from ringprof_core.analysis.jobs.changes import Change
from ringprof_core.analysis.jobs.tables import Fix
from ringprof_core.analysis.measure.iteration_times import mean_time_s
from ringprof_core.analysis.stats import Floats, Ints
from ringprof_core.model.metrics import Metric
from ringprof_core.model.run import Run
from ringprof_core.text.html_table import html_table
from ringprof_core.text.units import percent, seconds

# Shares of an iteration, by which all rules judge a cost.
LEAST_SHARE = 0.01  # what costs less is no finding
NOISE_SHARE = 0.02  # heavy-tailed noise alone costs about half of this, so what noise can imitate must cost more
MEDIUM_SHARE = 0.03  # hosts jitter by less
HIGH_SHARE = 0.1  # up to this, every healthy job spends on transfers or on copying its batch
MOST_OF_A_KIND = 6  # each costs two replays; the rest are reported together

View = Literal[
    "heatmap",
    "iteration_times",
    "timeline",
    "communication",
    "kernels",
    "mfu",
    "efficiency",  # the waterfall; `name` is one of its parts
    "operators",  # `name` is an operator
    "memory",
    "ending",  # how the job stopped, with the line of the log
    "calls",  # rank by call, round the stop
    "goodput",
]
Severity = Literal["high", "medium", "low"]


@dataclass(frozen=True)
class Evidence:
    """The picture that holds the figures which a finding quotes. None is "does not apply"."""

    view: View
    metric: str | None = None
    phase: str | None = None  # in a heatmap, None sums the phases
    step: int | None = None
    iterations: tuple[int, int] | None = None  # the first and the last
    ranks: tuple[int, ...] | None = None
    across: Literal["step", "iteration"] | None = None  # a heatmap's columns; None leaves the choice to the page
    axis: str | None = None
    name: str | None = None  # of a kernel or a collective

    @property
    def kernel(self) -> str | None:
        return self.name if self.view == "kernels" else None

    def shows_in(self, metric: Metric) -> bool:
        """A kernel's time is a part of its rank's compute."""
        return self.metric == metric.name or (self.kernel is not None and metric.role == "compute")

    def to_dict(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}


@dataclass(frozen=True)
class Finding:
    run: str
    kind: str
    title: str  # a few words that say who and what, as in "Stage 1 is too heavy"
    severity: Severity
    ranks: tuple[int, ...]
    link: tuple[int, int] | None
    cost_s: float | None  # gained by fixing this alone, as a mean over the iterations
    text: str  # the figures and the caveats
    advice: str  # one action
    unmasked_cost_s: float | None = None  # gained by fixing it last, when no other fault hides it
    evidence: Evidence | None = None
    fix: tuple[Change, ...] = field(default=(), repr=False, compare=False)  # the what-if that gains `cost_s`, if any

    def to_dict(self) -> dict[str, Any]:
        lists = {"ranks": list(self.ranks), "link": self.link and list(self.link)}
        fields = {name: value for name, value in vars(self).items() if name != "fix"}
        return fields | lists | {"evidence": self.evidence and self.evidence.to_dict()}


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)  # failures, then by severity and cost; warm-up last
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    gain_s: float | None = None  # from fixing all faults at once; modelled

    def _repr_html_(self) -> str:
        rows: list[tuple[str | None, ...]] = [
            (one.severity, one.title, None if one.cost_s is None else seconds(one.cost_s), one.text, one.advice)
            for one in self.findings
        ]
        rows += [(None, "not checked", None, line, None) for line in self.not_checked]
        caption = "" if self.findings else "No findings in what this log can show."
        return html_table(("severity", "finding", "cost an iteration", "figures", "advice"), rows, caption)


def severity_of(kind: str, share: float) -> Severity:
    if kind == "warm_up":  # it is paid once, so its share tells the length of the log and not the health of the job
        return "low"
    return "high" if share >= HIGH_SHARE or kind in FAILURES else "medium" if share >= MEDIUM_SHARE else "low"


def share_of_mean(run: Run, cost_s: float, basis: str = "") -> str:
    """Costs are means, and so is what they are a share of."""
    mean_s = mean_time_s(run)
    return f"{seconds(cost_s)} an iteration ({percent(cost_s / mean_s)} of the mean {seconds(mean_s)}{basis})"


def gains_more_last(run: Run, alone_s: float | None, last_s: float | None) -> bool:
    """Whether other faults hide enough of its cost to say so."""
    return (last_s or 0) > (alone_s or 0) + LEAST_SHARE * mean_time_s(run)


def together_text(run: Run, diagnosis: Diagnosis) -> str | None:
    """None unless the replay undoes several faults."""
    if not diagnosis.gain_s or sum(one.unmasked_cost_s is not None for one in diagnosis.findings) < 2:
        return None
    return f"Fixing these faults together gains {share_of_mean(run, diagnosis.gain_s, ', modelled')}."


@dataclass(frozen=True, eq=False)
class Fault:
    """Something that a rule saw.

    Its `cost` is the changes that would undo it: pricing then adds what they gain to its text, and makes it a finding
    if that is enough. A rule that tells the cost itself gives the seconds, or None, and always makes a finding.
    """

    kind: str
    text: str
    cost: Change | Fix | float | None
    evidence: Evidence
    ranks: tuple[int, ...] = ()
    link: tuple[int, int] | None = None
    advice: str | None = None  # in place of its kind's
    title: str | None = None  # likewise
    least_share: float = LEAST_SHARE  # of an iteration
    if_free: str | None = None  # what to note when it turns out to cost nothing
    lost: Mapping[int, float] | None = None  # as measured in each iteration: its cost where no replay can undo it
    severity: Severity | None = None  # in place of what its cost gives

    @property
    def changes(self) -> Fix:
        return self.cost if isinstance(self.cost, tuple) else (self.cost,) if isinstance(self.cost, Change) else ()


@dataclass(frozen=True)
class Outcome:
    """What a rule returns. Rules share nothing; `diagnose` joins their outcomes."""

    faults: Sequence[Fault] = ()
    checked: Sequence[str] = ()
    not_checked: Sequence[str] = ()
    all_clear: str | None = None  # a checked line, if no fault ends up as a finding


def by_iteration(iterations: Ints, seconds: Floats) -> dict[int, float]:
    return dict(zip(iterations.tolist(), seconds.tolist(), strict=True))


def excess(own_s: float, usual_s: float, words: str, of: str = "") -> str:
    """As in "30% slower than its peers (1.3 s against 1 s)"."""
    return f"{percent(own_s / usual_s - 1)} {words} ({seconds(own_s)} against {seconds(usual_s)}{of})"


def share(part_s: float, whole_s: float) -> str:
    """As in "20% (200 ms of 1 s)"."""
    return f"{percent(part_s / whole_s)} ({seconds(part_s)} of {seconds(whole_s)})"
