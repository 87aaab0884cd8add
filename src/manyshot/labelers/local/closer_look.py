"""Choosing the bank of ordinary patches from the examples, and describing the examples by it."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item
from manyshot.encoders.encoder import Parts
from manyshot.encoders.images import Encoded
from manyshot.encoders.lenses import Bank, Lens, Recipe, Sampler
from manyshot.encoders.oddness_map import OddnessMap
from manyshot.encoders.tower import PATCH_LAYERS, SPOTS, Detail
from manyshot.images.decoding import sizes_of
from manyshot.labelers.local.fitting import Fitting
from manyshot.labelers.local.views import EncodedExamples, Features, Indices, Mask, View, stacked
from manyshot.stats.near_copies import rarest_labels

MEMBERS, BANK_SIZE = 32, 4096
"""The examples that a bank draws on, and the most patches that it takes from them in all."""
TRIAL_SIZE = 200
"""The most examples that are looked at closely before it is known that this helps."""
_LEAST_LOSS, _LEAST_GAIN = 0.05, 0.1
"""Spots are tried above this Brier score, and used if they take this share of it away."""
_MOST_ZOOM = 1.75
"""Of a close look's side, beside the whole-image view's. Time grows faster than its square."""
_SMALLEST_SIDE = 112
"""In pixels, of images that are worth trying. In smaller ones the usual view misses no detail."""
_LEAST_OVERLAP = 0.15
"""A class is another scene, such as another product, if no more of its patches are ordinary."""

Encode = Callable[[Sequence[Item], Sequence[View], Lens], Iterable[Encoded]]


@dataclass(frozen=True)
class CloserLook:
    """The examples under a lens. Their rows are in the order of their keys, which is random."""

    examples: EncodedExamples
    """With their final groups."""
    encoder: int
    side: int
    """That of the encoder's whole-image view, in pixels."""
    patch_edge: int
    encode: Encode

    @cached_property
    def items(self) -> list[Item]:
        return [example.item for example in self.examples.sources]

    def may_help(self, fitting: Fitting) -> bool:
        """With very many classes, a bank cannot tell which of them are ordinary."""
        can_tell = 1 < len(np.unique(self._kinds)) <= MEMBERS
        is_hard = (fitting.loss() or 0) > _LEAST_LOSS
        return can_tell and is_hard and self._usual_side >= _SMALLEST_SIDE

    def improved(self, fitting: Fitting, bank: Bank) -> Fitting:
        """With the spots as views, if a trial on some of the examples shows that they help.

        Where no class may fit and some class is not ordinary, they count however few its examples.
        """
        every, some = np.arange(len(self.items)), self._trial_rows

        def with_spots(rows: Indices) -> Fitting:
            return fitting.anew(rows, self.describe(bank, rows, *SPOTS))

        if fitting.task.allow_unknown and not self.stood_for_by(bank).all():
            return with_spots(every)
        if not self.may_help(fitting):
            return fitting
        trial = with_spots(some)
        # Prototypes of one or two spots show little of what a close look is worth.
        least_gain = 0 if fitting.has_few_checks else _LEAST_GAIN
        if (trial.loss() or 0) >= (1 - least_gain) * (trial.loss(with_spots=False) or 0):
            return fitting
        return trial if len(some) == len(every) else with_spots(every)

    @cached_property
    def _trial_rows(self) -> Indices:
        return np.sort(self._in_turn[:TRIAL_SIZE])

    def bank(self, kept: Recipe | None = None) -> Bank:
        """Of the ordinary classes. One that is `kept` serves again, while it has members."""
        if kept and (members := self._keys_of(self._rows_of(kept.members))):
            bank = self._sampled(Recipe(kept.patches, members, kept.of_each))
            return self._guided(bank, self._rows_of(kept.guides))
        return self._guided(self._ordinary_bank(), self._trial_rows)

    def stood_for_by(self, bank: Bank) -> Mask:
        """(examples,): those of the classes that it was drawn from, or all if it could not tell."""
        if len(np.unique(self._kinds)) > MEMBERS:
            return np.ones(len(self.items), bool)
        return np.isin(self._kinds, self._kinds[self._rows_of(bank.recipe.members)])

    def maps_by(self, bank: Bank, rows: Indices) -> tuple[Features, Mask]:
        """Those of some examples, and which of them are ordinary."""
        return self.describe(bank, rows, Detail.MAP), self.stood_for_by(bank)[rows]

    def describe(
        self, bank: Bank, rows: Indices, *details: Detail, groups: Indices | None = None
    ) -> Features:
        """No example is compared with its own group, so each looks as a new image would."""
        groups = self.examples.groups if groups is None else groups
        in_bank = defaultdict[int, set[str]](set)
        # Another attribute's bank may hold images that are no examples of this one.
        for key in self._rows_by_key.keys() & {*bank.recipe.members, *bank.recipe.guides}:
            in_bank[groups[self._rows_by_key[key]]].add(key)
        related = {}
        for row in rows.tolist():
            key, group = self.items[row].key, in_bank[groups[row]]
            is_all = group.issuperset(bank.recipe.members)
            related[key] = frozenset(group & {key} if is_all else group)
        views = [View(self.encoder, detail) for detail in details]
        return stacked(views, self._encoded(rows, views, replace(bank, related=related)))

    def _guided(self, bank: Bank, guides: Indices) -> Bank:
        are_ordinary = self.stood_for_by(bank)[guides]
        if are_ordinary.all():
            return bank
        spots = self.describe(bank, guides, *SPOTS, groups=self._given_groups)
        recipe = replace(bank.recipe, guides=self._keys_of(guides))
        return Bank(recipe, bank.samples, np.stack([*spots.values()], 1, dtype="f2"), are_ordinary)

    def _ordinary_bank(self) -> Bank:
        kinds = np.unique(self._kinds[self._in_turn])
        count = 2 * MEMBERS if self._has_time else np.clip(2 * len(kinds), MEMBERS, 2 * MEMBERS)
        of_all = self._bank_of(self._in_turn[:count])
        if not 1 < len(kinds) <= MEMBERS:
            return of_all
        # A class is ordinary unless it is another class with something more, such as a crack.
        plainest, *others = self._least_odd_first(of_all)
        bank = self._bank_for(ordinary := [plainest])
        for kind in others:
            if self._is_another_scene(kind, of_all, bank):
                bank = self._bank_for(ordinary := [*ordinary, kind])
        return bank

    def _least_odd_first(self, of_all: Bank) -> list[int]:
        (maps,) = self.describe(of_all, self._trial_rows, Detail.MAP).values()
        peaks = np.array([OddnessMap.from_vector(one).peak for one in maps])
        kinds = self._kinds[self._trial_rows]

        def oddness(kind: int) -> float:
            """A class of few examples is not taken for the plainest by luck."""
            own = peaks[kinds == kind]
            return float(own.mean() + peaks.std() / math.sqrt(len(own)))

        return sorted(np.unique(kinds).tolist(), key=oddness)

    def _is_another_scene(self, kind: int, of_all: Bank, ordinary: Bank) -> bool:
        """Whether next to all of its patches are nearer to its other examples than to the bank."""
        members = self._rows_of(of_all.recipe.members)
        is_own = self._kinds[members] == kind
        patches, groups = of_all.samples[is_own, -1], self.examples.groups[members[is_own]]
        if len(np.unique(groups)) < 2:
            return False
        patches, known = patches.astype("f4"), np.vstack([*ordinary.samples[:, -1]], dtype="f4")
        are_known = [
            (own @ known.T).max(axis=1) > (patches[groups != group] @ own.T).max(axis=(0, 1))
            for own, group in zip(patches, groups, strict=True)
        ]
        return bool(np.mean(are_known) < _LEAST_OVERLAP)

    def _bank_for(self, kinds: Sequence[int]) -> Bank:
        return self._bank_of(self._in_turn[np.isin(self._kinds[self._in_turn], kinds)][:MEMBERS])

    def _bank_of(self, members: Indices) -> Bank:
        # A power of two, so that a few members more or less leave the stored samples of use.
        each = 2 ** int(math.log2(BANK_SIZE * (2 if self._has_time else 1) / len(members)))
        keys = self._keys_of(np.sort(members))
        return self._sampled(Recipe(self._patches, keys, min(each, self._patches)))

    def _sampled(self, recipe: Recipe) -> Bank:
        rows, views = self._rows_of(recipe.members), [View(self.encoder, Detail.SAMPLE)]
        samples = self._encoded(rows, views, Sampler(recipe.patches, recipe.of_each))
        shape = len(rows), PATCH_LAYERS, recipe.of_each, -1
        return Bank(recipe, np.array(samples, np.float16).reshape(shape))

    def _encoded(self, rows: Indices, views: Sequence[View], lens: Lens) -> list[Parts]:
        items, found = [self.items[row] for row in rows], []
        for item, parts in zip(items, self.encode(items, views, lens), strict=True):
            if isinstance(parts, UnreadableImage):  # It was read a moment ago.
                raise InputError(f"The example {item.name} can no longer be read: {parts}.")
            found.append(parts)
        return found

    def _rows_of(self, keys: Iterable[str]) -> Indices:
        """Of those that are examples."""
        return np.array([self._rows_by_key[k] for k in keys if k in self._rows_by_key], np.intp)

    def _keys_of(self, rows: Indices) -> tuple[str, ...]:
        return tuple(self.items[row].key for row in rows)

    @cached_property
    def _given_groups(self) -> Indices:
        """A bank depends on these alone, since the bursts that a fit finds vary with the items."""
        return np.unique([item.group or item.scene for item in self.items], return_inverse=True)[1]

    @cached_property
    def _rows_by_key(self) -> dict[str, int]:
        return {item.key: row for row, item in enumerate(self.items)}

    @cached_property
    def _kinds(self) -> Indices:
        """Each example's class. With several labels it is the rarest, and none is a class too."""
        labels = self.examples.labels
        return np.where(labels.any(axis=1), rarest_labels(labels), -1)

    @cached_property
    def _in_turn(self) -> Indices:
        """The distinct examples, with the classes taking turns, and the groups within a class.

        Those that a model labelled serve only for a class that people gave none of.
        """
        rows = np.array([*self._rows_by_key.values()])
        kinds, human = self._kinds[rows], self.examples.human[rows]
        rows = rows[human | ~np.isin(kinds, kinds[human])]
        rows = rows[np.argsort(_repeats(self._given_groups[rows]), kind="stable")]
        return np.asarray(rows[np.argsort(_repeats(self._kinds[rows]), kind="stable")])

    @property
    def _has_time(self) -> bool:
        """With one class, no large encoder is run."""
        return len(self.examples.shown) == 1

    @cached_property
    def _usual_side(self) -> float:
        sizes = sizes_of([self.items[row] for row in self._in_turn[:MEMBERS]])
        return math.sqrt(statistics.median(map(math.prod, sizes or [(1, 1)])))

    @cached_property
    def _patches(self) -> int:
        """Of a square whose side is the geometric mean of a usual example's and the view's.

        Where there is time, an example is instead enlarged by up to half, which shows faint flaws.
        """
        zoom = self._usual_side / self.side
        zoom = np.clip(1.5 * zoom if self._has_time else math.sqrt(zoom), 1, _MOST_ZOOM)
        return round(float(zoom) * self.side / self.patch_edge) ** 2


def _repeats(values: Indices) -> Indices:
    """For each, how many before it are the same."""
    order = np.argsort(values, kind="stable")
    repeats = np.empty(len(values), np.intp)
    repeats[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return repeats
