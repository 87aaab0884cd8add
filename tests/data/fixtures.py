"""Image files of the kinds that Pillow does not write by itself, and how they are seen."""

import io
import itertools
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from manyshot.core.items import Item
from manyshot.images.decoding import Decoder, decode
from manyshot.images.pictures import to_picture

RED, BLUE, WHITE = (200, 30, 30), (30, 30, 200), (255, 255, 255)


def dicom(samples, photometric="MONOCHROME2", **tags):
    dataset = Dataset()
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    dataset.set_pixel_data(samples, photometric, samples.itemsize * 8)
    dataset.update(tags)
    return dataset


def save_dicom(path, dataset):
    dataset.save_as(path, enforce_file_format=True)
    return path


def png(width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    packer = zlib.compressobj(1)
    data = b"".join(packer.compress(b"\0" + row) for row in rows) + packer.flush()
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def deep_png(samples):
    height, width, bands = samples.shape
    rows = (row.astype(">u2").tobytes() for row in samples)
    return png(width, height, 16, {3: 2, 4: 6}[bands], rows)


def srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def profile_with_red_and_blue_swapped():
    profile = srgb_profile().replace("sRGB".encode("utf-16-be"), "BGRs".encode("utf-16-be"))
    return profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")


def profile_whose_inks_are_all_black():
    corners = itertools.product((0, 1), repeat=4)
    grid = b"".join(bytes([0 if any(inks) else 255, 128, 128]) for inks in corners)
    matrix = (np.eye(3) * 65536).astype(">i4").tobytes()
    ramp = bytes(range(256))
    table = b"mft1\0\0\0\0\4\3\2\0" + matrix + ramp * 4 + grid + ramp * 3
    header = io.BytesIO(bytes(128))
    header.write(
        struct.pack(">I4xI12s12x4s", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    )
    return header.getvalue() + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


def halves(size=(64, 32)):
    image = Image.new("RGB", size, RED)
    image.paste(BLUE, (size[0] // 2, 0, *size))
    return image


def near(colour):
    return pytest.approx(colour, abs=12)


def tiff(samples, **settings):
    tifffile.imwrite(file := io.BytesIO(), samples, **settings)
    return file.getvalue()


def saved(image, format, **settings):
    image.save(file := io.BytesIO(), format, **settings)
    return file.getvalue()


def thermal(level, seed=0, spread=100, kind="u2"):
    return (
        np.random.default_rng([seed, abs(int(level))]).normal(level, spread, (32, 32)).astype(kind)
    )


def write_thermal_images():
    """Ten examples and two images of each class, which differ in their level alone."""
    for name, level in {"cold": 1000, "hot": 40000}.items():
        for seed in range(12):
            path = Path(f"warmth/{name}/{seed}.png" if seed < 10 else f"scans/{name}-{seed}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(thermal(level, seed)).save(path)


def seen(data, bands=None, decoder=None):
    """As (rows, columns, colours), after checking that both kinds of labeler get the same."""
    item = Item(data, bands=bands)
    local = np.asarray(decode(item, decoder=decoder or Decoder()), int)
    sent = np.asarray(Image.open(io.BytesIO(to_picture(item, 1024).data)).convert("RGB"), int)
    assert np.abs(local - sent).mean() < 3
    return local
