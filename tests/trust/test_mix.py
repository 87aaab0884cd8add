"""Confidence, scores and labels under the collection's own mix of classes."""

import random

import numpy as np
import pytest

import manyshot
from manyshot.stats.mix import estimate_mix, likeliest_mix, reweighted
from manyshot.stats.scores import HeldOutScores
from tests.loopback import queries, write_reply
from tests.support import read_rows, write_rows
from tests.trust.support import only, skewed, truth_of


@pytest.fixture
def pets(blurry):
    return blurry(1.8, shots=60, tests=1350)


def rare_gap(table, truth):
    rare = table[table.label != "cat"]
    return rare.confidence.mean() - (rare.label == rare.image.map(truth)).mean()


def test_the_estimate_recovers_a_known_mix():
    generator, mix = np.random.default_rng(0), np.array([0.8, 0.15, 0.05])
    seen = generator.normal(1.5 * np.eye(3)[generator.choice(3, 20_000, p=mix)])
    scores = reweighted(np.exp(1.5 * seen), np.ones(3))
    assert likeliest_mix(scores) == pytest.approx(mix, abs=0.015)


def test_rare_labels_keep_their_place_and_get_an_honest_confidence(pets):
    images, truth = skewed(pets), truth_of(pets)
    equal, own = (manyshot.label(images, pets.examples, class_mix=m) for m in ("equal", None))
    assert list(own.table.label) == list(equal.table.label)
    assert rare_gap(equal.table, truth) > 0.2
    assert abs(rare_gap(own.table, truth)) < 0.1
    assert own.summary["class_mix"]["cat"] == pytest.approx(0.9, abs=0.05)
    assert (own.summary["class_mix_basis"], own.summary["calibrated"]) == ("estimated", True)
    assert own.summary["label_counts"] == own.table.label.value_counts().to_dict()


def test_an_equal_mix_is_left_alone(pets):
    equal, own = (manyshot.label(pets.images, pets.examples, class_mix=m) for m in ("equal", None))
    assert list(own.summary["class_mix"].values()) == pytest.approx([1 / 3] * 3, abs=0.02)
    assert list(own.table.confidence) == pytest.approx(list(equal.table.confidence), abs=0.02)


def test_the_other_aim_does_what_the_summary_said(pets):
    images, truth = skewed(pets), truth_of(pets)
    balanced, likeliest = (
        manyshot.label(images, pets.examples, aim=aim, scores=True)
        for aim in ("balanced", "accuracy")
    )
    tables = balanced.table, likeliest.table
    right = [(table.label == table.image.map(truth)).mean() for table in tables]
    assert (tables[0].label != tables[1].label).sum() == balanced.summary["other_aim_changes"] > 0
    assert right[0] < right[1] == pytest.approx(balanced.summary["other_aim_confidence"], abs=0.03)
    for table in tables:
        scores = table.filter(like="score:")
        own = [scores[f"score:{label}"][row] for row, label in enumerate(table.label)]
        assert own == pytest.approx(list(table.confidence), abs=1e-5)
        assert list(scores.idxmax(axis=1)) == [f"score:{label}" for label in tables[1].label]
        assert scores.sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-4)


def test_the_summary_says_it_in_plain_words(pets, cli):
    out = cli("label", only(skewed(pets)), "-e", "examples").out
    assert "The mix is far from equal: cat is" in out
    assert "--aim accuracy would change" in out
    assert "Class prior" not in out


@pytest.mark.parametrize(
    "mix", ["cat=0.9", "CAT = 90%, dog=5%", "cat=18,dog=1,fox=1", {"cat": 0.9, "fox": 0.05}]
)
def test_a_mix_can_be_given_in_several_ways(blurry, mix):
    pets = blurry(1)
    summary = manyshot.label(pets.images, pets.examples, class_mix=mix).summary
    assert summary["class_mix"] == {"cat": 0.9, "dog": 0.05, "fox": 0.05}
    assert summary["class_mix_basis"] == "given"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--class-mix", "cat"], "takes shares such as cat=0.9"),
        (["--class-mix", "cta=0.9"], "did you mean 'cat'"),
        (["--class-mix", "cat=90"], "leave out 'dog'"),
        (["--class-mix", "cat=nan"], "the share 'nan'"),
        (["--aim", "best"], "balanced or accuracy"),
        (["--aim", "accuracy", "--multi-label"], "one label an image"),
        (["--catch", "wolf"], "unknown class 'wolf'"),
        (["--catch", "cat,dog,fox"], "every class"),
        (["--catch-rate", "0.9"], "needs --catch"),
        (["--catch", "cat", "--model", "openai:gpt-6-luna"], "needs --calibrate"),
        (["--label-groups"], "needs a group column"),
        (["--group-by", "site"], "puts no image into a group"),
    ],
)
def test_what_cannot_be_meant_is_refused(blurry, cli, flags, cause):
    blurry(1)
    finished = cli("label", "images", "-e", "examples", *flags)
    assert (finished.code, cause in finished.err) == (2, True), finished.err


