"""What files without timings give the runs beside them: a model's shape, and a flight recorder's calls."""

from collections.abc import Sequence
from dataclasses import replace

from ringprof_core.model.benchmark import is_benchmark
from ringprof_core.model.model_config import Shape
from ringprof_core.model.run import Note, Run, Source
from ringprof_core.readers.base import Part
from ringprof_core.readers.events import has_failure
from ringprof_core.readers.naming import folder_of

_MUST_AGREE = ("layers", "hidden", "heads")
_SAME_SIZE = 0.2  # logs count parameters with or without the embeddings, and pad the vocabulary


def with_shape(run: Run, configs: Sequence[Part[Shape]]) -> Run:
    """From the only `config.json`, or from the only one that is nearest to the run. What the log states stands."""
    if run.facts.is_attention_alone or is_benchmark(run) or not run.sources:
        return run
    nearest = _nearest(run.sources[0], [config.source for config in configs], len(configs) == 1)
    if nearest is None:
        return run
    source, shape = configs[nearest].source, configs[nearest].content.facts()
    differing = [name for name in _MUST_AGREE if getattr(run.facts, name) not in (None, shape[name])]
    if differing or abs((run.facts.params or shape["params"]) / shape["params"] - 1) > _SAME_SIZE:
        name = next(iter(differing), "params")
        text = f"It is another model's: {name} is {shape[name]:,.0f}, but {getattr(run.facts, name):,.0f} in the log."
        return replace(run, notes=(*run.notes, Note(text, source.name)))
    facts = run.facts.filling(source.name, **shape)
    return replace(run, facts=facts, sources=(*run.sources, source))


def with_recorded_calls(consoles: list[Run], dumps: list[Run]) -> list[Run]:
    """Each job's dumps go into the run of its console: a failed one, where there is a choice."""
    from ringprof_core.readers.flight_recorder import with_dumps

    runs, alone = list(consoles), []
    for own in dumps:
        free = [at for at, run in enumerate(runs) if not run.recorded_calls.height]
        failed = [at for at in free if has_failure(runs[at].events)]
        for places in (failed, free):
            nearest = _nearest(own.sources[0], [runs[at].sources[0] for at in places], len(consoles) == len(dumps) == 1)
            if nearest is not None:
                runs[places[nearest]] = with_dumps(runs[places[nearest]], own)
                break
        else:
            alone.append(own)
    return [*runs, *alone]


def _nearest(source: Source, others: Sequence[Source], is_only: bool) -> int | None:
    """Which of the others goes with a file: the only one, or else the only one in its folder or the nearest above."""
    if is_only and others:
        return 0
    folder = f"{folder_of(source).rstrip('/')}/"
    above = [
        (len(own), at)
        for at, other in enumerate(others)
        if folder.startswith(own := f"{folder_of(other).rstrip('/')}/")
    ]
    nearest = [at for depth, at in above if depth == max(above)[0]]
    return nearest[0] if len(nearest) == 1 else None
