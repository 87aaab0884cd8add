from itertools import combinations

import numpy as np
import pytest

from manyshot.trust.bounds import certified_rows, fewest_checks


def sample(size, checks, seed):
    return np.random.default_rng(seed).permutation(size) < checks


@pytest.mark.parametrize(("max_error", "enough"), [(0.05, 59), (0.01, 299)])
def test_flawless_checks_take_the_textbook_number(max_error, enough):
    confidence, wrong = np.ones(100_000), np.zeros(100_000, dtype=bool)
    assert enough - 2 < fewest_checks(100_000, max_error, 0.05) <= enough
    for checks, certifies in ((enough, True), (enough - 2, False)):
        checked = sample(100_000, checks, 0)
        assert certified_rows(confidence, checked, wrong, max_error, 0.05).all() == certifies


def test_over_every_possible_sample_the_bound_breaks_no_more_than_the_risk():
    confidence, wrong = np.linspace(1, 0, 12), np.isin(np.arange(12), [2, 5, 8, 11])
    results = [
        certified_rows(confidence, np.isin(np.arange(12), drawn), wrong, 0.3, 0.2)
        for drawn in combinations(range(12), 4)
    ]
    broken = np.mean([rows.any() and wrong[rows].mean() > 0.3 for rows in results])
    assert 0 < broken <= 0.2


@pytest.mark.parametrize("confidence", ["useless", "backwards"])
def test_a_poor_confidence_does_not_break_the_bound(confidence):
    wrong = sample(1000, 55, seed=1)
    sure = np.random.default_rng(2).random(1000) + wrong * (confidence == "backwards")
    results = [certified_rows(sure, sample(1000, 200, s), wrong, 0.05, 0.05) for s in range(3, 203)]
    assert np.mean([rows.any() and wrong[rows].mean() > 0.05 for rows in results]) <= 0.05


def test_one_confident_mistake_does_not_end_the_sequence():
    confidence, checked = np.linspace(1, 0, 2000), sample(2000, 500, 0)
    wrong = (np.arange(2000) == checked.argmax()) | (np.arange(2000) >= 1800)
    assert 1790 <= certified_rows(confidence, checked, wrong, 0.03, 0.04).sum() <= 1840


def test_rows_of_equal_confidence_stand_or_fall_together():
    confidence, wrong = np.repeat([0.9, 0.5], 500), np.arange(1000) >= 900
    certified = certified_rows(confidence, sample(1000, 300, 0), wrong, 0.05, 0.05)
    assert certified.tolist() == [True] * 500 + [False] * 500
