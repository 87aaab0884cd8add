import math

import numpy as np
import pytest
from sklearn.metrics import f1_score

from manyshot.stats.metrics import compare, scores


def test_an_unanswered_item_is_wrong_and_stays_in_the_denominator():
    truth = [("a",), ("a",), ("a",), ("b",)]
    result = scores(compare(truth, [("a",), None, ("off list",), ("b",)], "ab", False))
    assert result["accuracy"] == 0.5
    assert result["recall"] == {"a": pytest.approx(1 / 3), "b": 1}
    assert result["majority_baseline"] == 0.75


def test_the_bootstrap_agrees_with_the_binomial_formula():
    outcomes = compare([("a",)] * 400, [("a",)] * 300 + [("b",)] * 100, "ab", False)
    assert len(outcomes.replicates()) == 1000
    assert scores(outcomes)["std"] == pytest.approx(math.sqrt(0.75 * 0.25 / 400), rel=0.08)


def test_macro_f1_agrees_with_scikit_learn():
    actual, predicted = np.random.default_rng(0).random((2, 60, 4)) < [0.1, 0.3, 0.5, 0.8]
    truth, said = ([tuple(np.array([*"abcd"])[row]) for row in t] for t in (actual, predicted))
    result = scores(compare(truth, said, "abcd", True))
    assert result["macro_f1"] == pytest.approx(f1_score(actual, predicted, average="macro"))


def test_an_unanswered_multi_label_item_is_wrong_even_with_no_labels():
    result = scores(compare([(), ("a",), ("a",)], [None, None, ("a",)], "ab", True))
    assert result["exact_match"] == pytest.approx(1 / 3)
    assert result["macro_f1"] == pytest.approx(2 / 3)
