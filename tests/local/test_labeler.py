import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from manyshot.core.errors import InputError, ManyshotError, ModelError
from manyshot.core.items import Item, Question
from manyshot.core.progress import no_progress
from manyshot.core.task import Example, Status, Task
from manyshot.encoders.images import encode_images
from tests.support import local_labeler

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
TASK = Task(tuple(COLOURS))


def swatch(colour, seed):
    pixels = np.random.default_rng(seed).normal(colour, 10, (20, 20, 3))
    return Item(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))


def examples(shots):
    return [Example(swatch(c, n), (name,)) for name, c in COLOURS.items() for n in range(shots)]


ITEMS = [swatch(colour, 100) for colour in COLOURS.values()]


def label(labeler, task, examples, items):
    found = dict(labeler.plan(task, examples, items).run(no_progress))
    return [found[index] for index in range(len(items))]


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


@pytest.fixture
def vit(tiny_models, store):
    return local_labeler(f"local:{tiny_models / 'vit'}", store)


@pytest.fixture
def clip(tiny_models, store):
    return local_labeler(f"local:{tiny_models / 'clip'}", store)


@pytest.mark.parametrize("model", ["vit", "resnet", "clip"])
def test_each_kind_of_model_labels_quietly(model, tiny_models, store, capfd):
    labeler = local_labeler(f"local:{tiny_models / model}", store)
    capfd.readouterr()
    predictions = label(labeler, TASK, examples(3), ITEMS)
    assert [prediction.labels for prediction in predictions] == [("red",), ("green",), ("blue",)]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_model_that_reads_text_needs_no_examples(clip, multi_label):
    task = replace(TASK, multi_label=multi_label, descriptions={"red": "like a tomato " * 50})
    predictions = label(clip, task, [], ITEMS)
    assert all(p.status is Status.OK and 0 < p.confidence < 1 for p in predictions)
    assert not any(p.calibrated for p in predictions)


@pytest.mark.parametrize(("count", "lacking"), [(0, "red"), (2, "blue")])
def test_a_vision_only_model_needs_an_example_of_each_class(vit, count, lacking):
    with pytest.raises(InputError, match=f"cannot read class names.*'{lacking}' has none"):
        label(vit, TASK, examples(1)[:count], ITEMS)


def test_multi_label_rows_may_hold_several_classes_or_none(vit):
    mixes = {(): (0, 0, 0), ("red",): (200, 0, 0), ("blue",): (0, 0, 200)}
    mixes["red", "blue"] = (200, 0, 200)
    shown = [Example(swatch(c, n), labels) for labels, c in mixes.items() for n in range(10)]
    items = [swatch(colour, 100) for colour in mixes.values()]
    predictions = label(vit, Task(("red", "blue"), multi_label=True), shown, items)
    assert [(p.status, p.labels) for p in predictions] == [(Status.OK, labels) for labels in mixes]


def test_a_stranger_is_unknown_only_when_allowed(vit):
    items = [ITEMS[0], swatch((250, 250, 0), 0)]
    allowed = label(vit, replace(TASK, allow_unknown=True), examples(10), items)
    assert [(p.status, p.labels) for p in allowed] == [(Status.OK, ("red",)), (Status.UNKNOWN, ())]
    assert label(vit, TASK, examples(10), items)[1].status is Status.OK


def test_it_warns_when_it_cannot_tell_strangers(vit, caplog):
    label(vit, replace(TASK, allow_unknown=True), examples(1), ITEMS)
    assert "It takes 4 different examples" in caplog.text


def test_unreadable_items_get_a_row_and_a_reason(vit, tmp_path):
    (tmp_path / "text.png").write_text("words")
    broken = [Item(tmp_path / "text.png"), Item(tmp_path / "absent.png")]
    predictions = label(vit, TASK, examples(2), broken * 10 + ITEMS)
    assert {p.status for p in predictions[:20]} == {Status.UNREADABLE}
    assert "not an image" in predictions[0].reason
    assert [p.labels for p in predictions[20:]] == [("red",), ("green",), ("blue",)]


def test_an_unreadable_example_is_left_out_with_a_warning(vit, tmp_path, caplog):
    path = tmp_path / "cut.png"
    ITEMS[0].content.save(path)
    path.write_bytes(path.read_bytes()[:200])
    plan = vit.plan(TASK, [*examples(2), Example(Item(path), ("red",))], ITEMS)
    stages = []
    assert len(list(plan.run(lambda *report: stages.append(report)))) == 3
    assert "cut.png is left out" in caplog.text
    assert stages[-1] == ("Encoding examples", 7, 7)
    assert plan.spent().setup.as_json() == {"examples": 6, "class_prior": "equal"}


