import io
import json
import pickle
import random
import shutil
import zipfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import manyshot
from manyshot import InputError
from manyshot.core.items import Item
from manyshot.encoders.encoder import LazyModel
from manyshot.images.decoding import decode
from manyshot.labelers.local import labeler_file as schema
from manyshot.labelers.local.labeler_file import from_bytes, to_bytes
from tests.data.fixtures import write_thermal_images
from tests.loopback import pixel_key
from tests.released.workspace import ENCODER, LOCAL, REVISION, snapshot_in
from tests.support import MODELS, read_rows, times_asked, write_rows

ANSWER = ["label", "confidence", "calibrated", "status"]
QUIET = {"progress": False}


@pytest.fixture
def hub(tiny_models, tmp_path_factory, monkeypatch):
    """A model cache that holds the tiny encoder."""
    cache = tmp_path_factory.mktemp("hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return shutil.copytree(tiny_models / "clip", snapshot_in(cache))


@pytest.fixture
def saved(pets, hub):
    manyshot.fit("examples", model=LOCAL, output="pets.manyshot", **QUIET)
    return "pets.manyshot"


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch):
    """Goes to another folder and an empty store, with only the named files."""

    def move(*names):
        folder = tmp_path_factory.mktemp("elsewhere")
        for name in names:
            shutil.move(name, folder)
        shutil.rmtree("examples")
        monkeypatch.chdir(folder)
        monkeypatch.setenv("MANYSHOT_STORE", str(folder / "store"))

    return move


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize(
    "flags",
    [
        ["-e", "examples"],
        ["-e", "examples", "--shots", 2],
        ["-e", "examples", "--multi-label"],
        ["-e", "examples", "--allow-unknown", "--classes", "cat,dog,fox,$array"],
        ["--classes", "cat,dog,fox"],
    ],
    ids=str,
)
def test_a_saved_labeler_gives_the_same_rows_elsewhere(collection, hub, cli, elsewhere, flags):
    collection(shots=12)
    cli("label", "images", *flags, "--model", LOCAL, "--scores")
    direct = read_rows("labels.csv")
    assert cli("fit", *flags, "--model", LOCAL, "-o", "pets.manyshot").code == 0
    elsewhere("pets.manyshot", "images")
    finished = cli("label", "images", "--model", "pets.manyshot", "--scores")
    assert (finished.code, finished.err) == (0, "")
    for row, then in zip(read_rows("labels.csv"), direct, strict=True):
        assert row.pop("source") == "pets.manyshot"
        assert list(row) == [name for name in then if name != "source"]
        for name, cell in row.items():
            is_number = name == "confidence" or name.startswith("score:")
            assert cell == then[name] or (is_number and abs(float(cell) - float(then[name])) < 2e-4)


def test_the_file_names_revisions_and_holds_no_path_image_or_pickle(saved, tmp_path):
    with zipfile.ZipFile(saved) as archive:
        text = archive.read("labeler.json").decode()
        arrays = [archive.read(n) for n in archive.namelist() if n != "labeler.json"]
    document = json.loads(text)
    assert document["version"] == 2
    assert [(e["name"], e["revision"]) for e in document["labeler"]["encoders"]] == [
        (ENCODER, REVISION)
    ]
    assert not any(word in text for word in (str(tmp_path), "examples/", ".png"))
    assert all(np.load(io.BytesIO(data), allow_pickle=False).ndim <= 2 for data in arrays)


def test_fitting_again_gives_the_same_bytes_and_replaces_only_its_own_kind(saved, cli):
    before, fit = Path(saved).read_bytes(), ["fit", "-e", "examples", "--model", LOCAL, "-o"]
    assert "3 classes: cat, dog, fox." in cli(*fit, saved).out
    assert Path(saved).read_bytes() == before
    Path("notes.manyshot").write_text("mine")
    assert "holds something else" in cli(*fit, "notes.manyshot").err
    assert "ends in .manyshot" in cli(*fit, "truth.csv").err
    assert Path("notes.manyshot").read_text() == "mine"


def test_it_keeps_to_its_revision_when_a_newer_one_is_downloaded(pets, saved, hub, tiny_models):
    newer = shutil.copytree(tiny_models / "resnet", hub.with_name("f" * 40))
    (hub.parents[1] / "refs/main").write_text(newer.name)
    assert pets.is_right(manyshot.label("images", model=saved, store="empty", **QUIET))
    shutil.rmtree(hub)
    with pytest.raises(
        manyshot.ModelError, match=f"{ENCODER} at revision {REVISION[:7]} is not on"
    ):
        manyshot.label("images", model=saved, **QUIET)


