"""Which labels a random sample vouches for: exact tests on nested sets, in a fixed sequence."""

from bisect import bisect_left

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
    sizes = nested_sizes(confidence[order], int(checked.sum()), max_error, risk)
    checks = np.cumsum(checked[order], dtype=np.intp)[sizes - 1]
    errors = np.cumsum((checked & wrong)[order], dtype=np.intp)[sizes - 1]
    passed = np.logical_and.accumulate(_p_values(sizes, checks, errors, max_error) <= risk)
    certified = np.zeros(len(confidence), dtype=bool)
    certified[order[: sizes[passed].max(initial=0)]] = True
    return certified


def fewest_checks(rows: int, max_error: float, risk: float) -> int:
    """How many checks it takes to certify so many rows, if none finds a mistake."""

    def passes(checks: int) -> bool:
        return bool(_p_values(np.array([rows]), np.array([checks]), 0, max_error)[0] <= risk)

    return bisect_left(range(rows), True, key=passes)


def nested_sizes(falling: Floats, checks: int, max_error: float, risk: float) -> Counts:
    """The sizes of the sets to test, which are chosen without the sample.

    They start where a set holds enough checks, since one that fails ends the sequence.
    """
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


def too_many(sizes: Counts, max_error: float) -> Counts:
    """The fewest wrong labels that put a set of each size above the bound."""
    return np.floor(sizes * max_error + 1e-9).astype(np.intp) + 1


def _p_values(sizes: Counts, checks: Counts, errors: Counts | int, max_error: float) -> Floats:
    """The chance of finding so few errors in a set that has just too many."""
    return np.asarray(hypergeom.cdf(errors, sizes, too_many(sizes, max_error), checks))
