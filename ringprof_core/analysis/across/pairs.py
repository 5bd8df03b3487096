"""Two sets of runs, paired up by configuration: last week's sweep against this week's."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from ringprof_core.analysis.across import names
from ringprof_core.analysis.across.comparability import comparability, go_together
from ringprof_core.analysis.across.compare import Comparison, compare, more_or_less, stopped_short
from ringprof_core.analysis.across.configuration import (
    SAME_SHAPE,
    agree,
    configuration,
    failure_warnings,
    is_same_batch,
    is_same_model,
    is_same_setup,
)
from ringprof_core.analysis.across.order import oldest_first, started
from ringprof_core.analysis.across.series import sweeps
from ringprof_core.analysis.grouping import clustered, grouped
from ringprof_core.analysis.measure.summary import gpu_count_column, gpus_text
from ringprof_core.analysis.stops.ending import ending
from ringprof_core.model.run import Run
from ringprof_core.text.tables import as_frame, filled
from ringprof_core.text.units import listed, seconds, signed_percent

Sides = tuple[list[Run], list[Run]]  # the baseline's runs, and the new ones
NO_VERDICT = "no verdict"
_MOST_NAMED = 3
_WORST_FIRST = ("slower", "same", "faster", None)


@dataclass(frozen=True, eq=False)
class Pair:
    base: Run
    new: Run
    result: Comparison


@dataclass(frozen=True)
class Changes:
    pairs: list[Pair]  # the worst first; those without a verdict last
    unpaired_base: list[Run]
    unpaired_new: list[Run]

    @property
    def leading(self) -> Pair:
        """The worst regression or, if there is none, the largest gain."""
        gains = [pair for pair in self.pairs if pair.result.verdict == "faster"]
        return gains[-1] if gains and self.pairs[0].result.verdict != "slower" else self.pairs[0]

    @property
    def unjudged(self) -> list[Run]:
        """The baseline's runs that have no partner or no verdict. Any of them may hide a regression."""
        without = (pair.base for pair in self.pairs if pair.result.verdict is None)
        return list(dict.fromkeys([*without, *self.unpaired_base]))

    @property
    def failed(self) -> list[Run]:
        """The new runs that hung, crashed or ran out of memory."""
        return [run for run in (*(pair.new for pair in self.pairs), *self.unpaired_new) if ending(run).failed]

    @property
    def unfinished(self) -> list[Run]:
        """New runs that show no failure, but were killed or cut off where their baseline was not."""
        return [pair.new for pair in self.pairs if stopped_short(pair.base, pair.new)]

    @property
    def verdict(self) -> str | None:
        """Of the whole: slower if any pair is, and else none if a run failed or a baseline run is unjudged."""
        leading = self.leading.result.verdict if self.pairs else None
        return leading if leading == "slower" or not (self.unjudged or self.failed) else None

    def headline(self) -> str:
        """It holds the warnings of the verdict that it leads with."""
        if self.failed:
            judged = [self._on_pairs()] if self.pairs and self.leading.result.verdict else []
            return " ".join([*failure_warnings(self.failed), *judged])
        if not self.pairs:
            return "No verdict: no new run has a baseline that is clearly the same job, on as many GPUs."
        unjudged, result = self.unjudged, self.leading.result
        if not unjudged or (result.verdict is None and not self.unpaired_base):
            return self._on_pairs()
        named = listed([run.name for run in unjudged], _MOST_NAMED)
        gap = f"No verdict on the baseline's {named}: there is no comparable new run."
        return f"{self._on_pairs()} {gap}" if result.verdict == "slower" else f"{gap} {self._on_pairs()}"

    def _on_pairs(self) -> str:
        result, verdicts = self.leading.result, [pair.result.verdict for pair in self.pairs]
        if len(self.pairs) == 1:
            return result.statement
        if result.verdict is None:
            return f"No verdict: in none of the {len(self.pairs)} pairs is the work comparable."
        lead = "No judged pair shows a clear change." if result.verdict == "same" else _lead(self.leading)
        words = {"slower": "slower", "same": "unchanged", "faster": "faster", None: "without a verdict"}
        tally = ", ".join(f"{verdicts.count(one)} {words[one]}" for one in _WORST_FIRST if one in verdicts)
        return " ".join([lead, f"Of {len(verdicts)} pairs: {tally}.", *result.warnings])

    def table(self) -> pl.DataFrame:
        """As text, with only the columns that say something."""
        return filled(self._by_pair(_row))

    def figures(self) -> pl.DataFrame:
        """For a spreadsheet: numbers, with their units in the headers."""
        return self._by_pair(_figures)

    def _by_pair(self, row: Callable[[Comparison, int | str | None], dict[str, object]]) -> pl.DataFrame:
        sizes = gpu_count_column([pair.new for pair in self.pairs])
        return as_frame(map(row, (pair.result for pair in self.pairs), sizes))

    def warning_lines(self) -> list[str]:
        """Each warning once, after the new runs that it is about."""
        about: dict[str, list[str]] = {}
        for pair in self.pairs:
            for warning in pair.result.warnings:
                about.setdefault(warning, []).append(pair.new.name)
        return [
            f"{'All pairs' if len(runs) == len(self.pairs) > 1 else ', '.join(runs)}: {warning}"
            for warning, runs in about.items()
        ]

    def unpaired_lines(self) -> list[str]:
        sides = {"Only in the baseline": self.unpaired_base, "Only in the new runs": self.unpaired_new}
        return [f"{side}: {', '.join(run.name for run in runs)}." for side, runs in sides.items() if runs]

    def to_dict(self) -> dict[str, Any]:
        """The top level is the worst pair."""
        nothing = dict.fromkeys(("base_s", "new_s", "change", "verdict"))
        return (self.pairs[0].result.to_dict() if self.pairs else nothing) | {
            "headline": self.headline(),
            "failed": [run.name for run in self.failed],
            "unjudged": [run.name for run in self.unjudged],
            "pairs": [pair.result.to_dict() for pair in self.pairs],
            "unpaired_base": [run.name for run in self.unpaired_base],
            "unpaired_new": [run.name for run in self.unpaired_new],
        }


