"""The local labeler's two steps: fit a classifier to the examples, then label the items with it."""

import logging
import re
from array import array
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress, groupby, tee
from typing import TYPE_CHECKING

import numpy as np

from manyshot.core.class_tree import steps_of
from manyshot.core.errors import ClassWithoutExample, InputError, UnreadableImage
from manyshot.core.item_spool import varieties
from manyshot.core.items import Item, key_or_fault
from manyshot.core.options import LocalOptions
from manyshot.core.progress import Progress
from manyshot.core.summary import Estimate, LocalWork, Setup, Spending
from manyshot.core.task import HUMAN, Example, Labels, Prediction, Status, Task
from manyshot.encoders.encoder import Encoder, Parts
from manyshot.encoders.images import Encoded, count_unencoded, encode_images
from manyshot.encoders.lenses import Bank, Lens, Recipe
from manyshot.encoders.tower import Detail, Stage
from manyshot.images.decoding import Decoder, shown_region
from manyshot.inputs.sampling import group_numbers
from manyshot.labelers.interface import Closeness, Labeler, Observations, Plan, Predictions
from manyshot.labelers.local.classifier import Classifier, head_for
from manyshot.labelers.local.closer_look import CloserLook
from manyshot.labelers.local.evidence import MOST_CHECKS
from manyshot.labelers.local.fitting import Fitting
from manyshot.labelers.local.looks import Looks
from manyshot.labelers.local.novelty import (
    FEWEST_GROUPS,
    Novelty,
    measured_rows,
    usual_false_alarms,
)
from manyshot.labelers.local.routing import AnyHead
from manyshot.labelers.local.self_training import SAMPLE_SIZE, sample_of
from manyshot.labelers.local.views import (
    NAMED,
    EncodedExamples,
    EncodedNames,
    View,
    stacked,
    unit,
)

if TYPE_CHECKING:
    from manyshot.labelers.local.driver import Driver

logger = logging.getLogger(__name__)

_NEAR_COPIES = (
    "%d examples are near-copies of others, so each burst counts once in measuring accuracy. "
    "If you know the true groups, give them with --group-by."
)
_WRONG_LABELS = (
    "The label seems wrong on %d of the examples, which are left out of the confidences. "
    "manyshot review can find wrong examples."
)
_NO_THRESHOLD = (
    f"It takes {FEWEST_GROUPS} different examples to learn how odd an ordinary image can be, so no "
    "row is unknown for its oddness. Sort by that column, or give more examples."
)
_NEWCOMERS, _FEWEST_NEWCOMERS = 100, 30


