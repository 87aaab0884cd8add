"""Rows that are regions or clips: their pictures, and drawing, rejecting and removing boxes."""

import io
from pathlib import Path

import pandas as pd
import pytest
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile

from manyshot.core.options import PLAINLY
from manyshot.core.parts import Box, Kind
from manyshot.core.streams import READERS
from manyshot.labels.audit import Audit
from manyshot.labels.examples import read_examples
from manyshot.labels.table import LabelTable
from manyshot.review import scenes
from manyshot.review.starting import start_table
from tests.clips import number_in, numbered, write_clip
from tests.review.browser import glance, press, reviewing, settle
from tests.review.test_server import Page
from tests.review.test_two_tabs import Tab
from tests.support import read_rows, write_rows

RED, BLUE = Box(20, 20, 40, 40), Box(120, 50, 40, 40)
HEADER = "image,label,confidence,calibrated,status,source,predicted,region,item_kind,content_hash"


def row(image, label, sure, region, kind, *more):
    status = "ok" if label else "unknown"
    return (image, label, sure, "true", status, "local", label, region, kind, "", *more)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Each has a red and a blue square, but for the last."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number in range(4):
        image = Image.new("RGB", (200, 100), (250 - number, 250, 250))
        for colour, box in {"red": RED, "blue": BLUE}.items() if number < 3 else ():
            image.paste(colour, box.corners)
        image.save(f"photos/{number}.png")


@pytest.fixture
def finds(photos):
    rows = [
        row(f"photos/{n}.png", name, 0.5 + n / 10 + 0.3 * (box == BLUE), box, "find", f"s{n}", name)
        for n in range(3)
        for name, box in {"red": RED, "blue": BLUE}.items()
    ]
    empty = row("photos/3.png", "", "", "", "no box", "s3", "")
    write_rows("labels.csv", [[*HEADER.split(","), "site", "note"], *rows, empty])


def shown(page, address):
    return Image.open(io.BytesIO(page.get(f"image/{address}").content)).convert("RGB")


