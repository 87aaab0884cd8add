"""The two labelers together: combining, teaching, stopping, and what is kept."""

import json
import random
import re
import shutil
from itertools import count
from statistics import fmean
from unittest.mock import Mock

import pytest

import manyshot
from manyshot.core.errors import BudgetReached
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.labelers.team.combining import HeldOutImage
from manyshot.labelers.team.testing import EARLY_LOOKS, Verdict
from tests.collage.support import cells_of, collages_of
from tests.loopback import PixelReader, examples, queries, write_reply
from tests.review.test_server import Page
from tests.support import PRICE, asked, read_rows, times_asked
from tests.trust.calibration import calibration_error
from tests.trust.test_cascade import alone, errors, escalate


def fallible(pets, accuracy):
    """It is surer where it is right, and knows the examples in its prompt."""

    def answer(key, shown):
        luck, name = random.Random(key), pets.labels[key]
        if luck.random() < accuracy or key in shown:
            return name, luck.choice([60, 90, 90])
        return luck.choice([n for n in pets.classes if n != name]), luck.choice([60, 60, 90])

    def reader(call):
        shown = {pic.key for pic, _ in examples(call)}
        return write_reply(call, [(n, *answer(pic.key, shown)) for n, pic in queries(call)])

    return reader


@pytest.mark.parametrize("multi_label", [False, True])
def test_two_fallible_labelers_do_better_than_either(blurry, multi_label):
    pets = blurry(2.5, shots=70, tests=450)
    local = manyshot.label(pets.images, pets.examples, multi_label=multi_label).table
    with pets.served(reader=fallible(pets, 0.8)):
        prompted = pets.label(shots=1, multi_label=multi_label).table
        both = escalate(pets, shots=1, escalate_share=1, multi_label=multi_label).table
    assert errors(pets, both) < 0.9 * min(errors(pets, local), errors(pets, prompted))
    assert both.calibrated.all()
    assert calibration_error(both.confidence.values, (both.label == pets.expected).values) < 0.1


def test_disputed_rows_name_the_other_answer_and_come_first_in_review(blurry, cli):
    pets = blurry(2.5, shots=70, tests=90)
    with pets.served(reader=fallible(pets, 0.8)):
        summary = escalate(pets, shots=1, escalate_share=1, output="labels.csv").summary
    rows = read_rows("labels.csv")
    disputed = [number for number, row in enumerate(rows) if row["disputed"]]
    assert len(disputed) == summary["disputed"] > 0
    assert all(rows[n]["disputed"] in {*pets.classes} - {rows[n]["label"]} for n in disputed)
    cards = Page().ask("page", show="open", name=None, order="least_sure", offset=0)["cards"]
    assert sorted(card["number"] for card in cards[: len(disputed)]) == disputed


@pytest.fixture
def pupils(blurry):
    """With so few examples, the local labeler has much to learn."""
    pets = blurry(2, shots=3, tests=750)
    held = [(pets.images / f"{n}.png", pets.expected[n]) for n in range(600, 750)]
    for number, (path, name) in enumerate(held):
        held[number] = shutil.move(path, pets.root / path.name), name
    del pets.expected[600:], pets.keys[600:]
    return pets, {"held_out": held, "self_train": False, "escalate_share": 0.2}


def test_the_answers_also_mend_rows_that_were_never_sent(pupils):
    pets, options = pupils
    local = manyshot.label(pets.images, pets.examples, self_train=False).table
    with pets.served() as server:
        result = escalate(pets, **options)
    unsent = (result.table.source == "local").to_numpy()
    before, after = ((t.label != pets.expected)[unsent].sum() for t in (local, result.table))
    assert after < before / 2
    assert (result.summary["rounds"], result.summary["escalated"]) == (5, 120)
    assert len({tuple(pic.key for pic, _ in examples(call)) for call in asked(server)}) == 1
    assert not result.table.calibrated.any()  # Nine examples are too few, and answers never count.


def test_a_stopped_or_changed_job_pays_for_nothing_twice(pupils):
    pets, options = pupils
    options |= {"price": PRICE, "concurrency": 1, "output": "labels.csv"}
    with pets.served("openai"):
        whole = escalate(pets, **options | {"store": "another", "output": None})
    with pets.served("openai") as server:
        runs = (
            escalate(pets, budget=whole.summary["cost_usd"] * n / 3, **options) for n in count(2)
        )
        stopped = next(run for run in runs if run.summary["escalated"])
        resumed = escalate(pets, **options)
        assert escalate(pets, dry_run=True, **options).summary["requests"] == 0
        for number in range(600, 612):
            pets.add(pets.images / f"{number}.png", "cat")
        more = escalate(pets, **options)
    assert 0 < stopped.summary["escalated"] < resumed.summary["escalated"]
    assert list(resumed.table.label) == list(whole.table.label)
    assert 120 <= sum(times_asked(server, key) for key in pets.keys) <= more.summary["escalated"]
    assert more.summary["requests"] <= 1


