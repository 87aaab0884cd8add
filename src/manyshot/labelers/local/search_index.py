"""Scoring a collection's features against words and example images."""

import logging
import tempfile
import weakref
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from manyshot.core.errors import InputError, StoreError, UnreadableImage
from manyshot.core.items import NO_BOX, Item
from manyshot.core.progress import Progress, no_progress
from manyshot.core.wording import counted
from manyshot.encoders.tower import Stage
from manyshot.inputs.frames import frames_of
from manyshot.labelers.local.local_labeler import LocalLabeler, readable, refuse_questions
from manyshot.labelers.local.views import Array, View, unit

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 256
_WEIGHT_OF_OTHERS = 0.5
"""Beside the first encoder. At full weight, DINOv2 drowns what SigLIP reads, such as a brand."""


class Query:
    """The mean vector of some words, and the vectors of some images. They describe one thing."""

    def __init__(self, labeler: LocalLabeler, texts: Sequence[str], like: Sequence[Item]) -> None:
        words, reader = list(filter(None, map(readable, texts))), labeler.encoders[0]
        if not (words or like):
            raise InputError("A search needs some words or an image: give --text or --like.")
        if words and not reader.checkpoint.reads_text:
            raise InputError(
                f"{labeler.name} cannot read words. Search by an image, or use --model local."
            )
        self.words = reader.encode_texts(words).mean(axis=0) if words else None
        self.images = []
        for position, vector in _vectors(labeler, like, len(labeler.encoders), no_progress):
            if isinstance(vector, UnreadableImage):
                raise InputError(f"{like[position].full_name} cannot be searched by: {vector}.")
            self.images.append(vector)


class SearchIndex:
    """The items' vectors in a temporary file, which is quick to read again for each query.

    One that is `for_words` alone spares the images all but the first encoder.
    """

    def __init__(
        self,
        labeler: LocalLabeler,
        items: Sequence[Item],
        progress: Progress,
        for_words: bool = False,
    ) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._items, self._owners = len(items), array("q")
        encoders, faults, first_fault = 1 if for_words else len(labeler.encoders), 0, ""
        for position, vector in _vectors(labeler, items, encoders, progress):
            if not isinstance(vector, UnreadableImage):
                self._add(position, vector)
            elif str(vector) != NO_BOX:
                faults += 1
                first_fault = first_fault or f"{items[position].full_name}: {vector}"
            progress("Looking at the images", position + 1, len(items))
        if not self._owners:
            raise InputError(f"None of the images can be read, such as {first_fault or NO_BOX}.")
        if faults:
            logger.warning("%s cannot be read, such as %s.", counted(faults, "image"), first_fault)
        total = np.sum([rows.sum(axis=0, dtype=float) for rows in self._blocks()], axis=0)
        self._centre = (total / len(self._owners)).astype(np.float32)
        lengths = [np.linalg.norm(rows - self._centre, axis=1) for rows in self._blocks()]
        self._lengths = np.concatenate(lengths).clip(1e-6)

    def scores(self, query: Query) -> Array:
        """In standard deviations above the mean, or NaN if unreadable. A clip has its best frame's.

        Images are compared by what sets them apart from the collection's mean.
        """
        directions = np.zeros((2, len(self._centre)), np.float32)
        if query.words is not None:
            directions[0, : len(query.words)] = query.words
        if query.images:
            directions[1] = unit(np.array(query.images) - self._centre).mean(axis=0)
        by_words, by_images = np.concatenate([rows @ directions.T for rows in self._blocks()]).T
        by_images = (by_images - self._centre @ directions[1]) / self._lengths
        best = np.full(self._items, np.nan)
        np.fmax.at(best, self._owners, _standard(_standard(by_words) + _standard(by_images)))
        return best

    def _add(self, position: int, vector: Array) -> None:
        try:
            self._file.write(vector.tobytes())
            self._file.flush()
        except OSError as error:
            raise StoreError(
                f"A temporary file cannot be written: {error.strerror}; make room, or set TMPDIR."
            ) from error
        self._owners.append(position)
        self._width = len(vector)

    def _blocks(self) -> Iterator[Array]:
        """Each overwrites the last."""
        block = np.empty((_ROWS_AT_ONCE, self._width), np.float32)
        self._file.seek(0)
        while size := self._file.readinto(block.data):
            yield block[: size // block[0].nbytes]


def _vectors(
    labeler: LocalLabeler, items: Sequence[Item], encoders: int, progress: Progress
) -> Iterator[tuple[int, Array | UnreadableImage]]:
    """Those of the first `encoders`, end to end, with the item's position. A clip has several."""
    views, positions = [View(number, Stage.LAST) for number in range(encoders)], deque[int]()

    def frames() -> Iterator[Item]:
        for position, item in enumerate(items):
            refuse_questions([item])
            for frame in frames_of(item, labeler.encoders[0].store):
                positions.append(position)
                yield frame

    with closing(labeler.encode_collection(frames(), views, progress)) as encoded:
        for parts in encoded:
            yield (
                positions.popleft(),
                parts if isinstance(parts, UnreadableImage) else _joined(parts),
            )


def _joined(parts: Sequence[Array]) -> Array:
    return np.concatenate([parts[0], *(_WEIGHT_OF_OTHERS * part for part in parts[1:])])


def _standard(scores: Array) -> Array:
    scores = scores.astype(float)
    return np.asarray((scores - scores.mean()) / max(scores.std(), 1e-9))
