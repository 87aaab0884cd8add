"""A folder or an archive, whose labels are its folders' names or are in files among its images."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from manyshot.core.class_tree import SEPARATOR, depth_of
from manyshot.core.errors import InputError, ManyshotError
from manyshot.core.items import Item
from manyshot.core.options import ALL_LEVELS, ReadSettings
from manyshot.core.parts import WHOLE, Kind, Part
from manyshot.core.paths import AnyPath, is_path
from manyshot.core.task import HUMAN
from manyshot.core.wording import abridged, counted
from manyshot.inputs.class_names import fold, listed_classes, loosely
from manyshot.inputs.labelled import LabelledRow, LabelledSet, joined_splits
from manyshot.inputs.layouts.box_folders import BoxFolder, is_own_file, survey
from manyshot.inputs.layouts.exports import JsonFile
from manyshot.inputs.layouts.keywords import XMP, keywords_in
from manyshot.inputs.layouts.tabular import TableFile, labelled_rows
from manyshot.inputs.listing import (
    LABEL_SUFFIXES,
    MANIFEST,
    Manifest,
    find_files,
    find_images,
    is_image,
    visible_entries,
)
from manyshot.inputs.plausibility import masks_among, plausible, without_a_label
from manyshot.inputs.tables.doubts import Doubt, NoLabels, Way, logger, on_trial, ways_with
from manyshot.inputs.tables.headers import ROWS_TO_SEARCH, is_output, squash
from manyshot.inputs.tables.reading import stream_records, stream_table, whole
from manyshot.inputs.tables.vocabulary import (
    can_stand_alone,
    heads_labels,
    kind_of,
    only_files,
    placeholders_among,
    split_in,
)
from manyshot.inputs.tree import content_at, folder_name, is_file, is_folder
from manyshot.inputs.trial_reads import Reader, Reading, finds_images, readings

# What Hugging Face, Roboflow, FiftyOne, CVAT and Camtrap DP call a folder's own file of labels.
_OWN_FILES = (
    "metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv", "labels.json",
    "annotations.xml", "datapackage.json",
)  # fmt: skip
_SIDECAR_SUFFIXES = (".json", ".xml", ".txt")
_MOST_MISSES = 20
"""After so many files in a row that label nothing, the rest are not tried."""


class Filed(NamedTuple):
    item: Item
    folders: Sequence[str]
    """Their names on the way to it, from level 1."""


class Folder:
    """Searched recursively, on this machine or at a URL."""

    def __init__(
        self, read_file: Reader, list_file: Callable[[AnyPath, ReadSettings], Iterator[Item]]
    ) -> None:
        self._read_file, self._list_file = read_file, list_file

    def accepts(self, source: object) -> bool:
        return is_path(source) and is_folder(source)

    def items(self, folder: AnyPath, settings: ReadSettings) -> Iterator[Item]:
        images = map(Item, map(content_at, find_images(folder)))
        if settings.boxes is False:
            return images
        files = list(survey(folder))
        if own := [file for file in filter(is_own_file, files) if self._adds_to(file, settings)]:
            return self._with_unlisted(folder, own, settings)
        dataset = BoxFolder.among(folder, files) or (settings.boxes and _any_boxes(folder))
        return (dataset and dataset.items(settings)) or images

    def labelled(self, root: AnyPath, settings: ReadSettings) -> LabelledSet:
        if settings.label_column == XMP and (found := keywords_in(root)).rows:
            return found
        if settings.folder_level:
            return self._by_files_or_folders(root, None, settings)
        dataset = BoxFolder.among(root, survey(root))
        if settings.boxes:
            dataset = dataset or _any_boxes(root)
        if dataset and (settings.boxes or len(dataset.places) > 1):
            return dataset.labelled(settings)
        try:
            return self._by_files_or_folders(root, dataset, settings)
        except NoLabels:
            if dataset := BoxFolder.beside(root):
                return dataset.labelled(settings)
            if (found := keywords_in(root)).rows:
                return found
            raise

    def _adds_to(self, file: AnyPath, settings: ReadSettings) -> bool:
        """Whether a folder's own file gives its images boxes, or is a package with their data."""
        try:
            with on_trial():
                first = list(islice(self._list_file(file, settings), ROWS_TO_SEARCH))
        except InputError as error:
            if not isinstance(error, Doubt):
                logger.warning("Passed over %s. %s", file.name, error)
            return False
        are_found = finds_images(LabelledSet("", [LabelledRow(item, (), "") for item in first]))
        return are_found and (first[0].part.is_boxed or "mediaID" in first[0].columns)

    def _with_unlisted(
        self, folder: AnyPath, files: list[AnyPath], settings: ReadSettings
    ) -> Iterator[Item]:
        """The first file to list an image speaks for it. An image that none lists keeps a row."""
        speakers, unlisted = dict[tuple[object, ...], AnyPath](), WHOLE
        for file in files:
            for item in self._list_file(file, settings):
                if speakers.setdefault(item.id[:2], file) is file:
                    unlisted = Part(Kind.NO_BOX) if item.part.is_boxed else unlisted
                    yield item
        images = (Item(content_at(f), part=unlisted) for f in find_files(folder) if is_image(f))
        yield from (item for item in images if item.id[:2] not in speakers)

    def _by_files_or_folders(
        self, root: AnyPath, dataset: BoxFolder | None, settings: ReadSettings
    ) -> LabelledSet:
        """Labels of whole images come first, but a `dataset` of boxes has no class folders."""
        others = list[AnyPath]()
        with on_trial() if dataset else nullcontext():  # Its other files are not passed over.
            paths = {Item(content_at(path)): path for path in find_images(root, others)}
        masks = masks_among(list(paths), str(root), settings)
        depth = len(root.parts)
        images = [Filed(item, p.parts[depth:-1]) for item, p in paths.items() if item not in masks]
        files = _LabelFiles(root, [paths[one.item] for one in images], others, self._read_file)
        if settings.folder_level or not (files.sources or files.sidecars):
            return self._by_folders(root, images, settings)
        folders, could_be_classes = (
            (None, False) if dataset else _plausible_folders(root, images, settings)
        )
        is_tree = settings.wants_a_tree and folders and depth_of(folders.declared) > 1
        if is_tree and not settings.label_column:
            return self._by_folders(root, images, settings)
        if found := files.labelled(None if settings.boxes else folders, bool(dataset), settings):
            return found
        boxes = dataset or BoxFolder.among(root, files.sidecars)
        if not could_be_classes:
            if boxes:
                return boxes.labelled(settings)
            files.raise_any_fault(settings)
        elif boxes:
            logger.info("Passed over the boxes in %s; --boxes reads them.", root)
        return self._by_folders(root, images, settings)

    def _by_folders(
        self, root: AnyPath, images: Sequence[Filed], settings: ReadSettings
    ) -> LabelledSet:
        if not self._is_one_class(root, images, settings):
            return class_folders(root, images, settings)
        name, manifest = folder_name(root), Manifest(root.parent)
        rows = [
            LabelledRow(item, (name,), str(root), manifest.source_of(root.name, _file_name(item)))
            for item, _ in images
        ]
        return LabelledSet(str(root), rows, [name], origin="its own name")

    def _is_one_class(self, root: AnyPath, images: Sequence[Filed], settings: ReadSettings) -> bool:
        """A folder of examples is, if its name is a class's and nothing else labels its images."""
        if settings.is_truth or settings.folder_level or not images:
            return False
        if fold(name := folder_name(root)) in listed_classes(settings.classes):
            return not _listed_level(images, 1, settings)
        if _depth(images) or not can_stand_alone(name):
            return False
        ways = (way for way in ways_nearby(root)[:_MOST_MISSES] if not _is_an_output(way.source))
        found = (one for way in ways for one in readings(self._read_file, root, settings, way))
        return not any(len(one.found.classes) > 1 for one in found)


