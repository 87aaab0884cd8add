import pytest


@pytest.fixture
def encoder(tiny_models):
    return f"local:{tiny_models / 'vit'}"
