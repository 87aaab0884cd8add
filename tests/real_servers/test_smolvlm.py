"""The protocol, against real servers. The model is far too small to be right."""

import shutil
from itertools import islice
from pathlib import Path

import pytest

import manyshot
from manyshot.jobs.demo import digits
from tests.real_servers.smolvlm import llama_server, transformers_server

pytestmark = pytest.mark.real_model


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def label_digits(server, count=2, **options):
    zero, one, *queries = islice((pair for pair in digits() if pair[1][-1] in "01"), 2 + count)
    # With room to reason, this model rambles for minutes.
    spec, models = f"compatible:{server.model}", Path("models.toml")
    models.write_text(f"[models.smolvlm]\nmodel = {spec!r}\nreasoning_tokens = 0\n")
    model = {"model": "smolvlm", "models": models, "base_url": server.url}
    return manyshot.label([image for image, _ in queries], [zero, one], **model, **options)


def test_a_server_that_answers_in_prose_gives_each_image_an_honest_status():
    with transformers_server(remember_images=True) as server:
        result = label_digits(server)
        assert label_digits(server).summary["requests"] == 0
    assert (result.summary["examples"], result.summary["stopped"]) == (2, None)
    assert result.summary["input_tokens"] > 4 * 64
    rows = set(zip(result.table.status, result.table.label, strict=True))
    assert rows <= {("ok", "digit 0"), ("ok", "digit 1"), ("unanswered", "")}


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH")
def test_a_server_that_enforces_the_schema_answers_every_image():
    with llama_server() as server:
        assert label_digits(server, style="json").summary["statuses"] == {"ok": 2}


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH")
def test_slots_that_share_a_small_context_refuse_no_image():
    with llama_server(shared_context=768) as server:
        summary = label_digits(server, count=5, style="json", batch_size=1).summary
    assert summary["stopped"] is None
    assert "ok" in summary["statuses"]
    assert summary["statuses"].keys() <= {"ok", "unanswered"}
