"""A region shows what the same crop of the whole picture would, however its file is stored."""

import io
import struct
from dataclasses import replace

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageFile

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.parts import Box, Kind, Part
from manyshot.core.recent import Recent
from manyshot.images import tiff_canvas, tiff_windows
from manyshot.images.decoding import (
    Decoder,
    decode,
    decode_with_size,
    forget_pictures,
    overview,
    sizes_of,
    upright_size,
)
from manyshot.images.pictures import to_picture
from manyshot.images.ranges import on_ranges, ranges_of_collection
from tests.data.fixtures import deep_png, profile_with_red_and_blue_swapped, saved, tiff
from tests.data.test_raw import DNG, MAKERS, RGGB, TURNED, after_a_thumbnail

RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(256, size=(70, 100, 3), dtype="u1")
PICTURE = Image.fromarray(RGB)
RAMP = (np.add.outer(np.arange(70), np.arange(100)) * 30 + RGB[..., 0]).astype("u2")
BANDS = RANDOM.integers(4000, size=(70, 100, 6), dtype="u2")
TILES = {"tile": (32, 32)}
GREY = {"photometric": "minisblack"}


@pytest.fixture(autouse=True)
def nothing_is_at_hand():
    forget_pictures()


def tile(content, *box, **more):
    return Item(content, part=Part(Kind.TILE, Box(*box)), **more)


def exif(orientation):
    (tags := Image.Exif())[274] = orientation
    return tags


def turned(orientation):
    return {"extratags": [(274, "H", 1, orientation, True)]}


def with_exif_last(png):
    start = png.index(b"eXIf") - 4
    stop = start + int.from_bytes(png[start : start + 4]) + 12
    return png[:start] + png[stop:-12] + png[start:stop] + png[-12:]


def with_exif_of(png, other):
    return png[:33] + other[33 : other.index(b"IDAT") - 4] + png[33:]


