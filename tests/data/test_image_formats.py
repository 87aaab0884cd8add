import io
import sys

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, PngImagePlugin
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.images.decoding import decode, opened
from manyshot.images.pictures import to_picture
from manyshot.images.signatures import looks_like_an_image
from tests.data import fixtures
from tests.data.fixtures import BLUE, RED, WHITE, dicom, halves, near, save_dicom
from tests.support import speckled

FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "Größe 写真.JPG"  # Wrong for all but one format.


def save(image, path, format, **settings):
    if format == "HEIF":
        pillow_heif.from_pillow(image).save(path, **settings)
    else:
        image.save(path, format, **settings)


def views(path):
    """What the local labeler and a prompted model each get."""
    sent = Image.open(io.BytesIO(to_picture(Item(path), 512).data))
    return [decode(Item(path)), sent.convert("RGB")]


def first_row(path):
    return np.asarray(decode(Item(path)))[0].tolist()


def greys(path):
    return [red for red, _, _ in first_row(path)]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_is_turned_upright_whatever_its_name(path, format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    save(halves(), path, format, exif=exif.tobytes())
    for view in views(path):
        assert view.size == (32, 64)
        assert (view.getpixel((16, 8)), view.getpixel((16, 56))) == (near(RED), near(BLUE))


def test_damaged_exif_does_not_lose_the_image(path):
    halves().save(path, "PNG", exif=b"Exif\0\0nonsense")
    assert decode(Item(path)).tobytes() == halves().tobytes()


@pytest.mark.parametrize(
    ("mode", "format"),
    [("P", "GIF"), ("P", "PNG"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF")],
)
def test_colours_survive_any_mode(path, mode, format):
    image = halves().quantize() if mode == "P" else halves().convert(mode)
    image.save(path, format)
    assert [view.getpixel((8, 8)) for view in views(path)] == [near(RED)] * 2
    assert decode(Item(path), at_least=8).getpixel((1, 1)) == near(RED)


@pytest.mark.parametrize("at_least", [None, 4])
@pytest.mark.parametrize(
    ("mode", "format", "settings"),
    [
        *(("RGBA", format, {}) for format in FORMATS[1:]),
        ("LA", "PNG", {}),
        ("P", "GIF", {"transparency": 0}),
        ("RGB", "PNG", {"transparency": (0, 0, 0)}),
    ],
)
def test_any_transparency_is_seen_on_white(path, mode, format, settings, at_least):
    save(Image.new(mode, (16, 16)), path, format, **settings)
    assert decode(Item(path), at_least=at_least).getpixel((1, 1)) == near(WHITE)


@pytest.mark.parametrize("format", FORMATS)
def test_a_colour_profile_is_applied(path, format):
    save(halves(), path, format, icc_profile=fixtures.profile_with_red_and_blue_swapped())
    assert [view.getpixel((8, 8)) for view in views(path)] == [near(BLUE)] * 2


def test_a_printer_profile_is_applied(path):
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    cyan.save(path, "JPEG", icc_profile=fixtures.profile_whose_inks_are_all_black())
    assert decode(Item(path)).getpixel((0, 0)) == near((0, 0, 0))


@pytest.mark.parametrize("profile", [b"damaged", fixtures.profile_whose_inks_are_all_black()])
def test_an_unusable_profile_is_ignored(path, profile):
    halves().save(path, "PNG", icc_profile=profile)
    assert decode(Item(path)).tobytes() == halves().tobytes()


@pytest.mark.parametrize("kind", ["<u2", ">u2", "i2", "i4", "f2", "f4", "f8"])
def test_deep_grey_is_rescaled(path, kind):
    samples = np.array([[1000, 1400, 2000]], kind)
    tifffile.imwrite(path, samples)
    assert greys(path) == [0, 102, 255]


@pytest.mark.parametrize("kind", ["<u2", ">u2", "f4"])
def test_deep_grey_may_count_from_white(path, kind):
    tifffile.imwrite(path, np.array([[1000, 1400, 2000]], kind), photometric="miniswhite")
    assert greys(path) == [255, 153, 0]


def test_gaps_in_float_data_do_not_flatten_the_rest(path):
    tifffile.imwrite(path, np.array([[0.1, 0.3, 0.6, np.nan, -3.4e38]], "f4"))
    assert greys(path) == [0, 102, 255, 0, 0]


@pytest.mark.parametrize("top", [255, 4095, 65535])
@pytest.mark.parametrize(
    "settings",
    [None, {}, {"byteorder": ">"}, {"compression": "lzw"}, {"planarconfig": "separate"}],
)
def test_sixteen_bit_colour_fills_the_range_that_it_uses(path, settings, top):
    samples = (np.array([[RED, BLUE]]) / 255 * top).round().astype("u2")
    if settings is None:
        path.write_bytes(fixtures.deep_png(samples))
    else:
        planes = np.moveaxis(samples, -1, 0) if "planarconfig" in settings else samples
        tifffile.imwrite(path, planes, photometric="rgb", **settings)
    assert first_row(path) == [[*RED], [*BLUE]]


def test_deep_colour_keeps_its_transparency(path):
    path.write_bytes(fixtures.deep_png(np.array([[[4095, 0, 0, 65535], [0, 0, 0, 0]]])))
    assert first_row(path) == [[255, 0, 0], [*WHITE]]
    samples = np.array([[[1, 0, 0, 1], [0, 0, 0, 0]]], "f4")
    tifffile.imwrite(path, samples, photometric="rgb", extrasamples=["unassalpha"])
    assert first_row(path) == [[255, 0, 0], [*WHITE]]


@pytest.mark.parametrize("bands", [3, 13])
def test_float_colour_shows_its_first_three_bands_upright(path, bands):
    samples = np.zeros((2, 1, bands), "f4")
    samples[:, 0, :3] = np.array([BLUE, RED]) / 255
    turned = [(ExifTags.Base.Orientation, "H", 1, 6)]
    tifffile.imwrite(path, samples, photometric="rgb", planarconfig="contig", extratags=turned)
    assert first_row(path) == [[*RED], [*BLUE]]


CT = np.array([[0, 1024, 1064, 1264, 4000]], "u2")
SOFT_TISSUE = {"WindowCenter": [40, -600], "WindowWidth": [400, 1500]}
HOUNSFIELD = {"RescaleSlope": 1, "RescaleIntercept": -1024}


def group(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return [dataset]


@pytest.mark.parametrize(
    ("photometric", "tags", "expected"),
    [
        ("MONOCHROME2", {}, [0, 65, 68, 81, 255]),
        ("MONOCHROME2", {"WindowCenter": "", "WindowWidth": ""}, [0, 65, 68, 81, 255]),
        ("MONOCHROME2", HOUNSFIELD | SOFT_TISSUE, [0, 102, 128, 255, 255]),
        ("MONOCHROME1", HOUNSFIELD | SOFT_TISSUE, [255, 153, 127, 0, 0]),
        ("MONOCHROME2", {"WindowCenter": 0, "WindowWidth": 20000}, [128, 141, 141, 144, 179]),
        (
            "MONOCHROME2",
            HOUNSFIELD | SOFT_TISSUE | {"VOILUTFunction": "SIGMOID"},
            [0, 102, 128, 225, 255],
        ),
        (
            "MONOCHROME2",
            {
                "SharedFunctionalGroupsSequence": group(
                    PixelValueTransformationSequence=group(**HOUNSFIELD)
                ),
                "PerFrameFunctionalGroupsSequence": group(FrameVOILUTSequence=group(**SOFT_TISSUE)),
            },
            [0, 102, 128, 255, 255],
        ),
    ],
)
def test_dicom_is_shown_through_its_window(path, photometric, tags, expected):
    assert greys(save_dicom(path, dicom(CT, photometric, **tags))) == expected


def test_dicom_is_shown_through_its_lookup_table(path):
    table = group()
    table[0].add_new("LUTDescriptor", "US", [3, 0, 16])
    table[0].add_new("LUTData", "US", [0, 13107, 65535])
    dataset = dicom(np.array([[0, 1, 2]], "u2"), VOILUTSequence=table)
    assert greys(save_dicom(path, dataset)) == [0, 51, 255]


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]
)
def test_a_dicom_volume_shows_its_middle_frame(path, syntax):
    dataset = dicom(np.eye(3, dtype="u2").reshape(3, 1, 3))
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    assert greys(save_dicom(path, dataset)) == [0, 255, 0]


def test_dicom_may_be_in_colour(path):
    assert first_row(save_dicom(path, dicom(np.array([[RED]], "u1"), "RGB"))) == [[*RED]]
    luma = np.asarray(halves().convert("YCbCr"))
    assert first_row(save_dicom(path, dicom(luma, "YBR_FULL")))[0] == near(RED)
    dataset = dicom(np.array([[0, 1]], "u1"), "PALETTE COLOR")
    for name, levels in zip(("Red", "Green", "Blue"), np.array([RED, BLUE]).T, strict=True):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [2, 0, 16])
        dataset.add_new(
            f"{name}PaletteColorLookupTableData", "OW", (levels * 257).astype("<u2").tobytes()
        )
    assert first_row(save_dicom(path, dataset)) == [[*RED], [*BLUE]]


def test_dicom_that_cannot_be_shown_says_why(path):
    dataset = dicom(CT, PixelData=encapsulate([b"\xff\xd8"]))
    dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    with pytest.raises(UnreadableImage, match=r"MPEG2.*cannot be decoded"):
        decode(Item(save_dicom(path, dataset)))
    report = dicom(CT)
    del report.Rows, report.PixelData
    with pytest.raises(UnreadableImage, match="no image in it"):
        decode(Item(save_dicom(path, report)))


@pytest.mark.parametrize("library", ["pydicom", "pillow_heif"])
def test_without_the_extra_a_file_is_listed_and_names_the_install(path, monkeypatch, library):
    if library == "pydicom":
        save_dicom(path, dicom(CT))
    else:
        save(halves(), path, "HEIF")
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, "manyshot.images.dicom", raising=False)
    assert looks_like_an_image(io.BytesIO(path.read_bytes()))
    with pytest.raises(UnreadableImage, match=r"pip install '\.\[formats\]'"):
        decode(Item(path))


