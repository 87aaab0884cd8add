import pytest
from tests.local.conftest import tiny_models  # noqa: F401


@pytest.fixture
def encoder(tiny_models):  # noqa: F811
    return f"local:{tiny_models / 'vit'}"
