"""A rough picture from a camera's own readings, for a DNG that holds only a thumbnail."""

from functools import partial

import numpy as np
from PIL import ExifTags, Image
from tifffile import COMPRESSION, DATATYPE, PHOTOMETRIC, TiffPage

from manyshot.headers.tiff import SENSOR
from manyshot.images.depth import Samples, in_strips
from manyshot.images.limits import check_size
from manyshot.images.tiff_pixels import samples_of
from manyshot.images.undecoded import Undecoded

_OPEN_COMPRESSIONS = (
    COMPRESSION.NONE,
    COMPRESSION.JPEG,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.JPEG_LOSSY,
    COMPRESSION.JPEGXL_DNG,
)
_SRGB_TO_XYZ = np.array(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
)
_GAMMA = 2.2


def developed(page: TiffPage) -> Undecoded | None:
    """Each cell of the colour filter becomes one pixel. None if the page is of another kind."""
    if page.photometric not in SENSOR or page.compression not in _OPEN_COMPRESSIONS:
        return None
    check_size((page.imagewidth, page.imagelength))
    top, left, bottom, right = _active_area(page)
    rows, columns = _filter_cell(page).shape
    return Undecoded(((right - left) // columns, (bottom - top) // rows), partial(_render, page))


def _render(page: TiffPage) -> Image.Image:
    top, left, bottom, right = _active_area(page)
    readings = samples_of(page)[top:bottom, left:right]
    if (table := _numbers(page, "LinearizationTable")) is not None:
        readings = table.astype(np.uint16).take(readings, mode="clip")
    if page.photometric == PHOTOMETRIC.CFA:
        light = _binned(readings[..., 0], _filter_cell(page))
    else:
        light = readings[..., :3].astype(np.float32)
    if (black := _numbers(page, "BlackLevel")) is not None:
        light -= black.mean()
    light = _in_srgb(light, page) if light.shape[-1] == 3 else light[..., 0]
    white = float(np.percentile(light, 99))  # Cameras expose for the highlights.
    image = Image.fromarray(in_strips(light, lambda values: (values / white) ** (1 / _GAMMA)))
    orientation = _numbers(page, "Orientation")
    image.getexif()[ExifTags.Base.Orientation] = 1 if orientation is None else int(orientation[0])
    return image


def _binned(mosaic: Samples, cell: Samples) -> Samples:
    rows, columns = cell.shape
    height, width = len(mosaic) // rows, mosaic.shape[1] // columns
    light = np.zeros((height, width, 3 if {0, 1, 2} <= {*cell.flat} else 1), np.float32)
    colours = cell.clip(0, light.shape[-1] - 1)
    for (row, column), colour in np.ndenumerate(colours):
        share = np.float32(1 / np.count_nonzero(colours == colour))
        light[..., colour] += mosaic[row::rows, column::columns][:height, :width] * share
    return light


def _in_srgb(light: Samples, page: TiffPage) -> Samples:
    brightest = light.max()
    if (neutral := _numbers(page, "AsShotNeutral")) is not None:
        light /= neutral[:3] / neutral[:3].max()
        light = light.clip(max=brightest)  # Or burnt-out highlights would turn pink.
    matrix = _numbers(page, "ColorMatrix2", "ColorMatrix1")
    if matrix is None:
        return light
    to_camera = matrix[:9].reshape(3, 3) @ _SRGB_TO_XYZ
    to_camera /= to_camera.sum(axis=1, keepdims=True)  # So that white stays white.
    balanced: Samples = light @ np.linalg.pinv(to_camera).T.astype(np.float32)
    return balanced


def _filter_cell(page: TiffPage) -> Samples:
    """Which colour each place sees: 0 for red, 1 for green and 2 for blue."""
    shape, colours = _numbers(page, "CFARepeatPatternDim"), _numbers(page, "CFAPattern")
    if page.photometric != PHOTOMETRIC.CFA:
        return np.zeros((1, 1), int)
    if colours is None:
        return np.zeros((2, 2), int)
    return colours.astype(int).reshape((2, 2) if shape is None else shape.astype(int))


def _active_area(page: TiffPage) -> list[int]:
    area = _numbers(page, "ActiveArea")
    return [0, 0, page.imagelength, page.imagewidth] if area is None else [*map(int, area)]


def _numbers(page: TiffPage, *names: str) -> Samples | None:
    """The first of these tags, on the page or else on the file's first."""
    found = (tags.get(name) for name in names for tags in (page.tags, page.parent.pages.first.tags))
    if (tag := next(filter(None, found), None)) is None:
        return None
    values = np.array(list(tag.value) if isinstance(tag.value, bytes) else tag.value, float).ravel()
    is_ratio = tag.dtype in (DATATYPE.RATIONAL, DATATYPE.SRATIONAL)
    return values[::2] / values[1::2] if is_ratio else values
