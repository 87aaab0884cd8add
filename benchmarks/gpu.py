"""The built-in encoders on a CUDA card: images a second, and agreement with ONNX Runtime."""

import argparse
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from benchmarks.common import print_table
from benchmarks.random_models import (
    from_files_to_a_new_store,
    models_and_images,
    plain_loop,
    print_rates,
    rate,
)
from manyshot.encoders import images
from manyshot.encoders.encoder import LazyModel
from manyshot.encoders.hardware import Hardware
from manyshot.encoders.presets import ModelCache
from manyshot.encoders.stages import Stage
from manyshot.streams import CORES, chunks

PLAIN_BATCH, PLAIN_IMAGES, COMPARED_IMAGES = 64, 2048, 64


def networks_alone(specs, path):
    towers = [LazyModel(spec, Hardware("cuda")).tower for spec in specs]
    pixels = towers[0].prepare(Image.open(path))

    def run(paths):
        for some in chunks(paths, images.GPU_BATCH_SIZE):
            for tower in towers:
                tower.encode_images([pixels] * len(some))

    return run


def speeds(specs, paths, repeats):
    run, few = partial(from_files_to_a_new_store, specs, ModelCache()), paths[:PLAIN_IMAGES]
    for precision in ("float32", "bfloat16"):
        loop = plain_loop(specs, "cuda", precision, PLAIN_BATCH)
        yield f"A plain loop, {precision}", rate(loop, few, repeats)
    with patch.object(images, "GPU_BATCH_SIZE", 8):
        yield "manyshot, batches of 8", rate(partial(run, Hardware("cuda")), few, repeats)
    yield "manyshot", rate(partial(run, Hardware("cuda")), paths, repeats)
    yield "manyshot, float32", rate(partial(run, Hardware("cuda", "float32")), paths, repeats)
    yield "The networks alone", rate(networks_alone(specs, paths[0]), paths, repeats)
    yield "manyshot on the CPU", rate(partial(run, Hardware("cpu")), paths[:512], repeats)


def agreements(spec, paths):
    """The worst image's cosine at the worst stage, less what all the images share."""

    def features(hardware):
        tower = LazyModel(spec, hardware).tower
        return tower.encode_images([tower.prepare(Image.open(p)) for p in paths], alone=True)

    expected = features(Hardware("cpu", "float32"))
    for precision in ("float32", "float16", "bfloat16"):
        found, cosines = features(Hardware("cuda", precision)), []
        for stage in Stage:
            a, b = (rows[stage] - expected[stage].mean(axis=0) for rows in (found, expected))
            cosines.append((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))
        yield f"{np.min(cosines):.5f}"


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--images", type=int, default=10_000)
    arguments.add_argument("--repeats", type=int, default=3)
    given = arguments.parse_args()
    print(f"{torch.cuda.get_device_name()}, {CORES} cores, PyTorch {torch.__version__}")
    with models_and_images(given.images) as (specs, paths):
        print_rates(speeds(specs, paths, given.repeats))
        print_table(
            ["Encoder", "float32", "float16", "bfloat16"],
            [[Path(spec.name).name, *agreements(spec, paths[:COMPARED_IMAGES])] for spec in specs],
        )


if __name__ == "__main__":
    main()
