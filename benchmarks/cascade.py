"""The cascade's decisions on EuroSAT, with stand-ins for the second model on a loopback server.

One replays GPT-4V's zero-shot answers, as recorded by GPT4Vis (Wu et al. 2023). The others are
simulators that know the truth and err at random: their accuracy is a setting, not a finding.
"""

import csv
import random

import manyshot
from benchmarks.common import parser, print_table, truth_of
from tests.loopback import PixelReader, pixel_key, queries, serve

HELD_OUT = 500


def replayed(folder):
    with (folder / "gpt4v_zero_shot.csv").open(encoding="utf-8", newline="") as file:
        return {folder / row["image"]: row["label"] for row in csv.DictReader(file)}


def simulated(truth, accuracy, seed):
    generator, classes = random.Random(seed), sorted(set(truth.values()))
    return {
        path: name
        if generator.random() < accuracy
        else generator.choice([other for other in classes if other != name])
        for path, name in truth.items()
    }


def measure(folder, answers, seed):
    pairs = list(truth_of(folder).items())
    random.Random(seed).shuffle(pairs)
    held_out, tests = pairs[:HELD_OUT], pairs[HELD_OUT:]
    local = manyshot.evaluate(tests, folder / "examples", progress=False).summary
    reader = PixelReader({pixel_key(path): name for path, name in answers.items()})
    with serve("compatible", reader) as server:
        cascade = manyshot.evaluate(
            tests,
            folder / "examples",
            held_out=held_out,
            escalate_to=f"compatible:stand-in-{random.random()}",  # Never answered from the store.
            base_url=server.url,
            shots=1,
            spot_checks=False,  # The stand-in knows only the test images.
            progress=False,
        ).summary
    return {
        "local": local["accuracy"],
        "second": sum(answers[path] == name for path, name in tests) / len(tests),
        "cascade": cascade["accuracy"],
        "escalated": cascade["escalated"] / len(tests),
        "sent": len({pic.key for call in server.calls for _, pic in queries(call)}) / len(pairs),
        "check": f"{cascade['checks_fixed']} fixed, {cascade['checks_broken']} broken",
    }


def rows(folder, seeds):
    truth = truth_of(folder)
    for seed in range(seeds):
        seconds = {f"Simulator set to {x:.0%}": simulated(truth, x, seed) for x in (0.98, 1)}
        for name, answers in ({"GPT-4V, replayed": replayed(folder)} | seconds).items():
            m = measure(folder, answers, seed)
            gain = (m["cascade"] - m["local"]) / (m["second"] - m["local"])
            shares = [
                f"{m[key]:.1%}" for key in ("local", "second", "cascade", "escalated", "sent")
            ]
            yield [name, seed, m["check"], *shares, f"{gain:.0%}" if name in seconds else ""]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=3)
    given = arguments.parse_args()
    headings = ["Second model", "Seed", "Check", "Local", "Second alone", "Cascade", "Escalated"]
    print_table(
        [*headings, "Sent, with checks", "Of the gain"], rows(given.data / "eurosat", given.seeds)
    )
