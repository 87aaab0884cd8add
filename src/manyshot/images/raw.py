"""Camera RAW files, by the largest finished picture that they hold."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from PIL import ExifTags, Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from manyshot.errors import UnreadableImage
from manyshot.headers.tiff import GREY, SENSOR, early_pages, read_tiff
from manyshot.images.jpeg_segments import END, end_of, frame_of
from manyshot.images.notes import Say
from manyshot.images.sensor import developed
from manyshot.images.tiff_pixels import page_image, samples_of
from manyshot.images.undecoded import Undecoded

_ENOUGH_PIXELS = 640 * 480
_JPEG_START = re.compile(rb"\xff\xd8\xff[\xc0-\xc4\xdb\xdd\xe0-\xef\xfe]")
_FINISHED = (*GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
_TAGS_OF_CR3 = b"CMT1"


def open_raw(file: BinaryIO, tiff: TiffFile | None, say: Say) -> Image.Image | Undecoded:
    """`tiff` is None for the makers whose files are no TIFFs."""
    pages = [] if tiff is None else list(early_pages(tiff))
    file.seek(0)
    data = file.read()
    previews: list[Image.Image | Undecoded] = [*_jpegs(data, pages), *_finished_pages(pages)]
    best = max(previews, key=_area, default=None)
    sensor = max(filter(None, map(developed, pages)), key=_area, default=None)
    if sensor and (best is None or _area(best) < min(_area(sensor), _ENOUGH_PIXELS)):
        say("is camera RAW with no large preview. Such files are developed roughly.")
        return sensor
    if best is None:
        raise UnreadableImage("camera RAW with no preview in it; convert it to JPEG or DNG")
    say(
        "is RAW or begins with a thumbnail. Such files show their largest preview, here %d by %d.",
        *best.size,
    )
    if isinstance(best, Image.Image) and (orientation := _orientation(data)):
        with suppress(Exception):  # The preview's own EXIF may be damaged.
            best.getexif()[ExifTags.Base.Orientation] = orientation
    return best


def _area(picture: Image.Image | Undecoded) -> int:
    return picture.size[0] * picture.size[1]


def _jpegs(data: bytes, pages: Sequence[TiffPage]) -> Iterator[Image.Image]:
    """Found by their first bytes, since every maker lists them in another way."""
    no_previews = {
        offset
        for page in pages
        if page.photometric in SENSOR or page.compression == COMPRESSION.JPEG
        for offset in page.dataoffsets
    }
    for start in (found.start() for found in _JPEG_START.finditer(data)):
        frame = None if start in no_previews else frame_of(data, start)
        is_preview = frame and frame.is_lossy and (frame.bits, frame.bands) == (8, 3)
        if is_preview and (end := end_of(data, start)):
            with suppress(OSError):
                yield Image.open(io.BytesIO(data[start:end] + END))


def _finished_pages(pages: Sequence[TiffPage]) -> Iterator[Undecoded]:
    for page in pages:
        is_finished = "PhotometricInterpretation" in page.tags and page.photometric in _FINISHED
        if is_finished and page.size and page.compression != COMPRESSION.OJPEG:
            render = partial(page_image, page, partial(samples_of, page))
            yield Undecoded((page.imagewidth, page.imagelength), render)


def _orientation(data: bytes) -> int | None:
    """All but Fujifilm keep it in a TIFF header, and leave their previews unturned."""
    start = 0 if data[:2] in (b"II", b"MM") else data.find(_TAGS_OF_CR3, 0, 4096) + 4
    with suppress(Exception):
        return int(read_tiff(io.BytesIO(data[start:])).pages.first.tags["Orientation"].value)
    return None