def test_a_folder_model_is_found_by_its_content(pets, tiny_models, cli, elsewhere):
    folder = shutil.copytree(tiny_models / "vit", pets.root / "models/mine")
    cli("fit", "-e", "examples", "--model", f"local:{folder}", "-o", "pets.manyshot")
    assert "models" not in zipfile.ZipFile("pets.manyshot").read("labeler.json").decode()
    label = ["label", "images", "--model", "pets.manyshot"]
    assert cli(*label).code == 0  # The store remembers it.
    elsewhere("pets.manyshot", "images")
    assert "folder named mine, and it was not found" in cli(*label).err
    assert cli(*label, "--encoder", f"local:{folder}").code == 0
    shutil.copytree(tiny_models / "resnet", "mine")
    assert "holds other weights" in cli(*label).err
    shutil.rmtree("mine")
    shutil.move(folder, "mine")
    assert cli(*label).code == 0
    assert [row["label"] for row in read_rows("labels.csv")] == pets.expected


def test_a_loaded_labeler_loads_its_encoders_once_and_can_be_pickled(pets, saved, monkeypatch):
    made, create = [], LazyModel.__init__
    labeler = manyshot.load(saved)
    first = labeler.label(pets.images / "0.png", **QUIET)
    monkeypatch.setattr(LazyModel, "__init__", lambda *given: made.append(create(*given)))
    second = labeler.label((pets.images / "1.png").read_bytes(), store="other", **QUIET)
    assert (first.table.label[0], second.table.label[0], made) == ("cat", "dog", [])
    assert labeler.classes == pets.classes
    assert pets.is_right(pickle.loads(pickle.dumps(labeler)).label("images", **QUIET))


def test_python_fits_in_memory_and_saves_later(pets, hub):
    labeler = manyshot.fit({n: f"examples/{n}" for n in pets.classes}, model=LOCAL, **QUIET)
    labeler.save("later.manyshot")
    tables = [
        one.label("images", **QUIET).table for one in (labeler, manyshot.load("later.manyshot"))
    ]
    assert tables[0][ANSWER].equals(tables[1][ANSWER])
    assert [table.source[0] for table in tables] == [LOCAL, "later.manyshot"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("label images -e examples", "no use for --examples"),
        ("label images --shots 1", "no use for --shots"),
        ("label images --collage 2x2", "no use for --collage"),
        ("label images --classes cat,dog", "another task than --classes"),
        ("label images --multi-label", "another task than --multi-label"),
        ("label images --allow-unknown", "another task than --allow-unknown"),
        ("label images --held-out examples", "share their content"),
        ("eval -e examples", "give a truth"),
        ("demo", "is fitted already"),
        ("study shots truth.csv -e examples -o out", "is fitted already"),
        ("fit -e examples -o again.manyshot", "Only a local model"),
    ],
)
def test_what_a_saved_labeler_cannot_do_is_refused(saved, cli, command, message):
    finished = cli(*command.split(), "--model", saved)
    assert (finished.code, message in finished.err) == (2, True), finished.err


def test_eval_scores_it_and_knows_its_examples(saved, cli):
    fair = cli("eval", "truth.csv", "--model", saved, "-o", "report", "--json")
    assert (fair.json["accuracy"], fair.json["examples"]) == (1, 9)
    assert "3 classes, one to an image: cat, dog, fox." in fair.err
    assert "Warning" not in fair.err
    assert "9 test items are also examples" in cli("eval", "examples", "--model", saved).err


def test_it_knows_its_examples_groups_too(pets, hub, cli):
    for name, folder in {"seen.csv": "examples", "related.csv": "images"}.items():
        paths = sorted(Path(folder).rglob("*.png"))
        rows = [(path, pets.labels[pixel_key(path)], "farm 1") for path in paths]
        write_rows(name, [("image", "label", "group"), *rows])
    cli("fit", "-e", "seen.csv", "--model", LOCAL, "-o", "kept/farm.manyshot")
    model = ["--model", pets.root / "kept/farm.manyshot"]
    assert "12 test items share a group" in cli("eval", "related.csv", *model).err
    assert "content or group" in cli("label", "images", "--held-out", "related.csv", *model).err
    assert "manyshot fit --allow-unknown" in cli("label", "images", *model).out
    assert read_rows("labels.csv")[0]["source"] == "farm.manyshot"


def test_slips_get_a_hint(saved, cli):
    assert "did you mean pets.manyshot?" in cli("label", "images", "--model", "pets").err
    assert "goes after --model" in cli("label", "images", "-e", saved).err
    assert "does nothing" in cli("label", "images", "--model", saved, "--encoder", "local:a").err
    with pytest.raises(InputError, match="leave examples out"):
        manyshot.load(saved).label("images", examples="examples")
    with pytest.raises(InputError, match="other descriptions"):
        manyshot.load(saved).label("images", classes={"cat": "small", "dog": "", "fox": ""})


