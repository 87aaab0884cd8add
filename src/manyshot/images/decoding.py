"""Decoding images to what a person sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from manyshot.errors import InputError, ManyshotError, UnreadableImage, needs_extra
from manyshot.images.colour import to_srgb
from manyshot.images.depth import (
    DEEP_GREY_MODES,
    Undecoded,
    from_deep_grey,
    has_deep_colour,
    load_deep_colour,
)
from manyshot.images.limits import MOST_PIXELS, TOO_LARGE, decoding_budget, raised_pillow_limit
from manyshot.images.signatures import format_of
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
_SEPARATE_PLANES = 2


def decode(item: Item, *, at_least: int | None = None) -> Image.Image:
    """Upright 8-bit sRGB, without metadata. Raises `UnreadableImage`.

    With `at_least`, the image may be reduced while its shorter side stays that long.
    """
    with opened(item) as image:
        return as_seen(image, at_least, is_borrowed=image is item.content)


@contextmanager
def opened(item: Item) -> Iterator[Image.Image | Undecoded]:
    """The item's image, not yet decoded. Any failure inside becomes `UnreadableImage`."""
    content = item.content
    if isinstance(content, Question):
        raise InputError("Text questions need a prompted model, and cannot be mixed with images.")
    source = item.fetched()  # Outside the block below, since a dead server must stop the run.
    try:
        with raised_pillow_limit:
            if isinstance(content, Image.Image):
                yield _within_limit(content)
            else:
                with source.open_unchanged() as file:
                    yield _within_limit(_read_header(file))
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a known format") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImage(TOO_LARGE) from error
    except MemoryError as error:
        raise UnreadableImage("too large for the memory that is free") from error
    except Exception as error:  # Decoders raise nearly every built-in type.
        raise UnreadableImage(_reason(error)) from error


def as_seen(
    source: Image.Image | Undecoded, at_least: int | None = None, is_borrowed: bool = False
) -> Image.Image:
    """Decode what `opened` gave. A borrowed image is the caller's, and is left as it is."""
    with decoding_budget.holding(source.size[0] * source.size[1]):
        image = source.render() if isinstance(source, Undecoded) else source
        if at_least and not is_borrowed and image.format in ("JPEG", "MPO"):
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
        if turn is not None:
            image = image.transpose(turn)
        # A plain image around the same pixels, since a file's object also holds its metadata.
        bare = image._new(image.im.copy() if is_borrowed and image is source else image.im)
        bare.info = {}
        return bare


def turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged EXIF is no reason to refuse sound pixels.
        return None


def _reason(error: Exception) -> str:
    cause = getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".")
    is_plain = isinstance(error, OSError | ManyshotError)
    return cause if is_plain else f"damaged, or of a kind that cannot be decoded: {cause}"


def _read_header(file: BinaryIO) -> Image.Image | Undecoded:
    format = format_of(file)
    if format == "DICOM":
        with needs_extra("formats", "DICOM"):
            from manyshot.images.dicom import open_dicom
        return open_dicom(file)
    if format == "HEIC":
        with needs_extra("formats", "HEIC"):
            from pillow_heif import HeifImageFile
        return HeifImageFile(file)  # type: ignore[no-untyped-call]
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        if format != "TIFF":
            raise
        image = None
    if image is None or _has_deep_planes(image):
        with needs_extra("formats", "This kind of TIFF"):
            from manyshot.images.tiff import open_tiff
        return open_tiff(file)
    if has_deep_colour(image):
        return Undecoded(image.size, partial(load_deep_colour, image, file))
    return image


def _has_deep_planes(image: Image.Image) -> bool:
    """Pillow opens such a TIFF, and then misreads it."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or image.mode not in ("RGB", "RGBA"):
        return False
    planar = image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == _SEPARATE_PLANES
    return planar and max(image.tag_v2[ExifTags.Base.BitsPerSample]) > 8


def _within_limit(image: Image.Image | Undecoded) -> Image.Image | Undecoded:
    if image.size[0] * image.size[1] > MOST_PIXELS:
        raise UnreadableImage(TOO_LARGE)
    return image


def _mode_that_averages(image: Image.Image) -> str:
    if image.has_transparency_data:
        return "RGBA"
    return "L" if image.mode == "1" else "RGB"
