"""The local labeler's settings beside others, on the examples alone: it never opens a test set.

Some examples are shown. The rest, in an equal or a skewed mix, stand in for the unlabelled images.
"""

import csv
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from benchmarks.common import parser, print_table
from manyshot.core.items import Item
from manyshot.core.progress import no_progress
from manyshot.core.task import Task
from manyshot.encoders.presets import encoders_for
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.local.fitting import Fitting
from manyshot.labelers.local.local_labeler import encode_names
from manyshot.labelers.local.views import EncodedExamples, stacked
from manyshot.store import Store
from tests.local.worlds import predict

MIXES = {
    "equal": lambda rank, classes: 1,
    "tail": lambda rank, classes: 0.05 ** (rank / classes),
    "mild tail": lambda rank, classes: 0.25 ** (rank / classes),
    "absent": lambda rank, classes: rank >= classes / 5,
    "half absent": lambda rank, classes: rank >= classes / 2,
}


@dataclass(frozen=True)
class Case:
    name: str
    shots: int
    mix: str = "equal"
    model: str = "local"

    def __str__(self):
        usual = ("equal", "local")
        parts = (self.name, self.shots, self.mix, self.model)
        return ", ".join(str(part) for part in parts if part not in usual)


MANY = [Case("eurosat", 16), Case("eurosat", 60), Case("ucmerced", 20), Case("ham10000", 30)]
OBJECTS = [Case("pets", 2), Case("pets", 2, model="local:fast")]
FEW = [Case("eurosat", 2, mix) for mix in MIXES] + [Case("eurosat", 5), Case("eurosat", 16)]
FEW += [Case("eurosat", 5, "mild tail"), Case("ucmerced", 2), Case("ucmerced", 2, "absent")]
FEW += [Case("ham10000", 5), Case("ham10000", 5, "tail"), Case("tiles", 3)]
NEVER = 2.0
# Each setting, the other values to try, and where it matters.
SETTINGS = {
    "heads.INNER_SPREAD": ([0.3, 1.0], [Case("eurosat", 2), Case("ham10000", 5), *OBJECTS, *MANY]),
    "heads.NAME_BESIDE_PROTOTYPES": ([0.1, NEVER], [Case("eurosat", 2), Case("pets", 2)]),
    "balancing.NAME_PULL": ([0.0, 0.7], [Case("eurosat", 2), Case("ucmerced", 2), Case("pets", 2)]),
    "fitting.BURSTS_TO_TRUST": ([0], [Case("tiles", 15)]),
    "routing.TOLERANCE": ([0.0, 0.004], MANY),
    "self_training.LEAST_SURENESS": ([0.0, NEVER], FEW),
    "self_training.MOST_SKEW": ([1.0], FEW[:5]),
    "self_training.PULL": ([0.0, 1.0], FEW[:5]),
}


class Examples:
    """One set's, encoded. Where its groups are known, no group is both shown and scored."""

    def __init__(self, folder, model, store):
        paths = sorted(folder.glob("examples/*/*"))
        self.task = Task(tuple(sorted({path.parent.name for path in paths})))
        labeler = LocalLabeler(model, encoders_for(model, store))
        vectors = labeler.encode(map(Item, paths), labeler.views, no_progress)
        self.features = stacked(labeler.views, list(vectors))
        self.classes = np.array([self.task.classes.index(path.parent.name) for path in paths])
        reader = labeler.encoders[0]
        self.names = encode_names(reader, self.task) if reader.checkpoint.reads_text else None
        groups = {}
        if (table := folder / "examples_grouped.csv").exists():
            with table.open(encoding="utf-8", newline="") as file:
                groups = {folder / row["image"]: row["group"] for row in csv.DictReader(file)}
        self.groups = np.unique([groups.get(p, str(p)) for p in paths], return_inverse=True)[1]

    def split(self, case, random):
        count, order = len(self.task.classes), random.permutation(self.groups.max() + 1)
        shown, rest = [], []
        for rank, number in enumerate(random.permutation(count)):
            members = np.flatnonzero(self.classes == number)
            members = members[np.argsort(order[self.groups[members]])]
            shown += list(members[: min(case.shots, len(members) * 3 // 4)])
            rest += list(
                members[len(members) - round(len(members) * MIXES[case.mix](rank, count)) :]
            )
        rest = np.array(rest)
        return self.rows(np.array(shown)), self.rows(
            rest[~np.isin(self.groups[rest], self.groups[shown])]
        )

    def rows(self, rows):
        features = {view: whole[rows] for view, whole in self.features.items()}
        labels = self.classes[rows, None] == np.arange(len(self.task.classes))
        return EncodedExamples(features, labels, np.arange(len(rows)), np.ones(len(rows), bool))

    def score(self, case, seed):
        """The accuracy, and the share that the large encoder saw."""
        shown, rest = self.split(case, np.random.default_rng(seed))
        fitting = Fitting(self.task, shown, self.names)
        if views := fitting.views_to_sample(len(rest.labels)):
            fitting.learn_from({view: rest.features[view] for view in views})
        labels, _, sent = predict(classifier := fitting.classifier(), rest)
        large = 1 if classifier.route.first.encoders > 1 else sent.mean()
        return (labels == rest.labels).all(axis=1).mean(), large


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=4)
    arguments.add_argument("--only", default="", help="a part of a setting's name")
    given, sets, as_set = arguments.parse_args(), {}, {}

    def cell(case):
        if (key := (case.name, case.model)) not in sets:
            with Store(None) as store:
                sets[key] = Examples(given.data / case.name, case.model, store)
        scores = [sets[key].score(case, seed) for seed in range(given.seeds)]
        return "{:.1%} ({:.0%})".format(*np.mean(scores, axis=0))

    def row(setting, values, case):
        if case not in as_set:
            as_set[case] = cell(case)
        cells = [case, as_set[case]]
        for value in values:
            with patch(f"manyshot.labelers.local.{setting}", value):
                cells.append(cell(case))
        return cells

    print("Accuracy, and in brackets the share of images that took the large encoder.")
    for setting, (values, cases) in SETTINGS.items():
        if given.only in setting:
            print(f"\n{setting}")
            print_table(["Set, shots", "As set", *values], (row(setting, values, c) for c in cases))


if __name__ == "__main__":
    main()
