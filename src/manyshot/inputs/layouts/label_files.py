"""The files among a folder's images that label them, and the choice between those."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.options import ReadSettings
from manyshot.core.paths import AnyPath
from manyshot.core.wording import abridged
from manyshot.inputs.class_names import loosely
from manyshot.inputs.labelled import LabelledSet, joined_splits
from manyshot.inputs.layouts.exports import JsonFile
from manyshot.inputs.layouts.tabular import labelled_rows
from manyshot.inputs.plausibility import plausible
from manyshot.inputs.tables.doubts import Doubt, NoLabels, Way, on_trial
from manyshot.inputs.tables.headers import squash
from manyshot.inputs.tables.reading import stream_records, whole
from manyshot.inputs.tables.vocabulary import can_stand_alone, heads_labels, split_in
from manyshot.inputs.trial_reads import Reader, Reading, finds_images, readings

# What Hugging Face, Roboflow, FiftyOne, CVAT and Camtrap DP call a folder's own file of labels.
_OWN_FILES = (
    "metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv", "labels.json",
    "annotations.xml", "datapackage.json",
)  # fmt: skip
SIDECAR_SUFFIXES = (".json", ".xml", ".txt")
MOST_MISSES = 20
"""After so many files in a row that label nothing, the rest are not tried."""


class LabelFiles:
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
        for file in self.sources[:MOST_MISSES]:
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
            if misses == MOST_MISSES or (found and found[0].way.options):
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
    files = [file for file in others if file.suffix.lower() in SIDECAR_SUFFIXES]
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
