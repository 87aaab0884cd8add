"""Learning which patches lie in the middle of a thing, from the examples' boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from manyshot.encoders.lenses import neighbourhoods
from manyshot.stats.arrays import Floats, Indices, Mask
from manyshot.stats.logistic import Weights, fit_logistic, fit_standardised, logits

SPREAD = 0.25
"""Of a box's side. Its target falls away from its middle, so that touching things stay apart."""
_AXES, _AXES_OF_NEIGHBOURS = 256, 8
_PENALTY = 0.03
_BACKGROUND_FOR_EACH = 4
"""So many patches of background are drawn for each that is on a thing."""
_ON_A_THING = 0.1


@dataclass(frozen=True)
class Lesson:
    """One window of an example. Its boxes are in patches."""

    patches: NDArray[np.float16]
    """(rows, columns, width), with the layers side by side."""
    things: Floats
    rejected: Floats
    undecided: Floats
    folds: Indices
    """(columns,): the fold of each."""

    def nearness(self, boxes: Floats) -> Floats:
        """For each patch, from 1 in the middle of a box down to 0."""
        down, across = (np.arange(length) + 0.5 for length in self.patches.shape[:2])
        found = np.zeros(self.patches.shape[:2])
        for x, y, width, height in boxes:
            off_y = (down[:, None] - y - height / 2) / max(SPREAD * height, 0.4)
            off_x = (across - x - width / 2) / max(SPREAD * width, 0.4)
            found = np.maximum(found, np.exp(-(off_x**2 + off_y**2) / 2))
        return found.ravel()


def fit_patch_head(lessons: Sequence[Lesson]) -> tuple[Weights, list[Floats]]:
    """A `Spotter`'s weights, and each lesson's map by a head that never saw those patches."""
    targets, rejected, undecided = (
        np.concatenate([one.nearness(getattr(one, name)) for one in lessons])
        for name in ("things", "rejected", "undecided")
    )
    is_told = np.maximum(targets, rejected) > _ON_A_THING
    is_known = is_told | (undecided <= _ON_A_THING)
    share = _BACKGROUND_FOR_EACH * is_told.sum() / max((~is_told).sum(), 1)
    chances, lots = (
        np.where(is_told, 1, min(share, 1)),
        np.random.default_rng(0).random(len(targets)),
    )
    ends = np.cumsum([one.patches[..., 0].size for one in lessons])[:-1]
    drawn = zip(lessons, np.split(lots < chances, ends), strict=True)
    centre, axes = _axes(np.vstack([one.patches.reshape(len(m), -1)[m] for one, m in drawn]))
    rows = np.vstack([_described((one.patches - centre) @ axes) for one in lessons])

    def learned(allowed: Mask) -> Weights:
        """The second round takes in the background that the first mistook for things."""
        some = allowed & (lots < chances)
        first = fit_logistic(rows[some], targets[some], _PENALTY * some.sum())
        raised = np.maximum(chances, (_BACKGROUND_FOR_EACH * expit(logits(rows, first))).clip(0, 1))
        some = allowed & (lots < raised)
        return fit_logistic(rows[some], targets[some], _PENALTY * some.sum(), 1 / raised[some])

    folds = np.concatenate([np.tile(one.folds, len(one.patches)) for one in lessons])
    held_out = np.zeros(len(rows))
    for fold in np.unique(folds):
        held_out[folds == fold] = logits(rows[folds == fold], learned(is_known & (folds != fold)))
    # The penalty flattens a map, and by more for some tasks than for others.
    slope, bias = fit_standardised(held_out[is_known, None], targets[is_known], 1)
    maps = np.split(expit(slope * held_out + bias), ends)
    weights = slope * _on_patches(learned(is_known), centre, axes)
    weights[-1] += bias
    return weights, [m.reshape(one.patches.shape[:2]) for m, one in zip(maps, lessons, strict=True)]


def _axes(patches: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Their centre and principal axes, half whitened: wholly or not at all did worse."""
    patches = patches.astype(np.float32)
    variances, axes = np.linalg.eigh(np.cov(patches.T, bias=True))
    spreads, axes = np.sqrt(variances[::-1][:_AXES].clip(1e-9)), axes[:, ::-1][:, :_AXES]
    return patches.mean(axis=0), (axes / np.sqrt(spreads * spreads.mean())).astype(np.float32)


def _described(projected: NDArray[np.float32]) -> NDArray[np.float32]:
    """A row for each patch: itself, and the leading axes of the nine around it."""
    around = neighbourhoods(projected[..., :_AXES_OF_NEIGHBOURS])
    joined = np.concatenate([projected, *around], axis=-1)
    return joined.reshape(-1, joined.shape[-1])


def _on_patches(
    weights: Weights, centre: NDArray[np.float32], axes: NDArray[np.float32]
) -> Weights:
    """The same head, as weights on the raw patches of a neighbourhood."""
    own, around = weights[: axes.shape[1]], weights[axes.shape[1] : -1].reshape(9, -1)
    kernel = around @ axes[:, : around.shape[1]].T
    kernel[4] += axes @ own
    return np.append(kernel, weights[-1] - kernel.sum(axis=0) @ centre)
