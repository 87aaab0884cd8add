"""Which key goes to which address."""

import subprocess
import sys
from contextlib import closing

import pytest
from google.auth.exceptions import DefaultCredentialsError
from google.oauth2.credentials import Credentials

from manyshot.core.errors import InputError
from manyshot.core.options import ProviderOptions
from manyshot.providers.model import connect
from manyshot.providers.model_choice import choose_model
from manyshot.providers.provider import Fault
from tests.loopback import serve
from tests.providers.support import (
    KEY,
    KEY_VARIABLE,
    MODELS,
    ask,
    colour_reader,
    failure_of,
    labels,
    model_at,
    served,
)

VARIABLES = [
    ("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    ("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    ("gemini", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
    ("vertex", "GOOGLE_API_KEY", "GOOGLE_VERTEX_BASE_URL"),
]
UNUSED_URL = "http://127.0.0.1:1"  # For tests that send nothing.


@pytest.mark.parametrize(("name", "key_variable", "url_variable"), VARIABLES)
def test_the_sdks_usual_variables_work(monkeypatch, name, key_variable, url_variable):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    with serve(name, colour_reader(), key=KEY) as server:
        monkeypatch.setenv(key_variable, f"{KEY}\n")
        monkeypatch.setenv(url_variable, server.url)
        with closing(connect(choose_model(ProviderOptions(f"{name}:{MODELS[name]}")))) as provider:
            assert labels(provider.send(ask("red"))) == ["red"]


@pytest.mark.parametrize(("name", "variable"), [row[:2] for row in VARIABLES])
def test_a_missing_key_names_its_variable_and_no_other_is_borrowed(monkeypatch, name, variable):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    for other in {"OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"} - {variable}:
        monkeypatch.setenv(other, KEY)
    with pytest.raises(InputError, match=variable):
        connect(model_at(UNUSED_URL, name, api_key_env=None))


@pytest.mark.parametrize("value", ["", "two\nlines", "clé"])
def test_a_models_own_variable_must_hold_a_key(monkeypatch, name, value):
    monkeypatch.setenv(KEY_VARIABLE, value)
    with pytest.raises(InputError, match=KEY_VARIABLE):
        connect(model_at(UNUSED_URL, name))


@pytest.mark.parametrize("url", ["localhost:8000", "http://", "http://localhost:port", "ftp://x"])
def test_a_bad_base_url_is_refused(name, url):
    with pytest.raises(InputError, match="base URL"):
        connect(model_at(url, name))


def test_a_compatible_model_needs_a_base_url_of_its_own(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", UNUSED_URL)
    with pytest.raises(InputError, match="--base-url"):
        connect(model_at(None, "compatible"))


def test_a_compatible_server_gets_nothing_meant_for_openai(monkeypatch):
    for variable in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{variable}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nAuthorization: private")
    with served("compatible", overrides={"api_key_env": None}, key=None) as (provider, server):
        provider.send(ask())
    assert "private" not in str(server.calls[0].headers)
    assert "authorization" not in server.calls[0].headers


def test_vertex_signs_in_to_a_project_and_leaves_gemini_keys_alone(monkeypatch):
    monkeypatch.setattr("google.auth.default", lambda **_: (Credentials(KEY), "some-project"))
    monkeypatch.setenv("GEMINI_API_KEY", "private")
    with served("vertex", overrides={"api_key_env": None}) as (provider, server):
        provider.send(ask())
    assert server.calls[0].headers["authorization"] == f"Bearer {KEY}"
    assert "private" not in str(server.calls[0].headers)


def test_vertex_without_credentials_says_how_to_get_them(monkeypatch):
    def none_found(**_):
        raise DefaultCredentialsError

    monkeypatch.setattr("google.auth.default", none_found)
    with served("vertex", overrides={"api_key_env": None}) as (provider, _):
        failure = failure_of(provider)
    assert failure.fault is Fault.FATAL
    assert "gcloud auth" in str(failure)


def test_vertex_has_no_batch_jobs_and_no_cache_resources_without_a_project(monkeypatch):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    with closing(connect(model_at(UNUSED_URL, "vertex"))) as provider:
        assert (provider.caches, provider.batches) == (None, None)


def test_no_sdk_is_imported_before_it_is_needed():
    code = "import sys, manyshot.providers.model; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"openai", "anthropic", "google.genai"} & set(modules)
