"""From images to features, and from the head's arrays to predictions."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import chain, compress, repeat
from typing import Any

import numpy as np

from manyshot.encoders import cluster, ray_session
from manyshot.encoders.images import Encoded, count_unencoded, encode_images
from manyshot.encoders.presets import encoders_for
from manyshot.errors import InputError, UnreadableImage
from manyshot.inputs.sampling import bound_together
from manyshot.items import Item
from manyshot.labelers.base import Predictions, Progress
from manyshot.labelers.local.arrays import Array, EncodedExamples, EncodedNames, Indices
from manyshot.labelers.local.multi_label import MultiLabelHead
from manyshot.labelers.local.names import encode_names
from manyshot.labelers.local.novelty import Novelty
from manyshot.labelers.local.single_label import SingleLabelHead
from manyshot.store import Store
from manyshot.streams import chunks
from manyshot.task import HUMAN, Example, Prediction, Status, Task

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 64


class LocalLabeler:
    """`name` is `local`, `local:fast` or `local:<hub id or folder>`. Models load once.

    Each prediction keeps the chances of its `scores` likeliest classes. With `ray`, an
    address or `local`, that Ray cluster encodes the images.
    """

    def __init__(self, name: str, store: Store, scores: int = 0, ray: str | None = None) -> None:
        self.ray = ray
        self.name = name
        self.scores = scores
        self.encoders = encoders_for(name, store)

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> "LocalPlan":
        images = chain(items, (example.item for example in examples))
        if any(item.question for item in images):
            raise InputError("Text questions need a prompted model.")
        return LocalPlan(self, task, examples, items)


class LocalPlan:
    def __init__(
        self, labeler: LocalLabeler, task: Task, examples: Sequence[Example], items: Sequence[Item]
    ) -> None:
        self._name = labeler.name
        self._encoders = labeler.encoders
        self._scores = labeler.scores
        self._ray = labeler.ray
        self._task = task
        self._examples = examples
        self._items = items
        self._head_type = MultiLabelHead if task.multi_label else SingleLabelHead

    def estimate(self) -> dict[str, Any]:
        images = chain(self._items, (example.item for example in self._examples))
        return self.spent() | {"images_to_encode": count_unencoded(self._encoders, images)}

    def spent(self) -> dict[str, Any]:
        return {
            "examples": len(self._examples),
            "cost_usd": 0.0,
            "class_prior": self._head_type.class_prior,
        }

    def run(self, progress: Progress) -> Predictions:
        self._check_every_class_is_known()
        with ray_session.connected(self._ray) if self._ray else nullcontext():
            yield from self._run(progress)

    def _run(self, progress: Progress) -> Predictions:
        examples = self._encode_examples(progress)
        self._check_every_class_is_known()  # Its only example may have been unreadable.
        names = self._encode_names()
        head = self._head_type(examples, names)
        novelty = Novelty(examples, names) if self._task.allow_unknown else None
        if novelty and not novelty.can_tell:
            logger.warning("%s has too few examples to tell when no class fits.", self._name)
        with closing(self._encode(self._items, progress)) as encoded:
            labelled = (self._label(rows, head, novelty) for rows in chunks(encoded, _ROWS_AT_ONCE))
            yield from enumerate(chain.from_iterable(labelled))

    def _check_every_class_is_known(self) -> None:
        shown = {label for example in self._examples for label in example.labels}
        lacking = [name for name in self._task.classes if name not in shown]
        if lacking and not self._encoders[0].checkpoint.reads_text:
            raise InputError(
                f"{self._name} cannot read class names, so every class needs an example, and "
                f"{lacking[0]!r} has none; add examples, or use --model local."
            )

    def _encode(self, items: Sequence[Item], progress: Progress) -> Generator[Encoded, None, None]:
        if self._ray:
            return cluster.encode_on_ray(self._encoders, items, progress)
        return encode_images(self._encoders, items)

    def _encode_examples(self, progress: Progress) -> EncodedExamples:
        readable, total = [], len(self._examples)
        vectors = self._encode([example.item for example in self._examples], progress)
        for done, (example, encoded) in enumerate(zip(self._examples, vectors, strict=True), 1):
            if isinstance(encoded, UnreadableImage):
                logger.warning("The example %s is left out: %s.", example.item.name, encoded)
            else:
                readable.append((example, encoded))
            progress("Encoding examples", done, total)
        # Folds follow this order, so the order in which examples were listed changes nothing.
        readable.sort(key=lambda pair: (pair[0].item.key, pair[0].labels))
        self._examples = examples = [example for example, _ in readable]
        classes = self._task.classes
        labels = [[name in example.labels for name in classes] for example in examples]
        return EncodedExamples(
            features=np.array([vector for _, vector in readable], dtype=float),
            labels=np.array(labels, dtype=bool).reshape(-1, len(classes)),
            groups=_link(examples),
            human=np.array([example.source == HUMAN for example in examples], dtype=bool),
        )

    def _encode_names(self) -> EncodedNames | None:
        reader = self._encoders[0]
        return encode_names(reader, self._task) if reader.checkpoint.reads_text else None

    def _label(
        self, batch: list[Encoded], head: SingleLabelHead | MultiLabelHead, novelty: Novelty | None
    ) -> Iterator[Prediction]:
        vectors = [encoded for encoded in batch if not isinstance(encoded, UnreadableImage)]
        answers = self._answer(np.array(vectors, dtype=float), head, novelty)
        for encoded in batch:
            if isinstance(encoded, UnreadableImage):
                yield Prediction(Status.UNREADABLE, reason=str(encoded))
            else:
                yield next(answers)

    def _answer(
        self, features: Array, head: SingleLabelHead | MultiLabelHead, novelty: Novelty | None
    ) -> Iterator[Prediction]:
        strangeness = novelty.probabilities(features) if novelty else np.zeros(len(features))
        tops = map(self._top, head.probabilities(features)) if self._scores else repeat(None)
        for row, confidence, strange in zip(*head.predict(features), strangeness, strict=True):
            scores = next(tops)
            if strange > 0.5:
                yield Prediction(Status.UNKNOWN, confidence=float(strange), scores=scores)
            else:
                labels = tuple(compress(self._task.classes, row))
                yield Prediction(
                    Status.OK, labels, float(confidence), head.calibrated, scores=scores
                )

    def _top(self, probabilities: Array) -> dict[str, float]:
        best = np.argsort(-probabilities, kind="stable")[: self._scores]
        return {self._task.classes[column]: float(probabilities[column]) for column in best}


def _link(examples: Sequence[Example]) -> Indices:
    """Number the examples so that those with the same content or group share a number."""
    numbers = np.zeros(len(examples), dtype=np.intp)
    for number, members in enumerate(bound_together(examples)):
        numbers[members] = number
    return numbers
