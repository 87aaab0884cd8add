"""Encoding images for a prompt: no larger than asked, never enlarged, and without metadata."""

import io

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from manyshot.core.items import Item
from manyshot.core.prompt import Picture
from manyshot.images.decoding import (
    Decoder,
    as_seen,
    opened,
    taking_turns,
    transform_for,
    turn_to_upright,
    view_of,
)
from manyshot.images.jpeg import without_metadata

ENCODING_VERSION = 2
"""Part of every recipe: raise it when ordinary images would reach a model as other pixels.

When only some kinds of file change, give those new keys in `items.py`.
"""

_JPEG_QUALITY = 90
_CHEAP_BYTES = 64_000
_CHEAP_BYTES_PER_PIXEL = 0.5


def to_picture(
    item: Item, longest_edge: int, most_bytes: int | None = None, decoder: Decoder | None = None
) -> Picture:
    """Raises `UnreadableImage`."""
    view = view_of(item, decoder)
    with opened(item, view) as image, taking_turns(image, decoder):
        was_jpeg = isinstance(image, JpegImageFile)
        if isinstance(image, JpegImageFile) and image is not item.content and not item.bands:
            cheap = max(_CHEAP_BYTES, image.width * image.height * _CHEAP_BYTES_PER_PIXEL)
            data = _unchanged(image, longest_edge)
            if data and len(data) <= min(cheap, most_bytes or cheap):
                return Picture(data, "image/jpeg", *image.size)
        seen = as_seen(item, image, view, 2 * longest_edge)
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
    return without_metadata(jpeg)
