import math

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_fscore_support

from manyshot.stats.metrics import compare, scores
from tests.support import write_rows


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


def test_each_class_has_the_scores_that_scikit_learn_gives():
    actual, said = np.random.default_rng(0).choice([*"abc"], (2, 80), p=[0.6, 0.3, 0.1])
    result = scores(compare([*zip(actual)], [*zip(said)], "abc", False))
    expected = precision_recall_fscore_support(actual, said)
    for key, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert [*result[key].values()] == pytest.approx(values)


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_clean_sheet_is_not_certainty(multi_label):
    truth = [("a",), ("b",)] * 24
    result = scores(compare(truth, truth, "ab", multi_label))
    assert (result["low"], result["high"]) == (pytest.approx(0.025 ** (1 / 48)), 1)


@pytest.mark.parametrize(
    ("worse", "verdict"), [(0, "cannot tell"), (3, "cannot tell"), (12, "better")]
)
def test_two_tables_are_compared_image_by_image(worse, verdict, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, wrong in {"truth": 0, "first": 100, "other": 100 + worse}.items():
        rows = [(f"{n}.png", "ab"[(n + (n < wrong)) % 2]) for n in range(300)]
        write_rows(f"{name}.csv", [("image", "label"), *rows])
    command = ["score", "first.csv", "truth.csv", "--against", "other.csv"]
    found = cli(*command, "--json").json["against"]
    assert (found["only_first_right"], found["only_other_right"]) == (worse, 0)
    assert found["low"] < found["difference"] == pytest.approx(worse / 300)
    assert found["verdict"] == verdict
    assert "Difference: +" in cli(*command).out


def test_a_score_below_the_majority_baseline_is_remarked_on(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rare in {"truth": 2, "said": 8}.items():
        rows = [(f"{n}.png", "bad" if n < rare else "good") for n in range(20)]
        write_rows(f"{name}.csv", [("image", "label"), *rows])
    out = cli("score", "said.csv", "truth.csv").out
    assert "Always giving the commonest answer would score higher" in out
    assert "bad         2  100.0%      25.0%   40.0%" in out
