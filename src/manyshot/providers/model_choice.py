"""From `--model` and its companions to a `Model`."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.options import ProviderOptions
from manyshot.inputs.tables.cells import read_short_text
from manyshot.providers.endpoint import valid_url
from manyshot.providers.model import PROVIDERS, Model
from manyshot.providers.prices import listed_price, parse_price
from manyshot.providers.profile import profile_for

MODELS_FILE_VERSION = 1
_MOST_CHARACTERS = 100_000
_DEEPEST = 10
# The parser takes time and memory in the square of the number of a key's parts.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{_DEEPEST}}}"""
)


def choose_model(settings: ProviderOptions) -> Model:
    """An option given directly wins over the models file, which wins over what is built in."""
    entry = _entries(Path(settings.models)).get(settings.model, {}) if settings.models else {}
    given = {name: getattr(settings, name) for name in ("base_url", "price", "detail", "effort")}
    entry |= {name: value for name, value in given.items() if value is not None}
    spec = str(entry.pop("model", settings.model))
    provider, _, model_id = spec.partition(":")
    if provider not in PROVIDERS or not model_id:
        raise InputError(
            f"The model {spec!r} is not local, a name in a --models file, or provider:id with "
            f"one of the providers {', '.join(PROVIDERS)}."
        )
    url = entry.pop("base_url", None) or os.environ.get(PROVIDERS[provider].url_variable)
    if provider == "compatible" and not url:
        raise InputError(f"{spec} needs --base-url, such as http://localhost:8000/v1.")
    base_url = valid_url(str(url)).rstrip("/") if url else None
    rates, key_variable = entry.pop("price", None), entry.pop("api_key_env", None)
    profile = profile_for(provider, model_id, entry, base_url)
    if rates is None:
        listed_as = PROVIDERS[provider].listed_as
        price = listed_price(listed_as, model_id, profile.write_premium, provider == "vertex")
    else:
        price = parse_price(rates, profile.write_premium)
    return Model(
        settings.model,
        provider,
        model_id,
        profile,
        price,
        base_url=base_url,
        api_key_env=key_variable and str(key_variable),
        timeout=settings.timeout,
    )


def _entries(path: Path) -> dict[str, dict[str, Any]]:
    document = _read_toml(path)
    if document.pop("version", MODELS_FILE_VERSION) != MODELS_FILE_VERSION:
        raise InputError(f"{path} has a version that this manyshot does not know; upgrade.")
    entries = document.get("models", {})
    if document.keys() != {"models"} or not (
        isinstance(entries, dict) and all(isinstance(entry, dict) for entry in entries.values())
    ):
        raise InputError(f"{path} should hold one [models.NAME] table for each model.")
    return entries


def _read_toml(path: Path) -> dict[str, Any]:
    text = read_short_text(path, _MOST_CHARACTERS, "a models file")
    too_deep = InputError(f"{path} is nested deeper than a models file's {_DEEPEST} levels.")
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    if _is_deeper(document, _DEEPEST):
        raise too_deep
    return document


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(one, levels - 1) for one in inner)
