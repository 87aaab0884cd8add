import pytest

from manyshot.images.notes import forget_notes


@pytest.fixture
def said(caplog):
    """What manyshot has logged in this test."""
    forget_notes()
    return lambda: [r.getMessage() for r in caplog.records if r.name.startswith("manyshot")]
