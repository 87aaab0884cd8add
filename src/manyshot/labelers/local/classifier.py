"""All that a fit leaves: from features to predictions, with no images or models."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, repeat

import numpy as np

from manyshot.core.errors import UnreadableImage
from manyshot.core.streams import chunks
from manyshot.core.task import Prediction, Status, Task
from manyshot.encoders.images import Encoded
from manyshot.labelers.local.evidence import Scorer
from manyshot.labelers.local.heads import MultiLabelHead, SingleLabelHead
from manyshot.labelers.local.looks import ClassMeans
from manyshot.labelers.local.novelty import Novelty
from manyshot.labelers.local.routing import AnyHead, Route
from manyshot.labelers.local.views import NAMED, EncodedNames, Features, Signals, stacked
from manyshot.stats.scores import HeldOutScores, best_first

_ROWS_AT_ONCE = 64


def head_for(task: Task) -> type[AnyHead]:
    return MultiLabelHead if task.multi_label else SingleLabelHead


@dataclass(frozen=True)
class Classifier:
    """`schema.py` says how it and its parts are saved."""

    task: Task
    scorers: tuple[Scorer, ...]
    names: EncodedNames | None
    route: Route
    novelty: Novelty | None
    examples: int
    """How many it learned from."""
    unlabelled: int = 0
    """How many unlabelled images it also learned from."""
    near_copies: int = 0
    """How many examples it found to have one."""
    checks: HeldOutScores | None = None
    usual: ClassMeans | None = None

    def predict(
        self, head: AnyHead, encoded: Iterable[Encoded], scores: int = 0
    ) -> Iterator[Prediction]:
        """By one of the route's heads, from the vectors of that head's views.

        Each prediction keeps the probabilities of its `scores` likeliest classes.
        """
        for rows in chunks(encoded, _ROWS_AT_ONCE):
            vectors = [row for row in rows if not isinstance(row, UnreadableImage)]
            answers = self._answer(head, stacked(head.views, vectors), scores)
            for row in rows:
                is_unreadable = isinstance(row, UnreadableImage)
                yield (
                    Prediction(Status.UNREADABLE, reason=str(row))
                    if is_unreadable
                    else next(answers)
                )

    def signals(self, features: Features) -> Signals:
        cosines = {one.view: one.cosines(features) for one in self.scorers if one.view in features}
        if self.names and NAMED in features:
            return Signals(cosines, self.names.margins(features))
        images = len(next(iter(features.values())))
        return Signals(cosines, np.zeros((images, len(self.task.classes))))

    def _answer(self, head: AnyHead, features: Features, scores: int) -> Iterator[Prediction]:
        signals = self.signals(features)
        strangeness = self.novelty.probabilities(features) if self.novelty else repeat(0)
        for row, confidence, own, strange in zip(*head.answer(signals), strangeness, strict=False):
            top = best_first(self.task.classes, own, scores) if scores else None
            if strange > 0.5:
                yield Prediction(Status.UNKNOWN, confidence=float(strange), scores=top)
            else:
                labels = tuple(compress(self.task.classes, row))
                yield Prediction(Status.OK, labels, float(confidence), head.calibrated, scores=top)
