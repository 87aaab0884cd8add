"""Camera RAW files: by the largest finished picture that they hold, or else through LibRaw."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from manyshot.core.errors import UnreadableImage, needs_extra
from manyshot.images.jpeg import END, end_of, frame_of
from manyshot.images.tiff_pages import (
    GREY,
    has_deep_samples,
    orientation_of,
    page_image,
    read_tiff,
    samples_of,
)
from manyshot.images.view import Undecoded, View, require_size_within_limits

_SENSOR = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_PAGES_OF_A_RAW_FILE = 8
_ENOUGH_PIXELS = 640 * 480
_JPEG_START = re.compile(rb"\xff\xd8\xff[\xc0-\xc4\xdb\xdd\xe0-\xef\xfe]")
_FINISHED = (*GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
_TAGS_OF_CR3 = b"CMT1"


def is_camera_raw(tiff: TiffFile) -> bool:
    """Or any other TIFF that begins with a thumbnail."""
    first = tiff.pages.first
    tiff.filehandle.seek(8)
    if first.is_dng or tiff.filehandle.read(3) == b"CR\x02" or "ImageWidth" not in first.tags:
        return True
    if first.photometric in _SENSOR:
        return True
    if not (first.is_reduced or (first.subifds and "Make" in first.tags)):
        return False
    return any(page.imagewidth > first.imagewidth for page in _early_pages(tiff))


def open_raw(file: BinaryIO, tiff: TiffFile | None, view: View) -> Image.Image | Undecoded:
    """`tiff` is None for the makers whose files are no TIFFs."""
    pages = [] if tiff is None else list(_early_pages(tiff))
    file.seek(0)
    data = file.read()
    previews: list[Image.Image | Undecoded] = [*_jpegs(data, pages), *_finished_pages(pages, view)]
    best = max(previews, key=_area, default=None)
    is_raw = tiff is None or best is None or any(page.photometric in _SENSOR for page in pages)
    if is_raw and (best is None or _area(best) < _ENOUGH_PIXELS) and (sensor := _developed(data)):
        view.say("is camera RAW with no large preview. Such files are developed at half size.")
        return sensor
    if best is None:
        raise UnreadableImage("camera RAW with no preview in it; convert it to JPEG or DNG")
    view.say(
        "is RAW or begins with a thumbnail. Such files show their largest preview, here %d by %d.",
        *best.size,
    )
    if isinstance(best, Image.Image) and (orientation := _orientation(data)):
        with suppress(Exception):  # The preview's own EXIF may be damaged.
            best.getexif()[ExifTags.Base.Orientation] = orientation
    return best


def _early_pages(tiff: TiffFile) -> Iterator[TiffPage]:
    """The first few pages, and those that hang below them."""
    for page in tiff.pages[:_PAGES_OF_A_RAW_FILE]:
        yield (page := page.aspage())
        yield from (below.aspage() for below in page.pages or ())


def _developed(data: bytes) -> Undecoded | None:
    """From the sensor's readings, in the camera's white balance. None if LibRaw cannot."""
    with needs_extra("formats", "Camera RAW with no large preview"):
        import rawpy
    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            width, height, flip = raw.sizes.width, raw.sizes.height, raw.sizes.flip
    except rawpy.LibRawError:
        return None
    require_size_within_limits((width, height))

    def render() -> Image.Image:
        with rawpy.imread(io.BytesIO(data)) as raw:
            return Image.fromarray(raw.postprocess(half_size=True, use_camera_wb=True).squeeze())

    return Undecoded(((width + 1) // 2, (height + 1) // 2), render, is_turned=flip > 3)


def _area(picture: Image.Image | Undecoded) -> int:
    return picture.size[0] * picture.size[1]


def _jpegs(data: bytes, pages: Sequence[TiffPage]) -> Iterator[Image.Image]:
    """Found by their first bytes, since every maker lists them in another way."""
    no_previews = {
        offset
        for page in pages
        if page.photometric in _SENSOR or page.compression == COMPRESSION.JPEG
        for offset in page.dataoffsets
    }
    for start in (found.start() for found in _JPEG_START.finditer(data)):
        frame = None if start in no_previews else frame_of(data, start)
        is_preview = frame and frame.is_lossy and (frame.bits, frame.bands) == (8, 3)
        if is_preview and (end := end_of(data, start)):
            with suppress(OSError, SyntaxError):
                yield JpegImageFile(io.BytesIO(data[start:end] + END))


def _finished_pages(pages: Sequence[TiffPage], view: View) -> Iterator[Undecoded]:
    for page in pages:
        is_finished = "PhotometricInterpretation" in page.tags and page.photometric in _FINISHED
        if is_finished and page.size and page.compression != COMPRESSION.OJPEG:
            render = partial(page_image, page, partial(samples_of, page), view)
            yield Undecoded(
                (page.imagewidth, page.imagelength),
                render,
                is_deep=has_deep_samples(page),
                is_turned=orientation_of(page) > 4,
            )


def _orientation(data: bytes) -> int | None:
    """All but Fujifilm keep it in a TIFF header, and leave their previews unturned."""
    start = 0 if data[:2] in (b"II", b"MM") else data.find(_TAGS_OF_CR3, 0, 4096) + 4
    with suppress(Exception):
        return int(read_tiff(io.BytesIO(data[start:])).pages.first.tags["Orientation"].value)
    return None
