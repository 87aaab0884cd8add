"""Drawing images into a square grid, row by row from the top left."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from manyshot.core.errors import InputError
from manyshot.core.prompt import Picture
from manyshot.images.pictures import encode

_BLANK, _GUTTER = "gray", "white"
_LEAST_CELL = 8
_LEAST_NUMBER = 10


@dataclass(frozen=True)
class Grid:
    """A square of `side` by `side` cells, which draws images into one."""

    side: int
    size: int = 512
    """The longest that the whole grid's edge may be, in pixels."""
    gutter: int = 0
    numbered: bool = False

    def __post_init__(self) -> None:
        if self.largest_cell < _LEAST_CELL:
            raise InputError(
                f"A {self.name} grid of {self.size} pixels leaves no room for its images; "
                "raise --image-size or lower --gutter."
            )

    @property
    def name(self) -> str:
        return f"{self.side}x{self.side}"

    @property
    def cells(self) -> int:
        return self.side**2

    @property
    def largest_cell(self) -> int:
        return (self.size - self.gutter * (self.side - 1)) // self.side

    def draw(self, images: Sequence[Image.Image]) -> Image.Image:
        """Cells are no larger than the largest image. Those left over stay blank."""
        edge = min(self.largest_cell, max(max(image.size) for image in images))
        step = edge + self.gutter
        canvas = Image.new("RGB", (step * self.side - self.gutter,) * 2, _GUTTER)
        for cell in range(self.cells):
            tile = Image.new("RGB", (edge, edge), _BLANK)
            if cell < len(images):
                _centre(images[cell], tile)
                if self.numbered:
                    _number(tile, cell)
            canvas.paste(tile, (step * (cell % self.side), step * (cell // self.side)))
        return canvas

    def picture(self, pictures: Sequence[Picture]) -> Picture:
        return encode(self.draw([Image.open(io.BytesIO(picture.data)) for picture in pictures]))


def _centre(image: Image.Image, tile: Image.Image) -> None:
    scale = tile.width / max(image.size)
    width, height = (max(round(side * scale), 1) for side in image.size)
    fitted = image.resize((width, height), Image.Resampling.LANCZOS)
    tile.paste(fitted, ((tile.width - width) // 2, (tile.height - height) // 2))


def _number(tile: Image.Image, cell: int) -> None:
    pen, font = ImageDraw.Draw(tile), ImageFont.load_default(max(tile.width // 8, _LEAST_NUMBER))
    _, _, right, bottom = pen.textbbox((2, 0), str(cell), font)
    pen.rectangle((0, 0, right + 1, bottom + 2), "black")
    pen.text((2, 0), str(cell), "white", font)
