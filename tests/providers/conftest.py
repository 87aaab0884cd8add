import pytest

from tests.providers.support import KEY, KEY_VARIABLE, MODELS


@pytest.fixture(autouse=True)
def loopback_account(request, monkeypatch, isolated):
    if not request.node.get_closest_marker("live"):
        monkeypatch.setenv(KEY_VARIABLE, KEY)
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "some-project")


@pytest.fixture(params=MODELS)
def name(request):
    """Each provider's name."""
    return request.param
