"""Finding groups of images that resemble each other and no example, as a new class would."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logit

from manyshot.core.items import Item
from manyshot.core.summary import Json
from manyshot.core.task import Prediction, Status, Task
from manyshot.labelers.local.looks import Looks
from manyshot.labelers.local.views import unit
from manyshot.stats.arrays import Floats, Indices, Mask, distances
from manyshot.stats.mix import likeliest_mix
from manyshot.stats.near_copies import with_near_copies
from manyshot.stats.scores import HeldOutScores, Predictions, scores_of

EVIDENCE = 7.0
"""What it takes to name a group, in log odds."""
SURE_AT_MOST = 0.95
"""That a group is a new class, since it may be a kind of a known one that the examples lack."""

_MOST_GROUPS, _MOST_EXAMPLES, _MOST_STARTS, _TYPICAL = 8, 1000, 300, 3
_NEIGHBOURS, _STEPS = 5, 8
_LEAST_SHARE = 0.4
"""Of an image's neighbours, for it to join their group. A region is smaller than its class."""
# Of the examples that a region is due, the shares that lie in it if it is known, and if it is new.
_IF_KNOWN, _IF_NEW = 0.6, 0.06
_WEIGHT_OF_SCORES = 0.4
"""Beside 1 for its looks, in saying which images are neighbours."""
_WEIGHT_OF_STRANGENESS, _ORDINARY_IMAGES = 2, 10
"""For each standard deviation of a group's mean, which counts so many ordinary images in."""
_SAME_IMAGE, _FEW_LINKS = 1e-3, 0.02


@dataclass(frozen=True)
class Unfamiliar:
    """The rows of a collection that lie in such groups. Arrays have an entry for each of those."""

    positions: Indices
    groups: Indices
    """From 1, the best shown first."""
    chances: Floats
    """That the row belongs to no known class."""

    @classmethod
    def none(cls) -> Self:
        return cls(np.arange(0), np.arange(0), np.zeros(0))

    @classmethod
    def among(cls, task: Task, predictions: Predictions, looks: Looks) -> Self | None:
        """The groups are found in a sample, and then each row goes with its neighbours there.

        None where it cannot be told. With several labels, an image may rightly have none of them.
        """
        if task.multi_label or not looks.examples or looks.examples.sketches is None:
            return None
        positions, sketches = looks.sample()
        if len(positions) <= _NEIGHBOURS:
            return cls.none()
        rows = [predictions[position] for position in positions.tolist()]
        space = _Space(looks.examples, looks.column_weights)
        # A copy of an example is not one more image of the collection.
        is_new = _have_scores(rows) & space.is_new(sketches)
        if is_new.sum() <= _NEIGHBOURS:
            return cls.none()
        scores = scores_of(compress(rows, is_new), task)
        if not space.find_groups(sketches[is_new], scores):
            return cls.none()

        def scores_at(positions: Indices) -> Floats:
            rows = [predictions[position] for position in positions.tolist()]
            scores = np.zeros((len(rows), len(task.classes)))
            if (is_ok := _have_scores(rows)).any():
                scores[is_ok] = scores_of(compress(rows, is_ok), task)
            return scores

        found = []
        for positions, measures in looks.measured(space.groups_of, scores_at):
            groups, shares = measures.T
            is_in = shares >= _LEAST_SHARE
            found.append([one[is_in] for one in (positions, groups, shares)])
        positions, groups, shares = map(np.concatenate, zip(*found, strict=True))
        numbers = np.unique(groups, return_inverse=True)[1] + 1
        return cls(positions, numbers, SURE_AT_MOST * (1 + shares) / 2)

    def summary(self, items: Sequence[Item], predictions: Predictions) -> list[Json]:
        found = []
        for group in np.unique(self.groups).tolist():
            members = self.groups == group
            positions = self.positions[members][np.argsort(-self.chances[members], kind="stable")]
            labels = Counter(_closest(predictions[position]) for position in positions.tolist())
            found.append(
                {
                    "group": group,
                    "images": len(positions),
                    "labelled_as": dict(labels.most_common()),
                    "typical": [
                        items[position].full_name for position in positions[:_TYPICAL].tolist()
                    ],
                }
            )
        return found

    def mark(self, task: Task, predictions: Predictions) -> None:
        """Where the task lets no class fit, none does. With one class, oddness says that."""
        for position, group, chance in zip(*self._columns(), strict=True):
            row = replace(predictions[position], unfamiliar=group)
            if task.allow_unknown and not task.has_one_class:
                row = replace(
                    row, status=Status.UNKNOWN, labels=(), confidence=chance, calibrated=False
                )
            predictions[position] = row

    def lower_confidence(self, predictions: Predictions) -> None:
        """The known classes share what the chance of a new one leaves."""
        for position, _, chance in zip(*self._columns(), strict=True):
            if (row := predictions[position]).status is Status.OK and row.confidence is not None:
                scores = row.scores and {n: s * (1 - chance) for n, s in row.scores.items()}
                confidence = row.confidence * (1 - chance)
                predictions[position] = replace(row, confidence=confidence, scores=scores)

    def _columns(self) -> tuple[list[int], list[int], list[float]]:
        return self.positions.tolist(), self.groups.tolist(), self.chances.tolist()


