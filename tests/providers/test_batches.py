"""Batch jobs, on each provider that has them."""

import time

import pytest

from manyshot.providers.model import WITH_A_BATCH_API
from manyshot.providers.provider import BatchJobs, Fault, NeverRan, RequestFailed, Stop
from tests.loopback import scripted
from tests.providers.support import COLOURS, ask, labels, served, square


@pytest.fixture(params=WITH_A_BATCH_API)
def name(request):
    return request.param


def submit(jobs, tag, uploads=None, **options):
    lines = [jobs.line(f"{tag}-{each}", ask(each, **options), uploads or {}) for each in COLOURS]
    return jobs.submit(lines, tag)


def test_a_job_runs_on_uploads_and_leaves_nothing_behind(name):
    with served(name, polls_to_finish=None) as (provider, server):
        jobs = provider.batches
        uploads = {square(each).key: jobs.upload(square(each)) for each in ("red", "green")}
        job = submit(jobs, "one", uploads)
        assert jobs.results(job) is None
        server.finish_jobs()
        results = jobs.results(job)
        for _ in range(2):
            jobs.discard(job)
            for handle in uploads.values():
                jobs.delete_upload(handle)
        assert not server.files
    assert {key: labels(reply) for key, reply in results.items()} == {
        f"one-{colour}": [colour] for colour in COLOURS
    }
    assert sum(reply.usage.input_tokens for reply in results.values()) == sum(
        call.usage.prompt for call in server.calls
    )
    assert all(call.batch and not call.stored for call in server.calls)
    assert square("red").base64 not in str(server.calls[0].body)


def test_uploads_expire_by_themselves(name):
    now = [time.time()]
    with served(name, clock=lambda: now[0]) as (provider, server):
        provider.batches.upload(square("red"))
        submit(provider.batches, "one")
        now[0] += provider.batches.upload_seconds - 1
        assert server.files
        now[0] += 2
        assert not server.files


def test_each_request_has_its_own_outcome(name):
    with served(name, faults=scripted("bad_image", "server_error", "cut_off")) as (provider, _):
        results = provider.batches.results(submit(provider.batches, "one"))
    assert results["one-red"].fault is Fault.REJECTED
    assert results["one-green"].fault is Fault.TRANSIENT
    assert results["one-blue"].stop is Stop.CUT_OFF


def test_an_expired_job_returns_what_it_finished(name):
    with served(name, polls_to_finish=None) as (provider, server):
        job = submit(provider.batches, "one")
        server.expire_jobs(answered=1)
        results = provider.batches.results(job)
    never_ran = {key for key, outcome in results.items() if isinstance(outcome, NeverRan)}
    assert never_ran == ({BatchJobs.WHOLE_JOB} if name == "gemini" else {"one-green", "one-blue"})
    assert results.keys() - never_ran == (set() if name == "gemini" else {"one-red"})
    assert not any(results[key].maybe_billed for key in never_ran)


def test_only_listed_requests_of_a_cancelled_job_never_ran(name):
    with served(name, polls_to_finish=None) as (provider, server):
        job = submit(provider.batches, "one")
        server.end(server.jobs[job], "cancelled", answered=1)
        results = provider.batches.results(job)
    never_ran = {key for key, outcome in results.items() if isinstance(outcome, NeverRan)}
    assert never_ran == (set() if name == "gemini" else {"one-green", "one-blue"})


@pytest.mark.parametrize("instead", ["", '{"cut', "[" * 100_000, "7"], ids=len)
def test_a_lost_or_garbled_result_is_absent(name, instead):
    def spoil(lines):
        return [instead if "one-green" in line else line for line in lines]

    with served(name, edit_results=spoil) as (provider, _):
        results = provider.batches.results(submit(provider.batches, "one"))
    assert results.keys() == {"one-red", "one-blue"}


def test_empty_results_do_not_say_that_nothing_ran(name):
    with served(name, edit_results=lambda lines: []) as (provider, _):
        assert provider.batches.results(submit(provider.batches, "one")) == {}


def test_a_page_in_place_of_the_results_is_transient(name):
    with (
        served(name, edit_results=lambda lines: ["<html>Sign in</html>"]) as (provider, _),
        pytest.raises(RequestFailed, match="not in the form of its API"),
    ):
        provider.batches.results(submit(provider.batches, "one"))


def test_a_lost_job_is_found_by_its_tag(name):
    with served(name) as (provider, server):
        since = time.time()
        jobs = {tag: submit(provider.batches, tag) for tag in ("one", "two")}
        server.finish_jobs()
        assert {tag: provider.batches.find(tag, since) for tag in jobs} == jobs
        assert provider.batches.find("one") == jobs["one"]
        assert provider.batches.find("on", since) is None


def test_the_longest_id_comes_back_as_it_was(name):
    with served(name) as (provider, _):
        jobs = provider.batches
        job = jobs.submit([jobs.line("i" * 48, ask(), {})], "t" * 48)
        assert list(jobs.results(job)) == ["i" * 48]
        assert jobs.find("t" * 48) == job


def test_a_running_job_is_never_reported_as_missing(name):
    with served(name, polls_to_finish=None) as (provider, _):
        job = submit(provider.batches, "one")
        if name == "anthropic":
            with pytest.raises(RequestFailed, match="until it has ended"):
                provider.batches.find("one", time.time())
        else:
            assert provider.batches.find("one", time.time()) == job


@pytest.mark.parametrize("hours", [-2, 2])
def test_anthropic_does_not_wait_for_jobs_from_another_time(hours):
    with served("anthropic", polls_to_finish=None) as (provider, _):
        submit(provider.batches, "other")
        assert provider.batches.find("one", time.time() + hours * 3600) is None


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_batched_requests_can_share_the_cache(name):
    with served(name) as (provider, _):
        results = provider.batches.results(submit(provider.batches, "one", shots=2, cache=True))
    assert sum(reply.usage.cached_tokens > 0 for reply in results.values()) == 2


def test_a_job_that_fails_as_a_whole_logs_its_cause(caplog):
    with served("openai", max_batch_requests=2) as (provider, _):
        results = provider.batches.results(submit(provider.batches, "one"))
    assert {key: type(outcome) for key, outcome in results.items()} == {"*": NeverRan}
    assert "A batch holds 1 to 2 requests" in caplog.text


def test_a_wrong_key_is_fatal_on_upload(name):
    with served(name, key="another-key") as (provider, _), pytest.raises(RequestFailed) as raised:
        provider.batches.upload(square("red"))
    assert raised.value.fault is Fault.FATAL
