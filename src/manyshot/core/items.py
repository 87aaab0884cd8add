"""Something to label, and the two things that can be asked of it.

`Item.id` says which item it is: rows, corrections and checks are matched by it. `Item.key` says
what it shows: features and answers are stored under it, so copies share them.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import secrets
import string
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal, NamedTuple, Self, cast

from manyshot.core.errors import UnreadableImage
from manyshot.core.parts import PART_COLUMNS, WHOLE, Kind, Part, is_clip
from manyshot.core.paths import AnyPath, as_os_errors, download, is_path, is_remote, open_local
from manyshot.core.recent import Recent
from manyshot.core.terminal import quietly

if TYPE_CHECKING:
    from PIL.Image import Image

Ranges = dict[str, tuple[float, float]]
"""The values shown as black and as white, for each kind of sample, such as `whole grey`."""

RangeOption = Literal["own"] | tuple[float, float] | Ranges | None
"""What the user chose, or else what a job found."""

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JP2_OF_BANDS = re.compile(rb"(?s)\0\0\0\x0cjP  .*?ihdr.{9}[\x02\x04].*?colr\x01..\0\0\0\x11")
# How R, pandas, databases, spreadsheets and people write a missing value.
_NO_GROUP = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "unknown", "?", "-"})
_SECONDS_TO_TRUST_A_SERVER = 600
_AS_JSON = json.JSONEncoder(sort_keys=True).encode
# Raise this when a region or a frame would be shown as other pixels.
_PARTS_VERSION = 1


@dataclass(frozen=True)
class Question:
    """A multiple-choice question. Its label is the letter of a choice."""

    text: str
    choices: tuple[str, ...]

    @property
    def letters(self) -> tuple[str, ...]:
        return tuple(string.ascii_uppercase[: len(self.choices)])

    @property
    def key(self) -> str:
        return fingerprint(self.text, self.choices)

    def key_with(self, image: str | None) -> str:
        """When it is asked about the image that has this hash, if any."""
        return fingerprint(image, self.key) if image else self.key


@dataclass(frozen=True)
class Member(ABC):
    """An image file inside a container, such as an archive. Each kind of container subclasses it.

    It is pickled for every item of a run, so it holds only the way to its bytes.
    """

    container: AnyPath
    name: str

    @abstractmethod
    def read(self) -> bytes:
        """Raises `OSError` if this member is missing or damaged."""


@dataclass(frozen=True)
class ValueRanges(ABC):
    """The values that a task shows as black and as white, in images of more than 8 bits."""

    by_kind: Ranges

    @abstractmethod
    def apply_to(self, image: BinaryIO | Image) -> bool:
        """Whether they can change how this image looks."""


class ItemId(NamedTuple):
    """Equal for two items when they are the same file, member or object, and are asked the same."""

    origin: str
    """A file's one spelling, or what stands in for it where there is no file."""
    within: tuple[str, ...] = ()
    """The steps from there to the item, such as a member's name and a question's key."""
    part: Part = WHOLE

    @classmethod
    def of_file(cls, path: AnyPath, resolve: Callable[[str], str] = os.path.realpath) -> ItemId:
        """Links to folders are followed. A link to a file stays the link, which has its own row."""
        if not isinstance(path, Path):
            return cls(str(path))
        folder, name = os.path.split(path)
        return cls(os.path.join(resolve(folder), name))  # noqa: PTH118 (speed)

    @property
    def whole(self) -> ItemId:
        """Equal for all the parts of one file."""
        return self._replace(part=WHOLE)

    @property
    def picture(self) -> ItemId:
        """Equal for all the regions of one image, or of one frame."""
        return self._replace(part=Part(time=self.part.time))

    def asked(self, question: Question | None) -> ItemId:
        return self._replace(within=(*self.within, question.key)) if question else self


