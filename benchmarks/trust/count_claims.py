"""Claims about `count` with no checks: overall, by batch, and beside the QuaPy library."""

from importlib.util import find_spec

import numpy as np
from sklearn.base import BaseEstimator

import manyshot
from benchmarks.trust.label_claims import MIXED_SETS
from benchmarks.trust.samples import SETS
from benchmarks.trust.trial import Claim, Run, by, held, mark, scored_counts
from manyshot.labelers.local.labeler_file import read_fit

PEERS = ("ACC", "PACC", "EMQ", "DMy", "KDEyML")


def measure_counts(trial):
    runs = [("", trial.first)]
    if trial.sample.name in MIXED_SETS:
        runs += [(", one class 90%", run) for run in trial.skewed.values()]
    for case, run in runs:
        figures = scored_counts(run.count()["counts"], run.rows.truth)
        yield {"set": trial.sample.name + case, "images": len(run.rows)} | figures


def counts_table(runs):
    for name, some in by(runs, "set"):
        yield _about_counts(name, some) | mark(some.held.sum() >= 0.9 * some.intervals.sum())


def measure_batches(trial):
    if "batch" not in trial.sample.collection:
        return
    rows, summary = trial.first.rows, trial.first.count("batch")
    parts = [scored_counts(c, rows.truth[rows.batch == name]) for name, c in summary["by"].items()]
    totals = {key: sum(part[key] for part in parts) for key in parts[0]}
    yield totals | {"width": totals["width"] / len(parts), "images": len(rows)}


def batches_table(runs):
    for name, some in by(runs, "set"):
        yield _about_counts(name, some) | mark(
            some.held.sum() >= 0.9 * some.intervals.sum(),
            some.error.mean() <= 1.1 * some.labels_error.mean(),
        )


def _about_counts(name, runs):
    return {
        "Set": name,
        "Images": f"{runs.images.mean():.0f}",
        "Error of the labels": f"{runs.labels_error.mean():.1f}",
        "Error of `count`": f"{runs.error.mean():.1f}",
        "Intervals held": held(runs),
        "Their width": f"{runs.width.mean():.1f}",
    }


class GivenScores(BaseEstimator):
    """QuaPy's methods take a classifier, and this one's features are its answer."""

    def fit(self, scores, _):
        self.classes_ = np.arange(scores.shape[1])
        return self

    def predict_proba(self, scores):
        return scores

    def predict(self, scores):
        return scores.argmax(axis=1)


def fitted_peers(held_out):
    from quapy.method import aggregative

    scores, actual = held_out.scores, held_out.actual.argmax(axis=1)
    given = {"classifier": GivenScores().fit(scores, actual), "fit_classifier": False}
    peers = {name: getattr(aggregative, name)(**given, val_split=None) for name in PEERS}
    for peer in peers.values():
        peer.fit(scores, actual)
    # The scores are for an equal mix, whatever the examples' own.
    peers["EMQ"].train_prevalence = np.full(scores.shape[1], 1 / scores.shape[1])
    return peers


def measure_quapy(trial):
    """A saved labeler gives both sides the same scores, of held-out examples and of the images."""
    if not find_spec("quapy"):
        return
    file = trial.new_folder() / "saved.manyshot"
    labeler = manyshot.fit(trial.table_of(), output=file, **trial.options)
    if not (held_out := read_fit(file).classifier.checks):
        return
    peers = fitted_peers(held_out)
    for rows in trial.skewed_collections.values():
        images, output = list(rows.image), trial.new_folder() / "labels.csv"
        result = labeler.label(images, output=output, progress=False)
        counts = Run(output, result.summary, result.table).count()["counts"]
        table = labeler.label(images, class_mix="equal", scores=True, progress=False).table
        scores = table.filter(like="score:").to_numpy()
        true = np.array([(rows.label == name).sum() for name in labeler.classes])
        errors = {n: np.abs(p.predict(scores) * len(rows) - true).sum() for n, p in peers.items()}
        yield scored_counts(counts, rows.label) | errors | {"images": len(rows)}


def quapy_table(runs):
    for name, some in by(runs, "set"):
        errors = some[list(PEERS)].mean()
        yield {
            "Set": name,
            "Images": f"{some.images.mean():.0f}",
            "Error of the labels": f"{some.labels_error.mean():.1f}",
            "Error of `count`": f"{some.error.mean():.1f}",
            "QuaPy's best": f"{errors.min():.1f} ({errors.idxmin()})",
            "Its median": f"{errors.median():.1f}",
        } | mark(some.error.mean() <= errors.median())


CLAIMS = {
    "counts": Claim("90% of `count`'s intervals hold.", SETS, measure_counts, counts_table),
    "batches": Claim(
        "With `--by`, 90% of intervals hold, and the error is at most a tenth above the labels'.",
        ("coffee",),
        measure_batches,
        batches_table,
    ),
    "quapy": Claim(
        "Where one class is 90% of the images, `count` errs no more than the median of five of "
        "QuaPy's methods.",
        ("eurosat", "coffee", "tiles"),
        measure_quapy,
        quapy_table,
    ),
}
