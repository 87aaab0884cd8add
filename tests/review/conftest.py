import pytest

from tests.review.browser import CHROMIUM, chromium
from tests.support import write_rows

HEADER = ("image", "label", "confidence", "calibrated", "status", "source")


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def model(tiny_models):
    return f"local:{tiny_models / 'resnet'}"


@pytest.fixture
def predicted(collection):
    """Makes labels.csv, in which confidence rises with the row, and the first rows are wrong."""

    def make(tests=12, wrong=2, **sizes):
        made = collection(tests=tests, **sizes)
        labels = [*made.expected[1 : wrong + 1], *made.expected[wrong:]]
        rows = [
            (f"images/{number}.png", label, round((number + 1) / tests, 4), "true", "ok", "local")
            for number, label in enumerate(labels)
        ]
        write_rows("labels.csv", [HEADER, *rows])
        return made

    return make
