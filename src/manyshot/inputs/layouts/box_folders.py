"""Folders of images that each have their boxes in a sidecar, beside them or in a twin folder."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path, PureWindowsPath

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.paths import AnyPath, as_os_errors, is_path
from manyshot.core.scratch import Scratch
from manyshot.core.streams import READERS, chunks, map_ahead
from manyshot.core.task import HUMAN
from manyshot.core.wording import counted
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.boxes import Entry, as_whole, box_items, box_rows
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.layouts.exports import by_splits, whole_rows
from manyshot.inputs.layouts.sidecars import (
    KINDS,
    YAML,
    YoloClasses,
    has_boxes,
    read_sidecar,
    read_yaml,
)
from manyshot.inputs.listing import Manifest, find_files, is_image
from manyshot.inputs.tables.cells import read_lines
from manyshot.inputs.tables.doubts import logger
from manyshot.inputs.tables.values import as_names
from manyshot.inputs.tables.vocabulary import kind_of, mask_words_in, split_in, without_filing
from manyshot.inputs.tree import content_at, entries, is_file, is_folder

# What tools call a whole folder's file of boxes, and YOLO's list of classes.
_OWN_FILES = (
    "_annotations.coco.json", "_annotations.csv", "_annotations.createml.json",
    "annotations.json", "annotations.xml",
    "labels.json", "result.json", "datapackage.json",
)  # fmt: skip
_CLASS_FILES = ("data.yaml", "classes.txt", "obj.names", "_darknet.labels")
_OF_COCO = re.compile(r"instances.*\.json|.*coco\.json")
_GLANCE = 300
_DEEPEST = 4
_MOST_TRIED = 20
_FEW = 0.1
"""Sidecars for fewer of the images than this are strays, or work that has only begun."""
_AT_ONCE = 16

_SCHEMA = """
CREATE TABLE files (path BLOB, is_image, stem BLOB, place BLOB);
CREATE TABLE splits (stem BLOB, split TEXT);
CREATE INDEX files_by_stem ON files (stem, is_image, place);
CREATE INDEX splits_by_stem ON splits (stem)
"""
# An image's sidecar has its name and its place, unless no other image has that name.
_PAIRS = """
CREATE TABLE pairs AS WITH lone AS (
    SELECT stem, max(iif(is_image, NULL, path)) AS sidecar, sum(is_image) AS images, count(*) AS n
    FROM files GROUP BY stem
) SELECT path, place, stem, images > 1 AS has_twin, coalesce(
    (SELECT path FROM files WHERE stem = image.stem AND is_image = 0 AND place = image.place),
    iif(n = 2, sidecar, NULL)
) AS sidecar FROM files AS image JOIN lone USING (stem) WHERE is_image ORDER BY image.rowid
"""
_ORPHANS = """
SELECT path FROM files
WHERE NOT is_image AND path NOT IN (SELECT sidecar FROM pairs WHERE sidecar NOT NULL)
"""


def survey(folder: AnyPath, depth: int = _DEEPEST) -> Iterator[AnyPath]:
    """Some files from each place where a dataset keeps boxes, which a class's folder is not."""
    listed = _glance(folder)
    yield from (folder / name for name, is_inner in listed if not is_inner)
    inner = [name for name, is_inner in listed if is_inner]
    places = (
        inner if len(inner) == 1 or folder.name == "labels" else list(filter(_is_structure, inner))
    )
    for name in places[:_MOST_TRIED] if depth else ():
        yield from survey(folder / name, depth - 1)


def is_own_file(file: AnyPath) -> bool:
    return file.name.lower() in _OWN_FILES or bool(_OF_COCO.fullmatch(file.name.lower()))


