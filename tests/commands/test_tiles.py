"""`--tile`: which tiles there are, which are skipped, and their map."""

import io
import json
import logging
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageColor

import manyshot
from manyshot.core.errors import InputError
from manyshot.core.items import ALL_BLANK, Item
from manyshot.core.options import ReadSettings
from manyshot.core.parts import Kind
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.presets import PRESETS
from manyshot.images import decoding
from manyshot.images.depth import rescaled
from manyshot.inputs.distinct import DistinctItems
from manyshot.inputs.sources import read_items, read_labelled
from manyshot.report import tile_maps
from tests.data.fixtures import saved, tiff
from tests.support import SHARED, needs_shared, read_rows, write_rows

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.integers(256, size=(32, 32, 3), dtype="u1")
GLASS = RANDOM.normal((241, 238, 243), 2.5, (32, 32, 3)).astype("u1")
GEO = [(34735, "H", 4, (1, 1, 0, 0), True)]


def regions(source, tile=32, **settings):
    items = read_items(source, ReadSettings(tile=tile, **settings))
    assert {item.kind for item in items} == {Kind.TILE}
    return [str(item.part.region or item.part.fault) for item in items]


def flat(*values, kind="u1"):
    return np.full((32, 32, len(values)), values, kind)


@pytest.fixture
def mosaic(pets, tiny_models, monkeypatch):
    """The twelve images in three rows, and a blank fourth."""
    monkeypatch.setitem(PRESETS, "local", [EncoderSpec(str(tiny_models / "dinov2"), 28)])
    images = [np.asarray(Image.open(pets.images / f"{n}.png")) for n in range(12)]
    rows = [np.hstack(images[n : n + 4]) for n in (0, 4, 8)]
    Path("big").mkdir()
    pixels = np.vstack([*rows, np.zeros_like(rows[0])])
    tifffile.imwrite("big/mosaic.tif", pixels, tile=(32, 32), compression="zlib")
    return pets


def test_the_last_tile_ends_at_the_edge_and_a_small_image_is_one_tile():
    image = Image.fromarray(NOISE).resize((70, 20))
    assert regions(image) == ["0,0,32,20", "32,0,32,20", "38,0,32,20"]
    assert regions(image, 40, overlap=0.75) == [f"{x},0,40,20" for x in (0, 10, 20, 30)]
    assert regions(image, 70) == regions(image, 500) == ["0,0,70,20"]


def with_a_cell():
    (tile := GLASS.copy())[8:12, 8:12] = 190, 150, 200
    return tile


def smudged(rows):
    (tile := GLASS.copy())[8 : 8 + rows, 8:12] = 215, 205, 220
    return tile


def test_glass_may_have_a_faint_mark_but_no_more():
    def slide(second):
        whole = np.tile(GLASS, (4, 8, 1))
        whole[:32, :32], whole[:32, 128:160] = with_a_cell(), second
        return tiff(whole, photometric="rgb", tile=(32, 32))

    faint_tissue = np.tile(smudged(4)[8:12, 8:12], (8, 8, 1))
    assert [len(regions(slide(one), 128)) for one in (smudged(8), faint_tissue)] == [1, 2]


def test_shading_a_deep_tile_takes_less_memory_than_twice_its_samples():
    samples = np.ones((1024, 1024, 3), "u2")
    tracemalloc.start()
    rescaled(samples, 0, 4095)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * samples.nbytes


def no_data(value):
    return {"extratags": [(42113, "s", 0, value, True)]}


@pytest.mark.parametrize(
    ("second", "settings", "is_skipped"),
    [
        (flat(0, 0, 0), {}, True),
        (flat(20, 40, 70), {}, True),
        (flat(20, 40, 70), {"compression": "jpeg", "tile": (32, 32)}, False),
        (flat(20, 40, 70) + (NOISE > 253), {}, False),
        (np.dstack([NOISE, flat(0)]), {}, True),
        (np.where(NOISE > 99, np.nan, -9999).astype("f4"), no_data("-9999"), True),
        (np.where(NOISE > 9, -9999, 5).astype("i2"), no_data("-9999"), False),
        (flat(9, 9, 9, kind="u2") + (NOISE > 99), {}, False),
        (GLASS, {"compression": "jpeg", "tile": (32, 32)}, True),
        (with_a_cell(), {"compression": "jpeg", "tile": (32, 32)}, False),
        (GLASS, {"tile": (32, 32), "extratags": GEO}, False),
    ],
    ids=[
        *("black", "one colour", "a sea that JPEG flattened", "calm", "transparent", "no data"),
        *("some data", "faint and deep", "glass", "a cell on glass", "snow"),
    ],
)
def test_only_what_is_blank_is_skipped(second, settings, is_skipped, caplog):
    caplog.set_level(logging.INFO)
    first = np.resize(NOISE, second.shape).astype(second.dtype) * (
        200 if second.itemsize > 1 else 1
    )
    data = tiff(np.hstack([first, second]), photometric="rgb", **settings)
    assert len(regions(data)) == 2 - is_skipped
    assert ("2 tiles; skipped 1 as blank" in caplog.text) == is_skipped


