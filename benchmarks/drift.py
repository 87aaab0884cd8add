"""How often the drift warning is raised, for clean, skewed and blurred collections.

Each seed has its own examples, 5 or 16 a class or all, and its own draw of the test images.
"""

from functools import cache
from itertools import cycle

import numpy as np
from PIL import Image, ImageFilter

import manyshot
from benchmarks.common import parser, print_table, skewed, truth_of

SHOTS = {
    "eurosat": (5, 16, None),
    "tiles": (16, None),
    "ucmerced": (5, 16, None),
    "ham10000": (5, 16, None),
    "pets": (None,),
}
SIZE, BLURRED = 200, 100


@cache
def blurred(path):
    return Image.open(path).convert("RGB").filter(ImageFilter.GaussianBlur(2))


def row(folder, seeds):
    truth, found = truth_of(folder), {"clean": [], "skewed": [], "blurred": []}
    for seed, shots in zip(range(seeds), cycle(SHOTS[folder.name])):
        labeler = manyshot.fit(folder / "examples", shots=shots, seed=seed, progress=False)
        random = np.random.default_rng(seed)
        collections = {
            "clean": [random.permutation(list(truth))[:SIZE] for _ in range(5)],
            "skewed": [skewed(truth, name, 0.9, seed) for name in labeler.classes],
            "blurred": [map(blurred, list(truth)[:BLURRED])] if folder.name == "eurosat" else [],
        }
        for kind, some in collections.items():
            drifts = (labeler.label(list(one), progress=False).summary["drift"] for one in some)
            found[kind] += [drift for drift in drifts if drift is not None]
    return [folder.name, *(f"{sum(d)} of {len(d)}" if d else "" for d in found.values())]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=6)
    given = arguments.parse_args()
    rows = (row(given.data / name, given.seeds) for name in SHOTS)
    print_table(["Set", "Clean", "One class 90%", "Blurred by 2 px"], rows)
