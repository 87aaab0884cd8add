"""The step before labelling, where only the examples have boxes: images become their finds."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, compress
from typing import TYPE_CHECKING

from manyshot.core.errors import InputError
from manyshot.core.item_spool import varieties
from manyshot.core.items import Item, ItemId, fingerprint
from manyshot.core.options import Options
from manyshot.core.parts import Kind, Part
from manyshot.core.progress import Progress
from manyshot.core.scratch import Spool
from manyshot.core.streams import READERS, Mapped, map_ahead
from manyshot.core.summary import Json
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.encoders.images import Encoded
from manyshot.encoders.lenses import Lens
from manyshot.encoders.tower import Output
from manyshot.inputs.frames import frames_of
from manyshot.inputs.labelled import LabelledSet
from manyshot.labelers.factory import LabelerFactory, runs_here
from manyshot.labelers.finding.scenes import Scene, image_of, is_a_thing, scenes_in
from manyshot.stats.boxes import as_rows, repeats
from manyshot.stats.scores import Predictions
from manyshot.trust.collection_record import Finding

if TYPE_CHECKING:
    from manyshot.labelers.finding.finder import Finder, Searched
    from manyshot.labelers.local import LocalLabeler
    from manyshot.labelers.local.saved import LocalFit

LIKELY = 0.5
"""The chance of being a thing from which an outline is a find."""


def wants_finding(
    options: Options, examples: Sequence[Example], items: Iterable[Item], fit: LocalFit | None
) -> bool:
    """Unless the user says, it is where the examples have boxes and the images have no regions."""
    can_find = bool(fit.finder) if fit else any(map(is_a_thing, examples))
    if options.find and not can_find:
        raise InputError("--find needs examples with boxes, or a labeler that was fitted on some.")
    has_finds = any(one.item.kind is Kind.FIND for one in examples)
    if has_finds and not can_find and options.find is None and any(i.part.is_whole for i in items):
        raise InputError(
            "The examples are finds that nobody has confirmed, so they cannot teach what to look "
            "for. Accept some with manyshot review, or pass --no-find if the images are crops."
        )
    if options.find is not None or not can_find:
        return bool(options.find)
    are_whole = not any(item.part.is_boxed or item.part.region for item in varieties(items))
    if are_whole and items and options.attribute:
        raise InputError("--attribute cannot look for things, so give images that have boxes.")
    return are_whole


def of_things(task: Task, examples: Sequence[Example], options: Options) -> Task:
    """The task of naming finds. A class that only whole images have, such as empty, is none."""
    boxed = {name for one in examples if is_a_thing(one) for name in one.labels}
    scenery = {name for one in examples for name in one.labels} - boxed
    task = replace(task, classes=tuple(name for name in task.classes if name not in scenery))
    if not task.has_one_class:
        return task
    # A local labeler has nothing to add to the finder's word, but a prompted model may deny it.
    return replace(task, allow_unknown=options.allow_unknown or not runs_here(options.model))


def _looking_labeler(options: Options, factory: LabelerFactory) -> LocalLabeler:
    """The run's own local labeler, or else the smallest."""
    own = factory.local(options) if runs_here(options.model) else None
    if own and (own.has_patches or factory.fit):
        return own
    return factory.local(options.changed(model="local:fast"))


@dataclass(frozen=True)
class Found:
    """The rows' items: each image's finds, or the image itself if it has none."""

    items: Sequence[Item]
    chances: Sequence[float]
    """That each is a thing."""
    finder: Finder
    task: Task
    least: float
    images: int

    def weigh(self, predictions: Predictions) -> None:
        """A label is right only if its find is a thing. Call this after `assess`."""
        for position, chance in enumerate(self.chances):
            if not (row := predictions[position]).labels:
                continue
            if not chance:
                predictions[position] = Prediction(Status.UNKNOWN)
            else:
                is_alone = self.task.has_one_class
                sure = 1 if is_alone or row.confidence is None else row.confidence
                calibrated = self.finder.is_calibrated and (row.calibrated or is_alone)
                predictions[position] = replace(
                    row, confidence=sure * chance, calibrated=calibrated
                )

    @property
    def record(self) -> Finding:
        return trial_record(self.finder, self.task, self.least)

    def as_json(self) -> Json:
        finds = sum(item.part.kind is Kind.FIND for item in compress(self.items, self.chances))
        return {"images": self.images, "finds": finds} | about_the_trial(self.record)


def trial_record(finder: Finder, task: Task, least: float = LIKELY) -> Finding:
    names = [task.classes[number] for number in finder.trial.classes]
    return Finding(
        boxes=Counter(names),
        found=Counter(compress(names, (chance >= least for chance in finder.trial.found))),
        false=sum(chance >= least for chance in finder.trial.false),
        images=finder.trial.images,
    )


def about_the_trial(record: Finding) -> Json:
    totals = {"boxes": sum(record.boxes.values()), "found": sum(record.found.values())}
    return {"on_the_examples": record.model_dump() | totals}


