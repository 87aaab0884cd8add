"""Runs that meet each other, files that change, and reports that are incomplete."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import manyshot
from manyshot.core.items import Item
from tests.loopback import PixelReader, pixel_key
from tests.support import PRICE, asked, read_rows, times_asked


@pytest.mark.parametrize("batch_api", [False, True])
def test_two_identical_runs_at_once_pay_once_and_both_finish(pets, batch_api):
    options = {"batch_api": batch_api, "batch_size": 4, "output": "labels.csv"}
    with (
        pets.served("openai", delay=0.2, polls_to_finish=6) as server,
        ThreadPoolExecutor() as pool,
    ):
        results = [one.result() for one in [pool.submit(pets.label, **options) for _ in "ab"]]
    assert all(map(pets.is_right, results))
    assert [times_asked(server, key) for key in pets.keys] == [1] * 12
    assert sorted(result.summary["reused"] for result in results) == [0, 12]
    assert [row["label"] for row in read_rows("labels.csv")] == pets.expected


@pytest.mark.parametrize("is_local", [False, True])
def test_a_file_overwritten_after_hashing_is_not_stored_under_its_old_content(
    pets, tiny_models, monkeypatch, is_local
):
    cat, dog = (pets.images / "0.png", pets.images / "1.png")
    original, hash_of = cat.read_bytes(), Item._hash

    def then_overwritten(item):
        key = hash_of(item)
        if item.file and item.file.samefile(cat):
            cat.write_bytes(dog.read_bytes())
        return key

    with pets.served():
        options = {"model": f"local:{tiny_models / 'vit'}", "base_url": None} if is_local else {}
        with monkeypatch.context() as patch:
            patch.setattr(Item, "_hash", then_overwritten)
            summary = pets.label(**options).summary
        assert summary["statuses"] == {"ok": 11, "unreadable": 1}
        assert "changed while this run" in summary["failures"][0]["reason"]
        cat.write_bytes(original)
        assert pets.is_right(pets.label(**options))


@pytest.mark.parametrize("seed", range(4))
def test_usage_with_parts_missing_never_takes_the_bill_past_the_budget(collection, seed):
    pets, chance = collection(tests=120, edge=8), random.Random(seed)
    with pets.served("openai", prices={"output": 100}) as server:
        render = server.render

        def incomplete(call):
            body = render(call)
            for name in chance.sample(["input_tokens", "output_tokens"], chance.randint(1, 2)):
                del body["usage"][name]
            return body

        server.render = incomplete
        for _ in range(2):
            options = {"price": "in=2,out=100", "budget": 0.02, "batch_size": 5}
            summary = pets.label(**options, output="labels.csv").summary
    assert 0 < server.bill <= 0.02
    assert "Stopped at the budget" in summary["stopped"]


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
@pytest.mark.parametrize("seed", range(2))
def test_batch_results_that_lack_requests_count_them_in_full(collection, provider, seed):
    pets, chance = collection(tests=90, edge=224), random.Random(seed)
    budget = 0.12 if provider == "gemini" else 0.012
    with pets.served(provider) as server:
        publish = server.publish

        def losing(job):
            job.results[:] = [one for one in job.results if chance.random() < 0.3]
            publish(job)

        server.publish = losing
        summary = pets.label(batch_api=True, batch_size=3, price=PRICE, budget=budget).summary
    assert 0 < server.bill <= summary["budget_used_usd"] <= budget


def test_a_cache_that_misses_is_named_at_the_second_request(pets, caplog):
    warned_by = []

    def reader(call):
        warned_by.append("may be paid for again" in caplog.text)
        return PixelReader(pets.labels)(call)

    (pets.root / "m.toml").write_text('[models."compatible:some-model"]\nmin_cached_tokens = 1')
    with pets.served(reader=reader, min_cache_tokens=10**6):
        pets.label(batch_size=2, concurrency=1, price=PRICE, models="m.toml")
    assert warned_by[-6:] == [False, False, True, True, True, True]
    assert caplog.text.count("paid for again") == 1


@pytest.mark.parametrize("flags", [[], ["--style", "json"], ["--calibrate"]], ids=str)
def test_a_saved_request_is_what_a_run_sends_first(collection, cli, flags):
    pets = collection(tests=60, edge=8)
    with pets.served("openai") as server:
        command = ["label", "images", "-e", "examples", *pets.flags, *flags]
        assert "request.txt" in cli(*command, "--save-request", "seen").out
        assert not server.calls
        assert not Path("labels.csv").exists()
        cli(*command)
    pieces = re.split(r"\[(request-\d+\.png)\]\n", Path("seen/request.txt").read_text())
    sent = asked(server)[0]
    assert [pixel_key(Path("seen", name)) for name in pieces[1::2]] == [p.key for p in sent.pics]
    assert "".join(pieces[::2]) == "".join(part for part in sent.parts if isinstance(part, str))
    assert Path("seen/request-schema.json").exists() == ("json" in flags)


def test_saving_a_request_needs_one_and_loses_no_file(pets):
    with pytest.raises(manyshot.InputError, match="no request to save"):
        manyshot.label("images", "examples", save_request="seen")
    with pytest.raises(manyshot.InputError, match="not from a saved request"):
        manyshot.label("images", "examples", model="openai:gpt-6-luna", save_request="images")
