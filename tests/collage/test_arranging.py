import numpy as np
import pytest

from manyshot.papers.collageprompt.arrangers import SIMILAR, strongest_first
from manyshot.papers.collageprompt.order_search import (
    Evolution,
    exhaustive,
    genetic,
    polish,
    random_search,
)

pytest.importorskip("torch")

from manyshot.papers.collageprompt.arrangers import trade_images
from manyshot.papers.collageprompt.predictors import KINDS, TrainingSet, held_out, train
from tests.collage.simulator import Simulator, deal


@pytest.fixture
def random():
    return np.random.default_rng(0)


def clusters(random, count, classes=5):
    labels = np.arange(count) % classes
    features = random.normal(size=(classes, 24))[labels] + 0.4 * random.normal(size=(count, 24))
    return (features / np.linalg.norm(features, axis=1, keepdims=True)).astype(np.float32), labels


def assignment(random, count, cells):
    worth = random.random((count, cells, cells))

    def score(which, orders):
        assert (np.sort(orders) == np.arange(cells)).all()
        return worth[which[:, None, None], orders, np.arange(cells)].sum(axis=-1)

    return score


def test_the_genetic_search_beats_random_search_of_as_many_steps(random):
    score = assignment(random, 30, 9)
    evolved = genetic(score, 30, 9, random, Evolution().lasting(500))
    assert evolved.steps == 500
    assert evolved.fitness.mean() > random_search(score, 30, 9, random, 500).fitness.mean() + 0.2
    by_generation = [score(np.arange(30), orders[:, None]) for orders in evolved.history]
    assert (np.diff(by_generation, axis=0) >= 0).all()


def test_no_search_beats_the_exhaustive_one(random):
    score = assignment(random, 30, 4)
    best, evolved = exhaustive(score, 30, 4), genetic(score, 30, 4, random)
    polished = polish(score, evolved)
    assert best.steps == 24
    assert (evolved.fitness <= polished.fitness).all()
    assert (polished.fitness <= best.fitness).all()


def test_a_search_stops_after_three_generations_without_progress(random):
    found = genetic(lambda _, orders: np.zeros(orders.shape[:2]), 2, 9, random)
    assert found.steps == 100 + 3 * 80


def test_similar_groups_a_large_pool_and_puts_a_stray_at_the_top_left(random):
    features, labels = clusters(random, 1003)
    features[7] = -features[7]
    order = SIMILAR(features, np.arange(1003), 2, seed=0)
    assert sorted(order) == list(range(1003))
    assert (labels[order[:1000]].reshape(-1, 4).std(axis=1) == 0).mean() > 0.9
    assert order.tolist().index(7) % 4 == 0


def test_the_centre_and_the_bottom_left_get_the_easiest_images():
    assert strongest_first(2) == [0, 1, 3, 2]
    assert strongest_first(3) == [0, 1, 2, 3, 5, 7, 8, 4, 6]


def test_validation_shares_no_image_with_training(random):
    folds = np.split(np.arange(450), 5)
    collages = np.vstack([deal(fold, random) for fold in folds for _ in range(3)])
    held = held_out(collages, seed=0)
    assert 0 < held.mean() < 0.5
    assert not set(collages[held].flat) & set(collages[~held].flat)


def test_the_published_predictor_scores_a_mirror_image_alike(random):
    network = KINDS["published"](3, 24, 2).eval()
    score = network.scorer(network.embedded(random.normal(size=(1, 9, 24))))
    mirrored, other = [2, 1, 0, 5, 4, 3, 8, 7, 6], [4, 1, 2, 3, 0, 5, 6, 7, 8]
    plain, alike, unlike = score(np.arange(1), np.array([[range(9), mirrored, other]]))[0]
    assert plain == pytest.approx(alike, abs=1e-6)
    assert plain != pytest.approx(unlike, abs=1e-5)


def test_the_improved_predictor_closes_most_of_the_gap_on_unseen_images(random):
    features, labels = clusters(random, 1000)
    reader = Simulator.planted(features, labels)
    collages, read = reader.shuffles(deal(900, random), 15, random)
    network, _ = train(KINDS["improved"], TrainingSet(features, labels, collages, read.right))
    unseen = deal(np.arange(900, 1000), random)
    assert reader.gap_closed(network, features, unseen[:3], random)[-1] > 0.8

    traded = trade_images(network, features, unseen.ravel(), 3, random)
    assert sorted(traded) == sorted(unseen.flat)
    assert (
        reader.probabilities(traded.reshape(-1, 9)).mean()
        > reader.probabilities(unseen).mean() + 0.05
    )
