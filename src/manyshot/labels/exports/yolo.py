"""A YOLO dataset as Ultralytics reads it: `images`, `labels` and `data.yaml`, or class folders."""

import pickle
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

import yaml

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.replacing import filling
from manyshot.core.scratch import Scratch
from manyshot.core.task import HUMAN
from manyshot.images.decoding import Decoder
from manyshot.inputs.boxes import Entry
from manyshot.inputs.layouts.box_folders import yolo_entries
from manyshot.inputs.layouts.sidecars import YAML, YoloClasses, YoloLine
from manyshot.inputs.tables.cells import read_text
from manyshot.inputs.tables.doubts import on_trial
from manyshot.inputs.tables.vocabulary import kind_of
from manyshot.labels.exports.annotated import BOXES, Annotated, AnnotatedImages, Shape
from manyshot.labels.exports.exported_rows import SPLITS, ExportedRows, Facts, Target
from manyshot.labels.exports.numbering import numbered
from manyshot.labels.exports.original import by_part, inputs_of
from manyshot.labels.exports.placing import Placer, file_for
from manyshot.labels.exports.sorted_folders import write_class_folders

_OF_ITS_PLACE = ("path", "download", "names", "nc", "minival", *SPLITS)


def write_yolo(rows: ExportedRows, target: Target) -> Facts:
    if rows.has_boxes:
        return _write_boxes(rows, target)
    if rows.multi_label:
        raise InputError(
            "YOLO's classification takes one label for each image; "
            "export several as huggingface, fiftyone or a table."
        )
    return write_class_folders(rows, target, for_training=True)


def _write_boxes(rows: ExportedRows, target: Target) -> Facts:
    images, original = AnnotatedImages(rows, "YOLO", BOXES, sized=True), _Dataset(rows)
    had = {int(key): name for key, name in original.classes.names.items() if key.isdecimal()}
    ids, decoder, splits = numbered(rows.classes, had, first=0), Decoder(), set[str]()
    with filling(target.path) as draft, Placer(draft, target) as placer:
        for image in images:
            entry = original.entry_of(image)
            if entry.boxes is None and not image.is_known:
                continue
            try:
                file = file_for(image.item, decoder, common=True)
            except UnreadableImage as error:
                images.unreadable.add(f"{image.path}: {error}")
                continue
            splits.add(split := image.split or kind_of(entry.split) or "train")
            theirs = () if image.is_finished else (box.source for box in entry.boxes or ())
            source = next((one for one in (image.source, *theirs) if one != HUMAN), HUMAN)
            stem = PurePosixPath(placer.add(f"images/{split}", file, source, by_stem=True)).stem
            (folder := draft / "labels" / split).mkdir(parents=True, exist_ok=True)
            lines = _lines(image, entry, ids, original)
            (folder / f"{stem}.txt").write_text("".join(f"{' '.join(one)}\n" for one in lines))
        places = {split: f"images/{split}" for split in SPLITS if split in splits}
        # Ultralytics needs both, and it needs a name for every number below the highest.
        places = dict.fromkeys(("train", "val"), next(iter(places.values()), "images")) | places
        names = {key: name for name, key in ids.items()} | had
        listed = {key: names.get(key, str(key)) for key in range(max(names, default=-1) + 1)}
        config = places | {"nc": len(listed), "names": listed} | original.settings()
        (draft / "data.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return images.summary()


class _Dataset:
    """The YOLO dataset that the table was read from, if any. Its entries wait on disk."""

    def __init__(self, rows: ExportedRows) -> None:
        self._entries = Scratch("CREATE TABLE entries (id TEXT PRIMARY KEY, entry BLOB)")
        self.first: list[str] = []
        """The words of its first line, whose form every other must have."""
        self.classes = YoloClasses()
        with on_trial():
            for source in inputs_of(rows.table):
                if not self.first:  # Another dataset has other numbers.
                    self._entries.write("REPLACE INTO entries VALUES (?, ?)", self._read(source))

    def entry_of(self, image: Annotated) -> Entry:
        found = self._entries.read("SELECT entry FROM entries WHERE id = ?", ascii(image.item.id))
        return next((pickle.loads(entry) for (entry,) in found), Entry(""))

    def settings(self) -> dict[str, Any]:
        """What its own file said beside its folders and classes, such as `kpt_shape`."""
        file = self.classes.path
        config = yaml.safe_load(read_text(file)) if file and file.suffix.lower() in YAML else {}
        return {key: value for key, value in config.items() if key not in _OF_ITS_PLACE}

    def _read(self, source: Any) -> Iterator[tuple[str, bytes]]:
        numbers = set[str]()
        for entry, item in yolo_entries(source):
            for box in (box for box in entry.boxes or () if box.record and not box.fault):
                self.first, self.classes = self.first or box.record.words, box.record.classes
                numbers.add(box.record.words[0])
            boxes = entry.boxes and [box._replace(columns={}) for box in entry.boxes]
            yield ascii(item.id), pickle.dumps(entry._replace(boxes=boxes, columns={}))
        if not self.classes.names:
            self.classes = self.classes._replace(names={key: key for key in numbers})


def _lines(
    image: Annotated, entry: Entry, ids: Mapping[str, int], dataset: _Dataset
) -> Iterator[list[str]]:
    """The dataset's own, in their order and with their outlines, and then the new ones."""
    records, changed, new = by_part(entry, image.item), dict[int, list[list[str]]](), []
    for shape in image.decided():
        held: list[YoloLine] = records[shape.part]
        outline = held[0].words[1:] if held else _outline(image, shape, dataset)
        lines = [[str(ids[label]), *outline] for label in shape.labels]
        changed |= {id(line): [] if at else lines for at, line in enumerate(held)}
        new += [] if held else lines
    for line in (box.record for box in entry.boxes or () if box.record):
        yield from changed.get(id(line), [line.words])
    yield from new


def _outline(image: Annotated, shape: Shape, dataset: _Dataset) -> list[str]:
    """In the form of the dataset's other lines, since Ultralytics refuses a mixture."""
    x, y, width, height = image.shares(shape.part.region)
    numbers, others = [x + width / 2, y + height / 2, width, height], len(dataset.first) - 1
    if dataset.classes.has_keypoints:
        numbers += [0] * (others - len(numbers))
    elif others > 5:
        numbers = [x, y, x + width, y, x + width, y + height, x, y + height]
    if dataset.first and others % 2 and not dataset.classes.has_keypoints:  # A detector's lines.
        numbers.append(shape.confidence or 1)
    return [f"{number:.8f}".rstrip("0").rstrip(".") for number in numbers]
