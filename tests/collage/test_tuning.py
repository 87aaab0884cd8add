"""`label --tune`."""

import random

import pytest

from tests.collage.support import CollageReader, collages_of
from tests.loopback.calls import Rejected
from tests.support import PRICE

OPTIONS = {"price": PRICE, "tune": True, "shots": 2, "output": "labels.csv"}


@pytest.fixture
def pets(collection):
    return collection(shots=42, tests=1500)


def clumsy(pets, loss):
    """Perfect on single images."""

    def read(truth, keys):
        slips = (random.Random(key).random() < loss for key in keys)
        wrong = dict(zip(pets.classes, (*pets.classes[1:], pets.classes[0]), strict=True))
        return [wrong[name] if slip else name for name, slip in zip(truth, slips, strict=True)]

    return CollageReader(pets.labels, read)


def test_it_chooses_collages_that_lose_nothing_and_keeps_to_its_choice(pets):
    with pets.served("gemini", clumsy(pets, 0)) as server:
        planned = pets.label(**OPTIONS | {"tune": False, "dry_run": True}).summary
        result = pets.label(**OPTIONS, budget=planned["cost_usd"])
        assert result.summary["cost_usd"] == pytest.approx(server.bill, rel=0.02)
        assert result.summary["budget_used_usd"] == pytest.approx(server.bill, rel=0.02)
        assert pets.label(**OPTIONS).summary["requests"] == 0
    assert pets.is_right(result)
    assert result.summary["tuning"]["options"]["collage"] == "5x5"
    assert "--pack-examples 5x5 --collage 5x5" in planned["cheapest_setting"]["flags"]
    assert result.summary["cost_usd"] < planned["cost_usd"] / 3


@pytest.mark.parametrize(
    ("options", "is_chosen"), [({}, False), ({"margin": 0.3}, True), ({"target": 0.7}, True)]
)
def test_collages_that_are_read_worse_are_declined_unless_that_will_do(pets, options, is_chosen):
    with pets.served("gemini", clumsy(pets, 0.12)) as server:
        result = pets.label(**OPTIONS | options)
    assert ("collage" in result.summary["tuning"]["options"]) == is_chosen
    assert bool(collages_of(server.calls[-1])) == is_chosen
    assert pets.is_right(result) != is_chosen


@pytest.mark.parametrize(
    ("sizes", "options", "reason"),
    [
        ({"shots": 42, "tests": 60}, {}, "most that it could save"),
        ({"shots": 42, "tests": 1500}, {"budget": 0.1}, "quarter of the budget"),
        ({"shots": 5, "tests": 60}, {}, "it takes 50 human-labelled images"),
    ],
)
def test_it_is_skipped_with_a_sentence(collection, sizes, options, reason):
    pets = collection(**sizes)
    with pets.served("gemini", clumsy(pets, 0)) as server:
        tuning = pets.label(**OPTIONS | options).summary["tuning"]
    assert reason in tuning["finding"]
    assert not any(map(collages_of, server.calls))


def test_a_setting_whose_trial_fails_is_left_out_and_the_next_is_tried(pets, caplog):
    def without_5x5(call):
        if "collage is a 5x5 grid" in call.text:
            raise Rejected("unsupported", "This request is not supported.")
        return clumsy(pets, 0)(call)

    with pets.served("gemini", without_5x5), caplog.at_level("INFO", "manyshot"):
        result = pets.label(**OPTIONS)
    assert "is left out, since its trial failed" in caplog.text
    assert result.summary["tuning"]["options"]["collage"] != "5x5"
    assert pets.is_right(result)


def test_a_dry_run_prices_it_and_sends_nothing(pets, cli):
    with pets.served("gemini") as server:
        command = ["label", "images", "-e", "examples", *pets.flags, "--shots=2", "--dry-run"]
        assert "--tune tests it on your examples" in cli(*command).out
        assert "--tune would first spend $" in cli(*command, "--tune").out
    assert not server.calls


def test_it_tunes_the_second_model_of_a_team(pets, tiny_models):
    with pets.served("gemini", clumsy(pets, 0)) as server:
        team = {"model": f"local:{tiny_models / 'vit'}", "escalate_to": pets.model["model"]}
        summary = pets.label(**OPTIONS | team, escalate_share=1).summary
    assert summary["tuning"]["options"]["collage"] == "5x5"
    assert collages_of(server.calls[-1])
    assert summary["checks"] > 0


@pytest.mark.parametrize("command", [["label", "images"], ["eval"]])
def test_there_must_be_a_prompt_to_tune(collection, cli, command):
    collection()
    finished = cli(*command, "-e", "examples", "--tune")
    assert (finished.code, "--tune" in finished.err.splitlines()[-1]) == (2, True)


def test_a_job_that_is_paid_for_is_not_tuned_and_a_skip_is_not_remembered(pets):
    with pets.served("gemini", clumsy(pets, 0)):
        assert "budget" in pets.label(**OPTIONS, budget=0.001).summary["tuning"]["finding"]
        assert "would first" in pets.label(**OPTIONS, dry_run=True).summary["tuning"]["finding"]
        pets.label(**OPTIONS | {"tune": False})
        summary = pets.label(**OPTIONS).summary
    assert "1,500 answers are paid for already" in summary["tuning"]["finding"]
    assert summary["requests"] == 0