def deep_jpeg():
    jpeg, tags = imagecodecs.jpeg8_encode(RAMP // 2, bitspersample=12), exif(6).tobytes()
    return jpeg[:2] + b"\xff\xe1" + (len(tags) + 2).to_bytes(2) + tags + jpeg[2:]


def heic():
    pillow_heif.from_pillow(PICTURE).save(file := io.BytesIO(), exif=exif(6).tobytes())
    return file.getvalue()


def ndpi():
    """One JPEG, whose restart markers a tag lists."""
    jpeg = saved(PICTURE.resize((128, 64)), "JPEG", subsampling=0, restart_marker_blocks=4)
    first = jpeg.index(b"\xff\xda") + 14
    marks = [n + 2 for n in range(first, len(jpeg)) if jpeg[n] == 255 and 208 <= jpeg[n + 1] < 216]
    tags = [(65420, "I", 1, 1), (271, "s", 0, "Hamamatsu"), (65421, "f", 1, 20)]
    tags += [(65426, "I", len(marks) + 1, [first, *marks])]
    layout = {"shape": (64, 128, 3), "dtype": "u1", "rowsperstrip": 64, "subsampling": (1, 1)}
    return tiff(iter([jpeg]), compression="jpeg", extratags=tags, metadata=None, **layout)


def imagej_with_one_page_listed():
    stack = np.moveaxis(BANDS, -1, 0).reshape(3, 2, 70, 100)
    return tiff(stack, imagej=True, truncate=True, metadata={"axes": "ZCYX"})


TURNED_PNG = saved(PICTURE, "PNG", exif=exif(8))
FILES = {
    "one plain strip": lambda: tiff(RGB),
    "plain planes": lambda: tiff(np.moveaxis(RGB, -1, 0), photometric="rgb", planarconfig=2),
    "plain, big-endian": lambda: tiff(RAMP, byteorder=">", rowsperstrip=7),
    "strips": lambda: tiff(RGB, rowsperstrip=9, compression="lzw", predictor=True),
    "tiles": lambda: tiff(RGB, **TILES, bigtiff=True),
    "JPEG tiles": lambda: tiff(RGB, **TILES, compression="jpeg"),
    "JPEG with shared tables": lambda: saved(PICTURE, "TIFF", compression="jpeg", strip_size=4800),
    "JPEG 2000 tiles": lambda: tiff(RGB, **TILES, compression="jpeg2000"),
    "NDPI": ndpi,
    "bands": lambda: tiff(BANDS, **TILES, **GREY, planarconfig=1, compression="zstd"),
    "bands apart": lambda: tiff(np.moveaxis(BANDS, -1, 0), **TILES, **GREY, planarconfig=2),
    "rows as pages": lambda: tiff(BANDS, **GREY),
    "OME": lambda: tiff(BANDS.T[:3], **TILES, **GREY, ome=True, metadata={"axes": "CYX"}),
    "ImageJ": imagej_with_one_page_listed,
    "floats": lambda: tiff(RAMP.astype("f4"), **TILES, compression="zlib", predictor=True),
    "one bit": lambda: tiff(RGB[..., 0] > 99, rowsperstrip=8),
    "fax": lambda: saved(PICTURE.convert("1"), "TIFF", compression="group4", exif=exif(6)),
    "palette": lambda: saved(PICTURE.quantize(), "TIFF"),
    "inks": lambda: saved(PICTURE.convert("CMYK"), "TIFF"),
    "alpha": lambda: tiff(np.dstack([RGB, RGB[..., 0]]), **TILES),
    "profile": lambda: tiff(RGB, **TILES, iccprofile=profile_with_red_and_blue_swapped()),
    **{f"TIFF {n}": lambda n=n: tiff(RGB, **TILES, **turned(n)) for n in range(2, 9)},
    **{f"JPEG {n}": lambda n=n: saved(PICTURE, "JPEG", exif=exif(n)) for n in (2, 3, 6, 7)},
    "deep JPEG": deep_jpeg,
    "PNG": lambda: TURNED_PNG,
    "PNG with EXIF last": lambda: with_exif_last(TURNED_PNG),
    "PNG profile": lambda: saved(PICTURE, "PNG", icc_profile=profile_with_red_and_blue_swapped()),
    "deep PNG": lambda: saved(Image.fromarray(RAMP), "PNG", exif=exif(6)),
    "deep colour PNG": lambda: with_exif_of(deep_png(BANDS[..., :3]), TURNED_PNG),
    "GIF": lambda: saved(PICTURE.quantize(8), "GIF", transparency=2),
    "AVIF": lambda: saved(PICTURE, "AVIF", exif=exif(6)),
    "HEIC": heic,
    **{maker: lambda maker=maker: MAKERS[maker] for maker in ("DNG", "NEF", "CR3", "RAF")},
    "developed RAW": lambda: after_a_thumbnail(RAMP, RGGB, [DNG, TURNED], photometric="cfa"),
    "PIL image": lambda: Image.open(io.BytesIO(saved(PICTURE, "JPEG", exif=exif(6)))),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_region_is_a_crop_of_the_upright_whole(kind, monkeypatch):
    monkeypatch.setattr(tiff_canvas, "_PIXELS_AT_ONCE", 10_000)
    content = FILES[kind]()
    for bands in (None, (2, 1, 2)):
        whole = decode(Item(content, bands=bands))
        assert upright_size(Item(content)) == whole.size
        for box in (Box(3, 5, 31, 29), Box(whole.width - 9, whole.height - 20, 9, 20)):
            item = tile(content, *box, bands=bands)
            assert upright_size(item) == whole.size
            assert sizes_of([item]) == [box[2:]]
            assert np.array_equal(decode(item), whole.crop(box.corners))


@pytest.mark.parametrize("kind", ["strips", "TIFF 6", "alpha", "profile", "PNG", "GIF"])
def test_a_large_region_is_reduced_a_block_at_a_time(kind, monkeypatch):
    monkeypatch.setattr(tiff_canvas, "_PIXELS_AT_ONCE", 200)
    whole = decode(Item(content := FILES[kind]()), at_least=14)
    image, size = decode_with_size(tile(content, 0, 0, 999, 999), 14, None)
    assert size == upright_size(Item(content))
    assert np.array_equal(image, whole)


def pyramid(path, edge=40_000):
    """Sparse, with one tile at its far corner. Each level has a shade of its own."""
    with tifffile.TiffWriter(path, shaped=False) as writer:
        for level, side in enumerate((edge, edge // 4, edge // 16)):
            corner = imagecodecs.zstd_encode(np.full((1024, 1024, 3), 50 * (level + 1), "u1"))
            tiles = [b""] * ((-(-side // 1024)) ** 2 - 1) + [corner]
            layout = {"shape": (side, side, 3), "dtype": "u1", "tile": (1024, 1024)}
            place = {"subfiletype": 1} if level else {"subifds": 2}
            writer.write(iter(tiles), compression="zstd", **layout, **place)
    return path


def test_regions_of_a_pyramid_are_in_its_full_size_and_use_the_least_level(tmp_path, said):
    path = pyramid(tmp_path / "slide.svs")
    assert upright_size(Item(path)) == (40_000, 40_000)
    item = tile(path, 39_936, 39_936, 64, 64)
    for at_least, side, shade in [(None, 64, 50), (17, 22, 50), (16, 16, 100), (4, 4, 150)]:
        image = decode(item, at_least=at_least, decoder=Decoder())
        assert (image.size, image.getpixel((1, 1))) == ((side, side), (shade,) * 3)
    assert overview(item, 100).getpixel((98, 98)) == (150,) * 3
    assert not said()
    with pytest.raises(UnreadableImage, match="300 megapixels"):
        decode(tile(path, 0, 0, 30_000, 30_000))


def test_one_huge_strip_is_read_by_window_unless_it_is_compressed(tmp_path):
    data = tiff(np.arange(200, dtype="u1").repeat(20_000).reshape(200, -1), metadata=None)

    def claiming(**values):
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            changed, tags = bytearray(data), file.pages.first.tags
            for name, value in values.items():
                struct.pack_into("<H", changed, tags[name].valueoffset, value)
        return bytes(changed)

    tall = {"ImageLength": 20_000, "RowsPerStrip": 20_000}
    assert decode(tile(claiming(**tall), 19_000, 100, 8, 8)).getpixel((0, 3)) == (103,) * 3
    with pytest.raises(UnreadableImage, match="truncated"):
        decode(tile(claiming(**tall), 0, 9000, 8, 8))
    with pytest.raises(UnreadableImage, match=r"300 megapixels.*save it in tiles"):
        decode(tile(claiming(**tall, Compression=5), 0, 0, 8, 8))


def test_deep_tiles_share_the_range_of_their_file():
    tiles = [tile(tiff(RAMP, **TILES), x, x, 20, 20) for x in (0, 50)]
    ranges = ranges_of_collection(tiles[:1])
    assert ranges == ranges_of_collection([Item(tiles[0].content)])
    for option in (ranges, "own"):
        dark, light = (np.asarray(decode(on_ranges(one, option))) for one in tiles)
        assert dark.max() < 100 < light.min()


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or real(*a, **k))
    return calls


def test_a_header_and_each_strip_are_read_once_with_no_decoder(tmp_path, monkeypatch):
    (path := tmp_path / "strips.tif").write_bytes(FILES["strips"]())
    headers = counting(monkeypatch, tiff_canvas, "read_tiff")
    strips = counting(monkeypatch, tiff_windows, "_bytes_at")
    for x, y in np.ndindex(10, 7):
        to_picture(tile(path, 10 * x, 10 * y, 10, 10), 64)
    assert (len(headers), len(strips)) == (1, 8)


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_png_is_decoded_once_and_not_for_its_size(monkeypatch, is_cut):
    data, loads = saved(PICTURE, "PNG")[: -999 if is_cut else None], []
    real = ImageFile.ImageFile.load
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda i: loads.extend(i.tile) or real(i))
    assert (upright_size(Item(data)), loads) == ((100, 70), [])
    for x in range(5):
        with pytest.raises(UnreadableImage, match="truncated") if is_cut else io.BytesIO():
            decode(tile(data, x, 0, 10, 10))
    assert len(loads) == 1


def test_a_file_that_changes_shows_its_new_pixels_under_a_new_key(tmp_path):
    (path := tmp_path / "a.tif").write_bytes(tiff(RGB))
    decode(item := tile(path, 0, 0, 8, 8))
    key = item.key
    path.write_bytes(tiff(~RGB[:60]))
    with pytest.raises(UnreadableImage, match="changed"):
        decode(item)
    assert replace(item).key != key
    assert np.array_equal(decode(replace(item)), ~RGB[:8, :8])


def test_each_run_is_told_what_a_file_leaves_out(said):
    data = FILES["bands"]()
    for _ in range(2):
        decode(tile(data, 0, 0, 8, 8), decoder=Decoder())
    assert ["has 6 bands" in note for note in said()] == [True, True]


def test_a_cache_keeps_to_its_room_and_drops_the_least_recent():
    cache, made = Recent[str](9, 4, len), []
    for key in ("aa", "bb", "aa", "cc", "aa", "bb", "too long", "too long", "aa"):
        assert cache.get(key, lambda key=key: made.append(key) or key) == key
    assert made == ["aa", "bb", "cc", "bb", "too long", "aa"]
