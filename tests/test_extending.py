"""A labeler that is added as docs/architecture.md says."""

from dataclasses import replace
from pathlib import Path

import pytest

import manyshot
from manyshot.core.options import Hardware, LocalOptions
from manyshot.core.summary import Estimate, Spending
from manyshot.core.task import Prediction, Status
from manyshot.labelers.factory import LABELERS, LabelerKind
from manyshot.labelers.interface import Labeler, Plan
from tests.support import read_rows


class FirstClass(Labeler):
    name = "first"

    def plan(self, task, examples, items):
        return FirstClassPlan(task.classes[:1], len(items))


class FirstClassPlan(Plan):
    def __init__(self, labels, count):
        self.answers = [Prediction(Status.OK, labels, 0.9)] * count

    def estimate(self):
        return Estimate()

    def run(self, progress):
        yield from enumerate(self.answers)

    def spent(self):
        return Spending()


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    kind = LabelerKind(lambda factory, options, manner: FirstClass(), uses=[Hardware])
    monkeypatch.setitem(LABELERS, "first", kind)


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("label images", "Labelled 12 of 12 with first"),
        ("label images --dry-run", "It is free"),
        ("label images --calibrate", "calibrated on"),
        ("eval truth.csv -o report", "Accuracy: 33.3%"),
        ("eval", "cross-validated in 5 folds"),
        ("tune --no-local", "--model first"),
        ("study shots truth.csv --shots 1,2 --no-local -o study", "Wrote study"),
    ],
)
def test_it_serves_every_job(collection, cli, command, printed):
    collection(shots=25, edge=8)
    assert printed in cli(*command.split(), "-e", "examples", "--model", "first").out


def test_a_study_counts_its_examples_and_tune_repeats_its_options(collection, cli, monkeypatch):
    collection(shots=25, edge=8)
    first = ("-e", "examples", "--model", "first", "--no-local")
    cli("study", "shots", "truth.csv", "--shots", "1,2", "-o", "study", *first)
    assert [float(row["examples"]) for row in read_rows("study/curve.csv")] == [0, 3, 6]
    monkeypatch.setitem(LABELERS, "first", replace(LABELERS["first"], uses=[LocalOptions]))
    assert "--model first --no-self-train" in cli("tune", "--no-self-train", *first).out


def test_it_serves_the_estimator(pets):
    paths = sorted(Path("examples").glob("*/*"))
    fitted = manyshot.ManyshotClassifier("first").fit(paths, [path.parent.name for path in paths])
    assert list(fitted.predict(paths[-2:])) == ["cat", "cat"]


def test_it_is_warned_of_the_options_that_it_does_not_use(pets, cli):
    flags = "--model first --device cpu --seed 1 --no-self-train --batch-size 3"
    done = cli("label", "images", "-e", "examples", *flags.split())
    assert "The model first has no use for --no-self-train, --batch-size." in done.err
