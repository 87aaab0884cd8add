"""The `search` job: a collection, ranked by words, by example images, or by both."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import FOR_SEARCHING, Options, ReadSettings
from manyshot.core.parts import KIND
from manyshot.core.paths import AnyPath
from manyshot.core.progress import Progress
from manyshot.core.replacing import file_stamp
from manyshot.core.streams import Mapped
from manyshot.core.summary import Json
from manyshot.images.ranges import all_on_ranges
from manyshot.inputs.sources import Source, SpooledItems, read_items, source_files
from manyshot.inputs.tables.locating import paths_from
from manyshot.inputs.tables.reading import stream_verbatim
from manyshot.inputs.tables.writing import check_output, write_table
from manyshot.inputs.tiles import as_tile
from manyshot.jobs.preparing import with_a_range
from manyshot.labelers.factory import LabelerFactory, is_local
from manyshot.labelers.local.search_index import Query, SearchIndex
from manyshot.labelers.local.views import Array
from manyshot.labels.predictions import PredictedRows
from manyshot.labels.row import NO_SOURCE, out_of_the_way
from manyshot.store import Store

if TYPE_CHECKING:
    from pandas import DataFrame

_SCORE, _DIGITS, _IN_THE_SUMMARY = "score", 3, 10


class Ranking:
    """A search's outcome, best first.

    `summary` is what `--json` prints, and `table` is the output as a DataFrame.
    """

    def __init__(self, columns: _Columns, scores: Array, top: int | None) -> None:
        order = np.argsort(-scores, kind="stable")[:top]
        self.items: Sequence[Item] = Mapped(columns.items.__getitem__, order.data)
        self._columns, self._scores = columns, scores[order].round(_DIGITS)
        best = zip(self.items[:_IN_THE_SUMMARY], self._scores, strict=False)
        self.summary: Json = {
            "items": len(scores),
            "unreadable": int(np.isnan(scores).sum()),
            "rows": len(order),
            "best": [{"image": i.full_name, _SCORE: float(s)} for i, s in best if not np.isnan(s)],
            "output": None,
        }

    @cached_property
    def table(self) -> DataFrame:
        import pandas as pd

        rows = ([i.content if i.is_in_memory else i.name, *cells] for i, cells in self._rows())
        return pd.DataFrame(rows, columns=self._columns.names)

    def write(self, path: AnyPath) -> None:
        cell_for = paths_from(path.parent)
        rows = ([cell_for(i.path) if i.path else i.name, *cells] for i, cells in self._rows())
        write_table(path, self._columns.names, rows)
        self.summary["output"] = str(path)

    def _rows(self) -> Iterator[tuple[Item, list[Any]]]:
        for item, score in zip(self.items, self._scores, strict=True):
            yield item, [None if np.isnan(score) else float(score), *self._columns.cells(item)]

    def __repr__(self) -> str:
        return f"Ranking(items={self.summary['items']}, rows={len(self.items)})"

    def _repr_html_(self) -> str:
        from manyshot.report.notebook import grid

        return grid(repr(self), self.items, ([f"{score:.3f}"] for score in self._scores))


class _Columns:
    """As in a table of labels, so that an input's `label` becomes `input_label`."""

    def __init__(self, items: Sequence[Item]) -> None:
        rows = PredictedRows(items, (), NO_SOURCE)
        self.items, self._parts = items, rows.part_columns
        self._passed = list(rows.passed.values())
        self.names = ["image", _SCORE, *self._parts, *out_of_the_way([*rows.passed], [_SCORE])]

    def cells(self, item: Item) -> list[str]:
        said = item.part.cells | {KIND: item.kind.value}
        return [*(said[n] for n in self._parts), *(item.columns.get(n, "") for n in self._passed)]


def search_job(
    images: Source,
    texts: Sequence[str],
    like: Source,
    output: AnyPath | None,
    options: Options,
    progress: Progress,
    top: int | None = None,
) -> Ranking:
    """With `top`, only so many of the best are kept."""
    if not is_local(options.model):
        raise InputError(f"A search takes a local model, such as local, and not {options.model}.")
    if unused := options.given_outside(FOR_SEARCHING):
        raise InputError(f"A search has no use for {unused[0]}.")
    if top is not None and not (isinstance(top, int | np.integer) and top >= 1):
        raise InputError("--top must be a whole number, and at least 1.")
    if not (listed := SpooledItems(images, options.reading)):
        raise InputError("There are no images to search.")
    columns, inputs = _Columns(listed), [*source_files(images), *source_files(like)]
    if output:
        _require_replaceable(output, inputs, columns.names, min(len(listed), top or len(listed)))
    shown = read_items(like, ReadSettings(bands=options.bands))
    shown = list(map(as_tile, shown)) if options.tile else shown
    value_range = with_a_range(options, (), listed).value_range
    with Store(options.store) as store:
        labeler = LabelerFactory(store, "search").local(options)
        query = Query(labeler, texts, all_on_ranges(shown, value_range))
        index = SearchIndex(labeler, all_on_ranges(listed, value_range), progress, not shown)
    ranking = Ranking(columns, index.scores(query), top)
    if output:
        _require_replaceable(output, inputs, columns.names, 0)  # Encoding may have taken hours.
        ranking.write(output)
    ranking.summary["model"] = options.model
    return ranking


def _require_replaceable(
    path: AnyPath, inputs: Sequence[AnyPath], columns: Sequence[str], rows: int
) -> None:
    """Only another search's table is, and only if it has no column that this one lacks."""
    check_output(path, [], overwrite=True, rows=rows)
    if not file_stamp(path):
        return
    if any(path.resolve() == one.resolve() for one in inputs):
        raise InputError(f"{path} is an input of this search; choose another output.")
    with suppress(InputError):
        there = stream_verbatim(path)[0].columns
        if _SCORE in there and {*there} <= {*columns}:
            return
    raise InputError(f"{path} holds something else than such a search; choose another output.")
