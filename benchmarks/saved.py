"""A saved labeler on an empty store: its time for one image, against an image's in a batch."""

import statistics
import tempfile
import time
from pathlib import Path

import manyshot
from benchmarks.common import parser, print_table


def seconds(labeler, images):
    started = time.perf_counter()
    assert set(labeler.label(images).table.status) == {"ok"}
    return time.perf_counter() - started


def measure(model, folder, scratch, batch):
    """Batches and single images take turns, so that a busy spell slows both alike."""
    file, images = scratch / "saved.manyshot", iter(sorted((folder / "test").iterdir()))
    manyshot.fit(folder / "examples", model=model, shots=4, store=scratch / "fit", output=file)
    labeler = manyshot.load(file, store=scratch / "empty")
    seconds(labeler, next(images))  # Loads the encoders.
    alone, together = [], []
    for _ in range(3):
        together.append(seconds(labeler, [next(images) for _ in range(batch)]) / batch)
        alone += [seconds(labeler, next(images)) for _ in range(10)]
    one, each = statistics.median(alone), statistics.median(together)
    return [f"`{model}`", f"{1000 * one:.0f} ms", f"{1000 * each:.0f} ms", f"{one / each:.2f}"]


def main():
    folder, rows = parser(__doc__).parse_args().data / "eurosat", []
    for model, batch in {"local": 48, "local:fast": 256}.items():
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(measure(model, folder, Path(scratch), batch))
    print_table(["Model", "One image", "An image in a batch", "Ratio"], rows)


if __name__ == "__main__":
    main()
