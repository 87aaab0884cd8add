"""A class that the examples lack."""

import shutil

import numpy as np
import pytest

import manyshot
from tests.support import write_rows
from tests.trust.support import skewed, truth_of

CLASSES = ["cat", "dog", "fox", "owl"]


@pytest.fixture
def zoo(blurry):
    """A quarter of the images are owls, and no example is."""
    made = blurry(0.8, classes=CLASSES, shots=25, tests=240)
    shutil.rmtree(made.examples / "owl")
    return made, np.array(made.expected) == "owl"


def test_its_images_form_one_group_and_lose_their_confidence(zoo):
    pets, is_owl = zoo
    result = manyshot.label(pets.images, pets.examples, scores=True)
    table, (group,) = result.table, result.summary["unfamiliar"]
    is_in_group = (table.unfamiliar == 1).to_numpy()
    assert (is_in_group == is_owl).mean() > 0.96
    assert group["images"] == is_in_group.sum() == sum(group["labelled_as"].values())
    assert {truth_of(pets)[image] for image in group["typical"]} == {"owl"}
    assert table.confidence.mean() == pytest.approx((table.label == pets.expected).mean(), abs=0.05)
    assert table.filter(like="score:")[is_in_group].sum(axis=1).max() < 0.5
    assert (result.summary["drift"], result.summary["calibrated"]) == (False, True)
    assert list(result.summary["class_mix"].values()) == pytest.approx([1 / 3] * 3, abs=0.05)


def test_they_are_unknown_where_that_is_allowed(zoo):
    pets, is_owl = zoo
    table = manyshot.label(pets.images, pets.examples, allow_unknown=True).table
    assert ((table.status == "unknown") == is_owl).mean() > 0.95


def test_those_that_no_class_fits_are_in_the_group_too(blurry):
    pets = blurry(0.4, classes=CLASSES, shots=25, tests=240)
    shutil.rmtree(pets.examples / "owl")
    result = manyshot.label(pets.images, pets.examples, allow_unknown=True)
    (group,) = result.summary["unfamiliar"]
    assert ((result.table.unfamiliar == 1) == (np.array(pets.expected) == "owl")).mean() > 0.96
    assert {*group["labelled_as"]} <= {*CLASSES[:3]}


def test_they_are_flagged_and_counted_apart(zoo, cli):
    _, is_owl = zoo
    flagged = cli("label", "images", "-e", "examples", "--catch", "fox", "--json").json["flagged"]
    assert flagged > 0.95 * (is_owl.sum() + 60)
    counts = cli("count", "labels.csv", "--json").json["counts"]
    for name in CLASSES[:3]:
        assert counts[name]["low"] <= 60 <= counts[name]["high"]
        assert counts[name]["estimate"] == pytest.approx(60, abs=12)


def test_a_saved_labeler_finds_them_without_its_examples(zoo):
    pets, is_owl = zoo
    manyshot.fit(pets.examples, output="saved.manyshot")
    shutil.rmtree(pets.examples)
    table = manyshot.load("saved.manyshot").label(pets.images).table
    assert ((table.unfamiliar == 1) == is_owl).mean() > 0.96


def test_examples_of_it_settle_the_group(zoo):
    pets, is_owl = zoo
    owls = [(image, "owl") for image in np.array([*truth_of(pets)])[is_owl][:10].tolist()]
    known = [(str(path), path.parent.name) for path in pets.examples.glob("*/*")]
    assert manyshot.label(pets.images, known + owls).summary["unfamiliar"] == []


def test_most_of_a_collection_may_be_of_new_classes(blurry):
    pets = blurry(0.6, classes=[*CLASSES, "yak"], shots=25, tests=300)
    for name in ("fox", "owl", "yak"):
        shutil.rmtree(pets.examples / name)
    table = manyshot.label(pets.images, pets.examples).table
    is_new = ~np.isin(pets.expected, ["cat", "dog"])
    groups = table.unfamiliar.replace("", np.nan)
    assert (groups.notna() == is_new).mean() > 0.95
    kinds = table.assign(truth=pets.expected)[groups.notna()].groupby("unfamiliar").truth
    assert kinds.agg(lambda names: names.value_counts(normalize=True).max()).min() > 0.9


@pytest.mark.parametrize("common", [None, "cat", "dog"])
def test_no_mix_of_known_classes_raises_a_group(blurry, common):
    pets = blurry(1.5, shots=15, tests=450)
    result = manyshot.label(skewed(pets, common) if common else pets.images, pets.examples)
    assert result.summary["unfamiliar"] == []
    assert "unfamiliar" not in result.table


def test_examples_in_groups_of_several_classes_all_count(zoo):
    pets, is_owl = zoo
    rows = [(path, path.parent.name, path.stem) for path in sorted(pets.examples.glob("*/*"))]
    examples = write_rows("grouped.csv", [("image", "label", "group"), *rows])
    result = manyshot.label(pets.images, examples)
    assert len(result.summary["unfamiliar"]) == 1
    assert ((result.table.unfamiliar == 1) == is_owl).mean() > 0.96
