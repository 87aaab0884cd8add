from dataclasses import replace

import numpy as np
import pytest

from manyshot.labelers.local.evidence import CrossValidation, fit_prototypes
from manyshot.labelers.local.fitting import deal_folds
from manyshot.labelers.local.local_labeler import captions, readable
from manyshot.labelers.local.novelty import Novelty
from manyshot.labelers.local.views import NAMED
from tests.local.worlds import World, accuracy, fit, predict

EVERY = np.eye(64)[-1]


def test_accuracy_rises_with_examples():
    world = World()
    test = world.draw(100)
    one, four, many = (accuracy(fit(world.draw(n), None), test) for n in (1, 4, 40))
    assert 0.3 < one < four < many
    assert many > 0.95


def test_names_alone_label_images():
    world = World()
    classifier = fit(world.draw(0), world.names)
    assert accuracy(classifier, world.draw(100)) > 0.95
    assert not classifier.route.first.calibrated


def test_one_example_per_class_does_not_spoil_good_names():
    world = World()
    test = world.draw(100)
    alone = accuracy(fit(world.draw(0), world.names), test)
    assert accuracy(fit(world.draw(1), world.names), test) > alone - 0.02


@pytest.mark.parametrize("shots", [1, 3, 20])
def test_misleading_names_are_ignored(shots):
    world = World()
    examples, test = world.draw(shots), world.draw(100)
    without = accuracy(fit(examples, None), test)
    assert accuracy(fit(examples, world.wrong_names), test) > without - 0.02


def with_a_favourite(world):
    """Names of which the first fits any image far better than the others do."""
    return replace(world.names, classes=world.names.classes + np.outer(np.eye(8)[0], 8 * EVERY))


def lit(images):
    """With a dimension that is the same in all of them."""
    rows = np.where(EVERY, 1, images.features[NAMED])
    return replace(images, features={NAMED: rows}, are_grouped=True)


@pytest.mark.parametrize("counts", [2, [2] * 7 + [60]], ids=["even", "skewed"])
def test_examples_mostly_undo_a_name_that_fits_every_image(counts):
    world = World()
    examples, test = lit(world.draw(counts)), lit(world.draw(100))
    favoured = accuracy(fit(examples, with_a_favourite(world)), test)
    assert favoured > accuracy(fit(examples, world.names), test) - 0.05
    assert favoured > accuracy(fit(examples, None), test) + 0.03


def test_no_example_is_checked_with_offsets_that_it_helped_to_set():
    examples = (world := World()).draw(2)
    folds = deal_folds(examples)
    moved = replace(
        examples, features={NAMED: examples.features[NAMED] + np.eye(16, 1) * np.eye(1, 64, 3)}
    )
    first, second = (
        CrossValidation(one, world.names, folds, False).evidence({}, fit_prototypes).signals.margins
        for one in (examples, moved)
    )
    has_changed = (first != second).any(axis=1)
    assert has_changed[1:].tolist() == (folds != folds[0])[1:].tolist()


@pytest.mark.parametrize("counts", [[0] + [40] * 7, [0] + [1] * 7, [0] * 7 + [40]])
def test_a_class_with_only_a_name_is_predicted(counts):
    world = World()
    classifier = fit(world.draw(counts), world.names)
    assert accuracy(classifier, world.draw([100] + [0] * 7)) > 0.8
    assert accuracy(classifier, world.draw(100)) > 0.9
    assert not classifier.route.first.calibrated


@pytest.mark.parametrize("counts", [[4, 200], [4, 200, 200, 200]])
def test_a_rare_class_is_not_swamped(counts):
    world = World(classes=len(counts))
    classifier = fit(world.draw(counts), None)
    assert accuracy(classifier, world.draw([200] + [0] * (len(counts) - 1))) > 0.8


@pytest.mark.parametrize("noise", [0.3, 0.6])
def test_confidence_matches_accuracy(noise):
    world = World(noise=noise)
    classifier, test = fit(world.draw(60), None), world.draw(300)
    assert classifier.route.first.calibrated
    assert predict(classifier, test)[1].mean() == pytest.approx(
        accuracy(classifier, test), abs=0.05
    )


def test_confidence_stays_below_one_on_an_easy_task():
    world = World(noise=0.01)
    confidence = predict(fit(world.draw(10), world.names), world.draw(5))[1]
    assert 0.95 < confidence.min() <= confidence.max() < 0.995


@pytest.mark.parametrize("multi_label", [False, True])
def test_only_enough_independent_human_labels_calibrate(multi_label):
    world = World()
    examples = world.draw(20)
    by_machine = replace(examples, human=~examples.human)
    one_group_a_class = replace(examples, groups=examples.labels.argmax(axis=1))
    assert fit(examples, multi_label=multi_label).route.first.calibrated
    assert not fit(world.draw(2), multi_label=multi_label).route.first.calibrated
    assert not fit(by_machine, multi_label=multi_label).route.first.calibrated
    assert not fit(one_group_a_class, multi_label=multi_label).route.first.calibrated


