"""A run from good examples alone: its summary, scores, audit, counts and table."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import manyshot
from manyshot import InputError, ManyshotClassifier
from manyshot.stats.metrics import area_interval, area_under_roc
from tests.support import read_rows, write_rows
from tests.trust.support import check_all, only, truth_of

GOOD = ("-e", "examples/good")


@pytest.fixture
def parts(blurry):
    """Of 300 images, 30 are cracked and 30 have a hole, and some of those look sound."""
    made = blurry(2.0, classes=("good",) * 8 + ("crack", "hole"), shots=40, tests=300)
    shutil.rmtree("examples/hole")
    return made


def statuses(parts):
    return np.array([row["status"] for row in read_rows("labels.csv")]), np.array(parts.expected)


def test_the_summary_gives_the_rate_beside_the_unknown_rows_and_nothing_of_a_mix(parts, cli):
    ran = cli("label", "images", *GOOD, "--false-alarms", "0.05")
    unknown = (statuses(parts)[0] == "unknown").sum()
    assert "unlike it will be unknown" in ran.err
    assert f"Unknown: {unknown} of 300." in ran.out
    assert "about 15 false alarms" in ran.out
    assert "Sort by the column oddness" in ran.out
    assert not any(word in ran.out for word in ("mix", "calibrated", "Likely share", "forced"))
    fitted = cli("fit", *GOOD, "-o", "good.manyshot")
    assert "as about 5% of ordinary ones are" in fitted.out
    assert "confidence" not in fitted.out


def test_eval_and_score_give_the_area_the_catch_and_the_false_alarms(parts, cli):
    s = cli("eval", "truth.csv", *GOOD, "-o", "labels.csv", "--json").json
    status, truth = statuses(parts)
    oddness = [float(row["oddness"]) for row in read_rows("labels.csv")]
    assert s["auc"] == pytest.approx(roc_auc_score(truth != "good", oddness), abs=1e-3)
    assert s["auc_low"] < s["auc"] < s["auc_high"] < 1
    for key, rows in (
        ("unknown_caught", truth != "good"),
        ("unknown_false_alarms", truth == "good"),
    ):
        assert (s[key]["unknown"], s[key]["images"]) == (sum(status[rows] == "unknown"), sum(rows))
        assert s[key]["low"] <= s[key]["share"] < s[key]["high"]
    page = Path(s["report"]).read_text()
    assert page.index("Images of no class") < page.index("Score and cost")
    scored = cli("score", "labels.csv", "truth.csv", "--json").json
    assert scored["auc"] == pytest.approx(s["auc"], abs=1e-3)
    for key in ("unknown_caught", "unknown_false_alarms", "false_alarms", "accuracy"):
        assert scored[key] == s[key]
    ran = cli("eval", "truth.csv", *GOOD)
    assert (
        ran.out.index("Area under") < ran.out.index("5% was asked for") < ran.out.index("Accuracy")
    )
    assert "count as (no class): crack, hole" in ran.err


def test_a_kind_that_the_examples_lack_is_what_must_be_caught(parts, cli):
    s = cli("eval", "truth.csv", "-e", "examples", "--allow-unknown", "--json").json
    assert (s["unknown_caught"]["images"], s["unknown_false_alarms"]["images"]) == (30, 270)
    assert "auc" not in cli("eval", "-e", "examples", "--json").json


def test_cross_validation_of_one_class_gives_only_false_alarms(parts, cli):
    said = cli("eval", *GOOD).out
    assert "of 40 images labelled good" in said
    assert "Accuracy" not in said
    assert "Caught" not in said


def test_a_truth_that_spells_the_class_otherwise_is_warned_of(parts, cli):
    table = only(list(truth_of(parts))[:4], label=["OK", "NG"] * 2)
    assert "is labelled good, so all count as (no class)" in cli("eval", table, *GOOD).err


def test_ties_count_half_and_a_perfect_area_keeps_room_for_doubt():
    assert area_under_roc(np.array([1, 2, 2]), np.array([0, 2])) == pytest.approx(4 / 6)
    assert area_interval(1, 10)[0] < area_interval(1, 100)[0] < 1
    random, covered = np.random.default_rng(0), 0
    for _ in range(200):  # These bell curves have an area of 0.897.
        area = area_under_roc(random.normal(4, 3, size=15), random.normal(size=200))
        low, high = area_interval(area, 15)
        covered += low <= 0.897 <= high
    assert covered >= 184


def test_checks_bound_the_defects_that_passed_and_count_them_all(parts, cli):
    cli("label", "images", *GOOD, "--false-alarms", "0.1")
    status, truth = statuses(parts)
    passed = sum((status == "ok") & (truth != "good"))
    assert passed
    assert sum((status == "unknown") & (truth == "good"))
    before = cli("count", "labels.csv", "--json").json
    assert (before["method"], before["no_class"]) == ("labels", None)
    assert before["counts"]["(no class)"]["labelled"] == sum(status == "unknown")

    cli("certify", "labels.csv", "--max-error", "0.15", "--draw", "150")
    check_all(parts)
    s = cli("certify", "labels.csv", "--json").json
    assert passed <= s["no_class"]["most_missed"] < passed + 20
    assert s["misses"].keys() == {"good", "(no class)"}
    assert s["classes"]["(no class)"]["wrong"] == s["misses"]["good"]["missed"]
    assert s["certified"]
    assert not s["classes"]["(no class)"]["certified"]
    total = cli("count", "labels.csv", "--json").json["no_class"]
    assert 30 < total["low"] <= 60 <= total["high"] < 95
    assert "are of no class that the examples have" in cli("count", "labels.csv").out


def test_a_label_for_an_unknown_row_outlasts_a_rerun_and_voids_no_audit(parts, cli):
    cli("label", "images", *GOOD)
    cli("certify", "labels.csv", "--max-error", "0.15", "--draw", "100")
    rows = read_rows("labels.csv")
    odd = next(row for row in rows if row["status"] == "unknown")
    odd["label"] = "crack"
    write_rows("labels.csv", [list(odd), *(list(row.values()) for row in rows)])
    cli("label", "images", *GOOD)
    (kept,) = [row for row in read_rows("labels.csv") if row["image"] == odd["image"]]
    assert (kept["label"], kept["source"], kept["oddness"]) == ("crack", "human", odd["oddness"])
    assert cli("certify", "labels.csv", "--json").json["stage"] == "checking"


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "jsonl"])
def test_an_inputs_own_oddness_gives_way_and_comes_back(parts, suffix):
    listed = only(list(truth_of(parts))[:10], oddness=list("abcdefghij"))
    output, names = f"labels.{suffix}", []
    for examples in ("examples", "examples/good", "examples/good", "examples"):
        table = manyshot.label(listed, examples, output=output, progress=False).table
        names.append([name for name in table if "oddness" in name])
        assert "".join(table[names[-1][-1]]) == "abcdefghij"
    both = ["oddness", "input_oddness"]
    assert names == [["oddness"], both, both, ["oddness"]]
    assert not list(Path().glob("*before*"))


def test_exports_keep_oddness_a_number_and_give_unknown_images_a_folder(parts, cli):
    import pandas as pd

    cli("label", "images", *GOOD)
    cli("export", "labels.csv", "-o", "labels.parquet")
    assert pd.read_parquet("labels.parquet").oddness.dtype == float
    cli("export", "labels.csv", "-o", "sorted")
    unknown = (statuses(parts)[0] == "unknown").sum()
    assert len(list(Path("sorted/(no class)").iterdir())) == unknown
    assert cli("label", "images", "-e", "sorted", "--dry-run", "--json").json["classes"] == 1


def test_catch_also_flags_the_unknown_rows(parts, cli):
    cli("label", "images", "-e", "examples", "--allow-unknown", "--catch", "crack")
    flags = {row["flagged"] for row in read_rows("labels.csv") if row["status"] == "unknown"}
    assert flags == {"true"}
    assert cli("certify", "labels.csv", "--max-error", "0.1", "--json").json["catch"]["flagged"]


@pytest.mark.parametrize("flags", [("--where",), ("--false-alarms", "0.1"), ()])
def test_the_local_labeler_finds_nothing_odd_in_collages(pets, cli, flags):
    examples = "examples" if flags else "examples/cat"
    ran = cli("label", "images", "-e", examples, "--collage", "2x2", *flags)
    assert ran.code == 2
    assert "leave out --collage" in ran.err


def test_a_prompted_model_may_answer_unknown_and_has_no_use_for_a_rate(pets, cli):
    with pets.served():
        ran = cli("label", "images", "-e", "examples/cat", *pets.flags, "--where", "--json")
    assert not ran.json["forced_choice"]
    assert "has no use for --where" in ran.err


def test_a_group_leaves_each_row_the_doubt_of_its_own_oddness(parts):
    listed = only(list(truth_of(parts))[:20], group=list("ab" * 10))
    alone, pooled = (
        manyshot.label(listed, "examples/good", label_groups=pools).table for pools in (False, True)
    )
    assert pooled.confidence.equals(alone.confidence)


def test_no_second_model_is_paid_for_a_test_that_it_cannot_pass(parts):
    with parts.served():
        second = {"escalate_to": parts.model["model"], "base_url": parts.model["base_url"]}
        with pytest.raises(InputError, match="one class cannot show"):
            manyshot.label("images", "examples/good", **second)
        saved = manyshot.fit("examples/good")
        result = saved.label(list(truth_of(parts))[:20], escalate_share=1, **second)
    assert result.summary["escalated"]
    assert result.table.confidence.max() < 1
    assert result.table.oddness.notna().all()


def test_the_estimator_refuses_what_only_a_table_can_hold(pets):
    images = sorted(Path("examples").rglob("*.png"))
    for options in ({"where": True}, {"false_alarms": 0.1}):
        with pytest.raises(InputError, match="no use for"):
            ManyshotClassifier(options=options).fit(images, [one.parent.name for one in images])
    with pytest.raises(InputError, match="only one class"):
        ManyshotClassifier().fit(images, ["cat"] * len(images))
