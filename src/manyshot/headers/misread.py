"""Which files release 0.1.0 showed wrongly.

What it stored for them is about another picture, so they have new keys. Every other file must keep
its key, or its answers would be paid for again.
"""

from typing import BinaryIO

from manyshot.headers.quiet import quietly

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def was_misread(file: BinaryIO) -> bool:
    file.seek(0)
    head = file.read(132)
    if not head.startswith(_TIFF) or head.endswith(b"DICM"):
        return False
    from manyshot.headers.misread_tiff import was_misread_tiff  # Most runs meet no TIFF.

    try:
        with quietly():
            return was_misread_tiff(file)
    except Exception:  # Decoding will say what is wrong with it.
        return False
