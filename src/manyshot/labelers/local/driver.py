"""The local labeler on Ray: handing out shares of a collection, and joining what comes back."""

import hashlib
import heapq
import pickle
import socket
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from importlib.metadata import version
from operator import length_hint
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from manyshot.core.cluster import Results, Share, Tasks, connected
from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.item_spool import bare_chunks
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import AUTO, Hardware
from manyshot.core.task import Prediction, Status
from manyshot.core.terminal import SaidOnce
from manyshot.encoders.encoder import Encoder
from manyshot.encoders.hardware import lacking_for
from manyshot.encoders.images import GPU_BATCH_SIZE, Encoded
from manyshot.encoders.lenses import Lens
from manyshot.labelers.interface import STRANGEST, Predictions
from manyshot.labelers.local import worker
from manyshot.labelers.local.classifier import Classifier
from manyshot.labelers.local.local_labeler import Passage
from manyshot.labelers.local.looks import Beside, Looks, Measure, sampled
from manyshot.labelers.local.views import View
from manyshot.stats.arrays import Floats, Indices
from manyshot.store.parts import Homes, SavedParts

_SMALLEST_SHARE, _LARGEST_SHARE, _FEWEST_SHARES = 32, 1024, 128
_FATAL = "a Ray worker died each time that it was given this image"


