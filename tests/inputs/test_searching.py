"""Images that are not where their table says."""

import os
from pathlib import Path

import pytest

import manyshot
from manyshot import InputError
from manyshot.core.options import Options
from manyshot.inputs.sources import read_items


@pytest.fixture
def find(make):
    def find(files, *cells, table="list.csv", **options):
        make(*files, {table: "\n".join(["image", *cells])})
        items = read_items(table, Options.named(options).reading)
        return [os.path.relpath(item.name) for item in items]

    return find


@pytest.mark.parametrize(
    ("file", "cell"),
    [
        ("a.png", "a"),
        ("images/a.JPG", "a"),
        ("part 2/a.png", "a.png"),
        ("train/cat/ISIC_1.5.png", "ISIC_1.5"),
        ("photos/IMG_1.JPG", "img_1.jpg"),
        ("photos/cat/a.png", "/no/such/home/data/photos/cat/a.png"),
        ("moved/cat/a.png", "/no/such/home/data/cat/a.png"),
        ("train/p1/view.png", "Dataset-v1/train/p1/view.png"),
        ("photos/my pet.png", "/data/upload/3/0a1b2c3d-my_pet.png"),
        ("upload/0a1b2c3d-a.png", "/data/upload/3/0a1b2c3d-a.png"),
        ("a.png", "http://localhost:8080/data/upload/3/0a1b2c3d-a.png"),
        ("photos/caf\xe9 1.png", "/data/local-files/?d=home/photos/caf%C3%A9%201.png"),
    ],
)
def test_an_image_is_found_by_the_end_of_its_path(find, file, cell, caplog):
    caplog.set_level("INFO", "manyshot")
    assert find([file, "other/b.png"], cell) == [file]
    assert f"{cell} is {file}" in caplog.text


def test_paths_may_count_from_a_folder_above_the_table(find):
    assert find(["photos/a.png"], "photos/a.png", table="lists/all.csv") == ["photos/a.png"]


def test_a_name_that_fits_two_files_needs_the_image_root(find):
    files = ["photos/1.png", "masks/1.png"]
    with pytest.raises(
        InputError, match=r"1 could be .*1\.png or .*1\.png\. .* --image-root photos"
    ):
        find(files, "1")
    assert find(files, "1", image_root="photos") == ["photos/1.png"]


def test_a_table_named_for_a_split_takes_that_splits_folder_and_no_other(find):
    files = ["train_images/1.png", "test_images/1.png", "test_images/2.png"]
    assert find(files, "1", "2", table="train.csv") == ["train_images/1.png", "2"]


@pytest.mark.parametrize(
    ("cells", "found"),
    [
        (["cat/1.png", "cat/2.png"], ["cat/1.png", "cat/2.png"]),
        (["/gone/cat/1.png", "/gone/cat/2.png"], ["cat/1.png", "/gone/cat/2.png"]),
    ],
)
def test_a_namesake_never_stands_in_for_a_missing_file(find, cells, found):
    assert find(["cat/1.png", "dog/2.png"], *cells) == list(map(os.path.relpath, found))


def test_a_file_missing_from_a_folder_on_this_machine_is_not_searched_for(find, tmp_path):
    assert find(["a.png", "photos/b.png"], f"{tmp_path}/photos/a.png") == ["photos/a.png"]


def test_an_output_is_never_searched_or_moved_to_the_image_root(make):
    make("other/a.png", {"out.csv": "image,label,confidence,calibrated,status,source\na.png,,,,,"})
    (item,) = read_items("out.csv", Options(image_root="other").reading)
    assert item.content == Path("a.png")


def test_the_image_root_may_hold_copies_of_what_a_server_has(find):
    found = find(["copies/cat/a.png"], "https://images.invalid/cat/a.png?v=2", image_root="copies")
    assert found == ["copies/cat/a.png"]


def test_a_second_table_keeps_its_own_images_beside_an_image_root(find):
    assert find(["b.png", "root/a.png"], "b.png", image_root="root") == ["b.png"]


def test_a_wrong_image_root_is_named(find):
    with pytest.raises(InputError, match="no folder or archive at nowhere, for --image-root"):
        find([], "a.png", image_root="nowhere")


def test_images_that_are_nowhere_bring_up_the_flag(find, caplog):
    assert find([], "a.png", "b.png") == ["a.png", "b.png"]
    assert caplog.text.count("--image-root") == 1


def test_scoring_needs_no_choice_between_files(make, cli):
    text = "image,label\n1.png,cat\n2.png,dog\n"
    make("a/1.png", "b/1.png", {"truth.csv": text, "said.csv": text})
    assert cli("score", "said.csv", "truth.csv", "--json").json["accuracy"] == 1


@pytest.mark.skipif(os.name == "nt", reason="Windows has no named pipes in folders.")
def test_a_pipe_is_never_opened(pets):
    os.mkfifo("pipe.png")
    os.mkfifo("pipe.csv")
    Path("list.csv").write_text("image\nimages/0.png\npipe.png\n")
    with pets.served():
        result = manyshot.label("list.csv", "examples", progress=False, **pets.model)
    assert list(result.table.status) == ["ok", "unreadable"]
    assert "pipe" in result.summary["failures"][0]["reason"]
    with pytest.raises(InputError, match="a pipe or a device"):
        read_items("pipe.csv")


def test_a_column_of_folders_tells_namesakes_apart(make, read):
    table = "Directory,FileName,label\nC:\\traps\\north,1.png,fox\nC:\\traps\\south,1.png,deer\n"
    make("north/1.png", "south/1.png", {"records.csv": table})
    assert read("records.csv") == {"north/1.png": "fox", "south/1.png": "deer"}


def test_a_table_among_the_annotations_takes_the_images_beside_them(find, monkeypatch):
    files = ["images/a.jpg", "annotations/trimaps/a.png"]
    assert find(files, "a", table="annotations/list.csv") == ["images/a.jpg"]
    monkeypatch.chdir("annotations")
    assert find([], "a") == ["../images/a.jpg"]


def test_a_local_copy_needs_no_package_for_the_tables_urls(find):
    assert find(["copy/a.png"], "gs://bucket/a.png", image_root="copy") == ["copy/a.png"]