def test_other_formats_have_blanks_too():
    tiles = [np.dstack([NOISE, flat(255)]), np.dstack([NOISE, flat(0)]), flat(9, 99, 9, 255)]
    assert regions(saved(Image.fromarray(np.hstack(tiles)), "PNG")) == ["0,0,32,32"]
    photo = Image.fromarray(np.hstack([flat(20, 40, 70), flat(255, 255, 255)]))
    assert regions(saved(photo, "JPEG", subsampling=0)) == ["0,0,32,32"]


@needs_shared
@pytest.mark.parametrize("settings", [{}, {"compression": "jpeg", "tile": (256, 256)}])
def test_no_real_sea_or_forest_is_skipped(settings):
    paths = [p for p in SHARED.glob("data/eurosat/examples/*/*") if p.name[:3] in ("Sea", "For")]
    assert len(regions(tiff(np.hstack([*map(Image.open, paths)]), **settings), 64)) == 200


def test_an_absurd_number_of_tiles_is_refused_before_the_file_is_read(tmp_path, monkeypatch):
    tifffile.imwrite(path := tmp_path / "a.tif", shape=(9000, 9000), dtype="u1")
    monkeypatch.setattr(Item, "_hash", lambda _: pytest.fail("It was hashed."))
    with pytest.raises(InputError, match=r"1,265,625 tiles.+larger --tile"):
        regions(path, 8)


def test_an_image_in_memory_is_hashed_once_and_anew_when_it_changes(monkeypatch):
    image, hashed, real = Image.fromarray(NOISE), [], Image.Image.tobytes
    monkeypatch.setattr(Image.Image, "tobytes", lambda i: hashed.append(i is image) or real(i))
    before = {item.key for item in read_items(image, ReadSettings(tile=8))}
    assert (len(before), sum(hashed)) == (16, 1)
    image.paste("red", (0, 0, 4, 4))
    assert before.isdisjoint(item.key for item in read_items(image, ReadSettings(tile=8)))


def test_a_prompted_run_takes_each_file_from_the_top_down():
    files = [tiff(np.roll(NOISE, n)) for n in range(3)]
    asked = [*DistinctItems(read_items(files, ReadSettings(tile=16)), seed=0)]
    assert [item.part.region.y for item in asked] == [0, 0, 16, 16] * 3


def test_tiles_get_the_labels_and_features_of_the_same_files(mosaic):
    files = manyshot.label("images", "examples").table
    tiles = manyshot.label("big", "examples", tile=32).table
    assert tiles.region[5] == "32,32,32,32"
    assert set(tiles.item_kind) == {"tile"}
    assert tiles[["label", "confidence"]].equals(files[["label", "confidence"]])
    assert np.allclose(manyshot.embed("big", tile=32), manyshot.embed("images"), atol=1e-3)
    with pytest.raises(InputError, match="--overlap is for --tile"):
        manyshot.label("big", "examples", overlap=0.5)


def test_a_prompted_model_sees_the_same_pixels_and_is_paid_once(mosaic):
    with mosaic.served() as server:
        for _ in range(2):
            calls = len(server.calls)
            assert mosaic.is_right(manyshot.label("big", "examples", tile=32, **mosaic.model))
        assert len(server.calls) == calls


def test_collages_and_a_report_decode_a_png_once(mosaic, monkeypatch):
    Image.open("big/mosaic.tif").save("mosaic.png")
    rows = [("mosaic.png", f"{n % 4 * 32},{n // 4 * 32},32,32", "cat") for n in range(12)]
    write_rows("regions.csv", [("image", "region", "label"), *rows])
    decoded, real = [], decoding._picture
    monkeypatch.setattr(decoding, "_picture", lambda item: decoded.append(item) or real(item))
    with mosaic.served(reader=lambda _: json.dumps({"1": dict.fromkeys(range(4), "dog")})):
        settings = {"collage": "2x2", "batch_size": 4, "spot_checks": 0, **mosaic.model}
        result = manyshot.evaluate(
            "regions.csv", classes=["cat", "dog"], tile=32, output="report", **settings
        )
    assert (set(result.table.label), len(decoded)) == ({"dog"}, 1)
    assert "data:image" in Path(result.summary["report"]).read_text("utf-8")


