"""Small synthetic collections, and ways to run manyshot on them."""

import csv
import io
import json
import random
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from PIL import Image

import manyshot
from manyshot.cli import main
from manyshot.encoders.presets import encoders_for
from manyshot.labelers.local import LocalLabeler
from tests.loopback import PixelReader, examples, pixel_key, queries, serve

SHARED = Path(__file__).resolve().parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")

PRICE = "in=2,cached=0.1,out=10,storage=1"
"""What the loopback servers charge. A write costs what each provider usually adds."""

MODELS = {
    "compatible": "compatible:some-model",
    "openai": "openai:gpt-6-luna",
    "anthropic": "anthropic:claude-haiku-5-5",
    "gemini": "gemini:gemini-3.8-flash",
    "vertex": "vertex:gemini-3.8-flash",
}
_PROTOCOLS = {"metered openai": "openai", "azure": "openai", "free gemini": "gemini"}


def model_for(server):
    """The model to ask a loopback server for, by the server's name."""
    return MODELS.get(_PROTOCOLS.get(server, server), MODELS["compatible"])


def speckled(seed, edge=32, tint=(0, 0, 0)):
    """An image unlike any other, which stays small as a PNG at any size."""
    generator = random.Random(seed)
    pixels = bytes(base + generator.randrange(40) for _ in range(16) for base in tint)
    return Image.frombytes("RGB", (4, 4), pixels).resize((edge, edge), Image.Resampling.NEAREST)


@cache
def _tinted_file(path, edge, name):
    """An image file's bytes and pixel key. Hundreds of tests ask for the same ones."""
    generator, file = random.Random(name), io.BytesIO()
    tint = tuple(generator.randrange(200) for _ in range(3))
    speckled(str(path), edge, tint).save(file, Image.registered_extensions()[path.suffix.lower()])
    return file.getvalue(), pixel_key(file)


def read_rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def asked(server):
    """The calls that carried the examples, which leaves out token-counting probes."""
    return [call for call in server.calls if examples(call)]


def times_asked(server, key):
    return sum(pic.key == key for call in asked(server) for _, pic in queries(call))


class Collection:
    """`examples/<class>/`, `images/` and `truth.csv`; each class has its own tint."""

    def __init__(
        self, root, monkeypatch, classes=("cat", "dog", "fox"), shots=3, tests=12, edge=32
    ):
        self.root, self.classes, self.edge = root, classes, edge
        self.examples, self.images = root / "examples", root / "images"
        self.labels, self.expected, self.keys = {}, [], []
        self._monkeypatch = monkeypatch
        for name in classes:
            for number in range(shots):
                self.add(self.examples / name / f"{number}.png", name)
        for number in range(tests):
            self.expected.append(name := classes[number % len(classes)])
            self.keys.append(self.add(self.images / f"{number}.png", name))
        rows = [(f"images/{number}.png", name) for number, name in enumerate(self.expected)]
        self.truth = write_rows(root / "truth.csv", [("image", "label"), *rows])

    def add(self, path, name):
        data, key = _tinted_file(path.relative_to(self.root), self.edge, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        self.labels[key] = name
        return key

    @contextmanager
    def served(self, provider="compatible", reader=None, **settings):
        """A loopback server that knows every image by its pixels."""
        with serve(provider, reader or PixelReader(self.labels), **settings) as server:
            for variable in ("OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE"):
                self._monkeypatch.setenv(f"{variable}_API_KEY", server.key or "unused")
            self.model = {"model": model_for(provider), "base_url": server.url}
            self.flags = ["--model", model_for(provider), "--base-url", server.url]
            yield server

    def label(self, **options):
        return manyshot.label(self.images, self.examples, progress=False, **self.model | options)

    def is_right(self, result):
        return list(result.table.label) == self.expected


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Cli:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Finished(ended.value.code or 0, *self._capsys.readouterr())


def local_labeler(name, store):
    return LocalLabeler(name, encoders_for(name, store))
