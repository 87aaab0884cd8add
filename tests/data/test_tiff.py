import io

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from manyshot.core.errors import UnreadableImage
from manyshot.images.decoding import Decoder
from tests.data.fixtures import BLUE, RED, halves, near, saved, seen, tiff

STORAGE = [
    {},
    {"compression": "lzw"},
    {"compression": "zlib", "predictor": True, "tile": (16, 16)},
    {"compression": "zstd", "byteorder": ">", "bigtiff": True, "rowsperstrip": 5},
]


def lit_columns(count, kind="u2", top=4095):
    """(bands, rows, columns), in which each band lights the column of its own number."""
    return (np.eye(count, 20)[:, None].repeat(20, axis=1) * top).astype(kind)


def shown(data, bands=None):
    """The band, from 1, that each of red, green and blue shows."""
    row = seen(data, bands)[0]
    assert (row.max(axis=0) == 255).all()
    return (row.argmax(axis=0) + 1).tolist()


def no_data(text):
    return [(42113, "s", 0, text, True)]


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize(("kind", "top"), [("u1", 255), ("u2", 4095), ("i2", 1023), ("f4", 1)])
@pytest.mark.parametrize("count", [3, 4, 13])
def test_bands_look_the_same_however_they_are_interleaved(count, kind, top, storage):
    bands, grey = lit_columns(count, kind, top), {"photometric": "minisblack"} | storage
    by_band = tiff(bands, planarconfig="separate", **grey)
    by_pixel = tiff(np.moveaxis(bands, 0, -1), planarconfig="contig", **grey)
    assert shown(by_band) == shown(by_pixel) == [1, 2, 3]
    assert shown(by_band, (count, 1, 2)) == shown(by_pixel, (count, 1, 2)) == [count, 1, 2]


def test_the_bands_that_are_shown_are_said_once(said):
    decoder = Decoder()
    for count in (13, 4):
        data = tiff(lit_columns(count), photometric="minisblack", planarconfig="separate")
        assert shown(data, (4,)) == [4, 4, 4]
        assert len(said()) == (count == 4)
        seen(data, decoder=decoder)
    (note,) = said()
    assert "has 13 bands. Such files show bands 1, 2 and 3" in note
    assert "--bands" in note


def test_a_file_of_bands_that_lacks_one_is_refused():
    data = tiff(lit_columns(4), photometric="minisblack", planarconfig="separate")
    with pytest.raises(UnreadableImage, match="it has 4 bands, and --bands asks for 8"):
        seen(data, (8, 4, 3))


def test_radar_in_decibels_is_not_black(said):
    bands = lit_columns(3, "f4", 20) - 25 + np.linspace(0, 1, 20, dtype="f4")[::-1, None]
    settings = {"photometric": "minisblack", "planarconfig": "separate"}
    assert shown(tiff(bands[:2], **settings)) == [1, 2, 1]
    assert "1 in magenta and 2 in green" in said()[0]
    assert shown(tiff(bands, **settings)) == [1, 2, 3]


def test_infrared_that_is_marked_as_transparency_can_be_chosen(said):
    placed = [(34735, "H", 4, (1, 1, 0, 0), True)]
    data = tiff(np.array([[[*RED, 0]]], "u1"), photometric="rgb", extratags=placed)
    assert seen(data).tolist() == [[[255, 255, 255]]]
    assert "--bands 1,2,3" in said()[0]
    assert seen(data, (1, 2, 3)).tolist() == [[[*RED]]]
    assert seen(data, (4, 1, 2)).tolist() == [[[0, 200, 30]]]


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize(
    ("kind", "gap"),
    [
        ("i2", "-32768"),
        ("i2", "-9999.0"),
        ("u2", "65535"),
        ("u2", "0"),
        ("i4", "-2147483648"),
        ("f4", "-9999.9"),
        ("f4", "nan"),
        ("f4", "3.4028234663852886e+38"),
        ("f8", "-1.7976931348623157e+308"),
    ],
)
def test_gaps_are_black_and_leave_the_rest_its_contrast(kind, gap, storage):
    heights = np.array([[100, 200, 500, float(gap)]] * 2).astype(kind)
    data = tiff(heights, extratags=no_data(gap), **storage)
    assert seen(data)[0, :, 0].tolist() == [0, 64, 255, 0]


@pytest.mark.parametrize(("kind", "gap"), [("i2", -9999), ("u2", 65535), ("f4", 99999)])
def test_gaps_do_not_wash_out_or_darken_colour(kind, gap):
    samples = np.array([[[4095, 0, 0], [gap] * 3]], kind)
    data = tiff(samples, photometric="rgb", extratags=no_data(str(gap)))
    assert seen(data).tolist() == [[[255, 0, 0], [0, 0, 0]]]


@pytest.mark.parametrize("gap", ["-9999", "none", ""])
def test_a_gap_that_cannot_occur_is_ignored(gap):
    data = tiff(np.array([[0, 100, 400]], "u2"), extratags=no_data(gap))
    assert seen(data)[0, :, 0].tolist() == [0, 64, 255]


@pytest.mark.parametrize(
    ("axes", "settings"),
    [
        ("TZCYX", {"ome": True}),
        ("TCZYX", {"ome": True, "compression": "zlib", "tile": (16, 16)}),
        ("TZCYX", {"imagej": True}),
        ("TZCYX", {"imagej": True, "truncate": True, "byteorder": ">"}),
        ("CZTYX", {}),
    ],
)
def test_a_hyperstack_shows_the_channels_of_its_middle_slice(said, axes, settings):
    stack = np.zeros((3, 5, 4, 20, 20), "u2")
    stack[1, 2] = lit_columns(4) * np.array([16, 1, 1, 1], "u2")[:, None, None] // 16 + 100
    stack = stack.transpose(["TZCYX".index(axis) for axis in axes])
    data = tiff(stack, photometric="minisblack", metadata={"axes": axes}, **settings)
    assert shown(data) == [1, 2, 3]
    slices, channels = said()
    assert shown(data, (4, 2, 1)) == [4, 2, 1]
    assert "has 15 slices" in slices
    assert "has 4 channels" in channels


