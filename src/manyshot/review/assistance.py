"""What the local labeler can tell a reviewer.

It picks a varied first set, finds examples that may be wrong, and says why an image has its label.
"""

import logging
import random
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from manyshot.core.errors import InputError, ManyshotError
from manyshot.core.items import Item, key_or_fault
from manyshot.core.options import TaskOptions
from manyshot.core.progress import Progress, no_progress
from manyshot.core.summary import Json
from manyshot.core.task import Example, Labels, Task
from manyshot.encoders.images import features_of
from manyshot.encoders.presets import ModelCache
from manyshot.images.decoding import Decoder, pattern_of
from manyshot.inputs.frames import frames_of
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.task_setup import define_task, examples_for, names_in
from manyshot.labelers.factory import ALL_SCORES, LabelerFactory
from manyshot.labelers.interface import Closeness
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.local.classifier import Classifier
from manyshot.labelers.local.local_labeler import Passage
from manyshot.labelers.local.views import Array, unit
from manyshot.labels.row import CONTENT_HASH, SCORE, Row, content_hash, may_be_same_content
from manyshot.labels.table import LabelTable
from manyshot.review.scenes import at_time
from manyshot.review.session import Session
from manyshot.review.showing import cards
from manyshot.store import Store

logger = logging.getLogger(__name__)

# Encoding is what takes time, so a first set is chosen from a random part of a large collection.
_CANDIDATES = 600
_SURE_ENOUGH_TO_DOUBT = 0.5
# Copies are close both to the encoder and pixel by pixel; look-alikes, in one way at most.
_FEATURE_DISTANCE = 0.15
_PATTERN_DISTANCE = 0.15
_RUNNERS_UP, _NEAREST = 2, 3


@dataclass(frozen=True)
class Lesson:
    """What the labeler is to learn from, taken from the session at one moment."""

    settings: TaskOptions
    sets: list[LabelledSet]
    dropped: list[str]
    """Classes that were made on the page, and have lost their last example."""
    closeness: Closeness
    """The table's."""

    @classmethod
    def of(cls, session: Session) -> "Lesson":
        sets, multi_label = session.example_sets(), session.multi_label
        shown = {name for one in sets for row in one.rows for name in names_in(row, multi_label)}
        unused = {*session.history.record.made_classes} - shown - session.listed.keys()
        classes = {name: session.listed.get(name, "") for name in session.classes}
        kept = {name: text for name, text in classes.items() if name not in unused}
        settings = replace(session.options, classes=kept, multi_label=multi_label)
        if session.has_oddness or session.closeness.false_alarms:
            settings = replace(settings, allow_unknown=True)
        dropped = [name for name in classes if name in unused]
        # Finds are named by other crops than the examples', and those come and go.
        closeness = Closeness() if session.looks_for_things else session.closeness
        return cls(settings, sets, dropped, closeness)

    def prepare(self, labeler: LocalLabeler) -> tuple[Task, list[Example]]:
        """Give the labeler the table's bank and encoders, so that it looks at no row again.

        A member with a new label, such as a defect among the good examples, must leave the bank.
        """
        sets = [replace(one, rows=list(filter(_is_unchanged, one.rows))) for one in self.sets]
        if not (sets := [one for one in sets if one.rows]):
            raise InputError(
                "There are no examples yet; label a few images of each class first, "
                "or start the review with --examples."
            )
        task, store = define_task(self.settings, sets), labeler.encoders[0].store
        examples = examples_for(task, sets, store.folder)
        lacking = sorted({*task.classes}.difference(*(example.labels for example in examples)))
        if lacking and not labeler.encoders[0].checkpoint.reads_text:
            raise InputError(
                f"{labeler.name} needs an example of every class, and {lacking[0]!r} has none; "
                "label one, or merge or delete that class on the Classes tab."
            )
        labeler.small_alone = self.closeness.small_alone and not lacking
        if bank := self.closeness.bank:
            ordinary = {*self.closeness.ordinary}
            items = [e.item for e in examples if ordinary >= {*e.labels}]
            keys = {key_or_fault(frame) for item in items for frame in frames_of(item, store)}
            labeler.kept_bank = replace(bank, members=tuple(k for k in bank.members if k in keys))
        return task, examples


def _is_unchanged(row: LabelledRow) -> bool:
    """Whether the file is still the picture that a person gave this label."""
    given_to = row.item.columns.get(CONTENT_HASH, "")
    return not given_to or may_be_same_content(given_to, content_hash(row.item))


