import io
from functools import partial

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.images.decoding import decode
from manyshot.images.pictures import to_picture
from tests.data.fixtures import BLUE, RED, halves, near, saved, seen

NOISE = np.random.default_rng(0).integers(256, size=(120, 160, 3), dtype="u1")
KINDS = {
    "baseline": saved(Image.fromarray(NOISE), "JPEG"),
    "flat": saved(Image.new("L", (300, 200), 128), "JPEG"),
    "progressive": saved(Image.fromarray(NOISE), "JPEG", progressive=True),
    "restarts": saved(Image.fromarray(NOISE), "JPEG", restart_marker_rows=1),
    "thumbnail": saved(Image.fromarray(NOISE), "JPEG", comment=saved(halves(), "JPEG")),
    "12 bits": bytes(imagecodecs.jpeg8_encode(NOISE.astype("u2") * 16, bitspersample=12)),
}


@pytest.mark.parametrize("lost", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_a_jpeg_that_lacks_only_its_end_is_the_same_picture(kind, lost):
    whole, cut = Item(KINDS[kind]), Item(KINDS[kind][:-lost])
    assert decode(cut).tobytes() == decode(whole).tobytes()
    assert to_picture(cut, 512) == to_picture(whole, 512)


@pytest.mark.parametrize("lost", [40, 400])
@pytest.mark.parametrize("kind", KINDS)
def test_a_jpeg_that_lacks_pixels_is_refused(kind, lost):
    with pytest.raises(UnreadableImage, match="part of the picture is missing"):
        decode(Item(KINDS[kind][:-lost]))


def spoiled(data, how, start=1 / 3):
    """Without most of its data, though it ends as it should."""
    at, end = int(len(data) * start), len(data) - 2
    return {
        "cut": data[:at] + data[end:],
        "zeroed": data[:at].ljust(end, b"\0") + data[end:],
        "erased": data[:at].ljust(end, b"\xff") + data[end:],
        "hole": data[:at].ljust(end * 7 // 8, b"\0") + data[end * 7 // 8 :],
    }[how]


def photograph(flat):
    """A real one, with an area of one colour above and below it."""
    image = Image.new("RGB", (1024, 2048), flat)
    image.paste(Image.fromarray(load_sample_image("china.jpg")[:96, :128]), (64, 900))
    return image


SETTINGS = [
    {},
    {"optimize": True},
    {"optimize": True, "quality": 100, "subsampling": 0},
    {"progressive": True},
    {"optimize": True, "restart_marker_rows": 1},
]


@pytest.mark.parametrize("how", ["cut", "zeroed", "erased", "hole"])
@pytest.mark.parametrize("settings", [*SETTINGS, None], ids=str)
def test_a_jpeg_with_most_of_its_data_gone_is_refused(settings, how):
    picture = Image.fromarray(load_sample_image("flower.jpg"))
    jpeg = KINDS["12 bits"] if settings is None else saved(picture, "JPEG", **settings)
    for read in (decode, partial(decode, at_least=32), partial(to_picture, longest_edge=1024)):
        with pytest.raises(UnreadableImage, match="part of the picture is missing"):
            read(Item(spoiled(jpeg, how)))


@pytest.mark.parametrize("flat", ["white", "black", "gray"])
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_flat_areas_are_not_taken_for_damage(settings, flat):
    for image in (photograph(flat), Image.new("L", (1024, 1024), flat)):
        jpeg = saved(image, "JPEG", **settings)
        expected = Image.open(io.BytesIO(jpeg)).convert("RGB").tobytes()
        for data in (jpeg, jpeg[:-2], jpeg + bytes(50_000)):
            assert decode(Item(data)).tobytes() == expected


@pytest.mark.parametrize("kind", KINDS)
def test_zeros_that_pad_a_whole_picture_are_no_damage(kind):
    padded = KINDS[kind][:-2] + bytes(50_000) + KINDS[kind][-2:]
    assert decode(Item(padded)).tobytes() == decode(Item(KINDS[kind])).tobytes()


@pytest.mark.parametrize("how", ["cut", "zeroed", "hole"])
@pytest.mark.parametrize("format", ["PNG", "WEBP", "AVIF", "GIF", "JPEG2000", "TIFF"])
def test_other_formats_with_most_of_their_data_gone_are_refused(format, how):
    data = saved(Image.fromarray(NOISE), format, compression="tiff_lzw")
    with pytest.raises(UnreadableImage):
        decode(Item(spoiled(data, how)))


@pytest.mark.parametrize("lossless", [False, True])
@pytest.mark.parametrize("format", ["WEBP", "AVIF", "JPEG2000"])
def test_flat_areas_in_other_formats_are_read(format, lossless):
    for image in (photograph("black"), Image.new("RGB", (2048, 1024), "white")):
        assert decode(Item(saved(image, format, lossless=lossless, speed=10))).size == image.size


@pytest.mark.parametrize("past", [0, 1, 2])
def test_a_jpeg_that_is_cut_where_it_restarts_is_refused(past):
    jpeg = KINDS["restarts"]
    with pytest.raises(UnreadableImage, match="part of the picture is missing"):
        decode(Item(jpeg[: jpeg.index(b"\xff\xd3") + past]))


@pytest.mark.parametrize(
    "settings", [{"bitspersample": 12}, {"lossless": True, "bitspersample": 16}]
)
def test_a_deep_jpeg_is_read_upright(settings):
    exif = Image.Exif()
    exif[274] = 6
    segment = b"\xff\xe1" + (len(exif.tobytes()) + 2).to_bytes(2) + exif.tobytes()
    samples = np.asarray(halves()).astype("u2") * 16
    colour, grey = (
        seen(b"\xff\xd8" + segment + bytes(imagecodecs.jpeg8_encode(some, 95, **settings))[2:])
        for some in (samples, samples[..., 0].copy())
    )
    assert (colour[0, 0].tolist(), colour[-1, 0].tolist()) == (near(RED), near(BLUE))
    assert [grey[0, 0, 0], grey[-1, 0, 0]] == near([255, 0])


def test_what_follows_the_end_is_no_part_of_the_picture():
    data = to_picture(Item(KINDS["baseline"] + b"a video"), 512).data
    assert Image.open(io.BytesIO(data)).tobytes() == decode(Item(KINDS["baseline"])).tobytes()
