"""PNG in 16-bit colour. Pillow keeps each sample's high byte, which leaves 12 bits nearly black."""

from functools import partial
from typing import BinaryIO

import numpy as np
from PIL import Image

from manyshot.images.depth import colour_to_8_bits
from manyshot.images.undecoded import Undecoded

_DEPTH_AND_COLOUR_TYPE = slice(24, 26)
_DEEP_COLOUR = (b"\x10\x02", b"\x10\x06")
_HIGH_BYTE_OF_15_BITS = 64


def open_png(file: BinaryIO) -> Image.Image | Undecoded:
    kind = file.read(_DEPTH_AND_COLOUR_TYPE.stop)[_DEPTH_AND_COLOUR_TYPE]
    image = Image.open(file)
    return Undecoded(image.size, partial(_render, image, file)) if kind in _DEEP_COLOUR else image


def _render(image: Image.Image, file: BinaryIO) -> Image.Image:
    if np.asarray(image.getextrema())[:3].max() >= _HIGH_BYTE_OF_15_BITS:
        return image
    from imagecodecs import png_decode

    file.seek(0)
    brightened = Image.fromarray(colour_to_8_bits(png_decode(file.read())[..., :3]))
    if image.mode == "RGBA":
        brightened.putalpha(image.getchannel("A"))
    brightened.info = image.info
    return brightened
