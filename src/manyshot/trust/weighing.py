"""Working each row's confidence and scores out for the collection's mix, and adding them up."""

from collections import Counter

import numpy as np

from manyshot.core.options import TrustOptions
from manyshot.core.task import Prediction, Task
from manyshot.stats.arrays import Floats
from manyshot.stats.mix import Basis, Mix, reweighted
from manyshot.stats.scores import Labelled, Predictions, each_best_first, labelled
from manyshot.trust.catching import chance_of_any
from manyshot.trust.settings import ACCURACY

_RUNNERS_UP = 20


class Weighing:
    """One pass over the rows. Its attributes are totals over those that have a label."""

    def __init__(self, task: Task, mix: Mix, settings: TrustOptions, can_trust: bool) -> None:
        self._task, self._mix, self._can_trust = task, mix, can_trust
        self._wants_likeliest, self._catch = settings.aim == ACCURACY, settings.catch or []
        self._columns = {name: column for column, name in enumerate(task.classes)}
        self._doubts = np.zeros((0 if task.multi_label else len(task.classes), len(task.classes)))
        self.rows, self.labels = 0, Counter[str]()
        self.changes, self.other_confidence = 0, 0.0
        """What the other aim would do."""
        self.likely_caught = self.likely_missed = 0.0

    def apply(self, predictions: Predictions) -> None:
        wanted = np.isin(self._task.classes, self._catch)
        for some in labelled(predictions, self._task):
            rows, scores = some.predictions, some.scores
            if not self._task.multi_label:
                rows, scores = self._weighed(some)
            if self._catch or not self._can_trust:
                rows = [*map(self._final, rows)]
            for position, row, before in zip(some.positions, rows, some.predictions, strict=True):
                if row is not before:
                    predictions[position] = row
            chances = chance_of_any(scores, wanted, self._task)
            flagged = np.array([bool(row.flagged) for row in rows])
            self.rows += len(rows)
            self.labels.update(name for row in rows for name in row.labels)
            self.likely_caught += float(chances[flagged].sum())
            self.likely_missed += float(chances[~flagged].sum())

    def runners_up(self) -> list[tuple[int, int, float]]:
        return [
            (label, other, round(doubts[other] / doubts.sum(), 6))
            for label, doubts in enumerate(self._doubts)
            for other in np.argsort(-doubts, kind="stable")[:_RUNNERS_UP].tolist()
            if doubts[other]
        ]

    def _weighed(self, some: Labelled) -> tuple[list[Prediction], Floats]:
        rows, classes = list(some.predictions), self._task.classes
        chosen, scores = np.array([self._columns[row.labels[0]] for row in rows]), some.scores
        if self._mix.basis is not Basis.ASSUMED:
            scores = reweighted(scores, self._mix.factors)
            # A row without a confidence has no evidence to weigh.
            likeliest = np.where(
                [r.confidence is None for r in rows], chosen, scores.argmax(axis=1)
            )
            chosen, other = (likeliest, chosen) if self._wants_likeliest else (chosen, likeliest)
            self.changes += int((chosen != other).sum())
            self.other_confidence += float(scores[np.arange(len(rows)), other].sum())
            confidences = scores[np.arange(len(rows)), chosen].tolist()
            best = each_best_first(classes, scores, max(len(row.scores or classes) for row in rows))
            for n, column in enumerate(chosen.tolist()):
                if rows[n].confidence is not None:
                    labels = (classes[column],)
                    rows[n] = rows[n].but(labels=labels, confidence=confidences[n], scores=best[n])
        np.add.at(self._doubts, chosen, scores)
        np.fill_diagonal(self._doubts, 0)
        return rows, scores

    def _final(self, row: Prediction) -> Prediction:
        if row.calibrated and not self._can_trust:
            row = row.but(calibrated=False)
        if row.flagged is False and not {*row.labels}.isdisjoint(self._catch):
            row = row.but(flagged=True)
        return row