def test_copies_and_groups_do_not_count_as_checks(vit):
    grouped = [replace(e, item=Item(e.item.content, {"group": e.labels[0]})) for e in examples(12)]
    assert label(vit, TASK, examples(12), ITEMS)[0].calibrated
    assert not label(vit, TASK, examples(1) * 12, ITEMS)[0].calibrated
    assert not label(vit, TASK, grouped, ITEMS)[0].calibrated


def test_the_order_of_examples_changes_nothing(vit):
    assert label(vit, TASK, examples(7), ITEMS) == label(vit, TASK, examples(7)[::-1], ITEMS)


def test_identical_content_is_encoded_once(vit, monkeypatch):
    tower, sizes = vit.encoders[0].model.tower, []
    encode = tower.encode_images
    monkeypatch.setattr(tower, "encode_images", lambda *x: sizes.append(len(x[0])) or encode(*x))
    label(vit, TASK, examples(1), [Item(item.content.copy()) for item in ITEMS * 20])
    assert sum(sizes) == 6


def test_a_feature_ignores_its_batch_mates(vit):
    tower = vit.encoders[0].model.tower
    (together,), *_ = encode_images(vit.encoders, ITEMS)
    ((alone,),) = tower.encode_images([tower.prepare(ITEMS[0].content)]).values()
    assert alone @ together > 0.999


def test_changed_weights_are_not_served_old_features(tiny_models, store, tmp_path):
    folder = shutil.copytree(tiny_models / "vit", tmp_path / "model")

    def to_encode():
        plan = local_labeler(f"local:{folder}", store).plan(TASK, examples(1), ITEMS)
        return plan.estimate().images_to_encode

    assert to_encode() == 6
    label(local_labeler(f"local:{folder}", store), TASK, examples(1), ITEMS)
    assert to_encode() == 0
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\0\1")
    assert to_encode() == 6


def test_a_dry_run_and_a_cached_run_import_no_torch(clip, store, tmp_path):
    paths = [tmp_path / "image.png", tmp_path / "text.png"]
    ITEMS[0].content.save(paths[0])
    paths[1].write_text("words")
    first = label(clip, TASK, [], [Item(path) for path in paths])[0]
    code = """
import pathlib, sys
from manyshot.encoders.presets import encoders_for
from manyshot.core.items import Item
from manyshot.labelers.local import LocalLabeler
from manyshot.store import Store
from manyshot.core.task import Task
def local_labeler(name, store): return LocalLabeler(name, encoders_for(name, store))
name, store, *paths = sys.argv[1:]
job = Task(("red", "green", "blue")), [], [Item(pathlib.Path(path)) for path in paths]
local_labeler("local", Store(store)).plan(*job).estimate()
print(dict(local_labeler(name, Store(store)).plan(*job).run(print))[0], "torch" in sys.modules)
"""
    assert run_python(code, clip.name, store.folder, *paths).stdout == f"{first} False\n"


def test_a_missing_extra_names_its_install_command(vit, monkeypatch):
    monkeypatch.delitem(sys.modules, "manyshot.encoders.torch_tower", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ManyshotError, match=r"needs torch.*\[local\]"):
        label(vit, TASK, examples(1), ITEMS)


@pytest.mark.parametrize(
    ("folder", "message"), [("absent", "neither a folder nor a model"), ("", "no readable config")]
)
def test_a_bad_folder_is_named(folder, message, store, tmp_path):
    pytest.importorskip("huggingface_hub")
    with pytest.raises(InputError, match=message):
        label(local_labeler(f"local:{tmp_path / folder}", store), TASK, examples(1), ITEMS)


def test_weights_that_do_not_fit_the_model_are_refused(tiny_models, store, tmp_path):
    folder = shutil.copytree(tiny_models / "vit", tmp_path / "model")
    shutil.copy(tiny_models / "resnet" / "model.safetensors", folder)
    with pytest.raises(ModelError, match="its weights lack"):
        label(local_labeler(f"local:{folder}", store), TASK, examples(1), ITEMS)


def test_a_blank_model_name_is_refused(store):
    with pytest.raises(InputError, match="local:<hub id or folder>"):
        local_labeler("local:", store)


def test_text_questions_are_refused(store):
    with pytest.raises(InputError, match="prompted model"):
        local_labeler("local", store).plan(
            TASK, [], [Item(None, question=Question("Why?", ("a", "b")))]
        )
