import random

import numpy as np
import pytest

import manyshot
from tests.loopback import examples, pixel_key, queries, write_reply
from tests.support import PRICE, asked, write_rows
from tests.trust.calibration import brier, calibration_error


def boastful(pets):
    """Says 99 and is right nine times in ten, or says 90 and is right half the time."""

    def answer(number, key):
        generator = random.Random(key)
        stated, chance = generator.choice([(99, 0.9), (90, 0.5)])
        wrong = next(name for name in pets.classes if name != pets.labels[key])
        return number, pets.labels[key] if generator.random() < chance else wrong, stated

    return lambda call: write_reply(call, [answer(n, pic.key) for n, pic in queries(call)])


def test_the_measures_agree_with_a_sum_by_hand():
    confidence, right = np.array([1, 1, 0.25, 0.25]), np.array([True, False, False, False])
    assert calibration_error(confidence, right) == pytest.approx(0.5 * 0.5 + 0.5 * 0.25)
    assert brier(confidence, right) == pytest.approx((1 + 2 / 16) / 4)


def test_the_local_labeler_is_calibrated_unasked(blurry):
    pets = blurry(2.5, shots=60, tests=600)
    table = manyshot.label(pets.images, pets.examples, calibrate=True).table
    right = (table.label == pets.expected).to_numpy()
    assert table.calibrated.all()
    assert calibration_error(table.confidence.to_numpy(), right) < 0.06
    assert brier(table.confidence.to_numpy(), right) < brier(right.mean(), right)


def test_calibrating_mends_confidence_and_pays_only_for_the_checks(collection):
    pets = collection(shots=62, tests=300, edge=8)
    with pets.served(reader=boastful(pets)) as server:
        raw = pets.label(shots=2)
        before = len(asked(server))
        mended = pets.label(shots=2, calibrate=True, spot_checks=False)
    right = (raw.table.label == pets.expected).to_numpy()
    assert not raw.table.calibrated.any()
    assert mended.table.calibrated.all()
    assert list(mended.table.label) == list(raw.table.label)
    assert calibration_error(raw.table.confidence.to_numpy(), right) > 0.2
    gaps = (mended.table.confidence - right).groupby(raw.table.confidence).mean()
    assert gaps.abs().max() < 0.1
    assert sum(len(queries(call)) for call in asked(server)[before:]) == 180


def test_checks_are_priced_capped_and_never_in_the_prompt(collection, cli):
    pets = collection(shots=40, edge=8)
    with pets.served("openai") as server:
        command = ["label", "images", "-e", "examples", *pets.flags, "--price", PRICE]
        command.append("--no-spot-checks")
        plain = cli(*command, "--dry-run", "--json").json
        planned = cli(*command, "--calibrate", "--dry-run", "--json").json
        assert "held-out images" in cli(*command, "--calibrate", "--dry-run").out
        assert cli(*command, "--calibrate", "--budget", 0.0001).code == 4
        assert not server.calls
        assert f"calibrated on {planned['checks']} held-out" in cli(*command, "--calibrate").out
    assert planned["requests"] == len(server.calls) > plain["requests"]
    shown = {pic.key for call in server.calls for pic, _ in examples(call)}
    assert len(shown) == 120 - planned["checks"]
    assert not shown & {pic.key for call in server.calls for _, pic in queries(call)}


def test_with_too_few_checks_none_is_paid_for_and_the_number_is_raw(pets, cli):
    with pets.served() as server:
        finished = cli("label", "images", "-e", "examples", "--calibrate", *pets.flags)
    assert "raw, not tested against labels" in finished.out
    assert "Too few" in finished.err
    assert [(len(examples(c)), len(queries(c))) for c in asked(server)] == [(9, 12)]


@pytest.mark.parametrize(
    ("column", "value", "calibrated"),
    [("source", "human", True), ("source", "local", False), ("group", "one camera", True)],
)
def test_machine_labels_do_not_calibrate_and_one_big_group_does(
    collection, column, value, calibrated
):
    pets = collection(tests=40, edge=8)
    rows = [(f"images/{n}.png", name, value * (n > 0)) for n, name in enumerate(pets.expected)]
    held_out = write_rows("held.csv", [("image", "label", column), *rows])
    with pets.served():
        assert pets.label(held_out=held_out).summary["calibrated"] is calibrated


def test_a_held_out_table_counts_with_its_corrections(collection):
    pets = collection(tests=40, edge=8)
    with pets.served():
        pets.label(output="held.csv")
        rows = [(f"images/{n}.png", name) for n, name in enumerate(pets.expected)]
        write_rows("held.corrections.csv", [("image", "label"), *rows])
        summary = pets.label(held_out="held.csv").summary
    assert (summary["calibrated"], summary["checks"]) == (True, 40)


def test_held_out_images_are_not_examples_and_are_never_replaced(pets, cli):
    with pets.served():
        command = ["label", "images", "-e", "examples", *pets.flags]
        assert "share their content" in cli(*command, "--held-out", "examples").err
        assert "is an input" in cli(*command, "--held-out", "truth.csv", "-o", "truth.csv").err


def test_only_the_checks_that_were_answered_are_counted(collection):
    pets = collection(shots=21, edge=8)
    pets.labels |= {pixel_key(path): "teapot" for path in (pets.examples / "cat").iterdir()}
    with pets.served():
        summary = pets.label(shots=1, calibrate=True).summary
    assert (summary["calibrated"], summary["checks"]) == (True, 40)
