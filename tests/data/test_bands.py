import hashlib
import pickle
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from PIL import Image

import manyshot
from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, Question
from manyshot.images.decoding import decode
from manyshot.images.ranges import on_ranges
from tests.data.fixtures import RED, halves, near, saved, seen, tiff
from tests.data.test_raw import MAKERS
from tests.data.test_tiff import lit_columns, no_data

GREY = {"photometric": "minisblack"}
BY_BAND = GREY | {"planarconfig": "separate"}
BY_PIXEL = GREY | {"planarconfig": "contig"}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", None])
def test_an_ordinary_picture_has_three_bands_or_is_shown_as_it_is(said, format):
    content = saved(halves(), format) if format else halves()
    assert seen(content, (3, 2, 1))[0, 0].tolist() == near(RED[::-1])
    assert seen(content, (1,))[0, 0].tolist() == near([RED[0]] * 3)
    assert not said()
    assert seen(content, (4, 3, 2))[0, 0].tolist() == near(RED)
    (note,) = said()
    assert "has no band 4" in note


@pytest.mark.filterwarnings("ignore:.*geotransform")
@pytest.mark.parametrize(("kind", "scale"), [("uint8", 1), ("uint16", 257)])
@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_a_jp2_that_gdal_marks_as_grey_shows_its_bands(tmp_path, count, kind, scale):
    values, path = [200, 120, 40, 80, 160][:count], tmp_path / "a.jp2"
    samples = np.multiply.outer(values, np.full((24, 32), scale)).astype(kind)
    with rasterio.open(path, "w", "JP2OpenJPEG", 32, 24, count, dtype=kind, QUALITY=100) as file:
        file.write(samples)
    # What is stored under the bare digest may be of a reading with one band as transparency.
    assert (Item(path).key != Item(path).digest) == (count in (2, 4))
    item = on_ranges(Item(path), (0, 255 * scale))
    shown = [200, 120, 40 if count > 2 else 200]
    assert list(decode(item).getpixel((0, 0))) == near(shown)
    assert list(decode(replace(item, bands=(count,))).getpixel((0, 0))) == near([values[-1]] * 3)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UnreadableImage):
        decode(Item(path))


def test_a_grey_jp2_may_still_be_transparent():
    assert seen(saved(Image.new("LA", (20, 20), (9, 0)), "JPEG2000"))[0, 0].tolist() == [255] * 3


@pytest.mark.parametrize("in_memory", [False, True])
def test_each_choice_of_bands_has_its_own_key(tmp_path, in_memory):
    halves().save(path := tmp_path / "a.png")
    item = Item(halves() if in_memory else path)
    chosen = [replace(item, bands=bands) for bands in (None, (1,), (1, 2, 3), (3, 2, 1))]
    assert len({one.key for one in chosen}) == 4
    for one in chosen:
        copy = pickle.loads(pickle.dumps(replace(one).in_memory()))
        assert (copy.key, decode(copy).tobytes()) == (one.key, decode(one).tobytes())


def test_bands_mean_nothing_to_a_question():
    question = Question("Why?", ("a", "b"))
    assert Item(None, bands=(1,), question=question).key == question.key


def test_an_item_that_was_pickled_before_there_were_bands_is_read():
    data = saved(halves((20, 20)), "PNG")
    item = Item(data).keyed(hashlib.sha256(data).hexdigest())
    del vars(item)["bands"], vars(item)["ranges"]
    assert decode(pickle.loads(pickle.dumps(item))).size == (20, 20)


UNCHANGED = {
    "JPEG": saved(halves(), "JPEG"),
    "colour": saved(halves(), "TIFF", compression="tiff_lzw"),
    "grey": saved(halves().convert("L"), "TIFF"),
    "transparent": saved(halves().convert("RGBA"), "TIFF"),
    "inks": saved(halves().convert("CMYK"), "TIFF"),
    "fax": saved(halves().convert("1"), "TIFF", compression="group4"),
    "deep PNG": saved(Image.fromarray(lit_columns(1)[0]), "PNG"),
}
MISREAD = {
    "8 bits by band": tiff(lit_columns(3).astype("u1"), compression="lzw", **BY_BAND),
    "signed": tiff(lit_columns(1).astype("i1")[0]),
    "by band": tiff(lit_columns(4), compression="lzw", **BY_BAND),
    "bands last": tiff(np.moveaxis(lit_columns(6), 0, -1)),
    "two bands": tiff(lit_columns(2, "f4"), **BY_BAND),
    "gaps": tiff(lit_columns(1, "i2")[0], extratags=no_data("-32768")),
    "channels": tiff(lit_columns(3), ome=True, metadata={"axes": "CYX"}, **GREY),
    "slices": tiff(lit_columns(5), imagej=True, metadata={"axes": "ZYX"}),
    "DNG": MAKERS["DNG"],
    "NEF": MAKERS["NEF"],
}


@pytest.mark.parametrize("kind", UNCHANGED | MISREAD)
def test_a_plain_picture_keeps_its_key_and_no_misread_tiff_does(kind):
    data = (UNCHANGED | MISREAD)[kind]
    assert (Item(data).key == hashlib.sha256(data).hexdigest()) == (kind in UNCHANGED)


def test_every_run_says_once_what_it_shows(pets, cli, said):
    for number in range(9):
        (pets.images / f"{number}.tif").write_bytes(tiff(lit_columns(4 + number), **BY_BAND))
    with pets.served():
        for store in ("one", "two"):
            done = cli("label", "images", "-e", "examples", "--store", store, *pets.flags)
            assert done.err.count("show bands 1, 2 and 3") == 1
        manyshot.label("images", "examples", store="three", progress=False, **pets.model)
    assert sum("show bands 1, 2 and 3" in line for line in said()) == 3
