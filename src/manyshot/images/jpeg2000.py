"""JPEG 2000 files of bands, which GDAL marks as grey. Pillow takes them for colour and alpha."""

import re
import struct
from typing import BinaryIO

import numpy as np
from PIL import Image
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

from manyshot.core.errors import UnreadableImage
from manyshot.images.view import MOST_PIXELS, TOO_LARGE, Undecoded, View

_HEAD_BYTES = 4096
_MARKED_GREY = re.compile(rb"ihdr(.{11}).*?colr\x01..\0\0\0\x11", re.DOTALL)


def open_jpeg2000(file: BinaryIO, view: View) -> Image.Image | Undecoded:
    found = _MARKED_GREY.search(head := file.read(_HEAD_BYTES))
    height, width, count, depth = struct.unpack(">IIHB", found[1] if found else bytes(11))
    file.seek(0)
    if count < 2 or (count == 2 and b"cdef" in head):  # That box marks transparency.
        return Jpeg2KImageFile(file)
    if height * width * count > 4 * MOST_PIXELS:
        raise UnreadableImage(f"with all its bands, {TOO_LARGE}")
    is_colour = count == 3 and not view.bands
    bands = (1, 2, 3) if is_colour else view.bands_to_show(count, "bands")
    is_deep = depth != 7  # One less than its bits, and more if they have a sign.

    def render() -> Image.Image:
        from imagecodecs import jpeg2k_decode

        file.seek(0)
        samples = jpeg2k_decode(file.read(), planar=False)[..., np.squeeze(bands) - 1]
        shade = view.grey if len(bands) == 1 else view.channels if count == 2 else view.colour
        return Image.fromarray(shade(samples) if is_deep else samples)

    return Undecoded((width, height), render, picks_bands=True, is_deep=is_deep)