class _Space:
    """The examples and a sample of the collection, as points. A burst is one point."""

    def __init__(self, examples: HeldOutScores, column_weights: Floats) -> None:
        assert examples.sketches is not None
        self._examples, self._sketches = examples, examples.sketches.astype(float)
        self._weights = column_weights

    def is_new(self, sketches: Floats) -> Mask:
        lengths = np.linalg.norm(sketches, axis=1)
        return np.asarray(distances(sketches, self._sketches).min(axis=1) > _SAME_IMAGE * lengths)

    def find_groups(self, sketches: Floats, scores: Floats) -> bool:
        """Returns whether there are any."""
        examples, classes = self._examples, scores.shape[1]
        spread = np.vstack([self._sketches, sketches]).std(axis=0)
        self._scale = self._weights / (spread + 1e-9)
        bursts = with_near_copies(
            sketches * self._scale,
            scores.argmax(axis=1)[:, None] == np.arange(classes),
            np.arange(len(scores)),
            self._sketches[_some(len(self._sketches), _MOST_STARTS)] * self._scale,
        )
        # A group of several classes, as an image's boxes are, has a point for each.
        kinds = examples.groups * classes + examples.actual.argmax(axis=1)
        known, new = (np.unique(one, return_index=True)[1] for one in (kinds, bursts))
        known = known[_some(len(known), _MOST_EXAMPLES)]
        sketches = np.vstack([self._sketches[known], sketches[new]])
        scores = np.vstack([examples.scores[known], scores[new]])
        self._centres = sketches.mean(axis=0), np.sqrt(scores).mean(axis=0)
        self._points = self._as_points(sketches, scores)
        self._groups = np.zeros(len(scores), np.intp)
        for group in range(1, _MOST_GROUPS + 1):
            rest = np.flatnonzero(self._groups == 0)
            members = _best_group(self._points[rest], scores[rest], examples.actual[known])
            if not len(members):
                break
            self._groups[rest[members]] = group
        return bool(self._groups.any())

    def groups_of(self, sketches: Floats, scores: Floats) -> Floats:
        """The commonest group among each image's neighbours, and the share of them in any."""
        apart = distances(self._as_points(sketches, scores), self._points)
        nearest = self._groups[np.argpartition(apart, _NEIGHBOURS)[:, :_NEIGHBOURS]]
        votes = (nearest[..., None] == np.arange(1, _MOST_GROUPS + 1)).sum(axis=1)
        counts = self.is_new(sketches) & scores.any(axis=1)
        return np.column_stack([votes.argmax(axis=1) + 1, votes.sum(axis=1) / _NEIGHBOURS * counts])

    def _as_points(self, sketches: Floats, scores: Floats) -> Floats:
        looks = unit((sketches - self._centres[0]) * self._scale)
        answers = _WEIGHT_OF_SCORES * unit(np.sqrt(scores) - self._centres[1])
        return np.asarray(unit(np.hstack([looks, answers])), dtype=float)


def _have_scores(rows: Sequence[Prediction]) -> Mask:
    """So may a row that no class fits, and those are the plainest images of a new class."""
    return np.array([row.status is Status.OK or bool(row.scores) for row in rows])