def class_folders(
    root: AnyPath, images: Sequence[Filed], settings: ReadSettings, level: int = 1
) -> LabelledSet:
    """Of images that share their folders above `level`. It goes on past splits and wrappers."""
    counts = Counter(one.folders[level - 1] for one in images if len(one.folders) >= level)
    unlabelled = without_a_label(counts, str(root), settings)
    images = [one for one in images if unlabelled.isdisjoint(one.folders[level - 1 : level])]
    listed = None if settings.wants_a_tree else _listed_level(images, level, settings)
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


def ways_nearby(source: AnyPath) -> list[Way]:
    """The tables in or beside a source, and the folder above those that hold a table's images."""
    holders = set[Path]()
    if not is_folder(source):
        with suppress(ManyshotError), on_trial():
            paths = (item.path for item in TableFile().items(source, ReadSettings()))
            holders = {path.parent for path in paths if isinstance(path, Path) and is_file(path)}
    about = source if is_folder(source) else source.parent
    with suppress(ValueError):  # There may be none, or none in common.
        about = Path(os.path.commonpath(list(holders)))
    are_siblings = len(holders) > 1 and all(folder.parent == about for folder in holders)
    ways = [Way(source=about)] if are_siblings else []
    with suppress(ManyshotError):
        places = [source, source.parent] if is_folder(source) else [source.parent]
        for file, is_inner in chain.from_iterable(map(visible_entries, dict.fromkeys(places))):
            if not is_inner and file != source and file.suffix.lower() in LABEL_SUFFIXES:
                ways.append(Way(source=file, about=about))
    return ways


