"""TIFFs of measurements, which Pillow cannot read: float colour, 64 bits, or many bands."""

from functools import partial
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import ExifTags, Image

from manyshot.errors import UnreadableImage
from manyshot.images.depth import Undecoded, colour_to_8_bits, grey_to_8_bits, rescaled
from manyshot.images.limits import MOST_PIXELS, TOO_LARGE

_MOST_BYTES = 8 * MOST_PIXELS  # Those of 16-bit RGBA, however many bands there are.
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)


def open_tiff(file: BinaryIO) -> Undecoded:
    file.seek(0)
    pages = tifffile.TiffFile(file, name="image.tif").pages
    if not pages:
        raise UnreadableImage("a damaged TIFF file")
    page = pages.first
    if page.nbytes > _MOST_BYTES:
        raise UnreadableImage(f"with all its bands, {TOO_LARGE}")
    return Undecoded((page.imagewidth, page.imagelength), partial(_render, page))


def _render(page: Any) -> Image.Image:
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    bands = np.moveaxis(planes[..., 0], 0, -1) if len(planes) > 1 else planes[0]
    count = bands.shape[-1]
    if count >= 3:
        image = Image.fromarray(colour_to_8_bits(bands[..., :3]))
    else:
        white_is_zero = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        image = Image.fromarray(grey_to_8_bits(bands[..., 0], white_is_zero))
    if count in (2, 4) and page.extrasamples and page.extrasamples[-1] in _ALPHA:
        opaque = 1 if bands.dtype.kind == "f" else np.iinfo(bands.dtype).max
        image.putalpha(Image.fromarray(rescaled(bands[..., -1], 0, opaque)))
    image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
    image.info["icc_profile"] = page.tags.valueof("InterColorProfile")
    return image
