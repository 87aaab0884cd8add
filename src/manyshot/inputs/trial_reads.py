"""Trial reads, so that a message suggests only a flag or a file that works."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import Any, NamedTuple

from manyshot.core.errors import ManyshotError
from manyshot.core.options import ReadSettings
from manyshot.core.wording import flag
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.plausibility import plausible
from manyshot.inputs.tables.doubts import Doubt, Way, on_trial
from manyshot.inputs.tables.headers import ROWS_TO_SEARCH
from manyshot.inputs.tree import is_file

Reader = Callable[[Any, ReadSettings], LabelledSet]

_MOST_TRIED = 12
_MOST_SUGGESTED = 4
_CLASSES_TO_SHOW = 4
_SWITCHES = {True: "--multi-label", False: "--single-label"}


class Reading(NamedTuple):
    way: Way
    found: LabelledSet
    is_chosen: bool
    """Whether the user's own flags named its place."""


def readings(read: Reader, source: Any, settings: ReadSettings, way: Way) -> Iterator[Reading]:
    """The plausible labels that a way gives, if need be with one more flag. Nothing is logged."""
    further = [way]
    for tried in further:
        try:
            with on_trial():
                flagged = replace(settings, **tried.options)
                found = read(tried.source or source, flagged)
                found = found.about(way.about) if way.about else found
                is_chosen = found.is_chosen and not tried.options
                found = plausible(replace(found, is_chosen=False), flagged)
        except Doubt as doubt:
            flags = (one.options for one in doubt.ways[:_MOST_TRIED] if not one.source)
            if tried is way:
                new = (more for more in flags if more.keys().isdisjoint(way.options))
                further += (replace(way, options={**way.options, **more}) for more in new)
        except ManyshotError:
            continue
        else:
            if found.classes and (not way.about or finds_images(found)):
                yield Reading(tried, found, is_chosen)


@contextmanager
def with_advice(read: Reader, source: Any, settings: ReadSettings) -> Iterator[None]:
    """Adds to a `Doubt` about a source those of its ways that work, with what each gives."""
    try:
        yield
    except Doubt as doubt:
        advice = dict[str, None]()
        for way, found, _ in _working(doubt, read, source, settings):
            advice[f"{_spelt(way, settings)}{_outcome(found)}"] = None
            if len(advice) == _MOST_SUGGESTED:
                break
        ending = f"You can {', or '.join(advice)}." if advice else doubt.otherwise
        doubt.args = (f"{doubt} {ending}".strip(),)
        raise


def _working(doubt: Doubt, read: Reader, source: Any, settings: ReadSettings) -> Iterator[Reading]:
    for way in doubt.ways[:_MOST_TRIED]:
        for reading in readings(read, source, settings, way):
            is_about_images = reading.way.options.keys() & {"image_column", "image_root"}
            has_enough = len(reading.found.classes) > 1 or settings.one_class_will_do
            if has_enough and (not is_about_images or finds_images(reading.found)):
                yield reading


def finds_images(found: LabelledSet) -> bool:
    """A URL is taken on trust, since the user has not asked for it to be fetched."""
    paths = (row.item.path for row in found.rows[:ROWS_TO_SEARCH])
    return any(not isinstance(path, Path) or is_file(path) for path in paths)


def _spelt(way: Way, settings: ReadSettings) -> str:
    def spelt(option: str, value: Any) -> str:
        if option == "multi_label":
            return _SWITCHES[value]
        name = settings.label_flag if option == "label_column" else flag(option)
        return f"{name} {quote(str(value))}"

    flags = " ".join(spelt(*option) for option in way.options.items())
    if not way.source:
        return f"pass {flags}"
    return f"give {quote(str(way.source))}{flags and f' with {flags}'}"


def _outcome(found: LabelledSet) -> str:
    shown = [name[:40] for name in found.classes[:_CLASSES_TO_SHOW] if name]
    if more := len(found.classes[_CLASSES_TO_SHOW:]):
        shown.append(f"and {more:,} more")
    return f" ({', '.join(shown)})" if shown else ""
