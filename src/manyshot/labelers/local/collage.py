"""A collage reader that needs no key: the local head, on cells instead of whole images."""

from collections.abc import Generator, Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from manyshot.collage.arranger import Arrangement
from manyshot.collage.cell_encoder import CollageEncoder
from manyshot.encoders.images import Encoded
from manyshot.errors import InputError
from manyshot.inputs.sampling import distinct
from manyshot.items import Item, key_or_fault
from manyshot.labelers.base import Predictions, Progress
from manyshot.labelers.local.arrays import EncodedExamples
from manyshot.labelers.local.labeler import LocalLabeler, LocalPlan
from manyshot.options import Options
from manyshot.store import Store
from manyshot.task import Example, Task

_CELLS_TO_FIT = 1500
_MOST_DEALS = 8


class CollageReader(LocalLabeler):
    """With `arranged`, the items are distinct, and fill the cells in the order given."""

    def __init__(
        self, options: Options, store: Store, scores: int = 0, arranged: bool = False
    ) -> None:
        super().__init__(options.model, store, scores)
        self.options = options
        self.arranged = arranged
        self.arrangement = Arrangement(options, store)
        self.cells = CollageEncoder(options.model, self.arrangement.side, store)

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> LocalPlan:
        if any(item.question for item in items):
            raise InputError("Text questions cannot be put into grids.")
        return _CollagePlan(self, task, examples, list(items))


class _CollagePlan(LocalPlan):
    def __init__(
        self, reader: CollageReader, task: Task, examples: Sequence[Example], items: Sequence[Item]
    ) -> None:
        super().__init__(reader, task, examples, items)
        self._reader = reader
        self._deal = 0
        self._check_every_class_is_known()

    def estimate(self) -> dict[str, Any]:
        return self.spent() | {"images_to_encode": None}

    def run(self, progress: Progress) -> Predictions:
        # The head was checked on random collages, and other company shifts its features.
        as_checked = self._reader.options.arrange == "random"
        for position, prediction in super().run(progress):
            yield position, replace(prediction, calibrated=prediction.calibrated and as_checked)

    def _check_every_class_is_known(self) -> None:
        shown = {label for example in self._examples for label in example.labels}
        if lacking := [name for name in self._task.classes if name not in shown]:
            raise InputError(
                f"{self._name} reads collages from examples alone, and {lacking[0]!r} has none."
            )

    def _encode_examples(self, progress: Progress) -> EncodedExamples:
        """Company colours a cell's features, so few examples are each seen in several collages."""
        deals = []
        for deal in range(np.clip(_CELLS_TO_FIT // len(self._examples), 1, _MOST_DEALS)):
            self._deal = deal
            deals.append(astuple(super()._encode_examples(progress)))
        return EncodedExamples(*map(np.concatenate, zip(*deals, strict=True)))

    def _encode_names(self) -> None:
        return None

    def _encode(self, items: Sequence[Item], progress: Progress) -> Generator[Encoded, None, None]:
        reader, are_queries = self._reader, items is self._items
        order = items
        if not are_queries:
            order = distinct(items, reader.options.seed + self._deal)
        elif not reader.arranged:
            order = reader.arrangement.order(distinct(items, reader.options.seed), progress)
        vectors = {}
        for item, encoded in zip(order, reader.cells.encode(order), strict=True):
            vectors[item.key] = encoded
            progress("Reading collages", len(vectors), len(order))
        for key in map(key_or_fault, items):
            yield vectors[key] if isinstance(key, str) else key
