"""Columns of an SQLite database that a stranger may have made.

It is opened read-only, and only stored columns of plain tables are read: a view, a virtual table or a generated
column is a program. A damaged file can still send a scan in circles, so what is read is held to the file's size.
"""

import re
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from ringprof_core.errors import InputError
from ringprof_core.readers.traces.rank import LONGEST_NAME, SAMPLES_AN_OPERATION
from ringprof_core.sources import File

_BATCH = 20_000
_SMALLEST_ROW = 4  # bytes of a file that any row takes
_LONGEST_VALUE = 2**20
_STEPS_A_CHECK = 100_000
_STEPS_A_BYTE = 20  # a sound export takes less than one


class Database:
    def __init__(self, path: Path, file: File) -> None:
        self._file, self._size = file, path.stat().st_size
        self._checks_left = 10 + self._size * _STEPS_A_BYTE // _STEPS_A_CHECK
        self._connection = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)
        self._connection.text_factory = lambda raw: raw.decode(errors="replace")
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
        self._connection.set_progress_handler(self._is_endless, _STEPS_A_CHECK)
        self._rows_read, self._rows_expected = 0, 1
        self._progress: Callable[[float], None] = lambda share: None

    def expect(self, tables: Sequence[str], progress: Callable[[float], None]) -> None:
        """From now on, tells what share of these tables' rows has been read."""
        self._progress = progress
        for name in filter(self._stored_columns, tables):
            with suppress(sqlite3.OperationalError):  # a table can be made without row ids
                query = f'SELECT CAST(max(_rowid_) AS INTEGER) FROM "{name}"'
                self._rows_expected += max(self._connection.execute(query).fetchone()[0] or 0, 0)

    def close(self) -> None:
        self._connection.close()

    def table(self, name: str, *numbers: str, text: tuple[str, ...] = ()) -> pl.DataFrame:
        """These columns of whole numbers and of text. Columns vary by version, so what is missing is null."""
        schema = dict.fromkeys(numbers, pl.Int64()) | dict.fromkeys(text, pl.String())
        batches, stored = [pl.DataFrame(schema=schema)], self._stored_columns(name)
        if not stored:
            return batches[0]
        values = [f'CAST("{column}" AS INTEGER)' if column in stored else "NULL" for column in numbers]
        values += [f'substr(CAST("{c}" AS TEXT), 1, {LONGEST_NAME})' if c in stored else "NULL" for c in text]
        cursor, count = self._connection.execute(f'SELECT {", ".join(values)} FROM "{name}" NOT INDEXED'), 0
        while rows := cursor.fetchmany(_BATCH):
            count += len(rows)
            if count * _SMALLEST_ROW > self._size:
                raise sqlite3.DatabaseError(f"{name} has more rows than the file can hold")
            self._file.budget.spend("samples", SAMPLES_AN_OPERATION * len(rows), self._file.name)
            batches.append(pl.DataFrame(rows, schema=schema, orient="row"))
            self._rows_read += len(rows)
            self._progress(self._rows_read / self._rows_expected)
        return pl.concat(batches)

    def _stored_columns(self, name: str) -> set[str]:
        self._connection.execute("PRAGMA trusted_schema = OFF")
        self._connection.execute("PRAGMA cell_size_check = ON")
        query = "SELECT sql FROM sqlite_master WHERE name = ? COLLATE NOCASE AND type != 'index'"
        definitions = [str(sql) for (sql,) in self._connection.execute(query, [name])]
        if not all(re.match(r"(?i)CREATE\s+TABLE\b", sql) for sql in definitions):
            raise InputError(
                f"{self._file.name}: {name} is a view or a virtual table, which may never end, so it was not read. "
                "Export the profile again with `nsys export --type sqlite`."
            )
        columns = self._connection.execute(f'PRAGMA table_xinfo("{name}")') if definitions else ()
        return {column for _, column, *_, is_generated in columns if not is_generated}

    def _is_endless(self) -> bool:
        self._checks_left -= 1
        return self._checks_left < 0
