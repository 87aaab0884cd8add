"""Small things in a picture, with a tiny encoder that tells colours apart."""

import io
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import manyshot
from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.parts import Box, Kind, Part
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.lenses import CloseUp
from manyshot.encoders.onnx_tower import OnnxTower
from manyshot.encoders.presets import PRESETS
from manyshot.labelers.local.fitting import Fitting
from manyshot.report.spots import marked_picture
from tests.support import write_rows

RED, BLUE, GREEN = (255, 0, 0), (0, 0, 255), (0, 255, 0)
SPOT = 20


class Plates:
    """Mottled grey plates, some with a small spot of colour."""

    def __init__(self):
        self.random, self.corners = np.random.default_rng(0), {}

    def draw(self, folder, count, *colours, tint=(0, 0, 0)):
        Path(folder).mkdir(parents=True, exist_ok=True)
        paths = [f"{folder}/{len(self.corners) + number}.png" for number in range(count)]
        for path in paths:
            blotches = self.random.integers(20, 90, (3, 4, 1)) + self.random.integers(
                0, 25, (3, 4, 3)
            )
            plate = Image.fromarray((blotches + tint).clip(0, 255).astype(np.uint8))
            plate, self.corners[path] = plate.resize((240, 180), Image.Resampling.BILINEAR), None
            for colour in colours:
                x, y = self.corners[path] = self.random.integers(0, 160, 2).tolist()
                plate.paste(colour, (x, y, x + SPOT, y + SPOT))
            plate.save(path)
        return paths

    def is_marked(self, path, box):
        (x, y), (left, top, width, height) = self.corners[path], map(int, box.split(","))
        return left < x + SPOT / 2 < left + width and top < y + SPOT / 2 < top + height


@pytest.fixture
def plates(tiny_models, tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "local", [EncoderSpec(str(tiny_models / "dinov2"), 112, True)])
    monkeypatch.chdir(tmp_path)
    return Plates()


@pytest.fixture
def looks(monkeypatch):
    """The images that were cut into patches."""
    seen, encode = [], OnnxTower.encode_patches

    def counting(tower, images):
        seen.extend(images)
        return encode(tower, images)

    monkeypatch.setattr(OnnxTower, "encode_patches", counting)
    return seen


def test_small_spots_are_named_and_found_with_no_flag_and_each_image_is_seen_once(plates, looks):
    kinds = {"sound": (), "rust": (RED,), "ink": (BLUE,)}
    images = [path for colours in kinds.values() for path in plates.draw("new", 10, *colours)]
    for name, colours in kinds.items():
        plates.draw(f"examples/{name}", 12, *colours)
    first = manyshot.label(images, "examples")
    assert first.summary["looked_closely"]
    assert first.summary["calibrated"]
    assert (first.table.label == np.repeat([*kinds], 10)).mean() > 0.9
    assert len(looks) == 66

    again = manyshot.label(images, "examples", where=True).table
    assert len(looks) == 66
    assert again.confidence.equals(first.table.confidence)
    assert np.mean([*map(plates.is_marked, images[10:], again["where"][10:])]) >= 0.9


def test_spots_serve_several_labels(plates):
    kinds = {"": (), "rust": (RED,), "ink": (BLUE,)}
    pairs = [(p, [n] * bool(n)) for n, c in kinds.items() for p in plates.draw("old", 14, *c)]
    images = [path for colours in kinds.values() for path in plates.draw("new", 8, *colours)]
    result = manyshot.label(images, pairs, multi_label=True)
    assert result.summary["looked_closely"]
    assert (result.table.label == np.repeat([*kinds], 8)).mean() > 0.85


@pytest.mark.parametrize("difference", [0, 200])
def test_a_task_that_gains_nothing_pays_nothing_on_its_images(plates, looks, difference):
    plates.draw("examples/one", 30, tint=(difference, 0, 0))
    plates.draw("examples/other", 30, tint=(0, 0, difference))
    result = manyshot.label(plates.draw("new", 10), "examples")
    assert not result.summary["looked_closely"]
    assert len(looks) == (0 if difference else 60)


@pytest.mark.parametrize(("examples", "is_taken"), [(3, True), (16, False)])
def test_a_slight_gain_earns_a_close_look_only_where_checks_are_few(
    plates, monkeypatch, examples, is_taken
):
    monkeypatch.setattr(Fitting, "loss", lambda _, with_spots=True: 0.48 if with_spots else 0.5)
    plates.draw("examples/sound", examples)
    plates.draw("examples/rust", examples, RED)
    assert manyshot.label(plates.draw("new", 3), "examples").summary["looked_closely"] == is_taken


def test_small_images_get_no_close_look_however_small_the_encoders_view(plates, looks):
    for path in plates.draw("examples/one", 30) + plates.draw("examples/other", 30):
        Image.open(path).resize((100, 100)).save(path)
    assert not manyshot.label(plates.draw("new", 10), "examples").summary["looked_closely"]
    assert not looks