@pytest.mark.parametrize("provider", ["anthropic", "gemini"])
def test_the_examples_stay_cached_from_round_to_round(blurry, provider):
    pets = blurry(2.5, shots=140, tests=400)
    with pets.served(provider) as server:
        summary = escalate(pets, shots=100, batch_size=50, price=PRICE).summary
    assert summary["rounds"] == 5
    assert all(call.usage.cached for call in asked(server)[1:])
    assert summary["cache_write_tokens"] < 1.5 * asked(server)[-1].usage.cached
    assert summary["cost_usd"] == pytest.approx(server.bill, rel=0.02)


def test_it_stops_where_the_rest_are_sure(blurry):
    pets = blurry(1.5, shots=100, tests=300)
    with pets.served():
        result = escalate(pets, shots=1, escalate_share=0.9)
    assert result.summary["stopped_at_little_gain"]
    assert 0 < result.summary["escalated"] < 200
    assert errors(pets, result.table) <= 3 < errors(pets, alone(pets))


def test_a_model_that_knows_nothing_is_seldom_paid_for_the_images(blurry):
    pets, passed = blurry(2.2, shots=40, tests=20), 0
    for seed in range(10):
        guesses = {key: random.Random(f"{key}{seed}").choice(pets.classes) for key in pets.labels}
        with pets.served(reader=PixelReader(guesses)):
            options = {"escalate_to": f"compatible:{seed}", "spot_checks": False}
            passed += escalate(pets, **options).summary["escalation"] == "better"
    assert passed <= 1


def test_what_was_taught_can_be_saved_at_no_further_cost(pupils, cli):
    pets, options = pupils
    with pets.served() as server:
        escalate(pets, **options)
        paid, second = len(server.calls), {"escalate_to": pets.model["model"]}
        second["base_url"] = pets.model["base_url"]
        manyshot.fit(
            pets.examples, images=pets.images, output="taught.manyshot", **options | second
        )
        assert len(server.calls) == paid
    taught, plain = manyshot.load("taught.manyshot"), manyshot.fit(pets.examples)
    wrong = [errors(pets, labeler.label(pets.images).table) for labeler in (taught, plain)]
    assert wrong[0] < wrong[1] / 2
    assert "give both" in cli("fit", "images", "-e", "examples", "-o", "a.manyshot").err


def test_batch_jobs_take_one_round(blurry):
    pets = blurry(1.5, shots=100, tests=300)
    with pets.served("anthropic"):
        assert escalate(pets, shots=1, escalate_share=0.9, batch_api=True).summary["rounds"] == 1


def test_a_clear_test_stops_early_and_a_rerun_stops_there_too(blurry, monkeypatch):
    pets = blurry(2.5, shots=70, tests=60)
    with pets.served() as server:
        first = escalate(pets, shots=1, escalate_share=1, spot_checks=False).summary
        assert sum(len(queries(call)) for call in asked(server)) == first["checks"] + 60
        monkeypatch.setattr("manyshot.labelers.team.team.EARLY_LOOKS", ())
        again = escalate(pets, shots=1, escalate_share=1, spot_checks=False).summary
        planned = escalate(pets, shots=1, escalate_share=1, dry_run=True).summary
        reworded = escalate(pets, shots=1, escalate_share=1, instruction="Mind the ears.").summary
    assert reworded["checks"] == 100
    assert (planned["checks"], planned["requests"]) == (first["checks"], 0)
    assert (first["escalation"], first["checks"] in EARLY_LOOKS) == ("better", True)
    assert (again["checks"], again["requests"]) == (first["checks"], 0)


def verdicts(accuracy, seed):
    """At each look, where the first model is 60% right and knows it."""
    luck, task = random.Random(seed), Task(("a", "b", "c"))

    def guess(truth, rate):
        return truth if luck.random() < rate else luck.choice([c for c in "abc" if c != truth])

    images, answers = [], []
    for number in range(100):
        said = guess(truth := luck.choice("abc"), 0.6)
        scores = {name: 0.6 if name == said else 0.2 for name in "abc"}
        example = Example(Mock(key=str(number), scene=number, group=None), (truth,))
        images.append(HeldOutImage(example, Prediction(Status.OK, (said,), 0.6, scores=scores)))
        answers.append(Prediction(Status.OK, (guess(truth, accuracy),), 0.8))
    spare = [image.example for image in images]
    looks = (dict(zip(spare, answers[:count], strict=False)) for count in (*EARLY_LOOKS, 100))
    return (Verdict(task, images, some, spare) for some in looks)


@pytest.mark.parametrize(("accuracy", "helps", "most_asked"), [(1 / 3, False, 90), (0.9, True, 45)])
def test_looking_three_times_seldom_gives_the_wrong_verdict(accuracy, helps, most_asked):
    ends = [
        next(one for one in verdicts(accuracy, seed) if len(one.pairs) == 100 or one.is_clear)
        for seed in range(60)
    ]
    assert sum(end.helps != helps for end in ends) <= 1
    assert fmean(len(end.pairs) for end in ends) < most_asked


