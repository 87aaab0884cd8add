"""Collages whose cells have a confidence: a second look, calibration, and the choice of grid."""

import json
import random

import pytest

from manyshot.core.task import Task
from manyshot.labelers.prompted.grids import CollageStyle, Grid
from tests.collage.support import CollageReader, collages_of
from tests.loopback import queries
from tests.support import PRICE, asked


def doubting(pets, share):
    """It misreads this share of the cells, and knows that it may have."""

    def read(truth, keys):
        doubts = (key in pets.keys and random.Random(key).random() < share for key in keys)
        return ["cat|40" if doubt else f"{n}|90" for n, doubt in zip(truth, doubts, strict=True)]

    return CollageReader(pets.labels, read)


def singles(server):
    return [pic.key for call in asked(server) if not collages_of(call) for _, pic in queries(call)]


@pytest.mark.parametrize(
    ("said", "multi_label", "labels", "confidence"),
    [
        ("cat|85", False, ("cat",), 0.85),
        ("Cat | 0.85", False, ("cat",), 0.85),
        ("cat", False, ("cat",), None),
        (["cat", 85], False, ("cat",), 0.85),
        ("a|b|85", False, ("a|b",), 0.85),
        ("cat;7|85", True, ("cat", "7"), 0.85),
        (["cat", "7"], True, ("cat", "7"), None),
        (["cat", "7|85"], True, ("cat", "7"), 0.85),
    ],
)
def test_a_cell_is_read_with_its_confidence(said, multi_label, labels, confidence):
    style = CollageStyle(Grid(2), Task(("cat", "7", "a|b"), multi_label=multi_label))
    (answer,) = style.read(json.dumps({"collage_1": {"0": said}}), [None], False).values()
    assert (answer.labels, answer.confidence) == (labels, confidence)


def test_only_unsure_cells_are_asked_again_and_only_once(collection):
    pets = collection(tests=90)
    with pets.served("openai", doubting(pets, 0.1)) as server:
        first = pets.label(collage="3x3", ask_again=0)
        result = pets.label(collage="3x3")
        assert pets.label(collage="3x3").summary["requests"] == 0
    unsure = [
        key for key, sure in zip(pets.keys, first.table.confidence, strict=True) if sure < 0.5
    ]
    assert not pets.is_right(first)
    assert pets.is_right(result)
    assert sorted(singles(server)) == sorted(unsure)
    assert result.summary["asked_again"] == len(unsure)


def test_the_second_look_is_bounded_and_a_budget_loses_no_answer(collection):
    pets = collection(tests=90)
    with pets.served("openai", doubting(pets, 0.6)) as server:
        options = {"collage": "3x3", "price": PRICE, "spot_checks": False}
        assert "Up to 18 unsure" in " ".join(pets.label(dry_run=True, **options).summary["notes"])
        spent = pets.label(ask_again=0, **options).summary["cost_usd"]
        assert pets.label(budget=spent, **options).summary["statuses"] == {"ok": 90}
        assert not singles(server)
        assert pets.label(**options).summary["asked_again"] == len(singles(server)) == 18


def test_collages_can_be_calibrated(collection):
    pets = collection(shots=25, tests=36)
    with pets.served("openai", doubting(pets, 0)):
        table = pets.label(collage="3x3", shots=1, calibrate=True).table
    assert table.calibrated.all()
    assert table.confidence.min() > 0.9


@pytest.mark.parametrize(
    ("provider", "edge", "said"),
    [("gemini", 32, "5x5, with cells of 32"), ("gemini", 400, "3x3, with cells of 170"),
     ("anthropic", 32, "none is used")],
)  # fmt: skip
def test_the_grid_follows_the_images_and_the_billing(collection, cli, provider, edge, said):
    pets = collection(edge=edge)
    with pets.served(provider):
        flags = [*pets.flags, "--collage", "auto", "--dry-run"]
        finished = cli("label", "images", "-e", "examples", *flags)
    assert (finished.code, said in finished.err) == (0, True)
