"""Examples of one class, and the sources in which one class is more likely a misreading."""

import shutil

import pytest

from manyshot import InputError


def test_one_class_may_come_in_any_form(make, read, monkeypatch):
    make("parts/good/1.png", "parts/good/2.png")
    make({"t.csv": "image,label\nparts/good/1.png,good\nparts/good/2.png,good\n"})
    shutil.make_archive("good", "gztar", "parts/good")
    for source in ("parts/good", "parts", "t.csv", "good.tar.gz", {"good": ["parts/good"]}):
        assert list(read(source).values()) == ["good", "good"]
    monkeypatch.chdir("parts/good")
    assert list(read(".").values()) == ["good", "good"]


def test_each_class_may_be_a_folder_of_its_own(make, read):
    make("good/1.png", "bad/1.png")
    assert read(["good", "bad"]) == {"good/1.png": "good", "bad/1.png": "bad"}


@pytest.mark.parametrize("name", ["photos", "my_examples", "train", "2024-05-01", "unsorted"])
def test_a_name_that_fits_any_images_is_a_class_only_if_listed(make, read, name):
    make(f"data/{name}/1.png")
    for source in ("data", f"data/{name}"):
        with pytest.raises(InputError):
            read(source)
    assert read(f"data/{name}", classes=name) == {f"data/{name}/1.png": name}


def test_a_table_nearby_outranks_the_folders_name_unless_it_is_an_output(make, read):
    make("pets/1.png", "pets/2.png")
    ours = "image,label,confidence,calibrated,status,source\n"
    make(
        {"labels.csv": f"{ours}pets/1.png,cat,1,false,ok,local\npets/2.png,dog,1,false,ok,local\n"}
    )
    assert set(read("pets").values()) == {"pets"}
    make({"kinds.csv": "image,label\npets/1.png,cat\npets/2.png,dog\n"})
    with pytest.raises(InputError, match=r"give kinds\.csv \(cat, dog\)"):
        read("pets")


def test_a_lone_subfolder_among_loose_images_is_not_taken_for_the_class(make, read):
    make("good/1.png", "good/2.png", "good/old/3.png")
    with pytest.raises(InputError, match="is 'old', and it leaves 2 images without a label"):
        read("good")
    assert list(read("good", classes="good").values()) == ["good"] * 3


def test_a_folder_of_images_is_no_truth(make, read):
    make("boards/1.png")
    with pytest.raises(InputError, match="no class folders"):
        read("boards", as_truth=True, allow_unknown=True)
