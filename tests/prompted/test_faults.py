import socket

import pytest

import manyshot
from manyshot import InputError, ModelError
from tests.loopback import (
    PixelReader,
    examples,
    pixel_key,
    queries,
    random_faults,
    scripted,
    serve,
    write_reply,
)
from tests.support import MODELS, SHARED, asked, needs_shared, read_rows, times_asked

COMMON_FAULTS = ("rate_limit", "server_error", "reordered", "incomplete", "cut_off", "prose")


def holding(key, fault):
    return lambda call: fault if any(pic.key == key for _, pic in queries(call)) else None


@needs_shared
def test_two_thousand_real_queries_all_end_right_with_a_third_of_replies_faulty():
    folder = SHARED / "data/eurosat"
    labels = {pixel_key(folder / r["image"]): r["label"] for r in read_rows(folder / "truth.csv")}
    labels |= {pixel_key(path): path.parent.name for path in folder.glob("examples/*/*")}
    faults = random_faults(1 / 3, COMMON_FAULTS)
    with serve("compatible", PixelReader(labels), faults=faults) as server:
        summary = manyshot.evaluate(
            folder / "truth.csv", folder / "examples", model="compatible:x", base_url=server.url
        ).summary
    assert (summary["statuses"], summary["accuracy"]) == ({"ok": 2000}, 1)
    assert {len(examples(call)) for call in asked(server)} == {1000}
    tests = {pixel_key(path) for path in (folder / "test").iterdir()}
    assert max(sum(pic.key in tests for _, pic in queries(call)) for call in asked(server)) == 50
    assert 40 < len(server.calls) < 80


@pytest.mark.parametrize("provider", MODELS)
@pytest.mark.parametrize("style", ["compact", "json", "paper"])
def test_faults_cost_retries_but_no_answers(collection, provider, style):
    pets = collection(tests=60)
    faults = random_faults(1 / 3, (*COMMON_FAULTS, "drop", "overloaded"), seed=len(style))
    with pets.served(provider, faults=faults, retry_after=0.001):
        assert pets.is_right(pets.label(style=style, batch_size=10, concurrency=1))


def test_only_what_is_missing_is_asked_again_and_stragglers_travel_together(pets):
    with pets.served("openai", faults=scripted("incomplete", "incomplete")) as server:
        assert pets.is_right(pets.label(batch_size=6, concurrency=1))
    assert [len(queries(call)) for call in server.calls] == [6, 6, 4]


def test_an_answer_that_stays_off_the_list_is_never_guessed_and_only_retried_on_request(pets):
    pets.labels[pets.keys[0]] = "wildcat"
    with pets.served() as server:
        result = pets.label()
        assert list(result.table.status) == ["unanswered"] + ["ok"] * 11
        assert "'wildcat' is not a class" in result.summary["failures"][0]["reason"]
        assert pets.label().summary["requests"] == 0
        pets.labels[pets.keys[0]] = "cat"
        assert pets.is_right(pets.label(retry_failed=True))
    assert [times_asked(server, key) for key in pets.keys[:2]] == [4, 1]


@pytest.mark.parametrize("most", [1, 4])
def test_batches_shrink_for_a_model_that_cannot_take_large_ones(collection, most):
    pets = collection(tests=100)
    with pets.served(faults=lambda call: "prose" if len(queries(call)) > most else None):
        assert pets.is_right(pets.label())


def test_a_model_that_only_writes_prose_costs_little_more_than_the_plan(collection):
    pets = collection(tests=200)
    with pets.served(faults=lambda call: "prose") as server:
        result = pets.label(batch_size=10, concurrency=1)
    assert result.summary["statuses"] == {"unanswered": 200}
    assert result.table.confidence.isna().all()
    assert len(server.calls) < 20 + 15


def test_a_reply_lost_to_reasoning_gets_more_room(pets):
    with pets.served(reasoning_tokens=1500):
        assert pets.is_right(pets.label())


@pytest.mark.parametrize("provider", MODELS)
@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("refusal", "refused"),
        ("blocked", "refused"),
        ("bad_image", "refused"),
        ("server_error", "unanswered"),
    ],
)
def test_the_image_that_spoils_a_batch_is_isolated(pets, provider, fault, status):
    with pets.served(provider, faults=holding(pets.keys[5], fault)):
        table = pets.label().table
    assert list(table.status) == ["ok"] * 5 + [status] + ["ok"] * 6


