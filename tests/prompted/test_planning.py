import re
import shutil
from collections import Counter
from importlib.resources import files

import pytest

import manyshot
from manyshot import InputError
from tests.loopback import examples, queries
from tests.support import MODELS, PRICE, asked


def limited(pets, **limits):
    lines = ["[models.small]", f"model = {pets.model['model']!r}"]
    (pets.root / "models.toml").write_text(
        "\n".join(lines + [f"{k} = {v}" for k, v in limits.items()])
    )
    return {"model": "small", "models": "models.toml"}


def template():
    """The compact style as a file of the user's, whose examples are never packed."""
    return shutil.copy(
        files("manyshot.labelers.prompted.styles") / "templates/compact.jinja", "mine.jinja"
    )


def test_examples_that_pass_a_known_limit_are_packed_and_the_dry_run_says_so(collection, cli):
    pets = collection(shots=20, tests=30)
    with pets.served("openai", max_images=30) as server:
        limited(pets, max_images=30)
        flags = ["--model", "small", "--models", "models.toml", "--base-url", server.url]
        planned = cli("label", "images", "-e", "examples", *flags, "--dry-run")
        summary = cli("label", "images", "-e", "examples", *flags, "--json").json
    assert "packed into 2x2 grids" in planned.err
    assert (summary["examples"], summary["labelled"]) == (60, 30)
    assert {call.status for call in server.calls} == {200}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"max_images": 30}, {"max_images": 30}),
        ({"max_request_bytes": 25_000}, {"max_bytes": 25_000}),
        ({"context_tokens": 3000}, {"context": 3000}),
    ],
)
def test_as_many_examples_as_fit_are_sent_evenly(collection, caplog, ours, theirs):
    pets = collection(shots=20, edge=224)
    with pets.served("openai", **theirs) as server, caplog.at_level("INFO", "manyshot"):
        result = pets.label(**limited(pets, **ours), style=template())
    assert pets.is_right(result)
    assert {call.status for call in server.calls} == {200}
    counts = Counter(label for _, label in examples(server.calls[0]))
    assert list(counts.values()) == [result.summary["shots"]] * 3
    assert 2 <= result.summary["shots"] < 20
    assert "as many as fit" in caplog.text


def test_explicit_shots_that_cannot_fit_are_refused_with_the_number_that_would(collection):
    pets = collection(shots=20)
    with pets.served("openai", max_images=30) as server:
        options = limited(pets, max_images=30)
        with pytest.raises(InputError, match=r"30 images a request; --shots 9 fits \(5 leaves"):
            pets.label(shots=10, **options)
        with pytest.raises(InputError, match="--shots 6 fits"):
            pets.label(shots=9, batch_size=12, **options)
        assert not server.calls
        assert pets.is_right(pets.label(shots=9, **options))


def test_the_batch_shrinks_to_the_output_limit(pets):
    with pets.served("openai") as server:
        assert pets.is_right(pets.label(**limited(pets, max_output_tokens=100)))
    assert max(len(queries(call)) for call in server.calls) == 4


def test_a_fitted_prompt_leaves_room_for_more_images_and_is_kept(collection):
    pets = collection(shots=20, tests=3)
    with pets.served("openai"):
        options = limited(pets, max_images=30) | {"style": template()}
        first = pets.label(**options).summary
        for number in range(9):
            pets.add(pets.images / f"new{number}.png", "cat")
        second = pets.label(**options).summary
    assert (second["shots"], second["reused"]) == (first["shots"], 3)
    assert (second["shots"], second["requests"]) == (5, 1)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_an_unknown_model_still_runs(pets, provider):
    with pets.served(provider):
        result = pets.label(model=f"{provider}:brand-new")
    assert pets.is_right(result)
    assert result.summary["cost_usd"] is None


@pytest.mark.parametrize("provider", MODELS)
@pytest.mark.parametrize("style", ["compact", "json", "paper"])
def test_a_dry_run_is_within_a_tenth_of_the_bill(collection, provider, style):
    pets = collection(shots=25, tests=40, edge=224)
    with pets.served(provider) as server:
        estimate = pets.label(style=style, batch_size=10, price=PRICE, dry_run=True).summary
        assert not server.calls
        pets.label(style=style, batch_size=10, price=PRICE)
    assert estimate["requests"] == len(asked(server))
    assert estimate["cost_usd"] == pytest.approx(server.bill, rel=0.1)
    assert estimate["cost_usd_without_cache"] > 1.5 * estimate["cost_usd"]


def test_a_dry_run_needs_no_key_and_prices_the_alternatives(collection, cli):
    pets = collection(shots=8, edge=224)
    command = ["label", "images", "-e", "examples", "--model=openai:gpt-6.2-sol", "--batch-size=3"]
    summary = cli(*command, "--dry-run", "--json").json
    costs = {option["change"]: option["cost_usd"] for option in summary["alternatives"]}
    assert list(costs) == ["--shots 4", "--shots 2", "--image-size 112", "--batch-size 6"]
    assert all(
        0 < costs[change] < summary["cost_usd"] for change in ("--shots 2", "--batch-size 6")
    )
    assert re.search(r"is cheaper.*live", cli(*command, "--dry-run").out)
    assert not (pets.root / "labels.csv").exists()


def test_the_long_prompt_tier_is_priced_and_a_way_below_it_is_offered(collection):
    pets = collection(shots=100, edge=512)

    def estimate(**options):
        model = "anthropic:claude-haiku-5-5"
        return manyshot.label(
            pets.images, pets.examples, model=model, dry_run=True, **options
        ).summary

    above = estimate()
    shots = int(above["alternatives"][0]["change"].removeprefix("--shots "))
    below = estimate(shots=shots)
    assert below["input_tokens"] <= 100_000 < estimate(shots=shots + 1)["input_tokens"]
    assert above["cost_usd"] > 5 * below["cost_usd"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[models.small", "not valid TOML"),
        ("[small]\nmodel = 'openai:x'", r"\[models.NAME\]"),
        ("[models.small]\nmodel = 'openai:x'\nmax_imgs = 3", "no setting 'max_imgs'"),
        ("[models.small]\nmodel = 'openai:x'\nmax_images = 'ten'", "max_images cannot be"),
        ("[models.small]\nmodel = 'openai:x'\nprice = {in = 2}", "needs in and out"),
        ("version = 2\n[models.small]\nmodel = 'openai:x'", "upgrade"),
    ],
)
def test_a_faulty_models_file_is_explained(pets, text, cause):
    (pets.root / "models.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        manyshot.label(
            pets.images, pets.examples, model="small", models="models.toml", dry_run=True
        )
