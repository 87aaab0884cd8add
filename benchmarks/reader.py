"""Pairs of recordings of one reader on the same images: does a choice of prompt matter?"""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import parser, print_table, truth_of
from benchmarks.record import RECORDED
from benchmarks.replay import recorded
from manyshot.core.wording import in_points
from manyshot.stats.metrics import compare, paired_scores

# A set, and two recordings with their names. Those with a folder came with the data.
PAIRS = [
    ("ham10000", "`compact`", "ham10000_compact", "`paper`", "ham10000_paper"),
    ("ham10000", "Random collages", "ham10000_collage", "`similar`", "ham10000_collage_similar"),
    ("ham10000", "Random collages", "ham10000_collage", "Single", "reader/36_shot_packed_all"),
    ("tiles", "Random collages", "tiles_collage", "Single", "reader/16_shot_all"),
]


def row(data, name, first_name, first, other_name, other):
    folder = data / name
    truth = {path.name: label for path, label in truth_of(folder).items()}
    answers = [recorded((folder if "/" in f else RECORDED) / f"{f}.csv") for f in (first, other)]
    images, classes = list(answers[0]), sorted({*truth.values()})
    outcomes = [
        compare([(truth[i],) for i in images], [(said[i][0],) for i in images], classes, False)
        for said in answers
    ]
    found = paired_scores(*outcomes)
    sure = np.array([answers[0][image][1] or 0 for image in images])
    difference = "{} ({} to {})".format(
        *(in_points(found[k]) for k in ("difference", "low", "high"))
    )
    scores = (
        f"{n}: {o.value():.1%}" for n, o in zip((first_name, other_name), outcomes, strict=True)
    )
    return [name, len(images), *scores, difference, f"{roc_auc_score(outcomes[0].right, sure):.2f}"]


if __name__ == "__main__":
    data = parser(__doc__).parse_args().data
    headings = ["Set", "Images", "First", "Second", "Difference", "The first's confidence, AUC"]
    print_table(headings, (row(data, *pair) for pair in PAIRS))
