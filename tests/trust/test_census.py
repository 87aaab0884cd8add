"""`count` on made-up tables, whose model errs in a known way: parts, sums, and new classes."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from scipy.stats import hypergeom

from manyshot.core.items import Item
from manyshot.core.options import TrustOptions
from manyshot.core.task import Prediction, Status, Task
from manyshot.jobs.count import count_job
from manyshot.labelers.interface import Observations
from manyshot.labels.row import Answer
from manyshot.stats.scores import HeldOutScores
from manyshot.trust.assessment import assess
from manyshot.trust.collection_record import write_record
from manyshot.trust.counting import CheckedCensus
from manyshot.trust.tally import NOBODY, Tally, in_whole_numbers
from tests.support import read_rows, write_rows

CLASSES = ("cat", "dog", "fox", "owl")
HEADER = ("image", *Answer._fields, "predicted", "flagged", "unfamiliar", "content_hash", "site")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Run:
    """Writes a table and its record. A class's own signal stands `gap` above the others'."""

    def __init__(self, seed=0, gap=2.5, held_out=25, catch=None):
        self.random, self.gap = np.random.default_rng(seed), gap
        self.held_out, self.catch = held_out, catch

    def scores(self, looks_like, clearness=1.0):
        signals = np.eye(4)[looks_like] * self.gap * np.reshape(clearness, (-1, 1))
        return softmax(self.gap * self.random.normal(signals), axis=1)

    def label(self, by_site, clearness=None, lynxes=0, grouped=0.8):
        """A lynx is of no class and looks like a cat. Some of them are in an unfamiliar group."""
        sites = np.repeat(np.arange(len(by_site)), np.sum(by_site, axis=1))
        truth = np.concatenate([np.repeat(np.arange(4), counts) for counts in by_site])
        scores = self.scores(truth, 1.0 if clearness is None else clearness[sites, truth])
        known = np.repeat(np.arange(4), self.held_out)
        own, one_hot = self.scores(known), np.eye(4, dtype=bool)
        checks = HeldOutScores(one_hot[known], one_hot[own.argmax(1)], own, np.arange(len(own)))
        scores = np.vstack([scores, self.scores(np.zeros(lynxes, int), np.ones(lynxes))])
        rows = [answer([CLASSES[row.argmax()]], row.max(), row) for row in scores]
        self.truth = [*(CLASSES[number] for number in truth), *["lynx"] * lynxes]
        self.sites = [*map(str, sites), *["0"] * lynxes]
        groups = [None] * len(truth) + [1 if n < grouped * lynxes else None for n in range(lynxes)]
        return self.write(Task(CLASSES), rows, checks, groups)

    def write(self, task, rows, checks, groups):
        items = [Item(Path(f"{number}.png")) for number in range(len(rows))]
        record = assess(
            task, items, rows, TrustOptions(catch=self.catch), Observations(checks)
        ).record
        self.rows = [replace(row, unfamiliar=n) for row, n in zip(rows, groups, strict=True)]
        cells = []
        for n, row in enumerate(self.rows):
            said, marks = Answer.of_model(row, "local"), (bool(row.flagged), row.unfamiliar)
            cells.append((f"{n}.png", *said, said.label, *marks, "", self.sites[n]))
        write_rows("labels.csv", [HEADER, *cells])
        write_record(Path("labels.csv"), record)
        return self

    def review(self, is_reviewed):
        rows = [(f"{n}.png", self.truth[n]) for n, r in enumerate(self.rows) if is_reviewed(n, r)]
        write_rows("labels.corrections.csv", [("image", "label"), *rows])

    def audit(self, cli, checks, *flags):
        assert cli("certify", "labels.csv", "--max-error=0.3", "--draw", checks, *flags).code == 0
        drawn = [row["image"] for row in read_rows("labels.checks.csv")]
        rows = [(image, self.truth[int(Path(image).stem)]) for image in drawn]
        write_rows("labels.checks.csv", [("image", "label"), *rows])

    def by_site(self):
        """Each count, with the truth beside it."""
        true = Counter(zip(self.sites, self.truth, strict=True))
        found = count("site")["by"].items()
        return [one | {"true": true[site, c]} for site, some in found for c, one in some.items()]


def answer(labels, confidence, scores):
    scores = dict(zip(CLASSES, scores.tolist(), strict=True))
    return Prediction(Status.OK, tuple(labels), float(confidence), True, scores=scores)


def count(by=None):
    return count_job(Path("labels.csv"), by, None, overwrite=False)


def error(counts, key):
    return sum(abs(one[key] - one["true"]) for one in counts)


def held(counts):
    return np.mean([one["low"] <= one["true"] <= one["high"] for one in counts])


def width(counts):
    return np.mean([one["high"] - one["low"] for one in counts])


def test_sites_where_classes_look_different_are_counted_no_worse_than_by_their_labels():
    counts = []
    for seed in range(8):
        run = Run(seed)
        by_site = run.random.multinomial(80, run.random.dirichlet(np.ones(4), 5))
        counts += run.label(by_site, run.random.uniform(0.8, 1.4, (5, 4))).by_site()
    assert error(counts, "estimate") < error(counts, "labelled")
    assert held(counts) > 0.95
    assert width(counts) < 14


def test_a_class_that_was_never_held_out_may_be_any_number():
    """The model has only its name, and takes every owl for a cat."""
    run, known = Run(), np.repeat(np.arange(3), 25)
    own, one_hot = run.scores(known), np.eye(4, dtype=bool)
    checks = HeldOutScores(one_hot[known], one_hot[own.argmax(1)], own, np.arange(len(own)))
    scores = run.scores(np.repeat([0, 1, 2, 0], 60))
    run.sites = ["0"] * 240
    rows = [answer([CLASSES[row.argmax()]], row.max(), row) for row in scores]
    run.write(Task(CLASSES), rows, checks, [None] * 240)
    counts = count()["counts"]
    assert counts["owl"]["high"] == 240
    assert counts["dog"]["high"] < 90


def test_rows_with_no_label_are_not_put_down_to_a_person():
    run = Run()
    run.sites = ["0"]
    run.write(Task(CLASSES), [Prediction(Status.UNREADABLE)], None, [None])
    assert count()["not_corrected_because"] == "no row has a label"


def test_small_sites_borrow_the_mix_of_the_whole():
    run = Run(gap=2)
    counts = run.label(run.random.multinomial(4, [0.94, 0.02, 0.02, 0.02], 200)).by_site()
    assert error(counts, "estimate") < error(counts, "labelled") / 2
    assert held(counts) > 0.95


@pytest.mark.parametrize("method", ["labels", "confusions", "checks", "checks of each class"])
def test_estimates_add_up_both_ways_and_keep_what_people_said(cli, method):
    run = Run().label([[90, 9, 3, 0], [5, 40, 20, 1], [0, 0, 1, 0], [7, 7, 7, 7]], lynxes=30)
    run.truth[3] = "(no class)"
    run.review(lambda number, row: number < 10 or row.confidence < 0.6)
    if method == "labels":
        Path("labels.collection.json").unlink()
    elif method != "confusions":
        run.audit(cli, 140, *(["--per-class"] if "each" in method else []))
    summary = count("site")
    assert summary["method"] == method.split()[0]
    assert summary["counts"] == count()["counts"]
    for site, counts in summary["by"].items():
        assert sum(one["estimate"] for one in counts.values()) == run.sites.count(site)
    for name, one in summary["counts"].items():
        assert one["estimate"] == sum(counts[name]["estimate"] for counts in summary["by"].values())
        assert one["low"] <= one["estimate"] <= one["high"]
    assert summary["counts"]["(no class)"]["low"] == 1
    assert held(run.by_site()) > 0.9


def test_with_six_rows_unseen_only_those_are_in_doubt(cli):
    run = Run().label([[440, 20, 20, 20]])
    run.audit(cli, 60)
    checked = {row["image"] for row in read_rows("labels.checks.csv")}
    unseen = [number for number in range(500) if f"{number}.png" not in checked][:6]
    run.review(lambda number, _: number not in unseen)
    counts = count()["counts"]
    assert {name: one["estimate"] for name, one in counts.items()} == Counter(run.truth)
    assert counts["cat"]["low"] == 434
    assert max(one["high"] - one["low"] for one in counts.values()) <= 6


def test_any_table_is_rounded_to_its_sums():
    random = np.random.default_rng(0)
    for _ in range(50):
        sizes = random.integers(0, 9, random.integers(1, 30)).astype(float)
        table = sizes[:, None] * random.dirichlet([0.2] * 5, len(sizes))
        totals = random.multinomial(sizes.sum(), [0.2] * 5).astype(float)
        whole = in_whole_numbers(table, sizes, totals)
        assert (whole.sum(axis=1) == sizes).all()
        assert (whole.sum(axis=0) == totals).all()
        assert whole.min() >= 0


def test_the_classes_to_catch_get_one_total(cli):
    run = Run(gap=3, catch=["dog", "fox", "owl"]).label([[450, 20, 15, 15]])
    run.review(lambda _, row: row.flagged)
    found = sum(bool(row.flagged) for row in run.rows[450:])
    catch = count()["catch"]
    assert catch["found"] == catch["low"] == found
    assert 50 <= catch["high"] <= found + 12
    words = f"Of dog, fox, owl: {found} found, and up to {catch['high'] - found} more."
    assert words in " ".join(cli("count", "labels.csv", "-o", "out").out.split())
    assert words in Path("out/report.html").read_text()


def test_an_audit_bounds_the_catch_by_the_unflagged_rows_alone(cli):
    run = Run(gap=4, catch=["dog"]).label([[450, 50, 0, 0]])
    run.review(lambda _, row: row.flagged)
    run.audit(cli, 150)
    catch = count()["catch"]
    checks = [row["image"] for row in read_rows("labels.checks.csv")]
    checked = [number for number in range(500) if f"{number}.png" in checks]
    unflagged = [number for number, row in enumerate(run.rows) if not row.flagged]
    sample = [run.truth[number] for number in checked if number in unflagged]
    seen = sample.count("dog")
    chances = hypergeom.cdf(seen, len(unflagged), np.arange(50), len(sample))
    assert catch["low"] == catch["found"] >= 46
    assert catch["high"] - catch["found"] == np.flatnonzero(chances > 0.025).max() - seen


@pytest.mark.parametrize("grouped", [0.7, 0.95])
def test_an_unfamiliar_group_gets_its_own_line_and_widens_the_class_that_it_looks_like(
    cli, grouped
):
    Run(gap=3).label([[30, 80, 80, 80]], lynxes=120, grouped=grouped)
    counts, size = count()["counts"], round(120 * grouped)
    line, cat = counts["(unfamiliar)"], counts["cat"]
    assert (line["estimate"], line["low"]) == (size, 0)
    assert 120 <= line["high"] < 200
    assert cat["estimate"] == pytest.approx(150 - size, abs=10)
    assert cat["low"] <= 30 < 150 <= cat["high"]
    assert 55 < counts["dog"]["low"] <= 80 <= counts["dog"]["high"] < 110
    assert f"{size} images that resemble each other" in cli("count", "labels.csv").out


def test_a_group_of_unknown_rows_is_not_counted_but_may_lack_some_of_its_class():
    Run(gap=3).label([[30, 80, 80, 80]], lynxes=120)
    unknown = {"label": "", "predicted": "", "status": "unknown"}
    rows = [row | unknown if row["unfamiliar"] else row for row in read_rows("labels.csv")]
    write_rows("labels.csv", [HEADER, *(row.values() for row in rows)])
    summary = count("site")
    assert summary["uncounted"] == {"unknown": 96}
    assert [*summary["counts"]] == [*CLASSES]
    assert summary["counts"]["cat"]["low"] <= 30


@pytest.mark.parametrize("rest", ["pending", "unfamiliar"])
def test_a_table_may_have_no_row_to_estimate(rest):
    Run().label([[3, 3, 0, 0], [2, 0, 0, 0]])
    cells = {"label": "", "predicted": "", "status": rest} if rest == "pending" else {rest: 1}
    write_rows("labels.csv", [HEADER, *((r | cells).values() for r in read_rows("labels.csv"))])
    counts = count("site")["counts"]
    assert [counts[name]["estimate"] for name in CLASSES] == [0] * 4
    assert counts.get("(unfamiliar)", {}).get("estimate") == (8 if rest == "unfamiliar" else None)


def test_a_count_agrees_with_the_confidences_of_a_run_that_estimated_the_mix():
    run = Run(gap=1.3).label([[460, 10, 15, 15]])
    expected = sum(row.scores["cat"] for row in run.rows)
    assert count()["counts"]["cat"]["estimate"] == pytest.approx(expected, abs=3)


def test_one_rare_class_among_even_ones_is_corrected():
    counts = [Run(seed).label([[300, 300, 300, 3]]).by_site()[3] for seed in range(5)]
    assert error(counts, "estimate") < error(counts, "labelled") / 3
    assert held(counts) == 1


def test_a_group_that_was_named_may_still_lack_some_of_its_class():
    run = Run(gap=3).label([[30, 80, 80, 80]], lynxes=120)
    run.review(lambda _, row: row.unfamiliar)
    counts = count()["counts"]
    assert "(unfamiliar)" not in counts
    assert counts["lynx"]["low"] == 96
    assert 120 <= counts["lynx"]["high"] < 160
    assert counts["cat"]["low"] <= 30 <= counts["cat"]["high"] < 80


def test_fewer_held_out_images_give_wider_intervals():
    few, many = (Run(held_out=n).label([[200, 60, 30, 10]]).by_site() for n in (2, 100))
    assert held(few) == held(many) == 1
    assert 1.5 * width(many) < width(few) < 150


def test_a_class_that_the_model_can_hardly_tell_is_not_multiplied():
    """With several labels. The weakest signal is that of the rarest class."""
    counts = []
    for seed in range(10):
        run, shares, gaps = Run(seed), np.array([0.5, 0.3, 0.2, 0.1]), np.array([3, 2, 1, 0.7])
        has = run.random.random((480, 4)) < shares
        scores = expit(gaps * (run.random.normal(has * gaps) - gaps / 2) + logit(shares))
        checks = HeldOutScores(has[:80], scores[:80] > 0.5, scores[:80], np.arange(80))
        rows = [answer(np.array(CLASSES)[row > 0.5].tolist(), 0.5, row) for row in scores[80:]]
        run.sites = [""] * 400
        run.write(Task(CLASSES, multi_label=True), rows, checks, [None] * 400)
        found = zip(count()["counts"].values(), has[80:].sum(axis=0), strict=True)
        counts += [one | {"true": true} for one, true in found]
    assert max(one["estimate"] / one["true"] for one in counts) < 2
    assert error(counts, "estimate") < error(counts, "labelled")
    assert held(counts) >= 0.9


@pytest.mark.parametrize("is_per_class", [False, True])
def test_limits_from_checks_hold_in_every_part_for_a_model_that_fails_in_one(is_per_class):
    random, part = np.random.default_rng(0), np.repeat([0, 1, 2], [300, 90, 10])
    truth = (random.random(400) < np.array([0.05, 0.4, 0.9])[part]).astype(int)
    said, no = np.where(part == 1, 0, truth), np.zeros(400, bool)
    true, holds = np.bincount(part, truth), []
    for _ in range(100):
        is_checked = random.random(400) < np.where(said & is_per_class, 0.8, 0.2)
        known = np.where(is_checked | (truth > said) & (np.arange(400) < 330), truth, NOBODY)
        columns = np.ones(400), no, no, no, said * is_per_class, is_checked
        census = CheckedCensus(Tally((3, 2), np.ones(400), part, said, known, *columns))
        _, low, high = census.counts_by_part()[:, 1].T
        holds.append((low <= true) & (true <= high))
    assert np.mean(holds, axis=0).min() >= 0.95
