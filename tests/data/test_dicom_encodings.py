import io

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from manyshot.core.errors import UnreadableImage
from manyshot.images.signatures import looks_like_an_image
from tests.data.fixtures import BLUE, RED, dicom, halves, near, seen

RAMP = np.tile(np.linspace(0, 4095, 64).astype("u2"), (16, 1))
ENCODERS = {
    uid.JPEGExtended12Bit: lambda a: imagecodecs.jpeg8_encode(a, 95, bitspersample=12),
    uid.JPEGLosslessSV1: lambda a: imagecodecs.jpeg8_encode(a, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda a: imagecodecs.jpeg2k_encode(
        a, codecformat="j2k", bitspersample=12
    ),
}


def written(dataset, syntax, frames=(), implicit=None):
    dataset.file_meta.TransferSyntaxUID, dataset.preamble = syntax, bytes(128)
    if frames:
        dataset.PixelData = encapsulate([bytes(frame) for frame in frames])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    implicit = syntax.is_implicit_VR if implicit is None else implicit
    settings = {"implicit_vr": implicit, "little_endian": True, "force_encoding": True}
    pydicom.dcmwrite(file := io.BytesIO(), dataset, **settings)
    return file.getvalue()


def is_the_ramp(data):
    return np.abs(seen(data)[..., 0] - RAMP / 4095 * 255).max() < 3


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_compressed_dicom_shows_its_middle_frame(said, syntax, implicit):
    volume = np.stack([RAMP * 0, RAMP, RAMP * 0])
    dataset = dicom(volume, BitsStored=12, HighBit=11)
    assert is_the_ramp(written(dataset, syntax, [*map(ENCODERS[syntax], volume)], implicit))
    (note,) = said()
    assert "has 3 frames" in note


@pytest.mark.parametrize(
    ("syntax", "photometric"),
    [
        (uid.JPEGExtended12Bit, "YBR_FULL_422"),
        (uid.JPEGLosslessSV1, "RGB"),
        (uid.JPEGLSLossless, "RGB"),
        (uid.JPEG2000Lossless, "YBR_RCT"),
    ],
)
def test_deep_compressed_dicom_may_be_in_colour(syntax, photometric):
    samples = np.asarray(halves()).astype("u2") * 16
    dataset = dicom(samples, "RGB", BitsStored=12, PhotometricInterpretation=photometric)
    row = seen(written(dataset, syntax, [ENCODERS[syntax](samples)]))[0].tolist()
    assert (row[0], row[-1]) == (near(RED), near(BLUE))


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_dicom_is_read_as_it_is_written_whatever_it_says(syntax, implicit):
    data = written(dicom(RAMP), syntax, implicit=implicit)
    for start in (0, 132, data.index(b"\x08\0\x16\0")):  # Old files lack these beginnings.
        assert looks_like_an_image(io.BytesIO(data[start:]))
        assert is_the_ramp(data[start:])


@pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)
def test_dicom_whose_frame_is_cut_short_is_refused(syntax):
    frame = ENCODERS[syntax](RAMP)[:-20]
    with pytest.raises(UnreadableImage):
        seen(written(dicom(RAMP, BitsStored=12), syntax, [frame]))
