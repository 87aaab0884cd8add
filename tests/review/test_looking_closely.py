"""Boxes, heat maps and oddness: on the page, in a report and from Python."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import manyshot
from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.parts import Box
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.oddness_map import OddnessMap
from manyshot.encoders.onnx_tower import OnnxTower
from manyshot.encoders.presets import PRESETS
from manyshot.report.spots import marked_picture
from manyshot.trust.collection_record import read_record
from tests.review.browser import press, reviewing, settle
from tests.review.conftest import HEADER
from tests.review.test_server import Page
from tests.support import read_rows, write_rows

FLAWED = [0, 1, 2, 3]


def draw(folder, count, flawed=()):
    Path(folder).mkdir(parents=True)
    for number in range(count):
        generator = np.random.default_rng([number, *folder.encode()])
        pixels = generator.integers(90, 130, (64, 96, 3), np.uint8)
        if number in flawed:
            pixels[8:30, 60:90] = 255, 0, 0
        Image.fromarray(pixels).save(f"{folder}/{number:02}.png")


@pytest.fixture
def looks(tiny_models, tmp_path, monkeypatch):
    """The images that are looked at closely, once labels.csv is made from good examples alone."""
    monkeypatch.setitem(PRESETS, "local", [EncoderSpec(str(tiny_models / "dinov2"), 56, True)])
    monkeypatch.chdir(tmp_path)
    draw("examples/good", 12)
    draw("images", 12, FLAWED)
    seen, encode = [], OnnxTower.encode_patches

    def counting(tower, images):
        seen.extend(images)
        return encode(tower, images)

    monkeypatch.setattr(OnnxTower, "encode_patches", counting)
    manyshot.label("images", "examples", output="labels.csv", where=True, false_alarms=0.05)
    assert len(seen) == 24
    seen.clear()
    return seen


def pixels_of(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), int)


def outline_in(data):
    """Its left, top, right and bottom, if there is one."""
    rows, columns = np.nonzero(np.abs(pixels_of(data) - (0, 190, 255)).sum(axis=2) < 150)
    return [columns.min(), rows.min(), columns.max(), rows.max()] if len(rows) else None


def closeness():
    return read_record(Path("labels.csv")).closeness


def test_relabel_keeps_what_was_asked_for_and_looks_at_nothing_again(looks):
    page, before, rows = Page("examples"), closeness(), read_rows("labels.csv")
    oddness = [float(rows[number]["oddness"]) for number in page.listed(order="oddest")]
    assert oddness == sorted(oddness, reverse=True)
    assert {rows[number]["status"] for number in FLAWED} == {"unknown"}
    page.ask("decide", labels={0: [], 1: ["scratch"], 2: ["scratch"], 5: ["good"], 6: ["good"]})
    for _ in range(2):
        assert page.work("relabel")["examples"] == 16
    assert page.work("examples")["examples"] == 16
    while "waiting" in (why := page.ask("why", number=3)):
        pass
    assert {one["name"] for one in why["classes"]} == {"good", "scratch"}
    after, renewed = closeness(), read_rows("labels.csv")
    assert (after.maps, after.bank, after.false_alarms) == (before.maps, before.bank, 0.05)
    assert after.threshold != before.threshold
    assert renewed[3]["label"] == "scratch"
    assert renewed[3]["oddness"] not in ("", rows[3]["oddness"])
    assert [row["where"] for row in renewed] == [row["where"] for row in rows]
    assert not looks


@pytest.mark.usefixtures("looks")
def test_a_member_that_turns_out_to_be_flawed_leaves_the_bank():
    page, before = Page("examples"), closeness()
    page.ask("decide", labels={12: ["scratch"]})
    page.work("relabel")
    assert {*before.bank.members} - {*closeness().bank.members} == {
        Item(Path("examples/good/00.png")).key
    }


def test_the_bank_outlasts_a_new_name_and_a_label_that_came_before_it(looks):
    page = Page("examples")
    page.ask("decide", labels={0: ["good"], 5: ["good"]})
    manyshot.label("images", ["examples", "labels.csv"], output="labels.csv", overwrite=True)
    page, before = Page("examples"), closeness()
    assert Item(Path("images/00.png")).key in before.bank.members
    looks.clear()
    page.ask("rename_class", old="good", new="sound")
    assert "error" not in page.work("relabel")
    assert (closeness().bank, closeness().ordinary) == (before.bank, ("sound",))
    assert not looks


@pytest.mark.usefixtures("looks")
def test_a_class_made_beside_a_lone_one_takes_no_large_encoder(monkeypatch):
    large = EncoderSpec("absent", 56, True)
    monkeypatch.setitem(PRESETS, "local", [large, *PRESETS["local"]])
    manyshot.label("images", "examples", output="labels.csv")
    page = Page("examples")
    page.ask("decide", labels={1: ["scratch"], 2: ["scratch"]})
    for work in ("relabel", "relabel", "examples"):
        assert page.work(work).get("examples") == 14
    assert page.work("first_set")["numbers"]
    assert read_rows("labels.csv")[3]["label"] == "scratch"


@pytest.mark.usefixtures("looks")
def test_the_audit_tab_bounds_the_images_of_no_class_under_the_classs_new_name(browser, cli):
    Page().ask("rename_class", old="good", new="sound")
    with reviewing(browser, "labels.csv") as page:
        page.click("[data-tab=audit]")
        assert "or unknown images (4)" in page.inner_text("#not-certifiable:visible")
        page.fill("#max-error", "30")
        page.fill("#draw", "12")
        page.click("text=Draw the sample")
        page.click("#confirm .primary")
        for checked in range(12):
            page.locator(f"#audit-count:text-is('Image {checked + 1} of 12')").wait_for()
            settle(page)
            number = int(re.search(r"image/(\d+)", page.get_attribute("#specimen", "src"))[1])
            press(page, "-" if number in (*FLAWED, 11) else "1")
        said = page.inner_text("#no-class:visible")
        assert page.is_hidden("#caveat")
    assert said.startswith("Of the 8 rows that the model labelled sound, at most 1 (13%)")
    assert said in cli("certify", "labels.csv").out
    counted = cli("count", "labels.csv", "--json").json
    assert (counted["counts"]["sound"]["estimate"], counted["no_class"]["estimate"]) == (7, 5)


@pytest.mark.usefixtures("looks")
def test_the_map_needs_the_store_and_the_box_needs_the_same_file():
    page, elsewhere = Page(), Page(store="empty")
    boxed = page.get("image/0?large&where").content
    assert outline_in(boxed)
    assert not outline_in(page.get("image/0?large").content)
    assert page.get("image/0?large&where&heat").content != boxed
    assert elsewhere.get("image/0?large&where&heat").content == boxed
    Image.new("RGB", (9, 9)).save("images/00.png")
    assert page.get("image/0?where&heat").content == page.get("image/0").content


@pytest.mark.parametrize(
    ("columns", "cell", "box"),
    [
        (("where", "content_hash"), "1,2,3,4", [1, 2, 3, 4]),
        (("where", "content_hash"), "by the door", None),
        (("where", "content_hash"), "1,2,0,4", None),
        (("content_hash", "where"), "1,2,3,4", None),
    ],
)
def test_only_a_runs_own_box_is_drawn(predicted, columns, cell, box):
    predicted()
    more = [cell if name == "where" else "" for name in columns]
    row = ("images/0.png", "cat", 0.5, "false", "ok", "local", "cat", *more)
    write_rows("labels.csv", [(*HEADER, "predicted", *columns), row])
    assert Page().ask("cards", numbers=[0])[0]["where"] == box


@pytest.mark.parametrize("scale", [1, 30])
def test_marks_lie_on_the_upright_image_at_any_size(tmp_path, scale):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (100 * scale, 50 * scale), "grey").save(path := tmp_path / "a.jpg", exif=exif)
    distances = np.full((10, 5), 0.1, np.float32)
    distances[7, 1], distances[2, 3] = 0.5, 0.18
    box, heat = Box(*scale * np.array([10, 70, 10, 10])), OddnessMap(distances, (50, 100))
    data = marked_picture(Item(path), 400, box, heat).data
    assert outline_in(data) == pytest.approx([37, 277, 82, 322], abs=2)
    warmth = (pixels := pixels_of(data))[..., 0] - pixels[..., 2]
    assert warmth.shape == (400, 200)
    assert warmth[300, 60] > 100 > 15 > warmth[100, 140]


@pytest.mark.parametrize(
    ("peak", "is_odd", "is_red"),
    [(0.18, None, False), (0.4, None, True), (0.18, True, True), (0.4, False, False)],
)
def test_a_map_reaches_red_only_with_cause(peak, is_odd, is_red):
    distances = np.full((5, 5), 0.1, np.float32)
    distances[2, 2] = peak
    item, heat = Item(Image.new("RGB", (50, 50), "grey")), OddnessMap(distances, (50, 50))
    red, green, _ = pixels_of(marked_picture(item, 400, None, heat, is_odd=is_odd).data)[200, 200]
    assert red - green > 100 if is_red else 0 < red - green < 35


@pytest.mark.usefixtures("looks")
def test_the_page_starts_with_the_oddest_and_a_key_hides_the_marks(browser):
    oddest = max(read_rows("labels.csv"), key=lambda row: float(row["oddness"]))
    with reviewing(browser, "labels.csv") as page:
        card = page.locator(".card").first
        assert card.get_attribute("title") == oddest["image"]
        assert f"oddness {float(oddest['oddness']):.1f}" in card.inner_text()
        assert card.locator("img").get_attribute("src").endswith(f"?where={oddest['where']}")
        press(page, " ")
        assert page.get_attribute("#shown img", "src").endswith("&heat")
        press(page, "/")
        assert page.get_attribute("#shown img", "src").endswith("?large")
        press(page, " ", "Enter")
    assert [(r["image"], r["status"]) for r in read_rows("labels.corrections.csv")] == [
        (oddest["image"], "unknown")
    ]


@pytest.mark.usefixtures("looks")
def test_a_report_draws_the_box_on_its_mistakes():
    write_rows("truth.csv", [("image", "label"), ("images/00.png", "good")])
    summary = manyshot.evaluate("truth.csv", "examples", output="out", where=True).summary
    (data,) = re.findall(r'jpeg;base64,([^"]+)', Path(summary["report"]).read_text("utf-8"))
    assert outline_in(base64.b64decode(data))


def assert_maps_peak_in_their_boxes(result):
    for row, where in enumerate(result.table["where"]):
        heat, (x, y, width, height) = result.heat_map(row), map(int, where.split(","))
        assert (heat.shape, heat.dtype) == ((64, 96), np.float32)
        assert heat[y : y + height, x : x + width].max() == pytest.approx(heat.max(), rel=0.05)


@pytest.mark.usefixtures("looks")
def test_python_gets_each_rows_map():
    Path("images/99.png").write_text("words")
    result = manyshot.label("images", "examples", output="labels.csv")
    assert result.table.oddness.dtype == float
    assert result.heat_map(0)[8:30, 60:90].mean() > 2 * np.median(result.heat_map(0))
    for row, cause in ((-1, "unreadable"), (13, "from 0 to 12"), ("00.png", "position")):
        with pytest.raises(InputError, match=cause):
            result.heat_map(row)
    in_memory = [Image.open("images/00.png")]
    assert_maps_peak_in_their_boxes(manyshot.fit("examples").label(in_memory, where=True))
    assert_maps_peak_in_their_boxes(manyshot.evaluate(examples="examples", where=True))


def test_a_run_without_maps_says_how_to_get_them(pets, model):
    with pytest.raises(InputError, match="pass where=True"):
        manyshot.label("images", "examples", model=model).heat_map(0)
