"""From a map of how likely each patch is to be a thing's middle, to boxes.

Every island of the map, at each of several heights, is a candidate. The examples show how large a
box an island stands for, and which of the islands within one another is the thing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from manyshot.labelers.finding.patch_head import SPREAD
from manyshot.stats.arrays import Floats, Mask
from manyshot.stats.boxes import distinct, overlaps, repeats
from manyshot.stats.logistic import Weights, fit_standardised, logits

_HEIGHTS = (0.03, 0.08, 0.15, 0.25, 0.4, 0.55, 0.7)
_FINER = 3
"""A map is enlarged so many times, to place an island's shore within a patch."""
_ROUGH_FIT, _GOOD_FIT = 0.25, 0.5
_LEAST_CHANCE = 0.02


class Islands:
    """Those of one map. Lengths are in patches."""

    def __init__(self, chances: Floats) -> None:
        odds = logit(chances.clip(1e-6, 1 - 1e-6))
        fine = expit(ndimage.zoom(odds, _FINER, order=1, mode="nearest", grid_mode=True))
        rows = []
        for height in _HEIGHTS:
            numbers, _ = ndimage.label(fine > height)
            for number, frame in enumerate(ndimage.find_objects(numbers), 1):
                rows.append(_measured(fine[frame] * (numbers[frame] == number), frame, height))
        self.middles, self.spreads, rest = np.split(np.reshape(rows, (-1, 7)), [2, 4], axis=1)
        self.peaks, self.shores, self.fullness = rest.T

    @property
    def for_sizing(self) -> Floats:
        """(islands, 2, columns): what the logarithms of a box's width and height follow from."""
        rest = np.column_stack([self.peaks, self.shores, self.shores**2, np.ones(len(self.peaks))])
        return np.stack([np.hstack([s, rest]) for s in (self.spreads, self.spreads[:, ::-1])], 1)

    @property
    def for_judging(self) -> Floats:
        size, stretch = self.spreads.sum(axis=1), np.abs(np.diff(self.spreads))
        heights = self.peaks, np.log(self.peaks), self.shores, self.shores**2
        return np.column_stack([*heights, self.fullness, size, size**2, stretch])

    def boxes(self, sizing: Weights) -> Floats:
        sides = np.exp(self.for_sizing @ sizing)
        return np.hstack([self.middles - sides / 2, sides])


@dataclass(frozen=True)
class Outliner:
    sizing: Weights
    judging: Weights

    @classmethod
    def fit(
        cls, maps: Sequence[Floats], things: Sequence[Floats], unknown: Sequence[Floats]
    ) -> Self:
        """For each held-out map, its true boxes, and those where the truth is unknown."""
        islands = list(map(Islands, maps))
        sizing = np.array([1, 0, 0, 1, 0, -math.log(SPREAD)], np.float32)
        for _ in range(2):
            pairs = [_fitting(one, sizing, own) for one, own in zip(islands, things, strict=True)]
            rows, sides = map(np.concatenate, zip(*pairs, strict=True))
            scatter = rows.T @ rows + 0.1 * np.eye(len(sizing))
            sizing += np.linalg.solve(scatter, rows.T @ (sides - rows @ sizing))
        judged, are_good = [], list[Mask]()
        for one, own, other in zip(islands, things, unknown, strict=True):
            is_known = ~repeats(boxes := one.boxes(sizing), other).any(axis=1)
            judged.append(one.for_judging[is_known])
            are_good.append(overlaps(boxes[is_known], own).max(axis=1, initial=0) >= _GOOD_FIT)
        return cls(sizing, fit_standardised(np.vstack(judged), np.concatenate(are_good), 1))

    def outlines(self, chances: Floats) -> tuple[Floats, Floats]:
        """Boxes in patches that may be of things, and the logarithm of the odds of each."""
        islands = Islands(chances)
        boxes, odds = islands.boxes(self.sizing), logits(islands.for_judging, self.judging)
        boxes, odds = boxes[likely := expit(odds) > _LEAST_CHANCE], odds[likely]
        return boxes[kept := distinct(boxes, odds)], odds[kept]


def _measured(island: Floats, frame: tuple[slice, slice], height: float) -> list[float]:
    """Its middle, the logarithms of its spreads, its peak, and its shore and area as shares."""
    middles, spreads = [], []
    for axis, span in enumerate(reversed(frame)):
        places, shares = (np.arange(span.start, span.stop) + 0.5) / _FINER, island.sum(axis=axis)
        middles.append(middle := np.average(places, weights=shares))
        spreads.append(math.log(np.average((places - middle) ** 2, weights=shares) + 0.05) / 2)
    return [*middles, *spreads, island.max(), height / island.max(), (island > 0).mean()]


def _fitting(islands: Islands, sizing: Weights, things: Floats) -> tuple[Floats, Floats]:
    """The islands that roughly fit a true box, and the logarithms of that box's sides."""
    fits = np.pad(overlaps(islands.boxes(sizing), things), ((0, 0), (0, 1)))
    are_near = fits.max(axis=1) > _ROUGH_FIT
    sides = np.log(things[fits[are_near].argmax(axis=1), 2:])
    return islands.for_sizing[are_near].reshape(-1, len(sizing)), sides.ravel()
