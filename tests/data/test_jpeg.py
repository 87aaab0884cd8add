import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from manyshot.errors import UnreadableImage
from manyshot.images.decoding import decode
from manyshot.images.pictures import to_picture
from manyshot.items import Item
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
