"""The prompted labeler and its studies on a real model, SmolVLM-256M, at a size a CPU can bear."""

import csv
from collections import Counter
from pathlib import Path

from benchmarks.common import manyshot, parser, truth_of
from tests.real_servers.smolvlm import llama_server, transformers_server

CLASSES = ("airplane", "beach", "forest", "harbor", "parkinglot")
JSON = ("--style", "json")
SINGLY = ("--batch-size", "1", "--concurrency", "1")
# Each run's server, command, test images a class, and flags.
RUNS = {
    "llama": (llama_server, ["eval"], 4, ["--shots", "1", *JSON]),
    "transformers": (transformers_server, ["eval"], 1, ["--shots", "1"]),
    "shots": (llama_server, ["study", "shots"], 2, ["--shots", "1,2", *JSON, *SINGLY]),
    "batching": (
        llama_server,
        ["study", "batching"],
        2,
        ["--shots", "1", "--batch-size", "1,2,5", "--concurrency", "1", *JSON],
    ),
    "ablation": (
        llama_server,
        ["study", "ablation"],
        2,
        ["--context-size", "4", "--concurrency", "1", *JSON],
    ),
    "prompts": (llama_server, ["study", "prompts"], 1, ["--shots", "1", *SINGLY]),
    "cost": (llama_server, ["study", "cost"], 2, ["--shots", "1", "--batch-size", "2", *JSON]),
}


def write_subset(path, labelled, each):
    seen = Counter()
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "label"])
        for image, label in labelled:
            seen[label] += 1
            if label in CLASSES and seen[label] <= each:
                writer.writerow([image, label])
    return path


def main():
    arguments = parser(__doc__)
    arguments.add_argument("output", type=Path)
    arguments.add_argument("runs", nargs="*", help=f"of {', '.join(RUNS)}; by default all")
    given = arguments.parse_args()
    folder, output = given.data / "ucmerced", given.output
    output.mkdir(parents=True, exist_ok=True)
    labelled = [(path, path.parent.name) for path in sorted(folder.glob("examples/*/*"))]
    examples = write_subset(output / "examples.csv", labelled, 30)
    for name in given.runs or RUNS:
        start_server, command, each, flags = RUNS[name]
        truth = write_subset(output / f"truth{each}.csv", truth_of(folder).items(), each)
        with start_server() as server:
            # With room to reason, this model rambles for minutes.
            spec, models = f"compatible:{server.model}", output / "models.toml"
            models.write_text(f"[models.smolvlm]\nmodel = {spec!r}\nreasoning_tokens = 0\n")
            model = ["--model", "smolvlm", "--models", models, "--base-url", server.url]
            summary = manyshot(*command, truth, "-e", examples, "-o", output / name, *model, *flags)
        shown = ("statuses", "accuracy", "requests", "results")
        print(name, {key: summary[key] for key in shown if key in summary}, flush=True)


if __name__ == "__main__":
    main()