def _is_an_output(file: AnyPath | None) -> bool:
    """By its headings alone, since it may have millions of rows."""
    with suppress(ManyshotError), on_trial():
        return bool(file and is_output(stream_table(file, ReadSettings())[0].written))
    return False


class _LabelFiles:
    """The files in a folder that may label its images.

    The JSON files that lie beside the images, one for each, count as one table. The folder
    itself is the source that stands for them.
    """

    def __init__(
        self, root: AnyPath, images: list[AnyPath], others: list[AnyPath], read_file: Reader
    ) -> None:
        self._root, self._read_file = root, read_file
        self.sidecars = _sidecars(images, others)
        tables = sorted((f for f in others if f not in self.sidecars), key=lambda f: len(f.parts))
        own = [file for file in tables if file.name.lower() in _OWN_FILES]
        self._own = [file for file in own if len(file.parts) == len(own[0].parts)]
        has_json = any(file.suffix.lower() == ".json" for file in self.sidecars)
        self.sources = self._own or ([root] if has_json else []) + tables

    def labelled(
        self, folders: LabelledSet | None, has_boxes: bool, settings: ReadSettings
    ) -> LabelledSet | None:
        """None if they have no labels, or none but those of the class `folders`."""
        # Beside class folders, any other table must say that it has labels.
        settings = replace(settings, only_if_headed=bool(folders and not self._own))
        said = dict(self._tried(settings))
        if has_boxes or (folders and not self._own):  # Such files often repeat the sidecars.
            said = {f: r for f, r in said.items() if not r[0].found.rows[0].item.part.is_boxed}
        is_chosen = any(r[0].is_chosen for r in said.values())
        if folders and not is_chosen and not self._outrank(folders, said):
            self._require_agreement(folders, said)
            return None
        if not said or not (self._own or is_chosen or any(map(_is_headed, said.values()))):
            return None  # A table that only may have labels is suggested instead.
        return self._joined(list(said), settings)

    def raise_any_fault(self, settings: ReadSettings) -> None:
        """A table that may hold the labels but cannot be read is the cause to name."""
        for file in self.sources[:_MOST_MISSES]:
            if file.suffix.lower() == ".txt":  # It is more often a licence.
                continue
            with on_trial():
                try:
                    found = self._read(file, settings)
                except Doubt:
                    if self._own:
                        raise
                    continue
                plausible(found.about(self._root), settings)

    def _tried(self, settings: ReadSettings) -> Iterator[tuple[AnyPath, list[Reading]]]:
        """Each file that labels some of the images, as it is or with a flag."""
        misses = 0
        for file in self.sources:
            # Only a folder's own file may lead to a server, as a Camtrap DP package's does.
            way = Way(source=file, about=None if self._own else self._root)
            found = [
                r
                for r in readings(self._read, file, settings, way)
                if not r.found.is_own and finds_images(r.found)
            ]
            if found:
                yield file, found
            misses = 0 if found else misses + 1
            if misses == _MOST_MISSES or (found and found[0].way.options):
                return

    def _read(self, file: AnyPath, settings: ReadSettings) -> LabelledSet:
        if file is not self._root:
            return self._read_file(file, settings)
        records = [
            {"image": "/".join(image.parts[len(file.parts) :]), **_labels_in(sidecar, settings)}
            for sidecar, image in self.sidecars.items()
            if sidecar.suffix.lower() == ".json"
        ]
        name = f"the JSON files in {file}"
        return labelled_rows(whole(*stream_records(name, records, settings, file)), settings)

    def _outrank(self, folders: LabelledSet, said: dict[AnyPath, list[Reading]]) -> bool:
        """A folder's own file does, unless it knows nothing of the class folders beside it."""
        if not (self._own and said):
            return False
        labels = {loosely(name) for found in said.values() for name in found[0].found.classes}
        is_beside = len(self._own[0].parts) >= len(self._root.parts) + folders.level
        is_beside &= len(folders.declared) > 1 or can_stand_alone(folders.declared[0])
        return not is_beside or not labels.isdisjoint(map(loosely, folders.declared))

    def _require_agreement(self, folders: LabelledSet, said: dict[AnyPath, list[Reading]]) -> None:
        for file, found in said.items():
            if not any(_agree(folders, reading.found) for reading in found):
                # With the flag, all such tables are read together.
                is_whole = file is not self._root and (len(said) == 1 and file.parent == self._root)
                ways = [
                    way if is_whole or not one.column else Way({"label_column": one.column})
                    for way, one, _ in found
                ]
                raise Doubt(
                    f"The folders in {self._root} give other labels than {found[0].found.name}.",
                    [*ways[:3], Way({"class_level": folders.level})],
                )

    def _joined(self, files: list[AnyPath], settings: ReadSettings) -> LabelledSet:
        """The parts of one dataset: a file in each of some folders, or one for each split."""
        folders, depth = {file.parent for file in files}, len(self._root.parts)
        parts = {file: self._read(file, settings) for file in files}
        for file in self.sources:  # One that failed its trial may be damaged, and then says so.
            is_alike = (len(file.parts), file.suffix) == (len(files[0].parts), files[0].suffix)
            if is_alike and file.parent not in folders:
                with suppress(NoLabels):
                    parts[file] = self._read(file, settings)
        splits = {file: split_in(file.parts[depth:]) for file in parts}
        places = {(file.parent, split) for file, split in splits.items()}
        uses = Counter(one for part in parts.values() for one in {r.item.id for r in part.rows})
        are_level = len({(len(file.parts), bool(split)) for file, split in splits.items()}) == 1
        if len(places) < len(parts) or not are_level or max(uses.values(), default=1) > 1:
            raise Doubt(
                f"{self._root} has several files of labels: {abridged(f.name for f in parts)}.",
                [Way(source=file) for file in parts if file is not self._root],
                otherwise="Give one of them.",
            )
        origin = (
            parts[files[0]].name if files[0] is self._root else abridged({f.name: 0 for f in parts})
        )
        found = joined_splits(
            str(self._root), [(splits[f], parts[f]) for f in parts], settings.is_truth
        )
        return replace(found, origin=f"{origin} ({found.origin})")


