"""Reading many files in forked processes. Decoding JSON holds Python's lock, so threads leave most cores idle."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from ringprof_core.errors import InputError
from ringprof_core.sources.threads import WORKERS, Flag, watched

R = TypeVar("R")

_LARGE_BLOCK = 2**24
_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # readers make many short-lived objects, and next to no cycles
_work: list[Callable[[int], Any]] = []  # in a fork, what it is for


def forked_map(
    function: Callable[[int], R], batches: Sequence[range], tick: Callable[[], None], abandoned: Flag
) -> list[R]:
    """As `watched_map`. The function is inherited, so only its results are pickled, a batch at a time."""
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(min(WORKERS, len(batches)), context, _begin, (function,))
    try:
        return [result for batch in watched(pool, _do, batches, tick, abandoned) for result in batch]
    except BrokenProcessPool:
        raise InputError(
            "A process that read the files was ended, most likely for lack of memory. Load fewer files at once."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _begin(function: Callable[[int], Any]) -> None:
    _work.append(function)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    bytes(_LARGE_BLOCK)  # once glibc has freed such a block, it keeps the smaller ones that readers need again
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets it too, and abandons the load
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _do(batch: range) -> list[Any]:
    return [_work[0](number) for number in batch]


def _end_with_parent() -> None:
    """A pool's workers would wait for ever for a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
