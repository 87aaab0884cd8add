"""Keeping every image's patches on disk, which manyshot never does.

The trials give hundreds of sets of examples, and each would look at the whole collection again.
"""

import hashlib
import os

import numpy as np

from manyshot.encoders.onnx_tower import OnnxTower

_encode = OnnxTower.encode_patches


def keep_patches_in(folder):
    def encode_patches(tower, images):
        for pixels in images:
            name = f"{hashlib.sha256(pixels).hexdigest()} {pixels.shape} {tower.precision}.npy"
            if not (path := folder / name).exists():
                np.save(
                    part := folder / f"{os.getpid()} {id(pixels)}.npy", *_encode(tower, [pixels])
                )
                part.replace(path)
            yield np.load(path)

    folder.mkdir(parents=True, exist_ok=True)
    OnnxTower.encode_patches = encode_patches
