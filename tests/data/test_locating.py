import os

import pytest

from manyshot import InputError
from manyshot.inputs.sources import read_items

elsewhere = pytest.mark.skipif(os.name == "nt", reason="Windows opens such paths as they are.")


@pytest.fixture
def find(tmp_path):
    def find(files, *cells):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        (tmp_path / "list.csv").write_text("\n".join(["image", *cells]), "utf-8")
        return [item.content for item in read_items(tmp_path / "list.csv")]

    return find


@pytest.mark.parametrize(
    ("file", "cell"),
    [
        ("photos/a.png", r".\photos\a.png"),
        ("photos/cafe\u0301.png", "photos\\caf\xe9.png"),
        ("images/caf\xe9.png", "cafe\u0301.png"),
        ("Total", "Total"),
        pytest.param("photos/a.png", r"C:\Users\ann\photos\a.png", marks=elsewhere),
        pytest.param("a.png", "d:/photos/a.png", marks=elsewhere),
        pytest.param("images/a.png", r"\\server\share\images\a.png", marks=elsewhere),
        pytest.param("images/a.png", r"C:\photos\a.png", marks=elsewhere),
    ],
)
def test_a_file_is_found_however_its_path_was_written(find, tmp_path, file, cell):
    assert find([file], cell)[0].samefile(tmp_path / file)


@elsewhere
def test_a_windows_path_that_fits_two_files_is_refused(find):
    with pytest.raises(InputError, match=r"could be .*cat/1\.png or "):
        find(["cat/1.png", "1.png"], r"C:\cat\1.png")


@elsewhere
def test_two_windows_paths_are_not_taken_for_one_file(find):
    with pytest.raises(InputError, match=r"could stand for C:\\cat\\1\.png or C:\\dog"):
        find(["1.png"], r"C:\cat\1.png", r"C:\dog\1.png")


@elsewhere
def test_windows_paths_that_fit_nothing_keep_their_rows_and_are_explained_once(find, caplog):
    found = find([], r"C:\cat\1.png", r"C:\cat\2.png")
    assert [path.name for path in found] == [r"C:\cat\1.png", r"C:\cat\2.png"]
    assert caplog.text.count("match no file") == 1