@dataclass(frozen=True)
class BoxFolder:
    """A YOLO, Pascal VOC or Labelme dataset, or a part of one."""

    root: AnyPath
    suffix: str
    places: Sequence[AnyPath]
    """The folders to read, which may lie beside the root."""
    classes: YoloClasses | None = None
    split: str = ""

    @classmethod
    def among(cls, root: AnyPath, files: Iterable[AnyPath]) -> "BoxFolder | None":
        """If some of a folder's files are sidecars with boxes. Their images may be beside it."""
        files = list(files)
        for suffix in KINDS:
            alike = [file for file in files if file.suffix.lower() == suffix]
            # Where most of YOLO's files are empty, it takes many to find a box.
            is_likely = suffix == ".txt" and any(
                f.name in _CLASS_FILES or "labels" in f.parts for f in files
            )
            if any(map(has_boxes, alike if is_likely else alike[:_MOST_TRIED])):
                has_images = any(has_image_suffix(f.name) for f in chain(files, find_files(root)))
                return cls(root, suffix, [root, *([] if has_images else _twins(root))])
        return None

    @classmethod
    def beside(cls, images: AnyPath) -> "BoxFolder | None":
        """For a folder such as `images/train`, whose sidecars are in `labels/train`."""
        found = (cls.among(twin, survey(twin)) for twin in _twins(images))
        twin = next(filter(None, found), None)
        return twin and cls(images, twin.suffix, [images, twin.root])

    def items(self, settings: ReadSettings) -> Iterator[Item] | None:
        """None if the sidecars are too few to make it a dataset."""
        index = _Index(self)
        if index.are_few and not settings.boxes:
            some = counted(index.paired, "image")
            logger.info("Passed over the boxes of %s in %s; --boxes reads them.", some, self.root)
            return None
        return box_items(str(self.root), index.located(), settings)

    def labelled(self, settings: ReadSettings) -> LabelledSet:
        return _labelled(self.root, self.suffix, _Index(self).located(), settings)


class YoloConfig:
    """Ultralytics' `data.yaml`, which names the classes and each split's folder."""

    def accepts(self, source: object) -> bool:
        return is_path(source) and source.suffix.lower() in YAML and is_file(source)

    def items(self, file: AnyPath, settings: ReadSettings) -> Iterator[Item]:
        located = self._located(file)
        if settings.boxes is False:
            return (item for _, item in located)
        return box_items(str(file), located, settings)

    def labelled(self, file: AnyPath, settings: ReadSettings) -> LabelledSet:
        return _labelled(file, ".txt", self._located(file), settings)

    def _located(self, file: AnyPath) -> Iterator[tuple[Entry, Item]]:
        config, classes = read_yaml(file), YoloClasses.read(file)
        if not classes.names:
            raise InputError(f"{file} has no names of classes, as a YOLO dataset's file does.")
        # Its paths are often another machine's, and Roboflow's begin with a wrong step up.
        bases = [file.parent, *filter(is_folder, [file.parent / str(config.get("path", ""))])]
        splits = dict[AnyPath | None, str]()
        for split in ("train", "val", "test"):
            for way in as_names(config.get(split)):
                spelt = (
                    base / one for one in (way.removeprefix("../"), way) for base in bases[::-1]
                )
                splits.setdefault(next(filter(is_folder, spelt), None), split)
        parts = [
            BoxFolder(folder, ".txt", [folder, *_twins(folder)], classes, split)
            for folder, split in splits.items()
            if folder
        ]
        if not parts or (config.get("train") and all(part.split != "train" for part in parts)):
            parts = [BoxFolder(bases[-1], ".txt", [bases[-1]], classes)]
        return chain.from_iterable(_Index(part).located() for part in parts)


def yolo_entries(source: AnyPath) -> Iterable[tuple[Entry, Item]]:
    """Those of a `data.yaml` or a YOLO dataset's folder, and none of any other source."""
    if (config := YoloConfig()).accepts(source):
        return config._located(source)
    dataset = is_folder(source) and (
        BoxFolder.among(source, survey(source)) or BoxFolder.beside(source)
    )
    return _Index(dataset).located() if dataset and dataset.suffix == ".txt" else ()


