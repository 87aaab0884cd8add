"""A folder or an archive, whose labels are its folders' names or are in files among its images."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import chain, islice
from pathlib import Path

from manyshot.core.class_tree import depth_of
from manyshot.core.errors import InputError, ManyshotError
from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.parts import WHOLE, Kind, Part
from manyshot.core.paths import AnyPath, is_path
from manyshot.inputs.class_names import fold, listed_classes
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.layouts.box_folders import BoxFolder, is_own_file, survey
from manyshot.inputs.layouts.class_folders import (
    Filed,
    class_folders,
    deepest,
    file_name,
    listed_level,
)
from manyshot.inputs.layouts.keywords import XMP, keywords_in
from manyshot.inputs.layouts.label_files import MOST_MISSES, SIDECAR_SUFFIXES, LabelFiles
from manyshot.inputs.layouts.tabular import TableFile
from manyshot.inputs.listing import (
    LABEL_SUFFIXES,
    Manifest,
    find_files,
    find_images,
    is_image,
    visible_entries,
)
from manyshot.inputs.plausibility import masks_among, plausible
from manyshot.inputs.tables.doubts import Doubt, NoLabels, Way, logger, on_trial
from manyshot.inputs.tables.headers import ROWS_TO_SEARCH, is_output
from manyshot.inputs.tables.reading import stream_table
from manyshot.inputs.tables.vocabulary import can_stand_alone
from manyshot.inputs.tree import content_at, folder_name, is_file, is_folder
from manyshot.inputs.trial_reads import Reader, finds_images, readings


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
        files = LabelFiles(root, [paths[one.item] for one in images], others, self._read_file)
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
            LabelledRow(item, (name,), str(root), manifest.source_of(root.name, file_name(item)))
            for item, _ in images
        ]
        return LabelledSet(str(root), rows, [name], origin="its own name")

    def _is_one_class(self, root: AnyPath, images: Sequence[Filed], settings: ReadSettings) -> bool:
        """A folder of examples is, if its name is a class's and nothing else labels its images."""
        if settings.is_truth or settings.folder_level or not images:
            return False
        if fold(name := folder_name(root)) in listed_classes(settings.classes):
            return not listed_level(images, 1, settings)
        if deepest(images) or not can_stand_alone(name):
            return False
        ways = (way for way in ways_nearby(root)[:MOST_MISSES] if not _is_an_output(way.source))
        found = (one for way in ways for one in readings(self._read_file, root, settings, way))
        return not any(len(one.found.classes) > 1 for one in found)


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


def _any_boxes(root: AnyPath) -> BoxFolder | None:
    """Wherever in the folder its sidecars are, or beside it."""
    files = (file for file in find_files(root) if file.suffix.lower() in SIDECAR_SUFFIXES)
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
