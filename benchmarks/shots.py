"""The local labeler's balanced accuracy from a few examples of each class, on the nine sets.

Each draw shows some examples, of different groups where they are known. The other groups, or the
test images, are the collection: the fit may learn from them unlabelled, and is scored on them.
The fit is the product's, on whole images. A close look would encode every image in every draw.
"""

import csv
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.common import parser, print_table
from benchmarks.settings import MIXES
from manyshot.core.items import Item
from manyshot.core.progress import no_progress
from manyshot.core.task import Task
from manyshot.encoders.presets import encoders_for
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.local.local_labeler import encode_names
from manyshot.labelers.local.self_training import SAMPLE_SIZE
from manyshot.labelers.local.views import EncodedExamples, stacked
from manyshot.store import Store
from tests.local.worlds import fit, predict

SETS = ("eurosat", "ucmerced", "ham10000", "pets", "tiles", "pcb", "coffee", "grocery", "traps")
FIGURES = ("Accuracy", "Without unlabelled images", "Confidence less accuracy")
_IN_ANOTHER_CHECKOUT = """
import pickle, sys
from benchmarks.shots import scores_of
pickle.dump(scores_of(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
"""


def listed(folder, on_test):
    """Each image's path, class and group."""
    table = folder / ("truth.csv" if on_test else "examples_grouped.csv")
    if not table.exists():
        paths = sorted(folder.glob("examples/**/*.*"))
        return [(path, path.parent.name, str(path)) for path in paths]
    with table.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file)
        return [(folder / r["image"], r["label"], r.get("group", r["image"])) for r in rows]


def encoded(folder, labeler, on_test):
    """The examples, the test images if they are wanted, and the class names."""
    lists = [listed(folder, False), *([listed(folder, True)] if on_test else [])]
    classes, parts = sorted({label for _, label, _ in lists[0]}), []
    for rows in lists:
        paths, labels, groups = zip(*rows, strict=True)
        vectors = list(labeler.encode(map(Item, paths), labeler.views, no_progress))
        features, marks = stacked(labeler.views, vectors), np.equal.outer(labels, classes)
        numbers = np.unique(groups, return_inverse=True)[1]
        parts.append(EncodedExamples(features, marks, numbers, marks.any(axis=1), True))
    reader = labeler.encoders[0]
    names = encode_names(reader, Task(tuple(classes))) if reader.checkpoint.reads_text else None
    return parts[0], parts[-1], names


def draw(examples, pool, shots, mix, most, seed):
    """The rows to show, and those to label. A quarter of each class's groups are never shown."""
    random, shown = np.random.default_rng(seed), []
    for members in examples.labels.T:
        groups = random.permutation(np.unique(examples.groups[members]))
        groups = groups[: min(shots, len(groups) * 3 // 4)]
        rows = [
            random.permutation(np.flatnonzero(members & (examples.groups == g))) for g in groups
        ]
        shown += [own[turn] for turn in range(shots) for own in rows if turn < len(own)][:shots]
    classes = pool.labels.shape[1]
    shares = [MIXES[mix](rank, classes) for rank in random.permutation(classes)]
    is_kept = random.random(len(pool.labels)) < pool.labels @ np.array(shares, float)
    if pool is examples:
        is_kept &= ~np.isin(pool.groups, pool.groups[shown])
    return random.permutation(shown), random.permutation(np.flatnonzero(is_kept))[:most]


def some_of(whole, rows):
    features = {view: vectors[rows] for view, vectors in whole.features.items()}
    return EncodedExamples(
        features, *(a[rows] for a in (whole.labels, whole.groups, whole.human)), True
    )


def scores_of(examples, pool, names, draws, is_balanced):
    """The `FIGURES` of each draw, in percent."""
    scores = []
    for shown, rest in draws:
        shown, rest = some_of(examples, shown), some_of(pool, rest)
        learned = fit(shown, names, unlabelled=rest)
        saved = fit(shown, names) if learned.unlabelled else learned
        (labels, confidence, _), (alone, _, _) = predict(learned, rest), predict(saved, rest)
        right, right_alone = ((said == rest.labels).all(axis=1) for said in (labels, alone))
        weights = 1 / (rest.labels @ rest.labels.sum(axis=0)) if is_balanced else None
        scores.append(np.average([right, right_alone, confidence - right], 1, weights))
    return 100 * np.array(scores)


def scores_in(checkout, *job):
    """By its fit, from the same vectors."""
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    command = [sys.executable, "-c", _IN_ANOTHER_CHECKOUT]
    return pickle.loads(subprocess.check_output(command, input=pickle.dumps(job), env=environment))


def cells(scores):
    """From (checkouts, draws, figures). The gain has its standard error over the draws."""
    means = [" to ".join(f"{one:.1f}" for one in pair) for pair in scores.mean(axis=1).T]
    gains = scores[-1, :, 0] - scores[0, :, 0]
    error = gains.std() / np.sqrt(max(len(gains) - 1, 1))
    return means + [f"{gains.mean():+.1f} ± {error:.1f}"] * (len(scores) > 1)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--against", type=Path, help="an earlier checkout to compare with")
    arguments.add_argument("--test", action="store_true", help="label the test images")
    arguments.add_argument("--shots", type=int, default=2)
    arguments.add_argument("--draws", type=int, default=20)
    arguments.add_argument("--images", type=int, default=SAMPLE_SIZE, help="the most to label")
    arguments.add_argument(
        "--mix",
        choices=MIXES,
        default="equal",
        help="any other skews the collection, and gives plain accuracy",
    )
    arguments.add_argument("--model", default="local")
    arguments.add_argument("--sets", nargs="+", default=SETS)
    given = arguments.parse_args()
    if given.against and not (given.against / "src" / "manyshot").is_dir():
        arguments.error(f"{given.against} is not a checkout of manyshot")

    def rows(labeler):
        every = []
        for name in given.sets:
            examples, pool, names = encoded(given.data / name, labeler, given.test)
            asked = examples, pool, given.shots, given.mix, given.images
            draws = [draw(*asked, seed) for seed in range(given.draws)]
            job = examples, pool, names, draws, given.mix == "equal"
            before = [scores_in(given.against, *job)] if given.against else []
            every.append(np.array([*before, scores_of(*job)]))
            yield [name, *cells(every[-1])]
        yield ["Mean", *cells(np.mean(every, axis=0))]

    with Store(None) as store:
        labeler = LocalLabeler(given.model, encoders_for(given.model, store))
        print_table(["Set", *FIGURES, *["Gain"] * bool(given.against)], rows(labeler))


if __name__ == "__main__":
    main()