def test_sound_examples_alone_give_an_oddness_and_a_threshold(plates):
    plates.draw("sound", 40)
    images = plates.draw("new", 30) + plates.draw("new", 10, GREEN)
    result = manyshot.label(images, "sound")
    table, threshold = result.table, result.summary["oddness_threshold"]
    assert table.oddness[30:].min() > table.oddness[:30].max()
    assert (table.status == "unknown").equals(table.oddness > threshold)
    assert 10 <= (table.status == "unknown").sum() <= 15
    kept = table[(table.status == "ok") & table.unfamiliar.isna()].sort_values("oddness")
    assert kept.confidence.is_monotonic_decreasing
    assert kept.confidence.min() < 0.99
    assert not table.calibrated.any()
    keener = manyshot.label(images, "sound", false_alarms=0.4)
    assert keener.summary["oddness_threshold"] < threshold


def test_a_few_defects_get_their_name_and_a_new_kind_is_still_caught(plates):
    plates.draw("examples/sound", 30)
    plates.draw("examples/rust", 3, RED)
    images = [path for spot in ((), (RED,), (BLUE,)) for path in plates.draw("new", 10, *spot)]
    labels = manyshot.label(images, "examples", allow_unknown=True).table.label
    assert (labels[:10] == "sound").sum() >= 9
    assert (labels[10:20] == "rust").sum() >= 7
    assert not (labels[10:] == "sound").any()


def test_each_of_two_products_is_ordinary(plates):
    tints = {"warm": (90, 0, -90), "cold": (-90, 0, 90)}
    for name, tint in tints.items():
        plates.draw(f"examples/{name}", 16, tint=tint)
    sound, flawed = (
        [path for tint in tints.values() for path in plates.draw("new", 6, *spot, tint=tint)]
        for spot in ((), (GREEN,))
    )
    table = manyshot.label(sound + flawed, "examples", allow_unknown=True).table
    assert (table.status[:12] == "ok").sum() >= 11
    assert (table.status[12:] == "unknown").sum() >= 11


@pytest.mark.parametrize("count", [1, 3])
def test_too_few_examples_for_a_threshold_still_sort_the_images(plates, caplog, count):
    plates.draw("sound", count)
    table = manyshot.label(plates.draw("new", 5) + plates.draw("new", 5, GREEN), "sound").table
    assert table.oddness[5:].mean() > table.oddness[:5].mean()
    assert (table.status == "ok").all()
    assert "Sort by that column" in caplog.text


