"""Finding small things: with examples of each class, from sound examples alone, and where."""

import json
import logging

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import roc_auc_score

import manyshot
from benchmarks.common import SOUND_CLASSES, parser, print_table

RATES = 0.01, 0.05, 0.1
FEW = 5
"""Examples of the one kind of defect that is added to the sound ones."""


class Scene:
    def __init__(self, folder):
        self.folder, self.sound = folder, SOUND_CLASSES[folder.name]
        self.truth = pd.read_csv(folder / "truth.csv")
        self.images = [folder / image for image in self.truth.image]
        self.is_defect = (self.truth.label != self.sound).to_numpy()
        self.examples = {
            one.name: sorted(one.iterdir()) for one in sorted(folder.glob("examples/*"))
        }
        self.defects = [name for name in self.examples if name != self.sound]

    def label(self, examples, **options):
        return manyshot.label(self.images, examples, progress=False, **options).table

    def area(self, scores, rows=slice(None)):
        return f"{roc_auc_score(self.is_defect[rows], np.asarray(scores)[rows]):.3f}"

    def masks(self):
        """Of each defective image, by its row."""
        if (coco := self.folder / "truth_boxes.json").exists():
            coco = json.loads(coco.read_text())
            for image in coco["images"]:
                mask = np.zeros((image["height"], image["width"]), bool)
                for box in (a["bbox"] for a in coco["annotations"] if a["image_id"] == image["id"]):
                    x, y, width, height = map(round, box)
                    mask[y : y + height, x : x + width] = True
                if mask.any():
                    yield self.images.index(self.folder / image["file_name"]), mask
        for row, image in enumerate(self.images):
            if (path := self.folder / "truth_masks" / f"{image.stem}.png").exists():
                yield row, np.asarray(Image.open(path).convert("L")) > 127

    def boxes(self, table):
        """How many touch a defect, and the median share of the image that one covers."""
        touches, shares = [], []
        for row, mask in self.masks():
            x, y, width, height = map(int, table["where"][row].split(","))
            touches.append(mask[y : y + height, x : x + width].any())
            shares.append(width * height / mask.size)
        return (
            [f"{sum(touches)} of {len(touches)}", f"{np.median(shares):.1%}"]
            if touches
            else ["", ""]
        )


def with_every_class(scene):
    table = scene.label(scene.examples, scores=True, where=True, catch=scene.defects)
    is_flagged = table.flagged.astype(bool)
    yield f"{(table.label == scene.truth.label).mean():.1%}"
    yield scene.area(table[[f"score:{name}" for name in scene.defects]].sum(axis=1))
    yield f"{is_flagged[scene.is_defect].mean():.0%} caught, {is_flagged.mean():.0%} flagged"
    yield from scene.boxes(table)


def with_sound_alone(scene):
    sound = {scene.sound: scene.examples[scene.sound]}
    for rate in RATES:
        table = scene.label(sound, false_alarms=rate, where=True)
        if rate == RATES[0]:
            yield from (len(sound[scene.sound]), scene.area(table.oddness))
        is_caught = table.status == "unknown"
        yield f"{is_caught[~scene.is_defect].mean():.1%}, {is_caught[scene.is_defect].mean():.0%}"
    yield scene.boxes(table)[0]


def with_a_few_defects(scene):
    """The first kind of defect gets a few examples, and the others are never seen."""
    kind, sound = scene.defects[0], {scene.sound: scene.examples[scene.sound]}
    yield kind
    is_seen = (scene.truth.label == kind).to_numpy()
    for examples in sound, sound | {kind: scene.examples[kind][:FEW]}:
        table = scene.label(examples, allow_unknown=True, false_alarms=RATES[1])
        is_caught = (table.label != scene.sound).to_numpy()
        parts = ~scene.is_defect, is_seen, scene.is_defect & ~is_seen
        yield ", ".join(f"{is_caught[rows].mean():.0%}" for rows in parts if rows.any())


TABLES = {
    with_every_class: ["Accuracy", "Area", "`--catch` at 95%", "Boxes on a defect", "Box's size"],
    with_sound_alone: ["Examples", "Area", *(f"At {r:.0%}" for r in RATES), "Boxes on a defect"],
    with_a_few_defects: ["Added", "Sound examples alone", f"With {FEW} of that kind"],
}


def main():
    flags = parser(__doc__)
    flags.add_argument("--sets", nargs="+", choices=SOUND_CLASSES, default=SOUND_CLASSES)
    given = flags.parse_args()
    logging.disable(logging.WARNING)
    scenes = [Scene(given.data / name) for name in given.sets]
    for measure, headings in TABLES.items():
        print_table(["Set", *headings], ([one.folder.name, *measure(one)] for one in scenes))
        print()


if __name__ == "__main__":
    main()