def test_machine_labels_still_train():
    world = World()
    examples = world.draw(30)
    classifier = fit(replace(examples, human=~examples.human), world.wrong_names)
    assert accuracy(classifier, world.draw(50)) > 0.9


def test_folds_keep_groups_whole_and_spread_classes():
    examples = replace(World().draw(10), groups=np.arange(80) // 2)
    folds = deal_folds(examples)
    assert (folds[::2] == folds[1::2]).all()
    assert all((examples.labels[folds == fold].sum(axis=0) == 2).all() for fold in range(5))


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("counts", [[1], [5], [1, 1], [3, 1]])
def test_identical_examples_still_give_a_confidence(multi_label, counts):
    world = World(classes=len(counts))
    examples = world.draw(counts)
    classifier = fit(
        replace(examples, features={NAMED: np.ones((sum(counts), 64))}), multi_label=multi_label
    )
    confidence = predict(classifier, world.draw(2))[1]
    assert ((confidence > 0) & (confidence <= 1)).all()


def test_multi_label_confidence_is_for_the_whole_row():
    world = World()
    classifier, test = fit(world.draw_sets(500), None, multi_label=True), world.draw_sets(2000)
    assert classifier.route.first.calibrated
    assert accuracy(classifier, test) > 0.7
    assert predict(classifier, test)[1].mean() == pytest.approx(
        accuracy(classifier, test), abs=0.07
    )


def test_multi_label_may_answer_with_no_class():
    world = World(noise=0.1)
    blank = world.show(np.zeros((100, 8), bool))
    assert accuracy(fit(world.draw_sets(200), None, multi_label=True), blank) > 0.9


def test_multi_label_works_from_names_alone():
    world = World(noise=0.05)
    test = world.show(world.draw_sets(200).labels | np.eye(200, 8, dtype=bool))
    labels = predict(fit(world.draw(0), world.names, multi_label=True), test)[0]
    some = test.labels.any(axis=1)
    assert (labels == test.labels)[some].mean() > 0.95


def test_multi_label_predicts_a_class_that_no_example_has():
    world = World(noise=0.1)
    classifier = fit(world.draw([0] + [20] * 7), world.names, multi_label=True)
    assert accuracy(classifier, world.draw([100] + [0] * 7)) > 0.8
    assert accuracy(classifier, world.draw(20)) > 0.8


def are_strangers(novelty, features):
    none = np.zeros((len(features[NAMED]), len(novelty.by_name)), bool)
    return novelty.judge(features, none)[1] > 0.5


def test_strangers_are_told_from_members():
    world = World(noise=0.05)
    novelty = Novelty.fit(world.draw([0] + [20] * 7), None, 0.01)
    assert are_strangers(novelty, world.draw([100] + [0] * 7).features).mean() > 0.95
    assert are_strangers(novelty, world.draw([0] + [100] * 7).features).mean() < 0.03


@pytest.mark.parametrize(("examples", "rate"), [(10, 0.05), (30, 0.1), (200, 0.02), (200, 0.3)])
def test_false_alarms_come_at_the_rate_that_was_asked_for(examples, rate):
    world = World(classes=1, noise=0.05)
    fits = (Novelty.fit(world.draw(examples), None, rate) for _ in range(60))
    alarms = [are_strangers(one, world.draw(100).features).mean() for one in fits]
    assert np.mean(alarms) == pytest.approx(rate, rel=0.3, abs=0.01)


def test_an_image_that_fits_a_name_is_no_stranger():
    world = World(noise=0.05)
    novelty = Novelty.fit(world.draw([0] + [20] * 7), world.names, 0.01)
    assert not are_strangers(novelty, world.draw([100] + [0] * 7).features).any()


def test_without_examples_a_stranger_fits_no_name():
    world = World(noise=0.05)
    novelty = Novelty.fit(world.draw(0), replace(world.names, anything=4 * np.eye(64)[-1]), 0.01)
    assert are_strangers(novelty, {NAMED: np.eye(64)[[-1]]})
    assert not are_strangers(novelty, world.draw(10).features).any()


def test_a_lone_name_must_fit_better_than_a_caption_that_says_nothing():
    world = World(classes=1)
    novelty = Novelty.fit(world.draw(0), replace(world.names, anything=np.eye(64)[-1]), 0.05)
    assert are_strangers(novelty, {NAMED: np.eye(64)[[0, -1]]}).tolist() == [False, True]


@pytest.mark.parametrize(
    ("name", "words"),
    [("SeaLake", "sea lake"), ("bare_soil", "bare soil"), ("CTScan", "ct scan"), ("SUVs", "suvs")],
)
def test_names_are_made_readable(name, words):
    assert readable(name) == words


def test_a_description_joins_the_captions():
    assert "bcc: a pearly {bump}" in captions("BCC", "a pearly {bump}")
