"""Images by themselves, with no labels."""

import io
from collections.abc import Iterator
from typing import Any, NoReturn

from PIL.Image import Image

from manyshot.containers.tree import content_at
from manyshot.errors import InputError
from manyshot.inputs.pixels import as_images
from manyshot.items import Item
from manyshot.paths import is_path
from manyshot.tables.settings import ReadSettings
from manyshot.tables.values import is_pixels


class SingleImage:
    """A file by its path or already open, its bytes, or a PIL image."""

    def accepts(self, source: object) -> bool:
        is_bytes = isinstance(source, bytes | bytearray | memoryview)
        return is_path(source) or is_bytes or isinstance(source, Image) or is_open_file(source)

    def items(self, source: Any, settings: ReadSettings) -> Iterator[Item]:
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
    return not isinstance(source, Image) and hasattr(source, "read") and hasattr(source, "seekable")
