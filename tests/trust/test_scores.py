import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import manyshot
from manyshot.core.task import Prediction, Status
from manyshot.stats.scores import agreeing, class_scores
from tests.review.test_server import Page
from tests.support import read_rows, write_rows

COLUMNS = ["score:cat", "score:dog", "score:fox"]
SEEDED = settings(derandomize=True, max_examples=100, deadline=None, database=None)
PROBABILITIES = st.lists(st.floats(1e-6, 1 - 1e-6), min_size=2, max_size=8)


def labelled(**options):
    return manyshot.label("images", "examples", scores=True, progress=False, **options).table


@SEEDED
@given(PROBABILITIES, st.floats(0, 1))
def test_one_label_has_its_confidence_and_leads_if_it_can(own, confidence):
    own = dict(zip("abcdefgh", sorted(own, reverse=True), strict=False))
    scores = class_scores(Prediction(Status.OK, ("a",), confidence, scores=own), list(own), False)
    assert (scores[0], scores.sum()) == (confidence, pytest.approx(1))
    assert (np.diff(scores[1:]) <= 1e-12).all()
    # Where the confidence is the label's own score, the labeler's odds stand, and it need not lead.
    is_own = abs(own["a"] - confidence) < 1e-4
    assert scores.argmax() == 0 or confidence < 1 / len(own) + 1e-4 or is_own


@SEEDED
@given(PROBABILITIES, st.floats(0.3, 0.999))
def test_several_labels_multiply_to_the_confidence(own, confidence):
    own = dict(zip("abcdefgh", own, strict=False))
    labels = tuple(name for name, chance in own.items() if chance > 0.5)
    scores = class_scores(Prediction(Status.OK, labels, confidence, scores=own), list(own), True)
    assert tuple(np.array(list(own))[scores > 0.5]) == labels
    assert np.maximum(scores, 1 - scores).prod() == pytest.approx(confidence, abs=1e-3)


def test_scores_follow_the_other_columns_and_change_none(blurry, cli):
    pets = blurry(2, shots=20, tests=40)
    (pets.images / "broken.png").write_text("words")
    write_rows("list.csv", [("image", "site"), *((path, "a") for path in pets.images.iterdir())])
    cli("label", "list.csv", "-e", "examples", "-o", "plain.csv")
    cli("label", "list.csv", "-e", "examples", "--scores")
    plain, table = pd.read_csv("plain.csv"), pd.read_csv("labels.csv")
    assert list(table) == [*plain, *COLUMNS]
    assert table[list(plain)].equals(plain)
    ok = table[table.status == "ok"]
    assert list(ok[COLUMNS].idxmax(axis=1)) == [f"score:{name}" for name in ok.label]
    assert list(ok[COLUMNS].max(axis=1)) == list(ok.confidence)
    np.testing.assert_allclose(ok[COLUMNS].sum(axis=1), 1, atol=1e-5)
    assert table[table.status != "ok"][COLUMNS].isna().all(axis=None)


@pytest.mark.parametrize("options", [{}, {"held_out": "truth.csv"}], ids=str)
def test_multi_label_scores_agree_with_the_labels_and_the_confidence(blurry, options):
    blurry(1.5, shots=20, tests=40)
    table = labelled(multi_label=True, **options)
    scores = table[COLUMNS].to_numpy()
    assert [";".join(np.array(["cat", "dog", "fox"])[row > 0.5]) for row in scores] == [
        *table.label
    ]
    np.testing.assert_allclose(np.maximum(scores, 1 - scores).prod(1), table.confidence, atol=1e-4)


def test_an_unknown_row_leaves_the_classes_what_its_confidence_does_not_take(blurry):
    pets = blurry(0.3, shots=10)
    pets.add(pets.images / "99.png", "teapot")
    row = labelled(allow_unknown=True).iloc[-1]
    assert (row.status, row[COLUMNS].sum() + row.confidence) == ("unknown", pytest.approx(1))


def test_a_prompted_model_shares_the_rest_evenly_and_says_so(pets, cli):
    with pets.served():
        finished = cli("label", "images", "-e", "examples", "--scores", *pets.flags)
    assert "gives no class scores" in finished.err
    assert [read_rows("labels.csv")[1][name] for name in COLUMNS] == ["0.05", "0.9", "0.05"]


def test_an_earlier_runs_scores_never_pass_for_this_ones(blurry):
    blurry(1)
    labelled(output="first.csv")
    again = manyshot.label("first.csv", "examples", progress=False).table
    assert [name for name in again if "score:" in name] == [f"input_{name}" for name in COLUMNS]


def test_a_corrected_row_loses_its_scores_and_a_relabelled_one_gets_new_ones(blurry, cli):
    blurry(1, shots=6)
    labelled(output="labels.csv")
    page = Page("examples")
    page.ask("decide", labels={0: ["lynx"]})
    cli("export", "labels.csv", "-o", "out.jsonl")
    first, second, *_ = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert (first["score:cat"], second["score:dog"]) == (None, second["confidence"])
    assert "error" not in page.work("relabel")
    for row in read_rows("labels.csv"):
        assert row[f"score:{row['label']}"] == row["confidence"]
        assert sum(float(row[name]) for name in (*COLUMNS, "score:lynx")) == pytest.approx(1, 1e-5)


def test_rows_agree_with_their_confidence_together_as_each_does_alone():
    draw = np.random.default_rng(0)
    own, confidence = draw.dirichlet(np.full(5, 0.3), 200) + 1e-9, draw.uniform(0.1, 1, 200)
    chosen = own == own.max(axis=1, keepdims=True)
    together = agreeing(own, chosen, confidence)
    assert together == pytest.approx(np.array(list(map(agreeing, own, chosen, confidence))))
    assert together.sum(axis=1) == pytest.approx(1)
    assert together[chosen] == pytest.approx(confidence)
    can_lead = confidence > 0.21
    assert (together.argmax(axis=1) == own.argmax(axis=1))[can_lead].all()
