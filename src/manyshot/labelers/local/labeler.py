"""The local labeler's two steps: fit a classifier to the examples, then label the items with it."""

import logging
from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import chain

import numpy as np

from manyshot.encoders import cluster, ray_session
from manyshot.encoders.encoder import Encoder
from manyshot.encoders.images import Encoded, count_unencoded, encode_images
from manyshot.errors import InputError, UnreadableImage
from manyshot.inputs.sampling import bound_together
from manyshot.items import Item
from manyshot.labelers.base import Labeler, Plan, Predictions
from manyshot.labelers.local.arrays import EncodedExamples, Indices
from manyshot.labelers.local.classifier import Classifier, head_for
from manyshot.labelers.local.names import encode_names
from manyshot.progress import Progress
from manyshot.summary import Estimate, Setup, Spending
from manyshot.task import HUMAN, Example, Task

logger = logging.getLogger(__name__)


class LocalLabeler(Labeler):
    """A head on frozen encoders, of which only the first is asked to read class names.

    Each prediction keeps the probabilities of its `scores` likeliest classes. With `ray`, an
    address or `local`, that Ray cluster encodes the images.
    """

    def __init__(
        self, name: str, encoders: Sequence[Encoder], scores: int = 0, ray: str | None = None
    ) -> None:
        self._name, self.encoders, self._scores, self._ray = name, encoders, scores, ray

    @property
    def name(self) -> str:
        return self._name

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        refuse_questions(chain(items, (example.item for example in examples)))
        return LocalPlan(self, task, examples, items)

    def session(self) -> AbstractContextManager[None]:
        """What must be open around `fit` and `predict`."""
        return ray_session.connected(self._ray) if self._ray else nullcontext()

    def fit(self, task: Task, examples: Sequence[Example], progress: Progress) -> Classifier:
        shown = {label for example in examples for label in example.labels}
        self._require_examples(name for name in task.classes if name not in shown)
        vectors = self.encode([example.item for example in examples], progress)
        encoded = as_arrays(task, examples, vectors, progress)
        # A class's only example may have been unreadable.
        self._require_examples(encoded.lacking(task.classes))
        reader = self.encoders[0]
        names = encode_names(reader, task) if reader.checkpoint.reads_text else None
        return Classifier.fit(task, encoded, names)

    def predict(
        self, classifier: Classifier, items: Sequence[Item], progress: Progress
    ) -> Predictions:
        if classifier.novelty and not classifier.novelty.can_tell:
            logger.warning("%s has too few examples to tell when no class fits.", self.name)
        with closing(self.encode(items, progress)) as encoded:
            yield from enumerate(classifier.predict(encoded, self._scores))

    def encode(self, items: Sequence[Item], progress: Progress) -> Generator[Encoded, None, None]:
        if self._ray:
            return cluster.encode_on_ray(self.encoders, items, progress)
        return encode_images(self.encoders, items)

    def count_unencoded(self, items: Iterable[Item]) -> int | None:
        return count_unencoded([(self.encoders, items)])

    def _require_examples(self, lacking: Iterable[str]) -> None:
        name = next(iter(lacking), None)
        if name is not None and not self.encoders[0].checkpoint.reads_text:
            raise InputError(
                f"{self.name} cannot read class names, so every class needs an example, and "
                f"{name!r} has none; add examples, or use --model local."
            )


class LocalPlan(Plan):
    """Labelling some items with a local labeler.

    Without a classifier, it fits one when it is run, so that a dry run encodes nothing.
    """

    def __init__(
        self,
        labeler: LocalLabeler,
        task: Task,
        examples: Sequence[Example],
        items: Sequence[Item],
        classifier: Classifier | None = None,
    ) -> None:
        self._labeler, self._task, self._examples, self._items = labeler, task, examples, items
        self._classifier = classifier

    def estimate(self) -> Estimate:
        images = chain(self._items, (example.item for example in self._examples))
        return Estimate(self.spent().setup, images_to_encode=self._labeler.count_unencoded(images))

    def spent(self) -> Spending:
        examples = self._classifier.examples if self._classifier else len(self._examples)
        return Spending(Setup(examples, head_for(self._task).class_prior))

    def run(self, progress: Progress) -> Predictions:
        labeler = self._labeler
        with labeler.session():
            self._classifier = self._classifier or labeler.fit(self._task, self._examples, progress)
            yield from labeler.predict(self._classifier, self._items, progress)


def refuse_questions(items: Iterable[Item]) -> None:
    if any(item.question for item in items):
        raise InputError("Text questions need a prompted model.")


def as_arrays(
    task: Task, examples: Sequence[Example], vectors: Iterable[Encoded], progress: Progress
) -> EncodedExamples:
    """The examples that have a vector. The others are left out with a warning."""
    readable = []
    for done, (example, encoded) in enumerate(zip(examples, vectors, strict=True), 1):
        if isinstance(encoded, UnreadableImage):
            logger.warning("The example %s is left out: %s.", example.item.name, encoded)
        else:
            readable.append((example, encoded))
        progress("Encoding examples", done, len(examples))
    # Folds follow this order, so the order in which examples were listed changes nothing.
    readable.sort(key=lambda pair: (pair[0].item.key, pair[0].labels))
    kept = [example for example, _ in readable]
    labels = [[name in example.labels for name in task.classes] for example in kept]
    return EncodedExamples(
        features=np.array([np.concatenate(vector) for _, vector in readable], dtype=float),
        labels=np.array(labels, dtype=bool).reshape(-1, len(task.classes)),
        groups=_link(kept),
        human=np.array([example.source == HUMAN for example in kept], dtype=bool),
    )


def _link(examples: Sequence[Example]) -> Indices:
    """Number the examples so that those with the same content or group share a number."""
    numbers = np.zeros(len(examples), dtype=np.intp)
    for number, members in enumerate(bound_together(examples)):
        numbers[members] = number
    return numbers
