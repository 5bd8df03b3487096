"""Sources -> runs. One bad file is reported and does not stop the others."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ringprof_core.errors import AmbiguousColumns, InputError, LimitError, NotALog
from ringprof_core.loading.bandwidth import with_measured_bandwidth
from ringprof_core.loading.reading import UNFORESEEN, BlobReader, Read, as_input_error, read_here
from ringprof_core.model.run import Note, Run
from ringprof_core.readers.base import Options, Part
from ringprof_core.readers.naming import named_by_content
from ringprof_core.readers.registry import READERS
from ringprof_core.sources import Blob
from ringprof_core.sources.limits import Limits
from ringprof_core.sources.resolve import Progress, resolve

SourceName = str | os.PathLike[str]


class NoTiming(InputError):
    """A file that its reader understood, but that went into no run."""


@dataclass(frozen=True)
class Unmapped:
    """A table that waits for the user to say which column is which."""

    blob: Blob
    columns: tuple[str, ...]
    meanings: tuple[str, ...] = ()


@dataclass
class Loaded:
    runs: list[Run] = field(default_factory=list)
    problems: list[InputError] = field(default_factory=list)
    unmapped: list[Unmapped] = field(default_factory=list)
    parts: list[Read] = field(default_factory=list)  # until they are assembled

    def or_raise(self) -> list[Run]:
        if not self.runs:
            worst = sorted(self.problems, key=lambda problem: isinstance(problem, NotALog))
            if len(worst) == 1:
                raise worst[0]
            more = [f"... and {len(worst) - 5} more files."] if len(worst) > 5 else []
            raise InputError("\n".join([*map(str, worst[:5]), *more]) or "There is no file to read. Name a log.")
        return self.runs


def load(
    source: SourceName | Sequence[SourceName], *, token: str | None = None, columns: Mapping[str, str] | None = None
) -> list[Run]:
    """Read files, folders, archives, Hub datasets or `example:NAME`.

    Files that could not be read are named in the first run's notes. If none could, this raises `InputError`.
    `columns` says which header of a table holds what, such as `{"gpus": "cards", "time": "secs"}`.
    """
    loaded = load_sources([source] if isinstance(source, str | os.PathLike) else source, token, columns)
    first, *others = loaded.or_raise()
    notes = (Note(str(problem)) for problem in loaded.problems)
    return [replace(first, notes=(*first.notes, *notes)), *others]


def load_sources(
    sources: Sequence[SourceName],
    token: str | None = None,
    columns: Mapping[str, str] | None = None,
    progress: Progress = lambda share, text: None,
    read: BlobReader = read_here,
) -> Loaded:
    with resolve(sources, token, Limits.current(), progress) as (blobs, missing):
        loaded = load_blobs(blobs, columns, progress, read)
    loaded.problems[:0] = missing
    return loaded


def load_blobs(
    blobs: Sequence[Blob],
    columns: Mapping[str, str] | None = None,
    progress: Progress = lambda share, text: None,
    read: BlobReader = read_here,
) -> Loaded:
    return assembled(read_blobs(blobs, columns, progress, read))


def read_blobs(
    blobs: Sequence[Blob], columns: Mapping[str, str] | None, progress: Progress, read: BlobReader = read_here
) -> Loaded:
    """The first half of a load: parts, and no runs yet."""
    options, loaded = Options(Limits.current(), columns or {}), Loaded()
    options.limits.check("files", len(blobs), "This load", "the number of files", is_file=False)
    seen: dict[str, str] = {}
    for blob, readings in zip(blobs, read(blobs, options, progress), strict=True):
        for reading in readings:
            if isinstance(reading, InputError):
                loaded.problems.append(reading)
                if isinstance(reading, AmbiguousColumns):
                    loaded.unmapped.append(Unmapped(blob, reading.columns, reading.meanings))
            elif (source := reading.part.source).sha256 in seen:
                loaded.problems.append(
                    NotALog(f"{source.name} is the same as {seen[source.sha256]} and was read once.", file=source.name)
                )
            else:
                seen[source.sha256] = source.name
                loaded.parts.append(reading)
    return loaded


def assembled(read: Loaded) -> Loaded:
    """The second half of a load: runs in place of the parts."""
    options, loaded = Options(Limits.current()), Loaded([], list(read.problems), read.unmapped)
    by_format: dict[str, list[Part[Any]]] = {}
    for format, part in read.parts:
        by_format.setdefault(format, []).append(part)
    for format, parts in by_format.items():
        _assemble(format, parts, options, loaded)
    loaded.runs = with_measured_bandwidth(
        with_distinct_names(renamed(run, named_by_content(run)) for run in loaded.runs)
    )
    return loaded


def renamed(run: Run, name: str) -> Run:
    return run if name == run.name else replace(run, name=name)


def with_distinct_names(runs: Iterable[Run], taken: Iterable[str] = ()) -> list[Run]:
    names, distinct = set(taken), []
    for run in runs:
        name, number = run.name, 1
        while name in names:
            number += 1
            name = f"{run.name} ({number})"
        names.add(name)
        distinct.append(renamed(run, name))
    return distinct


def _assemble(format: str, parts: list[Part[Any]], options: Options, loaded: Loaded) -> None:
    """An error that names one file costs only that file."""
    while parts:
        try:
            runs = READERS[format].assemble(parts, options)
            break
        except UNFORESEEN as error:
            at_fault = error.file if isinstance(error, InputError) else None
            loaded.problems.append(as_input_error(error, parts[0].source.name))
            rest = [part for part in parts if part.source.name != at_fault]
            parts = rest if len(rest) < len(parts) else []
    else:
        return
    for run in runs:
        try:  # a bundle's runs have the formats that they were made from
            loaded.runs.append(READERS.get(run.format, READERS[format]).completed(run, options.limits))
        except LimitError as error:
            loaded.problems.append(error.with_traceback(None))
    used = {source.sha256 for run in runs for source in run.sources}
    if format != "table":  # and the sources
        for name in (part.source.name for part in parts if part.source.sha256 not in used):
            loaded.problems.append(NoTiming(f"{name} holds no usable timing of its own and was skipped.", file=name))