def test_a_refusal_of_everything_stops_early(collection):
    pets = collection(tests=200)
    with (
        pets.served("openai", faults=lambda call: "blocked") as server,
        pytest.raises(ModelError, match="the cause is the account, a setting or the server"),
    ):
        pets.label()
    assert len(server.calls) <= 6


@pytest.mark.parametrize("provider", MODELS)
def test_a_bad_key_stops_at_once(pets, provider):
    with pets.served(provider) as server:
        server.key = "another-key"
        with pytest.raises(ModelError, match=r"answered 40[013]"):
            pets.label(batch_size=1)
    assert len(server.calls) <= 1


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_an_exhausted_quota_stops_with_the_rest_pending(pets, provider):
    with pets.served(provider, faults=scripted(None, "quota")) as server:
        summary = pets.label(batch_size=4, concurrency=1).summary
    assert summary["statuses"] == {"ok": 4, "pending": 8}
    assert "answered" in summary["stopped"]
    assert len(server.calls) == 2


def test_retry_after_pauses_every_request(pets):
    faults = scripted(None, "rate_limit")
    with pets.served("openai", faults=faults, retry_after=0.5, delay=0.1) as server:
        assert pets.is_right(pets.label(batch_size=2, concurrency=2))
    limited = server.calls[1]
    assert min(call.started for call in server.calls[3:]) >= limited.started + 0.5


def test_concurrency_adapts_to_what_the_server_allows(collection):
    pets = collection(tests=40)
    with pets.served("openai", max_concurrent=2, delay=0.03, retry_after=0.01) as server:
        assert pets.is_right(pets.label(batch_size=1, concurrency=16))
    assert sum(call.status == 429 for call in server.calls) < 60


def test_a_server_that_keeps_failing_is_given_up(pets):
    with (
        pets.served("openai", faults=lambda call: "overloaded") as server,
        pytest.raises(ModelError, match="answered 503"),
    ):
        pets.label()
    assert len(server.calls) <= 16


def test_an_unreachable_server_is_named(pets):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        pets.model = {
            "model": "compatible:x",
            "base_url": f"http://127.0.0.1:{reserved.getsockname()[1]}",
        }
        with pytest.raises(ModelError, match=r"127\.0\.0\.1:\d+ cannot be reached"):
            pets.label()


def test_a_prompt_cut_silently_is_noticed_and_its_answers_are_not_kept(collection, caplog):
    pets = collection(shots=10)
    right, wrong = PixelReader(pets.labels), PixelReader({}, default="cat")

    def reader(call):
        return (right if "Label each image" in call.text else wrong)(call)

    with pets.served(reader=reader, silent_cut=4096, image_tokens=lambda *_: 256):
        assert pets.is_right(pets.label())
        assert pets.is_right(pets.label())
    assert "read only 4,096 of about" in caplog.text


@pytest.mark.parametrize("limit", ["silent_cut", "context"])
def test_batches_shrink_when_only_the_queries_overflow(pets, limit):
    with pets.served(**{limit: 9000}, image_tokens=lambda *_: 600):
        assert pets.is_right(pets.label())


def test_examples_that_overflow_the_context_name_the_remedy(pets):
    with (
        pets.served(context=2000, image_tokens=lambda *_: 256),
        pytest.raises(InputError, match=r"--shots 3 passes .*; --shots 1 fits"),
    ):
        pets.label(shots=3, style="paper")


@pytest.mark.parametrize("tokens", [0, 3, 64, 1500])
def test_an_honest_server_is_never_accused_of_cutting(pets, tokens):
    with pets.served(image_tokens=lambda *_: tokens):
        assert pets.is_right(pets.label())


def test_a_model_that_answers_only_the_first_few_is_asked_in_smaller_batches(collection):
    pets = collection(tests=100)

    def lazy(call):
        return write_reply(call, [(n, pets.labels[pic.key], 90) for n, pic in queries(call)[:5]])

    with pets.served(reader=lazy):
        assert pets.is_right(pets.label())
