"""manyshot as a scikit-learn classifier, and what its pickles hold."""

import sys
from collections.abc import Iterable, Mapping, Sequence, Sized
from copy import copy
from dataclasses import asdict, astuple, replace
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from manyshot.core.errors import InputError, ModelError, UnreadableImage
from manyshot.core.items import Item, Question, fingerprint, key_or_fault
from manyshot.core.options import Options
from manyshot.core.paths import StrPath
from manyshot.core.progress import no_progress
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.encoders.presets import ModelCache
from manyshot.encoders.tower import Stage
from manyshot.images.ranges import all_on_ranges
from manyshot.inputs.sampling import take_shots
from manyshot.inputs.sources import read_items, read_labelled
from manyshot.inputs.tables.values import as_names
from manyshot.inputs.task_setup import define_task, examples_for
from manyshot.jobs.preparing import (
    on_the_range,
    splits_examples,
    with_a_range,
    with_bursts_as_groups,
    with_held_out,
)
from manyshot.labelers.factory import LabelerFactory, examples_to_offer, runs_here
from manyshot.labelers.held_out import read_held_out
from manyshot.labelers.interface import Observations
from manyshot.labelers.local.labeler_file import from_bytes, to_bytes
from manyshot.labelers.local.saved import LocalFit
from manyshot.labelers.running import collect_all
from manyshot.papers import make_arranger
from manyshot.stats.arrays import Floats
from manyshot.stats.scores import class_scores
from manyshot.store import Store
from manyshot.trust.assessment import assess
from manyshot.trust.settings import trust_for

Images = Iterable[StrPath | Image.Image | bytes]
State = dict[str, Any]

FORMAT_VERSION = 3
"""Of the pickled state. The end of this file reads the versions before it."""


class ManyshotClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """One label an image, from examples. `X` is a sequence of paths, PIL images or files' bytes.

    The parameters are those of `manyshot.label`, and `options` holds any of its others. After
    `fit` it needs none of the examples' files: a local model is fitted then, and for a prompted
    one, which is paid for at `predict`, the files are read into memory. A `budget` caps each
    distinct `X` to predict.

        >>> cross_val_score(ManyshotClassifier(), paths, labels)  # doctest: +SKIP
    """

    __module__ = "manyshot"  # A pickle names its class by this, and the modules below may move.
    _examples: list[Example]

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

    def fit(self, X: Images, y: ArrayLike, groups: ArrayLike | None = None) -> Self:  # noqa: N803
        """Images of one group, such as a patient, are never used to test each other."""
        options = self._chosen_options()
        items, labels = _items(X, options), column_or_1d(y, warn=True)
        if len(items) != len(labels):
            raise InputError(f"X has {len(items)} images, and y has {len(labels)} labels.")
        check_classification_targets(labels)
        if groups is not None:
            items = _in_groups(items, column_or_1d(np.asarray(groups, dtype=object)))
        pairs = zip(items, labels, strict=True)
        sets = read_labelled([Example(item, as_names(label)) for item, label in pairs])
        task, classes = define_task(options, sets), np.unique(labels)
        columns = {str(name): column for column, name in enumerate(classes)}
        if odd := columns.keys() ^ set(task.classes):
            raise InputError(f"The class {min(odd)!r} must be in y and in classes, spelt one way.")
        if task.allow_unknown:
            raise InputError("y has only one class; to find images unlike it, use manyshot.label.")
        options = with_a_range(options, pool := examples_for(task, sets, options.store))
        self._learn(options, task, examples_to_offer(task, on_the_range(pool, options), options))
        self.classes_, self._columns = classes, columns
        return self

    def predict(self, X: Images) -> NDArray[Any]:  # noqa: N803
        columns = [self._columns[answer.labels[0]] for answer in self._answers(X, scores=False)]
        return np.asarray(self.classes_[columns])

    def predict_proba(self, X: Images) -> Floats:  # noqa: N803
        """(images, classes), in the order of `classes_`.

        These are the `scores` of `manyshot.label`, except that a confidence below an even share
        is raised to it, so that the label is always the likeliest class.
        """
        check_is_fitted(self)
        names = list(self._columns)
        least = 1 / len(names) + 1e-4
        answers = self._answers(X, scores=True)
        raised = (replace(one, confidence=max(one.confidence or 0, least)) for one in answers)
        return np.array([class_scores(answer, names, multi_label=False) for answer in raised])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __getstate__(self) -> State:
        state = dict(super().__getstate__())
        return _packed(state) if "_version" in state else state

    def __setstate__(self, state: State) -> None:
        if state.get("_version", 1) > FORMAT_VERSION:
            raise InputError("This estimator was pickled by a newer manyshot; upgrade to use it.")
        if state.get("_version") == 2:
            state = _from_version_2(state)
        super().__setstate__(_unpacked(state) if "_version" in state else state)

    def _chosen_options(self) -> Options:
        named = {"model": self.model, "shots": self.shots, "seed": self.seed}
        others = dict(self.options or {})
        if twice := named.keys() & others.keys():
            raise InputError(f"Give {min(twice)} as a parameter of its own, not in options.")
        options = Options.named({"multi_label": False} | named | others)
        if options.multi_label or options.allow_unknown or options.dry_run:
            raise InputError("For multi_label, allow_unknown or dry_run, use manyshot.label.")
        if unused := options.given(
            "catch", "label_groups", "group_by", "tune", "where", "false_alarms"
        ):
            raise InputError(f"The estimator has no use for {unused[0]}; use manyshot.label.")
        return options

    def _learn(
        self,
        options: Options,
        task: Task,
        examples: Sequence[Example],
        stages: Sequence[Stage] = tuple(Stage),
    ) -> None:
        """Keep all that `predict` needs. Nothing changes unless all of it can be had."""
        fit, models, options = None, ModelCache(), with_held_out(task, options)
        # A team refits its first model to test the second, and collages are drawn afresh.
        if runs_here(options.model) and not (options.escalate_to or options.collage):
            shown = take_shots(task, examples, options.shots, options.seed)
            with Store(options.store) as store:
                labeler = LabelerFactory(store, "fit", models).local(options)
                labeler.stages = stages
                fit = LocalFit.of(labeler, task, shown, models, no_progress, options.value_range)
            held_out = None if options.held_out is None else read_held_out(task, options, shown)
            options, examples = options.changed(shots=None, held_out=held_out), []
        if splits_examples(options):
            with Store(options.store) as store:
                factory = LabelerFactory(store, "fit", models)
                examples = with_bursts_as_groups(task, examples, options, factory, no_progress)
        if options.held_out is not None:
            options = options.changed(held_out=_in_memory(options.held_out))
        self._examples = _in_memory(examples)
        self._options, self._task, self._fit, self._models = options, task, fit, models
        self._version = FORMAT_VERSION

    def _answers(self, images: Images, scores: bool) -> list[Prediction]:
        check_is_fitted(self)
        if not hasattr(self, "_version"):
            _fit_version_1(self)
        items = all_on_ranges(_items(images, self._options), self._options.value_range)
        with Store(self._options.store) as store:
            job = fingerprint([str(key_or_fault(item)) for item in items])
            factory = LabelerFactory(store, job, self._models, self._fit, make_arranger)
            labeler = factory.build(self._options.changed(scores=scores))
            plan = labeler.plan(self._task, self._examples, items)
            answers = collect_all(plan.run(no_progress), len(items), no_progress, "Labelling")
        # Otherwise an image's probabilities would depend on the rest of X.
        if self._options.given("aim", "class_mix", "held_out"):
            settings = trust_for(self._task, self._options)
            assess(self._task, items, answers, settings, Observations(plan.observed().held_out))
        for item, answer in zip(items, answers, strict=True):
            if answer.status is not Status.OK:
                kind = UnreadableImage if answer.status is Status.UNREADABLE else ModelError
                raise kind(f"{item.name} is {answer.status}: {answer.reason}.")
        return answers


def _in_groups(items: Sequence[Item], groups: NDArray[Any]) -> list[Item]:
    if len(groups) != len(items):
        raise InputError(f"X has {len(items)} images, and groups has {len(groups)} values.")
    names = (";".join(as_names(group)) for group in groups)
    return [replace(item, columns={"group": n}) for item, n in zip(items, names, strict=True)]


def _in_memory(examples: Iterable[Example]) -> list[Example]:
    return [replace(example, item=example.item.in_memory()) for example in examples]


