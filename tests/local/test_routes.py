"""The whole labeler on two tiny built-in encoders: its routes, its sample, and no PyTorch."""

import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import manyshot
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.onnx_tower import OnnxTower
from manyshot.encoders.presets import PRESETS
from manyshot.labelers.local.routing import Route
from tests.support import speckled

TINTS = {"cat": (100, 100, 100), "dog": (130, 100, 90), "fox": (100, 130, 90)}
LARGE, SMALL = 56, 28


def draw(folder, count):
    for name, tint in TINTS.items():
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            speckled(f"{folder}{name}{number}", tint=tint).save(Path(folder, name, f"{number}.png"))
    return folder


@pytest.fixture
def seen(tiny_models, tmp_path, monkeypatch):
    """How many images each size of encoder has been given."""
    specs = [EncoderSpec(str(tiny_models / "dinov2"), size, True) for size in (LARGE, SMALL)]
    monkeypatch.setitem(PRESETS, "local", specs)
    monkeypatch.chdir(tmp_path)
    counts, encode = Counter(), OnnxTower.encode_images

    def counting(tower, prepared, *others):
        counts.update(len(pixels) for pixels in prepared)
        return encode(tower, prepared, *others)

    monkeypatch.setattr(OnnxTower, "encode_images", counting)
    return counts


@pytest.fixture
def two_routes(monkeypatch):
    """Random encoders say little about what is worth its cost, so this sends on about half."""

    def by_the_median(whole, evidence):
        first = type(whole).fit(evidence, [view for view in whole.views if view.encoder])
        confidences = sorted(first.predict(evidence.signals.only(first.views))[1])
        return Route(first, whole, confidences[len(confidences) // 2], 0.5)

    monkeypatch.setattr(Route, "cheapest", by_the_median)


@pytest.mark.usefixtures("two_routes")
def test_the_large_encoder_sees_only_what_the_summary_says(seen, cli):
    arguments = "label", draw("images", 10), "-e", draw("examples", 12)
    Path("images/text.png").write_text("words")
    summary = cli(*arguments, "--json").json
    alone, both = summary["small_encoder_only"], summary["both_encoders"]
    assert min(alone, both) > 0
    assert (alone + both, seen) == (30, {SMALL: 36 + 30, LARGE: 36 + both})
    assert f"alone labelled {alone}; {both} also needed the large one" in cli(*arguments).out


@pytest.mark.usefixtures("seen", "two_routes")
def test_a_saved_labeler_keeps_its_routes(tiny_models):
    shutil.copytree(tiny_models / "dinov2", "dinov2")
    direct = manyshot.label(draw("images", 10), draw("examples", 12), progress=False)
    manyshot.fit("examples", output="saved.manyshot", progress=False)
    saved = manyshot.load("saved.manyshot", store="empty").label("images")
    assert saved.summary["both_encoders"] == direct.summary["both_encoders"] > 0
    assert list(saved.table.label) == list(direct.table.label)
    assert list(saved.table.confidence) == pytest.approx(list(direct.table.confidence), abs=1e-3)


@pytest.mark.usefixtures("seen")
def test_only_a_labeler_that_may_learns_from_the_unlabelled_images():
    images, examples = draw("images", 20), draw("examples", 4)
    assert manyshot.label(images, examples).summary["self_trained_on"] == 60
    without = manyshot.label(images, examples, self_train=False)
    saved = manyshot.fit(examples).label(images)
    assert without.summary["self_trained_on"] == saved.summary["self_trained_on"] == 0
    assert list(saved.table.confidence) == list(without.table.confidence)


def test_the_default_labeler_runs_where_pytorch_is_not_installed(tiny_models, tmp_path):
    code = """
import importlib.abc, sys
class Without(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *_):
        if name in ("torch", "transformers"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Without())
import manyshot
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.presets import PRESETS
PRESETS["local"] = [EncoderSpec(sys.argv[1], 28, True)]
print(manyshot.label(sys.argv[2], sys.argv[2]).summary["labelled"])
"""
    command = [sys.executable, "-c", code, tiny_models / "dinov2", draw(tmp_path / "images", 2)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "6\n"
