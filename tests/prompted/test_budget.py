import random

import pytest

from manyshot import InputError
from manyshot.store import Store
from tests.loopback import random_faults, scripted
from tests.support import MODELS, PRICE, read_rows

FAULTS = ("rate_limit", "server_error", "drop", "incomplete", "cut_off", "prose", "empty_reasoning")


@pytest.mark.parametrize("provider", MODELS)
@pytest.mark.parametrize("seed", range(3))
def test_the_bill_never_passes_the_budget_over_any_number_of_invocations(
    collection, provider, seed
):
    pets = collection(shots=6, tests=150, edge=224)
    budget = random.Random(seed).uniform(0.04, 0.06) * (
        2 if provider in ("gemini", "vertex") else 1
    )
    options = {"batch_size": 3, "concurrency": 8, "price": PRICE, "output": "labels.csv"}
    faults = random_faults(1 / 3, FAULTS, seed)
    with pets.served(provider, faults=faults, retry_after=0.001) as server:
        for _ in range(3):
            summary = pets.label(budget=budget, **options).summary
            assert 0 < server.bill <= summary["budget_used_usd"] + 1e-6 <= budget
    assert summary["statuses"]["pending"]


def test_reaching_the_cap_writes_what_there_is_and_a_higher_one_goes_on(collection, cli):
    pets = collection(tests=90, edge=224)
    with pets.served("openai") as server:
        command = [
            "label",
            "images",
            "-e",
            "examples",
            "--batch-size=5",
            "--price",
            PRICE,
            *pets.flags,
        ]
        stopped = cli(*command, "--budget=0.015")
        assert stopped.code == 4
        assert "higher --budget" in stopped.err
        assert {row["status"] for row in read_rows("labels.csv")} == {"ok", "pending"}
        assert cli(*command, "--budget=1").code == 0
    assert len(server.calls) == 18


def test_a_request_is_in_the_ledger_before_it_arrives_and_a_lost_one_stays_in_full(pets):
    def unsettled():
        with Store("store") as store, store.reading() as connection:
            return connection.execute(
                "SELECT total(dollars) FROM ledger WHERE NOT settled"
            ).fetchone()[0]

    held = []

    def drop_the_first(call):
        held.append(unsettled())
        return "drop" if len(held) == 1 else None

    with pets.served("openai", faults=drop_the_first) as server:
        summary = pets.label(budget=1, price=PRICE, store="store").summary
    assert held[0] > server.calls[0].cost
    assert summary["budget_used_usd"] == pytest.approx(held[0] + server.calls[1].cost)


def test_a_server_with_dear_images_is_measured_before_the_budget_is_risked(collection):
    pets = collection(shots=30)
    with pets.served(image_tokens=lambda *_: 2000) as server:
        summary = pets.label(budget=0.1, price=PRICE).summary
    assert summary["labelled"] == 0
    assert server.bill <= 0.1


def test_requests_that_share_an_underestimate_correct_it_once(collection, caplog):
    pets = collection(tests=30)
    options = {"batch_api": True, "batch_size": 1, "budget": 5, "price": PRICE}
    with pets.served("openai", image_tokens=lambda *_: 2000, faults=scripted("server_error")):
        assert pets.is_right(pets.label(**options))
    assert caplog.text.count("more than its worst case") == 1


def test_each_output_has_its_own_budget(pets):
    with pets.served("openai"):
        first = pets.label(budget=1, output="a.csv").summary
        second = pets.label(budget=1, output="b.csv", seed=1).summary
    assert first["budget_used_usd"] == pytest.approx(first["cost_usd"])
    assert second["budget_used_usd"] == pytest.approx(second["cost_usd"])


def test_a_budget_needs_a_price(pets):
    with pets.served() as server, pytest.raises(InputError, match="--budget needs a price"):
        pets.label(budget=1)
    assert not server.calls
