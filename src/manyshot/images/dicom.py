"""DICOM files as a viewer first shows them."""

from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, uid
from pydicom.multival import MultiValue
from pydicom.pixels.decoders.base import Decoder, DecodeRunner, get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi
from pydicom.pixels.utils import as_pixel_options

from manyshot.core.errors import UnreadableImage
from manyshot.images.depth import Samples, Shades, in_strips, rescaled
from manyshot.images.jpeg import END, whole
from manyshot.images.view import Undecoded, View

# This module is also a pydicom plugin, for the kinds of JPEG that Pillow cannot decode. pydicom
# fixes the names `DECODER_DEPENDENCIES` and `is_available`.
DECODER_DEPENDENCIES: dict[str, tuple[str, ...]] = {}

_BY_PILLOW = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_PIXEL_DATA = b"\xe0\x7f\x10\0"
_EXPLICIT_VRS = (b"OB\0\0", b"OW\0\0", b"UN\0\0")
_SYNTAX_BY_ENCODING: dict[tuple[bool | None, ...], uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def open_dicom(file: BinaryIO, view: View) -> Undecoded:
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    pixels_at = file.tell()
    if not header.get("Rows") or not header.get("Columns"):
        raise UnreadableImage("a DICOM file with no image in it")
    # Old files have no preamble, and nothing that names their syntax.
    syntax = header.file_meta.get("TransferSyntaxUID")
    decoder = _decoder_for(syntax or _SYNTAX_BY_ENCODING[header.original_encoding], header)
    if (frames := int(header.get("NumberOfFrames") or 1)) > 1:
        view.say("has %d frames. Such DICOM files show the middle frame.", frames)
    frame = frames // 2  # A volume's first slice is often empty.
    return Undecoded(
        (header.Columns, header.Rows),
        lambda: _render(_samples(file, header, decoder, pixels_at, frame), header, frame, view),
        is_deep=_needs_a_range(header, frame),
    )


def _samples(
    file: BinaryIO, header: Dataset, decoder: Decoder, pixels_at: int, frame: int
) -> Samples:
    """Only the one frame is read, where that is possible."""
    options = as_pixel_options(header)
    file.seek(pixels_at)
    if file.read(4) != _PIXEL_DATA:  # Deflated, big-endian or in floats.
        file.seek(0)
        return decoder.as_array(pydicom.dcmread(file, force=True), index=frame, **options)[0]
    # Whatever the syntax says, since some files are implicit where they should be explicit.
    if file.read(4) in _EXPLICIT_VRS:
        file.read(4)
    options["pixel_keyword"] = "PixelData"
    return decoder.as_array(file, index=frame, **options)[0]


def _render(samples: Samples, header: Dataset, frame: int, view: View) -> Image.Image:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(samples, header)
        return Image.fromarray(rescaled(colours, 0, 255 if colours.max() < 256 else 65535))
    if samples.ndim == 3:
        return Image.fromarray(rescaled(samples, 0, 2**header.BitsStored - 1))
    shades = _windowed(samples, header, frame, view)
    return Image.fromarray(~shades if header.PhotometricInterpretation == "MONOCHROME1" else shades)


def _windowed(samples: Samples, header: Dataset, frame: int, view: View) -> Shades:
    """By the file's first window, else its first lookup table, else as any other deep image."""
    modality = _settings(header, frame, "PixelValueTransformationSequence")
    display = _settings(header, frame, "FrameVOILUTSequence")
    values = apply_modality_lut(samples, modality)
    if window := _window(display):
        (centre, width), function = window, display.get("VOILUTFunction")
        if function == "SIGMOID":
            return in_strips(values, lambda v: 1 / (1 + np.exp(-4 * (v - centre) / width)))
        low = centre - width / 2
        return rescaled(values, low, low + width - (function != "LINEAR_EXACT"))
    if tables := display.get("VOILUTSequence"):
        bits = tables[0].LUTDescriptor[2]
        return rescaled(apply_voi(values.astype(np.int32), display), 0, 2**bits - 1)
    return (view if _needs_a_range(header, frame) else View()).grey(values)


def _needs_a_range(header: Dataset, frame: int) -> bool:
    display = _settings(header, frame, "FrameVOILUTSequence")
    is_grey = str(header.get("PhotometricInterpretation")).startswith("MONOCHROME")
    says_how = _window(display) or display.get("VOILUTSequence")
    return is_grey and header.get("BitsAllocated", 8) > 8 and not says_how


def _window(display: Dataset) -> tuple[float, float] | None:
    centre, width = _first(display.get("WindowCenter")), _first(display.get("WindowWidth"))
    return None if centre is None or width is None or width <= 0 else (centre, width)


def _settings(header: Dataset, frame: int, keyword: str) -> Dataset:
    """An enhanced multi-frame file keeps them with the frame, or in a group that frames share."""
    own = (header.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    groups = [*own, *(header.get("SharedFunctionalGroupsSequence") or [])]
    return next((group.get(keyword)[0] for group in groups if group.get(keyword)), header)


def _first(value: Any) -> float | None:
    value = value[0] if isinstance(value, MultiValue) else value
    return None if value in (None, "") else float(value)


def _decoder_for(syntax: uid.UID, header: Dataset) -> Decoder:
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
        samples = _from_jpeg(whole(frame), runner)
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
