"""Images a second on EuroSAT: the whole `eval` command on an empty store, against plain loops.

A plain loop runs transformers with its models already loaded, on an even sample of the images.
"""

import os
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
from PIL import Image

from benchmarks.common import manyshot, measured, parser, print_table
from manyshot.core.streams import CORES, chunks
from manyshot.encoders.checkpoint import fetch_checkpoint
from manyshot.encoders.presets import DINO, SIGLIP

BATCH_SIZE, SAMPLE = 16, 160
INSTRUCTIONS = ("avx2", "avx512_f", "avx512_bf16", "avx512_vnni", "avx_vnni", "amx_tile", "neon")
SHOTS = ("--shots", 16)


def seconds_an_image(name, paths, size=224, precision="float32"):
    folder, square = fetch_checkpoint(name).folder, {"height": size, "width": size}
    processor = transformers.AutoImageProcessor.from_pretrained(
        folder, size=square, do_center_crop=False
    )
    model = transformers.AutoModel.from_pretrained(folder, dtype=precision)

    @torch.inference_mode()
    def run(paths):
        for some in chunks(paths, BATCH_SIZE):
            inputs = processor([Image.open(p).convert("RGB") for p in some], return_tensors="pt")
            getattr(model, "vision_model", model)(**inputs.to(model.dtype))

    run(paths[:BATCH_SIZE])
    started = time.monotonic()
    run(paths)
    return (time.monotonic() - started) / len(paths)


def command(folder, *flags):
    """Its images a second, examples included, and its accuracy."""
    with tempfile.TemporaryDirectory() as store:
        run = measured(
            "eval", folder / "truth.csv", "-e", folder / "examples", "--store", store, *flags
        )
    images = run.summary["items"] + run.summary["examples"]
    return images / run.seconds, f"{run.summary['accuracy']:.1%}"


def runs(folder, released, has_bfloat16):
    paths = sorted(folder.glob("test/*"))
    sample = paths[:: len(paths) // SAMPLE][:SAMPLE]
    siglip, dino = (seconds_an_image(name, sample) for name in (SIGLIP, DINO))
    yield "Plain SigLIP and DINOv2, float32", (both := 1 / (siglip + dino)), "", both
    if has_bfloat16:
        halves = [seconds_an_image(name, sample, precision="bfloat16") for name in (SIGLIP, DINO)]
        yield "Plain SigLIP and DINOv2, bfloat16", 1 / sum(halves), "", both
    yield "`local`, 16 examples a class", *command(folder, *SHOTS), both
    if released:
        with patch.dict(os.environ, PYTHONPATH=str(released / "src")):
            yield "The same, in the first release", *command(folder, *SHOTS), both
    fast = command(folder, "--model", "local:fast")
    yield "Plain SigLIP, float32", 1 / siglip, "", 1 / siglip
    yield "`local:fast`", *fast, 1 / siglip
    own = 1 / seconds_an_image(DINO, sample, size=112)
    yield "Plain DINOv2 at 112 px, float32", own, "", own
    yield "`local:fast`", *fast, own


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--released", type=Path, help="a checkout of commit 3e9d757")
    given, has = arguments.parse_args(), torch.cpu.get_capabilities()
    folder = given.data / "eurosat"
    transformers.logging.disable_progress_bar()
    for model in ("local", "local:fast"):  # The graphs are built once for a machine.
        with tempfile.TemporaryDirectory() as store:
            flags = ("--model", model, "--shots", 2, "--store", store)
            manyshot("fit", "-e", folder / "examples", "-o", Path(store, "a.manyshot"), *flags)
    print(f"{CORES} cores with", *filter(has.get, INSTRUCTIONS))
    print_table(
        ["Run", "Images a second", "Times the float32 loop above it", "Accuracy"],
        (
            [name, f"{rate:.1f}", f"{rate / plain:.1f}", accuracy]
            for name, rate, accuracy, plain in runs(folder, given.released, has.get("avx512_bf16"))
        ),
    )


if __name__ == "__main__":
    main()
