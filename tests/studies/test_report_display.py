"""How reports look: users' words in any script and of any length, on a phone too."""

import base64
import re
import warnings
from pathlib import Path
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.text import Text

from tests.review.conftest import HEADER, browser  # noqa: F401
from tests.studies.pages import EVAL, SHOTS, misread
from tests.support import PRICE, read_rows, write_rows

LONG = "leaf of the common tomato plant with {} blight, photographed outdoors in daylight"
NAMES = (
    "猫", "ねこのしゃしんをあつめたもの", "बिल्ली", LONG.format("early"), LONG.format("late"),
    "<b>$a_$", "x" * 120,
)  # fmt: skip
MODELS = [f"compatible:模型-of-one-and-the-same-family-{size}-instruct-quantised" for size in "ab"]

SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll("main *")]
    .filter((e) => [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim()))
    .map((e) => parseFloat(getComputedStyle(e).fontSize)))"""
CLIPPED = """[...document.querySelectorAll("text")].filter((text) => {
    const a = text.getBoundingClientRect(), b = document.documentElement.getBoundingClientRect();
    return a.left < b.left || a.top < b.top || a.right > b.right || a.bottom > b.bottom;
}).map((text) => text.textContent)"""


@pytest.fixture
def phone(browser):  # noqa: F811
    page = browser.new_page(viewport={"width": 375, "height": 700})

    def show(name="report.html"):
        page.goto(Path("out", name).resolve().as_uri())
        return page

    yield show
    page.close()


def evaluated(collection, cli):
    pets = collection(classes=NAMES, shots=1, tests=len(NAMES))
    misread(pets, 3)
    with pets.served():
        assert cli(*EVAL, *pets.flags).code == 0
    return {"recall": NAMES, "confusion": NAMES}


def counted(collection, cli):
    rows = [(f"{n}.png", name, 0.9, "false", "ok", "local", name) for n, name in enumerate(NAMES)]
    write_rows("labels.csv", [(*HEADER, "y" * 60), *rows])
    assert cli("count", "labels.csv", "--by", "y" * 60, "-o", "out").code == 0
    return {"counts": NAMES, "class-1": NAMES}


def studied(*command, plots):
    def make(collection, cli):
        pets = collection(shots=1, tests=3)
        with pets.served() as server:
            models = [f"--model={model}" for model in MODELS]
            assert cli(*command, *models, "--base-url", server.url).code == 0
        return dict.fromkeys(plots, MODELS)

    return make


COST = ("study", "cost", "truth.csv", "-o", "out", "--price", PRICE, "--batch-size=1")
REPORTS = {
    "eval": evaluated,
    "count": counted,
    "shots": studied(*SHOTS, "--no-local", plots=["shots", "cost"]),
    "cost": studied(*COST, plots=["latency", "tokens"]),
}


def assert_reads_on_a_phone(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate(SMALLEST_TEXT) >= 12
    for image in page.locator("img[src^='data:image/svg']").all():
        svg = base64.b64decode(image.get_attribute("src").partition(",")[2]).decode()
        sizes = re.findall(r"font(?:-size)?: ([\d.]+)px", svg)
        scale = image.bounding_box()["width"] / float(re.search(r'viewBox="0 0 (\S+)', svg)[1])
        assert sizes, "The text is drawn as shapes."
        assert min(map(float, sizes)) * scale >= 12


@pytest.mark.parametrize("report", REPORTS)
def test_the_browser_draws_every_name_in_full(collection, cli, phone, report):
    plots = REPORTS[report](collection, cli)
    page = phone()
    drawn = page.locator(".bars, .matrix, .chart").all_inner_texts()
    for names in plots.values():
        assert sum(all(name in text for name in names) for text in drawn) >= len(plots)
    assert_reads_on_a_phone(page)
    for plot in plots:
        assert phone(f"{plot}.svg").evaluate(CLIPPED) == []


def test_a_matrix_of_37_classes_is_legible_on_a_phone(collection, cli, phone):
    classes = [f"breed number {number}" for number in range(37)]
    pets = collection(classes=classes, shots=1, tests=37)
    with pets.served():
        assert cli(*EVAL, *pets.flags).code == 0
    page = phone()
    assert_reads_on_a_phone(page)
    matrix = page.locator(".matrix")
    assert matrix.locator("[scope=col]").all_inner_texts() == classes
    matrix.locator("td").last.scroll_into_view_if_needed()
    assert matrix.locator("td").last.bounding_box()["x"] < 375
    assert matrix.locator("[scope=row]").last.bounding_box()["x"] >= 0  # The names stay in view.
    assert page.evaluate("scrollX") == 0


@pytest.mark.parametrize("report", REPORTS)
def test_plot_files_have_whole_names_and_no_boxes(collection, cli, monkeypatch, report):
    in_pngs, savefig = [], Figure.savefig

    def watched(figure, file, **settings):
        savefig(figure, file, **settings)
        if settings["format"] == "png":
            in_pngs.extend(text.get_text() for text in figure.findobj(Text))

    monkeypatch.setattr(Figure, "savefig", watched)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=UserWarning)
        plots = REPORTS[report](collection, cli)
    glyphs = get_font(findfont(FontProperties())).get_charmap()
    assert {letter for text in in_pngs for letter in text if ord(letter) not in glyphs} == set()
    key = read_rows("out/plot_labels.csv")
    for plot, names in plots.items():
        texts = [t.text for t in ElementTree.parse(f"out/{plot}.svg").iterfind(".//{*}text")]
        numbered = {row["name"]: row["shown_as"] for row in key if row["plot"] == f"{plot}.png"}
        assert len({*numbered.values()}) == len(numbered)
        for name in names:
            label = next(text for text in texts if name in text)
            assert numbered.get(label, label) in in_pngs
        assert LONG.format("early") not in numbered
