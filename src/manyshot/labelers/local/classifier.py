"""A fitted head with its task: from features to predictions, with no images or models."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Self

import numpy as np

from manyshot.encoders.images import Encoded
from manyshot.errors import UnreadableImage
from manyshot.labelers.local.arrays import Array, EncodedExamples, EncodedNames
from manyshot.labelers.local.multi_label import MultiLabelHead
from manyshot.labelers.local.novelty import Novelty
from manyshot.labelers.local.single_label import SingleLabelHead
from manyshot.streams import chunks
from manyshot.task import Prediction, Status, Task

_ROWS_AT_ONCE = 64


def head_for(task: Task) -> type[SingleLabelHead | MultiLabelHead]:
    return MultiLabelHead if task.multi_label else SingleLabelHead


@dataclass(frozen=True)
class Classifier:
    """All that fitting leaves. Its fields, and theirs, are the format of a saved labeler."""

    task: Task
    head: SingleLabelHead | MultiLabelHead
    novelty: Novelty | None
    examples: int
    """How many it learned from."""

    @classmethod
    def fit(cls, task: Task, examples: EncodedExamples, names: EncodedNames | None) -> Self:
        novelty = Novelty.fit(examples, names) if task.allow_unknown else None
        return cls(task, head_for(task).fit(examples, names), novelty, len(examples.labels))

    def predict(self, encoded: Iterable[Encoded], scores: int = 0) -> Iterator[Prediction]:
        """Each prediction keeps the probabilities of its `scores` likeliest classes."""
        for rows in chunks(encoded, _ROWS_AT_ONCE):
            vectors = [
                np.concatenate(row, dtype=float)
                for row in rows
                if not isinstance(row, UnreadableImage)
            ]
            answers = self._answer(vectors, scores)
            for row in rows:
                is_unreadable = isinstance(row, UnreadableImage)
                yield (
                    Prediction(Status.UNREADABLE, reason=str(row))
                    if is_unreadable
                    else next(answers)
                )

    def _answer(self, vectors: Sequence[Array], scores: int) -> Iterator[Prediction]:
        features, head = np.array(vectors, dtype=float), self.head
        strangeness = self.novelty.probabilities(features) if self.novelty else repeat(0)
        tops = (self._top(row, scores) for row in head.probabilities(features)) if scores else None
        for row, confidence, strange in zip(*head.predict(features), strangeness, strict=False):
            top = next(tops) if tops else None
            if strange > 0.5:
                yield Prediction(Status.UNKNOWN, confidence=float(strange), scores=top)
            else:
                labels = tuple(compress(self.task.classes, row))
                yield Prediction(Status.OK, labels, float(confidence), head.calibrated, scores=top)

    def _top(self, probabilities: Array, count: int) -> dict[str, float]:
        best = np.argsort(-probabilities, kind="stable")[:count]
        return {self.task.classes[column]: float(probabilities[column]) for column in best}
