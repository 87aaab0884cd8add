"""The two labelers together: combining, teaching, stopping, and what is kept."""

import random
import shutil
from itertools import count

import pytest

import manyshot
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
        summary = escalate(pets, shots=100, price=PRICE).summary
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
