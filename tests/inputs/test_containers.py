"""Images in archives, Parquet files, datasets and arrays."""

import io
import json
import random
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import manyshot
from manyshot import InputError
from manyshot.core.errors import UnreadableImage
from manyshot.core.options import Options
from manyshot.images.decoding import decode
from manyshot.inputs import containers
from manyshot.inputs.sources import read_items
from tests.support import read_rows, speckled

ARCHIVES = {
    "zip": ".zip",
    "tar": ".tar",
    "gztar": ".tar.gz",
    "bztar": ".tar.bz2",
    "xztar": ".tar.xz",
}


def png(seed):
    speckled(seed, 8).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_parquet(path, images, labels, names=None):
    table = pa.table({"image": images, "label": labels})
    if names:
        features = {"label": {"names": names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=5)


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_is_labelled_as_its_folder_is_and_its_rows_lead_back(pets, kind):
    images, examples = (shutil.make_archive(n, kind, ".", n) for n in ("images", "examples"))
    with pets.served():
        for _ in range(2):  # The second run may replace the first one's output.
            assert pets.is_right(manyshot.label(images, examples, output="out/a.csv", **pets.model))
        assert pets.label().summary["reused"] == 12
    assert read_rows("out/a.csv")[0]["image"].endswith(f"images{ARCHIVES[kind]}/images/0.png")
    assert [item.id for item in read_items("out/a.csv")] == [item.id for item in read_items(images)]


def test_an_archive_may_hold_any_layout_or_be_a_tables_image_root(make, read):
    table = "file_name,label\na.png,cat\nb.png,dog\n"
    make("set/train/a.png", "set/train/b.png", {"set/train/metadata.csv": table, "t.csv": table})
    make({"set/__MACOSX/._a.png": ""})
    shutil.make_archive("set", "zip", "set")
    expected = {"set.zip/train/a.png": "cat", "set.zip/train/b.png": "dog"}
    assert read("set.zip") == read("set.zip/train") == expected
    assert read("set.zip/train/metadata.csv") == read("t.csv", image_root="set.zip") == expected


def test_odd_names_in_a_zip_stay_inside_it(make, read, caplog):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name in ("./cat/1.png", "/cat/2.png", "caf\xe9\\1.png", "../cat/3.png"):
            archive.writestr(name, png(name))
    assert [*read("a.zip")] == ["a.zip/caf\xe9/1.png", "a.zip/cat/1.png", "a.zip/cat/2.png"]
    assert "leads out of its archive" in caplog.text


def test_links_in_a_tar_are_left_out_with_a_word(make, caplog):
    make("a.png")
    Path("link.png").symlink_to("a.png")
    with tarfile.open("a.tar", "w") as archive:
        archive.add("a.png")
        archive.add("link.png")
    assert [item.name for item in read_items("a.tar")] == ["a.tar/a.png"]
    assert "Left out 1 links" in caplog.text


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_that_is_cut_short_or_missing_gets_a_sentence(pets, kind):
    path = Path(shutil.make_archive("images", kind, "images"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1])
    with pytest.raises(InputError, match="damaged or cut short"):
        read_items(path)
    path.unlink()
    for missing in (path, path / "0.png", f"zip://::{path}", f"tar://0.png::{path}"):
        with pytest.raises(InputError, match=r"no file or folder|cannot be"):
            read_items(missing)


def contents_of(path):
    """Each item's bytes, or None for one that is unreadable."""

    def bytes_of(item):
        try:
            return item.in_memory().content
        except UnreadableImage:
            return None

    return [bytes_of(item) for item in read_items(path)]


@pytest.fixture
def six_images(make):
    Path("six").mkdir()
    for number in range(6):
        Path(f"six/{number}.png").write_bytes(png(number))
    return [png(number) for number in range(6)]


@pytest.mark.parametrize("kind", ARCHIVES)
def test_no_cut_or_wrong_bit_loses_an_image_of_an_archive_unnoticed(six_images, kind):
    whole, draw = Path(shutil.make_archive("six", kind, "six")).read_bytes(), random.Random(0)
    refused = 0
    for trial in range(200):
        at, data = draw.randrange(len(whole)), bytearray(whole)
        data[at] ^= 1 << draw.randrange(8)
        path = Path(f"{trial}{ARCHIVES[kind]}")
        path.write_bytes(data if trial % 4 else whole[:at])
        try:
            found = contents_of(path)
        except InputError:
            refused += 1
            continue
        assert len(found) == 6
        # A plain tar has checksums only for its headers.
        assert kind == "tar" or {*found} <= {*six_images, None}
    assert refused > 20


@pytest.mark.parametrize(
    "damage",
    [
        lambda tar, at: tar[:at],
        lambda tar, at: tar[: at + 100],
        lambda tar, at: tar[:at] + bytes(512) + tar[at + 512 :],
        lambda tar, at: tar[:at] + bytes(50_000),
        lambda tar, at: tar + tar,
    ],
)
def test_a_tar_that_stops_at_a_header_is_refused(six_images, damage):
    path = Path(shutil.make_archive("six", "tar", "six"))
    with tarfile.open(path) as archive:
        fourth = archive.getmembers()[3].offset
    path.write_bytes(damage(path.read_bytes(), fourth))
    with pytest.raises(InputError, match=r"damaged or cut short|unfinished download"):
        read_items(path)


@pytest.mark.parametrize("kind", ARCHIVES)
def test_a_member_past_the_limit_is_one_unreadable_row(six_images, kind, monkeypatch):
    monkeypatch.setattr(containers, "MOST_MEMBER_BYTES", 1000)
    Path("six/0.png").write_bytes(png(0) + bytes(1000))
    large, *others = read_items(shutil.make_archive("six", kind, "six"))
    with pytest.raises(UnreadableImage, match="larger than the limit of 500 MB"):
        decode(large)
    assert [item.in_memory().content for item in others] == six_images[1:]


def test_a_tar_that_would_fill_the_disk_is_refused(six_images, monkeypatch):
    monkeypatch.setattr(containers, "MOST_MEMBER_BYTES", 1000)
    Path("six/0.png").write_bytes(bytes(2_000_000))
    with pytest.raises(InputError, match="over 200 times its size"):
        read_items(shutil.make_archive("six", "xztar", "six"))


def test_archives_and_their_folders_have_a_limit_of_depth(make):
    def zipped(name, data):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            archive.writestr(name, data)
        return file.getvalue()

    Path("deep.zip").write_bytes(zipped("a/" * 2000 + "0.png", png(0)))
    with pytest.raises(InputError, match="more than 64 deep"):
        read_items("deep.zip")
    data = zipped("0.png", png(0))
    for _ in range(3):
        data = zipped("a.zip", data)
    Path("a.zip").write_bytes(data)
    Path("b.zip").write_bytes(zipped("a.zip", data))
    assert contents_of("a.zip/a.zip/a.zip/a.zip") == [png(0)]
    with pytest.raises(InputError, match="more than 4 deep"):
        read_items("b.zip/a.zip/a.zip/a.zip/a.zip")


def test_a_damaged_member_is_one_unreadable_row(pets):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name in ("0.png", "1.png"):
            archive.write(f"images/{name}", name)
    content = Path("a.zip").read_bytes()
    Path("a.zip").write_bytes(content.replace(b"IDAT", b"XXXX", 1))
    with pets.served():
        result = manyshot.label("a.zip", "examples", progress=False, **pets.model)
    assert list(result.table.status) == ["unreadable", "ok"]


@pytest.mark.parametrize("as_cell", [lambda data: data, lambda data: {"bytes": data, "path": None}])
def test_parquet_gives_its_images_and_its_rows_lead_back(pets, as_cell):
    images = [as_cell((pets.images / f"{n}.png").read_bytes()) for n in range(12)]
    write_parquet("a.parquet", images, [n % 3 for n in range(12)], pets.classes)
    with pets.served():
        result = manyshot.evaluate("a.parquet", "examples", output="out.csv", **pets.model)
        assert pets.is_right(manyshot.label("out.csv", "examples", **pets.model))
    assert result.summary["accuracy"] == 1
    assert read_rows("out.csv")[11]["image"] == "a.parquet/image/11.png"


def test_a_parquet_row_may_hold_its_image_or_only_name_it(make, read):
    make("b.png")
    images = [{"bytes": png(1), "path": "/home/a.png"}, {"bytes": None, "path": "b.png"}]
    write_parquet("a.parquet", images, ["cat", "dog"])
    assert read("a.parquet") == {"a.parquet/image/0-a.png": "cat", "b.png": "dog"}


def test_a_downloaded_dataset_is_read_by_its_shards(make, read):
    for shard, labels in {
        "train-0": [0],
        "train-1": [1],
        "validation-0": [1, 0],
        "test-0": [-1],
    }.items():
        images = [png(f"{shard}{label}") for label in labels]
        write_parquet(f"set/data/{shard}.parquet", images, labels, ["cat", "dog"])
    assert [*read("set").values()] == ["cat", "dog"]
    assert [*read("set", as_truth=True).values()] == ["dog", "cat"]
    assert len(read_items("set")) == 5


@pytest.mark.parametrize(
    "as_cell",
    [png, lambda n: {"bytes": png(n), "path": None}, lambda n: np.array(speckled(n, 8))],
)
def test_a_data_frame_may_hold_bytes_or_arrays(read, as_cell):
    images = pd.Series([as_cell(0), as_cell(1)], dtype=object)
    frame = pd.DataFrame({"scan": images, "mask": images, "label": ["cat", "dog"]})
    assert [*read(frame).values()] == ["cat", "dog"]
    assert decode(read_items(frame)[1]).tobytes() == speckled(1, 8).tobytes()


def test_a_hugging_face_dataset_gives_its_class_names(read):
    datasets = pytest.importorskip("datasets")
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
    columns = {"img": [speckled(n) for n in range(3)], "label": [0, 1, 1]}
    dataset = datasets.Dataset.from_dict(columns, datasets.Features(features))
    assert [*read(dataset.select([2, 0])).values()] == ["dog", "cat"]
    assert [*read(dataset.to_iterable_dataset()).values()] == ["cat", "dog", "dog"]
    with pytest.raises(InputError, match="the splits train, test; give one of them"):
        read(datasets.DatasetDict(train=dataset, test=dataset))


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels,
        lambda pixels: pixels / 255,
        lambda pixels: pixels.astype(np.int64),
        lambda pixels: np.moveaxis(pixels, -1, -3),
    ],
)
def test_an_array_is_an_image_or_a_stack_of_them(convert):
    images = [speckled(n, 8) for n in range(2)]
    stack = convert(np.stack(images))
    for source in (stack, list(stack)):
        assert [decode(i).tobytes() for i in read_items(source)] == [i.tobytes() for i in images]


def test_grey_arrays_may_be_stacked():
    assert [decode(item).size for item in read_items(np.zeros((2, 8, 8)))] == [(8, 8)] * 2


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.zeros((8, 8, 13)), r"shape \(8, 8, 13\) is no image"),
        (np.zeros((2, 2, 8, 8, 3)), "is no image"),
        (np.full((8, 8, 3), -0.5), "not normalised"),
    ],
)
def test_an_array_that_could_be_misread_is_refused(pixels, cause):
    with pytest.raises(InputError, match=cause):
        read_items(pixels)


@pytest.mark.parametrize("given", ["4,3,2", [4, 3, 2], np.array([4, 3, 2])])
def test_bands_reach_every_item(pets, given):
    items = read_items(["images", "truth.csv"], Options.named({"bands": given}).reading)
    assert {item.bands for item in items} == {(4, 3, 2)}


@pytest.mark.parametrize("given", ["1,2", "0", "red", "", 1.5])
def test_other_bands_are_refused(given):
    with pytest.raises(InputError, match="--bands must be one number or three"):
        Options.named({"bands": given})
