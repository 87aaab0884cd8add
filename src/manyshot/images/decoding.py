"""Decoding images to what a person sees, and rough measures to compare them by."""

import io
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import BinaryIO, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from manyshot.core.errors import InputError, ManyshotError, UnreadableImage, needs_extra
from manyshot.core.items import CHANGED, Item
from manyshot.core.parts import Box, Kind, Part
from manyshot.core.recent import Recent
from manyshot.core.streams import READERS
from manyshot.core.terminal import SaidOnce, quietly
from manyshot.images.canvas import SEGMENTS, Canvas, DecodedCanvas, Outline
from manyshot.images.depth import DEEP_GREY_MODES
from manyshot.images.jpeg import PART_IS_MISSING, open_jpeg
from manyshot.images.jpeg2000 import open_jpeg2000
from manyshot.images.motion import open_clip
from manyshot.images.png import open_png, png_orientation
from manyshot.images.regions import shown_box
from manyshot.images.signatures import container_of, format_of
from manyshot.images.view import (
    HEADER_ONLY,
    PixelBudget,
    Undecoded,
    View,
    orientation_in,
    require_size_within_limits,
)

Header = Image.Image | Undecoded
"""An image that is open, and not yet decoded."""

Notes = list[tuple[str, tuple[object, ...]]]
"""What was to be said of a file when it was opened, for each run that comes to use it."""

Made = TypeVar("Made")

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
    "WebP": WebPImageFile,
}
_WITHOUT_CHECKSUMS = ("AVIF", "HEIC", "JPEG2000", "WebP")
_ZEROS = bytes(256)
_MOST_ZEROS = 0.25

_LOSSY = ("AVIF", "HEIF", "JPEG", "JPEG2000", "WEBP")
_PIXELS_TO_KEEP = 100_000_000
_PIXELS_TO_INDEX = 10**10  # A TIFF's list of its tiles grows with them.
_IMAGES_TO_MEASURE = 25
_EDGE = 16
PATTERN_LENGTH = _EDGE**2

# They are the whole process's, so that no caller can fail to share them.
_OUTLINES = Recent[tuple[Outline, Notes] | UnreadableImage](
    8 * READERS,
    _PIXELS_TO_INDEX,
    lambda one: math.prod(one[0].size) if isinstance(one, tuple) else 0,
)
_PICTURES = Recent[Image.Image | UnreadableImage](
    2 * READERS, _PIXELS_TO_KEEP, lambda one: math.prod(getattr(one, "size", [0]))
)
_TURNS_FOR_PICTURES = PixelBudget()


@dataclass(frozen=True, eq=False)
class Decoder:
    """What the images of one run share as they are decoded, on any number of threads."""

    notes: SaidOnce = field(default_factory=SaidOnce)
    """Which part of a kind of file is shown."""
    budget: PixelBudget = field(default_factory=PixelBudget)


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
    is_turned = not item.part.region and (width - height) * (image.width - image.height) < 0
    size = (height, width) if is_turned else (width, height)
    if at_least and max(image.size) > (longest := _THINNEST * min(image.size)):
        image = image.resize((min(image.width, longest), min(image.height, longest)))
    return image, size


def view_of(item: Item, decoder: Decoder | None = None) -> View:
    ranges, say = item.ranges.by_kind if item.ranges else {}, partial(_say, item, decoder)
    return View(item.bands, ranges, say, time=item.part.time)


@contextmanager
def opened(item: Item, view: View | None = None) -> Iterator[Header]:
    """The item's image or region, not yet decoded. Any failure inside becomes `UnreadableImage`."""
    view = replace(view or view_of(item), time=item.part.time)
    if not item.part.region:
        with _opened_file(item, view) as header:
            yield header
        return
    with _on_canvas(item, view) as (canvas, file):
        box = shown_box(item.part, canvas.size)
        cut = partial(canvas.cut, file, box, view)
        yield Undecoded(
            box[2:], partial(cut, None), canvas.picks_bands, canvas.is_deep, render_reduced=cut
        )