class Driver:
    """It stays connected until the encoders' store is closed."""

    def __init__(
        self, address: str, encoders: Sequence[Encoder], scores: int, notes: SaidOnce
    ) -> None:
        self._encoders, self._scores, self._notes = encoders, scores, notes
        self._store = store = encoders[0].store
        store.closing.enter_context(connected(address))
        self._parts = store.closing.enter_context(SavedParts(store))
        self._gpus = gpus_for_a_worker(encoders[0].model.hardware)

    def predict(
        self, fits: Sequence[Classifier], items: Sequence[Item], passage: Passage
    ) -> Predictions:
        """As `LocalLabeler.predict`, by the first of the `fits`."""
        size, names = self._share_size(items), [one.name for one in self._encoders]
        settings = names, self._encoders[0].model.hardware.precision, self._scores, len(items)
        job = fingerprint(version("manyshot"), _digest_of(fits[0]), *settings)
        looks = _LooksOnRay(self, fits[0], items, size)
        task, saved = (
            partial(worker.label, fits, sampled(len(items))),
            partial(self._parts.read, job),
        )
        with (
            self._parts.writing(job) as save,
            closing(self.map(task, _shares(items, size), saved)) as done,
        ):
            for positions, packed in done:
                if packed is None:
                    looks.fatal.add(positions[0])
                    yield positions[0], Prediction(Status.UNREADABLE, reason=_FATAL)
                    continue
                save(positions, packed)
                looks.add(part := pickle.loads(packed))
                self._say(part.notes)
                passage.routed += part.routed
                yield from zip(positions, part.predictions, strict=True)
        passage.looks = looks

    def encode(
        self, items: Iterable[Item], views: Sequence[View], lens: Lens | None
    ) -> Generator[Encoded, None, None]:
        shares = _shares(items, self._share_size(items))
        with closing(self.map(partial(worker.encode, views, lens), shares, lambda _: None)) as done:
            for _, encoded in done:
                yield from encoded or [UnreadableImage(_FATAL)]

    def map(
        self, task: Callable[..., Any], shares: Iterator[Share], beside: Callable[[Any], Any]
    ) -> Results:
        """As `Tasks.results`. A share returns to the node whose store has its vectors."""
        models = [(e.model.spec, e.model.hardware, e.checkpoint.revision) for e in self._encoders]
        here = socket.gethostname(), self._store.folder.absolute(), Path.cwd()
        work, key = worker.Worker(task, models, self._scores, *here), self._encoders[-1].name
        homes = (Homes.read(self._store, key) or Homes()).nodes
        try:
            with closing(Tasks(work, beside, homes, self._gpus).results(shares)) as done:
                for positions, outcome in done:
                    result, notes = outcome or (None, {})
                    self._say(notes)
                    yield positions, result
        finally:
            Homes(nodes=homes).save(self._store, key)

    def _say(self, notes: dict[str, str]) -> None:
        for topic, words in notes.items():
            self._notes.say(topic, words)

    def _share_size(self, items: Iterable[Item]) -> int:
        """The number of workers has no say, so that another cluster can resume the run."""
        least = GPU_BATCH_SIZE if self._gpus else _SMALLEST_SHARE
        return min(max(least, length_hint(items) // _FEWEST_SHARES), _LARGEST_SHARE)


class _LooksOnRay(Looks):
    """Holds what the parts say of them. For anything else, the workers look again."""

    def __init__(self, driver: Driver, fit: Classifier, items: Sequence[Item], size: int) -> None:
        super().__init__(fit.route.first.views, fit.checks, fit.usual)
        self._driver, self._bank, self._items, self._rows_in_a_block = driver, fit.bank, items, size
        self._all = self._rows = range(len(items))
        self._sample, self._strangest = self._joined([]), list[tuple[float, int]]()
        self.fatal = set[int]()

    def add(self, part: worker.LabelledPart) -> None:
        if len(part.sample[0]):
            self._sample = self._joined([self._sample, part.sample])
        self._strangest = heapq.nlargest(STRANGEST, self._strangest + part.strangest)
        self.column_weights = max(self.column_weights, part.column_weights, key=len)

    def sample(self) -> tuple[Indices, Floats]:
        return self._sample if self._rows is self._all else super().sample()

    def strangest(self) -> list[tuple[float, int]]:
        return self._strangest if self._rows is self._all else super().strangest()

    def _measured(
        self, measure: Measure, beside: Beside, blocks: Iterable[tuple[Indices, list[int]]]
    ) -> Iterator[tuple[Indices, Floats]]:
        def shares() -> Iterator[Share]:
            for positions, rows in blocks:
                first = self._items[rows[0] - rows[0] % self._rows_in_a_block]
                if safe := [n for n, row in enumerate(rows) if row not in self.fatal]:
                    (some,) = bare_chunks((self._items[rows[n]] for n in safe), len(safe))
                    yield _share(first, positions[safe].tolist(), some)

        task = partial(worker.measure, measure, self._views, self._bank)
        for _, found in self._driver.map(task, shares(), lambda some: beside(np.array(some))):
            yield from found or ()


def gpus_for_a_worker(hardware: Hardware) -> int:
    """A GPU that a worker could not use would only limit the number of workers."""
    import ray

    has_gpus = bool(ray.cluster_resources().get("GPU"))
    if hardware.device == AUTO:
        return int(has_gpus and not hardware.rules_out_a_gpu and not lacking_for("cuda"))
    if hardware.device.startswith("cuda:"):
        raise InputError(f"Ray gives each worker a card, so pass cuda, and not {hardware.device}.")
    if hardware.device == "cuda" and not has_gpus:
        raise InputError("--device cuda cannot be used: the Ray cluster has no GPU.")
    return int(hardware.device == "cuda")


def _shares(items: Iterable[Item], size: int) -> Iterator[Share]:
    for number, some in enumerate(bare_chunks(items, size)):
        yield _share(some[0], range(number * size, number * size + len(some)), some)


def _share(first: Item, positions: Sequence[int], items: Sequence[Item]) -> Share:
    return Share(fingerprint(first.full_name)[:12], positions, items)


def _digest_of(fit: Classifier) -> str:
    class Steady(pickle.Pickler):
        """A set's order differs from one process to the next."""

        def persistent_id(self, value: Any) -> str | None:
            return repr(sorted(value)) if isinstance(value, set | frozenset) else None

    digest = hashlib.sha256()
    Steady(SimpleNamespace(write=digest.update), protocol=4).dump(fit)
    return digest.hexdigest()
