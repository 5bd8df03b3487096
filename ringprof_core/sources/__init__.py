"""Bytes from somewhere, unpacked and decoded, within limits. Nothing here knows a log format."""

from ringprof_core.sources.blob import Blob, Budget
from ringprof_core.sources.file import File
from ringprof_core.sources.unpack import unpack

__all__ = ["Blob", "Budget", "File", "unpack"]
