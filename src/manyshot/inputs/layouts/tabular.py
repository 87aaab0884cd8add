"""A table with a row for each image or question, in a file, in shards or in memory."""

import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.parts import KIND, PART_COLUMNS, Part
from manyshot.core.paths import AnyPath, as_os_errors, is_path
from manyshot.core.task import HUMAN, Labels, Status
from manyshot.core.wording import abridged, counted
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.boxes import box_rows
from manyshot.inputs.containers import COLUMNAR_SUFFIXES
from manyshot.inputs.label_cells import are_paths, splitter_for
from manyshot.inputs.label_columns import (
    CROSSES,
    TICKS,
    UNCERTAIN,
    LabelColumns,
    bare_mark,
    choose_label_columns,
    has_annotators,
    mark,
    with_known_ticks,
)
from manyshot.inputs.labelled import MODEL, LabelledRow, LabelledSet, joined_splits
from manyshot.inputs.layouts.box_columns import boxed_entries, boxed_items
from manyshot.inputs.layouts.exports import JsonFile
from manyshot.inputs.layouts.single_images import as_image
from manyshot.inputs.listing import natural_order
from manyshot.inputs.tables.cells import TABLE_SUFFIXES
from manyshot.inputs.tables.doubts import Doubt, NoLabels, Way, logger, ways_with
from manyshot.inputs.tables.headers import HEADINGS, is_output, position_of, positions, squash
from manyshot.inputs.tables.reading import (
    Heading,
    Records,
    Table,
    stream_frame,
    stream_records,
    stream_table,
    whole,
)
from manyshot.inputs.tables.values import (
    answer_letter,
    as_names,
    class_names,
    holds_images,
    is_pixels,
    question_columns,
    read_question,
    with_class_names,
)
from manyshot.inputs.tables.vocabulary import (
    heads_labels,
    heads_predictions,
    kind_of,
    split_in,
    words_in,
)
from manyshot.inputs.tree import entries, is_folder

_DEEPEST_SHARD = 3
_ROWS_AT_ONCE = 64
# As in EcoTaxa's `object_annotation_status`, and Camtrap DP's `classificationMethod`.
_HOW, _BY_A_MODEL = {"status", "method"}, {"predicted", "machine"}


class _Tabular(ABC):
    @abstractmethod
    def stream(self, source: Any, settings: ReadSettings) -> tuple[Heading, Records]: ...

    def items(self, source: Any, settings: ReadSettings) -> Iterator[Item]:
        heading, records = self.stream(source, settings)
        items = (row_item(heading, line, row) for line, row in records)
        return items if is_output(heading.written) else boxed_items(heading.name, items, settings)

    def labelled(self, source: Any, settings: ReadSettings) -> LabelledSet:
        heading, records = self.stream(source, settings)
        if settings.only_if_headed and not heading.locator.finds_any():
            raise NoLabels(f"{heading.name} lists no image that is near it.")
        return labelled_rows(whole(heading, records), settings)


class TableFile(_Tabular):
    """CSV, TSV, a list of names, JSON, Parquet or a workbook."""

    def accepts(self, source: object) -> bool:
        if isinstance(source, JsonFile):
            return True
        return is_path(source) and source.suffix.lower() in TABLE_SUFFIXES and not is_folder(source)

    def stream(self, source: AnyPath | JsonFile, settings: ReadSettings) -> tuple[Heading, Records]:
        if not isinstance(source, JsonFile):
            return stream_table(source, settings)
        content = source.content if isinstance(source.content, dict) else {}
        if (records := _of_columns(content)) and _list_images(records, settings):
            return stream_records(str(source.path), records, settings, source.path.parent)
        nested = {
            key: value
            for key, value in content.items()
            if isinstance(value, list) and value and all(isinstance(one, dict) for one in value)
        }
        if not content or positions(
            content.keys() - nested, (*HEADINGS["image"], "id", "question")
        ):
            return stream_table(source.path, settings)
        # A tool may keep its rows beside remarks of its own, as MegaDetector does.
        tables = [rows for rows in nested.values() if _list_images(rows, settings)]
        if len(tables) != 1:
            raise NoLabels(
                f"{source.path} is JSON with {abridged(content)}, in a layout that manyshot does "
                "not know.",
                otherwise="Give a table with a column of images and one of labels.",
            )
        return stream_records(str(source.path), tables[0], settings, source.path.parent)


