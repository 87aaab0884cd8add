import pytest


@pytest.fixture
def said(caplog):
    """What manyshot has logged in this test."""
    return lambda: [r.getMessage() for r in caplog.records if r.name.startswith("manyshot")]
