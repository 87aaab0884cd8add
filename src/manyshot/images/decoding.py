"""Decoding images to what a person sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

from PIL import ExifTags, Image, UnidentifiedImageError

from manyshot.errors import InputError, ManyshotError, UnreadableImage, needs_extra
from manyshot.headers.quiet import quietly
from manyshot.images.bands import Bands, say_if_lacking, with_bands
from manyshot.images.colour import to_srgb
from manyshot.images.depth import DEEP_GREY_MODES, from_deep_grey
from manyshot.images.jpeg import open_jpeg
from manyshot.images.limits import TOO_LARGE, check_size, decoding_budget, raised_pillow_limit
from manyshot.images.notes import Say, say_about
from manyshot.images.png import open_png
from manyshot.images.signatures import format_of
from manyshot.images.undecoded import Undecoded
from manyshot.items import Item, Question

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


def decode(item: Item, *, at_least: int | None = None) -> Image.Image:
    """Upright 8-bit sRGB, without metadata. Raises `UnreadableImage`.

    With `at_least`, the image may be reduced while its shorter side stays that long.
    """
    with opened(item) as source:
        image = as_seen(item, source, at_least)
    if at_least and max(image.size) > (longest := _THINNEST * min(image.size)):
        return image.resize((min(image.width, longest), min(image.height, longest)))
    return image


@contextmanager
def opened(item: Item) -> Iterator[Image.Image | Undecoded]:
    """The item's image, not yet decoded. Any failure inside becomes `UnreadableImage`."""
    content, say = item.content, partial(say_about, item)
    if isinstance(content, Question):
        raise InputError("Text questions need a prompted model, and cannot be mixed with images.")
    source = item.fetched()  # Outside the block below, since a dead server must stop the run.
    try:
        with raised_pillow_limit, quietly():
            if isinstance(content, Image.Image):
                yield _checked(content, item.bands, say)
            else:
                with source.open_unchanged() as file:
                    yield _checked(_read_header(file, item.bands, say), item.bands, say)
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a known format") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImage(TOO_LARGE) from error
    except MemoryError as error:
        raise UnreadableImage("too large for the memory that is free") from error
    except Exception as error:  # Decoders raise nearly every built-in type.
        raise UnreadableImage(_reason(error)) from error


def as_seen(
    item: Item, source: Image.Image | Undecoded, at_least: int | None = None
) -> Image.Image:
    """Decode what `opened` gave. An image that is the caller's own is left as it is."""
    with decoding_budget.holding(source.size[0] * source.size[1]):
        image = source.render() if isinstance(source, Undecoded) else source
        if at_least and image is not item.content and image.format in ("JPEG", "MPO"):
            image.draft(None, (at_least, at_least))
        image.load()
        turn, profile = turn_to_upright(image), image.info.get("icc_profile")
        if image.mode in DEEP_GREY_MODES:
            image, profile = from_deep_grey(image), None
        elif image.mode in ("1", "P", "PA") or "transparency" in image.info:
            image = image.convert(_mode_that_averages(image))
        if at_least and (factor := min(image.size) // at_least) > 1:
            image = image.reduce(factor)
        image = to_srgb(image, profile if isinstance(profile, bytes) else None)
        if not _picks_bands(source):
            image = with_bands(image, item.bands)
        if turn is not None:
            image = image.transpose(turn)
        if image is source or image.format:  # A file's object also holds its metadata.
            image = image.copy()
        image.info = {}
        return image


def turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged EXIF is no reason to refuse sound pixels.
        return None


def _reason(error: Exception) -> str:
    cause = getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".")
    is_plain = isinstance(error, OSError | ManyshotError)
    return cause if is_plain else f"damaged, or of a kind that cannot be decoded: {cause}"


def _read_header(file: BinaryIO, bands: Bands | None, say: Say) -> Image.Image | Undecoded:
    """Readers that are slow to import, or may not be installed, are imported when needed."""
    match format_of(file):
        case "JPEG":
            return open_jpeg(file)
        case "PNG":
            image = open_png(file)
        case "TIFF":
            from manyshot.images.tiff import open_tiff

            return open_tiff(file, bands, say)
        case "RAW":
            from manyshot.images.raw import open_raw

            return open_raw(file, None, say)
        case "DICOM":
            with needs_extra("formats", "DICOM"):
                from manyshot.images.dicom import open_dicom
            return open_dicom(file, say)
        case "HEIC":
            with needs_extra("formats", "HEIC"):
                from pillow_heif import HeifImageFile
            return HeifImageFile(file)  # type: ignore[no-untyped-call]
        case _:
            image = Image.open(file)
    if _is_animated(image):
        say("is animated. Such files show their first frame.")
    return image


def _is_animated(image: Image.Image | Undecoded) -> bool:
    try:
        return getattr(image, "is_animated", False)
    except Exception:  # The first frame may still be sound.
        return False


def _checked(
    image: Image.Image | Undecoded, bands: Bands | None, say: Say
) -> Image.Image | Undecoded:
    check_size(image.size)
    if not _picks_bands(image):
        say_if_lacking(bands, say)
    return image


def _picks_bands(source: Image.Image | Undecoded) -> bool:
    return isinstance(source, Undecoded) and source.picks_bands


def _mode_that_averages(image: Image.Image) -> str:
    if image.has_transparency_data:
        return "RGBA"
    return "L" if image.mode == "1" else "RGB"
