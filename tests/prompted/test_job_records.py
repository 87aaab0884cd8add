"""A paid job's record, and the open batch jobs that every paid run sees."""

import re

import pytest

import manyshot
from manyshot import InputError
from manyshot.inputs.sampling import balanced_rounds
from manyshot.labelers.prompted.sending.deferred import DeferredRun
from tests.loopback import examples, queries
from tests.prompted.test_batch_api import BATCH, interrupt, submit_and_stop
from tests.prompted.test_limits import FLAT, needs_the_instruction
from tests.support import PRICE, asked

SIZING = "manyshot.labelers.prompted.planning.sizing"
READING_VERSION = "manyshot.labelers.prompted.styles.template._READING_VERSION"


@pytest.mark.parametrize(
    "change",
    [
        {"instruction": "Mind the ears."},
        {"model": "openai:gpt-6-sol"},
        {"shots": 1},
        {"seed": 1, "batch_api": False, "output": "other.csv"},
    ],
    ids=str,
)
def test_a_changed_job_stops_once_before_paying_beside_an_open_one(pets, monkeypatch, change):
    with pets.served("openai") as server:
        submit_and_stop(pets, monkeypatch)
        (first,), uploads = server.jobs, server.uploads
        with pytest.raises(InputError, match=f"{first} .*9 examples.* 12 of these images"):
            pets.label(**BATCH | change)
        assert (list(server.jobs), server.uploads, server.calls) == ([first], uploads, [])
        assert pets.is_right(pets.label(**BATCH | change))
        jobs = len(server.jobs)
        assert pets.is_right(pets.label(**BATCH))
        assert (len(server.jobs), server.files) == (jobs, {})


def test_an_open_job_on_other_images_is_named_and_stops_nothing(pets, monkeypatch, caplog):
    pets.add(other := pets.root / "more" / "0.png", "cat")
    with pets.served("openai") as server:
        submit_and_stop(pets, monkeypatch)
        for is_dry in (True, False):
            caplog.clear()
            result = manyshot.label([other], "examples", seed=1, dry_run=is_dry, **pets.model)
            assert caplog.text.count(f"batch job {next(iter(server.jobs))} ") == 1
    assert list(result.table.label) == ["cat"]


def test_an_open_job_is_collected_after_the_wording_has_changed(pets, monkeypatch):
    with pets.served("openai") as server:
        submit_and_stop(pets, monkeypatch, instruction="Mind the ears.")
        monkeypatch.setattr(READING_VERSION, -1)
        assert pets.is_right(pets.label(**BATCH, instruction="Mind the ears."))
        assert (len(server.jobs), server.files) == (1, {})


def test_folds_that_each_have_an_open_job_do_not_stop_each_other(collection, cli, monkeypatch):
    pets = collection(shots=30, edge=8)
    with pets.served("openai") as server:
        command = ["eval", "-e", "examples", "--batch-api", "--calibrate", *pets.flags]
        with monkeypatch.context() as patch:
            patch.setattr(DeferredRun, "_collect_all", interrupt)
            cli(*command)
        jobs, finished = len(server.jobs), cli(*command)
    assert (finished.code, "is open" in finished.err, "still open" in finished.err) == (0, 0, 0)
    assert len(server.jobs) == jobs > 1


def test_answers_stand_after_the_wording_has_changed(pets, monkeypatch):
    with pets.served():
        pets.label()
        monkeypatch.setattr(READING_VERSION, -1)
        assert pets.label().summary["reused"] == 12


def test_a_resumed_job_shows_its_examples_whatever_the_method_would_choose(pets, monkeypatch):
    with pets.served() as server:
        pets.label()
        pets.add(pets.images / "12.png", "cat")
        monkeypatch.setattr(f"{SIZING}.balanced_rounds", lambda *a: balanced_rounds(*a)[::-1])
        pets.label()
    first, second = ([pic.key for pic, _ in examples(call)] for call in asked(server))
    assert first == second


def test_a_resumed_job_holds_out_the_same_images(collection, monkeypatch):
    pets = collection(shots=30, edge=8)
    with pets.served() as server:
        pets.label(calibrate=True)
        paid = len(server.calls)
        monkeypatch.setattr("manyshot.labelers.calibrated._FEWEST_TO_HOLD_OUT", 40)
        pets.label(calibrate=True)
    assert len(server.calls) == paid


def add_a_batch(pets):
    for number in range(12, 18):
        pets.add(pets.images / f"{number}.png", pets.classes[number % 3])


def test_a_resumed_job_does_not_pay_again_for_the_test_for_a_cut(pets):
    with pets.served("ollama", num_ctx=10**6, **FLAT) as server:
        pets.label(batch_size=4, spot_checks=False)
        paid = len(server.calls)
        add_a_batch(pets)
        pets.label(batch_size=4, spot_checks=False)
    assert sorted(len(queries(call)) for call in server.calls[paid:]) == [2, 4]


