"""JPEG files: whether all of the picture is there, and those of more than 8 bits.

libjpeg paints whatever is missing before the end marker grey, and Pillow hides its warning.
"""

import hashlib
import io
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from manyshot.core.errors import UnreadableImage
from manyshot.images.depth import Samples
from manyshot.images.view import Undecoded, View, orientation_in, require_size_within_limits

END = b"\xff\xd9"
PART_IS_MISSING = "the file is truncated or damaged, and part of the picture is missing"

_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_FRAME = struct.Struct(">4xBHHB")
_SEQUENTIAL, _PROGRESSIVE, _SCAN = (0xC0, 0xC1), 0xC2, 0xDA
_METADATA = {0xFE, *range(0xE0, 0xF0)}  # Comments and application segments.
_PLAIN_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_PLAIN_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_EXIF = b"Exif\0\0"

# In place of the end marker: enough for a decoder to read ahead, and too little to make pixels of.
_OPEN_END = b"\xff\x00" * 10
# Made-up pixels for a decoder that still wants some, whichever restart marker it waits for.
_FILLER = b"".join(bytes(range(1, 255)) + bytes([0xFF, 0xD0 + number]) for number in range(8))
_ZEROS = bytes(64)
_SUSPECT_SHARE_OF_ZEROS = 1 / 8
_LAST_BYTES = 32


class Segment(NamedTuple):
    """From its marker to the end of its header. Compressed pixels lie between segments."""

    kind: int
    start: int
    stop: int


class Frame(NamedTuple):
    """What a JPEG says of its pixels."""

    kind: int
    bits: int
    size: tuple[int, int]
    bands: int

    @property
    def is_lossy(self) -> bool:
        return self.kind in (*_SEQUENTIAL, _PROGRESSIVE)


class _Scan(NamedTuple):
    """One pass over the picture, and where in the file its compressed pixels lie."""

    bands: bytes
    coefficients: int
    is_first: bool
    is_last: bool
    """A progressive JPEG sends each coefficient's bits in several scans."""
    start: int
    stop: int


def open_jpeg(file: BinaryIO, view: View) -> Image.Image | Undecoded:
    if not view.verifies_data:
        with suppress(SyntaxError):  # Pillow reads no header of more than 8 bits.
            return JpegImageFile(file)
    file.seek(0)
    jpeg = file.read()
    if (frame := frame_of(jpeg)) is None or frame.bits == 8:
        return JpegImageFile(io.BytesIO(whole(jpeg, open_ended=True)))
    render, is_turned = partial(_render_deep, jpeg, view), orientation_in({"exif": _exif(jpeg)}) > 4
    return Undecoded(frame.size, render, is_deep=True, is_turned=is_turned)


def whole(jpeg: bytes, open_ended: bool = False) -> bytes:
    """With an end marker if that is all it lacks. Raises `UnreadableImage` if it lacks pixels.

    To find that out takes decoding. `open_ended` spares the usual kind of file this: it loses its
    end marker, so that Pillow itself raises an error if the data run out.
    """
    if (frame := frame_of(jpeg)) is None:
        return jpeg
    require_size_within_limits(frame.size)
    scans = _scans(jpeg := jpeg.removesuffix(END[:1]))
    if not _cover_the_picture(scans, frame) or any(_is_zeroed(jpeg, one) for one in scans):
        raise UnreadableImage(PART_IS_MISSING)
    data, has_end = jpeg[: scans[-1].stop], jpeg.startswith(END, scans[-1].stop)
    if has_end and open_ended and _can_be_open_ended(data):
        return data + _OPEN_END
    # The last scan of a progressive JPEG adds only fine detail.
    if not (has_end and frame.kind == _PROGRESSIVE) and not _has_enough(data):
        raise UnreadableImage(PART_IS_MISSING)
    return data + END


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
            return Frame(kind, bits, (width, height), bands)
        position = stop
    return None


def without_metadata(jpeg: bytes) -> bytes:
    """The same compressed pixels, which encoding again would blur."""
    kept, position = [], 0
    for kind, start, stop in segments(jpeg):
        segment = jpeg[start:stop]
        kept += [jpeg[position:start], _colour_marker(segment) if kind in _METADATA else segment]
        position = stop
    return b"".join(kept) + jpeg[position:].partition(END)[0].removesuffix(_OPEN_END) + END


