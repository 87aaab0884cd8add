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


def recalled(hits, sizes, groups=()):
    """The scores of classes of these sizes, of each of which so many images are right."""
    truth = [(str(name),) for name, size in enumerate(sizes) for _ in range(size)]
    right = [row < hit for hit, size in zip(hits, sizes, strict=True) for row in range(size)]
    said = [labels if is_right else None for labels, is_right in zip(truth, right, strict=True)]
    return compare(truth, said, [str(name) for name in range(len(sizes))], False, groups)


def balanced(outcomes):
    return outcomes.accuracy_at(np.ones(len(outcomes.classes)))


def test_balanced_accuracy_is_the_mean_recall_of_the_classes_that_were_tested():
    result = scores(recalled([100, 1, 0], [100, 4, 0]))
    assert result["balanced_accuracy"] == pytest.approx(0.625)
    assert result["accuracy"] == 101 / 104


@pytest.mark.parametrize("hits", [(0, 0), (7, 19), (20, 20)])
def test_with_equal_classes_the_balanced_interval_is_clopper_and_pearsons(hits):
    outcomes = recalled(hits, [20, 20])
    assert balanced(outcomes) == pytest.approx((outcomes.value(), *outcomes.interval()))


def test_a_small_class_or_few_groups_widen_the_balanced_interval_of_a_clean_sheet():
    assert balanced(recalled([100, 100], [100, 100]))[1] > 0.98
    assert balanced(recalled([100, 3], [100, 3]))[1] < 0.65
    bursts = [None] * 100 + [f"burst {row % 3}" for row in range(100)]
    assert balanced(recalled([100, 100], [100, 100], bursts))[1] < 0.65


@pytest.mark.parametrize(
    ("sizes", "recalls"),
    [
        ([100] * 9 + [3], [1] * 9 + [0.5]),
        ([100] * 3 + [3] * 7, [0.98] * 3 + [0.65] * 7),
        ([200, 2], [0.6, 0.95]),
    ],
)
def test_the_balanced_interval_holds_the_truth(sizes, recalls):
    draws = np.random.default_rng(0).binomial(sizes, recalls, (200, len(sizes)))
    _, low, high = np.array([balanced(recalled(hits, sizes)) for hits in draws]).T
    assert np.mean((low <= np.mean(recalls)) & (np.mean(recalls) <= high)) >= 0.95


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
