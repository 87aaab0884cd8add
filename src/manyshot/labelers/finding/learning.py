"""Fitting a finder to some scenes, and trying it on them in folds."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item, fingerprint
from manyshot.core.parts import Box
from manyshot.core.progress import Progress
from manyshot.core.streams import CORES, map_ahead
from manyshot.core.task import Task
from manyshot.encoders.encoder import LazyModel
from manyshot.encoders.images import close_up
from manyshot.encoders.lenses import Spotter, side_by_side
from manyshot.encoders.tower import Stage
from manyshot.images.decoding import Decoder
from manyshot.labelers.finding.finder import (
    Encode,
    Find,
    Finder,
    Trial,
    crops_of,
    outlines_in,
    without_repeats,
)
from manyshot.labelers.finding.outlines import Outliner
from manyshot.labelers.finding.patch_head import Lesson, fit_patch_head
from manyshot.labelers.finding.scenes import Scale, Scene, Window
from manyshot.stats.arrays import Floats, Indices, Mask
from manyshot.stats.boxes import SAME_THING, as_rows, matches, overlaps, repeats
from manyshot.stats.logistic import Weights, fit_logistic, fit_standardised, logits
from manyshot.store.facts import Fact

VERSION = 1
"""Raise this when the same scenes would give another finder."""
FOLDS = 5
MOST_PATCHES = 150_000
"""Of the examples. They take 3 KB each while the finder is fitted."""
_WINDOWS_A_PERSON_COVERS = 64
"""Of a larger image, such as a slide, only the windows that have a box are known."""
_CLEARLY_APART, _CROP_PENALTY = 0.1, 0.1


class KeptFinder(Fact):
    """By a hash of the scenes that it learned from."""

    kind = "finders"
    finder: Finder
    as_found: list[list[Box | None]]
    """For each thing of each scene, its box as a finder drew it that had not seen it."""


class _Crops(NamedTuple):
    """Those of one scene: first its outlines, and then its things and rejected finds."""

    outlines: list[Find]
    things: list[int]
    """Which of the scene's things lie in the windows that were searched."""
    vectors: NDArray[np.float32]
    fits: Floats
    """Each one's best overlap with a thing."""
    folds: Indices


def learn(
    task: Task,
    scenes: Sequence[Scene],
    model: LazyModel,
    encode: Encode,
    decoder: Decoder,
    progress: Progress,
) -> KeptFinder:
    if sum(len(scene.things) for scene in scenes) < 2:
        raise InputError("One box is too few to learn what to look for; give ten or more.")
    scale = Scale.of(scenes)
    lens = Spotter(scale.patch, np.zeros(0, np.float32))
    chosen, folds = _windows_to_learn_from(scenes, scale, lens), _Folds(scenes)

    def lesson(number: int, window: Window) -> Lesson:
        scene, image = (
            scenes[number],
            close_up(window.item, lens, model.checkpoint.patch_edge, decoder),
        )
        (patches,) = model.patches_of({window.item.key: image}, keeps=True)
        corner, steps = [*window.box[:2], 0, 0], np.tile(np.divide(image.size, image.grid[::-1]), 2)
        boxes = (
            (as_rows(box for box in some if box.within(window.box).area) - corner) / steps
            for some in (scene.boxes, scene.rejected, scene.undecided)
        )
        columns = corner[0] + steps[0] * np.arange(0.5, image.grid[1])
        things, rejected, undecided = boxes
        grid = side_by_side(patches, image.grid)
        return Lesson(grid, things, rejected, undecided, folds.at(number, columns))

    lessons = []
    _ = model.checkpoint  # Downloads happen on this thread, where Ctrl-C can stop them.
    try:
        for one in map_ahead(lambda pair: lesson(*pair), chosen, CORES):
            lessons.append(one)
            progress("Learning what to look for", len(lessons), len(chosen))
    except UnreadableImage as error:
        name = scenes[chosen[len(lessons)][0]].image.name
        raise InputError(f"The example {name} cannot be read: {error}.") from error
    spotting, maps = fit_patch_head(lessons)
    outliner = Outliner.fit(maps, [one.things for one in lessons], [o.undecided for o in lessons])
    crops = {}
    for number in sorted({number for number, _ in chosen}):
        own = [(w, found) for (n, w), found in zip(chosen, maps, strict=True) if n == number]
        crops[number] = _crops(scenes[number], own, outliner, encode, folds, number)
        progress("Trying it on the examples", len(crops), len({number for number, _ in chosen}))
    verifying, verdicts = _fit_verifier(list(crops.values()))
    return _tried(task, scenes, crops, verdicts, (scale, spotting, outliner, verifying))


