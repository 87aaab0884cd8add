"""What a layout is."""

from collections.abc import Iterator
from typing import Any, Protocol

from manyshot.inputs.labelled import LabelledSet
from manyshot.items import Item
from manyshot.tables.settings import ReadSettings


class Layout(Protocol):
    """One way in which people keep images and labels.

    A source is a path or an object. A `.json` file comes parsed, as a `JsonFile`.
    """

    def accepts(self, source: Any) -> bool:
        """Whether the source is in this layout. The first of `LAYOUTS` to accept it reads it."""

    def items(self, source: Any, settings: ReadSettings) -> Iterator[Item]:
        """Its images, as a stream, since there may be millions."""

    def labelled(self, source: Any, settings: ReadSettings) -> LabelledSet:
        """Its images with their labels. Raises `InputError` if it has none."""
