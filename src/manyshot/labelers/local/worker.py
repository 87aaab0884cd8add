"""What a Ray worker does with a share of items, by the ordinary labeler and its node's store."""

import pickle
import socket
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manyshot.core.cluster import Share
from manyshot.core.errors import ModelError
from manyshot.core.items import fingerprint
from manyshot.core.options import Hardware
from manyshot.core.progress import no_progress
from manyshot.core.task import Prediction
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.images import Encoded
from manyshot.encoders.lenses import Lens
from manyshot.encoders.presets import ModelCache
from manyshot.labelers.local.classifier import Classifier
from manyshot.labelers.local.local_labeler import LocalLabeler, Passage
from manyshot.labelers.local.looks import Looks, Measure
from manyshot.labelers.local.views import View
from manyshot.stats.arrays import Floats, Indices
from manyshot.store import Store
from manyshot.store.database import store_folder
from manyshot.store.known_files import KnownFiles

_MODELS = ModelCache()


class LabelledPart(NamedTuple):
    """A share's predictions, and the little that the whole collection needs of its looks."""

    contents: str
    """A hash of what its files held, and of how they were shown."""
    predictions: list[Prediction]
    routed: Counter[int]
    sample: tuple[Indices, Floats]
    strangest: list[tuple[float, int]]
    column_weights: Floats
    notes: dict[str, str]


@dataclass(frozen=True)
class Worker:
    """Does a task with a labeler like the driver's, and returns its result with any warnings."""

    task: Callable[[LocalLabeler, Share, Any], Any]
    models: Sequence[tuple[EncoderSpec, Hardware, str]]
    """Each with its revision."""
    scores: int
    drivers_host: str
    drivers_store: Path
    drivers_folder: Path

    def __call__(self, share: Share, beside: Any) -> tuple[Any, dict[str, str]]:
        # Machines may share a home folder, and must not share an SQLite file.
        is_beside_driver = (host := socket.gethostname()) == self.drivers_host
        place = self.drivers_store if is_beside_driver else store_folder(None) / "nodes" / host
        with (
            Store(place.absolute()) as store,
            chdir(self.drivers_folder if self.drivers_folder.is_dir() else store.folder),
        ):
            encoders = [_MODELS.encoder(spec, store, on) for spec, on, _ in self.models]
            for encoder, (spec, _, revision) in zip(encoders, self.models, strict=True):
                if encoder.checkpoint.revision != revision:
                    raise ModelError(f"A Ray worker has another revision of {spec.name}.")
            labeler = LocalLabeler("", encoders, self.scores)
            share = share._replace(items=list(share.items))  # So that they keep their keys.
            return self.task(labeler, share, beside), labeler.decoder.notes.said


def label(
    fits: Sequence[Classifier], sampled: Indices, labeler: LocalLabeler, share: Share, saved: bytes
) -> bytes:
    """A pickled `LabelledPart`, by the first of the `fits`. It is the `saved` one if that holds."""

    def contents() -> str:
        return fingerprint([item.known_key for item in share.items])

    if saved:
        KnownFiles(labeler.encoders[0].store).identify(share.items)
        if pickle.loads(saved).contents == contents():
            return saved
    passage, start = Passage(), share.positions[0]
    answers = dict(labeler.predict(fits[0], share.items, no_progress, passage, fits[1:]))
    looks = passage.looks
    assert looks
    rows, sketches = looks.at(np.flatnonzero(np.isin(share.positions, sampled)))
    part = LabelledPart(
        contents(),
        [answers[row] for row in range(len(answers))],
        passage.routed,
        (start + rows, sketches),
        [(gap, start + row) for gap, row in looks.strangest()],
        looks.column_weights,
        labeler.decoder.notes.said,
    )
    return pickle.dumps(part)


def encode(
    views: Sequence[View], lens: Lens | None, labeler: LocalLabeler, share: Share, _: None
) -> list[Encoded]:
    return list(labeler.encode(share.items, views, no_progress, lens))


def measure(
    how: Measure,
    views: Sequence[View],
    lens: Lens | None,
    labeler: LocalLabeler,
    share: Share,
    beside: Floats,
) -> list[tuple[Indices, Floats]]:
    looks, positions = Looks(views, None, None), np.array(share.positions)
    deque(looks.passing(labeler.encode(share.items, views, no_progress, lens), views), maxlen=0)
    return [(positions[rows], found) for rows, found in looks.measured(how, beside.__getitem__)]
