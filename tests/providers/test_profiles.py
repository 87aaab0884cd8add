import tomllib
from importlib.resources import files

import pytest

from manyshot.providers.profile import profile_for


def profile(name, **overrides):
    return profile_for(*name.split(":", 1), overrides)


@pytest.mark.parametrize(
    ("name", "overrides", "size", "tokens"),
    [
        ("openai:gpt-6-luna", {}, (224, 224), 59),
        ("openai:gpt-6.2-sol", {}, (512, 512), 308),
        ("openai:gpt-6.2-sol", {}, (1024, 1024), 1229),
        ("openai:gpt-6.2-sol", {}, (2048, 2048), 3000),
        ("openai:gpt-6.2-sol", {"detail": "low"}, (1024, 1024), 308),
        ("openai:gpt-4.1-mini", {}, (512, 512), 415),
        ("openai:gpt-5", {}, (512, 512), 70),
        ("openai:gpt-5-2025-08-07", {"detail": "high"}, (512, 512), 210),
        ("openai:gpt-5-chat-latest", {}, (512, 512), 70),
        ("openai:gpt-5-mini", {}, (512, 512), 415),
        ("openai:gpt-5-nano-2025-08-07", {}, (512, 512), 630),
        ("gemini:gemini-flash-latest", {}, (512, 512), 280),
        ("vertex:gemini-pro-latest", {}, (512, 512), 280),
        ("gemini:models/gemini-3.8-flash", {}, (512, 512), 280),
        ("openai:gpt-4o", {}, (1024, 1024), 85),
        ("openai:gpt-4o", {"detail": "high"}, (224, 224), 255),
        ("openai:gpt-4o", {"detail": "high"}, (2000, 1000), 85 + 6 * 170),
        ("anthropic:claude-opus-5-5", {}, (512, 512), 361),
        ("anthropic:claude-opus-5-5", {}, (2000, 2000), 4784),
        ("anthropic:claude-haiku-4-5", {}, (2000, 2000), 1568),
        ("anthropic:claude-haiku-4-5", {}, (2000, 1), 56),
        ("gemini:gemini-3.8-flash", {}, (64, 64), 280),
        ("vertex:gemini-4-neon", {"detail": "medium"}, (64, 64), 560),
        ("gemini:gemini-3.8-flash", {"detail": "high"}, (64, 64), 1120),
        ("gemini:gemini-3.8-flash", {"detail": ""}, (64, 64), 1120),
    ],
)
def test_image_tokens_follow_size_and_detail(name, overrides, size, tokens):
    assert profile(name, **overrides).image_tokens(*size) == tokens


@pytest.mark.parametrize(
    ("name", "max_images", "caching", "effort"),
    [
        ("openai:gpt-5", 1500, "automatic", "minimal"),
        ("openai:gpt-5-mini", 1500, "automatic", "minimal"),
        ("openai:gpt-5-pro", 1500, "automatic", ""),
        ("gemini:gemini-flash-latest", 3600, "automatic", "low"),
        ("openai:gpt-5.5", 1500, "automatic", "none"),
        ("openai:gpt-6-luna", 1500, "breakpoint", "none"),
        ("openai:gpt-6.1-terra", 1500, "breakpoint", "none"),
        ("openai:gpt-6.3-astra", 1500, "breakpoint", "low"),
        ("openai:brand-new", 500, "automatic", ""),
        ("anthropic:claude-haiku-4-5-20251001", 100, "breakpoint", ""),
        ("anthropic:claude-haiku-5-5", 600, "breakpoint", "none"),
        ("anthropic:claude-sonnet-5-5", 600, "breakpoint", "none"),
        ("anthropic:claude-opus-5-6", 600, "breakpoint", "low"),
        ("anthropic:claude-fable-5-2", 600, "breakpoint", "low"),
        ("anthropic:brand-new", 100, "breakpoint", ""),
        ("gemini:gemini-3.5-flash-lite", 3600, "resource", "minimal"),
        ("vertex:gemini-3.1-pro-preview", 3000, "resource", "low"),
        ("gemini:gemini-4-hydrogen", 3600, "automatic", "low"),
        ("gemini:brand-new", 500, "automatic", ""),
        ("compatible:gpt-6-luna", None, "automatic", ""),
    ],
)
def test_each_family_gets_its_own_entry(name, max_images, caching, effort):
    found = profile(name)
    assert (found.max_images, found.caching, found.effort) == (max_images, caching, effort)


@pytest.mark.parametrize(
    "name",
    ["openai:gpt-6-luna", "anthropic:claude-haiku-5-5", "gemini:brand-new", "compatible:model"],
)
def test_more_effort_gets_more_room_within_the_output_cap(name):
    profiles = [profile(name, effort=effort) for effort in ("none", "low", "medium", "max")]
    rooms = [each.reasoning_tokens for each in profiles]
    assert 0 == rooms[0] < rooms[1] < rooms[2] <= rooms[3] <= 0.6 * profiles[3].max_output_tokens


def test_leaving_the_effort_to_the_provider_keeps_room_and_drops_temperature():
    found = profile("openai:gpt-6-luna", effort="")
    assert found.reasoning_tokens
    assert not found.temperature


def test_an_override_beats_every_entry():
    assert profile("openai:gpt-6-luna", effort="high", reasoning_tokens=5).reasoning_tokens == 5


def test_every_entry_would_pass_as_an_override():
    text = files("manyshot.providers").joinpath("profiles.toml").read_text("utf-8")
    for entry in tomllib.loads(text)["profile"]:
        values = {key: value for key, value in entry.items() if key not in ("match", "when")}
        assert vars(profile("compatible:model", **values)).items() >= values.items()
