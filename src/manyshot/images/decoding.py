"""Decoding images to what a person sees, and rough measures to compare them by."""

import io
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.WebPImagePlugin import WebPImageFile

from manyshot.core.errors import InputError, ManyshotError, UnreadableImage, needs_extra
from manyshot.core.items import Item, Question
from manyshot.core.recent import Recent
from manyshot.core.streams import READERS
from manyshot.core.terminal import SaidOnce, quietly
from manyshot.images.depth import DEEP_GREY_MODES
from manyshot.images.jpeg import PART_IS_MISSING, open_jpeg
from manyshot.images.motion import open_clip
from manyshot.images.png import open_png
from manyshot.images.regions import shown_box
from manyshot.images.signatures import container_of, format_of
from manyshot.images.view import (
    HEADER_ONLY,
    PixelBudget,
    Undecoded,
    View,
    require_size_within_limits,
)

Header = Image.Image | Undecoded
"""An image that is open, and not yet decoded."""

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_THINNEST = 256
"""Encoders enlarge the shorter side, which would take gigabytes for a thinner strip."""
_WHITE_IS_ZERO = 0
# `Image.open` would apply Pillow's lower limit on pixels, which is one for the whole process.
_PILLOW_READERS: dict[str, Callable[[BinaryIO], Image.Image]] = {
    "AVIF": AvifImageFile,
    "BMP": BmpImageFile,
    "GIF": GifImageFile,
    "JPEG2000": Jpeg2KImageFile,
    "WebP": WebPImageFile,
}
_WITHOUT_CHECKSUMS = ("AVIF", "HEIC", "JPEG2000", "WebP")
_ZEROS = bytes(256)
_MOST_ZEROS = 0.25

_PIXELS_TO_KEEP = 100_000_000
_IMAGES_TO_MEASURE = 25
_EDGE = 16


@dataclass(frozen=True, eq=False)
class Decoder:
    """What the images of one run share as they are decoded, on any number of threads."""

    notes: SaidOnce = field(default_factory=SaidOnce)
    """Which part of a kind of file is shown."""
    budget: PixelBudget = field(default_factory=PixelBudget)
    decoded: Recent[Image.Image] = field(
        default_factory=lambda: Recent(2 * READERS, _PIXELS_TO_KEEP, lambda i: i.width * i.height)
    )


def decode(
    item: Item, *, at_least: int | None = None, decoder: Decoder | None = None
) -> Image.Image:
    """Upright 8-bit sRGB, without metadata. Raises `UnreadableImage`.

    With `at_least`, the image may be reduced while its shorter side stays that long. Without a
    `decoder`, nothing is said of what the file leaves out.
    """
    return decode_with_size(item, at_least, decoder)[0]


def decode_with_size(
    item: Item, at_least: int | None, decoder: Decoder | None
) -> tuple[Image.Image, tuple[int, int]]:
    """As `decode`, with the width and height that the upright image had before it was reduced."""
    view = view_of(item, decoder)
    with opened(item, view) as header, taking_turns(header, decoder):
        width, height = header.size
        image = as_seen(item, header, view, at_least)
    is_turned = (width - height) * (image.width - image.height) < 0
    size = (height, width) if is_turned else (width, height)
    if at_least and max(image.size) > (longest := _THINNEST * min(image.size)):
        image = image.resize((min(image.width, longest), min(image.height, longest)))
    return image, size


def view_of(item: Item, decoder: Decoder | None = None) -> View:
    ranges, say = item.ranges.by_kind if item.ranges else {}, partial(_say, item, decoder)
    return View(item.bands, ranges, say, decoded=decoder.decoded if decoder else None)


@contextmanager
def opened(item: Item, view: View | None = None) -> Iterator[Header]:
    """The item's image, not yet decoded. Any failure inside becomes `UnreadableImage`."""
    view = replace(view or view_of(item), time=item.part.time)
    if not item.part.region:
        with _opened_file(item, view) as header:
            yield header
        return
    # Its data is verified if it is decoded, which is once for all its regions.
    with _opened_file(item, replace(view, verifies_data=False)) as header:
        box = shown_box(item.part, _upright(header))
        crop = lambda: _whole_image(item, view).crop(box.corners)  # noqa: E731
        yield Undecoded((box.width, box.height), crop, True, is_deep(header))


