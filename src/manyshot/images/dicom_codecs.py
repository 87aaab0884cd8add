"""A pydicom plugin for the kinds of JPEG that Pillow cannot decode. pydicom fixes its names."""

import imagecodecs
from pydicom import Dataset, uid
from pydicom.pixels.decoders.base import Decoder, DecodeRunner, get_decoder

from manyshot.errors import UnreadableImage
from manyshot.images.depth import Samples
from manyshot.images.jpeg import with_end
from manyshot.images.jpeg_segments import END

DECODER_DEPENDENCIES: dict[str, tuple[str, ...]] = {}

_BY_PILLOW = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)


def decoder_for(syntax: uid.UID, header: Dataset) -> Decoder:
    suits_pillow = syntax in _BY_PILLOW and header.get("BitsStored", 8) <= 8
    if is_available(syntax) and not suits_pillow:
        decoder = Decoder(syntax)  # One of our own, so that pydicom stays as it is for others.
        decoder.add_plugin("manyshot", (__name__, decode_frame.__name__))
        return decoder
    try:
        return get_decoder(syntax)
    except NotImplementedError:
        raise UnreadableImage(f"DICOM in {syntax.name}, which cannot be decoded") from None


def is_available(syntax: str) -> bool:
    return syntax in (
        *uid.JPEGTransferSyntaxes,
        *uid.JPEGLSTransferSyntaxes,
        *uid.JPEG2000TransferSyntaxes,
    )


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        samples = imagecodecs.jpeg2k_decode(frame)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        if END not in frame:  # Its decoder would take many seconds to find that out.
            raise UnreadableImage("the file is truncated")
        samples = imagecodecs.jpegls_decode(frame)
    else:
        samples = _from_jpeg(with_end(frame), runner)
    runner.set_option("bits_allocated", 8 * samples.itemsize)
    runner.set_option("planar_configuration", 0)
    return samples.tobytes()


def _from_jpeg(frame: bytes, runner: DecodeRunner) -> Samples:
    if runner.samples_per_pixel == 1:
        return imagecodecs.jpeg_decode(frame)
    stored_as = "RGB"  # Which leaves the colours as they are, for pydicom to convert.
    if runner.bits_stored > 8 and runner.photometric_interpretation.startswith("YBR"):
        stored_as = "YCbCr"  # pydicom converts only 8 bits.
        runner.set_option("photometric_interpretation", "RGB")
    return imagecodecs.jpeg_decode(frame, colorspace=stored_as, outcolorspace="RGB")
