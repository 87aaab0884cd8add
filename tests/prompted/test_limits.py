"""Limits that only the server knows."""

import re
from collections import Counter

import pytest

from manyshot import InputError
from manyshot.providers.failures import classify, stated_limits
from manyshot.providers.provider import Fault
from tests.collage.support import cells_of
from tests.loopback import PixelReader, examples, queries
from tests.support import read_rows, times_asked

MINUTE = 0.25
FLAT = {"image_tokens": lambda *_: 64}
SERVERS = {
    "openai, tokens a minute": ("metered openai", {"tokens_per_minute": 1500, "minute": MINUTE}),
    "gemini, free tier": ("free gemini", {"tokens_per_minute": 30_000, "minute": MINUTE}),
    "azure": ("azure", {}),
    "sglang": ("sglang", {"max_images": 8}),
    "vllm, no room for the reply": ("vllm", {"context": 1024}),
    "vllm, large images": ("vllm", {"context": 4096, **FLAT}),
    "llama.cpp": ("llama.cpp", {"context": 4096, "delay": 0.05, **FLAT}),
    "ollama": ("ollama", FLAT),
    "ollama, 768 an image": ("ollama", {"image_guess": 768, "num_ctx": 16_384}),
    "ollama, unrecognised": ("ollama", {"fingerprint": None, **FLAT}),
}


@pytest.fixture(autouse=True)
def short_minutes(monkeypatch):
    monkeypatch.setattr("manyshot.labelers.prompted.sending.rate.MINUTE", MINUTE * 1.2)


def needs_the_instruction(pets):
    right, lost = PixelReader(pets.labels), PixelReader({}, default="cat")
    return lambda call: (right if "Label each image" in call.text else lost)(call)


def refused(server):
    return sum(call.status != 200 for call in server.calls)


@pytest.mark.parametrize("name", SERVERS)
def test_default_flags_label_everything_and_the_limit_is_remembered(collection, cli, name):
    pets, (kind, limit) = collection(shots=75, tests=120), SERVERS[name]
    with pets.served(kind, needs_the_instruction(pets), **limit) as server:
        finished = cli("label", "images", "-e", "examples", *pets.flags)
        assert finished.code == 0, finished.err
        assert [row["label"] for row in read_rows("labels.csv")] == pets.expected
        assert "Going on within" in finished.err
        assert refused(server) <= 8
        calls = len(server.calls)
        assert pets.label().summary["reused"] == 120
        assert len(server.calls) == calls
        server.spent = []
        another = pets.label(seed=1, concurrency=1)
    assert pets.is_right(another)
    assert not [call for call in server.calls[calls:] if call.status in (400, 500)]


def test_examples_are_packed_before_any_is_dropped(collection, cli):
    pets = collection(shots=60)
    with pets.served("azure") as server:
        finished = cli("label", "images", "-e", "examples", *pets.flags, "--json")
    shown = [(key, name) for pic, name in examples(server.calls[-1]) for key in cells_of(pic.image)]
    assert Counter(name for key, name in shown if pets.labels.get(key) == name) == dict.fromkeys(
        pets.classes, 60
    )
    assert (finished.json["examples"], finished.json["pack_examples"]) == (180, "3x3")
    assert "packed into 3x3 grids" in finished.err


def test_with_fewer_images_than_classes_the_grids_are_mixed(collection, cli):
    pets = collection(classes=tuple("abcdef"), shots=4, tests=6)
    with pets.served("sglang") as server:
        finished = cli("label", "images", "-e", "examples", *pets.flags, "--json")
    assert (finished.code, finished.json["examples"], refused(server)) == (0, 24, 1)
    assert "mixed classes" in finished.err
    assert "SGLang's --limit-mm-data-per-request" in finished.err
    assert all("cell 0: " in label for _, label in examples(server.calls[-1]))


def test_explicit_shots_are_kept_or_refused_with_the_number_that_fits(collection):
    pets = collection(shots=60)
    with pets.served("sglang", max_images=6):
        with pytest.raises(InputError, match=r"6 images a request; --shots 25 fits"):
            pets.label(shots=60)
        result = pets.label(shots=25)
    assert (result.summary["examples"], pets.is_right(result)) == (75, True)


def test_a_limit_that_was_raised_is_not_held_against_the_server(collection):
    pets = collection(shots=60)
    with pets.served("sglang", max_images=6) as server:
        pets.label()
        server.max_images = 500
        summary = pets.label(shots=60).summary
    assert (summary["examples"], "pack_examples" in summary) == (180, False)


def test_a_paper_style_drops_examples_and_never_packs_them(collection):
    pets = collection(shots=60)
    with pets.served("azure") as server:
        result = pets.label(style="paper")
    assert pets.is_right(result)
    assert {pic.size for pic in server.calls[-1].pics} == {(32, 32)}


def test_answers_from_before_a_limit_showed_are_not_paid_for_again(collection):
    pets = collection(shots=20, tests=30)

    def tightening(call):
        server.max_images = 30
        return PixelReader(pets.labels)(call)

    with pets.served("openai", tightening) as server:
        assert pets.is_right(pets.label(batch_size=10))
        assert pets.label(batch_size=10).summary["reused"] == 30
    answered = [p.key for call in server.calls if call.status == 200 for _, p in queries(call)]
    assert [answered.count(key) for key in pets.keys] == [1] * 30