def test_a_server_restarted_with_one_token_less_is_tested_again(collection, caplog):
    pets, options = collection(shots=10), {"batch_size": 4, "spot_checks": False}
    with pets.served("ollama", needs_the_instruction(pets), num_ctx=10**6, **FLAT) as server:
        pets.label(**options)
        server.num_ctx = max(c.prompt_tokens for c in server.calls if c.cap > 32) - 1
        add_a_batch(pets)
        table = pets.label(**options).table
    assert "cut the rest" in caplog.text
    assert list(table.label) == [pets.classes[number % 3] for number in range(18)]


def cut_tests(calls):
    return sum("Read everything below with care" in call.text for call in calls)


def test_other_jobs_share_the_test_for_a_cut_until_it_is_old(collection, monkeypatch):
    pets, options = collection(shots=10), {"batch_size": 4, "spot_checks": False}
    with pets.served("ollama", num_ctx=10**6, **FLAT) as server:
        pets.label(shots=8, **options)
        paid = len(server.calls)
        assert pets.is_right(pets.label(shots=8, seed=1, **options))
        assert pets.is_right(pets.label(shots=5, **options))
        assert (len(server.calls), cut_tests(server.calls)) == (paid + 6, 1)
        pets.label(shots=9, **options)
        assert cut_tests(server.calls) == 2
        monkeypatch.setattr("manyshot.labelers.prompted.sending.cuts._SECONDS_TO_TRUST_A_TEST", 0)
        pets.label(shots=4, **options)
        assert cut_tests(server.calls) == 3


def test_a_test_for_a_cut_vouches_for_no_other_model_or_server(collection):
    pets, options = collection(shots=10), {"batch_size": 4, "spot_checks": False}
    with pets.served("ollama", num_ctx=10**6, **FLAT) as server:
        pets.label(**options)
        pets.label(model="compatible:another", **options)
        with pets.served("ollama", num_ctx=10**6, **FLAT) as other:
            pets.label(seed=1, **options)
    assert (cut_tests(server.calls), cut_tests(other.calls)) == (2, 1)


def test_a_dry_run_prices_the_test_for_a_cut_and_a_budget_covers_it(collection):
    pets = collection(shots=30)
    options = {"batch_size": 4, "spot_checks": False, "output": "out.csv"}
    with pets.served("ollama", num_ctx=10**6) as server:

        def label(budget, price):
            result = pets.label(budget=budget, price=price, **options)
            assert server.bill <= budget
            return result

        raise_the_budget_until_done(label)
        notes = " ".join(pets.label(dry_run=True, seed=1, price=PRICE, **options).summary["notes"])
    (test,) = (call for call in server.calls if cut_tests([call]))
    said = float(re.search(r"testing that adds about \$([\d.]+\d)", notes)[1])
    assert said == pytest.approx(test.prompt_tokens * 2e-6, rel=0.1)


@pytest.mark.parametrize("change", [{"seed": 1}, {"shots": 29}], ids=str)
def test_a_server_with_less_room_than_in_another_job_is_caught(collection, caplog, change):
    pets, options = collection(shots=30, edge=8), {"batch_size": 4, "spot_checks": False}
    with pets.served("ollama", needs_the_instruction(pets), num_ctx=10**6, **FLAT) as server:
        pets.label(**options)
        size = max(call.prompt_tokens for call in server.calls if call.cap > 32)
        server.num_ctx = size - 1 if "seed" in change else int(size * 0.95)
        assert pets.is_right(pets.label(**options | change))
    assert "cut the rest" in caplog.text


def raise_the_budget_until_done(label):
    """Each stop says what the next request needs."""
    budget, stops = 0.0001, 0
    while stopped := (result := label(budget=budget, price=PRICE)).summary["stopped"]:
        budget, stops = float(re.search(r"need \$([\d.]+)", stopped)[1]) + 0.0001, stops + 1
    return result, stops


def test_a_reply_that_the_budget_left_untested_for_a_cut_is_not_paid_for_again(pets):
    with pets.served("ollama", num_ctx=10**6, **FLAT) as server:
        result, stops = raise_the_budget_until_done(pets.label)
    assert (pets.is_right(result), stops > 1) == (True, True)
    assert len([call for call in asked(server) if call.cap > 32]) == 1


def test_a_reply_that_the_budget_left_without_spot_checks_is_not_paid_for_again(collection):
    pets = collection(tests=60, edge=8)

    def label(**options):
        named = {"classes": pets.classes, "batch_size": 20, "concurrency": 1}
        return manyshot.label("images", progress=False, **named, **pets.model, **options)

    with pets.served("openai") as server:
        result, stops = raise_the_budget_until_done(label)
    assert (pets.is_right(result), stops > 1) == (True, True)
    first, *others = ({pic.key for _, pic in queries(call)} for call in server.calls)
    assert not any(first <= other for other in others)
