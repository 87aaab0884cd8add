"""Telling an image's or clip's format by its first bytes, and guessing at one from its name."""

import os
import re
from typing import BinaryIO

from manyshot.core.parts import is_clip

RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw")
# Formats that cannot be decoded are listed too, so that such a file gets a row and not silence.
_IMAGE_SUFFIXES = frozenset({
    ".apng", ".avif", ".bmp", ".dcm", ".dicom", ".gif", ".heic", ".heif", ".hif", ".j2k", ".jfif",
    ".jp2", ".jpe", ".jpeg", ".jpg", ".jxl", ".mpo", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tga",
    ".tif", ".tiff", ".webp",
    ".btf", ".ndpi", ".svs", ".tf2", ".tf8",
    *RAW_SUFFIXES,
})  # fmt: skip
_HEAD_BYTES = 256
_DICOM_WITHOUT_PREAMBLE = (
    rb"\x02\0[\0-\x10]\0(?:UL|OB|UI).\0"
    rb"|\x08\0[\0\x05\x08\x12\x16]\0(?:(?:UL|CS|DA|UI).\0|.\0\0\0).*1\.2\.840\.10008\."
)
# In order: a DICOM file may begin as a TIFF, and AVIF is a kind of HEIF.
# RAW is only for the makers whose files are no TIFFs.
_SIGNATURES = {
    "DICOM": rb".{128}DICM|" + _DICOM_WITHOUT_PREAMBLE,
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "RAW": rb"IIR[OS]\x08\0|MMOR\0\0|IIU\0\x18\0|FUJIFILMCCD-RAW|....ftypcrx ",
    "WebP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(?:....){0,8}avi[fs]",
    "HEIC": rb"....ftyp(?:he[iv][cxms]|m[is]f1)",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
}
# By FFmpeg's names. Sound files begin in the same ways, so only its name can list a clip.
_CONTAINERS = {
    "avi": rb"RIFF....AVI",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "mov": rb"....(?:ftyp|moov|mdat|wide|free|skip|pnot)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "flv": rb"FLV\x01",
    "mpeg": rb"\0\0\x01\xba",
    "mpegts": rb"G.{187}G|....G.{191}G",
}
_ANY, _ANY_CONTAINER = (
    re.compile(b"|".join(b"(?P<%s>%s)" % (n.encode(), s) for n, s in starts.items()), re.DOTALL)
    for starts in (_SIGNATURES, _CONTAINERS)
)
_DICOM_INDEX = b"1.2.840.10008.1.3.10"  # The class of a disc's DICOMDIR, which has no pixels.


def format_of(file: BinaryIO) -> str | None:
    """Reads from the start of the file, and goes back there."""
    head = _head(file)
    found = _ANY.match(head)
    return found.lastgroup if found and _DICOM_INDEX not in head else None


def container_of(file: BinaryIO) -> str | None:
    """As `format_of`, for a clip."""
    found = _ANY_CONTAINER.match(head := _head(file))
    return found.lastgroup if found and not _ANY.match(head) else None


def looks_like_an_image(file: BinaryIO) -> bool:
    """Whether or not the format's decoder is installed."""
    return format_of(file) is not None


def has_image_suffix(name: str) -> bool:
    """Or a clip's, which is listed wherever an image would be."""
    return os.path.splitext(name)[1].lower() in _IMAGE_SUFFIXES or is_clip(name)  # noqa: PTH122


def _head(file: BinaryIO) -> bytes:
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head
