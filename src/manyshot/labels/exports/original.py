"""The file that a table's rows were read from, for an export of its format to start from."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from typing import Any

from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.parts import Part
from manyshot.core.paths import AnyPath, as_path, is_url
from manyshot.core.summary import Json
from manyshot.core.wording import abridged
from manyshot.inputs.boxes import Entry, parts_of
from manyshot.inputs.layouts import layout_of
from manyshot.inputs.layouts.box_folders import is_own_file, survey
from manyshot.inputs.layouts.exports import IMAGE_ROOT, Export, JsonFile
from manyshot.inputs.tables.doubts import on_trial
from manyshot.inputs.tables.locating import path_spellings, paths_from
from manyshot.inputs.tree import is_file, is_folder
from manyshot.labels.exports.annotated import Annotated, AnnotatedImages, absolute, common_folder
from manyshot.labels.review_record import read_review
from manyshot.labels.table import LabelTable

logger = logging.getLogger(__name__)

_Tail = tuple[str, ...]


def inputs_of(table: LabelTable) -> list[AnyPath]:
    names = (table.record or read_review(table.path)).sources
    return [as_path(name) if is_url(name) else table.path.parent / name for name in names]


def files_behind(table: LabelTable) -> Iterator[AnyPath]:
    """Its inputs, where a folder stands for the files in it that list its images."""
    for path in inputs_of(table):
        yield from filter(is_own_file, survey(path)) if is_folder(path) else [path]


def sources_in(table: LabelTable, layout: type) -> list[JsonFile]:
    """Those of the table's inputs that have this layout."""
    found = []
    for path in files_behind(table):
        if not is_file(path):
            logger.warning("%s is no longer there, so nothing else that it held is kept.", path)
        elif isinstance((read := layout_of(path))[0], layout):
            found.append(read[1])
    return found


def source_in(table: LabelTable, layout: type) -> JsonFile | None:
    """The first of them, for a format whose files cannot be joined."""
    found = sources_in(table, layout)
    if others := abridged(str(one.path) for one in found[1:]):
        logger.warning("This keeps all of %s, but only the labels of %s.", found[0].path, others)
    return found[0] if found else None


def by_part(entry: Entry, image: Item) -> defaultdict[Part, list[Any]]:
    """A source's records by the part that each is about, which with no box is the whole."""
    records, boxes = defaultdict[Part, list[Any]](list), entry.boxes or ()
    parts = parts_of(entry, image) if any(box.edges for box in boxes) else []
    for box, part in zip_longest(boxes, parts):
        if not box.edges or part.region:
            records[part if box.edges else Part(time=box.time)].append(box.record)
    return records


class Original:
    """Which of a file's entries each image is, and which of its records each box is.

    With no `source` it has no entries, so that every image is new.
    """

    def __init__(self, layout: Export, source: JsonFile | None, images: AnnotatedImages) -> None:
        self.source = source
        with on_trial():
            self.entries = layout.listed(source, ReadSettings(), False) if source else []
        self._images, self._positions = images, defaultdict[int, list[int]](list)
        self._root: AnyPath | None = None
        if source:
            self._match(source.path.parent)

    def position(self, image: Annotated) -> int | None:
        """Of its entry among the file's."""
        return next(iter(self._positions.get(image.number, ())), None)

    def records(self, image: Annotated) -> defaultdict[Part, list[Any]]:
        return by_part(self._entry(image), image.item)

    def all_records(self, image: Annotated) -> list[Any]:
        return [box.record for box in self._entry(image).boxes or ()]

    def _entry(self, image: Annotated) -> Entry:
        """A file may list an image twice."""
        entries = [self.entries[at] for at in self._positions.get(image.number, ())]
        boxes = [box for entry in entries for box in entry.boxes or ()]
        return entries[0]._replace(boxes=boxes) if entries else Entry("")

    def naming(self, file: Json, output: Path) -> Callable[[AnyPath], str]:
        """How the output is to name a new image. Notes in its `info` where names count from.

        The file's own names are kept wherever the output is, since other tools match by them.
        """
        folder, root = absolute(output.parent), self._root
        if not root:
            common = common_folder(image.path for image in self._images) or folder
            root = folder if common.is_relative_to(folder) else common
        if isinstance(info := file.setdefault("info", {}), dict):
            info.pop(IMAGE_ROOT, None)
            if isinstance(root, Path) and root != folder:
                info[IMAGE_ROOT] = Path(
                    os.path.relpath(root.resolve(), folder.resolve())
                ).as_posix()
        return paths_from(root)

    def _match(self, folder: AnyPath) -> None:
        """By their paths, or else by the ends of those, as when the run had `--image-root`."""
        unmatched = defaultdict[str, list[int]](list)
        for position, entry in enumerate(self.entries):
            cell = entry.image.replace("\\", "/")
            unmatched[cell if is_url(cell) else _spelt(folder / cell)].append(position)
        for image in self._images:
            if positions := unmatched.pop(_spelt(image.path), None):
                self._positions[image.number], self._root = positions, _normal(folder)
        by_tail = defaultdict[_Tail, list[list[int]]](list)
        for positions in unmatched.values():
            for parts in path_spellings(self.entries[positions[0]].image):
                for tail in _tails(parts):
                    by_tail[tail].append(positions)
        for image in self._images if by_tail else ():
            path = _normal(image.path)
            tail = next((tail for tail in _tails(path.parts) if tail in by_tail), ())
            if image.number not in self._positions and len(found := by_tail.get(tail, [])) == 1:
                self._positions[image.number] = found[0].copy()
                found[0].clear()  # An entry is of one image.
                self._root = self._root or path.parents[min(len(tail), len(path.parents)) - 1]


def _normal(path: AnyPath) -> AnyPath:
    return absolute(path) if isinstance(path, Path) else path


def _spelt(path: AnyPath) -> str:
    return str(_normal(path))


def _tails(parts: Sequence[str]) -> Iterator[_Tail]:
    """The longest first. A file may be listed without its extension."""
    folded = tuple(part.casefold() for part in parts)
    for start in range(len(parts)):
        yield folded[start:]
        if (stem := PurePosixPath(folded[-1]).stem) != folded[-1]:
            yield (*folded[start:-1], stem)