def upright_size(item: Item) -> tuple[int, int]:
    """Of the whole picture that an item is in, by its header. Raises `UnreadableImage`.

    Regions are in its pixels, which for a pyramid are those of the full-size level.
    """
    if item.part.region:
        return _outline_of(item, HEADER_ONLY).size
    return _read_outline(item, replace(HEADER_ONLY, time=item.part.time)).size


def shown_region(item: Item) -> Box:
    """What `decode` gives of the whole picture: a tile, or a box with its context."""
    return shown_box(item.part, upright_size(item))


def overview(item: Item, longest_edge: int, decoder: Decoder | None = None) -> Image.Image:
    """The whole picture that an item is in, however large, and with any damaged tiles as gaps."""
    width, height = upright_size(item)
    whole = replace(item, part=Part(Kind.TILE, Box(0, 0, width, height), item.part.time))
    view = replace(view_of(whole, decoder), skips_damage=True)
    at_least = math.ceil(longest_edge * min(width, height) / max(width, height))
    with opened(whole, view) as header:
        image = as_seen(whole, header, view, at_least)
    image.thumbnail((longest_edge, longest_edge))
    return image


def is_blank(item: Item) -> bool:
    """Whether its region has nothing in it to label. Raises `UnreadableImage`."""
    with _on_canvas(item, HEADER_ONLY) as (canvas, file):
        return canvas.is_blank(file, shown_box(item.part, canvas.size))


def shade_all(item: Item, view: View) -> None:
    """Have a view find its ranges for the whole picture that an item's region is in."""
    with _on_canvas(item, view) as (canvas, file):
        canvas.shade_all(file, replace(view, time=item.part.time))


def forget_pictures() -> None:
    """Give back the memory of the pictures that regions were cut from."""
    for cache in (_OUTLINES, _PICTURES, SEGMENTS):
        cache.clear()


@contextmanager
def _on_canvas(item: Item, view: View) -> Iterator[tuple[Canvas, BinaryIO]]:
    if not isinstance(canvas := _outline_of(item, view), Canvas):
        picture = partial(_shared, _PICTURES, item, partial(_picture, item))
        canvas = DecodedCanvas(**vars(canvas), picture=picture, render=partial(_whole, item))
    with _reading(item) as file:
        yield canvas, file


def _outline_of(item: Item, view: View) -> Outline:
    def read() -> tuple[Outline, Notes]:
        notes: Notes = []
        noting = replace(view_of(item), say=lambda text, *values: notes.append((text, values)))
        return _read_outline(item, noting), notes

    outline, notes = _shared(_OUTLINES, item, read)
    for template, values in notes:
        view.say(template, *values)
    return outline


def _read_outline(item: Item, view: View) -> Outline:
    with _reading(item) as file:
        if format_of(file) == "TIFF":
            from manyshot.images.tiff_canvas import tiff_canvas

            if canvas := tiff_canvas(file, view):
                if not canvas.picks_bands:
                    view.say_if_lacking()
                return canvas
        header = _header(item, file, view)
        size = header.size[::-1] if _is_turned(header) else header.size
        is_lossy = getattr(header, "format", None) in _LOSSY
        return Outline(size, is_deep(header), _picks_bands(header), is_lossy)


def _picture(item: Item) -> Image.Image:
    """Upright. Its colours are left to each region, since to convert them all takes a copy."""
    image = _whole(item, view_of(item))
    turn, profile = turn_to_upright(image), image.info.get("icc_profile")
    image = _averageable(image)
    if turn is not None:
        image = image.transpose(turn)
    if image is item.content:
        image = image.copy()
    image.info = {"icc_profile": profile}
    return image


def _whole(item: Item, view: View) -> Image.Image:
    with _opened_file(item, view) as header, _TURNS_FOR_PICTURES.holding(math.prod(header.size)):
        return rendered(header, view)


def _shared(cache: Recent[Made | UnreadableImage], item: Item, make: Callable[[], Made]) -> Made:
    """Made once for all the regions of a picture. So is the failure to make it."""
    key = item.whole.key

    def attempt() -> Made | UnreadableImage:
        made: Made | UnreadableImage
        try:
            made = make()
        except UnreadableImage as error:
            if str(error) == CHANGED:  # That is this item's fault, and not the new picture's.
                raise
            made = error.detached()
        if item.whole.key != key:
            raise UnreadableImage(CHANGED)
        return made

    if isinstance(made := cache.get((key, item.part.time), attempt), UnreadableImage):
        raise made.detached()
    return made


