"""Images a second: the whole `eval` command on an empty store, against a plain float32 loop."""

import tempfile
import time
from pathlib import Path

import torch
import transformers
from PIL import Image
from torch.nn.functional import normalize

from benchmarks.common import measured, parser, print_table
from manyshot.encoders.presets import encoders_for
from manyshot.items import Item
from manyshot.store import Store

BATCH_SIZE = 16
SQUARE = {"size": {"height": 224, "width": 224}, "do_center_crop": False}
INSTRUCTIONS = ("avx2", "avx512_f", "avx512_bf16", "avx512_vnni", "amx_tile")


def plain_loop(encoder, paths):
    """The features, and the seconds that they took once the model was loaded."""
    folder, rows = encoder.checkpoint.folder, []
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **SQUARE)
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    started = time.monotonic()
    for start in range(0, len(paths), BATCH_SIZE):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH_SIZE]]
        with torch.inference_mode():
            inputs = processor(images, return_tensors="pt")
            if encoder.checkpoint.reads_text:
                rows.append(model.get_image_features(**inputs).pooler_output)
            else:
                states = model(**inputs).last_hidden_state
                halves = normalize(states[:, 0]), normalize(states[:, 1:].mean(dim=1))
                rows.append(torch.cat(halves, dim=1))
    return normalize(torch.cat(rows)).numpy(), time.monotonic() - started


def images_of(folder):
    return sorted([*folder.glob("examples/*/*"), *folder.glob("test/*")])


def evaluate(folder, store, model="local"):
    sets = (folder / "truth.csv", "-e", folder / "examples")
    return measured("eval", *sets, "--model", model, "--store", store)


def row(name, rate, plain_rate, run=None):
    accuracy = f"{run.summary['accuracy']:.1%}" if run else ""
    return [name, f"{rate:.1f}", f"{rate / plain_rate:.1f}", accuracy]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--set", default="ucmerced", help="for the default labeler")
    given = arguments.parse_args()
    folder, eurosat = given.data / given.set, given.data / "eurosat"
    paths, many = images_of(folder), images_of(eurosat)
    with tempfile.TemporaryDirectory() as scratch, Store(Path(scratch, "plain")) as store:
        encoders, seconds = encoders_for("local", store), 0
        default = evaluate(folder, Path(scratch, "default"))
        for encoder in encoders:
            # With these in its store, the command scores the plain features by the same head.
            features, taken = plain_loop(encoder, paths)
            encoder.save(dict(zip((Item(p).key for p in paths), features, strict=True)), "float32")
            seconds += taken
        plain = evaluate(folder, store.folder)
        siglip_rate = len(sample := many[::20]) / plain_loop(encoders[0], sample)[1]
        fast = evaluate(eurosat, Path(scratch, "fast"), "local:fast")
    plain_rate = len(paths) / seconds
    has = torch.cpu.get_capabilities()
    print(f"{torch.get_num_threads()} cores with", *filter(has.get, INSTRUCTIONS))
    print_table(
        ["Run", "Images a second", "Times the plain loop", "Accuracy"],
        [
            row(f"Plain SigLIP and DINOv2, {given.set}", plain_rate, plain_rate, plain),
            row(f"`local`, {given.set}", len(paths) / default.seconds, plain_rate, default),
            row("Plain SigLIP, eurosat", siglip_rate, siglip_rate),
            row("`local:fast`, eurosat", len(many) / fast.seconds, siglip_rate, fast),
        ],
    )


if __name__ == "__main__":
    main()
