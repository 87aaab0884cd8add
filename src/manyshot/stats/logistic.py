"""Logistic regression, where a target may be a share as well as a yes or a no."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator
from scipy.optimize import minimize
from scipy.special import expit

Weights = Annotated[
    NDArray[np.float32],
    PlainValidator(lambda numbers: np.asarray_chkfinite(numbers, np.float32).ravel()),
    PlainSerializer(np.ndarray.tolist),
]
"""One for each column, and then the bias. They are stored as a list."""


def fit_logistic(
    rows: NDArray[Any], targets: NDArray[Any], penalty: float, counts: NDArray[Any] | None = None
) -> Weights:
    """`penalty` is half the cost of a weight of 1, in rows. Each row `counts` for so many.

    One imagined row of each answer keeps the bias finite where all the targets are alike.
    """
    rows, targets = rows.astype(np.float32, copy=False), targets.astype(np.float32)
    counts = np.ones_like(targets) if counts is None else counts.astype(np.float32)
    total = counts.sum() + 1

    def loss(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        scores, slopes, bias = logits(rows, flat.astype(np.float32)), flat[:-1], flat[-1]
        errors = counts * (expit(scores) - targets)
        cost = counts @ (np.logaddexp(0, scores) - targets * scores) + penalty / 2 * slopes @ slopes
        cost += np.logaddexp(0, bias) - bias / 2
        gradient = np.append(errors @ rows + penalty * slopes, errors.sum() + expit(bias) - 0.5)
        return cost / total, gradient / total

    start = np.zeros(rows.shape[1] + 1)
    found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60})
    return np.asarray(found.x, np.float32)


def fit_standardised(rows: NDArray[Any], targets: NDArray[Any], penalty: float) -> Weights:
    """As `fit_logistic`, with every column penalised alike, whatever its units."""
    if not len(rows):
        return np.zeros(rows.shape[1] + 1, np.float32)
    centre, spread = rows.mean(axis=0), rows.std(axis=0) + 1e-6
    found = fit_logistic((rows - centre) / spread, targets, penalty)
    slopes = found[:-1] / spread
    return np.append(slopes, found[-1] - slopes @ centre).astype(np.float32)


def logits(rows: NDArray[Any], weights: Weights) -> NDArray[Any]:
    return np.asarray(rows @ weights[:-1] + weights[-1])
