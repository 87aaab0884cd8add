"""What a round of an audit is likely to certify, found by simulating it many times.

Confidences are never quite right. So each trial first draws how they are off, in the light of
any checks so far, and then draws a sample and its mistakes.
"""

import numpy as np
from scipy.special import betainc, expit, log_expit
from scipy.stats import t as student

from manyshot.stats.arrays import Counts, Floats, Indices, Mask
from manyshot.trust.bounds import nested_sizes, too_many

_TRIALS = 300
# The log-odds of being wrong to which each row's confidence is rounded.
_LEVELS = np.arange(-7, 4.1, 0.25)
# A trial's true log-odds are a line through the stated ones, which turns about 90% confidence.
_PIVOT = -2.2
_SHIFTS, _SLOPES = np.linspace(-6, 6, 121), np.linspace(0, 3, 31)
# Of calibrated confidences: the usual shift and change of slope, with long tails for the others.
_SHIFT_SCALE, _SLOPE_SCALE, _TAILS = 0.5, 0.25, 4
_WIDER_IF_RAW = 2


class SimulatedAudits:
    """Imagined further checks of some rows. All arrays are (rows,), as for `certified_rows`."""

    def __init__(self, confidence: Floats, checked: Mask, wrong: Mask, is_calibrated: bool) -> None:
        self._confidence, self._checked, self._wrong = confidence, checked, checked & wrong
        between_levels = expit((_LEVELS[:-1] + _LEVELS[1:]) / 2)
        self._levels = np.searchsorted(between_levels, 1 - confidence)
        self._random = np.random.default_rng(0)
        self._error_rates = self._draw_error_rates(1 if is_calibrated else _WIDER_IF_RAW)

    def passing(
        self, order: Indices, others: int, more: int, max_error: float, risk: float
    ) -> tuple[Counts, Counts]:
        """For each trial, how many rows pass after `more` checks, and the wrong checks among them.

        `order` lists the rows, surest first. The checks are drawn from the unchecked ones among
        them, and from so many `others`, which cannot be certified.
        """
        if not len(order):
            return np.zeros(_TRIALS, np.intp), np.zeros(_TRIALS, np.intp)
        checked = self._checked[order]
        expected = checked.sum() + more * (~checked).sum() // max((~checked).sum() + others, 1)
        sizes = nested_sizes(self._confidence[order], int(expected), max_error, risk)

        # A band holds the rows that a set adds to the one before it.
        unchecked = np.zeros((len(sizes), len(_LEVELS)), np.intp)
        bands = np.searchsorted(sizes, np.flatnonzero(~checked), side="right")
        np.add.at(unchecked, (bands, self._levels[order][~checked]), 1)
        left = unchecked.sum(axis=1)
        drawn = self._random.multivariate_hypergeometric([*left, others], more, _TRIALS)[:, :-1]
        found = self._random.binomial(drawn, self._error_rates @ unchecked.T / left.clip(1))

        checks = drawn.cumsum(axis=1) + checked.cumsum()[sizes - 1]
        errors = found.cumsum(axis=1) + self._wrong[order].cumsum()[sizes - 1]
        p_values = _quick_p_values(sizes, checks, errors, max_error)
        passed = np.logical_and.accumulate(p_values <= risk, axis=1)
        return (passed * sizes).max(axis=1), (passed * errors).max(axis=1)

    def _draw_error_rates(self, widening: float) -> Floats:
        """(trials, levels): how often a label at each level of confidence is truly wrong."""
        shifts, slopes = (grid.ravel() for grid in np.meshgrid(_SHIFTS, _SLOPES))
        log_odds = _PIVOT + shifts[:, None] + slopes[:, None] * (_LEVELS - _PIVOT)
        wrong, right = (
            np.bincount(self._levels[rows], minlength=len(_LEVELS))
            for rows in (self._wrong, self._checked & ~self._wrong)
        )
        log_chances = (
            student.logpdf(shifts, _TAILS, 0, _SHIFT_SCALE * widening)
            + student.logpdf(slopes, _TAILS, 1, _SLOPE_SCALE * widening)
            + log_expit(log_odds) @ wrong
            + log_expit(-log_odds) @ right
        )
        chances = np.exp(log_chances - log_chances.max())
        lines = self._random.choice(len(chances), _TRIALS, p=chances / chances.sum())
        return np.asarray(expit(log_odds[lines]))


def _quick_p_values(sizes: Counts, checks: Counts, errors: Counts, max_error: float) -> Floats:
    """Those of the real test, from the binomial of the same mean and variance (Sandiford, 1960).

    The exact ones would take seconds for a large table.
    """
    bad = too_many(sizes, max_error)
    chance = (1 - (sizes - bad) * (sizes - checks) / (sizes * (sizes - 1)).clip(1)).clip(1e-9, 1)
    spare = checks * bad / sizes / chance - errors
    return np.where(spare > 1e-9, betainc(spare.clip(1e-9), errors + 1, 1 - chance), 1)
