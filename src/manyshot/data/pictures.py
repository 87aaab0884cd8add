"""Encoding images for a prompt: no larger than asked, never enlarged, and without metadata."""

import io
import re
from pathlib import Path

from PIL import ExifTags, Image

from manyshot.data.images import as_seen, opened
from manyshot.prompt import Picture
from manyshot.task import Item

ENCODING_VERSION = 1
"""Part of every recipe: raise it when an image would reach a model as other pixels."""

_JPEG_QUALITY = 90
_CHEAP_BYTES = 64_000
_CHEAP_BYTES_PER_PIXEL = 0.5
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
_END_OF_IMAGE = 0xD9
# Comments and application segments, but for the two that say how to read the colours.
_METADATA = {0xFE, *range(0xE1, 0xF0)} - {0xEE}


def to_picture(item: Item, longest_edge: int, most_bytes: int | None = None) -> Picture:
    """Raises `UnreadableImage`."""
    with opened(item) as image:
        was_jpeg = image.format in ("JPEG", "MPO")
        if isinstance(item.content, Path):
            if was_jpeg and _needs_no_change(image, longest_edge):
                image.load()
                data = _without_metadata(item.content.read_bytes())
                cheap = max(_CHEAP_BYTES, image.width * image.height * _CHEAP_BYTES_PER_PIXEL)
                if len(data) <= min(cheap, most_bytes or cheap):
                    return Picture(data, "image/jpeg", *image.size)
            image.draft(None, (2 * longest_edge, 2 * longest_edge))
        seen = as_seen(image)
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


def _needs_no_change(image: Image.Image, longest_edge: int) -> bool:
    upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return upright and image.mode in ("RGB", "L") and max(image.size) <= longest_edge


def _without_metadata(jpeg: bytes) -> bytes:
    """The same compressed pixels, which encoding again would blur."""
    kept, position = [jpeg[:2]], 2
    while marker := _MARKER.search(jpeg, position):
        kept.append(jpeg[position : marker.start()])
        kind = marker[0][1]
        if kind == _END_OF_IMAGE:
            break
        position = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        if kind not in _METADATA:
            kept.append(jpeg[marker.start() : position])
    else:
        kept.append(jpeg[position:])
    return b"".join(kept) + b"\xff\xd9"
