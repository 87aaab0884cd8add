"""DICOM files as a viewer first shows them."""

from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi
from pydicom.pixels.utils import pixel_array

from manyshot.errors import UnreadableImage
from manyshot.images.depth import Samples, Undecoded, extremes, in_strips, rescaled


def open_dicom(file: BinaryIO) -> Undecoded:
    header = pydicom.dcmread(file, stop_before_pixels=True)
    if not header.get("Rows") or not header.get("Columns"):
        raise UnreadableImage("a DICOM file with no image in it")
    syntax = header.file_meta.TransferSyntaxUID
    if not get_decoder(syntax).is_available:
        raise UnreadableImage(f"DICOM in {syntax.name} needs a decoder: pip install python-gdcm")
    return Undecoded((header.Columns, header.Rows), partial(_render, file, header))


def _render(file: BinaryIO, header: Dataset) -> Image.Image:
    frame = int(header.get("NumberOfFrames") or 1) // 2  # A volume's first slice is often empty.
    file.seek(0)
    # From a file, pydicom reads just the one frame, but it cannot seek in a deflated one.
    source = pydicom.dcmread(file) if header.file_meta.TransferSyntaxUID.is_deflated else file
    samples = pixel_array(source, index=frame)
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