def test_a_box_is_in_pixels_of_the_upright_full_image(plates):
    plates.draw("sound", 10)
    (path,) = plates.draw("new", 1, RED)
    large = Image.open(path).resize((2400, 1800)).transpose(Image.Transpose.ROTATE_90)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    large.save("turned.jpg", exif=exif)
    (box,) = manyshot.label("turned.jpg", "sound", where=True).table["where"]
    assert plates.is_marked(path, ",".join(str(int(n) // 10) for n in box.split(",")))


@pytest.mark.parametrize(
    ("region", "kind"), [("240,180,240,180", "tile"), ("260,190,200,160", "box")]
)
def test_a_spot_in_a_region_is_in_pixels_of_the_whole_image(plates, region, kind):
    plates.draw("sound", 10)
    (path,) = plates.draw("new", 1, RED)
    plate = Image.open(path)
    (large := plate.crop((0, 0, 9, 9)).resize((480, 360))).paste(plate, (240, 180))
    large.save("large.tif")
    Path("rows.csv").write_text(f'image,region,item_kind\nlarge.tif,"{region}",{kind}\n')
    (box,) = manyshot.label("rows.csv", "sound", where=True).table["where"]
    assert plates.is_marked(path, str(Box.parse(box).moved(-240, -180)))
    item = Item(Path("large.tif"), part=Part(Kind(kind), Box.parse(region)))
    marked = Image.open(io.BytesIO(marked_picture(item, 300, Box.parse(box)).data))
    outline = np.argwhere(np.abs(np.asarray(marked, int) - (0, 190, 255)).sum(axis=2) < 150)
    spot = np.argwhere(np.abs(np.asarray(marked, int) - RED).sum(axis=2) < 150).mean(axis=0)
    assert (outline.min(axis=0) < spot).all()
    assert (spot < outline.max(axis=0)).all()


def test_the_map_of_a_nearly_square_image_has_its_shape(plates):
    plates.draw("sound", 2)
    assert manyshot.label([Image.new("RGB", (1000, 999))], "sound").heat_map(0).shape == (999, 1000)


@pytest.mark.parametrize("size", [(640, 480), (1, 1), (5000, 3), (3, 5000)])
def test_a_close_up_keeps_the_shape_as_far_as_its_patches_allow(size):
    close = CloseUp.of(Image.new("RGB", size), size, 100, 14)
    assert close.grid == {640: (8, 12), 1: (10, 10), 5000: (1, 100), 3: (100, 1)}[size[0]]
    assert close.pixels.shape == (14 * close.grid[0], 14 * close.grid[1], 3)


def test_the_store_keeps_no_patches_of_the_collection(plates):
    def stored_after(images):
        manyshot.label(images, "sound", store="store")
        with sqlite3.connect("store/store.sqlite") as connection:
            (size,) = connection.execute("SELECT SUM(LENGTH(vector)) FROM features").fetchone()
        connection.close()
        return size

    plates.draw("sound", 8)
    before = stored_after(plates.draw("new", 1))
    assert (stored_after(plates.draw("new", 10)) - before) / 10 < 2000


def test_a_saved_labeler_looks_as_closely_with_no_examples_and_an_empty_store(plates, tiny_models):
    plates.draw("examples/sound", 20)
    plates.draw("examples/rust", 10, RED)
    images = [path for spot in ((), (RED,), (BLUE,)) for path in plates.draw("new", 3, *spot)]
    expected = manyshot.label(images, "examples", allow_unknown=True, where=True)
    manyshot.fit("examples", allow_unknown=True, output="plates.manyshot")
    saved = manyshot.load("plates.manyshot", store="elsewhere", encoder=f"local:{tiny_models}")
    columns = ["label", "status", "oddness", "where"]
    assert saved.label(images, where=True).table[columns].equals(expected.table[columns])
    keener = saved.label(images, false_alarms=0.3).summary
    assert keener["oddness_threshold"] < expected.summary["oddness_threshold"]


def test_a_class_that_only_a_model_labelled_may_be_the_ordinary_one(plates):
    rows = [(path, "sound", "another model") for path in plates.draw("old", 12)]
    rows += [(path, "rust", "human") for path in plates.draw("old", 5, RED)]
    examples = write_rows("examples.csv", [("image", "label", "source"), *rows])
    images = plates.draw("new", 3, BLUE)
    assert "sound" not in {*manyshot.label(images, examples, allow_unknown=True).table.label}


def test_examples_that_set_no_threshold_get_no_close_look(plates, looks, monkeypatch):
    monkeypatch.setattr("manyshot.labelers.local.novelty._MOST_DISTANCES_MEASURED", 5)
    monkeypatch.setattr("manyshot.labelers.local.closer_look.MEMBERS", 2)
    plates.draw("sound", 30)
    assert manyshot.label(plates.draw("new", 1), "sound").summary["oddness_threshold"]
    assert len(looks) <= 4 + 5 + 1


@pytest.mark.parametrize("detail", ["sample", "fine_spot", "map"])
def test_a_stored_detail_that_is_cut_short_is_made_again(plates, detail):
    def label():
        return manyshot.label(images, "examples", allow_unknown=True, where=True, store="store")

    plates.draw("examples/sound", 6)
    images = plates.draw("examples/rust", 2, RED) + plates.draw("new", 2)
    first = label()
    with sqlite3.connect("store/store.sqlite") as connection:
        named = "SELECT id FROM encoders WHERE name LIKE ?"
        cut = f"UPDATE features SET vector = SUBSTR(vector, 1, 12) WHERE encoder IN ({named})"
        assert connection.execute(cut, [f"% {detail}"]).rowcount
    connection.close()
    if detail == "map":
        with pytest.raises(InputError, match="label it again"):
            first.heat_map(3)
    assert label().table.equals(first.table)


def test_other_groups_get_nothing_that_was_stored_under_the_last_ones(plates):
    rows = [(path, "sound") for path in plates.draw("old", 8)]
    rows += [(path, "rust") for path in plates.draw("old", 4, RED)]
    images = plates.draw("new", 2, RED)

    def heat(size, store):
        grouped = [(*row, number // size) for number, row in enumerate(rows)]
        examples = write_rows("examples.csv", [("image", "label", "group"), *grouped])
        return manyshot.label(images, examples, where=True, store=store).heat_map(0)

    heat(1, "used")
    assert np.array_equal(heat(4, "used"), heat(4, "new store"))


def test_what_cannot_be_done_is_refused(plates, tiny_models):
    plates.draw("examples/warm", 6, tint=(200, 0, 0))
    images = plates.draw("examples/cold", 6, tint=(0, 0, 200))
    with pytest.raises(InputError, match="--false-alarms needs examples of one class"):
        manyshot.label(images, "examples", false_alarms=0.1)
    with pytest.raises(InputError, match="--where needs examples, and the model local"):
        manyshot.label(images, "examples", where=True, model=f"local:{tiny_models / 'vit'}")
    with pytest.raises(InputError, match="give --where to manyshot fit"):
        manyshot.fit("examples", shots=1).label(images, where=True)