@contextmanager
def _opened_file(item: Item, view: View) -> Iterator[Header]:
    is_a_glance = not view.verifies_data and item.known_key and not item.is_far and item.file
    with _reading(replace(item) if is_a_glance else item) as file:  # With no key, none is checked.
        yield _header(item, file, view)


def _header(item: Item, file: BinaryIO, view: View) -> Header:
    header: Header
    if isinstance(item.content, Image.Image):
        header = item.content
    else:
        header = open_clip(item, view.time) if container_of(file) else read_header(file, view)
    require_size_within_limits(header.size)
    if not _picks_bands(header):
        view.say_if_lacking()
    return header


@contextmanager
def _reading(item: Item) -> Iterator[BinaryIO]:
    """The item's file, or an empty one for a PIL image."""
    if not item.image:
        raise InputError("Text questions need a prompted model.")
    # Outside the block below, since a dead server must stop the run.
    source, _ = item.fetched(), item.whole
    is_decoded = isinstance(item.content, Image.Image)
    try:
        with quietly(), io.BytesIO() if is_decoded else source.open_unchanged() as file:
            yield file
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a known format") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage("too large for its format; save it as PNG or TIFF") from error
    except MemoryError as error:
        raise UnreadableImage("too large for the memory that is free") from error
    except Exception as error:  # Decoders raise nearly every built-in type.
        raise UnreadableImage(_reason(error)) from error


def _is_turned(header: Header) -> bool:
    if isinstance(header, Undecoded):
        return header.is_turned
    if isinstance(header, PngImageFile) and header.fp:
        return png_orientation(cast(BinaryIO, header.fp)) > 4
    return orientation_in(header) > 4


def taking_turns(header: Header, decoder: Decoder | None) -> AbstractContextManager[None]:
    """Wait until the other large images in hand leave room to decode this one."""
    return decoder.budget.holding(header.size[0] * header.size[1]) if decoder else nullcontext()


def as_seen(item: Item, header: Header, view: View, at_least: int | None = None) -> Image.Image:
    """Decode what `opened` gave. An image that is the caller's own is left as it is."""
    if at_least and isinstance(header, Image.Image) and header is not item.content:
        header.draft(None, (at_least, at_least))  # Only a JPEG takes this up.
    image = rendered(header, view, at_least)
    turn, profile = turn_to_upright(image), image.info.get("icc_profile")
    image = _averageable(image)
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


def rendered(header: Header, view: View, at_least: int | None = None) -> Image.Image:
    """In 8 bits, but not yet upright or in sRGB."""
    if isinstance(header, Image.Image):
        image = header
    else:
        reduced = header.render_reduced
        image = reduced(at_least) if reduced and at_least else header.render()
    image.load()
    if image.mode not in DEEP_GREY_MODES:
        return image
    photometric = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    grey = Image.fromarray(view.grey(np.asarray(image), inverted=photometric == _WHITE_IS_ZERO))
    grey.getexif()[ExifTags.Base.Orientation] = orientation_in(image)
    return grey


def is_deep(header: Header) -> bool:
    return header.is_deep if isinstance(header, Undecoded) else header.mode in DEEP_GREY_MODES


def turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    return _TURNS.get(orientation_in(image))


def read_header(file: BinaryIO, view: View) -> Header:
    """Readers that are slow to import, or may not be installed, are imported when needed."""
    if (format := format_of(file)) in _WITHOUT_CHECKSUMS and view.verifies_data:
        _require_no_run_of_zeros(file)
    match format:
        case "JPEG":
            return open_jpeg(file, view)
        case "JPEG2000":
            return open_jpeg2000(file, view)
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
        if item.image:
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


def _picks_bands(header: Header) -> bool:
    return isinstance(header, Undecoded) and header.picks_bands


def _averageable(image: Image.Image) -> Image.Image:
    if image.mode not in ("1", "P", "PA") and "transparency" not in image.info:
        return image
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image.convert("L" if image.mode == "1" else "RGB")
