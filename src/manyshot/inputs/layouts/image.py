"""One image by itself."""

from collections.abc import Iterator
from typing import NoReturn

from PIL.Image import Image

from manyshot.errors import InputError
from manyshot.items import Item
from manyshot.paths import AnyPath, is_path


class SingleImage:
    """A file, its bytes or a PIL image."""

    def accepts(self, source: object) -> bool:
        return is_path(source) or isinstance(source, Image | bytes)

    def items(self, source: AnyPath | Image | bytes) -> Iterator[Item]:
        yield Item(source)

    def labelled(self, source: AnyPath | Image | bytes) -> NoReturn:
        raise InputError(
            f"{Item(source).name} has no labels; "
            "give a folder of class folders, or an image,label table."
        )
