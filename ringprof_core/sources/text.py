"""Text as terminals, Windows and crashed jobs leave it, turned into plain UTF-8 lines."""

import codecs
import re

_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_ESCAPE = re.compile(rb"\x1b(?:\[[0-9;:?]{0,64}[ -/]?[@-~]|\][^\x07\x1b\n]{0,512}(?:\x07|\x1b\\)|[()][0-9A-B])")
_NULS = re.compile(rb"\x00+")
_CONTROL = bytes(set(range(1, 32)) - set(b"\t\n\r\x0c\x1b\x08\x07\x1a"))
_NUMBER_CHARACTERS = b"0123456789.+-eE"
_LATIN1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}

#: What launchers put before a line: `[rank3]:`, `3: `, `node-2: `, `[1,0]<stdout>:`, `[0] `. They can stack.
LAUNCHER_PREFIX = r"^(?:\s*(?:\[[A-Za-z_]*\d+(?:,\d+)?\](?:<std\w+>)?:?|\d+: |[A-Za-z\d][\w.-]*\d: ))*"


def encoding_of(head: bytes) -> str | None:
    """The codec that must be undone first, or None for UTF-8 and its one-byte relatives."""
    for bom, name in _BOMS:
        if head.startswith(bom):
            return name
    sample = head[:256]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if len(sample) >= 4 and max(even, odd) > 0.4 * len(sample) and min(even, odd) < 0.05 * len(sample):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def is_binary(utf8: bytes) -> bool:
    sample = utf8.strip(b"\0")[:8192]
    controls = len(sample) - len(sample.translate(None, _CONTROL)) + len(_NULS.findall(sample)[1:])
    return controls > 0.02 * len(sample)


def valid_utf8(data: bytes) -> bytes:
    """Bytes that are no UTF-8 are read as Latin-1, one by one: a log can mix the two."""
    if data.isascii():
        return data
    try:
        data.decode()
    except UnicodeDecodeError:
        return data.decode(errors="surrogateescape").translate(_LATIN1).encode()
    return data.replace(codecs.BOM_UTF8, b"")  # `cat` leaves them between files


def squeeze_nuls(data: bytes) -> bytes:
    return _NULS.sub(b"\0", data) if b"\0" in data else data


def clean(data: bytes) -> bytes:
    """Whole lines without colour codes, carriage returns or NUL padding."""
    if b"\x1b" in data:
        data = _ESCAPE.sub(b"", data)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:  # a crash left these, perhaps in the middle of a number
        *broken, rest = _NULS.split(data)
        data = b"".join(piece if piece.endswith(b"\n") else without_last_number(piece) + b"\n" for piece in broken)
        data += rest
    return data if data.isascii() else valid_utf8(data).replace("\xa0".encode(), b" ")  # chat windows' spaces


def without_last_number(text: bytes) -> bytes:
    """Drop a number that runs to the very end, since more digits may have followed."""
    stripped = text.rstrip(_NUMBER_CHARACTERS)
    return stripped if re.search(rb"\d", text[len(stripped) :]) else text
