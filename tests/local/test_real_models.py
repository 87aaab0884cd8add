import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from manyshot.core.items import Item
from manyshot.core.progress import no_progress
from manyshot.core.task import Example, Status, Task
from manyshot.store import Store
from tests.support import local_labeler

pytestmark = pytest.mark.real_model

DIGITS = ("0", "1", "4", "7")


@pytest.fixture(scope="module")
def labelers(tmp_path_factory):
    pytest.importorskip("transformers")
    with Store(tmp_path_factory.mktemp("store")) as store:
        yield {name: local_labeler(name, store) for name in ("local", "local:fast")}


def digits(start, stop):
    data = load_digits()
    return [
        Example(Item(Image.fromarray((255 - pixels * 255 / 16).astype(np.uint8))), (digit,))
        for digit in DIGITS
        for pixels in data.images[data.target == int(digit)][start:stop]
    ]


def photos():
    return [Item(Image.fromarray(pixels)) for pixels in load_sample_images().images]


def label(labeler, task, examples, items):
    return [p for _, p in sorted(labeler.plan(task, examples, items).run(no_progress))]


@pytest.mark.parametrize("name", ["local", "local:fast"])
def test_digits_are_learned_and_photos_are_unknown(labelers, name):
    test = digits(5, 9)
    items = [example.item for example in test] + photos()
    *answers, temple, flower = label(
        labelers[name], Task(DIGITS, allow_unknown=True), digits(0, 5), items
    )
    assert sum(a.labels == e.labels for a, e in zip(answers, test, strict=True)) >= 12
    assert temple.status is flower.status is Status.UNKNOWN


def test_photos_are_labelled_by_name_or_description(labelers):
    task = Task(("ChineseTemple", "k9", "sports_car"), descriptions={"k9": "an orange flower"})
    predictions = label(labelers["local"], task, [], photos())
    assert [p.labels for p in predictions] == [("ChineseTemple",), ("k9",)]
