"""Keeping every image's patches, and their distances to each example's, which manyshot never does.

The trials give hundreds of sets of examples, and each would look at the whole collection again.
"""

import hashlib
import os

import numpy as np

from manyshot.encoders.onnx_tower import OnnxTower

BLOCK = 64
"""A bank has a multiple of this many patches of each example, so banks share whole blocks."""

_encode, _nearest = OnnxTower.encode_patches, OnnxTower.nearest_cosines


def keep_patches_in(folder):
    cosines = {}

    def encode_patches(tower, images):
        for pixels in images:
            name = f"{hashlib.sha256(pixels).hexdigest()} {pixels.shape} {tower.precision}.npy"
            if not (path := folder / name).exists():
                part = folder / f"{os.getpid()} {id(pixels)}.npy"
                np.save(part, *_encode(tower, [pixels]))
                part.replace(path)
            yield np.load(path)

    def nearest_cosines(tower, patches, known):
        if known.shape[1] % BLOCK or len(known) == 1:
            return _nearest(tower, patches, known)
        found = cosines.setdefault(hash(patches[-1, :, :4].tobytes()), {})
        blocks = {
            hash(b[-1, :, 0].tobytes()): b for b in np.split(known, known.shape[1] // BLOCK, 1)
        }
        for key in blocks.keys() - found.keys():
            found[key] = _nearest(tower, patches, blocks[key].copy())
        return np.max([found[key] for key in blocks], axis=0)

    folder.mkdir(parents=True, exist_ok=True)
    OnnxTower.encode_patches, OnnxTower.nearest_cosines = encode_patches, nearest_cosines