def test_a_good_model_passes_though_nine_held_out_images_in_ten_are_of_one_class():
    task, truth = Task(("sound", "flawed")), ["flawed"] * 8 + ["sound"] * 92
    said = ["sound"] * 2 + ["flawed"] * 12 + ["sound"] * 86
    unsure = Prediction(Status.OK, ("flawed",), 0.55, scores={"flawed": 0.55, "sound": 0.45})
    spare = [Example(Mock(key=str(n), scene=n, group=None), (c,)) for n, c in enumerate(truth)]
    answers = {e: Prediction(Status.OK, (c,), 0.9) for e, c in zip(spare, said, strict=True)}
    assert Verdict(task, [HeldOutImage(e, unsure) for e in spare], answers, spare).helps


class Collages:
    """Reads 5x5 collages of tiny images, in which it takes a share of some classes for cats."""

    def __init__(self, pets, **missed):
        self._singles, self._labels, self._missed = PixelReader(pets.labels), pets.labels, missed

    def __call__(self, call):
        if not (collages := collages_of(call, edge=8)):
            return self._singles(call)
        shown = {key for pic, _ in examples(call) for key in cells_of(pic.image, edge=8)}

        def answer(key):
            is_missed = random.Random(key).random() < self._missed.get(self._labels[key], 0)
            is_missed &= key not in shown
            return f"{'cat' if is_missed else self._labels[key]}|90"

        cells = (dict(enumerate(map(answer, keys))) for keys in collages)
        return json.dumps({f"collage_{number}": said for number, said in enumerate(cells, 1)})


@pytest.fixture
def few_foxes(blurry):
    pets = blurry(2.8, shots=40, tests=240)
    for number in range(32, 240, 3):
        (pets.images / f"{number}.png").unlink()
    pets.expected = [name for n, name in enumerate(pets.expected) if n < 32 or name != "fox"]
    return pets, {"shots": 6, "escalate_share": 0.8, "price": PRICE}


def in_collages(pets, server):
    """How many of the collection's images were asked about in one."""
    return len({*pets.keys} & {k for c in server.calls for keys in collages_of(c, 8) for k in keys})


def test_collages_that_lose_nothing_are_used_for_far_less(few_foxes):
    pets, options = few_foxes
    with pets.served("gemini", Collages(pets)) as server:
        singly = escalate(pets, batch_size=50, store="another", **options)
        assert not in_collages(pets, server)
        planned = escalate(pets, dry_run=True, **options).summary
        result, before = escalate(pets, **options), singly.summary["cost_usd"]
        assert in_collages(pets, server) == result.summary["escalated"] > 0
        assert escalate(pets, **options).table.equals(result.table)
    cost = result.summary["cost_usd"]
    assert cost == pytest.approx(server.bill - before, rel=0.02)
    assert cost < before / 3 < planned["cost_usd"] / 3
    assert float(re.search(r"expect \$([\d.]+)", planned["notes"][-1])[1]) == pytest.approx(
        cost, rel=0.5
    )
    assert errors(pets, result.table) <= errors(pets, singly.table) + 2


@pytest.mark.parametrize(("missed", "pictures"), [({"fox": 0.5}, 3), ({"fox": 1, "dog": 1}, 18)])
def test_collages_that_lose_a_rare_class_are_not_used(few_foxes, missed, pictures):
    """Where they are of no help at all, the examples are not packed either."""
    pets, options = few_foxes
    with pets.served("gemini", Collages(pets, **missed)) as server:
        result = escalate(pets, **options)
        assert escalate(pets, **options).summary["requests"] == 0
    assert (result.summary["escalation"], in_collages(pets, server)) == ("better", 0)
    assert len(examples(server.calls[-1])) == pictures
    assert (result.table.label[[name == "fox" for name in pets.expected]] == "fox").mean() >= 0.9


def test_a_job_that_began_with_single_images_keeps_to_them(few_foxes):
    pets, options = few_foxes
    with pets.served("gemini", Collages(pets)):
        escalate(pets, batch_size=50, **options)
        assert escalate(pets, **options).summary["requests"] == 0


def test_a_job_stopped_after_its_collages_does_not_ask_in_them_again(few_foxes, monkeypatch):
    pets, options = few_foxes
    with pets.served("gemini", Collages(pets, fox=0.5)) as server:
        with monkeypatch.context() as patch:
            patch.setattr(Verdict, "has_lost", Mock(side_effect=BudgetReached("Spent.")))
            assert escalate(pets, **options).summary["escalation"] == "unfinished"
        paid = len(server.calls)
        assert escalate(pets, **options).summary["escalated"]
    assert not any(collages_of(call, 8) for call in server.calls[paid:])
