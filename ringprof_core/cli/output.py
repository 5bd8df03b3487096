"""The terminal: results on stdout, all else on stderr, and nothing from a log that could steer it.

rich is imported where it is used, so that `--json` does not wait for it.
"""

import json
import math
import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

import polars as pl

from ringprof_core.errors import InputError
from ringprof_core.text.escaping import one_line, printable
from ringprof_core.text.tables import filled

if TYPE_CHECKING:
    from rich.progress import Progress

_DIGITS = 12
_PIPE_WIDTH = 100_000  # a pipe has no edge to wrap at
_QUIET_S = 1.0  # work that is over sooner gets no progress bar


class ProgressBar:
    def __init__(self) -> None:
        self.bar: Progress | None = None
        self.since: float | None = None

    def update(self, share: float, text: str) -> None:
        self.since = self.since or time.monotonic()
        if share >= 1:
            self.close()
        elif sys.stderr.isatty() and time.monotonic() - self.since >= _QUIET_S:
            self.bar = self.bar or self._started()
            self.bar.update(self.bar.task_ids[0], completed=share, description=one_line(text))

    def close(self) -> None:
        if self.bar:
            self.bar.stop()
        self.bar = self.since = None

    @staticmethod
    def _started() -> "Progress":
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
        bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task("", total=1)
        bar.start()
        return bar


PROGRESS = ProgressBar()
progress = PROGRESS.update


def say(text: str = "") -> None:
    _write(sys.stdout, printable(text))


def warn(text: str) -> None:
    _write(sys.stderr, printable(text))


def say_json(value: Any) -> None:
    _write(sys.stdout, json.dumps(_for_json(value), indent=2))


def say_records(rows: pl.DataFrame | Iterable[Mapping[str, object]]) -> None:
    table = filled(rows)
    say_table(table.columns, table.rows())


def say_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def literal(cell: object) -> Text:
        return Text(one_line("-" if cell is None else str(cell)))  # as a string, `[red]` would be markup

    table = Table(*(Column(literal(name), overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(literal, row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as drawn:
        console.print(table)
    _write(sys.stdout, "\n".join(line.rstrip() for line in drawn.get().splitlines()))


def _write(stream: IO[str], text: str) -> None:
    """A reader that has left, as `head` does, ends the output but not the command, whose exit status still counts."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    try:
        print(text.encode(encoding, errors="replace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or the flush at exit would fail again
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise InputError(f"The output cannot be written: {error.strerror}. Send it to another place.") from None


def _for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    if not isinstance(value, float) or value.is_integer():
        return value
    # Sums run in parallel, so their last digits differ from run to run and would show in a diff.
    return float(f"{value:.{_DIGITS}g}") if math.isfinite(value) else None