@pytest.mark.parametrize("format", [*FORMATS, "GIF", "BMP", "JPEG2000"])
def test_an_image_is_known_by_its_content(format):
    save(halves(), file := io.BytesIO(), format)
    assert looks_like_an_image(file)


@pytest.mark.parametrize(
    "start",
    [
        b"",
        b"BMW and other cars to photograph",
        b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom",
        b"RIFF\0\0\0\0WAVE",
        bytes(128) + b"DICM\2\0\2\0UI\x14\x001.2.840.10008.1.3.10",
    ],
)
def test_other_files_are_not_taken_for_images(start):
    assert not looks_like_an_image(io.BytesIO(start))


@pytest.mark.parametrize("edge", [512, 16])
@pytest.mark.parametrize("format", [*FORMATS, "DICOM"])
def test_no_metadata_is_sent(path, format, edge):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "secret"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = b"secret"
    (text := PngImagePlugin.PngInfo()).add_text("Location", "secret")
    if format == "DICOM":
        save_dicom(path, dicom(CT, PatientName="secret"))
    else:
        profile = fixtures.srgb_profile() + b"secret"
        metadata = {"xmp": b"secret", "comment": "secret", "pnginfo": text}
        save(halves(), path, format, exif=exif.tobytes(), icc_profile=profile, **metadata)
    assert b"secret" in path.read_bytes()
    for content in [path] if format in ("HEIF", "DICOM") else [path, Image.open(path)]:
        data = to_picture(Item(content), edge).data
        assert b"secret" not in data
        assert all(key.startswith("jfif") for key in Image.open(io.BytesIO(data)).info)


