"""The inputs and commands that a release's files are recorded with, and replayed on.

Stored keys are hashes of these inputs, so a change here voids every recording. Add, never edit.
"""

import json
import shlex
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from manyshot.providers import openai
from tests.collage.support import CollageReader
from tests.loopback import pixel_key, serve
from tests.support import read_rows, speckled, write_rows

TINTS = {"cat": (100, 100, 100), "dog": (108, 100, 96), "fox": (100, 108, 96)}
ENCODER, REVISION = "tests/tiny-clip", "3e9d757" + "0" * 33
LOCAL = f"local:{ENCODER}"
PRICE = "in=2,cached=0.1,out=10"

_PAID = f"--model openai:gpt-6-luna --price {PRICE}"
_SECOND = f"--model {LOCAL} --escalate-to openai:gpt-6-luna --price {PRICE}"
# A budget belongs to its output's whole path, and this one is the same on every machine.
BUDGETED = f"label images -e examples {_PAID} --budget 1 -o memory://released/labels.csv"
OPEN_BATCH = f"label images -e examples {_PAID} --shots 1 --seed 7 --batch-api --batch-size 12"
HALF_A_TEAM = f"label images -e examples {_SECOND} --escalate-share 1 --seed 5 -o team.csv"
LOCAL_JOB = f"label images -e examples --model {LOCAL} -o local.csv"

# A release's recording has those of them that a later one must not pay for again.
PAID_JOBS = {
    "prompted": BUDGETED,
    "paper style": f"label images -e examples {_PAID} --style paper --shots 2 -o paper.csv",
    "models file": "label images -e examples --models models.toml --model lab -o lab.csv",
    "multi-label": f"label images -e several.csv {_PAID} --shots 2 -o several-out.csv",
    "self-labelled": f"label images --classes cat,dog,fox {_PAID} --context self-labelled "
    "--context-size 3 -o context.csv",
    "calibrated": f"label images -e examples {_PAID} --calibrate -o calibrated.csv",
    "team": f"label images -e examples {_SECOND} -o team.csv --overwrite",
    "packed": f"label images -e examples {_PAID} --pack-examples 2x2 --shots 4 -o packed.csv",
    "collages": f"label images -e examples {_PAID} --shots 1 --collage 2x2 -o collages.csv",
    "limited": f"label images -e examples --model openai:gpt-6-sol --price {PRICE} -o limited.csv",
    "cross-validated": f"eval -e grouped.csv {_PAID} --shots 2",
    "study": f"study shots truth.csv -e examples {_PAID} --shots 0,1 --no-local -o study",
}


def make_inputs():
    """In the working directory. PPM has no compression, so its bytes never change."""
    labels, listed = {}, {"examples": [], "images": []}
    for folder, count in {"examples": 90, "images": 36}.items():
        for number in range(count):
            name = list(TINTS)[number % 3]
            path = Path(folder, name if folder == "examples" else "", f"{number}.ppm")
            path.parent.mkdir(parents=True, exist_ok=True)
            speckled(path.as_posix(), tint=TINTS[name]).save(path)
            labels[pixel_key(path)] = name
            listed[folder].append((path.as_posix(), name))
    examples = list(enumerate(listed["examples"]))
    write_rows("truth.csv", [("image", "label"), *listed["images"]])
    grouped = [(*row, f"{row[1]} {number // 5}") for number, row in examples]
    write_rows("grouped.csv", [("image", "label", "group"), *grouped])
    several = [(image, f"{name};young" if n % 4 else name) for n, (image, name) in examples]
    write_rows("several.csv", [("image", "label"), *several])
    return labels


def snapshot_in(cache):
    """Where a hub cache keeps the tiny encoder."""
    repository = Path(cache, f"models--{ENCODER.replace('/', '--')}")
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(REVISION)
    return repository / "snapshots" / REVISION


@contextmanager
def openai_on_loopback(labels, monkeypatch):
    """An address is part of a recipe, so the server stands in where no recipe sees it."""
    reader = CollageReader(labels, lambda truth, _: [*truth[:3], "cat"][: len(truth)])
    provider = openai.OpenAI
    with serve("openai", reader) as server:
        monkeypatch.setenv("OPENAI_API_KEY", server.key)
        monkeypatch.setattr(
            openai, "OpenAI", lambda model: provider(replace(model, base_url=server.url))
        )
        yield server


def run(cli, command, *more):
    """The exit code, the summary, and the labels of any table that it wrote to disk."""
    words = shlex.split(command)
    finished = cli(*words, *more, "--json")
    assert finished.out, finished.err
    output = Path(words[words.index("-o") + 1] if "-o" in words else "")
    rows = read_rows(output) if output.suffix == ".csv" and output.exists() else []
    labels = " ".join(row["label"] for row in rows)
    return {"code": finished.code, "summary": json.loads(finished.out), "labels": labels}