def _any_boxes(root: AnyPath) -> BoxFolder | None:
    """Wherever in the folder its sidecars are, or beside it."""
    files = (file for file in find_files(root) if file.suffix.lower() in _SIDECAR_SUFFIXES)
    return BoxFolder.among(root, islice(files, 1000)) or BoxFolder.beside(root)


def _plausible_folders(
    root: AnyPath, images: Sequence[Filed], settings: ReadSettings
) -> tuple[LabelledSet | None, bool]:
    """The class folders if they are beyond doubt, and whether any folders could be classes."""
    try:
        with on_trial():
            found = plausible(class_folders(root, images, settings), settings)
    except Doubt as doubt:
        return None, not isinstance(doubt, NoLabels)
    are_enough = len(found.declared) > 1 or settings.one_class_will_do
    return found if are_enough else None, are_enough


def _is_headed(found: list[Reading]) -> bool:
    return not found[0].found.is_guessed


def _agree(folders: LabelledSet, table: LabelledSet) -> bool:
    """Whether each image has the same class in both, if only by its number in one."""
    filed = {row.item.id: loosely(row.names[0]) for row in folders.rows}
    shared = [(folder, row) for row in table.rows if (folder := filed.get(row.item.id))]
    for column in filter(heads_labels, table.rows[0].item.columns):  # It may have several.
        if all(loosely(row.item.columns.get(column, "")) == folder for folder, row in shared):
            return True
    pairs = {(folder, loosely(name)) for folder, row in shared for name in row.names}
    is_one_to_one = all(len({*side}) == len(pairs) for side in zip(*pairs, strict=True))
    return is_one_to_one and all(a == b or a.isdecimal() != b.isdecimal() for a, b in pairs)


