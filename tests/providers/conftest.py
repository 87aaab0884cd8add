import os

import pytest

from tests.providers.support import KEY, KEY_VARIABLE, MODELS

_SETTINGS = ("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OPENROUTER_", "MANYSHOT_API_KEY")


@pytest.fixture(autouse=True)
def no_real_accounts(request, monkeypatch):
    """Outside live tests, hide the developer's keys and never look for Google's credentials."""
    if request.node.get_closest_marker("live"):
        return
    for variable in list(os.environ):
        if variable.startswith(_SETTINGS):
            monkeypatch.delenv(variable)
    monkeypatch.setattr("google.auth.default", lambda **_: pytest.fail("Looked for credentials."))
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "some-project")


@pytest.fixture(params=MODELS)
def name(request):
    """Each provider's name."""
    return request.param
