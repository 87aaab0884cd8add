import random
import shlex
from pathlib import Path
from statistics import mean

import pytest

from manyshot.core.items import Item
from manyshot.core.summary import Forecast
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.jobs.tuning.race import Candidate, Race
from tests.collage.support import CollageReader
from tests.loopback import examples, queries, write_reply
from tests.support import PRICE, read_rows


def simulated(pets, accuracy):
    """Right by chance, as often as `accuracy` says for the model's id and its shots."""

    def model(call):
        shots, answers = len(examples(call)) // len(pets.classes), []
        for number, pic in queries(call):
            name = pets.labels.get(pic.key, "cat")
            lucky = random.Random(f"{call.model}{shots}{pic.key}").random() < accuracy(
                call.model, shots
            )
            answers.append(
                (number, name if lucky else next(n for n in pets.classes if n != name), 90)
            )
        return write_reply(call, answers)

    return model


def tune(cli, pets, *flags):
    usual = ["-e", pets.examples, "--batch-size", 50, "--price", PRICE, "--json", *pets.flags]
    return cli("tune", *usual, "--collage=none", *flags).json


@pytest.fixture
def pets(blurry):
    return blurry(3, shots=130)


def learner(pets):
    return simulated(pets, lambda _, shots: {0: 0.3, 1: 0.85}.get(shots, 1))


def test_losers_go_early_and_the_cheapest_of_the_best_is_a_command_that_runs(pets, cli):
    pets.examples = pets.examples.rename("it's $HOME; my examples")
    with pets.served("openai", learner(pets)) as server:
        flags = ["images", "--shots=0,1,3,20", "--instruction", "Don't `guess`.", "-o", "report"]
        summary = tune(cli, pets, *flags)
        bill = server.bill
        assert tune(cli, pets, *flags)["command"] == summary["command"]
        assert server.bill == bill
        assert cli(*shlex.split(summary["command"])[1:]).code == 0
    assert summary["choice"]["options"]["shots"] == 3
    seen = {row.get("shots"): row["items"] for row in summary["candidates"]}
    assert seen[0] == seen[None] == 50 < seen[3] == summary["choosing_items"]
    assert summary["low"] < summary["accuracy"] == 1
    assert [row["label"] for row in read_rows("labels.csv")] == pets.expected
    assert (len(examples(server.calls[-1])), "Don't `guess`." in server.calls[-1].text) == (9, True)
    shown = {pic.key for call in server.calls[:-1] for pic, _ in examples(call)}
    assert not shown & {pic.key for call in server.calls[:-1] for _, pic in queries(call)}
    assert "Cost against accuracy" in Path("report/report.html").read_text()
    assert len(read_rows("report/candidates.csv")) == 5


@pytest.mark.parametrize(("target", "shots"), [(0.4, None), (0.7, 1), (0.95, 3)])
def test_a_target_takes_the_cheapest_that_is_shown_to_meet_it(pets, cli, target, shots):
    with pets.served("openai", learner(pets)):
        summary = tune(cli, pets, "images", "--shots=0,1,3", "--target", target)
        assert cli(*shlex.split(summary["command"])[1:]).code == 0
    assert summary["choice"]["met_target"]
    assert summary["choice"]["options"].get("shots") == shots


def test_the_stated_accuracy_is_not_inflated_by_choosing_among_equals(collection, cli):
    pets, chose_by, stated = collection(shots=28, edge=8), [], []
    with pets.served("compatible", simulated(pets, lambda *_: 0.6)):
        for trial in range(8):
            pets.flags[1] = f"compatible:equal-{trial}"
            summary = tune(cli, pets, "--no-local", "--shots=1,2,3,4,5,6", "--target=0.7")
            rows = {row["name"]: row for row in summary["candidates"]}
            chose_by.append(rows[summary["choice"]["name"]]["score"])
            stated.append(summary["accuracy"])
    assert mean(chose_by) > 0.68
    assert mean(stated) == pytest.approx(0.6, abs=0.07)


def test_a_budget_ends_the_race_with_enough_left_to_score_the_choice(pets, cli):
    with pets.served("openai") as server:
        flags = ["--no-local", "--shots=1,2,3,4,5"]
        most = tune(cli, pets, *flags, "--dry-run")["cost_usd"]
        assert not server.calls
        assert "higher --budget" in tune(cli, pets, *flags, "--budget", most / 100)["stopped"]
        summary = tune(cli, pets, *flags, "--budget", 0.9 * most)
        assert server.bill <= 0.9 * most
        assert not tune(cli, pets, *flags)["stopped_at_budget"]
    assert summary["stopped_at_budget"]
    assert (summary["stopped"], summary["accuracy"]) == (None, 1)
    assert server.bill == pytest.approx(most, rel=0.3)


def test_a_missed_target_is_said_plainly(pets, cli):
    out = cli("tune", "-e", "examples", "--target", 0.99).out
    assert "not shown to meet the target of 99.0%" in out
    assert out.endswith("manyshot label IMAGES --examples examples --model local\n")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "Give --examples"),
        (["-e", "examples"], "Too few examples"),
        (["-e", "examples", "--target", 95], "such as 0.95"),
        (["--probe", "--batch-size", "5,10"], "takes one --batch-size"),
    ],
)
def test_what_cannot_be_tuned_gets_one_sentence(collection, cli, flags, cause):
    collection()
    finished = cli("tune", *flags)
    assert (finished.code, cause in finished.err) == (2, True)


