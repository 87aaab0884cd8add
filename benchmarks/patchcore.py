"""anomalib's PatchCore with its defaults: `python patchcore.py SOUND IMAGES SCORES.json`.

It imports nothing of manyshot, so that it can run in an environment of its own.
"""

import json
import sys
from pathlib import Path

import torch
from anomalib.data.utils import read_image
from anomalib.models import Patchcore

BATCH_SIZE = 8


def batches(paths, transform):
    for start in range(0, len(paths), BATCH_SIZE):
        some = paths[start : start + BATCH_SIZE]
        yield torch.stack([transform(read_image(path, as_tensor=True)) for path in some])


@torch.no_grad()
def main():
    sound, images = (sorted(Path(folder).iterdir()) for folder in sys.argv[1:3])
    torch.manual_seed(0)
    patchcore = Patchcore()
    network, transform = patchcore.model.train(), patchcore.pre_processor.transform
    network.feature_extractor.eval()
    for batch in batches(sound, transform):
        network(batch)
    patchcore.fit()
    network.eval()
    scores = [network(batch).pred_score.flatten() for batch in batches(images, transform)]
    names = (path.name for path in images)
    Path(sys.argv[3]).write_text(
        json.dumps(dict(zip(names, torch.cat(scores).tolist(), strict=True)))
    )


if __name__ == "__main__":
    main()