class Shards:
    """A Hugging Face dataset on disk: a folder whose Parquet or Arrow files hold the images."""

    def accepts(self, source: object) -> bool:
        if not (is_path(source) and is_folder(source)):
            return False
        return any(map(holds_images, (_shards(source) or [])[:1]))

    def items(self, folder: AnyPath, settings: ReadSettings) -> Iterator[Item]:
        shards = _of_one_configuration(folder)
        return (item for shard in shards for item in TableFile().items(shard, settings))

    def labelled(self, folder: AnyPath, settings: ReadSettings) -> LabelledSet:
        parts = [
            (
                split_in(shard.parts[len(folder.parts) :][::-1]),
                TableFile().labelled(shard, settings),
            )
            for shard in _of_one_configuration(folder)
        ]
        return joined_splits(str(folder), parts, settings.is_truth)


class DataFrame(_Tabular):
    """From pandas, where a cell may also hold the image itself."""

    def accepts(self, source: object) -> bool:
        return is_frame(source)

    def stream(self, frame: Any, settings: ReadSettings) -> tuple[Heading, Records]:
        return stream_frame(frame, settings)


class HuggingFaceDataset(_Tabular):
    """A `datasets.Dataset`, read as Arrow, in which its images are not yet decoded."""

    def accepts(self, source: object) -> bool:
        return is_dataset(source)

    def stream(self, dataset: Any, settings: ReadSettings) -> tuple[Heading, Records]:
        names = class_names(dataset.features.to_dict() if dataset.features else {})
        batches = dataset.with_format("arrow").iter(_ROWS_AT_ONCE)
        records = (with_class_names(row, names) for batch in batches for row in batch.to_pylist())
        return stream_records("The dataset", records, settings)


