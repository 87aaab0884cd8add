import io
import itertools
import subprocess
import sys
import threading

import numpy as np
import pytest
import tifffile
from PIL import Image

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.images.decoding import decode
from manyshot.images.pictures import to_picture
from manyshot.images.view import PixelBudget
from tests.data.fixtures import dicom, png, save_dicom

needs_memory_cap = pytest.mark.skipif(sys.platform != "linux", reason="Needs RLIMIT_AS.")

DECODE_UNDER_A_CAP = """
import resource, sys, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import pydicom, tifffile
from PIL import Image
usual = Image.MAX_IMAGE_PIXELS
from manyshot.images.decoding import Decoder, decode
from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item

decoder = Decoder()

def outcome(name):
    try:
        return decode(Item(Path(name)), at_least=100, decoder=decoder).size
    except UnreadableImage as error:
        return error

threading.stack_size(2**20)
held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + int(sys.argv[1]) * 2**20,) * 2)
with ThreadPoolExecutor(4) as threads:
    print(*threads.map(outcome, sys.argv[2:]), sep="\\n")
assert Image.MAX_IMAGE_PIXELS == usual
"""


def outcomes(paths, spare_megabytes, monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")  # Each arena would take 64 MB of the cap.
    command = [sys.executable, "-c", DECODE_UNDER_A_CAP, str(spare_megabytes), *paths]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def blank_png(path, width, height):
    path.write_bytes(png(width, height, 1, 0, itertools.repeat(bytes(width // 8), height)))
    return path


def tiff_claiming(path, width, height, samples, **settings):
    tifffile.imwrite(path, samples, **settings)
    with tifffile.TiffFile(path, mode="r+b") as file:
        tags = file.pages.first.tags
        for name, value in (
            ("ImageWidth", width),
            ("ImageLength", height),
            ("RowsPerStrip", height),
        ):
            tags[name].overwrite(value)
    return path


@needs_memory_cap
@pytest.mark.parametrize("edge", [18_000, 40_000])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, monkeypatch, edge):
    paths = [
        blank_png(tmp_path / "a.png", edge, edge),
        tiff_claiming(tmp_path / "a.tif", edge, edge, np.zeros((2, 2), "u1")),
        tiff_claiming(tmp_path / "b.tif", edge, edge, np.zeros((2, 2, 3), "f4"), photometric="rgb"),
        save_dicom(tmp_path / "a.dcm", dicom(np.zeros((2, 2), "u2"), Rows=edge, Columns=edge)),
    ]
    *refused, small = outcomes([*paths, blank_png(tmp_path / "b.png", 8, 8)], 100, monkeypatch)
    assert [line.endswith("the limit of 300 megapixels") for line in refused] == [True] * 4
    assert small == "(8, 8)"


@needs_memory_cap
def test_huge_photos_and_scans_pass_in_silence_and_take_turns(tmp_path, monkeypatch):
    photo = blank_png(tmp_path / "photo.png", 16320, 12240)
    tifffile.imwrite(
        scan := tmp_path / "scan.tif", np.zeros((14032, 9920), "u1"), compression="zlib"
    )
    # Each photo takes 400 MB to decode.
    assert outcomes([photo] * 3 + [scan], 700, monkeypatch) == ["(134, 101)"] * 3 + ["(101, 142)"]


def test_small_images_do_not_wait_for_huge_ones():
    budget, order = PixelBudget(10**8), []

    def decode(pixels):
        with budget.holding(pixels):
            order.append(pixels)

    with budget.holding(10**8):
        (waiting := threading.Thread(target=decode, args=(10**7,))).start()
        decode(100)
    waiting.join()
    assert order == [100, 10**7]


@pytest.mark.parametrize("size", [(1, 100_000_000), (1_000_001, 1)])
def test_a_strip_past_the_limit_on_an_edge_is_refused_from_its_header(size):
    with pytest.raises(UnreadableImage, match="limit of 1,000,000 pixels on an edge"):
        decode(Item(png(*size, 8, 0, [])))


@pytest.mark.parametrize("size", [(1, 1_000_000), (50_000, 3)])
def test_a_strip_within_the_limit_is_squeezed_for_encoders(size):
    strip = Item(Image.new("RGB", size))
    assert decode(strip, at_least=224).size == tuple(min(edge, 256 * min(size)) for edge in size)
    assert max(Image.open(io.BytesIO(to_picture(strip, 512).data)).size) == 512
