"""`count`, `--catch`, and the bound on misses."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from manyshot.trust.catching import set_threshold
from manyshot.trust.counting import Cell, checked_count, miss_bound
from tests.local.worlds import World, fit
from tests.review.conftest import HEADER
from tests.support import read_rows, write_rows
from tests.trust.support import check_all, only, skewed, truth_of

TRUE = {"cat": 450, "dog": 25, "fox": 25}


@pytest.fixture
def pets(blurry, cli):
    """Labelled, with every rare image at the second site."""
    pets = blurry(1.8, shots=60, tests=1350)
    table = only(skewed(pets), site=["north"] * 300 + ["=south"] * 200)
    assert cli("label", table, "-e", "examples", "--catch", "dog,fox").code == 0
    return pets


def error(counts, key, true=TRUE):
    return sum(abs(counts[name][key] - true.get(name, 0)) for name in counts)


def holds(counts, true=TRUE):
    return all(c["low"] <= true.get(name, 0) <= c["high"] for name, c in counts.items())


def test_counts_are_corrected_without_checks(pets, cli):
    summary = cli("count", "labels.csv", "--by", "SITE", "--json").json
    counts, north = summary["counts"], summary["by"]["north"]
    assert summary["method"] == "confusions"
    assert error(counts, "estimate") < error(counts, "labelled") / 2
    assert error(north, "estimate", {"cat": 300}) < error(north, "labelled", {"cat": 300}) / 2
    assert holds(counts)
    assert holds(north, {"cat": 300})
    assert "assume that each class looks here much as it does" in cli("count", "labels.csv").out


@pytest.mark.parametrize("flags", [[], ["--per-class"]])
def test_checks_take_over_once_they_are_all_made(pets, cli, flags):
    cli("certify", "labels.csv", "--max-error", 0.1, "--draw", 200, *flags)
    assert cli("count", "labels.csv", "--json").json["method"] == "confusions"
    check_all(pets)
    summary = cli("count", "labels.csv", "--by", "site", "--json").json
    assert (summary["method"], summary["checks"]) == ("checks", 200)
    assert holds(summary["counts"])
    assert holds(summary["by"]["=south"], TRUE | {"cat": 150})
    assert summary["counts"]["dog"]["high"] < 60


def test_a_table_that_a_person_finished_is_counted_exactly(pets, cli):
    truth = truth_of(pets)
    rows = [(image, truth[image]) for image in skewed(pets)]
    write_rows("labels.corrections.csv", [("image", "label"), *rows])
    for name, count in cli("count", "labels.csv", "--json").json["counts"].items():
        assert count["low"] == count["estimate"] == count["high"] == TRUE[name]


def test_the_table_and_plots_are_written_and_replace_nothing_else(pets, cli):
    for _ in range(2):
        assert cli("count", "labels.csv", "--by", "site", "-o", "counts").code == 0
    rows = read_rows("counts/counts.csv")
    assert [(row["site"], row["class"]) for row in rows][:2] == [
        ("'=south", "cat"),
        ("'=south", "dog"),
    ]
    assert {"counts.png", "class-3.svg", "report.html"} <= {
        p.name for p in Path("counts").iterdir()
    }
    for taken in ("labels.csv", "truth.csv"):
        assert "--overwrite" in cli("count", "labels.csv", "-o", taken).err
    assert "has no column 'farm'" in cli("count", "labels.csv", "--by", "farm").err


@pytest.mark.parametrize("record", [None, "{", '{"version": 2, "runners_up": []}'])
def test_without_a_record_the_counts_are_said_to_be_raw(pets, cli, record):
    path = Path("labels.collection.json")
    path.write_text(record) if record else path.unlink()
    finished = cli("count", "labels.csv", "--json")
    raw = Counter(row["label"] for row in read_rows("labels.csv"))
    assert {name: c["estimate"] for name, c in finished.json["counts"].items()} == raw
    assert holds(finished.json["counts"])
    assert ("is damaged" in finished.err) == bool(record)
    assert "They may be far off" in cli("count", "labels.csv").out


def test_each_class_of_a_multi_label_table_is_counted_by_itself(blurry, cli):
    pets = blurry(1.5, shots=60, tests=1350)
    cli("label", only(skewed(pets)), "-e", "examples", "--multi-label")
    summary = cli("count", "labels.csv", "--json").json
    assert summary["method"] == "confusions"
    assert error(summary["counts"], "estimate") < error(summary["counts"], "labelled")
    assert holds(summary["counts"])


def test_the_flags_catch_the_share_that_was_asked_for(blurry, cli):
    blurry(2.5, shots=100, tests=1200)
    few, most = (
        cli("eval", "truth.csv", "-e", "examples", "--catch=cat", "--catch-rate", r, "--json").json
        for r in (0.8, 0.95)
    )
    assert most["recall"]["cat"] < 0.9 < most["caught"] / most["to_catch"]
    assert few["caught"] / few["to_catch"] == pytest.approx(0.8, abs=0.1)
    assert few["flagged_share"] < most["flagged_share"] < 0.8


def test_over_many_sets_of_examples_the_rate_is_met_on_average():
    caught = []
    for seed in range(25):
        world = World(classes=3, noise=0.6, dimensions=24)
        world.random = np.random.default_rng(seed)
        classifier, test = fit(world.draw(60)), world.draw([0, 0, 300])
        *_, scores = classifier.route.first.answer(classifier.signals(test.features))
        threshold = set_threshold(classifier.task, ["2"], 0.9, classifier.checks).threshold
        caught.append((scores[:, 2] >= threshold).mean())
    assert np.mean(caught) == pytest.approx(0.9, abs=0.02)


def test_a_rate_that_the_examples_cannot_promise_is_not_promised(blurry, cli):
    blurry(2, shots=12)
    finished = cli("label", "images", "-e", "examples", "--catch", "fox", "--json")
    assert "takes 19 different labelled images of fox" in finished.err
    assert finished.json["catch_rate"] == 12 / 13


def test_the_certificate_bounds_the_misses_of_the_flags(pets, cli):
    plan = cli("certify", "labels.csv", "--max-error", 0.1, "--catch-rate", 0.7, "--json").json
    assert plan["catch"]["checks_needed"] < 400
    cli("certify", "labels.csv", "--max-error", 0.1, "--draw", 200)
    check_all(pets)
    catch = cli("certify", "labels.csv", "--json").json["catch"]
    missed = [row["flagged"] for row in read_rows("labels.csv")[450:]].count("false")
    assert missed / 50 <= catch["miss_bound"] < 0.4
    assert not catch["is_shown"]
    assert "of such images are missed" in cli("certify", "labels.csv").out


def test_misses_show_though_the_common_label_is_nearly_always_right(collection, cli):
    pets = collection(tests=1350, shots=0, edge=8)
    images, truth = skewed(pets), truth_of(pets)
    said = [truth[image] if number % 3 else "cat" for number, image in enumerate(images)]
    rows = [
        (image, name, 0.99, "true", "ok", "local") for image, name in zip(images, said, strict=True)
    ]
    write_rows("labels.csv", [HEADER, *rows])
    cli("certify", "labels.csv", "--max-error", 0.1, "--draw", 250)
    check_all(pets)
    summary = cli("certify", "labels.csv", "--catch", "dog,fox", "--json").json
    assert summary["coverage"] > 0.9
    assert summary["catch"]["miss_bound"] > 0.34
    assert summary["catch"]["checks_needed"] is None
    assert summary["misses"]["dog"]["miss_bound"] > 1 / 3 > summary["misses"]["cat"]["miss_bound"]


@pytest.mark.parametrize(
    ("missed", "caught"), [(0, 3), (1, 0), (3, 0), (5, 45), (15, 35), (200, 20)]
)
def test_the_limits_hold_for_any_model(missed, caught):
    generator, held = np.random.default_rng(0), Counter()
    for _ in range(300):
        checked = int(generator.hypergeometric(80, 420, 120))
        cells = [
            Cell(rows, n, int(generator.hypergeometric(has, rows - has, n)), guess)
            for rows, n, has, guess in ((420, 120 - checked, missed, 0), (80, checked, caught, 1))
        ]
        count = checked_count(cells)
        held["count"] += count.low <= missed + caught <= count.high
        parts = (checked_count([cell], 0.04) for cell in cells)
        held["misses"] += missed / (missed + caught) <= miss_bound(*parts)
    assert min(held.values()) >= 0.94 * 300


@pytest.mark.parametrize("store", [[], ["--store", "another"]])
def test_labels_that_a_person_edited_are_not_corrected_again(pets, cli, store):
    truth, rows = truth_of(pets), read_rows("labels.csv")
    edited = [row | {"label": truth[str(Path(row["image"]).absolute())]} for row in rows]
    write_rows("labels.csv", [rows[0].keys(), *(row.values() for row in edited)])
    counts = cli("count", "labels.csv", "--json", *store).json["counts"]
    assert holds(counts)
    assert {name: count["labelled"] for name, count in counts.items()} == TRUE


def test_a_wrong_mix_is_remarked_on_and_not_counted(pets, cli):
    finished = cli("label", "listed.csv", "-e", "examples", "--class-mix", "dog=0.9")
    assert "but they look like" in finished.err
    assert error(cli("count", "labels.csv", "--json").json["counts"], "estimate") < 30


def test_the_models_own_columns_do_not_hide_its_mistakes(pets, cli):
    truth, rows = truth_of(pets), read_rows("labels.csv")
    true = Counter(truth[str(Path(r["image"]).absolute())] for r in rows if r["label"] == "dog")
    dogs = cli("count", "labels.csv", "--by", "label", "--json").json["by"]["dog"]
    assert holds(dogs, true)
    assert error(dogs, "estimate", true) < error(dogs, "labelled", true) / 2


def test_each_table_keeps_its_own_record_and_passes_on_no_flags(pets, cli):
    cli("label", "labels.csv", "-e", "examples", "-o", "labels.tsv")
    assert "\tinput_flagged" in Path("labels.tsv").read_text()
    for table in ("labels.csv", "labels.tsv"):
        assert cli("count", table, "--json").json["method"] == "confusions"
