"""Finding the images in a folder."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from manyshot.errors import InputError

logger = logging.getLogger(__name__)

# Formats that Pillow may lack are listed too, so that such a file gets a row and not silence.
_IMAGE_SUFFIXES = frozenset(
    [
        ".apng",
        ".avif",
        ".bmp",
        ".dcm",
        ".gif",
        ".heic",
        ".heif",
        ".j2k",
        ".jfif",
        ".jp2",
        ".jpe",
        ".jpeg",
        ".jpg",
        ".jxl",
        ".mpo",
        ".pbm",
        ".pgm",
        ".png",
        ".pnm",
        ".ppm",
        ".tga",
        ".tif",
        ".tiff",
        ".webp",
    ]
)
_CLUTTER = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"})


def has_image_suffix(name: str) -> bool:
    return Path(name).suffix.lower() in _IMAGE_SUFFIXES


def find_images(folder: Path) -> list[Path]:
    """Every image below a folder, in natural order. Links are followed, but not in circles."""
    images, others = [], Counter[str]()
    for path in _walk(folder, ancestors=frozenset()):
        if has_image_suffix(path.name) or _starts_like_an_image(path):
            images.append(path)
        else:
            others[path.suffix.lower() or "no extension"] += 1
    if not images:
        raise InputError(f"There are no images in {folder}.")
    if others:
        kinds = ", ".join(f"{count} {suffix}" for suffix, count in others.most_common(5))
        logger.info("Passed over files in %s that are not images: %s.", folder, kinds)
    return images


def visible_entries(folder: Path) -> list[Path]:
    """A folder's files and folders in natural order, without what operating systems leave."""
    try:
        entries = list(folder.iterdir())
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be read: {error.strerror}.") from error
    wanted = (e for e in entries if e.name[0] != "." and e.name.lower() not in _CLUTTER)
    return sorted(wanted, key=lambda entry: natural_order(entry.name))


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key under which 2 comes before 10."""
    pieces = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def _walk(folder: Path, ancestors: frozenset[str]) -> Iterator[Path]:
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from _walk(entry, ancestors | {real})
        elif entry.is_file() or not entry.exists():  # A broken link, but never a pipe.
            yield entry


def _starts_like_an_image(path: Path) -> bool:
    try:
        with Image.open(path, formats=("JPEG", "PNG", "TIFF", "WEBP", "GIF", "BMP")):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