def compare_sets(base: Sequence[Run], new: Sequence[Run]) -> Changes:
    matches = _matches(timed(base), timed(new))
    pairs = [Pair(old, run, compare(old, run)) for run, old in matches.items()]
    pairs.sort(key=lambda pair: (_WORST_FIRST.index(pair.result.verdict), -pair.result.change))
    used = set(matches.values())
    return Changes(pairs, [run for run in base if run not in used], [run for run in new if run not in matches])


def usual_sides(runs: Sequence[Run]) -> Sides | None:
    """The first and the last run of each job that ran more than once, with the rest of their sweeps."""
    runs = judgeable(runs)
    curves = [sweep.runs for sweep in sweeps(runs) if sweep.is_curve]
    repeated = [oldest_first(job) for job in jobs(runs) if job[1:]]
    base, new = {job[0] for job in repeated}, {job[-1] for job in repeated}
    for curve in curves:
        holds_base, holds_new = not base.isdisjoint(curve), not new.isdisjoint(curve)
        if holds_base != holds_new:
            (base if holds_base else new).update(curve)
    return ([run for run in runs if run in base], [run for run in runs if run in new]) if repeated else None


def nearest_sides(runs: Sequence[Run]) -> Sides:
    """For whoever wants a comparison although no job ran twice: two sweeps, or else two runs."""
    groups = [sweep.runs for sweep in sweeps(runs) if sweep.is_curve]
    groups = groups if groups[1:] else [[run] for run in runs]
    first, *_, last = oldest_first([group[0] for group in groups])
    by_first = {group[0]: group for group in groups}
    return by_first[first], by_first[last]


def timed(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if configuration(run).time_s]


def judgeable(runs: Sequence[Run]) -> list[Run]:
    """Those with a time, and those that failed without one."""
    return [run for run in runs if configuration(run).time_s or ending(run).failed]


def jobs(runs: Sequence[Run]) -> list[list[Run]]:
    """Each list holds the runs of one job at one size."""
    found = [job for own in grouped(runs, lambda run: run.facts.gpus) for job in clustered(own, _is_same_job)]
    return sorted(found, key=lambda job: runs.index(job[0]))