def upright_size(item: Item) -> tuple[int, int]:
    """Of the whole picture that an item is in, by its header. Raises `UnreadableImage`."""
    with _opened_file(item, replace(HEADER_ONLY, time=item.part.time)) as header:
        return _upright(header)


def _upright(header: Header) -> tuple[int, int]:
    is_turned = isinstance(header, Image.Image) and _orientation(header) > 4
    return header.size[::-1] if is_turned else header.size


def _whole_image(item: Item, view: View) -> Image.Image:
    def decoded() -> Image.Image:
        with _opened_file(item, view) as header:
            return as_seen(item, header, view)

    return view.decoded.get((item.whole.key, view.time), decoded) if view.decoded else decoded()


@contextmanager
def _opened_file(item: Item, view: View) -> Iterator[Header]:
    content = item.content
    if isinstance(content, Question):
        raise InputError("Text questions need a prompted model, and cannot be mixed with images.")
    # Outside the block below, since a dead server must stop the run.
    source, _ = item.fetched(), item.whole
    try:
        with quietly():
            if isinstance(content, Image.Image):
                yield _checked(content, view)
            else:
                with source.open_unchanged() as file:
                    is_video = container_of(file)
                    header = open_clip(item, view.time) if is_video else read_header(file, view)
                    yield _checked(header, view)
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a known format") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage("too large for its format; save it as PNG or TIFF") from error
    except MemoryError as error:
        raise UnreadableImage("too large for the memory that is free") from error
    except Exception as error:  # Decoders raise nearly every built-in type.
        raise UnreadableImage(_reason(error)) from error


def taking_turns(header: Header, decoder: Decoder | None) -> AbstractContextManager[None]:
    """Wait until the other large images in hand leave room to decode this one."""
    return decoder.budget.holding(header.size[0] * header.size[1]) if decoder else nullcontext()


