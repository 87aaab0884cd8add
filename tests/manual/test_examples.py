"""The manual's examples, run page by page on a small collection with stand-in models."""

import json
import re
import shlex
import shutil
import tomllib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import ExifTags, Image

import manyshot
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.presets import PRESETS
from manyshot.providers.model import connect
from tests.clips import numbered, write_clip
from tests.loopback import PixelReader, serve
from tests.manual.test_pages import PAGES
from tests.scale.workers import without_a_cluster
from tests.support import read_rows, write_rows

BLOCK = re.compile(r"^```(sh|python|jinja|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Such lines install manyshot, or need data from elsewhere. CI and other tests cover them.
NOT_HERE = re.compile(r"pip install|DATA/|s3://")


def examples_in(page):
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language != "sh":
            yield language, text
            continue
        lines = text.replace("\\\n", " ").splitlines()
        yield from ((language, line) for line in lines if line and not NOT_HERE.search(line))


def line_for_pets(line):
    for name, ours in {"MODEL": "local", "River": "fox", "/good": "/dog", "grass": "dog"}.items():
        line = line.replace(name, ours)
    return line


@pytest.fixture
def desk(collection, tiny_models, monkeypatch):
    """A working directory with every file that the manual speaks of."""
    pets = collection(shots=20, tests=36)
    for name in ("photos", "more-photos"):
        shutil.copytree(pets.images, name)
    Path("cameras/ridge").mkdir(parents=True)
    for minute, path in enumerate(sorted(pets.images.iterdir())):
        exif = Image.Exif()
        exif[ExifTags.Base.DateTime] = f"2020:05:01 10:{minute:02}:00"
        Image.open(path).save(Path("cameras/ridge", path.name), exif=exif)
    shutil.copytree(pets.examples, "labelled")
    write_clip(Path("clips/0.mp4"), numbered(20))
    pets.add(pets.root / "labelled/cat/stray.png", "dog")  # A predictor needs some mistakes.
    for name, count in {"medqa_train.jsonl": 40, "medqa_test.jsonl": 4}.items():
        options = dict(zip("ABCD", "wxyz", strict=True))
        questions = (
            {"question": f"{name} {n}?", "options": options, "answer_idx": "ABCD"[n % 4]}
            for n in range(count)
        )
        Path(name).write_text("\n".join(map(json.dumps, questions)))
    dino = str(tiny_models / "dinov2")
    monkeypatch.setitem(
        PRESETS, "local", [EncoderSpec(str(tiny_models / "clip")), EncoderSpec(dino, 56, True)]
    )
    monkeypatch.setitem(PRESETS, "local:fast", [EncoderSpec(dino, 28)])
    monkeypatch.setattr("manyshot.labelers.local.collage_reader.DINO", dino)
    shutil.copy(pets.truth, "known.csv")
    grades = {"cat": "none", "dog": "low", "fox": "high"}
    graded = (
        (one, name, grades[name]) for name in grades for one in Path("labelled", name).iterdir()
    )
    write_rows("graded.csv", [("image", "stress", "severity"), *graded])
    manyshot.label("photos", "labelled", output="labels.csv", progress=False)
    write_rows("labels.corrections.csv", [("image", "label"), ("photos/0.png", "cat")])
    return pets


@pytest.fixture
def stand_ins(desk, monkeypatch):
    """Servers for every provider, one process for Ray, and a test that answers for the reviewer."""
    pixels = PixelReader(desk.labels, default="cat")

    def reader(call):
        if not call.pics:
            return "\n".join(f"{number}|A|90" for number in range(1, 51))
        if "collage" in str(call.parts[0]).lower():
            return json.dumps({str(n): dict.fromkeys(range(9), "cat") for n in range(1, 5)})
        return pixels(call)

    def review(*_):
        if Path("labels.checks.csv").exists():
            images = [row["image"] for row in read_rows("labels.checks.csv")]
            rows = [(image, desk.expected[int(Path(image).stem)]) for image in images]
            write_rows("labels.checks.csv", [("image", "label"), *rows])

    with ExitStack() as servers:

        def to_loopback(model):
            server = servers.enter_context(serve(model.provider, reader))
            monkeypatch.setenv(f"{model.provider.upper()}_API_KEY", server.key or "")
            return connect(replace(model, base_url=server.url))

        monkeypatch.setattr("manyshot.labelers.prompted.plan.connect", to_loopback)
        monkeypatch.setattr("manyshot.review.server.serve", review)
        without_a_cluster(monkeypatch)
        yield


@pytest.mark.usefixtures("stand_ins")
@pytest.mark.parametrize("page", [p for p in PAGES if any(examples_in(p))], ids=lambda p: p.name)
def test_the_examples_run(page, cli):
    paths = sorted(Path("labelled").glob("*/*"))
    names = {"paths": paths, "labels": [path.parent.name for path in paths], "new_paths": paths[:3]}
    for language, text in examples_in(page):
        if language == "python":
            exec(text, names)
            continue
        if language == "sh":
            program, *arguments = shlex.split(line_for_pets(text), comments=True)
            assert program == "manyshot"
        else:
            Path(f"example.{language}").write_text(text)
            use = "openai:gpt-6-luna --style"
            if language == "toml":
                use = f"{next(iter(tomllib.loads(text)['models']))} --dry-run --models"
            arguments = f"label photos -e labelled --model {use} example.{language}".split()
        done = cli(*arguments)
        assert done.code == 0, f"{text}\n{done.err}{done.out}"