def test_a_few_examples_are_enough_to_show_a_clear_skew(blurry):
    pets = blurry(0.5, tests=150)
    summary = manyshot.label(skewed(pets), pets.examples).summary
    assert summary["class_mix"]["cat"] == pytest.approx(0.9, abs=0.08)


def test_where_the_images_tell_nothing_the_mix_is_that_of_the_examples():
    actual = (np.arange(100) < 80)[:, None] == [True, False]
    scores = np.random.default_rng(0).dirichlet([200, 200], 400)
    checks = HeldOutScores(actual, scores[:100] > 0.5, scores[:100], np.arange(100))
    assert estimate_mix(scores[100:], checks).shares[0] == pytest.approx(0.8, abs=0.05)


def test_too_few_examples_to_estimate_by_is_said(blurry, cli):
    images = only(skewed(blurry(0.5, shots=1, tests=150)))
    finished = cli("label", images, "-e", "examples", "--aim", "accuracy")
    assert "--aim accuracy changes nothing" in finished.err
    assert "These labels are far from equally common" in finished.out


@pytest.mark.parametrize(("balanced", "basis"), [(False, "held-out"), (True, "estimated")])
def test_held_out_images_count_only_if_they_are_from_the_collection(pets, balanced, basis):
    images, truth = skewed(pets), truth_of(pets)
    held = list(truth)[-150:] if balanced else images[::3]
    rest = [image for image in images if image not in held]
    result = manyshot.label(rest, pets.examples, held_out=[(one, truth[one]) for one in held])
    assert basis in result.summary["class_mix_basis"].split()
    assert abs(rare_gap(result.table, truth)) < 0.15


def test_a_prompted_model_with_checks_is_weighed_too(collection):
    pets = collection(shots=70, tests=1350, edge=8)

    def reader(call):
        answers = []
        for number, pic in queries(call):
            luck = random.Random(pic.key)
            name = pets.labels[pic.key] if luck.random() < 0.7 else luck.choice(pets.classes)
            answers.append((number, name, 95))
        return write_reply(call, answers)

    with pets.served(reader=reader):
        options = pets.model | {"shots": 1, "calibrate": True, "spot_checks": False}
        result = manyshot.label(skewed(pets), pets.examples, **options)
    assert result.summary["class_mix"]["cat"] == pytest.approx(0.9, abs=0.1)
    assert abs(rare_gap(result.table, truth_of(pets))) < 0.15
    assert result.summary["drift"] is False


def test_the_estimator_weighs_only_when_asked(pets):
    examples, images = sorted(pets.examples.glob("*/*")), skewed(pets)
    plain, aimed = (
        manyshot.ManyshotClassifier(options=options).fit(
            examples, [e.parent.name for e in examples]
        )
        for options in ({}, {"aim": "accuracy", "class_mix": "cat=0.9"})
    )
    assert plain.predict_proba(images)[:5] == pytest.approx(plain.predict_proba(images[:5]))
    assert (aimed.predict(images) == "cat").sum() > (plain.predict(images) == "cat").sum()


def test_a_persons_own_flagged_column_is_not_lost(blurry, cli):
    blurry(1, shots=30)
    cli("label", "images", "-e", "examples", "--catch", "fox")
    cli("label", "images", "-e", "examples")
    rows = read_rows("labels.csv")
    assert "flagged" not in rows[0]
    write_rows("labels.csv", [[*rows[0], "flagged"], *([*row.values(), "mine"] for row in rows)])
    cli("label", "images", "-e", "examples", "--catch", "fox")
    assert {row["input_flagged"] for row in read_rows("labels.csv")} == {"mine"}


def test_a_few_checks_of_many_classes_leave_sure_rows_sure():
    scores = 0.9 * np.eye(1000)[:100] + 1e-4
    half_right = scores[[*range(10), *range(30, 40)]]
    checks = HeldOutScores(scores[:20] > 0.5, half_right > 0.5, half_right, np.arange(20))
    assert reweighted(scores, estimate_mix(scores, checks).factors).max(axis=1).min() > 0.8


def test_the_mix_of_the_examples_does_not_contradict_a_given_one(blurry, caplog):
    pets = blurry(0.8, shots=20)
    summary = manyshot.evaluate(examples=pets.examples, class_mix="cat=0.9").summary
    assert summary["class_mix_basis"] == "given"
    assert "--class-mix makes" not in caplog.text
