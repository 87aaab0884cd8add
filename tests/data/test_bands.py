import hashlib
import pickle
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import manyshot
from manyshot.core.items import Item, Question
from manyshot.images.decoding import decode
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
