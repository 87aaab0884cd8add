"""Examples with a wrong label."""

from dataclasses import replace

import numpy as np
import pytest

import manyshot
from manyshot.stats.wrong_labels import likely_wrong
from tests.local.worlds import World, fit

CLASSES = ["cat", "dog", "fox", "owl", "yak"]


def test_they_spoil_neither_the_flags_nor_the_confidence(blurry, caplog):
    pets = blurry(1.1, classes=CLASSES, shots=40, tests=400)
    right = [(str(path), path.parent.name) for path in sorted(pets.examples.glob("*/*"))]
    spoilt = [
        (image, CLASSES[CLASSES.index(name) - 1 - n // 10 % 4] if n % 10 == 0 else name)
        for n, (image, name) in enumerate(right)
    ]
    clean = manyshot.label(pets.images, right, catch="fox").table
    assert "seems wrong" not in caplog.text
    table = manyshot.label(pets.images, spoilt, catch="fox").table
    assert "The label seems wrong on" in caplog.text
    assert table.flagged.sum() < 1.5 * clean.flagged.sum()
    assert table.flagged[np.array(pets.expected) == "fox"].mean() >= 0.9
    assert table.confidence.mean() == pytest.approx((table.label == pets.expected).mean(), abs=0.05)


def test_a_class_that_is_often_missed_is_hard_and_not_mislabelled():
    """A fifth of the defects cannot be seen, and no sound part looks defective."""
    is_defect = np.arange(200) < 50
    looks_defective = np.where(is_defect & (np.arange(200) >= 10), 0.98, 0.02)
    scores = np.column_stack([1 - looks_defective, looks_defective])
    wrong = likely_wrong(scores, is_defect[:, None] == [False, True], np.arange(200), False)
    assert not wrong.any()


def test_wrong_sets_of_labels_are_not_held_out():
    examples = World(noise=0.15).draw_sets(300)
    labels = examples.labels.copy()
    labels[:30] = labels[30:60]
    checks = [
        fit(one, multi_label=True).checks for one in (examples, replace(examples, labels=labels))
    ]
    assert len(checks[0].actual) == 300
    assert len(checks[1].actual) == pytest.approx(274, abs=6)
