"""Unions of intervals. Streams run at once, so durations are never summed."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def union(start: Floats, end: Floats) -> tuple[Floats, Floats]:
    if not len(start):
        return start, end
    order = np.argsort(start)
    start, reach = start[order], np.maximum.accumulate(end[order])
    gap = start[1:] > reach[:-1]
    return start[np.r_[True, gap]], reach[np.r_[gap, True]]


def covered(start: Floats, end: Floats, edges: Floats) -> Floats:
    """How much of each window between consecutive `edges` the intervals cover."""
    start, end = union(start, end)
    if not len(start):
        return np.zeros(len(edges) - 1)
    so_far = np.r_[0, np.cumsum(end - start)]
    begun = np.searchsorted(start, edges, side="right")
    unfinished = np.where(begun > 0, np.maximum(end[begun - 1] - edges, 0), 0)
    return np.asarray(np.maximum(np.diff(so_far[begun] - unfinished), 0))
