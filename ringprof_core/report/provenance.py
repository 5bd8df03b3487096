"""Where a report's numbers come from: each run's facts with their origins, and its reader's notes."""

from collections.abc import Sequence
from typing import NamedTuple

from ringprof_core.analysis.grouping import grouped
from ringprof_core.analysis.measure.summary import gpu_count_text
from ringprof_core.model.facts import BY_USER, SPECS
from ringprof_core.model.run import Run
from ringprof_core.text.units import count, listed

_MOST_NOTES = 10
_MOST_NAMED = 4  # runs that share an entry
Fact = tuple[str, str, str]  # label, value, origin


class Entry(NamedTuple):
    names: str
    facts: tuple[Fact, ...]
    notes: tuple[str, ...]


def provenance(runs: Sequence[Run]) -> list[Entry]:
    """Runs of which the same is said share an entry."""
    entries = [Entry(run.name, _facts(run), _notes(run)) for run in runs]
    alike = grouped((entry for entry in entries if entry.facts or entry.notes), lambda one: (one.facts, one.notes))
    return [group[0]._replace(names=listed([one.names for one in group], _MOST_NAMED)) for group in alike]


def _facts(run: Run) -> tuple[Fact, ...]:
    """Without a table's own cells, and without the defaults that only a ring's analysis uses."""
    left_out = {"the table"} if run.facts.is_attention_alone else {"the table", "assumed"}
    facts = [
        (SPECS[name].label, str(gpu_count_text(run)) if name == "gpus" else _text(value), run.facts.origin(name))
        for name, value in run.facts.known().items()
        if run.facts.origin(name) not in left_out
    ]
    roles = [(f"Role of {one.name}", str(one.role), BY_USER) for one in run.metrics.values() if one.origin == BY_USER]
    return (*facts, *roles)


def _notes(run: Run) -> tuple[str, ...]:
    more = [f"And {count(len(run.notes) - _MOST_NOTES, 'more note')}."] if run.notes[_MOST_NOTES:] else []
    return (*map(str, run.notes[:_MOST_NOTES]), *more)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,.15g}" if isinstance(value, int | float) else str(value)
