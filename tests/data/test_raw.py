import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from manyshot.core.errors import UnreadableImage
from manyshot.images.signatures import looks_like_an_image
from tests.data.fixtures import BLUE, RED, halves, near, saved, seen

DNG = (50706, "B", 4, (1, 4, 0, 0), True)
TURNED = (274, "H", 1, 6, True)
RGGB = [(33421, "H", 2, (2, 2), True), (33422, "B", 4, (0, 1, 1, 2), True)]
PREVIEW = saved(halves((800, 400)), "JPEG")
THUMBNAIL = saved(Image.new("RGB", (96, 48)), "JPEG")
READINGS = bytes(imagecodecs.jpeg8_encode(np.zeros((600, 900, 3), "u1"), lossless=True))


def after_a_thumbnail(samples, tags, thumbnail_tags=(), **settings):
    with tifffile.TiffWriter(file := io.BytesIO(), shaped=False) as writer:
        thumbnail = np.zeros((8, 12, 3), "u1")
        writer.write(thumbnail, subfiletype=1, subifds=1, extratags=thumbnail_tags)
        writer.write(samples, extratags=tags, **settings)
    return file.getvalue()


def directory(start, order="<", **more):
    """A TIFF header with the orientation, and no picture of its own."""
    tags = {274: 6} | {int(code[1:]): value for code, value in more.items()}
    entries = b"".join(struct.pack(f"{order}HHIH2x", code, 3, 1, tags[code]) for code in tags)
    return start + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def fuji():
    exif = Image.Exif()
    exif[274] = 6
    return b"FUJIFILMCCD-RAW 0201" + bytes(128) + saved(halves((800, 400)), "JPEG", exif=exif)


PICTURES = THUMBNAIL + READINGS + PREVIEW + b"\xff\xd8\xff\xe1" + bytes(99)
MOSAIC = np.zeros((500, 1000), "u2")
MAKERS = {
    "DNG": after_a_thumbnail(np.asarray(halves((800, 400))), [], [DNG, TURNED]),
    "DNG in tiles": after_a_thumbnail(
        np.asarray(halves((800, 400))), [], [DNG, TURNED], compression="jpeg", tile=(256, 256)
    ),
    "NEF": after_a_thumbnail(MOSAIC, RGGB, [TURNED], photometric="cfa") + PICTURES,
    "ARW": directory(b"II*\0\x08\0\0\0") + PICTURES,
    "CR2": directory(b"II*\0\x10\0\0\0CR\2\0\0\0\0\0", t256=800, t257=400, t259=6) + PICTURES,
    "CR3": b"\0\0\0\x18ftypcrx \0\0\0\0CMT1" + directory(b"II*\0\x08\0\0\0") + PICTURES,
    "ORF": directory(b"MMOR\0\0\0\x08", ">") + PICTURES,
    "RW2": directory(b"IIU\0\x18\0\0\0" + bytes(16)) + PICTURES,
    "RAF": fuji() + READINGS,
}


@pytest.mark.parametrize("maker", MAKERS)
def test_raw_shows_its_largest_preview_upright_and_says_so(said, maker):
    assert looks_like_an_image(io.BytesIO(MAKERS[maker]))
    picture = seen(MAKERS[maker])
    assert picture.shape == (800, 400, 3)
    assert (picture[9, 9].tolist(), picture[-9, 9].tolist()) == (near(RED), near(BLUE))
    (note,) = said()
    assert "largest preview, here 800 by 400" in note


@pytest.mark.parametrize("storage", [{}, {"tile": (32, 32)}])
def test_a_dng_with_only_a_thumbnail_is_developed(said, storage):
    light = (np.asarray(halves((128, 64))) / 200) ** 2.2 * [1000, 2000, 1500] + 256
    mosaic = light[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = light[::2, ::2, 0], light[1::2, 1::2, 2]
    neutral, black = (50728, "2I", 3, (1, 2, 1, 1, 3, 4), True), (50714, "H", 1, 256, True)
    xyz_to_srgb = (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570)
    matrix = (50721, "2i", 9, [part for value in xyz_to_srgb for part in (value, 10000)], True)
    data = after_a_thumbnail(
        mosaic.astype("u2"), [*RGGB, black], [DNG, neutral, matrix], photometric="cfa", **storage
    )
    picture = seen(data)
    assert picture.shape == (32, 64, 3)
    assert (picture[9, 9] > 128).tolist() == [True, False, False]
    assert (picture[9, -9] > 128).tolist() == [False, False, True]
    assert "developed at half size" in said()[0]


def test_raw_without_a_picture_says_what_to_do():
    with pytest.raises(UnreadableImage, match="no preview in it; convert it"):
        seen(b"FUJIFILMCCD-RAW " + READINGS)