def _sidecars(images: list[AnyPath], others: list[AnyPath]) -> dict[AnyPath, AnyPath]:
    """The files that are named after an image, each with the one beside it, or else any."""
    files = [file for file in others if file.suffix.lower() in _SIDECAR_SUFFIXES]
    named = {
        (folder, name): image
        for image in (images if files else ())
        for folder in (image.parent, None)
        for name in (image.stem, image.name)
    }
    found = {f: named.get((f.parent, f.stem)) or named.get((None, f.stem)) for f in files}
    return {file: image for file, image in found.items() if image}


def _labels_in(sidecar: AnyPath, settings: ReadSettings) -> dict[str, Any]:
    """Its entries that are named as labels are, or else its flags."""
    content = JsonFile.read(sidecar).content
    if content is None:
        raise InputError(f"{sidecar} is not valid JSON; correct it or remove it.")
    entries = content.items() if isinstance(content, dict) else ()
    named = squash(settings.label_column or "")
    labels = {key: value for key, value in entries if heads_labels(key) or squash(key) == named}
    return labels or {key: value for key, value in entries if isinstance(value, bool)}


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
    forks = (at for at in range(level + 1, _depth(images) + 1) if len(_names_at(images, at)) > 1)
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
        said = (m.source_of("/".join(folders[n:]), _file_name(item)) for m, n in manifests if m)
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
    found.alternatives = ways_with("class_level", range(level + 1, _depth(images) + 1))
    return found


def _file_name(item: Item) -> str:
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


def _listed_level(images: Sequence[Filed], first: int, settings: ReadSettings) -> int | None:
    """The one whose folders have most of the names in `--classes`."""
    listed, levels = listed_classes(settings.classes), range(first, _depth(images) + 1)
    shared = {at: len(listed & {*map(fold, _names_at(images, at))}) for at in levels if listed}
    return max(shared, key=shared.__getitem__) if any(shared.values()) else None


def _unrivalled(root: AnyPath, images: Sequence[Filed], first: int) -> int:
    """Raises a `Doubt` if a deeper level fits as well as the first."""
    deeper = range(first + 1, _depth(images) + 1)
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


def _depth(images: Sequence[Filed]) -> int:
    return max((len(folders) for _, folders in images), default=0)


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))
