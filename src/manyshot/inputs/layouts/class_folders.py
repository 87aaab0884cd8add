"""Labels that are the names of folders, and the level of folders that they are at."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from manyshot.containers.tree import content_at
from manyshot.errors import InputError
from manyshot.inputs.classes import fold, listed_classes
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.listing import find_images, visible_entries
from manyshot.items import Item
from manyshot.paths import AnyPath
from manyshot.tables.settings import ReadSettings
from manyshot.tables.splits import kind_of
from manyshot.wording import abridged

logger = logging.getLogger(__name__)

_NOT_CLASSES = ("images", "imgs", "img", "jpegimages")

Ways = Sequence[Sequence[str]]
"""For each image, the names of the folders on the way to it."""


def class_folders(root: AnyPath, folder: AnyPath, settings: ReadSettings) -> LabelledSet:
    """Of `folder`, which is `root` or lies below it. Levels count from 1, just below `root`."""
    paths = list(find_images(folder))
    ways = [path.parts[len(root.parts) : -1] for path in paths]
    first = len(folder.parts) - len(root.parts) + 1
    level = settings.class_level or _level(root, ways, first, settings)
    found = LabelledSet(str(root), origin=f"the names of its folders at level {level}")
    for path, way in zip(paths, ways, strict=True):
        if len(way) >= level:
            place = str(root.joinpath(*way[:level]))
            found.rows.append(LabelledRow(Item(content_at(path)), (way[level - 1].strip(),), place))
    if not found.rows:
        raise NoClassFolders(
            f"{folder} has no images in folders at level {level}."
            if settings.class_level
            else f"{folder} has images but no class folders, such as {folder / 'cat'}."
        )
    found.declared = list(dict.fromkeys(row.names[0] for row in found.rows))
    filing = [name for name in found.declared if name.lower() in _NOT_CLASSES]
    if filing and not (settings.class_level or fold(filing[0]) in listed_classes(settings.classes)):
        raise NoClassFolders(
            f"{folder} has no class folders, unless {filing[0]!r} is one (--class-level {level})."
        )
    if loose := len(paths) - len(found.rows):
        logger.warning("Left out %d images that lie in %s outside any class folder.", loose, folder)
    inner = (entry for entry, is_folder in visible_entries(folder) if is_folder and level == first)
    if empty := [entry for entry in inner if entry.name.strip() not in found.declared]:
        logger.warning("%s has no images, so it is a class only if --classes lists it.", empty[0])
    return found


class NoClassFolders(InputError):
    """A folder's images have no labels."""


def _level(root: AnyPath, ways: Ways, first: int, settings: ReadSettings) -> int:
    """The first, unless `--classes` lists another's names, or another fits as well."""
    levels = range(first, max(map(len, ways)) + 1)
    names_at = partial(_names_at, ways)
    if listed := listed_classes(settings.classes):
        shared = {level: len(listed & {*map(fold, names_at(level))}) for level in levels}
        if any(shared.values()):
            return max(levels, key=shared.__getitem__)
    rival = next((level for level in levels[1:] if _recurs(ways, first, level)), None)
    # With folders of its own, `train` may be a split as well as a vehicle.
    if not rival and len(_names_at(_below_filing(ways, first), first + 1)) > 1:
        rival = first + 1
    if rival:
        raise InputError(
            f"The classes in {root} could be {abridged(names_at(first))} (--class-level {first}) "
            f"or {abridged(names_at(rival))} (--class-level {rival}); pass one of the two."
        )
    return first


def _names_at(ways: Ways, level: int) -> list[str]:
    return list(dict.fromkeys(way[level - 1] for way in ways if len(way) >= level))


def _below_filing(ways: Ways, level: int) -> Ways:
    """Those that go on below a split, or a folder such as `images`."""
    names = ((way, way[level - 1].lower()) for way in ways if len(way) > level)
    return [way for way, name in names if kind_of(name) or name in _NOT_CLASSES]


def _recurs(ways: Ways, first: int, level: int) -> bool:
    """Whether most images are in folders of that level, whose names recur as species' would."""
    deep = [way for way in ways if len(way) >= level]
    above = defaultdict(set)
    for way in deep:
        above[fold(way[level - 1])].add(way[first - 1])
    if len(deep) <= len(ways) / 2 or len(above) < 2 or all(map(kind_of, above)):
        return False
    # Beside plain words, names such as 2023 or batch2 are ways to file a class's images.
    if all(map(_has_digit, above)) and not all(map(_has_digit, _names_at(ways, first))):
        return False
    return any(len(parents) > 1 for parents in above.values())


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))
