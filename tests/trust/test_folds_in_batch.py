"""Cross-validation through a batch API, where each job may take a day."""

import pytest

import manyshot
from tests.loopback import queries
from tests.support import PRICE, asked


def evaluate(pets, server, **options):
    """The summary, and how many jobs were open each time that one was first asked after."""
    open_jobs, poll = [], server.poll

    def counting(name):
        if server.job(name).state == "running":
            open_jobs.append(sum(job.state == "running" for job in server.jobs.values()))
        return poll(name)

    server.poll = counting
    settings = pets.model | {"batch_api": True, "price": PRICE, "progress": False} | options
    return manyshot.evaluate(examples=pets.examples, **settings).summary, open_jobs


@pytest.mark.parametrize("options", [{}, {"calibrate": True, "shots": 1}], ids=str)
def test_every_folds_job_starts_before_any_is_waited_for(collection, options):
    pets = collection(shots=20, tests=1, edge=8)
    with pets.served("openai") as server:
        summary, open_jobs = evaluate(pets, server, **{"shots": 2} | options)
    assert (summary["accuracy"], summary["calibrated"]) == (1, bool(options))
    assert open_jobs == [5, 4, 3, 2, 1]
    assert summary["cost_usd"] == pytest.approx(server.bill)


def test_a_cascades_folds_check_together_and_then_escalate_together(blurry):
    pets = blurry(2.2, shots=40, tests=1)
    with pets.served("openai") as server:
        second = {"model": "local", "escalate_to": pets.model["model"], "shots": 2}
        summary, open_jobs = evaluate(pets, server, **second)
    assert summary["escalation_by_fold"] == ["better"] * 5
    assert open_jobs == [5] * 6 + [4, 3, 2, 1]
    assert summary["cost_usd"] == pytest.approx(server.bill)


def test_folds_that_share_a_prompt_pay_for_each_image_once(collection):
    pets = collection(shots=5, tests=1)
    with pets.served("openai") as server:
        summary, _ = evaluate(pets, server, shots=0)
    assert not asked(server)
    assert sum(len(queries(call)) for call in server.calls) == 15
    assert (summary["accuracy"], summary["reused"]) == (1, 0)
