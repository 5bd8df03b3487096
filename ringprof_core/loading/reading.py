"""Blobs -> parts: each file unpacked and read by its format's reader."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from ringprof_core.errors import InputError, LimitError, is_full_disk, no_room_to_unpack
from ringprof_core.readers.base import Options, Part
from ringprof_core.readers.choice import reader_for
from ringprof_core.sources import Blob, Budget, File, unpack
from ringprof_core.sources.blob import Ledger
from ringprof_core.sources.resolve import Progress
from ringprof_core.sources.threads import WORKERS, can_fork, watched_map

UNFORESEEN = (Exception, pl.exceptions.PanicException)
_WORTH_THREADS = 2**17  # bytes a file; smaller ones are read mostly in Python, where threads only queue for its lock
_WORTH_FORKS = 2**22  # bytes in all
_BATCHES_A_WORKER = 16  # few enough to hand over cheaply, and enough for all to end at about the same time


class Read(NamedTuple):
    format: str
    part: Part[Any]


Reading = Read | InputError  # or why a file gave nothing
BlobReader = Callable[[Sequence[Blob], Options, Progress], Iterable[list[Reading]]]


def read_here(
    blobs: Sequence[Blob], options: Options, progress: Progress, may_fork: bool = False
) -> list[list[Reading]]:
    """`may_fork` is for a process of our own. Another program's may be a pool's worker, which can have no children."""
    ledger, sizes = Ledger(len(blobs)), [_size(blob) for blob in blobs]
    total = max(sum(sizes), 1)

    def read(number: int) -> list[Reading]:
        share = Budget(options.limits, ledger, number)
        readings = read_blob(blobs[number], options, share)
        share.reached(sizes[number], is_read=True)
        return readings

    def tick() -> None:
        done = ledger.total("position")
        files = f"{ledger.total('is_read'):,} of {len(blobs):,} files, " if blobs[1:] else ""
        progress(min(done / total, 0.99), f"Reading: {files}{done / 2**20:,.0f} of {total / 2**20:,.0f} MB")

    if may_fork and blobs[1:] and total >= _WORTH_FORKS and can_fork():
        from ringprof_core.loading.forks import forked_map  # multiprocessing is slow to import

        readings = forked_map(read, _batches(len(blobs)), tick, ledger.abandoned)
    else:
        workers = WORKERS if total >= _WORTH_THREADS * len(blobs) else 1
        readings = watched_map(read, range(len(blobs)), tick, ledger.abandoned, workers)
    progress(1, "Putting the runs together")
    return readings


def _batches(files: int) -> list[range]:
    size = max(files // (_BATCHES_A_WORKER * WORKERS), 1)
    return [range(first, min(first + size, files)) for first in range(0, files, size)]


def read_blob(blob: Blob, options: Options, share: Budget | None = None) -> list[Reading]:
    """All the work on one file. The same function runs here and on a cluster's workers."""
    readings: list[Reading] = []
    share = share or Budget(options.limits)
    try:
        for file in unpack(blob, share):
            readings.append(file if isinstance(file, InputError) else _read_file(file, options))
    except LimitError as error:
        share.refund()
        return [as_input_error(error, blob.name)]  # nothing of an archive that is past a limit is kept
    except UNFORESEEN as error:
        readings.append(as_input_error(error, blob.name))
    return readings


def as_input_error(error: BaseException, name: str) -> InputError:
    if isinstance(error, InputError):
        error.file = error.file or name
        return error.with_traceback(None)  # a traceback would keep the file's content alive
    if is_full_disk(error):
        return no_room_to_unpack(name)
    logging.getLogger("ringprof").debug("reading failed", exc_info=error)
    cause = "there is not enough memory" if isinstance(error, MemoryError) else f"unexpected {type(error).__name__}"
    return InputError(f"{name} could not be read ({cause}). If the file is sound, please report this.", file=name)


def _read_file(file: File, options: Options) -> Reading:
    try:
        reader = reader_for(file)
        content = reader.read(file, options)
    except LimitError:
        raise
    except UNFORESEEN as error:
        return as_input_error(error, file.name)
    return Read(reader.name, Part(file.source(), tuple(file.notes), content))


def _size(blob: Blob) -> int:
    with suppress(OSError):  # reading it will say why
        return blob.size()
    return 0