def as_seen(item: Item, header: Header, view: View, at_least: int | None = None) -> Image.Image:
    """Decode what `opened` gave. An image that is the caller's own is left as it is."""
    if at_least and isinstance(header, Image.Image) and header is not item.content:
        header.draft(None, (at_least, at_least))  # Only a JPEG takes this up.
    image = rendered(header, view)
    turn, profile = turn_to_upright(image), image.info.get("icc_profile")
    if image.mode in ("1", "P", "PA") or "transparency" in image.info:
        image = image.convert(_mode_that_averages(image))
    if at_least and (factor := min(image.size) // at_least) > 1:
        image = image.reduce(factor)
    image = _to_srgb(image, profile if isinstance(profile, bytes) else None)
    if not _picks_bands(header):
        image = view.with_bands(image)
    if turn is not None:
        image = image.transpose(turn)
    if image is header or image.format:  # A file's object also holds its metadata.
        image = image.copy()
    image.info = {}
    return image


def rendered(header: Header, view: View) -> Image.Image:
    """In 8 bits, but not yet upright or in sRGB."""
    image = header.render() if isinstance(header, Undecoded) else header
    image.load()
    if image.mode not in DEEP_GREY_MODES:
        return image
    photometric = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    grey = Image.fromarray(view.grey(np.asarray(image), inverted=photometric == _WHITE_IS_ZERO))
    grey.getexif()[ExifTags.Base.Orientation] = _orientation(image)
    return grey


def is_deep(header: Header) -> bool:
    return header.is_deep if isinstance(header, Undecoded) else header.mode in DEEP_GREY_MODES


def turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    return _TURNS.get(_orientation(image))


def read_header(file: BinaryIO, view: View) -> Header:
    """Readers that are slow to import, or may not be installed, are imported when needed."""
    if (format := format_of(file)) in _WITHOUT_CHECKSUMS and view.verifies_data:
        _require_no_run_of_zeros(file)
    match format:
        case "JPEG":
            return open_jpeg(file, view)
        case "PNG":
            image = open_png(file, view)
        case "TIFF":
            from manyshot.images.tiff import open_tiff

            return open_tiff(file, view)
        case "RAW":
            from manyshot.images.raw import open_raw

            return open_raw(file, None, view)
        case "DICOM":
            with needs_extra("formats", "DICOM"):
                from manyshot.images.dicom import open_dicom
            return open_dicom(file, view)
        case "HEIC":
            with needs_extra("formats", "HEIC"):
                from pillow_heif import HeifImageFile
            return HeifImageFile(file)  # type: ignore[no-untyped-call]
        case _:
            image = _PILLOW_READERS[format](file) if format else Image.open(file)
    if _is_animated(image):
        view.say("is animated. Such files show their first frame.")
    return image


@lru_cache(maxsize=16)
def transform_for(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB, and for a damaged or unfitting profile, which viewers also ignore."""
    if not profile or mode not in ("RGB", "CMYK", "L"):
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        name = (source.profile.profile_description or "").lower()
        if name.startswith("srgb") and "linear" not in name:
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, TypeError, ValueError, ImageCms.PyCMSError):
        return None


def usual_edge(items: Sequence[Item]) -> int:
    """The median of some images' longer edges, or 0 if there is no image."""
    sizes = sizes_of(items[:: max(len(items) // _IMAGES_TO_MEASURE, 1)])
    return statistics.median_low([*map(max, sizes)] or [0])


def sizes_of(items: Sequence[Item]) -> list[tuple[int, int]]:
    """Of those that are images and can be read, by their headers alone."""
    sizes = []
    for item in items:
        if not item.question:
            with suppress(UnreadableImage), opened(item, HEADER_ONLY) as image:
                sizes.append(image.size)
    return sizes


def pattern_of(item: Item, decoder: Decoder | None = None) -> NDArray[np.float64]:
    """Light and dark on a coarse grid, which resizing and recompressing leave as it is.

    Of length 1, or 0 for a plain image. Raises `UnreadableImage`.
    """
    small = decode(item, at_least=4 * _EDGE, decoder=decoder).convert("L").resize((_EDGE, _EDGE))
    grey = np.asarray(small, dtype=float).ravel()
    grey -= grey.mean()
    return np.asarray(grey / max(float(np.linalg.norm(grey)), 1e-12))


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """The image itself, if there is nothing to change."""
    if image.has_transparency_data:
        layer, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if (transform := transform_for(profile, image.mode)) is not None:
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _say(item: Item, decoder: Decoder | None, template: str, *values: object) -> None:
    if decoder and template not in decoder.notes.said:
        decoder.notes.say(template, f"{item.name} {template % values}")


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged EXIF is no reason to refuse sound pixels.
        return 1


def _reason(error: Exception) -> str:
    cause = getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".")
    if cause.startswith("image file is truncated"):
        return PART_IS_MISSING
    is_plain = isinstance(error, OSError | ManyshotError)
    return cause if is_plain else f"damaged, or of a kind that cannot be decoded: {cause}"


def _require_no_run_of_zeros(file: BinaryIO) -> None:
    """These decoders make a picture of any bytes, but their encoders leave no long run of zeros."""
    data = file.read()
    file.seek(0)
    if data.count(_ZEROS) * len(_ZEROS) > len(data) * _MOST_ZEROS:
        raise UnreadableImage(PART_IS_MISSING)


def _is_animated(image: Header) -> bool:
    try:
        return getattr(image, "is_animated", False)
    except Exception:  # The first frame may still be sound.
        return False


def _checked(header: Header, view: View) -> Header:
    require_size_within_limits(header.size)
    if not _picks_bands(header):
        view.say_if_lacking()
    return header


def _picks_bands(header: Header) -> bool:
    return isinstance(header, Undecoded) and header.picks_bands


def _mode_that_averages(image: Image.Image) -> str:
    if image.has_transparency_data:
        return "RGBA"
    return "L" if image.mode == "1" else "RGB"
