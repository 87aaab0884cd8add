"""Clips made from camera-trap stills, with the animal in a tenth of the frames, beside the stills.

Each clip is ten seconds of H.264 with sensor noise. One second shows a still, and the other nine
show empty stills: one that is held, as a fixed camera's is, or nine different ones.
"""

import csv
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import SOUND_CLASSES, manyshot, parser, print_table, truth_of
from tests.clips import write_clip

EMPTY = SOUND_CLASSES["traps"]
SECONDS, RATE, NOISE = 10, 2, 2
FORMS = {"one empty scene": 1, "nine empty scenes": SECONDS - 1}


def write_table(path, labels):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("image", "label"), *labels.items()])
    return path


def make_clips(stills, empties, scenes, folder):
    """Returns each clip's label, and the second in which its own still shows."""
    rng, labels, seconds = np.random.default_rng(0), {}, {}
    for number, (still, label) in enumerate(stills.items()):
        others = rng.choice([one for one in empties if one != still], scenes, replace=False)
        shown = [*np.resize(others, SECONDS - 1)]
        shown.insert(second := int(rng.integers(SECONDS)), still)
        size = [edge // 2 * 2 for edge in Image.open(still).size]
        pixels = np.array([Image.open(one).convert("RGB").resize(size) for one in shown])
        pixels = pixels.repeat(RATE, axis=0)
        noisy = pixels + NOISE * rng.standard_normal((*pixels.shape[:3], 1), "f4")
        pictures = [*map(Image.fromarray, noisy.round().clip(0, 255).astype(np.uint8))]
        options = {"qmax": "69", "crf": "18", "preset": "veryfast"}
        path = write_clip(folder / f"{number}.mp4", pictures, rate=RATE, **options)
        labels[path], seconds[path.name] = label, second
    return labels, seconds


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="local")
    arguments.add_argument("--size", type=int, help="how many of the test stills to use")
    arguments.add_argument("--store", help="one to keep, so that another run encodes nothing")
    given = arguments.parse_args()
    folder = given.data / "traps"
    examples = {path: path.parent.name for path in sorted(folder.glob("examples/*/*"))}
    tests = truth_of(folder)
    empties = [[p for p, label in some.items() if label == EMPTY] for some in (examples, tests)]
    tests = dict([*tests.items()][: given.size])

    def row(names, labels, learned, seconds=None):
        truth, output = write_table(scratch / "truth.csv", labels), scratch / "labels.csv"
        flags = "--model", given.model, "--store", given.store or scratch / "store", "--overwrite"
        summary = manyshot("label", truth, "--examples", learned, "-o", output, *flags)
        with output.open(encoding="utf-8", newline="") as file:
            pairs = [*zip(csv.DictReader(file), labels.values(), strict=True)]
        right = np.array([one["label"] == label for one, label in pairs])
        is_empty = np.array([label == EMPTY for _, label in pairs])
        timed = [
            int(float(one["time"])) == seconds[Path(one["image"]).name]
            for one, label in pairs
            if seconds and one["label"] == label != EMPTY
        ]
        shares = right, right[~is_empty], right[is_empty], [summary["mean_confidence"]], timed
        return [*names, *(f"{np.mean(some):.1%}" if len(some) else "" for some in shares)]

    def rows():
        yield row(["Stills", "Stills"], tests, folder / "examples")
        for form, scenes in FORMS.items():
            clips, seconds = make_clips(tests, empties[1], scenes, scratch / form / "test")
            yield row([f"Clips, {form}", "Stills"], clips, folder / "examples", seconds)
            learned, _ = make_clips(examples, empties[0], scenes, scratch / form / "examples")
            learned = write_table(scratch / "examples.csv", learned)
            yield row([f"Clips, {form}", "Clips"], clips, learned, seconds)

    headings = ["Labelled", "Examples", "Accuracy", "Of animals", "Of empty ones", "Confidence"]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        print_table([*headings, "Right time"], rows())


if __name__ == "__main__":
    main()