def _colour_marker(segment: bytes) -> bytes:
    """Two segments say how to read the colours. Only that is kept, as JFIF can hold a thumbnail."""
    if segment[1] == 0xE0 and segment[4:9] == b"JFIF\x00":
        return _PLAIN_JFIF
    if segment[1] == 0xEE and segment[4:9] == b"Adobe" and len(segment) > len(_PLAIN_ADOBE):
        return _PLAIN_ADOBE + segment[len(_PLAIN_ADOBE) :][:1]
    return b""


def _scans(jpeg: bytes) -> list[_Scan]:
    scans = []
    for kind, begins, start in segments(jpeg):
        if kind == _SCAN and begins + 8 < start <= len(jpeg):
            bands, (first, last, bits) = jpeg[begins + 5 : start - 3 : 2], jpeg[start - 3 : start]
            stop = marker.start() if (marker := _MARKER.search(jpeg, start)) else len(jpeg)
            scans.append(_Scan(bands, last + 1 - first, bits < 16, bits % 16 == 0, start, stop))
            if jpeg.startswith(END, stop):
                break
    return scans


def _cover_the_picture(scans: list[_Scan], frame: Frame) -> bool:
    if frame.kind != _PROGRESSIVE:
        return sum(len(scan.bands) for scan in scans) >= frame.bands > 0
    finished = sum(len(scan.bands) * scan.coefficients for scan in scans if scan.is_last)
    return finished >= 64 * frame.bands > 0


def _is_zeroed(jpeg: bytes, scan: _Scan) -> bool:
    """Whether zeros stand in for much of a scan.

    A flat area can be written as zeros too, but then the picture ends just where the scan does.
    """
    zeros = jpeg.count(_ZEROS, scan.start, scan.stop) * len(_ZEROS)
    if not scan.is_first or zeros <= (scan.stop - scan.start) * _SUSPECT_SHARE_OF_ZEROS:
        return False
    data = jpeg[: scan.stop]
    unpadded = data.rstrip(b"\0\xff")
    if len(unpadded) + _LAST_BYTES < len(data) and _has_enough(unpadded + bytes(8)):
        # Some cameras pad the file with zeros.
        return _is_zeroed(jpeg, scan._replace(stop=max(len(unpadded), scan.start)))
    if not _has_enough(data):
        return True
    early = data[:-_LAST_BYTES]
    return _has_enough(early) and _pixels(early + END) == _pixels(data + END)


def _can_be_open_ended(data: bytes) -> bool:
    """Whether a decoder gives out each row as it comes, and waits where the data stop."""
    frame = frame_of(data)
    first = next((one for one in segments(data) if one.kind == _SCAN), None)
    if frame is None or first is None:
        return False
    return frame.kind in _SEQUENTIAL and frame.bits == 8 and data[first.start + 4] == frame.bands


def _has_enough(data: bytes) -> bool:
    """Whether the scan that these bytes end in needs no more."""
    data = data.rstrip(b"\xff")  # Filling before a marker, or erased flash memory.
    try:
        if _can_be_open_ended(data):
            return bool(_pixels(data + _OPEN_END))
        return _pixels(data + END) == _pixels(data + _FILLER + END)
    except (OSError, RuntimeError):
        return False


def _pixels(jpeg: bytes) -> bytes:
    """A hash of them."""
    frame = frame_of(jpeg)
    is_ordinary = frame and frame.is_lossy and frame.bits == 8
    pixels = JpegImageFile(io.BytesIO(jpeg)) if is_ordinary else _deep_samples(jpeg)
    return hashlib.sha256(pixels.tobytes()).digest()


def _deep_samples(jpeg: bytes) -> Samples:
    from imagecodecs import jpeg8_decode

    return jpeg8_decode(jpeg)


def _render_deep(jpeg: bytes, view: View) -> Image.Image:
    samples = _deep_samples(whole(jpeg))
    image = Image.fromarray(view.grey(samples) if samples.ndim == 2 else view.colour(samples))
    image.info["exif"] = _exif(jpeg)
    return image


def _exif(jpeg: bytes) -> bytes:
    bodies = (jpeg[segment.start + 4 : segment.stop] for segment in segments(jpeg))
    return next((body for body in bodies if body.startswith(_EXIF)), b"")
