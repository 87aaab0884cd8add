"""PNG files: their checksums, which Pillow skips, and 16-bit colour, of which it keeps 8 bits."""

import io
import zlib
from functools import partial
from typing import BinaryIO

from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from manyshot.core.errors import UnreadableImage
from manyshot.images.depth import rescaled
from manyshot.images.view import Undecoded, View, orientation_in

_FIRST_CHUNK = 8
_DEPTH_AND_COLOUR_TYPE = slice(24, 26)
_DEEP_COLOUR = (b"\x10\x02", b"\x10\x06")
_HEADER_AND_METADATA = (b"IHDR", b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_FULL_RANGE = (0, 2**16 - 1)
_BYTES_AT_ONCE = 2**20


def open_png(file: BinaryIO, view: View) -> Image.Image | Undecoded:
    kind = file.read(_DEPTH_AND_COLOUR_TYPE.stop)[_DEPTH_AND_COLOUR_TYPE]
    if view.verifies_data:
        _require_checksums(file)
    file.seek(0)
    image = PngImageFile(file)
    if kind not in _DEEP_COLOUR:
        return image
    render, is_turned = partial(_render, image, file, view), png_orientation(file) > 4
    return Undecoded(image.size, render, is_deep=True, is_turned=is_turned)


def png_orientation(file: BinaryIO) -> int:
    """Pillow would decode the pixels, to reach any EXIF that follows them."""
    file.seek(0)
    chunks = [file.read(_FIRST_CHUNK)]
    while (head := file.read(8))[4:].isalpha() and head[4:] != b"IEND":
        if head[4:] in _HEADER_AND_METADATA:
            chunks.append(head + file.read(int.from_bytes(head[:4]) + 4))
        else:
            file.seek(int.from_bytes(head[:4]) + 4, io.SEEK_CUR)
    try:
        header = PngImageFile(io.BytesIO(b"".join(chunks) + b"\0\0\0\0IDAT"))
    except (OSError, SyntaxError, ValueError):  # Damaged EXIF is no reason to refuse sound pixels.
        return 1
    return orientation_in(header.info)


def _require_checksums(file: BinaryIO) -> None:
    """Zeros or wrong bits in them can unpack to a whole picture. A cut is left to the decoder."""
    file.seek(_FIRST_CHUNK)
    while (head := file.read(8))[4:].isalpha() and head[4:] != b"IEND":
        left, checksum = int.from_bytes(head[:4]), zlib.crc32(head[4:])
        while part := file.read(min(left, _BYTES_AT_ONCE)):
            left, checksum = left - len(part), zlib.crc32(part, checksum)
        stated = file.read(4)
        if head[4:] == b"IDAT" and len(stated) == 4 and stated != checksum.to_bytes(4):
            raise UnreadableImage("the file is damaged: its pixels do not match their checksum")


def _render(image: Image.Image, file: BinaryIO, view: View) -> Image.Image:
    from imagecodecs import png_decode

    image.load()
    file.seek(0)
    samples = png_decode(file.read())[..., :3]
    if (ends := view.range_of(samples, "colour")) == _FULL_RANGE:
        return image
    brightened = Image.fromarray(rescaled(samples, *ends))
    if image.mode == "RGBA":
        brightened.putalpha(image.getchannel("A"))
    brightened.info = image.info
    return brightened
