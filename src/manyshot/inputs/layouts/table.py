"""A table with a row for each image or question, in a file or in memory."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from manyshot.containers.tree import is_folder
from manyshot.errors import InputError
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.layouts.exports import JsonFile
from manyshot.inputs.table_rows import labelled_rows, row_item
from manyshot.items import Item
from manyshot.paths import AnyPath, is_path
from manyshot.tables.headers import HEADINGS, positions
from manyshot.tables.reading import (
    TABLE_SUFFIXES,
    Heading,
    Records,
    stream_frame,
    stream_records,
    stream_table,
    whole,
)
from manyshot.tables.settings import ReadSettings
from manyshot.tables.values import class_names, with_class_names

_ROWS_AT_ONCE = 64


class _Tabular(ABC):
    @abstractmethod
    def stream(self, source: Any, settings: ReadSettings) -> tuple[Heading, Records]: ...

    def items(self, source: Any, settings: ReadSettings) -> Iterator[Item]:
        heading, records = self.stream(source, settings)
        return (row_item(heading, line, row) for line, row in records)

    def labelled(self, source: Any, settings: ReadSettings) -> LabelledSet:
        return labelled_rows(whole(*self.stream(source, settings)), settings)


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
        nested = [
            k for k, v in content.items() if v and isinstance(v, list) and isinstance(v[0], dict)
        ]
        if nested and not positions(content, (*HEADINGS["image"], "question")):
            raise InputError(
                f"{source.path} is JSON in a layout that manyshot does not know; if "
                f"{nested[-1]!r} lists the images, save that array as a file of its own."
            )
        return stream_table(source.path, settings)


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
