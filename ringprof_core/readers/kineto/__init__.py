"""PyTorch profiler (Kineto) traces: decode (JSON -> events), rank (events -> small tables), runs (ranks -> job)."""

from ringprof_core.readers.base import Reader
from ringprof_core.readers.kineto.rank import read
from ringprof_core.readers.kineto.runs import assemble


def sniff(head: str) -> bool:
    start = head.lstrip()[:1]
    is_trace = '"traceEvents"' in head or '"deviceProperties"' in head
    return (start == "{" and is_trace) or (start == "[" and '"ph"' in head[:2000] and '"ts"' in head[:2000])


READER = Reader("kineto", sniff, read, assemble)