def _closest(row: Prediction) -> str:
    return next(iter(row.labels or row.scores or ()))


def _best_group(points: Floats, scores: Floats, labels: Mask) -> Indices:
    """The images of the region with the most evidence of being new, if it has enough.

    The first points are the examples, which have these `labels`. This is a scan statistic
    (Kulldorff, 1997) over regions that grow along the graph of nearest neighbours.
    """
    is_example = np.arange(len(points)) < len(labels)
    if (~is_example).sum() <= _NEIGHBOURS or len(labels) < 2:
        return np.arange(0)
    alike = points @ points.T
    links = _links(alike)
    regions = _regions(alike, links, len(labels) + _some((~is_example).sum(), _MOST_STARTS))
    sizes = np.arange(1, len(points) + 1) + _ORDINARY_IMAGES
    evidence = _lack_of_examples(scores, labels, is_example)[regions].cumsum(axis=1)
    evidence += _strangeness(alike, scores, is_example)[regions].cumsum(axis=1) / sizes
    start, last = np.unravel_index(evidence.argmax(), evidence.shape)
    members = regions[start, : last + 1]
    ends = (evidence[start, : last + 1] > EVIDENCE) & _is_a_border(links[members][:, members])
    members = members[: ends.argmax() + 1] if ends.any() else members[:0]
    return np.asarray(members[~is_example[members]])


def _links(alike: Floats) -> Floats:
    links = np.zeros_like(alike)
    nearest = np.argpartition(-alike, _NEIGHBOURS)[:, : _NEIGHBOURS + 1]
    np.put_along_axis(links, nearest, 1, axis=1)
    return np.asarray(links + links.T)


def _is_a_border(links: Floats) -> Mask:
    """For each point, whether few links pass from it and those before to those after it.

    So two new classes make two groups.
    """
    ends = links.sum(axis=1).cumsum()
    crossing = ends - (np.tril(links) + np.tril(links, -1)).sum(axis=1).cumsum()
    return np.asarray(crossing <= _FEW_LINKS * np.minimum(ends, ends[-1] - ends))


def _regions(alike: Floats, links: Floats, starts: Indices) -> Indices:
    """For each start, all the points, in the order of how likely a random walk is to reach them."""
    step = csr_array(links / links.sum(axis=1, keepdims=True))
    reached = (np.arange(len(alike))[:, None] == starts).astype(float)
    for _ in range(_STEPS):
        reached = step @ reached
    return np.argsort(-(reached.T + 1e-7 * alike[starts]), axis=1)


def _lack_of_examples(scores: Floats, labels: Mask, is_example: Mask) -> Floats:
    """Each point's log likelihood ratio for its region being new: an example speaks against it.

    How many examples a region is due follows from its classes, so another mix is no evidence.
    """
    images = likeliest_mix(scores[~is_example]) * (~is_example).sum()
    odds = (scores @ labels.sum(axis=0)) / (scores @ images)
    ratios = np.log((1 + _IF_KNOWN * odds) / (1 + _IF_NEW * odds))
    return np.asarray(ratios + is_example * np.log(_IF_NEW / _IF_KNOWN))


def _strangeness(alike: Floats, scores: Floats, is_example: Mask) -> Floats:
    """Of each image: its doubt, and how much nearer it is to the collection than to the examples.

    Both are measured against all the examples, so they tell even where a class has few.
    """
    alike = np.where(np.eye(len(alike)), -1, alike)
    nearer = np.sort(alike[:, ~is_example])[:, -3:].mean(axis=1)
    nearer -= np.sort(alike[:, is_example])[:, -2:].mean(axis=1)
    signs = np.stack([nearer, -logit(scores.max(axis=1).clip(1e-3, 1 - 1e-4))])
    usual = signs[:, is_example]
    # With few examples, their own spread may be too small by chance.
    spread = np.maximum(usual.std(axis=1), signs.std(axis=1) / 2) + 1e-9
    deviations = (signs.T - usual.mean(axis=1)) / spread
    return np.asarray(_WEIGHT_OF_STRANGENESS * deviations.sum(axis=1) * ~is_example)


def _some(count: int, most: int) -> Indices:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])