_CAPTIONS = ("a photo of a {}.", "this is a photo of {}.", "an image of {}.")
_ANYTHING = ("object", "something", "image")
_WORD_BREAK = re.compile(r"[_\s]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


_DEFAULTS = LocalOptions()


@dataclass
class Passage:
    """What `predict` notes of the items on their way."""

    routed: Counter[int] = field(default_factory=Counter)
    """The images, by how many encoders saw them."""
    looks: Looks | None = None


class LocalLabeler(Labeler):
    """A head on frozen encoders. Only the first reads class names, and the last is the smallest.

    Each prediction keeps the probabilities of its `scores` likeliest classes.
    """

    stages: Sequence[Stage] = tuple(Stage)
    """Those of a built-in encoder that a fit may use. Without all, it takes no close look."""
    kept_bank: Recipe | None = None
    """One to use again, so that no image needs another close look."""
    small_alone = False
    """Whether to leave the large encoder out, where every class has an example."""

    def __init__(
        self,
        name: str,
        encoders: Sequence[Encoder],
        scores: int = 0,
        settings: LocalOptions = _DEFAULTS,
        decoder: Decoder | None = None,
    ) -> None:
        self._name, self.encoders, self._scores, self._settings = name, encoders, scores, settings
        self.decoder = decoder or Decoder()

    @property
    def name(self) -> str:
        return self._name

    @property
    def views(self) -> list[View]:
        return [
            View(number, stage)
            for number, encoder in enumerate(self.encoders)
            for stage in (self.stages if encoder.model.spec.built_in else [Stage.LAST])
        ]

    @property
    def small_views(self) -> list[View]:
        return [view for view in self.views if view.encoder == len(self.encoders) - 1]

    def views_for(self, task: Task) -> list[View]:
        """Those of its examples. With one class there is little to tell apart."""
        return self.small_views if task.has_one_class or self.small_alone else self.views

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        refuse_questions(chain(varieties(items), (example.item for example in examples)))
        return LocalPlan(self, task, examples, items)

    def plan_together(
        self, asked: Mapping[str, tuple[Task, Sequence[Example]]], items: Sequence[Item]
    ) -> dict[str, Plan]:
        plans = super().plan_together(asked, items)
        together = [plan for plan in plans.values() if isinstance(plan, LocalPlan)]
        for plan in together:
            plan.together = together
        return plans

    @cached_property
    def driver(self) -> "Driver | None":
        """With `--ray`, what has the workers label or encode a collection. A fit stays here."""
        if not self._settings.ray:
            return None
        from manyshot.labelers.local.driver import Driver

        return Driver(self._settings.ray, self.encoders, self._scores, self.decoder.notes)

    def fit(
        self,
        task: Task,
        examples: Sequence[Example],
        progress: Progress,
        items: Sequence[Item] = (),
        bank: Bank | None = None,
    ) -> Classifier:
        """It may also learn from a sample of the unlabelled `items`.

        Any close look is by the `bank` of another attribute, if one is given.
        """
        fitting, look, bank = self._fitting(task, examples, progress, items, shared=bank)
        views = fitting.views_to_sample(len(items)) if self._settings.self_train else ()
        if views and (sample := self._sample(items, SAMPLE_SIZE, examples, views, progress, bank)):
            fitting.learn_from(stacked(views, sample))
        if fitting.wrong_labels:
            self.decoder.notes.say("wrong labels", _WRONG_LABELS % fitting.wrong_labels)
        if fitting.near_copies:
            self.decoder.notes.say("near-copies", _NEAR_COPIES % fitting.near_copies)
        classifier = fitting.classifier()
        if task.allow_unknown:
            known = fitting.examples, classifier.names, usual_false_alarms(task)
            rows = measured_rows(len(fitting.examples.labels))
            novelty = Novelty.fit(*known, *(look.maps_by(bank, rows) if look and bank else ()))
            classifier = replace(classifier, novelty=novelty)
        if self._needs_maps(task) or any(view.is_close for view in classifier.route.views):
            classifier = replace(classifier, bank=bank)
        return self._as_asked(classifier)

    def second_opinions(
        self, task: Task, examples: Sequence[Example], progress: Progress
    ) -> Iterator[tuple[Example, Labels, float]]:
        """The label that the other examples would give each one, and their confidence in it."""
        fitting, _, _ = self._fitting(task, examples, progress, most_checks=len(examples))
        for row, labels, confidence in zip(*fitting.held_out_answers, strict=True):
            yield fitting.examples.sources[row], tuple(compress(task.classes, labels)), confidence

    def predict(
        self,
        classifier: Classifier,
        items: Sequence[Item],
        progress: Progress,
        passage: Passage,
        later: Sequence[Classifier] = (),
    ) -> Predictions:
        """The store also gets what the `later` classifiers will want from the same encoders."""
        if (novelty := classifier.novelty) and novelty.views and not novelty.groups:
            self.decoder.notes.say("no threshold", _NO_THRESHOLD)
        route, unsure, routed = classifier.route, array("q"), passage.routed
        looks = Looks(route.first.views, classifier.checks, classifier.usual)

        def by(head: AnyHead, some: Iterable[Item]) -> Generator[Prediction, None, None]:
            views = classifier.views_for(head)
            wanted = sorted({*views, *_wanted_beside(views, classifier.bank, later)})
            some, same = tee(some)
            with closing(self.encode(some, wanted, progress, classifier.bank)) as encoded:
                own = (_only(views, wanted, parts) for parts in encoded)
                seen = looks.passing(own, views) if head is route.first else own
                answers = classifier.predict(head, seen, self._scores)
                for answer, item in zip(answers, same, strict=True):
                    yield _about(item, answer)

        with closing(by(route.first, items)) as answers:
            for position, answer in enumerate(answers):
                if route.second and (answer.confidence or 1) <= route.threshold:
                    unsure.append(position)
                else:
                    routed[route.first.encoders] += answer.status.answered
                    yield position, answer
        passage.looks = looks
        if route.second and unsure:
            with closing(by(route.second, (items[position] for position in unsure))) as answers:
                for position, answer in zip(unsure, answers, strict=True):
                    routed[route.second.encoders] += answer.status.answered
                    yield position, answer

    def encode(
        self,
        items: Iterable[Item],
        views: Sequence[View],
        progress: Progress,
        lens: Lens | None = None,
    ) -> Generator[Encoded, None, None]:
        """The `lens` is for the views that take a close look."""
        return encode_images(self._encoders_of(views, lens), items, self.decoder)

    def encode_collection(
        self,
        items: Iterable[Item],
        views: Sequence[View],
        progress: Progress,
        lens: Lens | None = None,
    ) -> Generator[Encoded, None, None]:
        """As `encode`, but on the cluster if there is one."""
        if self.driver:
            return self.driver.encode(items, views, lens)
        return self.encode(items, views, progress, lens)

    def count_unencoded(
        self, *jobs: tuple[Sequence[View], Iterable[Item]], lens: Lens | None = None
    ) -> int | None:
        return count_unencoded((self._encoders_of(views, lens), items) for views, items in jobs)

    def _fitting(
        self,
        task: Task,
        examples: Sequence[Example],
        progress: Progress,
        items: Sequence[Item] = (),
        most_checks: int = MOST_CHECKS,
        shared: Bank | None = None,
    ) -> tuple[Fitting, CloserLook | None, Bank | None]:
        """To the examples alone, with a close look where that helps or is needed."""
        if self._settings.where and not (examples and self.has_patches):
            raise InputError("--where needs examples, and the model local or local:fast.")
        encoded, names = self._encode_task(task, examples, progress)
        # A few of the items show how near a new image comes to the examples.
        small = self.small_views
        may_find_bursts = examples and not encoded.are_grouped and len(items) >= _FEWEST_NEWCOMERS
        sample = (
            self._sample(items, _NEWCOMERS, examples, small, progress) if may_find_bursts else []
        )
        newcomers = stacked(small, sample) if len(sample) >= _FEWEST_NEWCOMERS else None
        fitting = Fitting(task, encoded, names, newcomers, most_checks)
        look = self._closer_look(fitting.examples, progress)
        if not look or not (self._needs_maps(task) or look.may_help(fitting)):
            return fitting, None, None
        # Where no class may fit, the bank must be of the task's own ordinary classes.
        bank = shared if shared and not task.allow_unknown else look.bank(self.kept_bank)
        return look.improved(fitting, bank), look, bank

    def _needs_maps(self, task: Task) -> bool:
        return task.allow_unknown or self._settings.where

    def _as_asked(self, classifier: Classifier) -> Classifier:
        """With the settings that take no new fit."""
        settings, novelty = self._settings, classifier.novelty
        if settings.false_alarms:
            if not novelty:
                raise InputError("--false-alarms needs examples of one class, or --allow-unknown.")
            novelty = replace(novelty, false_alarms=settings.false_alarms)
        if settings.where and not classifier.bank:
            raise InputError(f"{self.name} takes no close look; give --where to manyshot fit.")
        spot_map = View(len(self.encoders) - 1, Detail.MAP) if settings.where else None
        return replace(classifier, novelty=novelty, spot_map=spot_map)

    @property
    def has_patches(self) -> bool:
        small = self.encoders[-1]
        is_whole = small.model.spec.built_in and len(self.stages) == len(Stage)
        return is_whole and not small.checkpoint.reads_text

    def _closer_look(self, examples: EncodedExamples, progress: Progress) -> CloserLook | None:
        def encode(items: Sequence[Item], views: Sequence[View], lens: Lens) -> Iterator[Encoded]:
            with closing(self.encode(items, views, progress, lens)) as encoded:
                for done, parts in enumerate(encoded, 1):
                    progress("Looking closely at the examples", done, len(items))
                    yield parts

        if not (examples.sources and self.has_patches):
            return None
        small = self.encoders[-1]
        sizes = small.model.spec.longest_input, small.checkpoint.patch_edge
        return CloserLook(examples, len(self.encoders) - 1, *sizes, encode)

    def _encode_task(
        self, task: Task, examples: Sequence[Example], progress: Progress
    ) -> tuple[EncodedExamples, EncodedNames | None]:
        shown = {label for example in examples for label in example.labels}
        self._require_examples(name for name in task.classes if name not in shown)
        views = self.views_for(task)
        vectors = self.encode([example.item for example in examples], views, progress)
        encoded = as_arrays(task, examples, views, vectors, progress)
        # A class's only example may have been unreadable.
        self._require_examples(encoded.lacking(task.classes))
        reader = self.encoders[0]
        reads_names = NAMED in encoded.features and reader.checkpoint.reads_text
        return encoded, encode_names(reader, task) if reads_names else None

    def _encoders_of(self, views: Sequence[View], lens: Lens | None) -> list[Encoder]:
        return [
            self.encoders[number].at((view.stage for view in some), lens if is_close else None)
            for (number, is_close), some in groupby(views, lambda v: (v.encoder, v.is_close))
        ]

    def _sample(
        self,
        items: Sequence[Item],
        count: int,
        examples: Sequence[Example],
        views: Sequence[View],
        progress: Progress,
        lens: Lens | None = None,
    ) -> list[Parts]:
        """Without copies. One of an example would let its own label leak into its check."""
        chosen = sample_of(items, count, self._settings.seed)
        # Workers find any image that kills its reader, and this store makes a fit repeatable.
        for encode in [self.encode_collection] * bool(self.driver) + [self.encode]:
            read = []
            with closing(encode(chosen, views, progress, lens)) as encoded:
                for done, parts in enumerate(encoded, 1):
                    if not isinstance(parts, UnreadableImage):
                        read.append((chosen[done - 1], parts))
                    progress("Learning from the unlabelled images", done, len(chosen))
            chosen = [item for item, _ in read]
        found = {item.key: parts for item, parts in read}
        known = {key_or_fault(example.item) for example in examples}
        return [found[key] for key in sorted(found) if key not in known]

    def _require_examples(self, lacking: Iterable[str]) -> None:
        name = next(iter(lacking), None)
        if name is not None and not self.encoders[0].checkpoint.reads_text:
            raise ClassWithoutExample(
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
        self._classifier, self._passage = classifier, Passage()
        self.together = [self]
        """The plans for all the attributes, in order. The first to run fits them all."""

    def estimate(self) -> Estimate:
        views = self._labeler.views_for(self._task)
        # Before a fit, only the start of the route is known.
        start = self._labeler.small_views[:1] if self._examples else [NAMED]
        fit = self._classifier
        count = self._labeler.count_unencoded(
            (views, (example.item for example in self._examples)),
            (fit.views_for(fit.route.first) if fit else start, self._items),
            lens=fit.bank if fit else None,
        )
        return Estimate(self.spent().setup, images_to_encode=count)

    def spent(self) -> Spending:
        examples = self._classifier.examples if self._classifier else len(self._examples)
        spending = Spending(Setup(examples, head_for(self._task).class_prior))
        if not self._classifier:
            return spending
        routed = self._passage.routed if examples and not self._is_small_alone else Counter()
        return replace(
            spending, local_work=LocalWork(self._classifier.unlabelled, routed[1], routed[2])
        )

    def observed(self) -> Observations:
        if not (fit := self._classifier):
            return Observations()
        members = {*fit.bank.recipe.members} if fit.bank else set()
        ordinary = {n for e in self._examples if key_or_fault(e.item) in members for n in e.labels}
        closeness = Closeness(
            self._labeler.encoders[-1].maps_name(fit.bank) if fit.bank else None,
            fit.bank.recipe if fit.bank else None,
            any(view.is_close for view in fit.route.views),
            fit.novelty.false_alarms if fit.novelty else None,
            fit.novelty.threshold if fit.novelty else None,
            self._task.classes if self._task.has_one_class else tuple(sorted(ordinary)),
            self._is_small_alone and fit.examples > 0 and len(self._labeler.encoders) > 1,
        )
        return Observations(fit.checks, looks=self._passage.looks, closeness=closeness)

    @property
    def _is_small_alone(self) -> bool:
        return self._labeler.views_for(self._task) == self._labeler.small_views

    def run(self, progress: Progress) -> Predictions:
        labeler, fits = self._labeler, list[Classifier]()
        driver = labeler.driver  # So that a wrong address does not wait for a fit.
        for plan in self.together:
            bank = next((fit.bank for fit in fits if fit.bank), None)
            plan._classifier = plan._classifier or labeler.fit(
                plan._task, plan._examples, progress, plan._items, bank
            )
            fits.append(plan._classifier)
        own, *later = fits[self.together.index(self) :]
        self._passage = Passage()
        if driver:
            yield from driver.predict([own, *later], self._items, self._passage)
        else:
            yield from labeler.predict(own, self._items, progress, self._passage, later)


def _wanted_beside(
    views: Sequence[View], bank: Bank | None, later: Sequence[Classifier]
) -> Iterator[View]:
    """Those that every image will need, and any deeper ones of an encoder that is run anyway."""
    encoders = {view.encoder for view in views}
    for other in later:
        deeper = (view for view in other.route.views if view.encoder in encoders)
        for view in (*other.views_for(other.route.first), *deeper):
            if not view.is_close or other.bank is bank:
                yield view


def _only(views: Sequence[View], among: Sequence[View], parts: Encoded) -> Encoded:
    if isinstance(parts, UnreadableImage):
        return parts
    return [part for view, part in zip(among, parts, strict=True) if view in views]


def _about(item: Item, answer: Prediction) -> Prediction:
    """With its digest, and with any spot in pixels of the whole image."""
    answer = answer.but(digest=item.known_digest)
    if not (answer.where and item.part.region):
        return answer
    try:
        left, top, _, _ = shown_region(item)
    except UnreadableImage as error:
        return Prediction(Status.UNREADABLE, reason=str(error))
    return replace(answer, where=answer.where.moved(left, top))


def refuse_questions(items: Iterable[Item]) -> None:
    if any(item.question for item in items):
        raise InputError("Questions with choices need a prompted model; name one with --model.")


def as_arrays(
    task: Task,
    examples: Sequence[Example],
    views: Sequence[View],
    vectors: Iterable[Encoded],
    progress: Progress,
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
    readable.sort(key=lambda pair: _rank(pair[0]))
    kept = [example for example, _ in readable]
    labels = [[name in example.labels for name in task.classes] for example in kept]
    return EncodedExamples(
        features=stacked(views if kept else [NAMED], [parts for _, parts in readable]),
        labels=np.array(labels, dtype=bool).reshape(-1, len(task.classes)),
        groups=group_numbers(kept),
        human=np.array([example.source == HUMAN for example in kept], dtype=bool),
        are_grouped=any(example.item.group for example in kept),
        sources=kept,
    )


def in_order(examples: Iterable[Example]) -> list[Example]:
    return sorted(examples, key=_rank)


def readable(name: str) -> str:
    """`SeaLake` and `bare_soil` become `sea lake` and `bare soil`."""
    return " ".join(_WORD_BREAK.sub(" ", name).lower().split())


def captions(name: str, description: str = "", is_path: bool = False) -> list[str]:
    """Sentences whose mean vector stands for the class. A description makes up half of them."""
    words = ", a type of ".join(map(readable, steps_of(name)[:-3:-1] if is_path else [name]))
    named = [caption.format(words) for caption in _CAPTIONS]
    if not description.strip():
        return named
    return [*named, description, f"{words}: {description}", f"a photo of {words}, {description}"]


def encode_names(encoder: Encoder, task: Task) -> EncodedNames:
    texts = [captions(c, task.descriptions.get(c, ""), task.is_tree) for c in task.classes]
    texts.append([caption.format(word) for word in _ANYTHING for caption in _CAPTIONS])
    rows = encoder.encode_texts([sentence for sentences in texts for sentence in sentences])
    starts = np.cumsum([0, *map(len, texts[:-1])])
    vectors = encoder.logit_scale() * unit(np.add.reduceat(rows.astype(float), starts))
    return EncodedNames(classes=vectors[:-1], anything=vectors[-1])


def _rank(example: Example) -> tuple[str, Labels]:
    return example.item.key, example.labels
