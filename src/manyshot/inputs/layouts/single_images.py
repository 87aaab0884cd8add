"""Images by themselves, with no labels: files, bytes, PIL images, arrays and tensors."""

import io
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from PIL import Image

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.paths import is_path
from manyshot.inputs.tables.values import is_pixels
from manyshot.inputs.tree import content_at

_CHANNELS = (1, 3, 4)


class SingleImage:
    """A file by its path or already open, its bytes, a PIL image, or an item that a job made."""

    def accepts(self, source: object) -> bool:
        is_bytes = isinstance(source, bytes | bytearray | memoryview)
        return (
            is_path(source)
            or is_bytes
            or isinstance(source, Image.Image | Item)
            or is_open_file(source)
        )

    def items(self, source: Any, settings: ReadSettings) -> Iterator[Item]:
        if isinstance(source, Item):
            yield source
            return
        if isinstance(source, io.TextIOBase):
            raise InputError("An image file must be opened in binary mode, with 'rb'.")
        if is_open_file(source):
            if source.seekable():  # It may have been written just now, or read once already.
                source.seek(0)
            source = source.read()
        if is_path(source):
            source = content_at(source)
        yield Item(bytes(source) if isinstance(source, bytearray | memoryview) else source)

    def labelled(self, source: Any, settings: ReadSettings) -> NoReturn:
        name = next(self.items(source, settings)).name
        advice = "give a folder of class folders, or an image,label table"
        if name.lower().endswith(".manyshot"):
            advice = "a saved labeler goes after --model"
        raise InputError(f"{name} has no labels; {advice}.")


class Pixels:
    """A NumPy array or a tensor, of one image or a stack."""

    def accepts(self, source: object) -> bool:
        return is_pixels(source)

    def items(self, pixels: Any, settings: ReadSettings) -> Iterator[Item]:
        return map(Item, as_images(pixels))

    def labelled(self, pixels: Any, settings: ReadSettings) -> NoReturn:
        raise InputError("An array has no labels; give (image, label) pairs, as zip(X, y) does.")


def is_open_file(source: object) -> bool:
    return (
        not isinstance(source, Image.Image)
        and hasattr(source, "read")
        and hasattr(source, "seekable")
    )


def as_images(pixels: Any) -> Iterator[Image.Image]:
    """One image, or a stack of them along the first axis."""
    shape = tuple(pixels.shape)
    is_grey_stack = len(shape) == 3 and not {shape[0], shape[2]} & {*_CHANNELS}
    if is_grey_stack and shape[1] != shape[2]:
        raise _wrong_shape(shape)  # It could as well be one image with many bands.
    return map(as_image, pixels if is_grey_stack or len(shape) == 4 else [pixels])


def as_image(pixels: Any) -> Image.Image:
    """Colour is RGB, from 0 to 255 or as floats from 0 to 1. Grey may have any range."""
    is_tensor = hasattr(pixels, "detach")
    array = np.asarray(pixels.detach().cpu() if is_tensor else pixels)
    if array.ndim == 3 and array.shape[2] not in _CHANNELS and array.shape[0] in _CHANNELS:
        array = np.moveaxis(array, 0, 2)
    if not array.size or array.shape[2:] not in [(), *zip(_CHANNELS)]:
        raise _wrong_shape(array.shape)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    if array.ndim == 2:
        return Image.fromarray(array.astype(np.float32))
    if not (array.min() >= 0 and array.max() <= 255):
        raise InputError(
            f"A colour array runs from {array.min():g} to {array.max():g}; "
            "give it from 0 to 255, or as floats from 0 to 1, and not normalised."
        )
    scale = 255 if array.dtype.kind in "bf" and array.max() <= 1 else 1
    return Image.fromarray(np.rint(array * float(scale)).astype(np.uint8))


def _wrong_shape(shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"An array of shape {shape} is no image; give (height, width) or (height, width, 3), "
        "or a list of those."
    )
