"""The segments that a JPEG file is made of, without decoding it."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

END = b"\xff\xd9"

_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_FRAME = struct.Struct(">4xBHHB")
_LOSSY_FRAMES = (0xC0, 0xC1, 0xC2)
_METADATA = {0xFE, *range(0xE0, 0xF0)}  # Comments and application segments.
_PLAIN_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_PLAIN_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"


class Segment(NamedTuple):
    """From its marker to the end of its header. Compressed pixels lie between segments."""

    kind: int
    start: int
    stop: int


class Frame(NamedTuple):
    """What a JPEG says of its pixels."""

    is_lossy: bool
    bits: int
    size: tuple[int, int]
    bands: int


def segments(jpeg: bytes, start: int = 0) -> Iterator[Segment]:
    """Those of the JPEG that begins at `start`, up to its end marker and without it."""
    position = start + 2
    while (marker := _MARKER.search(jpeg, position)) and marker[0] != END:
        position = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        yield Segment(marker[0][1], marker.start(), position)


def end_of(jpeg: bytes, start: int = 0) -> int | None:
    """Where its end marker is, if it has one."""
    position = max((segment.stop for segment in segments(jpeg, start)), default=start)
    return found if (found := jpeg.find(END, position)) >= 0 else None


def frame_of(jpeg: bytes, start: int = 0) -> Frame | None:
    """None unless segments lead to it without a break, as they hardly do in other data."""
    position = start + 2
    for kind, begins, stop in segments(jpeg, start):
        if jpeg[position:begins].strip(b"\xff") or begins + _FRAME.size > len(jpeg):
            break
        if kind in _FRAMES:
            bits, height, width, bands = _FRAME.unpack_from(jpeg, begins)
            return Frame(kind in _LOSSY_FRAMES, bits, (width, height), bands)
        position = stop
    return None


def without_metadata(jpeg: bytes) -> bytes:
    """The same compressed pixels, which encoding again would blur."""
    kept, position = [], 0
    for kind, start, stop in segments(jpeg):
        segment = jpeg[start:stop]
        kept += [jpeg[position:start], _colour_marker(segment) if kind in _METADATA else segment]
        position = stop
    return b"".join(kept) + jpeg[position:].partition(END)[0] + END


def _colour_marker(segment: bytes) -> bytes:
    """Two segments say how to read the colours. Only that is kept, as JFIF can hold a thumbnail."""
    if segment[1] == 0xE0 and segment[4:9] == b"JFIF\x00":
        return _PLAIN_JFIF
    if segment[1] == 0xEE and segment[4:9] == b"Adobe" and len(segment) > len(_PLAIN_ADOBE):
        return _PLAIN_ADOBE + segment[len(_PLAIN_ADOBE) :][:1]
    return b""
