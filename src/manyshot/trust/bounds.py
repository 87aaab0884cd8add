"""Which labels a random sample vouches for: exact tests on nested sets, in a fixed sequence."""

import numpy as np
from scipy.stats import hypergeom

from manyshot.stats.arrays import Counts, Floats, Mask

_STEPS = 100


def certified_rows(
    confidence: Floats, checked: Mask, wrong: Mask, max_error: float, risk: float
) -> Mask:
    """The most confident rows, of which at most `max_error` are wrong, but for a chance `risk`.

    All arrays are (rows,), and `wrong` is read only where `checked`. Ever larger sets of the most
    confident rows each face an exact hypergeometric test, until one fails. A wrong certificate
    needs the first bad set to pass, so the whole sequence runs the risk of one test.

    Assumes that the checked rows are a uniform sample without replacement; that its size, the
    labels, `confidence` and `max_error` did not depend on it; and that the checks are right. The
    rows need not be independent, nor `confidence` calibrated: a poor one only certifies less. The
    claim is about these rows together, not about any part of them or about other images.
    """
    order = np.argsort(-confidence, kind="stable")
    sizes = _sizes_to_test(confidence[order], int(checked.sum()), max_error, risk)
    checks = np.cumsum(checked[order], dtype=np.intp)[sizes - 1]
    errors = np.cumsum((checked & wrong)[order], dtype=np.intp)[sizes - 1]
    certified = np.zeros(len(confidence), dtype=bool)
    certified[order[: _last_to_pass(sizes, checks, errors, max_error, risk)]] = True
    return certified


def likely_certified(confidence: Floats, checks: int, max_error: float, risk: float) -> int:
    """How many rows a typical sample would certify, if `confidence` were the chance to be right."""
    falling = np.sort(confidence)[::-1]
    sizes = _sizes_to_test(falling, checks, max_error, risk)
    inside = sizes * checks // len(falling)
    errors = np.round(np.cumsum(1 - falling)[sizes - 1] * inside / sizes).astype(np.intp)
    return _last_to_pass(sizes, inside, errors, max_error, risk)


def _sizes_to_test(falling: Floats, checks: int, max_error: float, risk: float) -> Counts:
    """Chosen without the sample. A set too small to hold enough checks would end the sequence."""
    total = len(falling)
    steps = np.ceil(np.arange(1, _STEPS + 1) * total / _STEPS).astype(np.intp)
    sizes = np.unique(np.searchsorted(-falling, -falling[steps - 1], side="right"))  # Ties stay.
    share = checks / total
    expected = sizes * share
    unlucky = (expected - 2 * np.sqrt(expected * (1 - share) * (1 - sizes / total))).clip(0)
    for errors in (1, 0):  # Where it can, it starts with room for one confident mistake.
        can_pass = _p_values(sizes, unlucky.astype(np.intp), errors, max_error) <= risk
        if can_pass.any():
            return sizes[can_pass.argmax() :]
    return sizes[-1:]


def _last_to_pass(
    sizes: Counts, checks: Counts, errors: Counts, max_error: float, risk: float
) -> int:
    passed = np.logical_and.accumulate(_p_values(sizes, checks, errors, max_error) <= risk)
    return int(sizes[passed].max(initial=0))


def _p_values(sizes: Counts, checks: Counts, errors: Counts | int, max_error: float) -> Floats:
    """The chance of finding so few errors in a set that has just too many."""
    too_many = np.floor(sizes * max_error + 1e-9).astype(np.intp) + 1
    return np.asarray(hypergeom.cdf(errors, sizes, too_many, checks))
