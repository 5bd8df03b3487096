"""A named piece of input, and the budget that all pieces of one load share."""

import io
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from ringprof_core.limits import Limits


@dataclass(frozen=True)
class Blob:
    name: str  # a label with forward slashes; never a place on disk
    content: Path | bytes = field(repr=False)
    origin: str = ""
    revision: str | None = None

    def open(self) -> IO[bytes]:
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)

    def size(self) -> int:
        return self.content.stat().st_size if isinstance(self.content, Path) else len(self.content)


class Budget:
    """Running totals against the limits. Threads share one."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._spent = {"unpacked_mb": 0, "files": 0, "samples": 0}
        self._lock = threading.Lock()

    def spend(self, limit: str, amount: int, subject: str) -> None:
        with self._lock:
            self._spent[limit] += amount
            total = self._spent[limit]
        what = {"unpacked_mb": "the unpacked size", "files": "the number of files", "samples": "the number of values"}
        self.limits.check(limit, total, subject, what[limit])