class Search:
    """Fitting a finder, and searching with it, through a local labeler's small encoder."""

    def __init__(self, labeler: LocalLabeler, progress: Progress) -> None:
        if not labeler.has_patches:
            raise InputError("Finding things needs the model local or local:fast.")
        self._labeler, self._progress = labeler, progress

    def learn(
        self, task: Task, examples: Sequence[Example], sets: Sequence[LabelledSet]
    ) -> tuple[Finder, list[tuple[Example, Example]]]:
        """With each thing, in its own box and in the one that a finder would draw."""
        from manyshot.labelers.finding.learning import VERSION, KeptFinder, learn

        scenes = scenes_in(examples, (row for one in sets for row in one.rows))
        small = self._labeler.encoders[-1]
        key = fingerprint(VERSION, small.name, task.classes, [*map(_content_of, scenes)])
        if not (kept := KeptFinder.read(small.store, key)):
            encode = partial(self._encode, self._labeler.encode)
            kept = learn(task, scenes, small.model, encode, self._labeler.decoder, self._progress)
            kept.save(small.store, key)
        things = chain.from_iterable(scene.things for scene in scenes)
        boxes = chain.from_iterable(kept.as_found)
        return kept.finder, [
            (one, replace(one, item=replace(one.item, part=replace(one.item.part, region=box))))
            if box
            else (one, one)
            for one, box in zip(things, boxes, strict=True)
        ]

    def find(
        self,
        finder: Finder,
        task: Task,
        items: Sequence[Item],
        kept: Iterable[ItemId] = (),
        least: float | None = None,
    ) -> Found:
        """In the files or frames of the `items`, once each.

        What is `kept`, as a person's rows are, stays an item, in place of any find that repeats it.
        """
        least = LIKELY if least is None else least
        theirs = defaultdict[ItemId, list[Part]](list)
        for one in dict.fromkeys(kept):
            theirs[one.picture].append(one.part)
        if any(item.is_in_memory for item in items):
            items = list(map(Item.as_it_is_now, items))
        places = Spool(self._pictures(items))
        images, chances = _as_items(items, places), array("d")

        def rows() -> Iterator[tuple[int, Part]]:
            encode = partial(self._encode, self._labeler.encode_collection)
            searched = finder.search(images, encode, self._progress)
            for (position, _), one in zip(places, searched, strict=True):
                for part, chance in _parts_of(one, theirs, least).items():
                    chances.append(chance)
                    yield position, part

        return Found(_as_items(items, Spool(rows())), chances, finder, task, least, len(places))

    def _pictures(self, items: Sequence[Item]) -> Iterator[tuple[int, Part]]:
        """A clip is searched in the frames that stand for it."""

        def firsts() -> Iterator[tuple[int, Item]]:
            has_regions, seen = any(item.part.region for item in items), set[ItemId]()
            for position, image in enumerate(map(image_of, items)):
                if image.id not in seen:
                    seen.update([image.id] if has_regions else ())
                    yield position, image

        frames = partial(frames_of, store=self._labeler.encoders[-1].store)
        for position, some in map_ahead(lambda one: (one[0], frames(one[1])), firsts(), READERS):
            yield from ((position, frame.part) for frame in some)

    def _encode(
        self,
        by: Callable[..., Generator[Encoded, None, None]],
        items: Iterable[Item],
        output: Output,
        lens: Lens | None,
    ) -> Generator[Encoded, None, None]:
        from manyshot.labelers.local.views import View

        view = View(len(self._labeler.encoders) - 1, output)
        return by(items, [view], self._progress, lens)


def find_for(
    task: Task,
    examples: Sequence[Example],
    sets: Sequence[LabelledSet],
    items: Sequence[Item],
    kept: Iterable[ItemId],
    options: Options,
    factory: LabelerFactory,
    progress: Progress,
) -> tuple[Found, list[Example]]:
    """The whole step, with the examples to name the finds by."""
    search = Search(_looking_labeler(options, factory), progress)
    if factory.fit and factory.fit.finder:
        finder, naming = factory.fit.finder, [*filter(is_a_thing, examples)]
    else:
        finder, pairs = search.learn(task, examples, sets)
        naming = [as_found for _, as_found in pairs]
    return search.find(finder, task, items, kept, options.min_box_confidence), naming


def _parts_of(
    one: Searched, theirs: Mapping[ItemId, list[Part]], least: float
) -> dict[Part, float]:
    """In reading order. An image that was not wholly searched also keeps an unreadable row."""
    time = one.image.part.time
    kept = theirs.get(one.image.id, [])
    boxed = [part for part in kept if part.region]
    taken = as_rows(part.region or () for part in boxed)
    # The model claims no more of an earlier find than it would if it found it now.
    parts = {part: float(part.kind is Kind.BOX) for part in kept}
    for box, chance in (find for find in one.finds if find.chance >= least):
        same = list(compress(boxed, repeats(as_rows([box]), taken)[0]))
        for part in same or [Part(Kind.FIND, box, time)]:
            parts[part] = max(chance, parts.get(part, 0))
    if (fault := one.image.part.fault or one.fault) or not parts:
        parts.setdefault(Part(Kind.NO_BOX, None, time, fault), 1)
    return dict(sorted(parts.items(), key=lambda pair: (pair[0].region or (0, 0))[1::-1]))


def _as_items(items: Sequence[Item], places: Sequence[tuple[int, Part]]) -> Sequence[Item]:
    return Mapped(lambda place: replace(items[place[0]], part=place[1]), places)


def _content_of(scene: Scene) -> object:
    things = [(one.item.key, one.labels) for one in scene.things]
    return scene.image.key, scene.image.group, things, scene.rejected, scene.undecided
