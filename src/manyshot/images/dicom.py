"""DICOM files as a viewer first shows them."""

from typing import Any, BinaryIO

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, uid
from pydicom.multival import MultiValue
from pydicom.pixels.decoders.base import Decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi
from pydicom.pixels.utils import as_pixel_options

from manyshot.errors import UnreadableImage
from manyshot.images.depth import Samples, extremes, in_strips, rescaled
from manyshot.images.dicom_codecs import decoder_for
from manyshot.images.notes import Say
from manyshot.images.undecoded import Undecoded

_PIXEL_DATA = b"\xe0\x7f\x10\0"
_EXPLICIT_VRS = (b"OB\0\0", b"OW\0\0", b"UN\0\0")
_SYNTAX_BY_ENCODING: dict[tuple[bool | None, ...], uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def open_dicom(file: BinaryIO, say: Say) -> Undecoded:
    header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    pixels_at = file.tell()
    if not header.get("Rows") or not header.get("Columns"):
        raise UnreadableImage("a DICOM file with no image in it")
    # Old files have no preamble, and nothing that names their syntax.
    syntax = header.file_meta.get("TransferSyntaxUID")
    decoder = decoder_for(syntax or _SYNTAX_BY_ENCODING[header.original_encoding], header)
    if (frames := int(header.get("NumberOfFrames") or 1)) > 1:
        say("has %d frames. Such DICOM files show the middle frame.", frames)
    frame = frames // 2  # A volume's first slice is often empty.
    return Undecoded(
        (header.Columns, header.Rows),
        lambda: _render(_samples(file, header, decoder, pixels_at, frame), header, frame),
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


def _render(samples: Samples, header: Dataset, frame: int) -> Image.Image:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(samples, header)
        return Image.fromarray(rescaled(colours, 0, 255 if colours.max() < 256 else 65535))
    if samples.ndim == 3:
        return Image.fromarray(rescaled(samples, 0, 2**header.BitsStored - 1))
    shades = _windowed(samples, header, frame)
    return Image.fromarray(~shades if header.PhotometricInterpretation == "MONOCHROME1" else shades)


def _windowed(samples: Samples, header: Dataset, frame: int) -> NDArray[np.uint8]:
    """By the file's first window, else its first lookup table, else the range of its values."""
    modality = _settings(header, frame, "PixelValueTransformationSequence")
    view = _settings(header, frame, "FrameVOILUTSequence")
    values = apply_modality_lut(samples, modality)
    centre, width = _first(view.get("WindowCenter")), _first(view.get("WindowWidth"))
    if centre is not None and width is not None and width > 0:
        function = view.get("VOILUTFunction")
        if function == "SIGMOID":
            return in_strips(values, lambda v: 1 / (1 + np.exp(-4 * (v - centre) / width)))
        low = centre - width / 2
        return rescaled(values, low, low + width - (function != "LINEAR_EXACT"))
    if tables := view.get("VOILUTSequence"):
        bits = tables[0].LUTDescriptor[2]
        return rescaled(apply_voi(values.astype(np.int32), view), 0, 2**bits - 1)
    return rescaled(values, *extremes(values))


def _settings(header: Dataset, frame: int, keyword: str) -> Dataset:
    """An enhanced multi-frame file keeps them with the frame, or in a group that frames share."""
    own = (header.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    groups = [*own, *(header.get("SharedFunctionalGroupsSequence") or [])]
    return next((group.get(keyword)[0] for group in groups if group.get(keyword)), header)


def _first(value: Any) -> float | None:
    value = value[0] if isinstance(value, MultiValue) else value
    return None if value in (None, "") else float(value)
