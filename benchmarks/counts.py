"""Counts of collections in which one class is 90%, beside QuaPy's and ppi-python's.

It needs `pip install ".[benchmarks]"`. The dataset's labels play the person who checks.
"""

import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from ppi_py import ppi_mean_ci
from quapy.method import aggregative
from sklearn.base import BaseEstimator

import manyshot
from benchmarks.common import parser, print_table, skewed, truth_of
from manyshot.jobs.count import count_job
from manyshot.labelers.local.labeler_file import read_fit
from manyshot.labels.audit import risk_of_round
from manyshot.trust.counting import Cell, checked_count, miss_bound

PEERS = ("ACC", "PACC", "EMQ", "DMy", "KDEyML")
CHECKS = {"eurosat": 75, "tiles": 150}


class GivenScores(BaseEstimator):
    """QuaPy's methods take a classifier, and this one's features are its answer."""

    def fit(self, scores, _):
        self.classes_ = np.arange(scores.shape[1])
        return self

    def predict_proba(self, scores):
        return scores

    def predict(self, scores):
        return scores.argmax(axis=1)


def peers_on(checks):
    scores, actual = checks.scores, checks.actual.argmax(axis=1)
    kinds = {name: getattr(aggregative, name) for name in PEERS}
    given = {"classifier": GivenScores().fit(scores, actual), "fit_classifier": False}
    peers = {name: kind(**given, val_split=None) for name, kind in kinds.items()}
    for peer in peers.values():
        peer.fit(scores, actual)
    # The scores are for an equal mix, whatever the examples' own.
    peers["EMQ"].train_prevalence = np.full(scores.shape[1], 1 / scores.shape[1])
    return peers


def without_checks(labeler, peers, truth, scratch):
    """Each method's summed error over the classes, and the share of the intervals that hold."""
    output, actual = scratch / "labels.csv", Counter(truth.values())
    labeler.label(list(truth), output=output, overwrite=True, progress=False)
    counts = count_job(output, None, None, overwrite=False)["counts"]
    table = labeler.label(list(truth), class_mix="equal", scores=True, progress=False).table
    scores = table.filter(like="score:").to_numpy()
    found = {key: [counts[n][key] for n in labeler.classes] for key in ("labelled", "estimate")}
    found |= {name: peer.predict(scores) * len(truth) for name, peer in peers.items()}
    true = np.array([actual[name] for name in labeler.classes])
    errors = {name: np.abs(estimates - true).sum() for name, estimates in found.items()}
    holds = [counts[n]["low"] <= actual[n] <= counts[n]["high"] for n in labeler.classes]
    return errors | {"holds": np.mean(holds)}


def cells(said, actual, checked):
    for rows, guess in ((said, 1), (~said, 0)):
        yield Cell(rows.sum(), (rows & checked).sum(), (rows & checked & actual).sum(), guess)


def with_checks(labeler, truth, common, checks, draws):
    """For each class, how often its interval holds and how wide it is; then the miss bound's."""
    rare = [name for name in labeler.classes if name != common]
    table = labeler.label(list(truth), catch=rare, progress=False).table
    labels, actual = table.label.to_numpy(), np.array(list(truth.values()))
    flagged, wanted, found = table.flagged.to_numpy(bool), actual != common, defaultdict(list)
    for draw in range(draws):
        checked = np.random.default_rng(draw).permutation(len(actual)) < checks
        for name in labeler.classes:
            said, has = labels == name, actual == name
            parts = (has[checked], said[checked], said[~checked])
            theirs = np.ravel(ppi_mean_ci(*(part.astype(float) for part in parts), alpha=0.05))
            ours = checked_count(cells(said, has, checked))[1:]
            for who, (low, high) in {"ours": ours, "ppi": theirs * len(actual)}.items():
                found[who, name].append((low - 1e-6 <= has.sum() <= high + 1e-6, high - low))
        caught, missed = (
            checked_count([cell], risk_of_round(1)) for cell in cells(flagged, wanted, checked)
        )
        bound = miss_bound(missed, caught)
        found["miss", ""].append((1 - flagged[wanted].mean() <= bound, bound))
    means = {key: np.mean(np.nan_to_num(pairs), axis=0) for key, pairs in found.items()}
    return means, flagged[wanted].mean(), flagged.mean()


def checked_row(name, results):
    row = [name, CHECKS[name]]
    for who in ("ours", "ppi", "miss"):
        own = np.array([m for means, *_ in results for key, m in means.items() if key[0] == who])
        size = f"{own[:, 1].mean():.0%}" if who == "miss" else f"{own[:, 1].mean():.1f}"
        row += [f"{own[:, 0].mean():.1%} ({own[:, 0].min():.1%})", size]
    return [*row, *(f"{share:.1%}" for share in np.mean([r[1:] for r in results], axis=0))]


def main():
    warnings.simplefilter("ignore")
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=5)
    arguments.add_argument("--draws", type=int, default=1000)
    given, unchecked, checked = arguments.parse_args(), [], []
    for name in ("eurosat", "tiles", "ham10000"):
        folder = given.data / name
        with tempfile.TemporaryDirectory() as scratch:
            file, truth = Path(scratch, "saved.manyshot"), truth_of(folder)
            labeler = manyshot.fit(folder / "examples", output=file, progress=False)
            peers = peers_on(read_fit(file).classifier.checks)
            commons = ["free"] if name == "tiles" else labeler.classes
            runs = [
                without_checks(labeler, peers, skewed(truth, common, 0.9, seed), Path(scratch))
                for common in commons
                for seed in range(given.seeds)
            ]
        mean = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
        best = min(PEERS, key=mean.get)
        errors = [f"{mean[key]:.1f}" for key in ("labelled", "estimate", best)]
        unchecked.append([name, *errors[:2], f"{errors[2]} ({best})", f"{mean['holds']:.1%}"])
        if name in CHECKS:
            results = [
                with_checks(labeler, skewed(truth, common, 0.9), common, CHECKS[name], given.draws)
                for common in commons
            ]
            checked.append(checked_row(name, results))
    print("With no checks: the error in images, summed over the classes.")
    print_table(["Set", "As labelled", "`count`", "QuaPy's best", "Intervals hold"], unchecked)
    print("\nWith checks: how often the limits hold, and in brackets for the worst case.")
    headings = ["`count` holds", "Width", "ppi-python holds", "Width", "Miss bound holds", "Bound"]
    print_table(["Set", "Checks", *headings, "Caught", "Flagged"], checked)


if __name__ == "__main__":
    main()