def test_a_known_rate_is_kept_to_without_a_refusal(collection):
    pets = collection(tests=60)
    limit = {"tokens_per_minute": 1000, "minute": MINUTE}
    with pets.served("metered openai", **limit) as server:
        (pets.root / "m.toml").write_text(
            f'[models."{pets.model["model"]}"]\ntokens_per_minute=1000'
        )
        assert pets.is_right(pets.label(models="m.toml", batch_size=5))
    assert sum(tokens for _, tokens in server.spent) > 1500
    assert not refused(server)


def test_slots_that_share_a_context_get_fewer_requests_and_no_image_is_refused(collection, cli):
    pets = collection(shots=5, tests=60)
    with pets.served("shared context", context=4096, delay=0.1, **FLAT) as server:
        finished = cli(
            "label", "images", "-e", "examples", *pets.flags, "--batch-size", 5, "--json"
        )
    assert finished.json["statuses"] == {"ok": 60}
    assert 0 < refused(server) <= 6
    assert "-np and --ctx-size" in finished.err


@pytest.mark.parametrize("fingerprint", ["fp_ollama", None])
@pytest.mark.parametrize("short_by", [1, 40, 400])
def test_no_reply_to_a_cut_prompt_is_kept_however_small_the_cut(
    collection, caplog, fingerprint, short_by
):
    pets = collection(shots=10)
    with pets.served(
        "ollama", needs_the_instruction(pets), fingerprint=fingerprint, **FLAT
    ) as server:
        server.num_ctx = 10**6
        pets.label(store="roomy")
        server.num_ctx = max(c.prompt_tokens for c in server.calls if c.cap > 32) - short_by
        if not fingerprint and short_by < 400:  # It is not known for Ollama, but has cut before.
            server.num_ctx, whole = 1700, server.num_ctx
            pets.label(seed=1)
            server.num_ctx = whole
        assert pets.is_right(pets.label(shots=10))
    warnings = [message for message in caplog.messages if "cut the rest" in message]
    assert {message.count("OLLAMA_CONTEXT_LENGTH") for message in warnings} == {1}
    counts = re.findall(r"only (\d+) of about (\d+)", " ".join(warnings).replace(",", ""))
    assert all(int(read) < int(sent) for read, sent in counts)


def test_a_cut_that_nothing_fits_names_ollamas_setting_once(pets):
    with pets.served("ollama", image_tokens=lambda *_: 3000) as server:
        with pytest.raises(InputError, match="cut the rest silently") as raised:
            pets.label()
        assert str(raised.value).count("OLLAMA_CONTEXT_LENGTH") == 1
        server.num_ctx = 100_000
        result = pets.label()
    assert (pets.is_right(result), result.summary["reused"]) == (True, 0)
    assert times_asked(server, pets.keys[0])


@pytest.mark.parametrize(
    ("status", "message", "limits"),
    [
        (400, "Too many images in request: 51, maximum allowed: 50.", {"max_images": 50}),
        (400, "At most 1 image(s) may be provided in one prompt.", {"max_images": 1}),
        (500, "this model only supports one image while more were requested", {"max_images": 1}),
        (500, "Only a single image is supported.", {"max_images": 1}),
        (400, "This model does not support multiple images.", {"max_images": 1}),
        (400, "Too much media: 0 document pages + 107 images > 100", {"max_images": 100}),
        (
            400,
            "prompt is too long: 201381 tokens > 200000 maximum",
            {"max_prompt_tokens": 200_000, "prompt_tokens": 201_381},
        ),
        (
            400,
            "The input token count exceeds the maximum number of tokens allowed 1048576.",
            {"max_prompt_tokens": 1_048_576},
        ),
        (
            400,
            "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
            {"context_tokens": 8192, "prompt_tokens": 9000},
        ),
        (
            400,
            "The number of tokens to keep from the initial prompt is greater than the context "
            "length (n_keep: 41896>= n_ctx: 4096).",
            {"context_tokens": 4096},
        ),
        (
            400,
            "max_completion_tokens is too large: 9000.This model supports at most 4096 "
            "completion tokens.",
            {"max_output_tokens": 4096},
        ),
        (
            413,
            "Request too large for model `m` on tokens per minute (TPM): Limit 6000, "
            "Requested 10338, please reduce your message size",
            {"tokens_per_minute": 6000, "prompt_tokens": 10_338},
        ),
        (
            429,
            "This request would exceed your organization's rate limit of 30,000 input tokens "
            "per minute",
            {"tokens_per_minute": 30_000},
        ),
    ],
)
def test_each_servers_wording_gives_its_limit(status, message, limits):
    found = vars(stated_limits(body := {"error": {"message": message}}))
    assert {name: n for name, n in found.items() if n and name != "server"} == limits
    assert classify(status, body) is (Fault.RATE_LIMITED if status == 429 else Fault.TOO_LARGE)


def test_a_refit_to_an_earlier_prompt_reuses_its_answers(collection, monkeypatch):
    monkeypatch.setattr("manyshot.labelers.prompted.planning.server_limits._SECONDS_TO_REMEMBER", 0)
    pets = collection(shots=8, tests=60, edge=8)
    with pets.served("openai", max_images=20):
        pets.label()
        again = pets.label(batch_size=10)
    assert pets.is_right(again)
    assert again.summary["reused"] == 60


def test_llama_cpps_shared_context_is_never_overflowed(collection):
    pets = collection(shots=8, tests=60)
    with pets.served("llama.cpp", context=4096, delay=0.1, **FLAT) as server:
        assert pets.is_right(pets.label(batch_size=10))
    assert refused(server) == 0
