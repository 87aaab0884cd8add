"""A folder or an archive: of images, of class folders, of splits, or with a file of labels."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from manyshot.containers.tree import content_at, is_folder
from manyshot.errors import InputError
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.boxes import OnlyBoxes
from manyshot.inputs.labelled import LabelledSet, merged
from manyshot.inputs.layouts.class_folders import NoClassFolders, class_folders
from manyshot.inputs.listing import find_images, visible_entries
from manyshot.items import Item
from manyshot.paths import AnyPath, is_path
from manyshot.tables.reading import TABLE_SUFFIXES
from manyshot.tables.settings import ReadSettings
from manyshot.tables.splits import chosen_splits, kind_of
from manyshot.tables.workbook import WORKBOOK_SUFFIXES
from manyshot.wording import abridged

logger = logging.getLogger(__name__)

# As Hugging Face, Roboflow, FiftyOne and CVAT name them.
_LABEL_FILES = (
    "metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv", "labels.json",
    "annotations.xml",
)  # fmt: skip
# As Roboflow and YOLO do.
_BOX_FILES = ("_annotations", "data.yaml", "labels/")


@dataclass(frozen=True)
class _Contents:
    """What lies directly in a folder."""

    folders: list[AnyPath]
    files: list[AnyPath]
    """All but the images."""
    has_images: bool

    @classmethod
    def of(cls, folder: AnyPath) -> Self:
        folders, files, has_images = list[AnyPath](), list[AnyPath](), False
        for entry, is_inner in visible_entries(folder):
            if is_inner or not has_image_suffix(entry.name):
                (folders if is_inner else files).append(entry)
            else:
                has_images = True
        return cls(folders, files, has_images)

    @property
    def label_file(self) -> AnyPath | None:
        return next((file for file in self.files if file.name.lower() in _LABEL_FILES), None)

    @property
    def splits(self) -> list[AnyPath]:
        """Empty where a lone name such as `train` stands among those of other classes."""
        splits = [folder for folder in self.folders if kind_of(folder.name)]
        kinds = {kind_of(split.name) for split in splits}
        return splits if len(kinds) > 1 or splits == self.folders else []


class Folder:
    """Searched recursively, on this machine or at a URL."""

    def __init__(self, read_file: Callable[[AnyPath, ReadSettings], LabelledSet]) -> None:
        self._read_file = read_file

    def accepts(self, source: object) -> bool:
        return is_path(source) and is_folder(source)

    def items(self, folder: AnyPath, settings: ReadSettings) -> Iterator[Item]:
        return map(Item, map(content_at, find_images(folder)))

    def labelled(self, root: AnyPath, settings: ReadSettings) -> LabelledSet:
        folder, contents = _unwrapped(root, settings)
        depth = len(folder.parts) - len(root.parts)
        if not contents.splits or contents.label_file or settings.class_level == depth + 1:
            return self._one_split(root, folder, contents, settings)
        found: dict[str, LabelledSet] = {}
        for split in contents.splits:
            with suppress(NoClassFolders):  # A contest's test images have no labels.
                found[split.name] = self._one_split(root, *_unwrapped(split, settings), settings)
        if not found:
            raise InputError(
                f"{folder} has the splits {abridged(s.name for s in contents.splits)}, with no "
                f"class folders in them{_other_tables(contents)}. If those are the classes, pass "
                f"--class-level {depth + 1}."
            )
        chosen = chosen_splits(found, settings.is_truth)
        whole = merged(str(root), [found[name] for name in chosen])
        whole.origin += f", in {' and '.join(chosen)}"
        if others := [one.name for one in contents.folders if one.name not in chosen]:
            whole.origin += f" but not {abridged(others)}"
        return whole

    def _one_split(
        self, root: AnyPath, folder: AnyPath, contents: _Contents, settings: ReadSettings
    ) -> LabelledSet:
        if (file := contents.label_file) and not settings.class_level:
            try:
                found = self._read_file(file, settings)
            except InputError as error:
                if len(contents.folders) < 2 or settings.label_column or contents.splits:
                    raise
                logger.warning("Took the labels from the folders. %s", error)
            else:
                if not _is_contradicted(found, folder, contents):
                    found.name, found.origin = str(root), f"{file.name} ({found.origin})"
                    return found
                if settings.label_column:
                    return found
                raise InputError(
                    f"The labels in {file} ({found.origin}) are not the names of the folders "
                    f"beside it. Give that file itself, or for the folders, pass --class-level "
                    f"{len(folder.parts) - len(root.parts) + 1}."
                )
        if not settings.class_level:
            _refuse_boxes(folder, contents)
        try:
            found = class_folders(root, folder, settings)
        except NoClassFolders as error:
            raise NoClassFolders(f"{str(error)[:-1]}{_other_tables(contents)}.") from None
        # Among several folders, a text or XML file is more often a licence or a list of classes.
        tables = _other_tables(contents, only_sheets=len(found.declared) > 1)
        if tables and not settings.class_level:
            logger.warning("Took the folders in %s for the classes%s.", folder, tables)
        return found


def _unwrapped(folder: AnyPath, settings: ReadSettings) -> tuple[AnyPath, _Contents]:
    """Past a folder that only holds the dataset, as an archive's often does."""
    contents = _Contents.of(folder)
    if len(contents.folders) != 1 or contents.has_images or contents.label_file:
        return folder, contents
    inner, inside = _unwrapped(contents.folders[0], settings)
    # Otherwise the one folder may be the one class.
    has_classes = len(inside.folders) > 1 and not (inside.has_images or settings.one_class_will_do)
    is_dataset = inside.label_file or inside.splits or (has_classes and not settings.class_level)
    return (inner, inside) if is_dataset else (folder, contents)


def _is_contradicted(found: LabelledSet, folder: AnyPath, contents: _Contents) -> bool:
    """Whether the images lie in what could be class folders, and the file has other labels."""
    labels = {name.casefold() for row in found.rows for name in row.names}
    paths = (path for row in found.rows if (path := row.item.path))
    holders = {path.parent.name for path in paths if path.parent.parent == folder}
    classes = {name.strip().casefold() for name in holders if not kind_of(name)}
    return len(classes) > 1 and not labels & classes


def _refuse_boxes(folder: AnyPath, contents: _Contents) -> None:
    names = [*(f"{one.name}/" for one in contents.folders), *(one.name for one in contents.files)]
    boxes = [name for name in names if name.lower().startswith(_BOX_FILES)]
    others = {name.lower() for name in names if name.endswith("/") and name not in boxes}
    if (boxes and others <= {"images/"}) or {"annotations/", "jpegimages/"} <= others:
        raise OnlyBoxes(folder)


def _other_tables(contents: _Contents, only_sheets: bool = False) -> str:
    suffixes = (".csv", ".tsv", *WORKBOOK_SUFFIXES) if only_sheets else (*TABLE_SUFFIXES, ".xml")
    tables = [
        file
        for file in contents.files
        if file.suffix.lower() in suffixes and not file.name.lower().startswith("readme")
    ]
    likeliest = min(tables, key=lambda file: "train" not in file.name.lower(), default=None)
    return f"; if {likeliest} has the labels, give that file" if likeliest else ""