def test_a_dry_run_counts_only_the_images(saved, cli):
    summary = cli("label", "images", "--model", saved, "--dry-run", "--json").json
    assert (summary["examples"], summary["images_to_encode"]) == (9, 12)


def test_it_can_be_the_first_model_of_a_cascade(pets, saved, cli):
    with pets.served() as server:
        second = ["--escalate-to", *pets.flags[1:], "-e", "examples"]
        summary = cli("label", "images", "--model", saved, *second, "--json").json
    assert (summary["escalation"], summary["escalated"]) == ("unchecked", 3)
    assert sum(times_asked(server, key) for key in pets.keys) == 3
    assert {row["source"] for row in read_rows("labels.csv")} == {saved, MODELS["compatible"]}


def test_a_labeler_of_version_1_still_shows_each_deep_image_on_its_own_range(pets, hub):
    write_thermal_images()
    labeler = manyshot.load(Path(__file__).parents[1] / "released/labeler-1/deep.manyshot")
    stretched = [decode(Item(path)) for path in sorted(Path("scans").iterdir())]
    labeler.save("again.manyshot")
    now, again, then = (
        one.label(images, **QUIET).table
        for one, images in [
            (labeler, "scans"),
            (manyshot.load("again.manyshot"), "scans"),
            (labeler, stretched),
        ]
    )
    assert list(now.label) == list(again.label) == list(then.label)
    assert (
        list(now.confidence)
        == list(again.confidence)
        == pytest.approx(list(then.confidence), abs=2e-4)
    )


def with_pickle(members):
    np.save(file := io.BytesIO(), np.array([Path()], dtype=object))
    members["0.npy"] = file.getvalue()


def from_the_future(members):
    members["labeler.json"] = json.dumps({"version": 3})


def with_a_deep_document(members):
    members["labeler.json"] = "[" * 100_000


def with_a_long_document(members):
    members["labeler.json"] += b" " * 20_000_000


def with_another_shape(members):
    np.save(file := io.BytesIO(), np.zeros(3))
    members["1.npy"] = file.getvalue()


def make_huge(path):
    with path.open("wb") as file:
        file.truncate(2**33)


def test_no_wrong_bit_gives_a_traceback_or_another_labeler(saved):
    whole, draw = Path(saved).read_bytes(), random.Random(0)
    listing, refusals = whole.index(b"PK\1\2"), []
    for trial in range(300):
        data = bytearray(whole)
        data[draw.randrange(listing * (trial % 2), len(data))] ^= 1 << draw.randrange(8)
        try:
            assert to_bytes(from_bytes(bytes(data), saved)) == whole
        except InputError as error:
            refusals.append(str(error))
    assert len(refusals) > 100
    assert all(refusal.startswith(saved) for refusal in refusals)


def test_the_schema_stores_every_field_of_a_fit():
    models = [one for one in vars(schema).values() if hasattr(one, "stands_for")]
    assert len(models) == 16
    for model in models:
        names = {field.name for field in fields(model.stands_for)}
        # Each run sets the first two, and only an attribute, which is never saved, has grades.
        assert names - {"related", "spot_map", "ordered"} == {*model.model_fields}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "No such file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "is damaged"),
        (lambda path: write_rows(path, [("image", "label")]), "is damaged"),
        (lambda path: rewritten(path, lambda members: members.pop("1.npy")), "is damaged"),
        (lambda path: rewritten(path, with_pickle), "is damaged"),
        (lambda path: rewritten(path, from_the_future), "newer manyshot"),
        (lambda path: rewritten(path, with_a_deep_document), "is damaged"),
        (lambda path: rewritten(path, with_a_long_document), "past the limit"),
        (lambda path: rewritten(path, with_another_shape), "is damaged"),
        (make_huge, "is damaged"),
    ],
)
def test_a_bad_file_is_named(saved, spoil, message):
    spoil(Path(saved))
    with pytest.raises(InputError, match=f"pets.manyshot .*{message}"):
        manyshot.load(saved)


def test_embed_gives_a_row_for_each_image_in_order(pets, saved):
    features = manyshot.embed("images", model=LOCAL, **QUIET)
    assert (features.shape, features.dtype) == ((12, 16), np.float32)
    two = manyshot.embed([pets.images / "10.png", pets.images / "2.png"], model=saved, **QUIET)
    np.testing.assert_array_equal(two, features[[10, 2]])
    (pets.images / "broken.png").write_text("words")
    with pytest.raises(InputError, match=r"broken\.png is unreadable"):
        manyshot.embed("images", model=LOCAL, **QUIET)
    with pytest.raises(InputError, match="Only a local or saved model"):
        manyshot.embed("images", model="openai:gpt-6-luna")
