"""A collection that is unlike the examples."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import manyshot
from manyshot.labelers.local import local_labeler as labeler
from tests.loopback import queries, write_reply
from tests.support import read_rows
from tests.trust.conftest import direction
from tests.trust.support import only, skewed, truth_of


@pytest.fixture
def pets(blurry):
    return blurry(1.5, shots=40, tests=300)


def change(monkeypatch, strength):
    """Moves each image of the collection by so much, as another camera would."""
    encode = labeler.encode_images

    def changed(encoders, items, decoder):
        items = list(items)
        for item, parts in zip(items, encode(encoders, items, decoder), strict=True):
            is_new = item.path.parent.name == "images"
            yield [parts[0] + is_new * strength(item.path.stem) * direction("another camera")]

    monkeypatch.setattr(labeler, "encode_images", changed)


def test_it_is_said_and_nothing_is_calibrated(pets, cli, monkeypatch):
    change(monkeypatch, lambda name: 5 if name == "7" else 1)
    finished = cli("label", "images", "-e", "examples")
    assert "unlike the examples" in finished.err
    assert f"The strangest are:\n  {Path('images/7.png')}\n" in finished.out
    assert "manyshot certify" in finished.out
    assert {row["calibrated"] for row in read_rows("labels.csv")} == {"false"}
    assert "since the images are unlike the examples" in cli("count", "labels.csv").out


def test_a_saved_labeler_judges_each_batch_without_its_examples(pets, monkeypatch):
    manyshot.fit(pets.examples, output="saved.manyshot")
    shutil.rmtree(pets.examples)
    saved, images = manyshot.load("saved.manyshot"), list(truth_of(pets))
    change(monkeypatch, lambda name: int(name) >= 150)
    days = [saved.label(some).summary for some in (images[:150], images[150:], images[-1:])]
    assert [(day["drift"], day["calibrated"]) for day in days] == [
        (False, True),
        (True, False),
        (None, True),
    ]


@pytest.mark.parametrize("common", ["cat", "dog", "fox"])
def test_another_mix_is_no_drift(pets, cli, common):
    summary = cli("label", only(skewed(pets, common)), "-e", "examples", "--json").json
    assert (summary["drift"], summary["calibrated"], summary["strangest"]) == (False, True, [])


def test_held_out_images_from_the_new_collection_calibrate_it_again(pets, monkeypatch):
    change(monkeypatch, lambda _: 1)
    pairs = list(truth_of(pets).items())
    result = manyshot.label(
        [image for image, _ in pairs[100:]], pets.examples, held_out=pairs[:100]
    )
    right = np.mean(result.table.label == [name for _, name in pairs[100:]])
    assert (result.summary["drift"], result.summary["calibrated"]) == (False, True)
    assert result.summary["mean_confidence"] == pytest.approx(right, abs=0.08)


def test_a_prompted_model_shows_it_by_doubting_more_than_on_its_checks(collection):
    pets = collection(shots=30, tests=60, edge=8)

    def reader(call):
        found = [(number, pic.key) for number, pic in queries(call)]
        return write_reply(
            call, [(n, pets.labels[k], 60 if k in pets.keys else 95) for n, k in found]
        )

    with pets.served(reader=reader):
        summary = pets.label(shots=1, calibrate=True).summary
    assert (summary["drift"], summary["calibrated"], len(summary["strangest"])) == (True, False, 10)
