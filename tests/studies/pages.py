"""Reading a report's page without a browser, and making reports that have mistakes in them."""

import html
import re
from pathlib import Path

from tests.support import PRICE

EVAL = ("eval", "truth.csv", "-e", "examples", "-o", "out")
SHOTS = ("study", "shots", "truth.csv", "-e", "examples", "-o", "out", "--price", PRICE)


def misread(pets, count):
    """The served model gives the first test images the class before their own."""
    for key, name in zip(pets.keys[:count], pets.expected, strict=False):
        pets.labels[key] = pets.classes[pets.classes.index(name) - 1]


def section(title, folder="out"):
    """The HTML from this heading to the next."""
    page = Path(folder, "report.html").read_text("utf-8")
    return page.split(f"<h2>{title}</h2>")[1].split("<h2>")[0]


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def lead(folder="out"):
    page = Path(folder, "report.html").read_text("utf-8")
    return words(re.search(r'<p class="lead">(.*?)</p>', page)[1])


def table(title, folder="out"):
    """The rows of the table under this heading, as the page spells them."""
    rows = re.findall(r"<tr>(.*?)</tr>", section(title, folder), re.DOTALL)
    headings, *body = ([words(c) for c in re.findall(r"<t[hd].*?</t[hd]>", row)] for row in rows)
    return [dict(zip(headings, row, strict=True)) for row in body]