def test_nothing_is_chosen_because_its_rivals_could_not_run(blurry, cli, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    pets, flags = blurry(3, shots=40), ["--shots=1", "-o", "report"]
    with pets.served("openai") as server:
        stopped = {"higher --budget": tune(cli, pets, *flags, "--budget", 0.0001)}
        with monkeypatch.context() as patch:
            patch.setattr(server, "key", "another")
            stopped["401"] = tune(cli, pets, *flags)
            patch.setattr("manyshot.labelers.prompted.plan.connect", interrupt)
            stopped["Interrupted"] = tune(cli, pets, *flags)
        resumed = tune(cli, pets, *flags)
    for cause, summary in stopped.items():
        assert cause in summary["stopped"]
        assert (summary["choice"], "command" in summary) == (None, False)
    assert resumed["choice"]["options"]["shots"] == 1
    assert "Batches of 50 are untested: the largest had 29." in resumed["finding"]


def test_a_clean_sheet_does_not_prove_a_macro_f1(collection, cli):
    pets = collection(shots=20, edge=8)
    with pets.served():
        summary = tune(cli, pets, "--no-local", "--shots=1", "--multi-label", "--target=0.99")
    assert summary["low"] < 0.9 < summary["macro_f1"] == 1
    assert "not shown to meet the target" in summary["finding"]


def test_the_local_labeler_alone_takes_every_test_since_it_is_free(pets, cli):
    summary = cli("tune", "-e", "examples", "--json").json
    assert summary["candidates"][0]["items"] == summary["choosing_items"]
    assert "the only setting scored" in summary["finding"]


def test_a_collage_is_one_more_candidate(pets, cli):
    flags = ["--model=gemini:gemini-3.8-flash", "--no-local", "--shots=1", "--dry-run", "--json"]
    rows = cli("tune", "-e", "examples", *flags).json["candidates"]
    assert [row.get("collage") for row in rows] == ["2x2", None, None]


def test_a_collage_wins_where_images_are_billed_by_number(collection, cli):
    pets = collection(shots=20)
    with pets.served("gemini", CollageReader(pets.labels)):
        command = cli("tune", "images", "-e", "examples", "--no-local", "--json", *pets.flags).json[
            "command"
        ]
        assert "--collage" in command
        assert cli(*shlex.split(command)[1:]).code == 0
    assert [row["label"] for row in read_rows("labels.csv")] == pets.expected


@pytest.mark.parametrize(
    ("tests", "wrong", "group", "winner", "is_undecided"),
    [
        (48, 3, 1, "dear", True),
        (400, 4, 1, "cheap", False),
        (400, 10, 10, "dear", True),
        (400, 60, 1, "dear", False),
        (48, 0, 1, "cheap", False),
    ],
)
def test_a_cheaper_setting_must_be_shown_to_be_nearly_as_good(
    tests, wrong, group, winner, is_undecided
):
    choice = choice_between(tests, wrong, group)
    assert (choice.winner.name, "cheap" in choice.undecided) == (winner, is_undecided)


@pytest.mark.parametrize(
    ("tests", "wrong", "target", "winner", "met_target", "is_undecided"),
    [
        (400, 40, 0.85, "cheap", True, False),
        (40, 4, 0.85, "dear", True, True),  # It scores 90%, which may be luck.
        (400, 8, 0.99, "dear", True, True),  # It is within the margin, but misses the target.
        (400, 40, 0.99, "dear", True, False),
        (48, 0, 0.99, "cheap", False, False),
    ],
)
def test_a_target_must_be_shown_to_be_met(tests, wrong, target, winner, met_target, is_undecided):
    choice = choice_between(tests, wrong, target=target)
    assert (choice.winner.name, choice.met_target) == (winner, met_target)
    assert ("cheap" in choice.undecided) == is_undecided


def test_a_cheap_setting_that_is_clearly_behind_stays_while_it_is_within_the_margin(pets, cli):
    with pets.served("openai", simulated(pets, lambda _, shots: 0.75 if shots == 1 else 1)):
        summary = tune(cli, pets, "--no-local", "--shots=1,3", "--margin=0.45")
    assert summary["choice"]["options"]["shots"] == 1


def choice_between(tests, wrong, group=1, target=None):
    """A dear setting that is always right, and a cheap one that gets `wrong` images wrong."""
    truth = [
        Example(Item(Path(f"{n}.png"), columns={"group": str(n // group)}), ("a",))
        for n in range(tests)
    ]
    hit, miss = (Prediction(Status.OK, (name,)) for name in "ab")
    cheap = Candidate("cheap", None, Forecast(dollars=1), [miss] * wrong + [hit] * (tests - wrong))
    dear = Candidate("dear", None, Forecast(dollars=2), [hit] * tests)
    race = Race(None, Task(("a", "b")), truth, [dear, cheap], 1000, target, margin=0.05)
    return race.choose_among_running()