@dataclass(frozen=True, eq=False)
class Item:
    """Something to label, with the other columns of the table that listed it."""

    content: AnyPath | Member | bytes | Image | None
    """`bytes` are those of an image file. Only a question can do without an image."""
    columns: Mapping[str, str] = field(default_factory=dict)
    bands: tuple[int, ...] | None = None
    """Which bands to show, counted from 1: one in grey, or three as red, green and blue."""
    ranges: ValueRanges | None = None
    """Without them, an image of more than 8 bits is shown on its own range."""
    part: Part = WHOLE
    snapshot: str = ""
    """Stands for a PIL image as it was when it was cut up, so that its parts share one hash."""
    question: Question | None = None
    """What it is asked, in place of which class it is."""

    @property
    def file(self) -> AnyPath | None:
        content = self.content
        return content if isinstance(content, Path) or is_remote(content) else None

    @property
    def path(self) -> AnyPath | None:
        """What a table lists it by: its file, or for a member, its name below its container's."""
        content = self.content
        if isinstance(content, Path):
            return content
        if isinstance(content, Member):
            return content.container / content.name.lstrip("/")
        return self.file

    @property
    def image(self) -> Item | None:
        """Itself without its question, unless nothing would be left."""
        if self.content is None:
            return None
        return replace(self, question=None) if self.question else self

    @property
    def is_in_memory(self) -> bool:
        """Whether the caller gave the image itself, so that no name leads back to it."""
        return self.file is None and not isinstance(self.content, Member | None)

    @property
    def name(self) -> str:
        """What a person is shown."""
        if self.is_in_memory:
            return f"<image {(self.image or self).whole.key[:12]}>"
        return self.question.text if self.question and not self.path else str(self.path)

    @property
    def detail(self) -> str:
        """What tells it from the other items of that name."""
        return (
            f"{self.part} ({self.question.text})"
            if self.question and self.image
            else str(self.part)
        )

    @property
    def full_name(self) -> str:
        """With the region, time and question, where no column gives them."""
        return self.name + self.detail

    @property
    def kind(self) -> Kind:
        is_a_clip = self.part.is_whole and (path := self.path) and is_clip(path.name)
        return Kind.CLIP if is_a_clip else self.part.kind

    @property
    def variety(self) -> Hashable:
        """Equal for items that a job treats alike, and that need the same columns in a table."""
        part, columns = self.part, self.columns
        choices = self.question and len(self.question.choices)
        form = self.kind, part.region is None, part.time is None, not part.fault, choices
        filled = [name for name in PART_COLUMNS if columns.get(name)] if columns else ()
        return form, self.content is None, *columns, *filled

    @property
    def whole(self) -> Item:
        """The file that it is a part of. Its parts share one reading of it, for its key."""
        if self.part.is_whole:
            return self
        whole = Item(self.content, bands=self.bands, ranges=self.ranges)
        if self.is_in_memory and not (self.snapshot or isinstance(self.content, bytes)):
            return cast(Item, vars(self).setdefault("whole", whole))  # Its owner may change it.

        def read() -> Item:
            fetched = whole.fetched()
            return fetched.keyed(fetched.key)

        shown = self.bands, self.ranges and str(self.ranges.by_kind)
        version = self.snapshot if self.is_in_memory else version_of(self.content)
        return _WHOLES.get((whole.id, version, shown), read)

    def as_it_is_now(self) -> Item:
        """For cutting into many parts."""
        return replace(self, snapshot=secrets.token_hex(8)) if self.is_in_memory else self

    @property
    def scene(self) -> str:
        """Equal for copies, and for a file's boxes, frames or questions. No split parts them."""
        image = self.image or self
        return image.key if self.part.kind in (Kind.IMAGE, Kind.TILE) else image.digest

    @property
    def group(self) -> str | None:
        """What a split must keep together, such as a patient."""
        name = self.columns.get("group", "")
        return None if name.lower() in _NO_GROUP else name

    @property
    def id(self) -> ItemId:
        """Which item this is, however its path was spelt. The content is not read."""
        content = self.content
        if isinstance(content, Member):
            file = ItemId(ItemId.of_file(content.container).origin, (content.name,))
        elif is_path(content):
            file = ItemId.of_file(content)
        else:
            file = ItemId("" if content is None else f"<object {id(content)}>")
        return file._replace(part=self.part).asked(self.question)

    @property
    def key(self) -> str:
        """A hash of the content and of how it is shown. Raises `UnreadableImage`."""
        # In Python 3.11, cached_property lets only one thread hash at a time.
        key: str = vars(self).get("key") or vars(self).setdefault("key", self._hash())
        return key

    @property
    def digest(self) -> str:
        """A hash of the whole file and any question, however shown. Raises `UnreadableImage`."""
        digest: str = vars(self).get("digest") or vars(self).setdefault("digest", self._digest())
        return digest

    @property
    def known_key(self) -> str | None:
        """Its key, if that takes no reading."""
        return vars(self).get("key")

    @property
    def known_digest(self) -> str:
        """The digest if it has been worked out, and else blank."""
        return cast(str, vars(self).get("digest", ""))

    @property
    def is_hashed(self) -> bool:
        return "key" in vars(self) and "digest" in vars(self)

    @property
    def showing(self) -> str:
        """All that its key depends on but its file's bytes. Stores remember keys by this.

        So a change to how a key is worked out must change this too.
        """
        part = None if self.part.is_whole else (_PARTS_VERSION, self.part)
        return repr((self.bands, self.ranges and self.ranges.by_kind, part, self.question))

    @property
    def is_far(self) -> bool:
        """Whether each reading of it is a download, or an unpacking."""
        return isinstance(self.content, Member) or is_remote(self.content)

    def keyed(self, key: str, digest: str | None = None) -> Self:
        """Spare the file another reading, for a key that is already known."""
        vars(self)["key"] = key
        if digest:
            vars(self)["digest"] = digest
        return self

    @contextmanager
    def open_unchanged(self) -> Iterator[BinaryIO]:
        """As `open`, but afterwards raises `UnreadableImage` if those were not the key's bytes.

        Otherwise a file that is overwritten in mid-run would have its new picture's answer stored
        under its old content, for good.
        """
        key, is_whole = vars(self).get("key"), self.part.is_whole and not self.question
        with self.whole.open() as file:
            yield file
            file.seek(0)
            # A slide is not hashed again for each of its tiles.
            now = key and (self._key_of(file, _file_digest(file)) if is_whole else self._hash())
            if now != key:
                raise UnreadableImage(CHANGED)

    def open(self) -> BinaryIO:
        """The image file, of an item that has one. Raises `UnreadableImage`."""
        content = self.content
        with _as_unreadable():
            if isinstance(content, Path):
                return open_local(content)
            if isinstance(content, Member):
                return io.BytesIO(content.read())
            return io.BytesIO(download(content) if is_remote(content) else cast(bytes, content))

    def fetched(self) -> Item:
        """The same content, which can now be hashed and decoded without another download."""
        return self.in_memory() if self.is_far and self.part.is_whole else self

    def in_memory(self) -> Item:
        """The same content and columns, no longer tied to a file. Raises `UnreadableImage`."""
        if not self.path:
            return self
        with self.open() as file, _as_unreadable():
            held = replace(self, content=file.read())
        if not self.is_hashed:
            self.keyed(self.known_key or held.key, self.known_digest or held.digest)
        return held.keyed(self.key)

    def weight(self) -> int:
        """Roughly how large the content is, to compare with others of its kind. 0 if unreadable."""
        content = self.content
        if self.part.region:
            return self.part.region.area
        try:
            if is_path(content):
                with as_os_errors(content):
                    return content.stat().st_size
            if isinstance(content, Member | bytes):
                return len(content.read() if isinstance(content, Member) else content)
        except OSError:
            return 0
        if content is None:
            return len(self.name)
        image = cast("Image", content)
        return image.width * image.height

    def _digest(self) -> str:
        content = self.content
        if self.question:
            return self.question.key_with(self.image.digest if self.image else None)
        if not self.part.is_whole:
            return self.whole.digest
        with _as_unreadable():
            if is_path(content) or isinstance(content, Member | bytes):
                with self.open() as file:
                    return _file_digest(file)
            image = cast("Image", content)
            pixels = hashlib.sha256(image.tobytes()).hexdigest()
            return fingerprint(image.mode, image.size, image.getpalette(), pixels)

    def _hash(self) -> str:
        if self.question:
            return self.question.key_with(self.image.key if self.image else None)
        if not (part := self.part).is_whole:
            whole = self.whole.key
            if part.fault or part.kind is Kind.NO_BOX:
                raise UnreadableImage(part.fault or NO_BOX)
            return fingerprint(
                whole, _PARTS_VERSION, part.region, part.time, part.kind is Kind.TILE
            )
        if self.is_in_memory and not isinstance(self.content, bytes):
            return self._key_of(cast("Image", self.content), self.digest)
        with self.open() as file, _as_unreadable():
            return self._key_of(file, vars(self).setdefault("digest", _file_digest(file)))

    def _key_of(self, image: BinaryIO | Image, digest: str) -> str:
        """Stored features and answers depend on this. A plain picture's key is its digest."""
        is_file = isinstance(image, io.IOBase)
        key = digest
        if is_file and _is_unusual(cast(BinaryIO, image)):
            key = fingerprint(key, "reread")
        key = with_bands(key, self.bands)
        if self.ranges and self.ranges.apply_to(image):
            key = fingerprint(key, "ranges", self.ranges.by_kind)
        return key