def test_labelled_regions_are_tiles_and_labelled_images_stay_whole(mosaic):
    rows = [("big/mosaic.tif", f"{32 * n},0,32,32", mosaic.expected[n]) for n in range(4)]
    write_rows("regions.csv", [("image", "region", "label"), *rows])
    sources = ["regions.csv", "examples", {"cat": ["big/mosaic.tif"]}]
    kinds = [{r.item.kind for r in s.rows} for s in read_labelled(sources, ReadSettings(tile=8))]
    assert kinds == [{Kind.TILE}, {Kind.IMAGE}, {Kind.IMAGE}]
    scored = manyshot.evaluate("regions.csv", "examples", tile=32).table
    files = manyshot.label([f"images/{n}.png" for n in range(4)], "examples").table
    assert scored.confidence.equals(files.confidence)


def test_damage_costs_only_its_rows_and_every_file_keeps_one(mosaic, cli):
    data = bytearray(Path("big/mosaic.tif").read_bytes())
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        start = file.pages.first.dataoffsets[5]
    data[start : start + 20] = bytes(20)
    Path("big/mosaic.tif").write_bytes(data)
    Image.new("L", (99, 99)).save("big/blank.png")
    Path("big/cut.png").write_bytes(saved(Image.fromarray(np.tile(NOISE, (3, 1, 1))), "PNG")[:999])
    Path("big/text.svs").write_text("no slide")
    assert regions("big/blank.png") == [ALL_BLANK]
    for _ in range(2):
        done = cli("label", "big", "-e", "examples", "--tile", 32, "-o", "labels.csv")
        rows = read_rows("labels.csv")
        assert (done.code, len(rows)) == (3, 15)
        assert [(r["image"], r["region"], r["status"]) for r in rows if r["status"] != "ok"] == [
            ("big/blank.png", "", "unknown"),
            ("big/cut.png", "", "unreadable"),
            ("big/mosaic.tif", "32,32,32,32", "unreadable"),
            ("big/text.svs", "", "unreadable"),
        ]
        assert "Wrote the map labels.maps/mosaic.png\n" in done.out


def mapped(source="big", output="labels.csv", **options):
    return manyshot.label(source, "examples", tile=32, output=output, **options).summary["maps"]


def test_the_map_has_each_tiles_colour_with_peoples_labels(mosaic):
    mapped()
    rows = read_rows("labels.csv")
    rows[1]["label"] = rows[0]["label"] = "fox"
    write_rows("labels.csv", [rows[0], *(row.values() for row in rows)])
    picture = np.asarray(Image.open(*mapped()), float)
    assert picture.shape[1] > picture.shape[0] == 640
    names = sorted({row["label"] for row in rows})
    for number, row in enumerate(rows):
        colour = np.array(ImageColor.getrgb(tile_maps._COLOURS[names.index(row["label"])]))
        seen = picture[80 + number // 4 * 160, 80 + number % 4 * 160]
        assert seen - seen.mean() == pytest.approx((colour - colour.mean()) / 2, abs=2)
    assert not picture[560, 80].any()


def test_maps_replace_only_their_own_and_are_not_labelled(mosaic, monkeypatch):
    Path("big/labels.maps").mkdir()
    Path("big/labels.maps/notes.txt").write_text("mine")
    first = mapped(output="big/labels.csv")
    assert first == ["big/labels-2.maps/mosaic.png"] == mapped(output="big/labels.csv")
    assert len(read_rows("big/labels.csv")) == 12
    Path(first[0]).write_bytes(b"drawn on")
    assert mapped(output="big/labels.csv") == ["big/labels-2.maps/mosaic-2.png"]
    assert Path(first[0]).read_bytes() == b"drawn on"
    monkeypatch.setattr(tile_maps, "MOST_MAPS", 2)
    assert mapped("images") == ["labels.maps/0.png", "labels.maps/1.png"]
    mapped(overwrite=True)
    assert [path.name for path in Path("labels.maps").glob("*.png")] == ["mosaic.png"]


def test_a_name_that_the_map_cannot_spell_is_listed_beside_it(mosaic):
    Path("examples/cat").rename("examples/猫")
    mapped()
    assert Path("labels.maps/names.txt").read_text("utf-8") == "[1] 猫\n"