def is_frame(source: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(source, pandas.DataFrame)


def is_dataset(source: object) -> bool:
    datasets = sys.modules.get("datasets")  # A user's own package may have that name.
    kinds = (getattr(datasets, name, ()) for name in ("Dataset", "IterableDataset"))
    return isinstance(source, tuple(kinds))


def _of_columns(content: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of a table that is kept by column, or under a list of columns, as pandas does."""
    with suppress(KeyError, TypeError, ValueError):
        return [dict(zip(content["columns"], row, strict=True)) for row in content["data"]]
    if not positions(content, HEADINGS["image"]):
        return []
    rows = defaultdict[object, dict[str, Any]](dict)
    for heading, cells in content.items():
        if not isinstance(cells, dict | list) or len(cells) != len(rows or cells):
            return []
        for key, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            rows[key][heading] = cell
    return list(rows.values())


def _list_images(records: list[dict[str, Any]], settings: ReadSettings) -> bool:
    first = records[0]
    is_named = position_of(settings.image_column or "", list(first)) is not None
    return is_named or any(has_image_suffix(str(value)) for value in first.values())


def _shards(folder: AnyPath, depth: int = _DEEPEST_SHARD) -> list[AnyPath] | None:
    """None at the first image file, since a folder may hold millions."""
    listed, shards = [], []
    with suppress(OSError), as_os_errors(folder):  # The next layout says what is wrong.
        for name, is_inner in entries(folder):
            if has_image_suffix(name):
                return None
            if is_inner or name.lower().endswith(COLUMNAR_SUFFIXES):
                listed.append((name, is_inner))
    for name, is_inner in sorted(listed, key=lambda entry: natural_order(entry[0])):
        if is_inner:
            if not depth or (below := _shards(folder / name, depth - 1)) is None:
                return None
            shards += below
        elif not name.startswith("cache-"):  # What `Dataset.map` leaves beside them.
            shards.append(folder / name)
    return shards


def _of_one_configuration(folder: AnyPath) -> list[AnyPath]:
    shards = _shards(folder) or []
    places = (s.parent.parent if kind_of(s.parent.name) else s.parent for s in shards)
    if len(configurations := list(dict.fromkeys(places))) > 1:
        raise Doubt(
            f"{folder} has several configurations: {abridged(c.name for c in configurations)}.",
            [Way(source=one) for one in configurations],
            otherwise="Give the folder of one.",
        )
    return shards


def row_item(table: Heading, line: int, row: dict[str, Any]) -> Item:
    image = row.get("image", "")
    columns = {name: str(value) for name, value in row.items() if name != "image"}
    question = read_question(columns, table.at_line(line)) if question_columns(row) else None
    if question and isinstance(image, str) and not image:
        return Item(None, columns, question=question)
    part = Part.in_cells(columns, image if isinstance(image, str) else "")
    named = PART_COLUMNS if KIND in columns else [name for name, cell in part.cells.items() if cell]
    columns = {name: cell for name, cell in columns.items() if name not in named}
    if not isinstance(image, str):
        content = as_image(image) if is_pixels(image) else image
        return Item(content, columns, part=part, question=question)
    if not image and squash(table.as_written("image")) == "manyshotimage":
        image = row.get("input_image")
    if not image:
        raise InputError(f"{table.at_line(line)}: the image cell is empty.")
    within = row[table.folder_column] if table.folder_column else ""
    return Item(table.locator.locate(str(image), within), columns, part=part, question=question)


def labelled_rows(table: Table, settings: ReadSettings) -> LabelledSet:
    table = with_known_ticks(table)
    chosen = choose_label_columns(table, settings)
    found = _described(table, chosen)
    labels, joined = _names(table, chosen, settings)
    # In an output, `status` and `source` are about its own labels, not a column beside them.
    has_provenance = chosen.names == "label" or not is_output(table.written)
    has_statuses = {row.get("status", "").lower() for row in table.rows} <= {"", *Status}
    found.is_own = has_provenance and has_statuses and {"status", "source"} <= {*table.columns}
    predicted = _predicted_rows(table, chosen)
    overruled = _denied_rows(table, chosen) | _superseded_annotations(table, labels)
    for line, row, names in zip(table.lines, table.rows, labels, strict=True):
        if line in overruled:
            continue
        # A class that is called `group` or `source` has no other meaning.
        row = {c: cell for c, cell in row.items() if c not in chosen.marks or c not in HEADINGS}
        item, place = row_item(table, line, row), table.at_line(line)
        if names and item.question:
            names = (answer_letter(item.question, names[0], place),)
        source, status = _provenance(row, has_statuses) if has_provenance else (HUMAN, Status.OK)
        if names and status is not Status.OK:
            # A failed row that a person has filled in, or else the user's own kind of status.
            source, status = HUMAN if is_output(table.written) else source, Status.OK
        if line in predicted and source == HUMAN:
            source = MODEL
        found.rows.append(LabelledRow(item, names, place, source, status, joined))
    if not is_output(table.written) and (boxed := boxed_entries(table.name, found.rows, settings)):
        found.rows = [row for _, rows in box_rows(table.name, boxed, settings) for row in rows]
        found.origin = f"the boxes with {found.origin}"
        found.is_guessed &= not chosen.has_regions
    models = [row.source for row in found.rows if row.source != HUMAN]
    if predicted and not settings.is_for_predictions:
        some = counted(len(predicted), "row")
        logger.info("%s marks %s as predicted, which count as model-labelled.", table.name, some)
    elif models and not predicted and not is_output(table.written):
        logger.warning(
            "%s gives %r as a source, so %d rows count as model-labelled; "
            "if people labelled them, rename that column.",
            *(table.name, models[0], len(models)),
        )
    return found


def _names(table: Table, chosen: LabelColumns, settings: ReadSettings) -> tuple[list[Labels], bool]:
    """Each row's labels, and whether `;` may yet stand between several."""
    if chosen.names is None:
        if unsure := sum(mark(row[c]) == UNCERTAIN for row in table.rows for c in chosen.marks):
            logger.warning(
                "%s has -1 in %s, which counts as absent; to count one as present, make it 1.",
                *(table.name, counted(unsure, "cell")),
            )
        return _marked(table, chosen.marks), False
    cells = ["" if chosen.has_regions else row[chosen.names] for row in table.rows]
    if question_columns(table.columns):
        return [(str(cell),) if cell else () for cell in cells], True
    is_ours = is_output(table.written) and chosen.names == "label"
    if is_ours and settings.multi_label is None:
        with suppress(Doubt):  # In an output, what could be several labels is.
            if are_paths(table.name, {*cells} - {""}):
                return list(map(as_names, cells)), False
    if is_ours or not (split := splitter_for(table.name, cells, settings)):
        return [(str(cell),) if cell else () for cell in cells], True
    return list(map(split, cells)), False


def _marked(table: Table, columns: tuple[str, ...]) -> list[Labels]:
    """A cross says yes, as on a ballot, unless there are ticks too."""
    used = {bare_mark(row[column]) for row in table.rows for column in columns}
    if used & TICKS and used & CROSSES and "" in used:
        raise InputError(
            f"{table.name} has ticks, crosses and blanks, so a cross could mean yes or no; "
            "replace the crosses with 1 or with 0."
        )
    noes = CROSSES if used & TICKS else frozenset()
    written = {column: table.as_written(column) for column in columns}
    return [
        tuple(written[c] for c in columns if mark(row[c]) == 1 and bare_mark(row[c]) not in noes)
        for row in table.rows
    ]


def _superseded_annotations(table: Table, labels: list[Labels]) -> set[int]:
    """Their lines. Of several people's annotations of one image, the latest counts."""
    if not has_annotators(table):
        return set()
    by_image = defaultdict(list)
    for line, row, names in zip(table.lines, table.rows, labels, strict=True):
        time = row.get("updated_at") or row.get("created_at", "")
        by_image[row["image"], row.get("input_image")].append(
            (bool(names), time, line, frozenset(names))
        )
    if disputed := sum(len({a[3] for a in each if a[0]}) > 1 for each in by_image.values()):
        logger.warning(
            "%s has %s whose annotations disagree; each takes the latest.",
            *(table.name, counted(disputed, "image")),
        )
    return {line for each in by_image.values() for _, _, line, _ in sorted(each)[:-1]}


def _denied_rows(table: Table, chosen: LabelColumns) -> set[int]:
    """Their lines. Open Images also lists each label that people found absent, with a 0."""
    if squash(chosen.names) != "labelname" or "confidence" not in table.columns:
        return set()
    rows = zip(table.lines, table.rows, strict=True)
    if denied := {line for line, row in rows if row["confidence"] and mark(row["confidence"]) == 0}:
        logger.warning(
            "Left out %s of %s with a confidence of 0, which says that the label is absent.",
            *(counted(len(denied), "row"), table.name),
        )
    return denied


def _predicted_rows(table: Table, chosen: LabelColumns) -> set[int]:
    """The lines that a model labelled, by the labels' heading or by a column that says how."""
    if chosen.names and heads_predictions(table.as_written(chosen.names)):
        return {*table.lines}
    hows = [c for c in table.columns if c != chosen.names and _HOW & {*words_in(c)}]
    rows = zip(table.lines, table.rows, strict=True)
    return {line for line, row in rows if any(row[c].lower() in _BY_A_MODEL for c in hows)}


def _provenance(row: dict[str, Any], has_statuses: bool) -> tuple[str, Status]:
    if {"annotation_id", "annotator"} <= row.keys():  # Label Studio, where `source` is the task's.
        return HUMAN, Status.OK if row["annotation_id"] else Status.PENDING
    source = row.get("source", "")
    status = Status((has_statuses and row.get("status", "").lower()) or Status.OK)
    return HUMAN if source.lower() in ("", HUMAN) else source, status


def _described(table: Table, chosen: LabelColumns) -> LabelledSet:
    """The set, as yet without its rows."""
    found = LabelledSet(table.name, declared=list(map(table.as_written, chosen.marks)))
    if chosen.names is None:
        found.column = ",".join(found.declared)
        found.origin = f"the 0/1 columns {abridged(found.declared)}"
    else:
        found.column = table.as_written(chosen.names)
        found.origin = f"the column {found.column!r}"
        found.is_guessed = not heads_labels(found.column)
    found.is_chosen = chosen.is_named
    others = (c for c in table.columns if c not in ("image", chosen.names) and heads_labels(c))
    found.alternatives = ways_with("label_column", map(table.as_written, others))
    if "image" in table.columns:
        image = table.as_written("image")
        where = repr(image) if image else "the column with no heading"
        found.origin += f", for the images in {where}"
    return found
