"""When an image was taken, and by which camera: as its table says, or else as its file does."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from PIL import ExifTags, Image

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.parts import Kind
from manyshot.core.recent import Recent
from manyshot.core.streams import READERS, map_ahead
from manyshot.images.decoding import opened
from manyshot.images.video import creation_time
from manyshot.images.view import HEADER_ONLY
from manyshot.inputs.tables.headers import squash

TIMESTAMP = "timestamp"
_TIME_HEADINGS = (TIMESTAMP, "datetime", "datetimeoriginal", "capturetime")
_PLACE_HEADINGS = ("deployment", "site", "location", "station", "camera")
# The year comes first, since nothing tells 01/05 from 05/01. Any time zone is left off.
_TIME = re.compile(r"\s*(\d{4})\D?(\d\d)\D?(\d\d)\D{0,2}(\d\d?)\D?(\d\d)(?:[:.-]?(\d\d))?(?!\d)")


class Capture(NamedTuple):
    time: datetime | None
    """On the camera's own clock. A clip's frames all have the time at which it began."""
    camera: tuple[str, ...] = ()
    """Its make, model and serial number, if the file has them."""
    place: tuple[str, ...] = ()
    """The cells that name its site or camera."""


def captures(items: Iterable[Item]) -> Iterator[Capture]:
    """A file is read once for all its parts, and not at all if its row has a time and a place."""
    files = Recent[Capture](4 * READERS, 0, lambda _: 0)

    def capture(item: Item) -> Capture:
        cells = {squash(name).removesuffix("id"): cell for name, cell in item.columns.items()}
        time = next(filter(None, (_parsed(cells.get(name)) for name in _TIME_HEADINGS)), None)
        place = tuple(filter(None, map(cells.get, _PLACE_HEADINGS)))
        if time and place:
            return Capture(time, place=place)
        own = files.get(item.path or object(), lambda: _in_file(Item(item.content)))
        return Capture(time or own.time, own.camera, place)

    return map_ahead(capture, items, READERS)


def _in_file(item: Item) -> Capture:
    if item.kind is Kind.CLIP:
        return Capture(creation_time(item))
    with suppress(UnreadableImage), opened(item, HEADER_ONLY) as image:
        if isinstance(image, Image.Image):
            exif, tags = image.getexif(), ExifTags.Base
            found = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
            time = _parsed(found.get(tags.DateTimeOriginal)) or _parsed(found.get(tags.DateTime))
            camera = [found.get(tag) for tag in (tags.Make, tags.Model, tags.BodySerialNumber)]
            return Capture(time, tuple(map(str, camera)) if any(camera) else ())
    return Capture(None)


def _parsed(text: object) -> datetime | None:
    if found := _TIME.match(str(text)):
        with suppress(ValueError):
            return datetime.strptime(" ".join(found.groups("0")), "%Y %m %d %H %M %S")
    return None
