"""Timing the built-in encoders with nothing to download.

The models have the real architectures and random weights, and the images are JPEG files of
random crops from scikit-learn's two photographs.
"""

import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks.common import print_table
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.images import encode_images
from manyshot.items import Item
from manyshot.store import Store
from manyshot.streams import chunks

SIZE, EDGE = 224, 256


@contextmanager
def models_and_images(count):
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as name, patch.dict("os.environ", MANYSHOT_CACHE=name):
        yield save_models(Path(name)), list(save_images(Path(name), count))


def save_models(root):
    torch.manual_seed(0)
    small = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    models = {
        "SigLIP": transformers.SiglipModel(transformers.SiglipConfig()),
        "DINOv2": transformers.Dinov2Model(small),
    }
    square = {"height": SIZE, "width": SIZE}
    for name, model in models.items():
        model.save_pretrained(root / name)
        transformers.ViTImageProcessorPil(size=square, resample=3).save_pretrained(root / name)
    return [EncoderSpec(str(root / name), SIZE, built_in=True) for name in models]


def save_images(root, count):
    photos, random = load_sample_images().images, np.random.default_rng(0)
    across, down = 640 - EDGE, 427 - EDGE
    for place in random.choice(2 * across * down, count, replace=False):
        photo, left, top = np.unravel_index(place, (2, across, down))
        crop = photos[photo][top : top + EDGE, left : left + EDGE]
        Image.fromarray(crop).save(path := root / f"{place}.jpg", quality=90)
        yield path


def rate(run, paths, repeats):
    """The median and the range, after a run to warm up."""
    run(paths[: len(paths) // 4])
    rates = []
    for _ in range(repeats):
        started = time.perf_counter()
        run(paths)
        rates.append(len(paths) / (time.perf_counter() - started))
    return statistics.median(rates), min(rates), max(rates)


def plain_loop(specs, device, precision, batch_size):
    processors = [transformers.AutoImageProcessor.from_pretrained(spec.name) for spec in specs]
    models = [transformers.AutoModel.from_pretrained(s.name, dtype=precision) for s in specs]
    models = [model.to(device) for model in models]

    @torch.inference_mode()
    def run(paths):
        for some in chunks(paths, batch_size):
            batch = [Image.open(path).convert("RGB") for path in some]
            for processor, model in zip(processors, models, strict=True):
                inputs = processor(batch, return_tensors="pt").to(device, model.dtype)
                getattr(model, "vision_model", model)(**inputs).pooler_output.cpu()

    return run


def from_files_to_a_new_store(specs, models, hardware, paths):
    with tempfile.TemporaryDirectory() as folder, Store(folder) as store:
        encoders = [models.encoder(spec, store, hardware) for spec in specs]
        for encoded in encode_images(encoders, map(Item, paths)):
            assert len(encoded) == len(encoders)


def print_rates(measured):
    print_table(
        ["Run", "Images a second", "Range"],
        [[run, f"{m:,.1f}", f"{low:,.1f} to {high:,.1f}"] for run, (m, low, high) in measured],
    )
