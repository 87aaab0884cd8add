import pytest

from manyshot import InputError, ModelError
from manyshot.labelers.prompted.sending.deferred import DeferredRun
from manyshot.providers.model import connect
from manyshot.providers.provider import Fault, RequestFailed
from tests.loopback import queries, scripted
from tests.support import PRICE, times_asked

pytestmark = pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])

BATCH = {"batch_api": True, "batch_size": 3, "price": PRICE}


def interrupt(*_):
    raise KeyboardInterrupt


def submit_and_stop(pets, monkeypatch, before="_collect_all", **options):
    with monkeypatch.context() as patch:
        patch.setattr(DeferredRun, before, interrupt)
        with pytest.raises(KeyboardInterrupt):
            pets.label(**BATCH | options)


def adjust_batches(monkeypatch, adjust):
    def connected(model):
        provider = connect(model)
        adjust(provider.batches)
        return provider

    monkeypatch.setattr("manyshot.labelers.prompted.plan.connect", connected)


def test_examples_are_uploaded_once_and_everything_is_cleaned_up(pets, provider):
    with pets.served(provider, polls_to_finish=2) as server:
        estimate = pets.label(**BATCH, dry_run=True).summary
        result = pets.label(**BATCH)
        assert not server.files
    assert pets.is_right(result)
    assert all(call.batch for call in server.calls)
    assert server.uploads == 9 + (provider != "anthropic")  # The others upload the job, too.
    assert result.summary["cost_usd"] == pytest.approx(server.bill)
    assert estimate["cost_usd"] == pytest.approx(server.bill, rel=0.1)


def test_a_stopped_run_is_collected_later_without_resubmitting(pets, provider, monkeypatch):
    with pets.served(provider, polls_to_finish=None) as server:
        submit_and_stop(pets, monkeypatch)
        uploads = server.uploads
        with pytest.raises(InputError, match="would pay twice"):
            pets.label()
        server.finish_jobs()
        assert pets.is_right(pets.label(**BATCH))
        assert not server.files
    assert (server.uploads, len(server.calls)) == (uploads, 4)


def test_a_crash_before_the_job_id_is_saved_does_not_pay_twice(pets, provider, monkeypatch):
    def crash_after_submitting(batches):
        submit = batches.submit
        batches.submit = lambda *arguments: interrupt(submit(*arguments))

    with pets.served(provider, polls_to_finish=None) as server:
        with monkeypatch.context() as patch:
            adjust_batches(patch, crash_after_submitting)
            with pytest.raises(KeyboardInterrupt):
                pets.label(**BATCH)
        server.finish_jobs()
        assert pets.is_right(pets.label(**BATCH))
    assert len(server.calls) == 4


def test_jobs_are_split_by_bytes(pets, provider, monkeypatch):
    adjust_batches(monkeypatch, lambda batches: setattr(batches, "max_bytes", 7000))
    with pets.served(provider, max_batch_bytes=7000, polls_to_finish=None) as server:
        submit_and_stop(pets, monkeypatch)
        assert len(server.jobs) > 1
        server.finish_jobs()
        assert pets.is_right(pets.label(**BATCH))


def test_only_failures_are_asked_again(pets, provider):
    with pets.served(provider, faults=scripted("server_error", "incomplete")) as server:
        assert pets.is_right(pets.label(**BATCH))
    assert sum(len(queries(call)) for call in server.calls) == 12 + 3 + 1


def test_what_an_expired_job_left_undone_is_submitted_again(pets, provider, monkeypatch):
    with pets.served(provider) as server:
        submit_and_stop(pets, monkeypatch)
        server.expire_jobs()
        assert pets.is_right(pets.label(**BATCH))
    assert [times_asked(server, key) for key in pets.keys] == [1] * 12


def test_a_job_that_is_gone_is_paid_for_again_only_on_request(pets, provider, monkeypatch):
    with pets.served(provider) as server:
        submit_and_stop(pets, monkeypatch)
        server.jobs.clear()
        with pytest.raises(ModelError, match="--retry-failed"):
            pets.label(**BATCH)
        assert pets.is_right(pets.label(**BATCH, retry_failed=True))


def test_a_job_whose_results_are_gone_can_be_given_up(pets, provider, monkeypatch):
    with pets.served(provider, polls_to_finish=None) as server:
        submit_and_stop(pets, monkeypatch)
        uploads = server.files
        server.finish_jobs()
        server.every_file = uploads
        server.polls_to_finish = 1
        assert pets.is_right(pets.label(**BATCH, retry_failed=True))


def limit_the_queue(server, most):
    end = server.end
    server.end = lambda job, *how: end(job, *(how if len(job.requests) <= most else ["expired"]))


def test_a_job_over_the_queue_limit_goes_in_parts_with_its_requests_whole(pets, provider):
    with pets.served(provider) as server:
        limit_the_queue(server, 1)
        assert pets.is_right(pets.label(**BATCH))
    assert [len(queries(call)) for call in server.calls] == [3] * 4


def test_a_provider_that_runs_no_job_stops_the_run(pets, provider):
    with pets.served(provider) as server:
        limit_the_queue(server, 0)
        with pytest.raises(ModelError, match="without --batch-api"):
            pets.label(**BATCH)
    assert not server.files


def test_a_job_that_cannot_be_deleted_does_not_block_its_answers(pets, provider, monkeypatch):
    def refuse(_):
        raise RequestFailed(Fault.REJECTED, "No.")

    adjust_batches(monkeypatch, lambda batches: setattr(batches, "discard", refuse))
    with pets.served(provider):
        assert pets.is_right(pets.label(**BATCH))


def test_stopping_while_a_job_is_put_together_uses_no_budget(pets, provider, monkeypatch):
    with pets.served(provider) as server:
        submit_and_stop(pets, monkeypatch, before="_submit", budget=1, output="labels.csv")
        summary = pets.label(**BATCH, budget=1, output="labels.csv").summary
    assert summary["budget_used_usd"] == pytest.approx(server.bill)


def test_the_budget_holds(collection, provider):
    pets = collection(tests=150, edge=224)
    budget = 0.05 if provider == "gemini" else 0.012
    with pets.served(provider) as server:
        summary = pets.label(**BATCH, budget=budget).summary
        assert not server.files
    assert 0 < server.bill <= budget
    assert summary["statuses"].keys() == {"ok", "pending"}


def test_other_providers_are_refused(pets, provider):
    with pets.served(), pytest.raises(InputError, match=provider):
        pets.label(**BATCH)