class _Index:
    """Each image with its sidecar, on disk, since there may be millions."""

    def __init__(self, dataset: BoxFolder) -> None:
        self._dataset, self._scratch = dataset, Scratch(_SCHEMA)
        self._scratch.write("INSERT INTO files VALUES (?, ?, ?, ?)", self._files())
        self._scratch.write(_PAIRS)
        self._adopt_orphans()
        if not (images := self._scratch.count("pairs")):
            raise InputError(f"There are no images in or beside {dataset.root} for its boxes.")
        self.paired = self._scratch.count("pairs WHERE sidecar NOT NULL")
        self.are_few = self.paired < _FEW * images
        self._manifest_in = lru_cache(_MOST_TRIED)(Manifest)
        self._classes_at = lru_cache(_GLANCE)(self._classes_above)

    def located(self) -> Iterator[tuple[Entry, Item]]:
        rows = self._scratch.read(
            "SELECT path, sidecar, has_twin,"
            " place IN (SELECT place FROM pairs WHERE sidecar NOT NULL),"
            " (SELECT split FROM splits WHERE stem = pairs.stem"
            " ORDER BY split != 'test', split DESC)"
            " FROM pairs ORDER BY rowid"
        )
        read = map_ahead(
            lambda some: [self._entry(*row) for row in some], chunks(rows, _AT_ONCE), READERS
        )
        return filter(None, chain.from_iterable(read))

    def _entry(
        self, stored: bytes, beside: bytes | None, has_twin: bool, is_done: bool, listed: str | None
    ) -> tuple[Entry, Item] | None:
        dataset, (image, steps) = self._dataset, self._path(stored)
        if beside:
            sidecar = self._path(beside)[0]
            entry = read_sidecar(sidecar, dataset.classes or self._classes_at(sidecar.parent))
        elif has_twin and mask_words_in("/".join(steps[:-1])):
            return None
        elif without_filing(image.parents[len(steps) - 1].name) != without_filing(
            dataset.root.name
        ):
            return None  # Its sidecar may be in the folder of another split.
        else:
            # YOLO needs no file for an image with no box, but some images are just not its own.
            is_its_own = is_done or "images" in steps
            is_empty = dataset.suffix == ".txt" and is_its_own and not self.are_few
            entry = Entry("", boxes=() if is_empty else None)
        # YOLO has no place for who gave a label, so an export says it in its manifest.
        whole = image.absolute()
        manifest = self._manifest_in(whole.parent.parent.parent)
        if (author := manifest.source_of("images", "/".join(whole.parts[-2:]))) != HUMAN:
            boxes = [box._replace(source=author) for box in entry.boxes or ()]
            entry = entry._replace(source=author, boxes=boxes)
        split = dataset.split or split_in(steps[:-1]) or listed or ""
        return entry._replace(image="/".join(steps), split=split), Item(content_at(image))

    def _files(self) -> Iterator[tuple[bytes, bool, bytes, bytes]]:
        for number, place in enumerate(self._dataset.places):
            for file in find_files(place):
                steps, suffix = file.parts[len(place.parts) :], file.suffix.lower()
                if suffix == ".txt" and kind_of(file.stem) and _lists_a_split(file):
                    self._note_split(file)
                elif suffix == self._dataset.suffix or (suffix not in KINDS and is_image(file)):
                    stem = _stem(file.stem if suffix in KINDS else file.name)
                    where = "/".join(filter(None, map(without_filing, steps[:-1])))
                    path = os.fsencode("/".join((str(number), *steps)))
                    yield path, suffix not in KINDS, stem, os.fsencode(where)

    def _path(self, stored: bytes) -> tuple[AnyPath, list[str]]:
        number, *steps = os.fsdecode(stored).split("/")
        return self._dataset.places[int(number)].joinpath(*steps), steps

    def _note_split(self, file: AnyPath) -> None:
        with suppress(InputError):
            rows = ((_stem(line.strip()), kind_of(file.stem)) for line in read_lines(file))
            self._scratch.write("INSERT INTO splits VALUES (?, ?)", rows)

    def _adopt_orphans(self) -> None:
        """A sidecar that is named after no image may state one's name. The rest are told of."""
        lost, first = 0, None
        self._scratch.write("CREATE INDEX pairs_by_stem ON pairs (stem)")
        for (stored,) in self._scratch.read(_ORPHANS):
            if has_boxes(sidecar := self._path(stored)[0]):
                stated = _stem(read_sidecar(sidecar, YoloClasses()).image)
                free = "stem = ? AND sidecar IS NULL AND NOT has_twin"
                if any(self._scratch.read(f"SELECT 1 FROM pairs WHERE {free}", stated)):
                    self._scratch.write(
                        f"UPDATE pairs SET sidecar = ? WHERE {free}", [(stored, stated)]
                    )
                else:
                    lost, first = lost + 1, first or sidecar
        if lost:
            logger.warning(
                "Left out %s of boxes with no image, such as %s.", counted(lost, "file"), first
            )

    def _classes_above(self, folder: AnyPath) -> YoloClasses:
        """The nearest list of names, in the dataset's folders or in the one that holds them."""
        root = self._dataset.root
        while self._dataset.suffix == ".txt":
            names = sorted(name for name, is_inner in _glance(folder) if not is_inner)
            files = [n for n in _CLASS_FILES if n in names]
            files += (n for n in names if n.lower().endswith((*YAML, ".names")))
            for name in files:
                with suppress(*() if name in _CLASS_FILES else [InputError]):
                    if (classes := YoloClasses.read(folder / name)).names:
                        return classes
            folder = _named(folder)
            if not (root in folder.parents or _is_structure(folder.name)):
                break
            folder = folder.parent
        return YoloClasses()