class _Folds:
    """By image and group. Fewer than three of those are each cut into strips instead."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        units = [scene.image.group or scene.image.scene for scene in scenes]
        boxed = dict.fromkeys(unit for unit, s in zip(units, scenes, strict=True) if s.things)
        numbers = {unit: number for number, unit in enumerate(boxed | dict.fromkeys(units))}
        self._folds, self._cuts = [numbers[unit] for unit in units], [np.zeros(0)] * len(scenes)
        if len(boxed) < 3:
            middles = (np.unique([box.x + box.width / 2 for box in s.boxes]) for s in scenes)
            between = ((one[1:] + one[:-1]) / 2 for one in middles)
            self._cuts = [one[:: len(one) // (2 * FOLDS) + 1] for one in between]

    def at(self, scene: int, across: Floats) -> Indices:
        return (self._folds[scene] + np.searchsorted(self._cuts[scene], across)) % FOLDS


def _windows_to_learn_from(
    scenes: Sequence[Scene], scale: Scale, lens: Spotter
) -> list[tuple[int, Window]]:
    """Each with its scene's number. Where there are too many, two in three have a box."""
    marked, plain = [], []
    for number, scene in enumerate(scenes):
        windows = scale.windows(scene.image, scene.size)
        for window in windows:
            if any(_is_in(box, window) for box in (*scene.boxes, *scene.rejected)):
                marked.append((number, window))
            elif len(windows) <= _WINDOWS_A_PERSON_COVERS or not (scene.things or scene.rejected):
                plain.append((number, window))
    for some in (marked, plain):
        some.sort(key=lambda pair: fingerprint(pair[1].item.key))
    marked.sort(key=lambda pair: not scenes[pair[0]].things)
    in_turn = [*filter(None, chain.from_iterable(zip_longest(marked[::2], marked[1::2], plain)))]
    totals = np.cumsum([lens.patches_in(window.box[2:]) for _, window in in_turn])
    return sorted(in_turn[: (totals <= MOST_PATCHES).sum()], key=lambda pair: pair[0])


def _is_in(box: Box, window: Window) -> bool:
    return bool(Box(box.x + box.width // 2, box.y + box.height // 2, 1, 1).within(window.core).area)


def _crops(
    scene: Scene,
    maps: Sequence[tuple[Window, Floats]],
    outliner: Outliner,
    encode: Encode,
    folds: _Folds,
    number: int,
) -> _Crops:
    found = without_repeats([one for pair in maps for one in outlines_in(*pair, outliner)])
    unknown = repeats(as_rows(one.box for one in found), as_rows(scene.undecided))
    outlines, boxes = [one for n, one in enumerate(found) if not unknown[n].any()], scene.boxes
    things = [n for n, box in enumerate(boxes) if any(_is_in(box, window) for window, _ in maps)]
    every = [*outlines, *(Find(box, 0) for box in (*(boxes[n] for n in things), *scene.rejected))]
    vectors = np.array([*_vectors(crops_of(scene.image, every), encode)], np.float32)
    rows = as_rows(one.box for one in every)
    fits = overlaps(rows, as_rows(boxes)).max(axis=1, initial=0)
    return _Crops(outlines, things, vectors, fits, folds.at(number, rows[:, 0] + rows[:, 2] / 2))


def _vectors(crops: Sequence[Item], encode: Encode) -> Iterator[NDArray[np.float32]]:
    for crop, encoded in zip(crops, encode(crops, Stage.LAST, None), strict=True):
        if isinstance(encoded, UnreadableImage):  # It was read a moment ago.
            raise InputError(f"The example {crop.name}{crop.part} cannot be read: {encoded}.")
        yield encoded[0]


def _fit_verifier(crops: Sequence[_Crops]) -> tuple[Weights, list[Floats]]:
    """Its weights, and for each scene's outlines, the verdict of one that had not seen them."""
    rows = np.vstack([one.vectors for one in crops if len(one.vectors)])
    fits, folds = np.concatenate([c.fits for c in crops]), np.concatenate([c.folds for c in crops])
    centre, spread = rows.mean(axis=0), (rows.std(axis=0) + 1e-6) * np.sqrt(rows.shape[1])
    rows, is_clear = (rows - centre) / spread, (fits < _CLEARLY_APART) | (fits > SAME_THING)

    def learned(some: Mask) -> Weights:
        """Without its bias, which would tell a fold by its share of things."""
        found = fit_logistic(rows[some], fits[some] > SAME_THING, _CROP_PENALTY)
        return np.append(found[:-1] / spread, -found[:-1] / spread @ centre).astype(np.float32)

    verdicts = np.zeros(len(rows))
    for fold in np.unique(folds):
        held = folds == fold
        verdicts[held] = logits(rows[held] * spread + centre, learned(is_clear & ~held))
    by_scene = np.split(verdicts, np.cumsum([len(one.fits) for one in crops])[:-1])
    return learned(is_clear), [v[: len(c.outlines)] for v, c in zip(by_scene, crops, strict=True)]


def _tried(
    task: Task,
    scenes: Sequence[Scene],
    crops: dict[int, _Crops],
    verdicts: Sequence[Floats],
    parts: tuple[Scale, Weights, Outliner, Weights],
) -> KeptFinder:
    """Blend the two odds of each held-out outline, and note what became of each thing."""
    odds, matched = [], []
    for (number, own), verdict in zip(crops.items(), verdicts, strict=True):
        odds.append(both := np.column_stack([[one.chance for one in own.outlines], verdict]))
        boxes = as_rows(one.box for one in own.outlines)
        matched.append(matches(boxes, both[:, 0], as_rows(scenes[number].boxes)))
    blending = fit_standardised(np.vstack(odds), np.concatenate(matched) >= 0, 1)
    as_found: list[list[Box | None]] = [[None] * len(scene.things) for scene in scenes]
    trial = Trial(sum(bool(own.things) for own in crops.values()), len(crops), [], [], [])
    for (number, own), both, things in zip(crops.items(), odds, matched, strict=True):
        chances, found = expit(logits(both, blending)).tolist(), {}
        for outline, chance, thing in zip(own.outlines, chances, things.tolist(), strict=True):
            if thing < 0:
                trial.false.append(chance)
            else:
                as_found[number][thing], found[thing] = outline.box, chance
        for thing in own.things:
            for name in scenes[number].things[thing].labels[:1]:
                trial.classes.append(task.classes.index(name))
                trial.found.append(found.get(thing, 0))
    return KeptFinder(finder=Finder(*parts, blending, trial), as_found=as_found)
