"""A collage reader that needs no key: the local head, on cells instead of whole images."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace

import numpy as np

from manyshot.core.errors import ClassWithoutExample, InputError
from manyshot.core.items import Item, key_or_fault
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Task
from manyshot.encoders.images import Encoded
from manyshot.encoders.presets import ModelCache
from manyshot.inputs.distinct import DistinctItems
from manyshot.labelers.base import Plan, Predictions
from manyshot.labelers.local.classifier import Classifier
from manyshot.labelers.local.fitting import Fitting
from manyshot.labelers.local.labeler import LocalLabeler, LocalPlan, Passage, as_arrays
from manyshot.labelers.local.views import NAMED, EncodedExamples, View
from manyshot.labelers.prompted.grids.arranger import Arrangement
from manyshot.labelers.prompted.grids.cell_encoder import CollageEncoder
from manyshot.store import Store

_CELLS_TO_FIT = 1500
_MOST_DEALS = 8


class CollageReader(LocalLabeler):
    """The local labeler on the cells of collages.

    With `in_order`, the items are distinct, and fill the cells in the order given.
    """

    def __init__(
        self,
        name: str,
        store: Store,
        models: ModelCache,
        arrangement: Arrangement,
        scores: int = 0,
        in_order: bool = False,
    ) -> None:
        self._arrangement, self._in_order = arrangement, in_order
        self._cells = CollageEncoder(name, arrangement.side, store, models, arrangement.hardware)
        super().__init__(name, [self._cells.encoder], scores)

    @property
    def views(self) -> list[View]:
        return [NAMED]

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        if any(item.question for item in items):
            raise InputError("Text questions cannot be put into grids.")
        shown = {label for example in examples for label in example.labels}
        self._require_examples(name for name in task.classes if name not in shown)
        return LocalPlan(self, task, examples, list(items))

    def fit(
        self,
        task: Task,
        examples: Sequence[Example],
        progress: Progress,
        items: Sequence[Item] = (),
    ) -> Classifier:
        """Company colours a cell's features, so few examples are each seen in several collages."""
        deals = []
        for deal in range(np.clip(_CELLS_TO_FIT // len(examples), 1, _MOST_DEALS)):
            shown = [example.item for example in examples]
            order = list(DistinctItems(shown, self._arrangement.seed + deal))
            vectors = list(self._read(shown, order, progress))
            deals.append(as_arrays(task, examples, self.views, vectors, progress))
            examples = [e for e, v in zip(examples, vectors, strict=True) if isinstance(v, list)]
        columns = zip(
            *((d.features[NAMED], d.labels, d.groups, d.human) for d in deals), strict=True
        )
        features, *others = map(np.concatenate, columns)
        encoded = EncodedExamples({NAMED: features}, *others)
        self._require_examples(encoded.lacking(task.classes))
        # Other company shifts a cell's features, which would pass for drift.
        classifier = Fitting(task, encoded, None).classifier()
        return replace(classifier, examples=len(examples), usual=None)

    def predict(
        self,
        classifier: Classifier,
        items: Sequence[Item],
        progress: Progress,
        passage: Passage,
    ) -> Predictions:
        # The head was checked on random collages, and other company shifts its features.
        as_checked = self._arrangement.is_random
        for position, prediction in super().predict(classifier, items, progress, passage):
            yield position, replace(prediction, calibrated=prediction.calibrated and as_checked)

    def encode(
        self, items: Iterable[Item], views: Sequence[View], progress: Progress
    ) -> Generator[Encoded, None, None]:
        order = items = list(items)
        if not self._in_order:
            shuffled = list(DistinctItems(items, self._arrangement.seed))
            order = self._arrangement.order(shuffled, progress)
        yield from self._read(items, order, progress)

    def count_unencoded(self, *jobs: object) -> None:
        return None

    def _require_examples(self, lacking: Iterable[str]) -> None:
        if (name := next(iter(lacking), None)) is not None:
            raise ClassWithoutExample(
                f"{self.name} reads collages from examples alone, and {name!r} has none."
            )

    def _read(
        self, items: Sequence[Item], order: Sequence[Item], progress: Progress
    ) -> Generator[Encoded, None, None]:
        """The items' vectors, from collages that are filled in `order`."""
        vectors = {}
        for item, encoded in zip(order, self._cells.encode(order), strict=True):
            vectors[item.key] = encoded
            progress("Reading collages", len(vectors), len(order))
        for key in map(key_or_fault, items):
            yield vectors[key] if isinstance(key, str) else key