def middle(image):
    return image.getpixel((image.width // 2, image.height // 2))


def cells(*names, table="labels.csv"):
    return [tuple(one[name] for name in names) for one in read_rows(table)]


def taught_by(source):
    rows = (one for labelled in read_examples(source, PLAINLY) for one in labelled.rows)
    human = (one for one in rows if one.source == "human" and one.names)
    return [(one.item.path.name, one.item.kind, one.item.part.region, one.names) for one in human]


def test_a_region_is_a_crop_and_is_enlarged_within_its_image(finds):
    page = Page()
    assert [middle(shown(page, n)) for n in (0, 1)] == [(255, 0, 0), (0, 0, 255)]
    assert shown(page, "1?large").size == shown(page, 6).size == (200, 100)
    assert shown(page, "1?large&window=20,20,40,40").getcolors() == [(1600, (255, 0, 0))]
    scene = page.ask("scene", number=1)
    assert (scene["reach"], scene["region"]) == ([0, 0, 200, 100], list(BLUE))
    assert [(box["region"], box["labels"]) for box in scene["boxes"]] == [(list(RED), ["red"])]
    assert page.ask("scene", number=1, is_blind=True)["boxes"] == []
    assert page.listed()[-1] == page.listed(order="surest")[-1] == 6
    for query in ("window=1,2", "window=900,0,5,5", "among=0,99", "time=nan"):
        assert page.get(f"image/0?{query}{'&large' * ('w' in query)}").status_code == 400


def test_of_a_huge_image_only_the_neighbourhood_is_shown(finds, monkeypatch):
    for name, pixels in {"_MOST_PIXELS": 10_000, "_LEAST_EDGE": 50, "_MOST_EDGE": 80}.items():
        monkeypatch.setattr(scenes, name, pixels)
    page = Page()
    scene = page.ask("scene", number=1)
    assert (scene["reach"], scene["boxes"]) == ([100, 20, 80, 80], [])
    assert shown(page, "1?large").size == shown(page, "1?large&window=0,0,200,100").size == (80, 80)


def test_a_file_is_decoded_once_for_a_screen_of_its_boxes(photos, monkeypatch):
    files = 2 * READERS + 1  # More than stay decoded.
    for number in range(files):
        Image.new("RGB", (200, 100 + number)).save(f"{number}.jpg")
    rows = [row(f"{n}.jpg", "a", 1, box, "box") for n in range(files) for box in (RED, BLUE)]
    write_rows("labels.csv", [HEADER.split(","), *rows])
    page, heights, prepare = Page(), [], JpegImageFile.load_prepare
    monkeypatch.setattr(
        JpegImageFile, "load_prepare", lambda image: (heights.append(image.height), prepare(image))
    )
    for number in (*range(0, len(rows), 2), *range(1, len(rows), 2)):
        first = number - number % 2
        assert page.get(f"image/{number}?among={first},{first + 1}").status_code == 200
    assert heights == list(range(100, 100 + files))


def test_a_rejection_is_of_one_find_and_an_empty_image_takes_no_class(finds):
    page = Page()
    assert [card["number"] for card in page.ask("decide", labels={1: []})] == [1]
    assert cells("image", "region", "status", "source", table="labels.corrections.csv") == [
        ("photos/0.png", str(BLUE), "unknown", "human")
    ]
    assert "draw one" in page.ask("decide", labels={6: ["red"]})["error"]
    assert "reject" in page.ask("remove_box", number=0)["error"]


def test_a_drawn_box_is_a_persons_row_for_every_command(photos, cli):
    start_table(Path("photos"), Path("labels.csv"))
    page = Page()
    page.ask("decide", labels={0: [], 3: []})
    page.ask("draw_box", number=0, box=RED, names=["red"])
    page.ask("draw_box", number=2, box=[170, 50, 99, 99], names=["RED"])
    assert cells("image", "label", "source", "region", "item_kind")[:4] == [
        ("photos/0.png", "", "none", "", "image"),
        ("photos/0.png", "red", "human", str(RED), "box"),
        ("photos/1.png", "", "none", "", "image"),
        ("photos/1.png", "red", "human", "170,50,30,50", "box"),
    ]
    page.ask("decide", labels={3: ["blue"]})
    boxes = [("0.png", Kind.BOX, RED, ("red",)), ("1.png", Kind.BOX, (170, 50, 30, 50), ("blue",))]
    assert taught_by("labels.csv") == taught_by("labels.corrections.csv") == boxes
    assert cli("export", "labels.csv", "-o", "final.csv").code == 0
    assert [
        one
        for one in cells("region", "label", "status", "source", table="final.csv")
        if one[3] == "human"
    ] == [
        (str(RED), "red", "ok", "human"),
        ("170,50,30,50", "blue", "ok", "human"),
        ("", "", "unknown", "human"),
    ]
    start_table(Path("photos"), Path("labels.csv"))
    assert len(read_rows("labels.csv")) == 6


@pytest.mark.parametrize(
    ("box", "names", "cause"),
    [
        ([300, 0, 10, 10], ["red"], "covers no part"),
        ([5, 5, 0, 10], ["red"], "covers no part"),
        (RED, ["red"], "that very box"),
        ([5, 5, 10, 10], [" "], "needs a name"),
        ([5, 5, 10], ["red"], "box"),
    ],
)
def test_a_box_that_means_nothing_is_refused(finds, box, names, cause):
    before = Path("labels.csv").read_bytes()
    assert cause in Page().ask("draw_box", number=0, box=box, names=names)["error"]
    assert Path("labels.csv").read_bytes() == before
    assert not Path("labels.corrections.csv").exists()


def test_a_box_is_drawn_on_the_upright_image(photos):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open("photos/0.png").save("photos/0.png", exif=exif)
    page = Page(table=start_table(Path("photos"), Path("labels.csv")))
    page.ask("draw_box", number=0, box=[10, 120, 40, 40], names=["blue"])
    assert middle(shown(page, 1)) == (0, 0, 255)


def test_an_image_has_a_no_box_row_only_while_it_has_no_box(finds):
    page, before = Page(), read_rows("labels.csv")
    page.ask("decide", labels={6: []})
    page.ask("draw_box", number=6, box=RED, names=["red"])
    page.ask("draw_box", number=0, box=[0, 0, 9, 9], names=["red"])
    drawn = read_rows("labels.csv")
    assert cells("item_kind", "site", "note")[2::5] == [("box", "s0", ""), ("box", "s3", "")]
    page.ask("remove_box", number=7)
    assert cells("item_kind", "region", "site")[7:] == [("no box", "", "s3")]
    assert cells("region", table="labels.corrections.csv") == [("0,0,9,9",)]
    page = Page()
    assert [card["labels"] for card in page.ask("undo")] == [["red"]]
    assert read_rows("labels.csv") == drawn
    page.ask("undo"), page.ask("undo")
    assert read_rows("labels.csv") == [one | {"calibrated": "true"} for one in before]
    assert cells("image", "status", table="labels.corrections.csv") == [("photos/3.png", "unknown")]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx", ".jsonl"])
def test_the_users_own_columns_stay_theirs(photos, suffix):
    pd.read_csv(start_table(Path("photos"), Path("plain.csv"))).assign(region="Europe").to_csv(
        "plain.csv", index=False
    )
    plain = LabelTable(Path("plain.csv"))
    plain.copy_to(path := Path(f"labels{suffix}"), plain.rows)
    page = Page(table=path)
    page.ask("draw_box", number=1, box=RED, names=["red"])
    table = LabelTable(path)
    assert {one.text("input_region") for one in table.rows} == {"Europe"}
    assert [table.part_of(one).region for one in table.rows] == [None, None, RED, None, None]
    page.ask("remove_box", number=2), page.ask("undo")
    assert LabelTable(path).rows == table.rows


def test_a_decision_on_a_box_never_becomes_one_on_its_whole_image(photos):
    before = start_table(Path("photos"), Path("labels.csv")).read_bytes()
    Page().ask("draw_box", number=0, box=RED, names=["red"])
    Path("labels.csv").write_bytes(before)
    assert Page().listed(show="reviewed") == []


def test_the_boxes_of_another_tools_table_and_of_the_examples_are_told_apart(photos):
    rows = [("image", "region", "label"), ("photos/0.png", RED, "a"), ("photos/0.png", BLUE, "a")]
    write_rows("labels.csv", rows)
    write_rows("examples.csv", [rows[0], *(("photos/1.png", *one[1:]) for one in rows[1:])])
    page = Page("examples.csv")
    assert [card["number"] for card in page.ask("decide", labels={1: ["b"], 3: ["b"]})] == [1, 3]
    cards = Page("examples.csv").ask("cards", numbers=[0, 1, 2, 3])
    assert [card["labels"] for card in cards] == [["a"], ["b"], ["a"], ["b"]]
    assert middle(shown(page, 3)) == (0, 0, 255)
    assert "never changed" in page.ask("draw_box", number=2, box=RED, names=["a"])["error"]


def test_an_audit_outlives_a_drawn_box_and_a_sorting_of_the_table(finds):
    page = Page()
    page.ask("open_audit", max_error=0.7, per_class=False, draw=3)

    def sample():
        audit = Audit(LabelTable(Path("labels.csv")))
        return [audit.table.id_of(audit.table_row(index)) for index in audit.drawn]

    before = sample()
    page.ask("draw_box", number=0, box=[0, 0, 9, 9], names=["red"])
    rows = read_rows("labels.csv")
    write_rows("labels.csv", [rows[0].keys(), *(one.values() for one in rows[::-1])])
    assert len(before) == 3
    assert sample() == before


def test_no_request_by_the_old_numbers_is_taken_after_a_box_is_drawn(finds):
    one = Tab()
    other = Tab(one)
    one.ask("draw_box", number=0, box=[0, 0, 9, 9], names=["red"])
    for tab in (one, other):
        assert "rows were changed" in tab.ask("decide", labels={2: ["blue"]})["error"]
    assert other.ask("renumbered", edition=0, numbers=[1, 2])["numbers"] == [1, 3]
    one.look(), other.look()
    other.ask("decide", labels={2: ["blue"]})
    assert "came after it, in another tab" in one.ask("undo")["error"]


def test_undo_reaches_past_a_drawn_box_to_a_change_of_the_whole_table(finds):
    page, before = Page(), Path("labels.csv").read_bytes()
    page.ask("rename_class", old="red", new="pink")
    page.ask("draw_box", number=0, box=[0, 0, 9, 9], names=["pink"])
    page.ask("undo")
    assert page.ask("undo") == []
    assert Path("labels.csv").read_bytes() == before


def test_relabel_keeps_to_the_given_boxes(finds, model):
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace(",find,", ",box,"))
    page = Page(model=model)
    page.ask("decide", labels={0: ["blue"], 1: ["red"]})
    page.ask("draw_box", number=0, box=[0, 70, 20, 20], names=["white"])
    before = cells("image", "region", "item_kind", "site", "note")
    assert page.work("relabel")["changed"] >= 4
    assert cells("image", "region", "item_kind", "site", "note") == before
    assert [name for (name,) in cells("label")[2:]] == ["white", "blue", "red", "blue", "red", ""]


def test_the_boxes_of_a_file_are_no_burst(finds, model):
    page = Page(model=model)
    page.work("bursts")
    assert {card["labels"][0] for card in page.ask("burst", number=0)["cards"]} == {"red"}


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(Path("a.mp4"), numbered(30))
    header = HEADER.replace("region", "time").split(",")
    write_rows(
        "labels.csv",
        [header, row("a.mp4", "fox", 0.9, 1.2, "clip"), row("a.mp4", "fox", 0.9, 2, "frame")],
    )


def test_a_clip_shows_its_deciding_frame_and_a_frame_itself(clip):
    page = Page()
    addresses = ("0", "0?large", "0?large&time=0.3", "1", "1?large")
    assert [number_in(shown(page, address)) for address in addresses] == [12, 12, 3, 20, 20]
    page.ask("draw_box", number=0, box=[0, 0, 128, 32], names=["fox"], time=0.6)
    assert cells("region", "time", "item_kind")[2] == ("0,0,128,32", "0.6", "box")
    assert number_in(shown(page, "2?large")) == 6


def test_the_arrows_step_through_a_clip(clip, browser):
    with reviewing(browser, "labels.csv") as page:
        press(page, " ")
        page.get_by_text("at 1.2 s, which decided the label").wait_for()
        press(page, "ArrowRight")
        page.get_by_text("Frame 6 of 10, at 1.5 s").wait_for()
        assert page.get_attribute("#shown img", "src").endswith("time=1.5")


def test_a_tiles_label_stays_within_the_tile(photos, browser):
    name = "a class whose name is far too long for a tile of this size"
    tiles = [row("photos/0.png", name, 0.5, Box(x, 0, 40, 40), "tile") for x in (0, 40, 80)]
    write_rows("labels.csv", [HEADER.split(","), *tiles])
    with reviewing(browser, "labels.csv") as page:
        press(page, " ")
        page.locator("#shown g.other").first.wait_for()
        frames = "all => all.map((one) => [one.getAttribute('x'), getComputedStyle(one).overflow])"
        assert page.locator("#shown g.other svg").evaluate_all(frames) == [
            ["40", "hidden"],
            ["80", "hidden"],
        ]


def on_screen(page, x, y):
    script = "(svg, [x, y]) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM()).toJSON()"
    page.wait_for_function("() => document.querySelector('#shown svg').viewBox.baseVal.width")
    point = page.locator("#shown svg").evaluate(script, [x, y])
    return point["x"], point["y"]


def drag(page, box):
    settle(page)
    page.mouse.move(*on_screen(page, *box.corners[2:]))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *box.corners[:2]), steps=2)
    page.mouse.up()


