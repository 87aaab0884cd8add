"""Relabel looks for things again, and keeps what people have drawn, accepted or rejected."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from manyshot.core.parts import Box, Kind
from manyshot.labels.table import LabelTable
from manyshot.review.refinding import Refinding
from manyshot.review.starting import start_table
from tests.clips import write_clip
from tests.local.test_finding import boards, label  # noqa: F401
from tests.review.test_server import Page
from tests.support import read_rows, write_rows


@pytest.fixture
def things(request):
    return request.getfixturevalue("boards")


def number_of(image, kind):
    rows = enumerate(read_rows("labels.csv"))
    return next(n for n, r in rows if (r["image"], r.get("item_kind", "image")) == (image, kind))


def peoples_rows():
    table = LabelTable(Path("labels.csv"))
    rows = (row for row in table.final_rows() if row.edited)
    return {(row.name, table.part_of(row).region): row.text("label") for row in rows}


def test_drawn_boxes_become_finds_in_every_image(things, cli):
    paths, empty = things.draw("new", 9), things.draw("new", 2, ())
    rows = read_rows(start_table(Path("new"), Path("labels.csv")))
    sites = ([*row.values(), f"site of {row['image']}"] for row in rows)
    write_rows("labels.csv", [[*rows[0], "region"], *sites])
    page = Page()
    assert not page.ask("overview")["looks_for_things"]
    for path in paths[:6]:
        for box, name in things.things[path].items():
            page.ask("draw_box", number=number_of(path, "image"), box=box, names=[name])
    page.ask("decide", labels={number_of(empty[0], "image"): []})
    before, mine = Path("labels.csv").read_bytes(), peoples_rows()

    assert page.work("relabel")["finds"] == 9
    rows = read_rows("labels.csv")
    assert things.are_found(rows, paths)
    assert [row["image"] for row in rows if row["item_kind"] == Kind.NO_BOX] == empty
    assert all(row["input_region"] == f"site of {row['image']}" for row in rows)
    assert peoples_rows() == mine
    counts = cli("count", "labels.csv", "--json").json["counts"]
    assert [round(counts[name]["estimate"]) for name in ("red", "blue")] == [18, 9]
    assert cli("export", "labels.csv", "--format", "coco", "-o", "out.json").code == 0
    assert Path("out.json").read_text().count("bbox") == 27
    for name in ("labels.csv", "labels.corrections.csv"):
        shutil.copy(name, f"mine-{name}")
    assert page.ask("undo") == []
    assert Path("labels.csv").read_bytes() == before

    assert cli("label", "new", "-e", "mine-labels.corrections.csv", "-o", "labels.csv").code == 0
    assert things.are_found(read_rows("labels.csv"), paths)
    assert peoples_rows() == mine
    more = things.draw("more", 1)
    assert cli("label", "more", "-e", "mine-labels.corrections.csv", "-o", "more.csv").code == 0
    assert things.are_found(read_rows("more.csv"), more)


def test_an_export_starts_from_the_file_that_a_review_started_from(things, cli):
    given = json.loads(Path(things.coco("given.json", things.draw("new", 2))).read_text())
    Path("given.json").write_text(json.dumps(given | {"licenses": ["mine"]}))
    start_table(Path("given.json"), Path("labels.csv"))
    page = Page("boxes.json")
    page.ask("decide", labels={0: ["blue"], 1: []})
    export = "export", "labels.csv", "--format", "coco", "--overwrite", "--json", "-o"
    for _ in range(2):
        assert "is an input" in cli(*export, "given.json").err
        assert cli(*export, "out.json").json["human"] == 1
        written = json.loads(Path("out.json").read_text())
        assert (written["licenses"], len(written["annotations"])) == (["mine"], 5)
        assert "error" not in page.work("relabel")


@pytest.mark.parametrize("on_the_page", [True, False])
def test_label_and_relabel_keep_the_same_rows(things, on_the_page):
    (path,), (empty,) = things.draw("new", 1), things.draw("new", 1, ())
    start_table(Path("new"), Path("labels.csv"))
    page, box = Page("boxes.json", find=True), Box(0, 0, 9, 9)
    page.ask("decide", labels={number_of(empty, "image"): []})
    page.ask("draw_box", number=number_of(path, "image"), box=box, names=["mistake"])
    page.ask("rename_class", old="mistake", new=None)
    assert peoples_rows() == {(empty, None): ""}
    assert "error" not in (page.work("relabel") if on_the_page else label()[1])
    rows = read_rows("labels.csv")
    others = {(r["image"], r["item_kind"], r["region"]) for r in rows if r["item_kind"] != "find"}
    assert others == {(path, "box", str(box)), (empty, "no box", "")}
    assert peoples_rows() == {(empty, None): ""}


def test_a_rejected_find_stays_rejected(things):
    paths = things.draw("new", 3)
    label()
    page = Page("boxes.json")
    rejected = read_rows("labels.csv")[0]
    page.ask("decide", labels={0: []})
    assert "error" not in page.work("relabel")
    assert peoples_rows() == {(paths[0], Box.parse(rejected["region"])): ""}
    assert len(read_rows("labels.csv")) == 9
    assert LabelTable(Path("labels.csv")).record.finding.images == 14 + 1


def test_a_find_that_is_labelled_during_the_search_stays_in_place_of_its_repeat(
    things, monkeypatch
):
    things.draw("new", 2)
    rows, _ = label()
    old = Box.parse(rows[0]["region"])
    rows[0]["region"] = str(moved := old._replace(x=old.x + 2))
    write_rows("labels.csv", [rows[0].keys(), *(row.values() for row in rows)])
    page, search = Page("boxes.json"), Refinding.search

    def meanwhile(*arguments):
        page.ask("decide", labels={0: ["blue"]})
        return search(*arguments)

    monkeypatch.setattr(Refinding, "search", meanwhile)
    assert page.work("relabel")["finds"] == 5
    assert peoples_rows() == {(rows[0]["image"], moved): "blue"}
    assert [row["image"] for row in read_rows("labels.csv")] == [row["image"] for row in rows]


def test_a_box_on_a_frame_has_every_clip_searched_once(things):
    paths = things.draw("stills", 2)
    for number, path in enumerate(paths):
        write_clip(Path(f"clips/{number}.avi"), [Image.open(path)] * 3, "mjpeg")
    start_table(Path("clips"), Path("labels.csv"))
    page, (box, name) = Page("boxes.json"), next(iter(things.things[paths[0]].items()))
    page.ask("draw_box", number=0, box=box, names=[name], time=0)
    assert "error" not in page.work("relabel")
    rows = [(row["image"], row["time"], row["region"]) for row in read_rows("labels.csv")]
    assert len(rows) == len({*rows}) >= 6
    assert peoples_rows() == {("clips/0.avi", box): name}


def test_with_no_box_to_learn_from_relabel_says_what_to_do(things):
    things.draw("new", 1)
    label()
    write_rows("whole.csv", [("image", "label"), ("taught/0.png", "red"), ("taught/1.png", "blue")])
    page, before = Page("whole.csv"), Path("labels.csv").read_bytes()
    assert "accept or draw a few boxes" in page.work("relabel")["error"]
    assert Path("labels.csv").read_bytes() == before