def _labelled(
    source: AnyPath, suffix: str, located: Iterable[tuple[Entry, Item]], settings: ReadSettings
) -> LabelledSet:
    name, origin = str(source), f"the boxes in its {KINDS[suffix]} files"
    if settings.boxes is False:
        rows = whole_rows(name, ((as_whole(one, settings), item) for one, item in located))
    else:
        rows = box_rows(name, located, settings)
    return by_splits(LabelledSet(name, origin=origin), rows, settings)


def _glance(folder: AnyPath) -> list[tuple[str, bool]]:
    """The first entries, and of a large folder also the files that matter."""
    with suppress(OSError), as_os_errors(folder):  # A full listing says what is wrong.
        listed = list(islice(entries(folder), _GLANCE))
        if len(listed) == _GLANCE:
            listed += ((n, False) for n in (*_OWN_FILES, *_CLASS_FILES) if is_file(folder / n))
            listed += ((n, True) for n in ("labels", "Annotations") if is_folder(folder / n))
        return sorted({*listed})
    return []


def _is_structure(name: str) -> bool:
    """Whether a folder's name, such as `labels` or `obj_train_data`, only files a dataset."""
    rest = without_filing(name)
    return bool(name) and (not rest or bool(kind_of(rest)))


def _twins(folder: AnyPath) -> list[AnyPath]:
    """Such as `labels/train` for `images/train`, or `JPEGImages` for `Annotations`."""
    folder = _named(folder)
    for holder, tail in ((folder, ""), (folder.parent, folder.name)):
        if (rest := without_filing(holder.name)) != holder.name.casefold():
            names = (n for n, is_inner in _glance(holder.parent) if is_inner and n != holder.name)
            twins = [holder.parent / name for name in names if without_filing(name) == rest]
            return [twin / tail if is_folder(twin / tail) else twin for twin in twins]
    return []


def _named(folder: AnyPath) -> AnyPath:
    """So that `.` has a name and a parent."""
    return folder.resolve() if isinstance(folder, Path) and folder.name in ("", "..") else folder


def _lists_a_split(file: AnyPath) -> bool:
    """Pascal VOC has other splits for its other tasks."""
    is_other = file.parent.parent.name == "ImageSets" and file.parent.name != "Main"
    return not is_other and not has_boxes(file)


def _stem(name: str) -> bytes:
    name = PureWindowsPath(name).name
    return os.fsencode((name.rpartition(".")[0] if has_image_suffix(name) else name).casefold())
