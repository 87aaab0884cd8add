"""CoOp's split files: for each split, a list of `[path, number, class name]`."""

import logging
from collections.abc import Iterator

from manyshot.inputs.layouts.exports import Entry, Export, JsonFile
from manyshot.tables.settings import ReadSettings
from manyshot.tables.splits import chosen_splits, kind_of
from manyshot.tables.values import as_names

logger = logging.getLogger(__name__)


class CoopSplits(Export):
    kind = "CoOp splits"

    def accepts(self, source: object) -> bool:
        splits = source.content if isinstance(source, JsonFile) else None
        if not isinstance(splits, dict) or not splits:
            return False
        return all(kind_of(name) and isinstance(rows, list) for name, rows in splits.items())

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        splits = [name for name, rows in source.content.items() if rows]
        chosen = chosen_splits(splits, settings.is_truth) if labelled else splits
        if chosen != splits:
            logger.info("Of the splits in %s, took %s.", source.path, " and ".join(chosen))
        for split in chosen:
            yield from (Entry(path, as_names(name)) for path, _, name in source.content[split])
