"""Wall time against the ideal: 40 requests with 1,000 examples, 2 s replies, four at a time."""

import math
import os
import tempfile
import time

from benchmarks.common import labels_by_pixels, manyshot, parser, print_table
from tests.loopback import PixelReader, serve

DELAY, CONCURRENCY, REQUESTS = 2, 4, 40
# A compatible server also gets a small first request, which counts against it here.
MODELS = ("openai:gpt-6-luna", "gemini:gemini-3.8-flash", "compatible:stand-in")


def main():
    folder = parser(__doc__).parse_args().data / "eurosat"
    reader = PixelReader(labels_by_pixels(folder))
    ideal = DELAY * (1 + math.ceil((REQUESTS - 1) / CONCURRENCY))
    rows = []
    for model in MODELS:
        provider = model.partition(":")[0]
        with serve(provider, reader, delay=DELAY) as server, tempfile.TemporaryDirectory() as store:
            os.environ[f"{provider.upper()}_API_KEY"] = server.key or ""
            started = time.monotonic()
            summary = manyshot(
                *("label", folder / "test", "-e", folder / "examples", "-o", f"{store}/labels.csv"),
                *("--model", model, "--base-url", server.url, "--store", store),
                *("--concurrency", CONCURRENCY),
            )
            wall = time.monotonic() - started
        rows.append([provider, summary["requests"], f"{wall:.1f} s", f"{wall / ideal:.2f}"])
    print_table(["Protocol", "Requests", "Whole command", f"Times the ideal {ideal} s"], rows)


if __name__ == "__main__":
    main()
