"""manyshot as a scikit-learn classifier."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from manyshot.errors import InputError, ModelError, UnreadableImage
from manyshot.hashing import fingerprint
from manyshot.inputs.sources import read_items, read_labelled
from manyshot.inputs.task_setup import TaskSettings, define_task, examples_for
from manyshot.items import Item
from manyshot.jobs.run import run_plan
from manyshot.labelers.factory import LabelerFactory, examples_to_offer
from manyshot.options import Options
from manyshot.paths import StrPath
from manyshot.progress import no_progress
from manyshot.stats.arrays import Floats
from manyshot.store import Store
from manyshot.task import Prediction, Status

Images = Iterable[StrPath | Image.Image]


class ManyshotClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """One label an image, from examples. `X` is a sequence of paths or PIL images.

    The parameters are those of `manyshot.label`, and `options` holds any of its others. `fit`
    only keeps the examples: the work, and any cost, comes with `predict` and `predict_proba`,
    which share their answers through the store. A `budget` caps each distinct `X` to predict.

        >>> cross_val_score(ManyshotClassifier(), paths, labels)  # doctest: +SKIP
    """

    def __init__(
        self,
        model: str = "local",
        *,
        shots: int | None = None,
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.shots = shots
        self.seed = seed
        self.options = options

    def fit(self, X: Images, y: ArrayLike) -> Self:  # noqa: N803
        named = {"model": self.model, "shots": self.shots, "seed": self.seed}
        others = dict(self.options or {})
        if twice := named.keys() & others.keys():
            raise InputError(f"Give {min(twice)} as a parameter of its own, not in options.")
        options = Options.named({"multi_label": False} | named | others)
        if options.multi_label or options.allow_unknown or options.dry_run:
            raise InputError("For multi_label, allow_unknown or dry_run, use manyshot.label.")
        items, labels = _items(X), column_or_1d(y, warn=True)
        if len(items) != len(labels):
            raise InputError(f"X has {len(items)} images, and y has {len(labels)} labels.")
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        sets = read_labelled([(i.content, name) for i, name in zip(items, labels, strict=True)])
        self._options, self._task = options, define_task(options.settings(TaskSettings), sets)
        self._columns = {str(name): column for column, name in enumerate(self.classes_)}
        if self._columns.keys() != set(self._task.classes):
            odd = min(self._columns.keys() ^ set(self._task.classes))
            raise InputError(f"The class {odd!r} must be in y and in classes, spelt one way.")
        self._examples = examples_to_offer(self._task, examples_for(self._task, sets), options)
        return self

    def predict(self, X: Images) -> NDArray[Any]:  # noqa: N803
        columns = [self._columns[answer.labels[0]] for answer in self._answers(X, scores=0)]
        return np.asarray(self.classes_[columns])

    def predict_proba(self, X: Images) -> Floats:  # noqa: N803
        """(images, classes), in the order of `classes_`.

        The label gets its confidence, but stays the likeliest. The other classes share the rest:
        by their scores with the local labeler, and evenly with a prompted model, which has none.
        """
        check_is_fitted(self)
        count = len(self.classes_)
        answers = self._answers(X, scores=count)
        probabilities = np.ones((len(answers), count))
        for row, answer in zip(probabilities, answers, strict=True):
            for name, chance in (answer.scores or {}).items():
                row[self._columns[name]] = chance
            row[label := self._columns[answer.labels[0]]] = 0
            row /= row.sum()
            tie = row.max() / (1 + row.max())
            sure = max(answer.confidence or 0, tie + 1e-9)
            row *= 1 - sure
            row[label] = sure
        return probabilities

    def _answers(self, images: Images, scores: int) -> list[Prediction]:
        check_is_fitted(self)
        items = _items(images)
        with Store(self._options.store) as store:
            job = fingerprint([item.key for item in items])
            labeler = LabelerFactory(store, job).build(self._options, scores)
            run = run_plan(labeler.plan(self._task, self._examples, items), len(items), no_progress)
        if run.stopped_by:
            raise run.stopped_by
        for item, answer in zip(items, run.predictions, strict=True):
            if answer.status is not Status.OK:
                kind = UnreadableImage if answer.status is Status.UNREADABLE else ModelError
                raise kind(f"{item.name} is {answer.status}: {answer.reason}.")
        return list(run.predictions)


def _items(images: Images) -> list[Item]:
    """A table of one column, as a ColumnTransformer or a split gives, counts as that column."""
    if getattr(images, "shape", ())[1:] == (1,):
        images = np.asarray(images)[:, 0]
    if not (items := read_items(images)):
        raise InputError("X has no images.")
    if not isinstance(images, str) and isinstance(images, Sized) and len(images) != len(items):
        raise InputError("Each row of X must be one image, not a folder or a table.")
    return items
