import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.images.decoding import decode
from manyshot.images.pictures import to_picture
from manyshot.inputs.listing import find_images
from tests.support import speckled


def sent(path, edge=512, **limits):
    return Image.open(io.BytesIO(to_picture(Item(path), edge, **limits).data))


def test_a_folder_lists_images_by_content_in_natural_order_without_clutter(tmp_path):
    for name in ("10.png", "2.PNG", "deep/no_extension", "._2.png", "__MACOSX/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        speckled(name).save(tmp_path / name, "PNG")
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    found = [path.relative_to(tmp_path).as_posix() for path in find_images(tmp_path)]
    assert found == ["2.PNG", "10.png", "deep/no_extension"]


@pytest.mark.parametrize("progressive", [False, True])
def test_a_small_jpeg_keeps_its_pixels_and_loses_its_metadata(tmp_path, progressive):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "secret"
    path = tmp_path / "a.jpg"
    speckled(1).save(path, exif=exif, comment="secret", xmp=b"secret", progressive=progressive)
    path.write_bytes(path.read_bytes() + b"secret trailer")
    assert b"secret" not in to_picture(Item(path), 512).data
    assert sent(path).tobytes() == Image.open(path).tobytes()


def test_an_image_is_sent_upright_and_shrunk_but_never_enlarged(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg", exif=exif)
    assert sent(tmp_path / "a.jpg").size == (100, 200)
    assert sent(tmp_path / "a.jpg", 50).size == (25, 50)
    assert not sent(tmp_path / "a.jpg").getexif()


def test_an_image_is_shrunk_to_a_limit_on_its_bytes(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(300, 300, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.png")
    assert len(to_picture(Item(tmp_path / "a.png"), 512, most_bytes=20_000).data) <= 20_000


def test_transparency_is_seen_on_white():
    assert decode(Item(Image.new("RGBA", (2, 2), (9, 9, 9, 0)))).getpixel((0, 0)) == (255,) * 3


def test_sixteen_bits_are_rescaled_not_clipped():
    image = Image.fromarray(np.array([[1000, 2000, 3000]], dtype=np.uint16))
    assert np.asarray(decode(Item(image)))[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize("keep", [0, 10, 700])
def test_a_damaged_file_is_unreadable(tmp_path, keep):
    speckled(1, 256).save(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:keep])
    with pytest.raises(UnreadableImage):
        sent(tmp_path / "a.jpg")
