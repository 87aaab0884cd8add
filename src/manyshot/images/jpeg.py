"""JPEGs that Pillow refuses: those without their end marker, and those of more than 8 bits."""

import hashlib
import io
from functools import partial
from typing import BinaryIO

from PIL import Image, UnidentifiedImageError

from manyshot.errors import UnreadableImage
from manyshot.images.depth import Samples, colour_to_8_bits, grey_to_8_bits
from manyshot.images.jpeg_segments import END, Frame, end_of, frame_of, segments
from manyshot.images.limits import check_size, decoding_budget
from manyshot.images.undecoded import Undecoded

# Made-up pixels for a decoder that still wants some, whichever restart marker it waits for.
_FILLER = b"".join(bytes(range(1, 255)) + bytes([0xFF, 0xD0 + number]) for number in range(8))
_EXIF = b"Exif\0\0"


def open_jpeg(file: BinaryIO) -> Image.Image | Undecoded:
    file.seek(-len(END), io.SEEK_END)
    if file.read() != END:
        file = io.BytesIO(with_end(_whole(file)))
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        frame = frame_of(jpeg := _whole(file))
        if frame is None or frame.bits == 8:
            raise
        return Undecoded(frame.size, partial(_render_deep, jpeg))


def _whole(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def with_end(jpeg: bytes) -> bytes:
    """Add the end marker if that is all it lacks. A decoder would paint the rest grey."""
    if end_of(jpeg) is not None or (frame := frame_of(jpeg)) is None:
        return jpeg
    check_size(frame.size)
    jpeg = jpeg.removesuffix(END[:1])
    with decoding_budget.holding(frame.size[0] * frame.size[1]):
        try:
            is_whole = _pixel_hash(jpeg + END, frame) == _pixel_hash(jpeg + _FILLER + END, frame)
        except (OSError, RuntimeError):
            is_whole = False
    if not is_whole:
        raise UnreadableImage("the file is truncated, and part of the picture is missing")
    return jpeg + END


def _pixel_hash(jpeg: bytes, frame: Frame) -> bytes:
    pixels = Image.open(io.BytesIO(jpeg)) if frame.bits == 8 else _deep_samples(jpeg)
    return hashlib.sha256(pixels.tobytes()).digest()


def _deep_samples(jpeg: bytes) -> Samples:
    from imagecodecs import jpeg8_decode

    return jpeg8_decode(jpeg)


def _render_deep(jpeg: bytes) -> Image.Image:
    samples = _deep_samples(jpeg)
    to_8_bits = grey_to_8_bits if samples.ndim == 2 else colour_to_8_bits
    image = Image.fromarray(to_8_bits(samples))
    bodies = (jpeg[segment.start + 4 : segment.stop] for segment in segments(jpeg))
    image.info["exif"] = next((body for body in bodies if body.startswith(_EXIF)), b"")
    return image
