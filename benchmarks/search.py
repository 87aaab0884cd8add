"""How good `manyshot search` is beside plain float32 SigLIP, and how quick it is on the page.

A search's score is the share of its first ten results that are of the class, out of as many as
could be. Each class is searched for by its name, and by each of its first few examples alone.
"""

import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

import manyshot
from benchmarks.common import parser, print_table, truth_of
from manyshot.core.items import Item
from manyshot.core.streams import chunks
from manyshot.encoders.presets import SIGLIP, encoders_for
from manyshot.inputs.tables.writing import write_table
from manyshot.labelers.local.local_labeler import readable
from manyshot.labelers.local.views import unit
from manyshot.store import Store
from tests.review.browser import chromium, press, reviewing

FIRST, EXAMPLES_A_CLASS = 10, 4
WORDS = ("a river", "a red apple", "a dog asleep", "a cracked tile", "a deer at night", "a road")


def at_ten(labels, wanted, orders):
    shares = [
        np.sum(labels[order[:FIRST]] == name) / min(FIRST, np.sum(labels == name))
        for name, order in zip(wanted, orders, strict=True)
    ]
    return f"{np.mean(shares):.1%}"


def plain_siglip():
    """Its two towers, as functions that give unit vectors."""
    import torch
    from transformers import AutoModel, AutoProcessor

    model, processor = AutoModel.from_pretrained(SIGLIP), AutoProcessor.from_pretrained(SIGLIP)

    @torch.inference_mode()
    def of_images(paths):
        batches = ([Image.open(p).convert("RGB") for p in some] for some in chunks(paths, 16))
        found = (model.vision_model(**processor(images=b, return_tensors="pt")) for b in batches)
        return unit(np.concatenate([one.pooler_output.numpy() for one in found]))

    @torch.inference_mode()
    def of_texts(texts):
        tokens = processor(text=texts, padding="max_length", return_tensors="pt")
        return unit(model.text_model(tokens["input_ids"]).pooler_output.numpy())

    return of_images, of_texts


def quality(folder, classes, store, baseline):
    truth, examples = truth_of(folder), defaultdict(list)
    for path in sorted((folder / "examples").rglob("*.*")):
        examples[path.parent.name].append(path)
    names = sorted({*truth.values()})[:classes]
    images = [path for path, name in truth.items() if name in names]
    labels, places = np.array([truth[p] for p in images]), {str(p): n for n, p in enumerate(images)}
    likes = [(name, path) for name in names for path in examples[name][:EXAMPLES_A_CLASS]]

    def search(**query):
        found = manyshot.search(images, **query, top=FIRST, store=store, progress=False)
        return [places[image] for image in found.table.image]

    def row(method, by_name, by_example):
        wanted = [name for name, _ in likes]
        return method, at_ten(labels, names, by_name), at_ten(labels, wanted, by_example)

    yield row("manyshot", (search(text=n) for n in names), (search(like=p) for _, p in likes))
    if baseline:
        of_images, of_texts = plain_siglip()
        vectors = of_images(images)
        by_example = np.argsort(-of_images([path for _, path in likes]) @ vectors.T)
        for caption in ("{}", "This is a photo of {}."):
            texts = of_texts([caption.format(readable(name)) for name in names])
            yield row(f"SigLIP, `{caption}`", np.argsort(-texts @ vectors.T), by_example)


def stored_collection(folder, count):
    """Tiny files that all differ, with random vectors in a store of their own."""
    (folder / "images").mkdir()
    Image.new("RGB", (32, 32)).save(folder / "blank.png")
    blank, generator = (folder / "blank.png").read_bytes(), np.random.default_rng(0)
    names = [f"images/{number}.png" for number in range(count)]
    with Store(folder / "store") as store:
        encoders = encoders_for("local", store)
        for some in chunks(names, 5000):
            for name in some:
                (folder / name).write_bytes(blank + name.encode())
            keys = [Item(folder / name).key for name in some]
            for encoder in encoders:
                vectors = unit(generator.standard_normal((len(keys), 768), np.float32))
                encoder.save(dict(zip(keys, vectors, strict=True)), "int8")
    rows = ((name, "thing", 0.5) for name in names)
    write_table(folder / "labels.csv", ("image", "label", "confidence"), rows)


def speed(count):
    """From the key to the drawn results. The first search also reads the store and the model."""

    def timed(key):
        page.evaluate("document.getElementById('intro').textContent = ''")
        started = time.perf_counter()
        page.keyboard.press(key)
        page.get_by_text("most like").wait_for(timeout=0)
        page.locator("body[aria-busy=false]").wait_for(state="attached")
        seconds = time.perf_counter() - started
        press(page)
        page.wait_for_timeout(300)
        return seconds

    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        stored_collection(folder := Path(scratch), count)
        with reviewing(browser, folder / "labels.csv", "--store", folder / "store") as page:
            by_words = [page.fill("#words", words) or timed("Enter") for words in WORDS]
            by_image = [page.keyboard.press("ArrowRight") or timed("+") for _ in WORDS]
    times = by_words[0], statistics.median(by_words[1:]), statistics.median(by_image)
    yield f"{count:,}", *(f"{seconds:.2f} s" for seconds in times)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("part", choices=["quality", "speed"])
    arguments.add_argument("--set", default="grocery")
    arguments.add_argument("--classes", type=int, help="only the first so many")
    arguments.add_argument("--store", help="one that may have the set's features already")
    arguments.add_argument("--no-baseline", action="store_true")
    arguments.add_argument("--images", type=int, default=100_000)
    given = arguments.parse_args()
    if given.part == "speed":
        print_table(("Images", "First search", "By words", "More like this"), speed(given.images))
    else:
        rows = quality(given.data / given.set, given.classes, given.store, not given.no_baseline)
        print_table(("Method", "By name", "By one example"), rows)


if __name__ == "__main__":
    main()