def first_set(
    labeler: LocalLabeler, table: LabelTable, size: int, seed: int, progress: Progress
) -> list[int]:
    """The most typical row of each of `size` clusters, with like next to like."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from sklearn.cluster import KMeans

    count = len(table.rows)
    numbers = sorted(random.Random(seed).sample(range(count), min(count, _CANDIDATES)))
    items = [table.item(table.rows[number]) for number in numbers]
    readable, features = _features(labeler, items, progress)
    features, distinct = np.unique(features, axis=0, return_index=True)
    chosen = np.arange(len(features))
    if len(chosen) > size:
        distances = KMeans(size, random_state=seed).fit_transform(features)
        chosen = np.unique(distances.argmin(axis=0))
    if len(chosen) > 1:
        chosen = chosen[leaves_list(linkage(features[chosen], "ward"))]
    return [numbers[readable[distinct[index]]] for index in chosen]


def conflicts(
    labeler: LocalLabeler, examples: Sequence[Example], progress: Progress
) -> list[tuple[Example, Example]]:
    """Pairs of copies, or near copies, that have different labels."""
    from sklearn.neighbors import radius_neighbors_graph

    readable, features = _features(labeler, [example.item for example in examples], progress)
    close = radius_neighbors_graph(features, _FEATURE_DISTANCE, metric="cosine").nonzero()
    pairs = [
        (examples[readable[a]], examples[readable[b]]) for a, b in zip(*close, strict=True) if a < b
    ]
    pattern = cache(partial(pattern_of, decoder=Decoder()))
    return [
        (one, other)
        for one, other in pairs
        if one.labels != other.labels
        and np.linalg.norm(pattern(one.item) - pattern(other.item)) <= _PATTERN_DISTANCE
    ]


def suspects(
    labeler: LocalLabeler, task: Task, examples: Sequence[Example], progress: Progress
) -> list[tuple[Example, Labels]]:
    """Examples that the others would label differently, with that label, the surest first."""
    opinions = sorted(labeler.second_opinions(task, examples, progress), key=lambda one: -one[2])
    return [
        (example, labels)
        for example, labels, sure in opinions
        if labels != example.labels and sure >= _SURE_ENOUGH_TO_DOUBT
    ]


def _features(
    labeler: LocalLabeler, items: Sequence[Item], progress: Progress
) -> tuple[list[int], Array]:
    """Which items can be read, and their centred features."""
    encoders = labeler.encoders[-1:] if labeler.small_alone else labeler.encoders
    features, readable = features_of(encoders, items, progress, "Looking at the images")
    if not len(readable):
        raise InputError("None of the images can be read.")
    return readable.tolist(), unit(features - features.mean(axis=0, dtype=float))


def cause_of(error: Exception) -> str:
    """Why work in the background failed, for the page to show."""
    if isinstance(error, ManyshotError):
        return str(error)
    logger.exception("The review page's work failed: %r", error)
    return f"That failed: {error!r}."


class Explainer:
    """Finds an image's runner-up classes, and the nearest examples of each.

    It fits the local labeler in the background, once for each state of the table. The session is
    never held while an image is encoded.
    """

    def __init__(self, session: Session, models: ModelCache) -> None:
        self._session, self._models = session, models
        self._table: LabelTable | None = None
        self._state: _Fit | Json = {}

    def why(self, number: int) -> Json:
        """`classes`; or else `waiting`, with the stage of the fit; or `absent`, with the cause."""
        session = self._session
        with session.turn():
            item, table = at_time(session.image(number), session.time(number)), session.table
            if self._table is not session.table:
                self._table, self._state = session.table, {"waiting": "Starting"}
                job = (session.table, Lesson.of(session))
                threading.Thread(target=self._fit, args=job, daemon=True).start()
            if not isinstance(fit := self._state, _Fit):
                self._table = None if "absent" in fit else self._table  # Examples may be added.
                return fit
        with Store(session.store) as store:
            ranked, nearest = fit.look_at(item, self._labeler(store))
        with session.turn():
            if session.table is not table:  # The rows may have other numbers now.
                return {"waiting": "Starting"}
            return {"classes": self._classes(number, ranked, nearest)}

    def _fit(self, table: LabelTable, lesson: Lesson) -> None:
        def show(state: _Fit | Json) -> None:
            self._state = state if self._table is table else self._state

        def report(stage: str, done: int, total: int) -> None:
            show({"waiting": f"{stage}: {done:,} of {total:,}"})

        try:
            with Store(self._session.store) as store:
                show(_Fit.to(lesson, self._labeler(store), report))
        except Exception as error:  # Or the page would wait for ever.
            show({"absent": cause_of(error)})

    def _labeler(self, store: Store) -> LocalLabeler:
        factory = LabelerFactory(store, "review", self._models)
        return factory.local(self._session.options, ALL_SCORES)

    def _classes(self, number: int, ranked: list[str], nearest: Sequence[Item]) -> list[Json]:
        """The table's own scores come before the fit's, and only they are shown as numbers."""
        session = self._session
        (card,), scores = cards(session, [number]), _scores(session, session.rows[number])
        ranked = sorted(scores, key=scores.__getitem__, reverse=True) or ranked
        others = dict.fromkeys([*card["was"], *card["disputed"], *ranked])
        names = [*card["labels"], *[n for n in others if n not in card["labels"]][:_RUNNERS_UP]]
        examples: dict[str, list[int]] = {name: [] for name in names}
        for other in map(session.number_of, nearest):
            for name in session.row_index.names(session.answer(other).label):
                if name in examples and len(examples[name]) < _NEAREST:
                    examples[name].append(other)
        return [{"name": n, "score": scores.get(n), "examples": examples[n]} for n in names]


@dataclass(frozen=True)
class _Fit:
    classifier: Classifier
    items: list[Item]
    centre: Array
    features: Array
    """Of those examples, by the smallest encoder, centred and of unit length."""

    @classmethod
    def to(cls, lesson: Lesson, labeler: LocalLabeler, progress: Progress) -> "_Fit":
        task, examples = lesson.prepare(labeler)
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


def _scores(session: Session, row: Row) -> dict[str, float]:
    scores = ((name, row.number(name)) for name in session.table.score_columns)
    return {name.removeprefix(SCORE): score for name, score in scores if score is not None}