def _is_same_job(a: Run, b: Run) -> bool:
    ours, theirs = configuration(a), configuration(b)
    # The series of one table are different jobs, as by model.
    if not is_same_setup(ours, theirs) or (a.sources == b.sources and a.facts.series != b.facts.series):
        return False
    is_shown = _show_one_model(a, b) and is_same_batch(ours, theirs)
    return (is_shown or go_together(a, b)) and comparability(a, b).obstacle is None


def _show_one_model(a: Run, b: Run) -> bool:
    """Times are left out on purpose: a job that became three times slower is still that job."""
    ours, theirs = configuration(a), configuration(b)
    return is_same_model(ours, theirs) or agree(ours.sent_bytes, theirs.sent_bytes, SAME_SHAPE)


def _matches(base: list[Run], new: list[Run]) -> dict[Run, Run]:
    """Each new run's baseline. The closest couples go first, and only repeats of one job share a baseline."""
    base_sizes, new_sizes = (Counter(run.facts.gpus for run in side) for side in (base, new))

    def may_pair(old: Run, run: Run) -> bool:
        """Among several runs of one size, a stranger must not stand in for a run that is missing."""
        if old.facts.gpus != run.facts.gpus:
            return False
        is_alone = len(base) == 1 or base_sizes[old.facts.gpus] == new_sizes[run.facts.gpus] == 1
        may_be_one = is_alone or _show_one_model(old, run)
        return go_together(old, run) or (may_be_one and not comparability(old, run).obstacle)

    couples = [(old, run) for run in new for old in base if may_pair(old, run)]
    closeness = {couple: _closeness(*couple) for couple in couples}
    of_old, of_new = (Counter((couple[side], score) for couple, score in closeness.items()) for side in (0, 1))
    matches: dict[Run, Run] = {}
    for old, run in sorted(couples, key=lambda couple: (closeness[couple], started(couple[0])), reverse=True):
        # Of several jobs a side that only their job ids tell apart, any pairing would be a guess.
        is_a_guess = of_old[old, closeness[old, run]] > 1 and of_new[run, closeness[old, run]] > 1
        if run not in matches and old not in matches.values() and (not is_a_guess or _show_one_model(old, run)):
            matches[run] = old
    paired = set(matches.values())
    for old, run in couples:
        if run not in matches and old in paired and _is_same_job(old, run):
            matches[run] = old
    if len(base) == 1:  # a baseline that was named alone stands for every run of its size, or else for all
        return dict.fromkeys([run for _, run in couples] or new, base[0])
    return matches


def _closeness(old: Run, run: Run) -> tuple[bool, bool, bool, float]:
    setups = configuration(old), configuration(run)
    is_same = is_same_setup(*setups) and is_same_batch(*setups)
    is_comparable = comparability(old, run).obstacle is None
    return is_same and is_comparable, is_comparable, names.are_named_alike(old, run), names.likeness(old, run)


def _lead(pair: Pair) -> str:
    result, gpus = pair.result, gpus_text(pair.new)
    size = f" ({gpus})" if gpus else ""
    new_time = f"{seconds(result.new_s)}{', scaled,' * result.is_scaled}"
    return (
        f"{result.new}{size} is {result.verdict}: it takes {more_or_less(result.change)} time than {result.base} "
        f"({new_time} against {seconds(result.base_s)})."
    )


def _row(result: Comparison, gpus: int | str | None) -> dict[str, object]:
    return {
        "verdict": result.verdict or NO_VERDICT,
        "change": result.verdict and signed_percent(result.change),
        "GPUs": gpus,
        "baseline": result.base,
        "new": result.new,
        "before": seconds(result.base_s),
        "after": f"{seconds(result.new_s)}{' (scaled)' * result.is_scaled}",
        "95% interval": result.interval and " to ".join(map(signed_percent, result.interval)),
        "warnings": " ".join(result.warnings) or None,
    }


def _figures(result: Comparison, gpus: int | str | None) -> dict[str, object]:
    return {
        "verdict": result.verdict or NO_VERDICT,
        "change_percent": result.change * 100 if result.verdict else None,
        "gpus": gpus,
        "baseline": result.base,
        "new": result.new,
        "base_s": result.base_s,
        "new_s": result.new_s,
        "new_unscaled_s": result.new_unscaled_s,
        "warnings": " ".join(result.warnings),
    }