def test_boxes_are_rejected_drawn_changed_and_removed_on_the_page(finds, browser):
    def mine():
        rows = LabelTable(Path("labels.csv")).final_rows()
        return [(one.text("region"), one.text("label")) for one in rows if one.edited]

    with reviewing(browser, "labels.csv") as page:
        page.click("#card-1 .reject")
        settle(page)
        assert page.inner_text("#card-1 b") == "Rejected"
        press(page, "Control+z")
        glance(page)
        press(page, "ArrowLeft", " ")
        drag(page, Box(70, 10, 30, 20))
        page.keyboard.type("<b>")
        press(page, "Enter", "Enter")
        page.mouse.move(*on_screen(page, 100, 80))
        page.mouse.wheel(0, -200)
        page.wait_for_function("() => document.querySelector('#shown svg').viewBox.baseVal.x")
        drag(page, Box(90, 70, 15, 10))
        press(page, "1")
        assert mine() == [("70,10,30,20", "<b>"), ("90,70,15,10", "blue")]
        assert sorted(page.locator("#shown .other text").all_text_contents()) == [
            "<b>",
            "blue",
            "blue",
        ]
        page.mouse.click(*on_screen(page, 95, 75))
        press(page, "Delete")
        assert len(mine()) == 1
        press(page, "Control+z")
        page.mouse.click(*on_screen(page, 95, 75))
        press(page, "2")
        glance(page)
        press(page, "Escape")
        assert mine()[1] == ("90,70,15,10", "red")
        # The next card's row has another number by now.
        press(page, "ArrowRight", "-")
        assert read_rows("labels.corrections.csv")[-1]["image"] == "photos/1.png"
        for _ in range(4):
            press(page, "Control+z")
        assert mine() == []
        assert page.is_hidden("#problem")
        page.click("[data-tab=audit]")
        page.get_by_text("says nothing of things that were missed").wait_for()
