"""All that a fit leaves: from features to predictions, with no images or models."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, compress, islice, repeat

import numpy as np

from manyshot.core.errors import UnreadableImage
from manyshot.core.task import Prediction, Status, Task
from manyshot.encoders.images import Encoded
from manyshot.encoders.lenses import Bank
from manyshot.encoders.oddness_map import OddnessMap
from manyshot.labelers.local.evidence import Scorer
from manyshot.labelers.local.heads import MultiLabelHead, SingleLabelHead
from manyshot.labelers.local.looks import ClassMeans
from manyshot.labelers.local.novelty import Novelty
from manyshot.labelers.local.routing import AnyHead, Route
from manyshot.labelers.local.views import NAMED, EncodedNames, Features, Signals, View, stacked
from manyshot.stats.scores import HeldOutScores, each_best_first

_ROWS_AT_ONCE = 256
_FIRST_BLOCKS = (64, 64, 64, 64)
"""Smaller, so that progress shows early, and a stopped run has rows."""


def head_for(task: Task) -> type[AnyHead]:
    return MultiLabelHead if task.multi_label else SingleLabelHead


@dataclass(frozen=True)
class Classifier:
    """`labeler_file.py` says how it and its parts are saved."""

    task: Task
    scorers: tuple[Scorer, ...]
    names: EncodedNames | None
    route: Route
    examples: int
    """How many it learned from."""
    unlabelled: int = 0
    """How many unlabelled images it also learned from."""
    near_copies: int = 0
    """How many examples it found to have one."""
    checks: HeldOutScores | None = None
    usual: ClassMeans | None = None
    novelty: Novelty | None = None
    bank: Bank | None = None
    """What the views that take a close look are measured against."""
    spot_map: View | None = None
    """The view that says where each image's oddest spot is, if that is wanted."""

    def views_for(self, head: AnyHead) -> list[View]:
        """Those that an image needs, to be labelled by one of the route's heads."""
        others = *(self.novelty.needs if self.novelty else ()), *filter(None, [self.spot_map])
        return sorted({*head.views, *others})

    def predict(
        self, head: AnyHead, encoded: Iterable[Encoded], scores: int = 0
    ) -> Iterator[Prediction]:
        """From the vectors of the views for that head.

        Each prediction keeps the probabilities of its `scores` likeliest classes.
        """
        rest, sizes = iter(encoded), chain(_FIRST_BLOCKS, repeat(_ROWS_AT_ONCE))
        while rows := list(islice(rest, next(sizes))):
            vectors = [row for row in rows if not isinstance(row, UnreadableImage)]
            answers = self._answer(head, stacked(self.views_for(head), vectors), scores)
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
        labels, confidences, own = head.answer(self.signals(features).only(head.views))
        if self.novelty:
            oddness, strangeness = self.novelty.judge(features, labels)
        best = each_best_first(self.task.classes, own.astype(float), scores)
        for number, row in enumerate(labels.tolist()):
            answer = Prediction(
                Status.OK,
                tuple(compress(self.task.classes, row)),
                float(confidences[number]),
                head.calibrated,
                scores=best[number] or None,
            )
            if self.novelty:
                answer = self._doubted(answer, float(oddness[number]), float(strangeness[number]))
            if self.spot_map:
                spots = OddnessMap.from_vector(features[self.spot_map][number])
                answer = replace(answer, where=spots.box)
            yield answer

    def _doubted(self, answer: Prediction, oddness: float, strangeness: float) -> Prediction:
        """An odd spot casts doubt on a label, and a lone class has no other doubt.

        No held-out example is a stranger, so none shows how often that class is right.
        """
        answer = replace(answer, oddness=oddness)
        if strangeness > 0.5:
            return replace(
                answer, status=Status.UNKNOWN, labels=(), confidence=strangeness, calibrated=False
            )
        is_alone = self.task.has_one_class
        if not (is_alone or self.bank):
            return answer
        confidence = min(answer.confidence or 0, 1 - strangeness)
        return replace(answer, confidence=confidence, calibrated=answer.calibrated and not is_alone)
