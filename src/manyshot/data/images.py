"""Decoding images to what a person sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from manyshot.errors import InputError, UnreadableImage
from manyshot.task import Item, Question

_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")


@contextmanager
def opened(item: Item) -> Iterator[Image.Image]:
    """The item's image, not yet decoded. Any failure inside becomes `UnreadableImage`."""
    content = item.content
    if isinstance(content, Question):
        raise InputError("Text questions need a prompted model, and cannot be mixed with images.")
    try:
        if isinstance(content, Path):
            with Image.open(content) as image:
                yield image
        else:
            yield content
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a known format") from error
    except Exception as error:  # Pillow's decoders raise nearly every built-in type.
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def decode(item: Item) -> Image.Image:
    """Upright 8-bit RGB, without metadata. Raises `UnreadableImage`."""
    with opened(item) as image:
        return as_seen(image)


def as_seen(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode in _DEEP_MODES:
        image = _stretch_to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info.clear()
    return image


def _stretch_to_8_bits(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips at 255, which leaves most 16-bit scans white.
    values = np.asarray(image, dtype=np.float32)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    scaled = np.nan_to_num((values - low) / ((high - low) or 1)).clip(0, 1)
    return Image.fromarray((scaled * 255).round().astype(np.uint8))
