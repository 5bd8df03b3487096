"""A one-way byte stream that can look ahead, and that keeps what it had when its source breaks off."""

from collections.abc import Callable
from typing import IO

from isal import isal_zlib

from ringprof_core.errors import InputError


class Stream:
    def __init__(self, handle: IO[bytes], name: str) -> None:
        self.name = name
        self.size = 0  # bytes handed out
        self.cut_off = False
        self.on_read: Callable[[int], None] = lambda size: None
        # read1 hands over what a decompressor has before it finds the end missing; read would drop it
        self._read = getattr(handle, "read1", handle.read)
        self._ahead = b""

    def peek(self, size: int) -> bytes:
        if len(self._ahead) < size:
            self._ahead += self._pull(size - len(self._ahead))
        return self._ahead[:size]

    def read(self, size: int) -> bytes:
        if self._ahead:
            data, self._ahead = self._ahead[:size], self._ahead[size:]
            data += self._pull(size - len(data))
        else:
            data = self._pull(size)
        self.size += len(data)
        self.on_read(len(data))
        return data

    def _pull(self, size: int) -> bytes:
        pieces = []
        try:
            while size > 0 and not self.cut_off and (piece := self._read(size)):
                pieces.append(piece)
                size -= len(piece)
        except InputError:
            raise
        except EOFError:
            self.cut_off = True
        except Exception as error:  # each decompressor has its own family of errors
            raise InputError(f"{self.name} is damaged or cut off ({error}). Pack or copy it again.") from None
        return b"".join(pieces)


class Gunzip:
    """Unlike `gzip.GzipFile`, this inflates a large piece at a time, so it seldom waits for the interpreter lock."""

    def __init__(self, packed: Stream) -> None:
        self._packed, self._inflater, self._held = packed, isal_zlib.decompressobj(wbits=31), b""

    def read(self, size: int) -> bytes:
        while True:
            self._held = self._held or self._packed.read(2**18)
            if self._inflater.eof:  # another member may follow, or padding
                if not self._held:
                    return b""
                self._held = self._held.lstrip(b"\0")
                self._inflater = isal_zlib.decompressobj(wbits=31) if self._held else self._inflater
                continue
            is_dry, data = not self._held, self._inflater.decompress(self._held, size)
            self._held = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
            if data:
                return data
            if is_dry and not self._inflater.eof:
                raise EOFError
