"""Arranging with no training, by the paper's observations."""

import numpy as np
from numpy.random import Generator

from manyshot.labelers.prompted.grids.layout import (
    Features,
    Indices,
    adjacency,
    whole_collages,
    with_collages,
)

_COLLAGES_IN_A_BLOCK = 200


def group_look_alikes(features: Features, order: Indices, side: int, random: Generator) -> Indices:
    """Each collage is an image with its nearest neighbours, in random cells."""
    cells, centred = side**2, _centred(features)
    grouped = np.concatenate([_greedy(centred, b, cells) for b in _blocks(centred, order, cells)])
    return with_collages(grouped, random.permuted(whole_collages(grouped, cells), axis=1))


def hard_to_strong_cells(
    features: Features, order: Indices, side: int, random: Generator
) -> Indices:
    """An image counts as hard if little in the pool resembles it."""
    cells, centred = side**2, _centred(features)
    ease = np.zeros(len(features))
    for block in _blocks(centred, order, cells):
        likeness = centred[block] @ centred[block].T
        ease[block] = np.sort(likeness, axis=1)[:, -cells:].mean(axis=1)
    collages = whole_collages(order, cells)
    placed = np.empty_like(collages)
    placed[:, strongest_first(side)] = np.take_along_axis(collages, ease[collages].argsort(), 1)
    return with_collages(order, placed)


def strongest_first(side: int) -> list[int]:
    """As the paper found for GPT-4V: reading order, but the centre and bottom left are worst."""
    bottom_left, is_inner = side * (side - 1), adjacency(side).sum(axis=1) == 4
    return sorted(range(side**2), key=lambda cell: (cell == bottom_left, bool(is_inner[cell])))


def _centred(features: Features) -> Features:
    centred = features - features.mean(axis=0)
    return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9))


def _blocks(features: Features, members: Indices, cells: int) -> list[Indices]:
    """Halve along the direction of most spread, so that no step compares all pairs of a pool."""
    collages = len(members) // cells
    if collages <= _COLLAGES_IN_A_BLOCK:
        return [members]
    rows = features[members] - features[members].mean(axis=0)
    direction = np.linalg.eigh(rows.T @ rows).eigenvectors[:, -1]
    halves = np.split(members[np.argsort(rows @ direction)], [collages // 2 * cells])
    return [block for half in halves for block in _blocks(features, half, cells)]


def _greedy(features: Features, members: Indices, cells: int) -> Indices:
    """The most outlying image chooses first, or the last collages would be all strays."""
    likeness = features[members] @ features[members].T
    company = np.sort(likeness, axis=1)[:, -cells:].sum(axis=1)
    left, groups = np.argsort(company, kind="stable"), []
    while len(left):
        nearest = np.argsort(-likeness[left[0], left], kind="stable")[:cells]
        groups.append(members[left[nearest]])
        left = np.delete(left, nearest)
    return np.concatenate(groups)
