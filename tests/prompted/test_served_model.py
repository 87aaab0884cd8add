"""Whose answers they are, and where in a reply they stand."""

import pytest

from manyshot.labelers.prompted.sending.sender import is_called, is_same_model
from tests.loopback import PixelReader
from tests.prompted.test_blame import WAYS
from tests.support import MODELS


@pytest.mark.parametrize(
    ("asked", "served", "expected"),
    [
        ("gpt-6-luna", "gpt-6-luna-2026-10-01", True),
        ("claude-haiku-4-5", "claude-haiku-4-5-20251001", True),
        ("gemini-flash-latest", "gemini-3.8-flash", True),
        ("models/gemini-3.8-flash", "gemini-3.8-flash-preview-09-2026", True),
        ("anthropic/claude-sonnet-5.5:nitro", "anthropic/claude-5.5-sonnet-20260901", True),
        ("Qwen/Qwen3-VL-8B", "qwen3-vl-8b.gguf", True),
        ("llava", "llava:latest", True),
        ("gpt-5", "gpt-5-mini", False),
        ("gpt-5", "gpt-5.1", False),
        ("claude-opus-4-5", "claude-opus-5-4", False),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06", False),
        ("gemini-flash-latest", "gemini-3.5-flash-lite", False),
        ("qwen3-vl:8b", "qwen3-vl:235b", False),
        ("llava:latest", "llava:34b", False),
    ],
)
def test_an_alias_stands_for_its_snapshot_and_for_no_other_model(asked, served, expected):
    assert is_called(served, asked) is expected


def test_two_snapshots_are_two_models():
    assert not is_same_model("gpt-6-luna-2026-10-01", "gpt-6-luna-2026-12-01")


@pytest.mark.parametrize("provider", MODELS)
def test_a_dated_snapshot_is_ordinary(pets, provider, caplog):
    with pets.served(provider, answers_as=MODELS[provider].partition(":")[2] + "-2026-10-01"):
        assert set(pets.label().table.source) == {MODELS[provider]}
    assert "credited" not in caplog.text


def test_labels_are_credited_to_the_model_that_gave_them(pets):
    with pets.served(answers_as="/home/me/models/llava-7b.gguf"):
        for requests_are_sent in (True, False):
            result = pets.label()
            assert bool(result.summary["requests"]) is requests_are_sent
            assert set(result.table.source) == {"compatible:llava-7b.gguf"}


@pytest.mark.parametrize(("provider", "batch_api"), WAYS)
def test_a_change_of_model_stops_the_job_and_both_ways_on_work(pets, provider, batch_api):
    with pets.served(provider) as server:
        pets.label(batch_api=batch_api)
        pets.add(pets.images / "12.png", "cat")
        server.answers_as = "another-model"
        summary = pets.label(batch_api=batch_api).summary
        assert summary["statuses"] == {"ok": 12, "pending": 1}
        assert "another-model" in summary["stopped"]
        anew = pets.label(batch_api=batch_api, seed=1).table
        assert list(anew.source) == [f"{provider}:another-model"] * 13
        server.answers_as = None
        assert list(pets.label(batch_api=batch_api).table.source) == [MODELS[provider]] * 13


def test_a_change_within_a_run_keeps_only_the_first_models_answers(pets):
    def faults(call):
        server.answers_as = "another-model" if len(server.calls) > 1 else None

    with pets.served("openai", faults=faults) as server:
        summary = pets.label(batch_size=4, concurrency=1, spot_checks=False).summary
    assert summary["statuses"] == {"ok": 4, "pending": 8}


def test_a_model_that_gave_no_answer_may_be_replaced(pets):
    with pets.served(faults=lambda call: "prose", answers_as="a-poor-model") as server:
        pets.label()
        server.faults = server.answers_as = None
        assert pets.is_right(pets.label(retry_failed=True))


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
@pytest.mark.parametrize("style", ["compact", "json", "paper"])
def test_an_answer_that_ends_the_reasoning_is_read_and_its_drafts_are_not(pets, field, style):
    right, wrong = PixelReader(pets.labels), PixelReader({}, default="cat")

    def reader(call):
        return f"Perhaps:\n{wrong(call)}\nNo, look again.\n\n{right(call)}\n"

    with pets.served("wrong parser", reader, reasoning_field=field):
        assert pets.is_right(pets.label(style=style))


@pytest.mark.parametrize(
    ("ending", "fault", "reason"),
    [("\nWait, is that right? Let me", None, "only reasoning"), ("", "cut_off", "cut off")],
)
def test_unfinished_reasoning_is_no_answer(pets, ending, fault, reason):
    right = PixelReader(pets.labels)
    with pets.served("wrong parser", lambda call: right(call) + ending, faults=lambda _: fault):
        summary = pets.label().summary
    assert summary["statuses"] == {"unanswered": 12}
    assert reason in summary["failures"][0]["reason"]