@pytest.mark.parametrize("keep_rgb", [False, True])
def test_a_jpeg_sent_unchanged_loses_its_thumbnails(path, keep_rgb):
    def segment(kind, body):
        return bytes([0xFF, kind]) + (len(body) + 2).to_bytes(2) + body

    halves().save(file := io.BytesIO(), "JPEG", keep_rgb=keep_rgb)
    hidden = segment(0xE0, b"JFXX\0\x13\2\1secret") + segment(0xEE, b"secret")
    if not keep_rgb:
        hidden += segment(0xE0, b"JFIF\0\1\1\0\0\1\0\1\2\1secret")
    path.write_bytes(b"\xff\xd8" + hidden + file.getvalue()[2:] + b"\xff\xd8secret\xff\xd9")
    data = to_picture(Item(path), 512).data
    assert b"secret" not in data
    assert Image.open(io.BytesIO(data)).tobytes() == Image.open(file).tobytes()


@pytest.mark.parametrize(
    ("format", "mode"), [("JPEG", "RGB"), ("PNG", "RGB"), ("PNG", "1"), ("PNG", "I;16")]
)
@pytest.mark.parametrize("height", [20, 63, 64, 100, 1100])
def test_an_image_is_reduced_no_further_than_asked(path, format, mode, height):
    speckled(1).convert("L").resize((2 * height, height)).convert(mode).save(path, format)
    reduced = decode(Item(path), at_least=32)
    if height < 64:
        assert reduced.tobytes() == decode(Item(path)).tobytes()
    else:
        assert 32 <= reduced.height < 64
        assert reduced.width == pytest.approx(2 * reduced.height, abs=1)


def test_bytes_are_decoded_as_a_file_is():
    halves().save(file := io.BytesIO(), "PNG")
    assert decode(Item(file.getvalue())).tobytes() == halves().tobytes()


def test_a_callers_image_is_left_as_it_is(path):
    halves((256, 128)).save(path, "JPEG", comment="mine")
    image = Image.open(path)
    assert decode(Item(image), at_least=16).size == (32, 16)
    decode(Item(image)).paste("white", (0, 0, 9, 9))
    assert (image.size, image.info["comment"]) == ((256, 128), b"mine")
    assert image.getpixel((0, 0)) == near(RED)


def test_the_size_is_known_without_the_pixels(path):
    path.write_bytes(save_dicom(path, dicom(CT)).read_bytes()[:-4])
    with opened(Item(path)) as image:
        assert image.size == (5, 1)
    with pytest.raises(UnreadableImage):
        decode(Item(path))