def _items(images: Images, options: Options) -> list[Item]:
    """A table of one column, as a ColumnTransformer or a split gives, counts as that column."""
    if getattr(images, "shape", ())[1:] == (1,):
        images = np.asarray(images)[:, 0]
    if not (items := read_items(images, options.reading)):
        raise InputError("X has no images.")
    is_one = isinstance(images, str | bytes)
    if not is_one and isinstance(images, Sized) and len(images) != len(items):
        raise InputError("Each row of X must be one image, not a folder or a table.")
    return items


def _packed(state: State) -> State:
    """A fitted estimator's attributes as plain data, which names none of our classes."""
    options, fit = state["_options"].values(), state["_fit"]
    return state | {
        "_options": options | {"held_out": _packed_examples(options["held_out"])},
        "_task": asdict(state["_task"]),
        "_examples": _packed_examples(state["_examples"]),
        "_fit": fit and to_bytes(fit),
        "_models": None,
    }


def _unpacked(state: State) -> State:
    options, fit = Options.named(state["_options"]), state["_fit"]
    return state | {
        "_options": options.changed(held_out=_unpacked_examples(options.held_out, options)),
        "_task": Task(**state["_task"]),
        "_examples": _unpacked_examples(state["_examples"], options),
        "_fit": fit and from_bytes(fit, "The pickled estimator"),
        "_models": ModelCache(),
    }


def _packed_examples(examples: Iterable[Example] | None) -> list[State] | None:
    """Their content is in memory: a file's bytes or a PIL image."""
    if examples is None:
        return None
    return [
        {
            "content": one.item.content,
            "question": one.item.question and astuple(one.item.question),
            "columns": dict(one.item.columns),
            "bands": one.item.bands,
            "labels": one.labels,
            "source": one.source,
        }
        for one in examples
    ]


def _unpacked_examples(packed: list[State] | None, options: Options) -> list[Example] | None:
    if packed is None:
        return None
    examples = []
    for one in packed:
        content, asked = one["content"], one.get("question")
        if isinstance(content, tuple | Question):  # As releases up to 0.2.0 held a question.
            content, asked = None, content
        question = Question(*asked) if isinstance(asked, tuple) else asked
        item = Item(content, one["columns"], one["bands"], question=question)
        examples.append(Example(item, one["labels"], one["source"]))
    return on_the_range(examples, options)


# The pickles of older releases. They hold our objects, and name the modules of those releases.
# Python imports this file first, for the estimator's class, so it then finds these too.
_MOVED = {
    "manyshot.task": "manyshot.core.task",
    "manyshot.items": "manyshot.core.items",
    "manyshot.options": "manyshot.core.options",
    "manyshot.containers": "manyshot.inputs.containers",
    "manyshot.containers.tree": "manyshot.inputs.tree",
}
sys.modules.update({old: import_module(new) for old, new in _MOVED.items()})


def _from_version_2(state: State) -> State:
    """It held the task and examples as objects, with keys that are now worked out afresh."""
    options = state["_options"]
    return state | {
        "_options": options | {"held_out": _packed_examples(options["held_out"])},
        "_task": asdict(state["_task"]),
        "_examples": _packed_examples(state["_examples"]),
        "_version": FORMAT_VERSION,
    }


def _fit_version_1(estimator: ManyshotClassifier) -> None:
    """It held the examples' paths and no fit, so they must be on disk or in the store."""
    options, task = Options.named(vars(estimator._options)), estimator._task
    examples, learned = _keyed_anew(estimator._examples), copy(estimator)
    try:
        learned._learn(options, task, examples, [Stage.LAST])  # All that was stored.
        wanted = len(take_shots(task, examples, options.shots, options.seed))
        if learned._fit and learned._fit.classifier.examples < wanted:
            raise UnreadableImage("some are missing or unreadable")
    except InputError as error:
        raise InputError(
            "manyshot 0.1.0 pickled this estimator without a fit, so it needs its examples once "
            f"more, such as {examples[0].item.name} ({str(error).rstrip('.')}). "
            "Put them back, predict, and pickle it again."
        ) from error
    estimator.__dict__ = learned.__dict__


def _keyed_anew(examples: Iterable[Example]) -> list[Example]:
    """An example whose file is gone or changed keeps its key, by which the store may know it."""
    renewed = []
    for example in examples:
        item = replace(example.item)
        is_there = not isinstance(key_or_fault(item), UnreadableImage)
        is_same = is_there and (item.is_in_memory or item.digest == example.item.key)
        renewed.append(replace(example, item=item) if is_same else example)
    return renewed
