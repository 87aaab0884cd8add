"""An audit leaves flagged and unfamiliar rows to a person, and bounds the error of the others."""

import json
from pathlib import Path

import numpy as np
import pytest

from manyshot.labels.audit import Audit
from manyshot.labels.checked_sample import likely_miss_bound
from manyshot.labels.table import LabelTable
from tests.review.browser import press, reviewing
from tests.review.test_keeping_up import audit
from tests.review.test_server import Page
from tests.support import read_rows, write_rows

CERTIFY = ("certify", "labels.csv")
CELLS = {"flagged": ("false", "true"), "unfamiliar": ("", "2")}


def mark(numbers, column="flagged"):
    rows = [
        row | {"predicted": row["label"], column: CELLS[column][n in numbers], "content_hash": ""}
        for n, row in enumerate(read_rows("labels.csv"))
    ]
    write_rows("labels.csv", [rows[0], *(row.values() for row in rows)])


def numbers_in(table):
    return {int(Path(row["image"]).stem) for row in read_rows(table)}


@pytest.fixture
def pets(predicted):
    return predicted(tests=300, wrong=0, shots=0, edge=8)


@pytest.mark.parametrize("column", CELLS)
def test_a_marked_row_stays_to_be_reviewed_until_a_person_has_seen_it(pets, cli, column):
    mark(marked := range(240, 300), column)  # The surest of all.
    found = audit(cli, pets, 60, max_error=0.1)
    unseen = {*marked} - numbers_in("labels.checks.csv")
    assert found["certified"] == 240
    assert found["must_be_seen"] == found["for_review"] == len(unseen) > 40
    page = Page()
    assert {*page.listed(), *page.listed(offset=48)} == unseen
    page.ask("decide", labels={(seen := unseen.pop()): [pets.expected[seen]]})
    exported = cli("export", "labels.csv", "-o", "trusted.csv", "--trusted")
    assert (f"leaves out {len(unseen)} flagged rows" in exported.err) == (column == "flagged")
    assert numbers_in("trusted.csv") == {*range(300)} - unseen


def test_right_flagged_rows_cannot_make_up_for_wrong_ones_in_the_certified_set(predicted):
    """Of all the labels 5% are wrong, but of those without a flag 12.5%."""
    predicted(tests=300, wrong=0, shots=0, edge=8)
    mark(range(120, 300))
    drawn = Audit(LabelTable(Path("labels.csv")))
    drawn.begin(150, 0.1, per_class=False, seed=0)
    wrong, random = np.isin(np.arange(300), range(7, 120, 8)), np.random.default_rng(0)
    results = [
        drawn.certified_in_round(1, random.permutation(300) < 150, wrong) for _ in range(200)
    ]
    assert np.mean([rows.any() and wrong[rows].mean() > 0.1 for rows in results]) <= 0.05


@pytest.mark.parametrize("before", [(), range(10)])
def test_other_flags_void_the_certificate(pets, cli, before):
    mark(before)
    assert audit(cli, pets, 60)["certified"] > 0
    mark(range(20))
    assert "voids the certificate" in cli(*CERTIFY).err


def test_an_audit_of_format_1_keeps_its_sample_and_certifies_no_flagged_row(pets, cli):
    assert audit(cli, pets, 60)["certified"] == 300
    terms = Path("labels.audit.json")
    terms.write_text(json.dumps(json.loads(terms.read_text()) | {"version": 1}))
    mark(range(250, 300))  # Format 1 took no account of flags.
    found = cli(*CERTIFY, "--json").json
    assert (found["checked"], found["certified"]) == (60, 250)


def test_the_planned_bound_on_misses_falls_steadily_as_the_sample_grows():
    flagged = np.arange(2000) < 300
    bounds = [likely_miss_bound(flagged, 8, 192, size) for size in range(100, 900, 50)]
    assert bounds == sorted(bounds, reverse=True)
    assert likely_miss_bound(flagged, 8, 192, 2000) == pytest.approx(8 / 200)


def test_flags_on_most_rows_are_said_to_be_of_no_use(pets, cli):
    mark(range(150))
    assert "of no use" not in cli(*CERTIFY, "--max-error", 0.2).out
    mark(range(240))
    said = "The flags cover 80% of the rows, so they are of no use"
    assert said in cli(*CERTIFY, "--max-error", 0.2).out
    assert said in Page().ask("overview")["useless_flags"]
    audit(cli, pets, 100)
    assert said in cli(*CERTIFY).out


def test_with_every_row_flagged_no_sample_is_suggested_or_drawn(pets, cli):
    mark(range(300))
    assert cli(*CERTIFY, "--max-error", 0.2, "--json").json["suggested_draw"] is None
    assert "Every row is flagged" in cli(*CERTIFY, "--max-error", 0.2, "--draw", 300).err


def test_once_every_row_is_reviewed_the_bound_on_misses_is_their_share(pets, cli):
    audit(cli, pets, 30)
    cats = [number for number, name in enumerate(pets.expected) if name == "cat"]
    missed = sorted({*cats} - numbers_in("labels.checks.csv"))[:25]
    labels = {n: ["dog" if n in missed else name] for n, name in enumerate(pets.expected)}
    Page().ask("decide", labels=labels)
    catch = cli(*CERTIFY, "--catch", "dog", "--json").json["catch"]
    assert catch["miss_bound"] == pytest.approx(25 / 125)


def test_label_says_when_its_flags_are_of_no_use(collection, model, cli):
    collection(shots=20, tests=30)
    label = ("label", "images", "-e", "examples", "--model", model, "--catch")
    assert "of no use" not in cli(*label, "fox").out
    assert "The flags cover 67% of the rows, so they are of no use" in cli(*label, "fox,dog").out


def test_the_planner_expects_no_more_misses_than_label_promised(collection, model, cli):
    collection(shots=20, tests=30)
    cli("label", "images", "-e", "examples", "--model", model, "--catch", "fox")
    record = Path("labels.collection.json")
    modest = {"likely_missed": 4, "likely_caught": 6}
    record.write_text(json.dumps(json.loads(record.read_text()) | modest))
    assert "The flags are expected to miss 5%." in cli(*CERTIFY, "--max-error", 0.3).out


def test_the_page_counts_the_flags_and_bounds_the_misses_as_the_terminal_does(
    collection, model, browser, cli
):
    pets = collection(shots=20, tests=60)
    cli("label", "images", "-e", "examples", "--model", model, "--catch", "fox")
    flagged = [row["flagged"] for row in read_rows("labels.csv")].count("true")
    with reviewing(browser, "labels.csv") as page:
        press(page, "Enter")
        assert f"still to review: {flagged - 1} of {flagged}." in page.inner_text("#flags:visible")
        cli(*CERTIFY, "--max-error", 0.3, "--draw", 30)
        page.click("[data-tab=audit]")
        page.locator("#checking").wait_for()
        assert page.is_hidden("#flags")
        audit(cli, pets, 30)
        page.click("[data-tab=audit]")
        said = page.inner_text("#catch:visible")
        assert "of such images are missed" in said
        assert said in cli(*CERTIFY).out
        limits = page.locator("#misses td:last-child").all_inner_texts()
    lines = cli(*CERTIFY).out.partition("Share, at most\n")[2].splitlines()[:3]
    assert sorted(limits) == sorted(line.split()[-1] for line in lines)
