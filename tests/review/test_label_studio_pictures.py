"""Label Studio gets files that a browser can show, and its labels lead back to the originals."""

import json
import shutil
import zipfile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image

from manyshot.inputs.sources import read_labelled
from tests.data.fixtures import dicom, save_dicom
from tests.review.conftest import HEADER
from tests.support import write_rows

RED = Image.new("RGB", (40, 24), "red")


@pytest.fixture
def export(tmp_path, monkeypatch, cli):
    """Exports a table of these images, and gives the tasks and the files that they show."""
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()

    def run(*names):
        rows = [(name, f"class {n}", "", "", "ok", "human") for n, name in enumerate(names)]
        write_rows("labels.csv", [HEADER, *rows])
        root = Path(cli("export", "labels.csv", "-o", "tasks.json", "--json").json["document_root"])
        tasks = json.loads(Path("tasks.json").read_text())
        return tasks, [root / unquote(task["data"]["image"].partition("?d=")[2]) for task in tasks]

    return run


def write_mixed_images():
    import pillow_heif

    for name in ("a.png", "a.tif", "a.jp2", "a.ppm"):
        RED.save(f"scans/{name}")
    RED.save("scans/misnamed.jpg", "TIFF")
    pillow_heif.from_pillow(RED).save("scans/a.heic")
    save_dicom("scans/IM0001", dicom(np.asarray(RED), "RGB"))
    with zipfile.ZipFile("more.zip", "w") as archive:
        archive.write("scans/a.tif", "a.tif")
        archive.write("scans/a.png", "a.png")
    return [*sorted(map(str, Path("scans").iterdir())), "more.zip/a.tif", "more.zip/a.png"]


def test_every_format_is_shown_as_a_browsers_own(export):
    names = write_mixed_images()
    _, shown = export(*names)
    assert len({*shown}) == len(names)
    assert shown[names.index("scans/a.png")] == Path("scans/a.png").absolute()
    for path in shown:
        with Image.open(path) as image:
            assert (image.format, image.size, path.suffix) == ("PNG", RED.size, ".png")
            assert image.getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=4)


@pytest.mark.parametrize("name", ["back.json", "back-min.json", "back.csv"])
def test_what_label_studio_exports_names_the_originals(export, name):
    names = write_mixed_images()
    tasks, _ = export(*names)
    shutil.rmtree("tasks-images")
    flat = [task["data"] | {"id": n, "label": f"class {n}"} for n, task in enumerate(tasks)]
    (back := Path("Downloads", name)).parent.mkdir()
    if name.endswith(".csv"):
        write_rows(back, [[*flat[0]], *(row.values() for row in flat)])
    else:
        back.write_text(json.dumps(flat if "min" in name else tasks))
    assert [(row.item.path, row.names) for row in read_labelled(back)[0].rows] == [
        (Path(image).absolute(), (f"class {n}",)) for n, image in enumerate(names)
    ]


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_deep_images_share_one_range(export, suffix):
    for level in (1000, 2000):
        samples = level + np.arange(64, dtype=np.uint16).reshape(8, 8)
        Image.fromarray(samples).save(f"scans/{level}.{suffix}")
    _, shown = export(f"scans/1000.{suffix}", f"scans/2000.{suffix}")
    cold, hot = (np.asarray(Image.open(path)).mean() for path in shown)
    assert cold < 64 < 192 < hot <= 255


def test_a_damaged_image_keeps_its_task_and_is_named(export, caplog):
    RED.save("scans/a.tif")
    Path("scans/cut.tif").write_bytes(b"II*\0")
    _, shown = export("scans/a.tif", "scans/cut.tif")
    assert [path.exists() for path in shown] == [True, False]
    assert "will not show 1 image, such as scans/cut.tif" in caplog.text
