"""`label` with default flags on EuroSAT, against loopback servers that each have a tight limit.

The servers know each image by its pixels, so this shows the protocol and no model's accuracy.
A minute of a rate limit lasts a second here.
"""

import logging
import os
import tempfile
from unittest.mock import patch

import manyshot
from benchmarks.common import labels_by_pixels, parser, print_table, truth_of
from tests.loopback import PixelReader, serve
from tests.support import model_for

FLAT = {"image_tokens": lambda *_: 64}
SERVERS = {
    "OpenAI, 200,000 tokens a minute": ("metered openai", {"minute": 1}),
    "OpenAI, 10,000 tokens a minute": (
        "metered openai",
        {"minute": 1, "tokens_per_minute": 10_000},
    ),
    "Gemini, 250,000 tokens a minute": ("free gemini", {"minute": 1}),
    "Azure, 50 images": ("azure", {}),
    "SGLang, 4 images": ("sglang", {}),
    "vLLM, 4,096 tokens": ("vllm", {"context": 4096, **FLAT}),
    "llama.cpp, 8,192 shared tokens": ("llama.cpp", {"context": 8192, "delay": 0.1, **FLAT}),
    "Ollama, 4,096 tokens": ("ollama", FLAT),
    "Ollama, 32,768 tokens at 768 an image": ("ollama", {"num_ctx": 32_768, "image_guess": 768}),
}


def measure(folder, truth, labels, kind, limit):
    right, lost = PixelReader(labels), PixelReader({}, default="Forest")

    def reader(call):
        return (right if "Label each image" in call.text else lost)(call)

    with serve(kind, reader, **limit) as server, tempfile.TemporaryDirectory() as store:
        os.environ.update(dict.fromkeys(["OPENAI_API_KEY", "GEMINI_API_KEY"], server.key or ""))
        model = {"model": model_for(kind), "base_url": server.url, "store": store}
        result = manyshot.label(list(truth), folder / "examples", progress=False, **model)
    summary = result.summary
    return [
        f"{(result.table.label == list(truth.values())).sum():,}",
        sum(call.status != 200 for call in server.calls),
        f"{summary['examples']:,}",
        summary.get("pack_examples", "None"),
        summary["batch_size"],
    ]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--only", default="", help="the servers whose names hold this")
    given = arguments.parse_args()
    truth = truth_of(folder := given.data / "eurosat")
    labels = labels_by_pixels(folder)
    logging.basicConfig(level=logging.WARNING)
    with patch("manyshot.labelers.prompted.sending.rate.MINUTE", 1.1):
        rows = [
            [name, *measure(folder, truth, labels, *server)]
            for name, server in SERVERS.items()
            if given.only in name
        ]
    print_table(["Limit", "Right, of 2,000", "Refused", "Examples", "Grids", "Batch"], rows)


if __name__ == "__main__":
    main()
