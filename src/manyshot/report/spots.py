"""Showing where an image is odd: a box around its oddest spot, and a heat map."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from manyshot.core.items import Item
from manyshot.core.parts import Box
from manyshot.core.prompt import Picture
from manyshot.encoders.oddness_map import OddnessMap
from manyshot.images.decoding import Decoder, decode_with_size, shown_region
from manyshot.images.pictures import encode, to_picture

_HOTTEST = 2.5
"""In multiples of the median patch's distance, unless a patch is odder. A scale that always ended
at the image's own oddest patch would make every sound image glow."""
_HOTTEST_IF_ORDINARY = 0.7
_YELLOW, _RED, _MOST_OPACITY = (255, 210, 0), (235, 20, 20), 0.7
_BOX_COLOUR = (0, 190, 255)


def marked_picture(
    item: Item,
    longest_edge: int,
    box: Box | None,
    heat: OddnessMap | None = None,
    decoder: Decoder | None = None,
    is_odd: bool | None = None,
) -> Picture:
    """The upright image or region with those drawn on it. Raises `UnreadableImage`.

    `box` is in pixels of the whole image.
    Where it is known whether the image `is_odd`, its map reaches red if and only if it is.
    """
    if not (box or heat):
        return to_picture(item, longest_edge, decoder=decoder)
    image, size = decode_with_size(item, longest_edge, decoder)
    # A small image is enlarged, so that the line is as fine as on any other.
    scale = longest_edge / max(size)
    width, height = (max(round(side * scale), 1) for side in size)
    image = image.resize((width, height), Image.Resampling.LANCZOS)
    if heat:
        _tint(image, heat, is_odd)
    if box:
        if item.part.region:
            left, top, _, _ = shown_region(item)
            box = box.moved(-left, -top)
        _outline(image, box, scale)
    return encode(image, try_lossless=False)


def spread_over(heat: OddnessMap, size: tuple[int, int]) -> NDArray[np.float32]:
    """(height, width): the patches' distances, interpolated between their centres."""
    return np.array(Image.fromarray(heat.distances).resize(size, Image.Resampling.BILINEAR))


def _tint(image: Image.Image, heat: OddnessMap, is_odd: bool | None) -> None:
    median, peak = float(np.median(heat.distances)), float(heat.distances.max())
    ends = median, max(peak, 0 if is_odd else _HOTTEST * median)
    most = _HOTTEST_IF_ORDINARY if is_odd is False else 1
    shares = np.interp(spread_over(heat, image.size), ends, [0, 1]).clip(max=most)
    levels = Image.fromarray((255 * shares**3).astype(np.uint8))  # Cubed, so that noise fades.
    yellow, red = (Image.new("RGB", image.size, colour) for colour in (_YELLOW, _RED))
    opacity = levels.point(lambda level: level * _MOST_OPACITY)
    image.paste(Image.composite(red, yellow, levels), mask=opacity)


def _outline(image: Image.Image, box: Box, scale: float) -> None:
    """Outside the box, so that it hides nothing of a small spot, with a rim for any background."""
    line = 2 + max(image.size) // 300
    corners = np.array([box[:2], np.add(box[:2], box[2:])]) * scale
    for colour, width in (("black", line + 1), (_BOX_COLOUR, line)):
        around = (corners + np.array([[-width], [width - 1]])).round()
        inside = around.clip(0, np.subtract(image.size, 1))
        ImageDraw.Draw(image).rectangle(inside.ravel().tolist(), outline=colour, width=width)
