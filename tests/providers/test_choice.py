"""Prices from the table, and the limits of a models file."""

from dataclasses import astuple

import pytest

from manyshot.core.errors import InputError
from manyshot.core.options import ProviderOptions
from manyshot.providers.model_choice import choose_model


def rates(model, tokens=1000):
    return pytest.approx(astuple(choose_model(ProviderOptions(model)).price.rates(tokens)))


def test_an_alias_and_a_path_have_their_models_price():
    for name in ("gemini-3.8-flash", "gemini-flash-latest", "models/gemini-3.8-flash"):
        assert rates(f"gemini:{name}") == (0.75, 0.075, 0.75, 3.75)


def test_vertex_does_not_get_the_price_of_a_model_that_the_gemini_api_swapped_in():
    assert rates("gemini:gemini-2.5-pro", 300_000) == (1.5, 0.15, 1.5, 7.5)
    assert rates("vertex:gemini-2.5-pro") == (1.5, 0.15, 1.5, 10)
    assert rates("vertex:gemini-2.5-pro", 300_000) == (2.5, 0.25, 2.5, 20)


@pytest.mark.parametrize(("location", "factor"), [("", 1), ("global", 1), ("eu", 1.1)])
def test_vertex_charges_more_in_a_region_and_for_filling_the_cache(monkeypatch, location, factor):
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", location)
    assert rates("vertex:gemini-4-neon") == tuple(factor * one for one in (3, 0.15, 3.75, 15))
    assert rates("gemini:gemini-4-neon") == (3, 0.15, 3, 15)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = " + "[" * 50_000, "10 levels"),
        ("a = " + "{a=" * 20_000, "10 levels"),
        ("a = " + "[" * 50 + "]" * 50, "10 levels"),
        ("a." * 40_000 + "a = 1", "10 levels"),
        ("[" + "'a' . " * 10_000 + "a]", "10 levels"),
        ("#" * 100_001, "over 100,000 characters"),
        ("a = " + "7" * 5000, "not valid TOML"),
        ("[models.m]\nmodel = 'openai:x'\nmax_images = 0x" + "f" * 5000, "max_images cannot be"),
        ("[models.m]\nmodel = 'openai:x'\ntokens_per_unit = inf", "tokens_per_unit cannot be"),
        ("[models.m]\nmodel = 'openai:x'\nmax_images = true", "max_images cannot be"),
        ("[models.m]\nmodel = 'openai:x'\nprice = {in = 1, out = " + "7" * 400 + "}", "too large"),
    ],
    ids=lambda text: text[:14],
)
def test_a_models_file_past_a_limit_gets_a_sentence(tmp_path, text, cause):
    (path := tmp_path / "models.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        choose_model(ProviderOptions("m", path))
