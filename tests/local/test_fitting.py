"""Which views a fit weighs, which images take the large encoder, and what a sample teaches."""

from dataclasses import replace

import numpy as np
import pytest

from manyshot.core.items import Item
from manyshot.encoders.tower import Stage
from manyshot.labelers.local.balancing import evening_factors
from manyshot.labelers.local.evidence import DIMENSIONS, Projection
from manyshot.labelers.local.fitting import with_bursts
from manyshot.labelers.local.self_training import SAMPLE_SIZE, is_safe, sample_of
from manyshot.labelers.local.views import NAMED, View
from tests.local.worlds import World, accuracy, fit, predict

SMALL, INNER = View(1, Stage.LAST), View(0, Stage.EARLY)


def test_an_easy_task_skips_the_large_encoder():
    world = World(noise={NAMED: 0.1, SMALL: 0.1})
    classifier = fit(world.draw(40))
    assert predict(classifier, test := world.draw(100))[2].mean() < 0.01
    assert classifier.route.first.views == (SMALL,)
    assert accuracy(classifier, test) > 0.99


def test_only_unsure_images_take_the_large_encoder_and_both_routes_are_calibrated():
    world = World(noise={NAMED: 0.25, SMALL: 0.27})
    examples, test = world.draw(100), world.draw(500)
    labels, confidence, sent = predict(classifier := fit(examples), test)
    right = (labels == test.labels).all(axis=1)
    assert 0.05 < sent.mean() < 0.5
    everything = replace(classifier, route=replace(classifier.route, threshold=1))
    assert right.mean() > accuracy(everything, test) - 0.01
    for rows in (sent, ~sent):
        assert confidence[rows].mean() == pytest.approx(right[rows].mean(), abs=0.03)


@pytest.mark.parametrize(("noise", "shots"), [(0.8, 40), (0.1, 2)], ids=["hard", "too few checks"])
def test_everything_takes_both_encoders(noise, shots):
    route = fit(World(noise={NAMED: noise, SMALL: noise}).draw(shots)).route
    assert (route.first.views, route.second) == ((NAMED, SMALL), None)


def test_names_alone_take_the_encoder_that_reads_them():
    world = World()
    assert fit(world.draw(0), world.names).route.views == (NAMED,)


def test_a_network_stops_where_its_later_layers_add_nothing():
    assert fit(World(noise={INNER: 0.2, NAMED: 3}).draw(40)).route.views == (INNER,)


def test_an_inner_stage_that_says_nothing_gets_no_weight():
    assert fit(World(noise={INNER: 30, NAMED: 0.3}).draw(40)).route.first.mix[0] < 0.1


def test_an_inner_stage_that_only_knows_bursts_gets_no_weight():
    world = World(noise={INNER: 30, NAMED: 0.4})
    scenes = world.draw(5)
    features = {
        view: world.random.normal(np.repeat(rows, 8, axis=0), 0.2 * world.noise[view])
        for view, rows in scenes.features.items()
    }
    bursts = replace(world.draw(40), features=features)
    assert (np.ptp(with_bursts(bursts).reshape(-1, 8), axis=1) == 0).all()
    classifier, test = fit(bursts), world.draw(200)
    without = fit(replace(bursts, features={NAMED: features[NAMED]}))
    assert accuracy(classifier, test) > accuracy(without, test) - 0.03
    assert predict(classifier, test)[1].mean() < accuracy(classifier, test) + 0.15


def test_a_projection_keeps_each_rows_length():
    rows = np.random.default_rng(0).normal(size=(500, 600))
    project = Projection.fit(rows, NAMED, classes=2)
    assert project(rows).shape == (500, DIMENSIONS + 1)
    lengths = np.linalg.norm((rows - project.centre) * project.scale, axis=1)
    np.testing.assert_allclose(np.linalg.norm(project(rows), axis=1), lengths, rtol=1e-4)


def test_unlabelled_images_help_two_examples_a_class():
    world = World(noise=0.2)
    examples, pool = world.draw(2), world.draw(100)
    learned = fit(examples, unlabelled=pool)
    assert learned.unlabelled == 800
    assert accuracy(learned, pool) > accuracy(fit(examples), pool) + 0.05


@pytest.mark.parametrize(
    ("noise", "counts"),
    [(0.2, [650, 60, 30, 20, 10, 10, 10, 10]), (0.2, [200] * 4 + [0] * 4), (0.7, 100), (0.2, 5)],
    ids=["skewed", "absent", "hard", "few"],
)
def test_a_sample_that_could_mislead_is_not_learned_from(noise, counts):
    world = World(noise=noise)
    examples, pool = world.draw(2), world.draw(counts)
    learned = fit(examples, unlabelled=pool)
    assert learned.unlabelled == 0
    np.testing.assert_array_equal(predict(learned, pool)[1], predict(fit(examples), pool)[1])


@pytest.mark.parametrize(("classes", "is_sure"), [(2, False), (10, True)])
def test_a_probability_is_judged_against_a_blind_guess(classes, is_sure):
    assert is_safe(np.where(np.eye(classes), 0.6, 0.4 / (classes - 1))) == is_sure


def test_a_pull_draws_the_totals_towards_equal():
    scores = np.random.default_rng(0).dirichlet([6, 3, 1], 300)
    pulled = (scores * evening_factors(scores, np.ones(300), pull) for pull in (0, 0.5, 1))
    none, half, whole = ((one / one.sum(axis=1, keepdims=True)).mean(axis=0) for one in pulled)
    assert none == pytest.approx(scores.mean(axis=0))
    assert none[0] > half[0] > whole[0]
    assert whole == pytest.approx(np.full(3, 1 / 3))


def test_the_sample_is_bounded_and_seeded_and_ignores_order(tmp_path):
    items = [Item(tmp_path / f"{number}.png") for number in range(SAMPLE_SIZE + 200)]
    assert len(sample_of(items, SAMPLE_SIZE, 0)) == SAMPLE_SIZE
    assert (
        {*sample_of(items, SAMPLE_SIZE, 0)}
        == {*sample_of(items[::-1], SAMPLE_SIZE, 0)}
        != {*sample_of(items, SAMPLE_SIZE, 1)}
    )


@pytest.mark.parametrize(("bursts", "stages"), [(5, {Stage.LAST}), (25, {Stage.EARLY})])
def test_a_few_bursts_cannot_vouch_for_the_inner_stages(bursts, stages):
    examples = World(3, {View(0, Stage.EARLY): 0.05, NAMED: 1}).draw(4 * bursts)
    classifier = fit(replace(examples, groups=np.arange(12 * bursts) // 4))
    assert {view.stage for view in classifier.route.views} == stages
