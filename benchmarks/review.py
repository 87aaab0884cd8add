"""How the review page's speed depends on the size of the table, measured in Chromium."""

import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.common import parser, print_table, truth_of
from manyshot.inputs.tables.writing import write_table
from tests.review.browser import chromium, reviewing

# Rows, and how many of them were reviewed before.
CASES = [(1_000, 0), (100_000, 0), (100_000, 10_000)]
KEYS = {"Next page": "]", "Next class": ".", "Accept one": "Enter"}
REPEATS = 9
PAUSE_MS = 400
# Seconds from a key to the redrawn page, without the thumbnails, which load as they come into view.
TIMED = """(key) => new Promise((resolve) => {
    const started = performance.now();
    const seconds = () => (performance.now() - started) / 1000;
    const done = () => document.body.ariaBusy === "false" && resolve(seconds());
    new MutationObserver(done).observe(document.body, { attributes: true });
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
})"""


def make_table(folder, truth, size, reviewed):
    """Each row is a link of its own to one of the set's images."""
    generator, images, rows = random.Random(0), list(truth), []
    (folder / "images").mkdir(parents=True)
    for number in range(size):
        image = images[number % len(images)]
        os.symlink(image, folder / "images" / f"{number}.jpg")  # noqa: PTH211
        rows.append((f"images/{number}.jpg", truth[image], round(generator.random(), 4)))
    write_table(folder / "labels.csv", ("image", "label", "confidence"), rows)
    write_table(
        folder / "labels.corrections.csv", ("image", "label"), (r[:2] for r in rows[:reviewed])
    )
    return folder / "labels.csv"


def measure(browser, table):
    started = time.perf_counter()
    with reviewing(browser, table) as page:
        seconds = [time.perf_counter() - started]
        for key in KEYS.values():
            times = []
            for _ in range(REPEATS):
                page.wait_for_timeout(PAUSE_MS)
                times.append(page.evaluate(TIMED, key))
            seconds.append(statistics.median(times))
    return seconds


def main():
    truth = truth_of(parser(__doc__).parse_args().data / "eurosat")
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        times = [
            measure(browser, make_table(Path(scratch) / str(number), truth, *case))
            for number, case in enumerate(CASES)
        ]
    rows = [
        (
            f"{size:,}",
            f"{reviewed:,}",
            *(
                f"{1000 * t:,.0f} ms ({t / base:.1f}x)"
                for t, base in zip(row, times[0], strict=True)
            ),
        )
        for (size, reviewed), row in zip(CASES, times, strict=True)
    ]
    print_table(("Rows", "Reviewed", "Start to first page", *KEYS), rows)


if __name__ == "__main__":
    main()