@pytest.mark.parametrize("kind", ["u1", "u2", "f4"])
def test_two_channels_are_both_shown(kind):
    data = tiff(lit_columns(2, kind, 255), imagej=True, metadata={"axes": "CYX"})
    assert shown(data) == [1, 2, 1]


def test_a_stack_in_colour_shows_its_middle_slice():
    stack = np.array([BLUE, RED, BLUE], "u1").reshape(3, 1, 1, 3).repeat(2, 1).repeat(2, 2)
    data = tiff(stack, imagej=True, metadata={"axes": "ZYXS"})
    assert seen(data)[0, 0].tolist() == [*RED]


def test_plain_pages_show_the_first_unless_they_are_chosen_as_bands(said):
    data = tiff(lit_columns(5), photometric="minisblack", metadata=None)
    assert shown(data, (4, 3, 2)) == [4, 3, 2]
    assert not said()
    assert shown(data) == [1, 1, 1]
    assert "has 5 pages" in said()[0]


@pytest.mark.parametrize("storage", [{}, {"compression": "zlib"}])
def test_an_array_saved_with_its_bands_last_is_no_stack_of_strips(said, storage):
    data = tiff(np.moveaxis(lit_columns(6), 0, -1), **storage)
    assert (shown(data), shown(data, (6, 5, 4))) == ([1, 2, 3], [6, 5, 4])
    (note,) = said()
    assert "has 6 bands" in note


def test_a_first_page_is_shown_though_later_ones_are_lost():
    data = saved(halves(), "TIFF", save_all=True, append_images=[halves((99, 99))] * 2)
    assert seen(data[: len(data) // 2])[0, 0].tolist() == [*RED]


def test_no_other_file_that_a_header_names_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planes = "".join(
        f'<TiffData FirstC="{number}" IFD="0"><UUID FileName="{number}.tif">{number}</UUID>'
        "</TiffData>"
        for number in range(2)
    )
    for number, plane in enumerate(lit_columns(2)):
        header = (
            f'<?xml version="1.0"?><OME UUID="{number}"><Image><Pixels DimensionOrder="XYCZT" '
            f'SizeX="20" SizeY="20" SizeC="2" SizeZ="1" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"{number}.tif", plane, description=header, metadata=None)
    assert tifffile.imread("1.tif").shape == (2, 20, 20)
    assert shown(tmp_path / "1.tif") == [2, 2, 2]


@pytest.mark.parametrize("settings", [{"ome": True}, {"metadata": None}])
def test_a_slide_past_the_limit_shows_a_smaller_copy(monkeypatch, said, settings):
    file, first = io.BytesIO(), {"subifds": 2} if "ome" in settings else settings
    with tifffile.TiffWriter(file, ome="ome" in settings) as writer:
        writer.write(np.asarray(halves((128, 64))), tile=(16, 16), **first)
        for size in ((64, 32), (32, 16)):
            writer.write(np.asarray(halves(size)), tile=(16, 16), subfiletype=1, metadata=None)
    assert seen(file.getvalue()).shape == (64, 128, 3)
    assert not said()
    monkeypatch.setattr("manyshot.images.tiff.MOST_PIXELS", 5000)
    assert seen(file.getvalue()).shape == (32, 64, 3)
    assert "64 by 32" in said()[0]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        ("1", "raw"),
        ("1", "group4"),
        ("L", "packbits"),
        ("P", "tiff_lzw"),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
        ("YCbCr", "tiff_lzw"),
        ("CMYK", "tiff_adobe_deflate"),
    ],
)
def test_an_ordinary_tiff_looks_as_it_was_saved(said, mode, compression, orientation):
    image = halves()
    image.paste("white", (0, 0, 16, 16))
    image = image.convert(mode)
    data = saved(image, "TIFF", compression=compression, tiffinfo={274: orientation})
    image.getexif()[ExifTags.Base.Orientation] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    assert np.abs(seen(data) - expected).mean() < 2
    assert not said()


def test_measurements_count_from_black_unless_the_file_says_otherwise():
    data = tiff(np.array([[1, 2]], "<f4"), photometric="miniswhite")
    untagged = data.replace(b"\x06\x01\x03\0", b"\x07\x01\x03\0")
    assert (seen(data)[0, 0, 0], seen(untagged)[0, 0, 0]) == (255, 0)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_few_bits_reach_white(bits):
    samples = np.array([[0, 2**bits - 1]], "u1")
    data = tiff(samples, bitspersample=bits, photometric="miniswhite")
    assert seen(data)[0, :, 0].tolist() == [255, 0]


def test_colour_that_is_multiplied_by_its_opacity_is_not_darkened():
    data = tiff(np.array([[[128, 0, 0, 128]]], "u1"), extrasamples=["assocalpha"])
    assert seen(data)[0, 0].tolist() == near((255, 127, 127))


@pytest.mark.parametrize("storage", STORAGE)
def test_a_tiff_that_lacks_some_pixels_is_refused(storage):
    data = tiff(np.random.default_rng(0).integers(256, size=(64, 64), dtype="u1"), **storage)
    with pytest.raises(UnreadableImage):
        seen(data[: len(data) // 2])


def test_grey_with_transparency_is_no_file_of_two_bands(said):
    assert seen(saved(Image.new("LA", (1, 1), (0, 0)), "TIFF")).tolist() == [[[255] * 3]]
    assert not said()
