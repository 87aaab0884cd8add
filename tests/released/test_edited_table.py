"""A table that e4df528 wrote, and that a person then edited, corrected on the page and certified.

In the table, row 0 has only its label changed, row 1 its source too, and row 2 two other cells.
On the page, row 1 then became a lynx and row 3 a wolf. `hashes` is the store's file for the table.
"""

import shutil
from pathlib import Path

import pytest

from manyshot.core.items import fingerprint
from tests.released.workspace import PRICE, make_inputs, openai_on_loopback
from tests.review.test_server import Page
from tests.support import read_rows

LABEL = f"label list.csv -e examples --model openai:gpt-6-luna --price {PRICE} --shots 1".split()


@pytest.fixture
def hashes(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "e4df528/edited", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANYSHOT_STORE", "store")
    Path("store/outputs").mkdir(parents=True)
    with openai_on_loopback(make_inputs(), monkeypatch):
        yield Path("hashes").rename(
            f"store/outputs/{fingerprint(str(Path('labels.csv').resolve()))}"
        )


def exported(cli):
    assert cli("export", "labels.csv", "-o", "final.csv", "--overwrite").code == 0
    return read_rows("final.csv")


def test_its_certificate_and_every_persons_label_stand(hashes, cli):
    assert cli("certify", "labels.csv", "--json").json["certified"] == 10
    assert [row["label"] for row in exported(cli)[:4]] == ["dog", "lynx", "fox", "wolf"]


def test_the_next_run_keeps_every_edit_and_then_needs_the_hashes_no_more(hashes, cli):
    Path("labels.checks.csv").unlink()
    for _ in range(2):
        assert cli(*LABEL).code == 0
        assert (hashes.exists(), list(Path().glob("*.before-*"))) == (False, [])
        rows = exported(cli)
        theirs = {n: row["label"] for n, row in enumerate(rows) if row["source"] == "human"}
        assert theirs == {0: "dog", 1: "lynx", 3: "wolf"}
        assert [rows[2][c] for c in ("site", "note", "input_predicted")] == ["mine", "blurred", "x"]
        assert rows[0]["predicted"] == "cat"


def test_another_letter_case_is_no_edit_and_a_doubtful_edit_is_left_in_a_copy(hashes, cli):
    Path("labels.checks.csv").unlink()
    text = Path("labels.csv").read_text().replace("4.ppm,dog", "4.ppm,DOG")
    Path("labels.csv").write_text(text.replace("5.ppm,fox,0.9", "5.ppm,cat,0.5"))
    assert cli(*LABEL).code == 0
    assert read_rows("labels.csv")[4]["source"] != "human"
    assert read_rows(max(Path().glob("*.before-*.csv")))[5]["label"] == "cat"


def test_the_page_can_still_undo_its_last_step(hashes):
    assert [card["labels"] for card in Page().ask("undo")] == [["cat"]]
