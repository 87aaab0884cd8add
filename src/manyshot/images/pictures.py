"""Encoding images for a prompt: no larger than asked, never enlarged, and without metadata."""

import io
import re

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from manyshot.images.colour import transform_for
from manyshot.images.decoding import as_seen, opened, turn_to_upright
from manyshot.items import Item
from manyshot.prompt import Picture

ENCODING_VERSION = 2
"""Part of every recipe: raise it when an image would reach a model as other pixels."""

_JPEG_QUALITY = 90
_CHEAP_BYTES = 64_000
_CHEAP_BYTES_PER_PIXEL = 0.5
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
_END_OF_IMAGE = 0xD9
_METADATA = {0xFE, *range(0xE0, 0xF0)}  # Comments and application segments.
_PLAIN_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_PLAIN_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"


def to_picture(item: Item, longest_edge: int, most_bytes: int | None = None) -> Picture:
    """Raises `UnreadableImage`."""
    with opened(item) as image:
        is_borrowed = image is item.content
        was_jpeg = isinstance(image, JpegImageFile)
        if isinstance(image, JpegImageFile) and not is_borrowed:
            cheap = max(_CHEAP_BYTES, image.width * image.height * _CHEAP_BYTES_PER_PIXEL)
            data = _unchanged(image, longest_edge)
            if data and len(data) <= min(cheap, most_bytes or cheap):
                return Picture(data, "image/jpeg", *image.size)
        seen = as_seen(image, 2 * longest_edge, is_borrowed)
    while True:
        seen.thumbnail((longest_edge, longest_edge), Image.Resampling.LANCZOS)
        picture = encode(seen, try_lossless=not was_jpeg)
        longest_edge = max(seen.size) * 3 // 4
        if len(picture.data) <= (most_bytes or len(picture.data)) or not longest_edge:
            return picture


def encode(image: Image.Image, try_lossless: bool = True) -> Picture:
    """PNG while that is cheap, since thousands of pictures must fit in one request."""
    if try_lossless and len(png := _saved(image, "PNG")) <= _CHEAP_BYTES:
        return Picture(png, "image/png", *image.size)
    return Picture(_saved(image, "JPEG", quality=_JPEG_QUALITY), "image/jpeg", *image.size)


def _saved(image: Image.Image, format: str, **settings: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **settings)
    return buffer.getvalue()


def _unchanged(image: JpegImageFile, longest_edge: int) -> bytes | None:
    """The file without its metadata, if it looks the same so and is small enough."""
    if (
        image.fp is None
        or max(image.size) > longest_edge
        or image.mode not in ("RGB", "L")
        or turn_to_upright(image) is not None
        or transform_for(image.info.get("icc_profile"), image.mode) is not None
    ):
        return None
    image.fp.seek(0)
    jpeg = image.fp.read()
    image.load()  # Raises if the file is damaged.
    return _without_metadata(jpeg)


def _without_metadata(jpeg: bytes) -> bytes:
    """The same compressed pixels, which encoding again would blur."""
    kept, position = [jpeg[:2]], 2
    while marker := _MARKER.search(jpeg, position):
        kept.append(jpeg[position : marker.start()])
        kind = marker[0][1]
        if kind == _END_OF_IMAGE:
            break
        position = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        segment = jpeg[marker.start() : position]
        kept.append(_colour_marker(segment) if kind in _METADATA else segment)
    else:
        kept.append(jpeg[position:])
    return b"".join(kept) + b"\xff\xd9"


def _colour_marker(segment: bytes) -> bytes:
    """Two segments say how to read the colours. Only that is kept, as JFIF can hold a thumbnail."""
    if segment[1] == 0xE0 and segment[4:9] == b"JFIF\x00":
        return _PLAIN_JFIF
    if segment[1] == 0xEE and segment[4:9] == b"Adobe" and len(segment) > len(_PLAIN_ADOBE):
        return _PLAIN_ADOBE + segment[len(_PLAIN_ADOBE) :][:1]
    return b""
