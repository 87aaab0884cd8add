"""What the reader of a format hands back, where Pillow cannot decode the file by itself."""

from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image


@dataclass(frozen=True)
class Undecoded:
    """An image of which only the header has been read."""

    size: tuple[int, int]
    render: Callable[[], Image.Image]
    picks_bands: bool = False
    """Whether `render` itself gives the bands that were chosen."""
