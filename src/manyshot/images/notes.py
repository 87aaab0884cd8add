"""Saying once in a run, and not for every image, which part of a kind of file is shown."""

import logging
from collections.abc import Mapping
from typing import Protocol

from manyshot.items import Item

logger = logging.getLogger(__name__)

Notes = Mapping[str, str]
"""From a note's template to its words for the first file that it fitted."""

_said: dict[str, str] = {}


class Say(Protocol):
    """Takes what follows a file's name in a sentence, as a template and its values."""

    def __call__(self, template: str, *values: object) -> None: ...


def say_about(item: Item, template: str, *values: object) -> None:
    if template not in _said:
        say_once({template: f"{item.name} {template % values}"})


def say_once(notes: Notes) -> None:
    for template, words in notes.items():
        if template not in _said and _said.setdefault(template, words) is words:
            logger.warning("%s", words)


def notes_so_far() -> Notes:
    """For a worker on another machine to hand back."""
    return dict(_said)


def forget_notes() -> None:
    """Begin another run."""
    _said.clear()
