"""The vocabulary that every layer shares."""

from __future__ import annotations

import hashlib
import json
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

from manyshot.errors import UnreadableImage
from manyshot.paths import AnyPath, download, is_path, is_remote

if TYPE_CHECKING:
    from PIL.Image import Image

HUMAN = "human"

Labels = tuple[str, ...]
"""One class name, or in a multi-label task any number of them, in the task's order."""


def fingerprint(*values: object) -> str:
    """A stable hash of JSON-like values. Stored keys depend on it: never change it."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Task:
    classes: tuple[str, ...]
    descriptions: Mapping[str, str] = field(default_factory=dict)
    instruction: str = ""
    multi_label: bool = False
    allow_unknown: bool = False


@dataclass(frozen=True)
class Question:
    """A multiple-choice question in text. Its label is the letter of a choice."""

    text: str
    choices: tuple[str, ...]

    @property
    def letters(self) -> tuple[str, ...]:
        return tuple(string.ascii_uppercase[: len(self.choices)])

    @property
    def key(self) -> str:
        return fingerprint(self.text, self.choices)


@dataclass(frozen=True, eq=False)
class Item:
    """Something to label, with the other columns of the table that listed it."""

    content: AnyPath | Image | Question
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def file(self) -> AnyPath | None:
        return self.content if is_path(self.content) else None

    @property
    def name(self) -> str:
        if self.file is not None:
            return str(self.file)
        if isinstance(self.content, Question):
            return self.content.text
        return f"<image {self.key[:12]}>"

    @property
    def group(self) -> str | None:
        """What a split must keep together, such as a patient."""
        return self.columns.get("group") or None

    @property
    def key(self) -> str:
        """A hash of the content, blind to the name. Raises `UnreadableImage`."""
        # In Python 3.11, cached_property lets only one thread hash at a time.
        key: str = vars(self).get("key") or vars(self).setdefault("key", self._hash())
        return key

    def _hash(self) -> str:
        content = self.content
        if isinstance(content, Question):
            return content.key
        if self.download() is not None:
            return self.key
        try:
            if isinstance(content, Path):
                with content.open("rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()
            image = cast("Image", content)
            pixels = hashlib.sha256(image.tobytes()).hexdigest()
        except (OSError, ValueError) as error:
            raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error
        return fingerprint(image.mode, image.size, image.getpalette(), pixels)

    def keyed(self, key: str) -> Self:
        """Spare the file another reading, for a key that is already known."""
        vars(self)["key"] = key
        return self

    def download(self) -> bytes | None:
        """A remote file's bytes, which also settle its key. Raises `UnreadableImage`."""
        if not is_remote(self.content):
            return None
        data = download(self.content)
        vars(self).setdefault("key", hashlib.sha256(data).hexdigest())
        return data


def key_or_fault(item: Item) -> str | UnreadableImage:
    try:
        return item.key
    except UnreadableImage as error:
        return error


@dataclass(frozen=True)
class Example:
    item: Item
    labels: Labels
    source: str = HUMAN


class Status(StrEnum):
    OK = "ok"
    UNKNOWN = "unknown"
    UNREADABLE = "unreadable"
    REFUSED = "refused"
    UNANSWERED = "unanswered"
    PENDING = "pending"

    @property
    def answered(self) -> bool:
        return self in (Status.OK, Status.UNKNOWN)

    @property
    def failed(self) -> bool:
        return not self.answered and self is not Status.PENDING


@dataclass(frozen=True, slots=True)
class Prediction:
    status: Status
    labels: Labels = ()
    confidence: float | None = None
    """The estimated chance, from 0 to 1, that the whole row is right."""
    calibrated: bool = False
    reason: str = ""
    """Why there is no answer."""
    source: str = ""
    """The model that answered, where it is not the run's own."""
    scores: Mapping[str, float] | None = None
    """The likeliest classes with their chances, best first, where a labeler was asked for them."""
