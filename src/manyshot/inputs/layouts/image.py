"""One image by itself."""

import io
from collections.abc import Iterator
from typing import Any, NoReturn

from PIL.Image import Image

from manyshot.errors import InputError
from manyshot.items import Item
from manyshot.paths import is_path


class SingleImage:
    """A file by its path or already open, its bytes, or a PIL image."""

    def accepts(self, source: object) -> bool:
        is_bytes = isinstance(source, bytes | bytearray | memoryview)
        return is_path(source) or is_bytes or isinstance(source, Image) or is_open_file(source)

    def items(self, source: Any) -> Iterator[Item]:
        if isinstance(source, io.TextIOBase):
            raise InputError("An image file must be opened in binary mode, with 'rb'.")
        if is_open_file(source):
            if source.seekable():  # It may have been written just now, or read once already.
                source.seek(0)
            source = source.read()
        yield Item(bytes(source) if isinstance(source, bytearray | memoryview) else source)

    def labelled(self, source: Any) -> NoReturn:
        name = next(self.items(source)).name
        advice = "give a folder of class folders, or an image,label table"
        if name.lower().endswith(".manyshot"):
            advice = "a saved labeler goes after --model"
        raise InputError(f"{name} has no labels; {advice}.")


def is_open_file(source: object) -> bool:
    return not isinstance(source, Image) and hasattr(source, "read") and hasattr(source, "seekable")
