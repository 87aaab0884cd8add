"""Why an image has its label: the runner-up classes, and the nearest examples of each."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyshot.core.errors import ManyshotError
from manyshot.core.items import Item
from manyshot.core.progress import Progress, no_progress
from manyshot.encoders.images import features_of
from manyshot.encoders.presets import ModelCache
from manyshot.labelers.factory import ALL_SCORES, LabelerFactory
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.local.classifier import Classifier
from manyshot.labelers.local.labeler import Passage
from manyshot.labelers.local.views import Array, unit
from manyshot.labels.row import SCORE, Row
from manyshot.labels.table import LabelTable
from manyshot.review.lesson import Lesson
from manyshot.review.session import Json, Session
from manyshot.store import Store

logger = logging.getLogger(__name__)

_RUNNERS_UP, _NEAREST = 2, 3


@dataclass(frozen=True)
class _Fit:
    classifier: Classifier
    items: list[Item]
    centre: Array
    features: Array
    """Of those examples, by the smallest encoder, centred and of unit length."""

    @classmethod
    def to(cls, lesson: Lesson, labeler: LocalLabeler, progress: Progress) -> "_Fit":
        task, examples = lesson.task_and_examples(labeler)
        classifier, items = labeler.fit(task, examples, progress), [e.item for e in examples]
        features, readable = features_of(labeler.encoders[-1:], items, no_progress)
        centre = features.mean(axis=0)
        return cls(classifier, [items[i] for i in readable], centre, unit(features - centre))

    def look_at(self, item: Item, labeler: LocalLabeler) -> tuple[list[str], list[Item]]:
        """The classes from likeliest to least likely, and the other examples from near to far."""
        ((_, answer),) = labeler.predict(self.classifier, [item], no_progress, Passage())
        if not answer.scores:
            return [], []
        features, _ = features_of(labeler.encoders[-1:], [item], no_progress)
        order = np.argsort(-self.features @ (features[0] - self.centre))
        return [*answer.scores], [self.items[i] for i in order if self.items[i].id != item.id]


class Explainer:
    """Fits the local labeler in the background, once for each state of the table.

    `lock` guards the session, and is never held while an image is encoded.
    """

    def __init__(self, session: Session, lock: threading.Lock, models: ModelCache) -> None:
        self._session, self._lock, self._models = session, lock, models
        self._table: LabelTable | None = None
        self._state: _Fit | Json = {}

    def why(self, number: int) -> Json:
        """`classes`; or else `waiting`, with the stage of the fit; or `absent`, with the cause."""
        session = self._session
        with self._lock:
            item = session.image(number)
            if self._table is not session.table:
                self._table, self._state = session.table, {"waiting": "Starting"}
                job = (session.table, Lesson.of(session))
                threading.Thread(target=self._fit, args=job, daemon=True).start()
            if not isinstance(fit := self._state, _Fit):
                self._table = None if "absent" in fit else self._table  # Examples may be added.
                return fit
        with Store(session.store) as store:
            ranked, nearest = fit.look_at(item, self._labeler(store))
        with self._lock:
            return {"classes": self._classes(number, ranked, nearest)}

    def _fit(self, table: LabelTable, lesson: Lesson) -> None:
        def show(state: _Fit | Json) -> None:
            self._state = state if self._table is table else self._state

        def report(stage: str, done: int, total: int) -> None:
            show({"waiting": f"{stage}: {done:,} of {total:,}"})

        try:
            with Store(self._session.store) as store:
                show(_Fit.to(lesson, self._labeler(store), report))
        except ManyshotError as error:
            show({"absent": str(error)})
        except Exception as error:  # Or the page would wait for ever.
            logger.exception("Finding similar examples failed: %r", error)
            show({"absent": f"That failed: {error!r}."})

    def _labeler(self, store: Store) -> LocalLabeler:
        factory = LabelerFactory(store, "review", self._models)
        return factory.local(self._session.options, ALL_SCORES)

    def _classes(self, number: int, ranked: list[str], nearest: Sequence[Item]) -> list[Json]:
        """The table's own scores come before the fit's, and only they are shown as numbers."""
        session = self._session
        (card,), scores = session.cards([number]), _scores(session, session.rows[number])
        ranked = sorted(scores, key=scores.__getitem__, reverse=True) or ranked
        others = dict.fromkeys([*card["was"], *card["disputed"], *ranked])
        names = [*card["labels"], *[n for n in others if n not in card["labels"]][:_RUNNERS_UP]]
        examples: dict[str, list[int]] = {name: [] for name in names}
        for other in map(session.number_of, nearest):
            for name in session.row_index.names(session.answer(other).label):
                if name in examples and len(examples[name]) < _NEAREST:
                    examples[name].append(other)
        return [{"name": n, "score": scores.get(n), "examples": examples[n]} for n in names]


def _scores(session: Session, row: Row) -> dict[str, float]:
    scores = ((name, row.number(name)) for name in session.table.score_columns)
    return {name.removeprefix(SCORE): score for name, score in scores if score is not None}
