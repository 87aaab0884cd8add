"""Cross-validation through a batch API, where each job may take a day."""

import pytest

import manyshot
from tests.loopback import queries
from tests.support import PRICE, asked


def evaluate(pets, server, **options):
    """The summary, and how many jobs were started in each spell between two waits."""
    events, poll, add_job = [], server.poll, server.add_job
    server.poll = lambda name: events.append(" ") or poll(name)
    server.add_job = lambda *job, **more: events.append("+") or add_job(*job, **more)
    settings = pets.model | {"batch_api": True, "price": PRICE, "progress": False} | options
    summary = manyshot.evaluate(examples=pets.examples, **settings).summary
    return summary, list(map(len, "".join(events).split()))


@pytest.mark.parametrize("options", [{}, {"calibrate": True, "shots": 1}], ids=str)
def test_every_folds_job_starts_before_any_is_waited_for(collection, options):
    pets = collection(shots=20, tests=1, edge=8)
    with pets.served("openai") as server:
        summary, spells = evaluate(pets, server, **{"shots": 2} | options)
    assert (summary["accuracy"], summary["calibrated"]) == (1, bool(options))
    assert len(spells) == 1
    assert spells[0] >= 4  # Two folds with one prompt may share a job.
    assert summary["cost_usd"] == pytest.approx(server.bill)


def test_a_cascades_folds_check_together_and_then_escalate_together(blurry):
    pets = blurry(2.2, shots=40, tests=1)
    with pets.served("openai") as server:
        second = {"model": "local", "escalate_to": pets.model["model"], "shots": 2}
        summary, spells = evaluate(pets, server, **second)
    assert summary["escalation_by_fold"] == ["better"] * 5
    assert len(spells) == 2
    assert min(spells) >= 4
    assert summary["cost_usd"] == pytest.approx(server.bill)


def test_folds_that_share_a_prompt_pay_for_each_image_once(collection):
    pets = collection(shots=5, tests=1)
    with pets.served("openai") as server:
        summary, _ = evaluate(pets, server, shots=0)
    assert not asked(server)
    assert sum(len(queries(call)) for call in server.calls) == 15
    assert (summary["accuracy"], summary["reused"]) == (1, 0)
