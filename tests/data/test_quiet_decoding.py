import random
import subprocess
import sys
import threading
import warnings

import numpy as np
from PIL import Image
from pydicom import uid

from manyshot.core.terminal import quietly
from tests.data.fixtures import deep_png, dicom, saved, tiff
from tests.data.test_dicom_encodings import ENCODERS, RAMP, written
from tests.data.test_jpeg import KINDS, NOISE

DECODE_ALL = """
import logging, sys
from pathlib import Path
from manyshot.core.errors import UnreadableImage
from manyshot.images.decoding import decode
from manyshot.core.items import Item

logging.getLogger("manyshot").setLevel(logging.ERROR)
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        print((item := Item(path)).key and decode(item) and "read")
    except UnreadableImage:
        print("refused")
"""


def test_no_library_writes_to_the_terminal_about_a_damaged_file(tmp_path):
    photo, generator = Image.fromarray(NOISE[:32, :32]), random.Random(0)
    sound = [
        *(saved(photo, "TIFF", compression=name) for name in ("tiff_lzw", "jpeg", "packbits")),
        saved(photo.convert("1"), "TIFF", compression="group4"),
        saved(photo.convert("YCbCr"), "TIFF", compression="tiff_lzw"),
        tiff(np.zeros((8, 8, 13), "u2"), photometric="minisblack", planarconfig="contig"),
        *(saved(photo, name, exif=b"Exif\0\0II*\0\x08\0\0\0\x09") for name in ("JPEG", "PNG")),
        *(saved(photo, name) for name in ("GIF", "JPEG2000", "WEBP", "AVIF")),
        deep_png(NOISE[:8, :8]),
        KINDS["12 bits"],
        *(written(dicom(RAMP), key, [encode(RAMP)], True) for key, encode in ENCODERS.items()),
        written(dicom(RAMP), uid.ExplicitVRLittleEndian, implicit=True),
    ]
    for number, data in enumerate(sound * 6):
        damaged = bytearray(data)
        for _ in range(number // len(sound) * 2):
            damaged[generator.randrange(len(data) // 3, len(data))] = generator.randrange(256)
        (tmp_path / f"{number:03}").write_bytes(damaged)
    command = [sys.executable, "-W", "always", "-c", DECODE_ALL, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split()[: len(sound)] == ["read"] * len(sound)
    assert set(done.stdout.split()) == {"read", "refused"}
    assert done.stderr == ""


def test_only_the_reading_thread_loses_its_warnings():
    with warnings.catch_warnings(record=True, action="always") as heard:
        with quietly():
            warnings.warn("from a decoder", stacklevel=1)
            (other := threading.Thread(target=warnings.warn, args=("heard beside",))).start()
            other.join()
        warnings.warn("heard after", stacklevel=1)
    assert [str(warning.message) for warning in heard] == ["heard beside", "heard after"]