CHANGED = "it changed while this run was reading it; run again"
ALL_BLANK = "all its tiles are blank"
NO_BOX = "it has no box"
NO_ANIMAL = "the detector took it for a person or a vehicle"
_WHOLES = Recent[Item](256, 2**28, lambda one: one.weight() if one.is_in_memory else 0)


def version_of(content: object) -> Hashable:
    """Changes when a local file does. To ask a server for every part would cost too much."""
    file = content.container if isinstance(content, Member) else content
    if isinstance(file, Path):
        with suppress(OSError), as_os_errors(file):
            status = file.stat()
            return status.st_mtime_ns, status.st_size, status.st_ctime_ns
    return time.monotonic() // _SECONDS_TO_TRUST_A_SERVER


def with_bands(key: str, bands: tuple[int, ...] | None) -> str:
    return fingerprint(key, "bands", bands) if bands else key


def key_or_fault(item: Item) -> str | UnreadableImage:
    try:
        return item.key
    except UnreadableImage as error:
        return error


def _file_digest(file: BinaryIO) -> str:
    return hashlib.file_digest(cast(io.BytesIO, file), "sha256").hexdigest()


def _is_unusual(file: BinaryIO) -> bool:
    """Whether it is a JPEG 2000 of 2 or 4 bands, or a TIFF of anything but one 8-bit picture.

    Readers differ on those, so what is stored under the bare digest may be of another picture.
    """
    file.seek(0)
    head = file.read(512)
    if not head.startswith(_TIFF) or head[128:132] == b"DICM":
        return bool(_JP2_OF_BANDS.match(head))
    from tifffile import PHOTOMETRIC, TiffFile  # Most runs meet no TIFF.

    most_bands = {PHOTOMETRIC.RGB: 4, PHOTOMETRIC.SEPARATED: 4, PHOTOMETRIC.YCBCR: 3}
    file.seek(0)
    try:
        with quietly(), TiffFile(file, is_mmstack=False) as tiff:
            page, listed = tiff.pages.first, (tiff.imagej_metadata or {}).get("images", 1)
            return bool(
                max(len(tiff.pages), listed) > 1
                or page.subifds
                or page.is_dng
                or page.dtype not in ("uint8", "bool")
                or page.samplesperpixel > most_bands.get(PHOTOMETRIC(page.photometric), 1)
            )
    except Exception:  # Decoding will say what is wrong with it.
        return True


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def fingerprint(*values: object) -> str:
    """A stable hash of JSON-like values. Stored keys depend on it: never change it."""
    return hashlib.sha256(_AS_JSON(values).encode()).hexdigest()
