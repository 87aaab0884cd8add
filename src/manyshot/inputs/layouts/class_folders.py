"""Classes from the names of folders, and the choice of the level that has them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from manyshot.core.class_tree import SEPARATOR
from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import ALL_LEVELS, ReadSettings
from manyshot.core.paths import AnyPath
from manyshot.core.task import HUMAN
from manyshot.core.wording import abridged, counted
from manyshot.inputs.class_names import fold, listed_classes
from manyshot.inputs.labelled import LabelledRow, LabelledSet, joined_splits
from manyshot.inputs.listing import MANIFEST, Manifest, visible_entries
from manyshot.inputs.plausibility import without_a_label
from manyshot.inputs.tables.doubts import Doubt, NoLabels, logger, ways_with
from manyshot.inputs.tables.vocabulary import kind_of, only_files, placeholders_among


class Filed(NamedTuple):
    item: Item
    folders: Sequence[str]
    """Their names on the way to it, from level 1."""


def class_folders(
    root: AnyPath, images: Sequence[Filed], settings: ReadSettings, level: int = 1
) -> LabelledSet:
    """Of images that share their folders above `level`. It goes on past splits and wrappers."""
    counts = Counter(one.folders[level - 1] for one in images if len(one.folders) >= level)
    unlabelled = without_a_label(counts, str(root), settings)
    images = [one for one in images if unlabelled.isdisjoint(one.folders[level - 1 : level])]
    listed = None if settings.wants_a_tree else listed_level(images, level, settings)
    chosen = settings.folder_level or listed
    if chosen != level:
        names = _names_at(images, level)
        splits = [name for name in names if kind_of(name)]
        # Among the names of other classes, a lone `train` is a vehicle.
        are_splits = splits == names or len({*map(kind_of, splits)}) > 1
        if are_splits and (found := _of_splits(root, images, settings, level)):
            return found
        if len(names) == 1 and _only_wraps(images, level, bool(chosen), settings):
            return class_folders(root, images, settings, level + 1)
    if settings.wants_a_tree:
        chosen = level
    return _at_level(root, images, chosen or _unrivalled(root, images, level), settings)


def _of_splits(
    root: AnyPath, images: Sequence[Filed], settings: ReadSettings, level: int
) -> LabelledSet | None:
    parts = []
    for name in _names_at(images, level):
        inside = [one for one in images if name in one.folders[level - 1 : level]]
        below = _names_at(inside, level + 1)
        # A contest's test images have no labels.
        has_classes = not all(map(only_files, below)) or _names_at(inside, level + 2)
        is_read = kind_of(name) and has_classes
        found = class_folders(root, inside, settings, level + 1) if is_read else LabelledSet("")
        parts.append((name, found))
    if not any(found.rows for _, found in parts):
        return None
    return joined_splits(str(root), parts, settings.is_truth)


def _only_wraps(
    images: Sequence[Filed], level: int, is_deeper: bool, settings: ReadSettings
) -> bool:
    """Whether the one folder at a level just holds the dataset, or may be the one class."""
    forks = (at for at in range(level + 1, deepest(images) + 1) if len(_names_at(images, at)) > 1)
    if (fork := next(forks, None)) is None:
        return False
    has_loose_images = any(level <= len(one.folders) < fork for one in images)
    has_splits = any(
        kind_of(name) for at in range(level, fork + 1) for name in _names_at(images, at)
    )
    return is_deeper or has_splits or not (has_loose_images or settings.one_class_will_do)


def _at_level(
    root: AnyPath, images: Sequence[Filed], level: int, settings: ReadSettings
) -> LabelledSet:
    manifest_of, rows = cache(Manifest), []
    filed = [one for one in images if len(one.folders) >= level]
    below = {name for _, folders in filed for name in folders[level:]}
    unsorted = set() if settings.classes else placeholders_among(below)
    for item, folders in filed:
        inner = folders[level:] if settings.wants_a_tree else ()
        steps = [*folders[:level], *takewhile(lambda name: name not in unsorted, inner)]
        name = SEPARATOR.join(step.strip() for step in steps[level - 1 :])
        # An export's manifest is at the top of its tree, whichever level is read.
        manifests = ((manifest_of(root.joinpath(*folders[:n])), n) for n in range(level))
        said = (m.source_of("/".join(folders[n:]), file_name(item)) for m, n in manifests if m)
        rows.append(LabelledRow(item, (name,), str(root.joinpath(*steps)), next(said, HUMAN)))
    if not rows:
        raise NoLabels(
            f"{root} has no images in folders at level {level}."
            if settings.folder_level
            else f"{root} has images but no class folders, such as {root / 'cat'}.",
            otherwise=""
            if settings.is_truth or settings.folder_level
            else "If they are all of one class, name the folder after it, such as good.",
        )
    loose = len(images) - len(rows)
    if settings.is_truth and not settings.is_for_predictions:
        rows = _by_people(root, rows)
    if loose:
        logger.warning("Left out %d images that lie in %s outside any class folder.", loose, root)
    _say_if_empty(root, images, level)
    if below and not settings.class_level:
        logger.info("%s has deeper folders; --class-level all reads them as a tree.", root)
    levels = "from level" if settings.wants_a_tree else "at level"
    found = LabelledSet(str(root), rows, origin=f"the names of its folders {levels} {level}")
    found.declared, found.level, found.is_guessed = found.classes, level, True
    found.is_chosen, found.loose = bool(settings.folder_level), loose
    found.alternatives = ways_with("class_level", range(level + 1, deepest(images) + 1))
    return found


def file_name(item: Item) -> str:
    return item.path.name if item.path else ""


def _by_people(root: AnyPath, rows: list[LabelledRow]) -> list[LabelledRow]:
    """A model would be scored against itself on the labels that it gave an export."""
    theirs = [row for row in rows if row.source == HUMAN]
    way_on = f"If a person has checked them all, delete the hidden file {MANIFEST} there."
    if not theirs:
        raise InputError(f"{root} was sorted by a model, so it is no truth. {way_on}")
    if left_out := len(rows) - len(theirs):
        images = counted(left_out, "image")
        logger.warning("Left out %s of %s that a model sorted. %s", images, root, way_on)
    return theirs


def _say_if_empty(root: AnyPath, images: Sequence[Filed], level: int) -> None:
    above = next(folders[: level - 1] for _, folders in images if len(folders) >= level)
    inner = {path.name for path, is_inner in visible_entries(root.joinpath(*above)) if is_inner}
    for name in sorted(inner - {*_names_at(images, level)}):
        folder = root.joinpath(*above, name)
        if not any(visible_entries(folder)):
            logger.warning("%s is empty, so it is a class only if --classes lists it.", folder)
            return


def listed_level(images: Sequence[Filed], first: int, settings: ReadSettings) -> int | None:
    """The one whose folders have most of the names in `--classes`."""
    listed, levels = listed_classes(settings.classes), range(first, deepest(images) + 1)
    shared = {at: len(listed & {*map(fold, _names_at(images, at))}) for at in levels if listed}
    return max(shared, key=shared.__getitem__) if any(shared.values()) else None


def _unrivalled(root: AnyPath, images: Sequence[Filed], first: int) -> int:
    """Raises a `Doubt` if a deeper level fits as well as the first."""
    deeper = range(first + 1, deepest(images) + 1)
    rival = next((level for level in deeper if _recurs(images, first, level)), None)
    # With folders of its own, `train` may be a split as well as a vehicle.
    in_a_split = [one for one in images if any(map(kind_of, one.folders[first - 1 : first]))]
    if not rival and len(_names_at(in_a_split, first + 1)) > 1:
        rival = first + 1
    if rival:
        raise Doubt(
            f"The classes in {root} could be {abridged(_names_at(images, first))} "
            f"or {abridged(_names_at(images, rival))}.",
            ways_with("class_level", [first, rival, ALL_LEVELS]),
            otherwise="List the classes in --classes.",
        )
    return first


def _recurs(images: Sequence[Filed], first: int, level: int) -> bool:
    """Whether most images are in folders of that level, whose names recur as species' would."""
    deep = [folders for _, folders in images if len(folders) >= level]
    above = defaultdict(set)
    for folders in deep:
        above[fold(folders[level - 1])].add(folders[first - 1])
    if len(deep) <= len(images) / 2 or len(above) < 2 or all(map(kind_of, above)):
        return False
    # Beside plain words, names such as 2023 or batch2 are ways to file a class's images.
    if all(map(_has_digit, above)) and not all(map(_has_digit, _names_at(images, first))):
        return False
    return any(len(parents) > 1 for parents in above.values())


def _names_at(images: Sequence[Filed], level: int) -> list[str]:
    return list(dict.fromkeys(folders[level - 1] for _, folders in images if len(folders) >= level))


def deepest(images: Sequence[Filed]) -> int:
    return max((len(folders) for _, folders in images), default=0)


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))
