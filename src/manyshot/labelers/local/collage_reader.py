"""A collage reader that needs no key: the local head, on cells instead of whole images."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from PIL.Image import Image, Resampling, new

from manyshot.core.errors import ClassWithoutExample, InputError, UnreadableImage
from manyshot.core.items import Item, fingerprint, key_or_fault
from manyshot.core.options import Hardware
from manyshot.core.progress import Progress
from manyshot.core.streams import chunks
from manyshot.core.task import Example, Task
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.images import Encoded
from manyshot.encoders.lenses import Bank
from manyshot.encoders.presets import DINO, PRESETS, ModelCache, encoders_for
from manyshot.images.decoding import decode
from manyshot.inputs.distinct import DistinctItems
from manyshot.labelers.interface import Plan, Predictions
from manyshot.labelers.local.classifier import Classifier
from manyshot.labelers.local.fitting import Fitting
from manyshot.labelers.local.local_labeler import LocalLabeler, LocalPlan, Passage, as_arrays
from manyshot.labelers.local.views import NAMED, EncodedExamples, View
from manyshot.labelers.prompted.grids import Arrangement, Grid
from manyshot.store import Store

_CELLS_TO_FIT = 1500
_MOST_DEALS = 8

_DINO_PATCH, _MOST_PATCHES = 14, 16
_COLLAGES_AT_ONCE = 4


class CollageReader(LocalLabeler):
    """The local labeler on the cells of collages.

    With `in_order`, the items are distinct, and fill the cells in the order given.
    """

    def __init__(
        self,
        name: str,
        store: Store,
        models: ModelCache,
        hardware: Hardware,
        arrangement: Arrangement,
        scores: int = 0,
        in_order: bool = False,
    ) -> None:
        self._arrangement, self._in_order = arrangement, in_order
        self._cells = CollageEncoder(name, arrangement.side, store, models, hardware)
        super().__init__(name, [self._cells.encoder], scores)

    @property
    def views(self) -> list[View]:
        return [NAMED]

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        if any(item.question for item in items):
            raise InputError("Questions cannot be put into grids.")
        shown = {label for example in examples for label in example.labels}
        self._require_examples(name for name in task.classes if name not in shown)
        return LocalPlan(self, task, examples, list(items))

    def fit(
        self,
        task: Task,
        examples: Sequence[Example],
        progress: Progress,
        items: Sequence[Item] = (),
        bank: Bank | None = None,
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
        features, labels, groups, human = map(np.concatenate, columns)
        encoded = EncodedExamples({NAMED: features}, labels, groups, human, deals[0].are_grouped)
        self._require_examples(encoded.lacking(task.classes))
        classifier = Fitting(task, encoded, None).classifier()
        return replace(classifier, examples=len(examples))

    def predict(
        self,
        classifier: Classifier,
        items: Sequence[Item],
        progress: Progress,
        passage: Passage,
        later: Sequence[Classifier] = (),
    ) -> Predictions:
        # The head was calibrated on random collages, and other company shifts its features.
        as_calibrated = self._arrangement.arranger is None
        for position, prediction in super().predict(classifier, items, progress, passage):
            yield position, replace(prediction, calibrated=prediction.calibrated and as_calibrated)
        passage.looks = None  # That shift would pass for drift.

    def encode(
        self, items: Iterable[Item], views: Sequence[View], progress: Progress, lens: object = None
    ) -> Generator[Encoded, None, None]:
        order = items = list(items)
        if not self._in_order:
            shuffled = list(DistinctItems(items, self._arrangement.seed))
            order = self._arrangement.order(shuffled, progress)
        yield from self._read(items, order, progress)

    def count_unencoded(self, *jobs: object, lens: object = None) -> None:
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


class CollageEncoder:
    """Reads a collage in one pass: an image's vector is the mean of its cell's patch tokens."""

    def __init__(
        self, model: str, side: int, store: Store, models: ModelCache, hardware: Hardware
    ) -> None:
        # A cell is a whole number of patches.
        self._grid = Grid(side, _DINO_PATCH * (_MOST_PATCHES // side) * side)
        if model in PRESETS:
            dino = EncoderSpec(DINO, self._grid.size, built_in=True)
            self.encoder = models.encoder(dino, store, hardware)
        else:
            (self.encoder,) = encoders_for(model, store, models, hardware)

    def encode(self, items: Sequence[Item]) -> Iterator[Encoded]:
        """The items fill cells in their order. An unreadable one leaves its cell blank."""
        for collages in chunks(chunks(items, self._grid.cells), _COLLAGES_AT_ONCE):
            yield from self._encode(collages)

    def _encode(self, collages: Sequence[Sequence[Item]]) -> Iterator[Encoded]:
        side = self._grid.side
        keys = [fingerprint("cells", side, [item.key for item in members]) for members in collages]
        vectors, errors = self.encoder.load(keys), dict[Item, UnreadableImage]()
        if fresh := {k: c for k, c in zip(keys, collages, strict=True) if k not in vectors}:
            drawn = [self._grid.draw([self._tile(i, errors) for i in c]) for c in fresh.values()]
            cells = self.encoder.model.tower.encode_cells(drawn, side)
            vectors |= zip(fresh, cells.reshape(len(fresh), -1), strict=True)
            whole = {k: vectors[k] for k, c in fresh.items() if errors.keys().isdisjoint(c)}
            self.encoder.save(whole, self.encoder.model.tower.precision)
            vectors |= self.encoder.load(whole)
        for key, members in zip(keys, collages, strict=True):
            for item, vector in zip(members, vectors[key].reshape(side**2, -1), strict=False):
                yield errors.get(item) or [vector]

    def _tile(self, item: Item, errors: dict[Item, UnreadableImage]) -> Image:
        size = (self._grid.largest_cell,) * 2
        try:
            return decode(item, at_least=size[0]).resize(size, Resampling.BICUBIC)
        except UnreadableImage as error:
            errors[item] = error.detached()
            return new("RGB", size, "gray")
