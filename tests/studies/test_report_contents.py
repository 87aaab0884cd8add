"""What reports say: every class, every mistake, and whatever they leave out."""

import json
import math
import re
from pathlib import Path

import pytest

from manyshot.core.wording import dollars
from manyshot.jobs.tuning.standings import finding
from tests.collage.support import CollageReader
from tests.loopback import examples
from tests.review.conftest import HEADER
from tests.studies.pages import EVAL, SHOTS, lead, misread, section, table, words
from tests.studies.test_manyicl import planted
from tests.support import PRICE, read_rows, write_rows

STUDY = ("truth.csv", "-e", "examples", "-o", "out", "--price", PRICE)
SCORING = {
    "eval": EVAL,
    "shots": (*SHOTS, "--no-local", "--shots=1"),
    "batching": ("study", "batching", *STUDY, "--shots=1", "--batch-size=12"),
    "ablation": ("study", "ablation", *STUDY),
    "prompts": ("study", "prompts", *STUDY, "--shots=1", "--styles=compact"),
}


@pytest.fixture(autouse=True)
def without_plot_files(monkeypatch):
    monkeypatch.setattr("manyshot.report.folder.render", lambda plot: (b"", b""))


@pytest.mark.parametrize("command", SCORING)
def test_every_scored_report_has_recall_precision_and_confusions(pets, cli, command):
    misread(pets, 4)
    with pets.served():
        assert cli(*SCORING[command], *pets.flags).code == 0
    assert [(r["Class"], r["Recall"], r["Precision"]) for r in table("Each class")] == [
        ("cat", "50.0%", "66.7%"), ("dog", "75.0%", "75.0%"), ("fox", "75.0%", "60.0%"),
    ]  # fmt: skip
    assert [[*row.values()] for row in table("Commonest confusions")] == [
        ["cat", "fox", "2"], ["dog", "cat", "1"], ["fox", "dog", "1"],
    ]  # fmt: skip


def test_tune_gives_the_errors_of_its_choice_on_the_fresh_images(collection, cli):
    pets = collection(shots=40)
    pets.labels |= {key: "cat" for key, name in pets.labels.items() if name == "dog"}
    with pets.served():
        flags = ("-e", "examples", "-o", "out", "--no-local", "--collage=none", "--shots=1")
        summary = cli("tune", *flags, "--json", *pets.flags).json
    rows = table("Each class")
    assert [row["Recall"] for row in rows] == ["100.0%", "0.0%", "100.0%"]
    assert sum(int(row["Tested"]) for row in rows) == summary["fresh_items"]
    assert table("Commonest confusions")[0]["Labelled as"] == "cat"


def test_tune_names_every_cheaper_setting_that_it_cannot_rule_out():
    undecided = {"cheap": 0.1, "middling": 0.08}
    choice = {"name": "dear", "met_target": False, "is_best": True, "undecided": undecided}
    summary = {"choice": choice, "target": None, "metric": "accuracy", "margin": 0.05}
    assert "middling" in finding(summary | {"candidates": [], "stopped_at_budget": False})


def test_with_several_labels_a_confusion_is_one_missed_and_another_given(pets, cli):
    pets.labels |= {pets.keys[0]: ("dog",), pets.keys[1]: ("dog", "fox")}
    with pets.served():
        assert cli(*EVAL, *pets.flags, "--multi-label").code == 0
    assert [[*row.values()] for row in table("Commonest confusions")] == [["cat", "dog", "1"]]
    assert [row["Precision"] for row in table("Each class")] == ["100.0%", "80.0%", "80.0%"]
    assert [*read_rows("out/by_class.csv")[0]] == [
        "class",
        "found",
        "missed",
        "wrongly_given",
        "f1",
    ]


@pytest.mark.parametrize(("mistakes", "shown"), [(63, 63), (130, 100)])
def test_the_mistakes_are_counted_and_all_are_listed(collection, cli, mistakes, shown):
    pets = collection(tests=140)
    misread(pets, mistakes)
    with pets.served():
        assert cli(*EVAL, *pets.flags).code == 0
    part = section("Most confident mistakes")
    assert f"{mistakes} mistakes" in part
    assert part.count("<img") == shown
    assert (f"shows the {shown} most confident" in part) == (shown < mistakes)
    listed = {Path("out", row["item"]).resolve() for row in read_rows("out/mistakes.csv")}
    assert listed == {(pets.images / f"{number}.png").resolve() for number in range(mistakes)}


@pytest.mark.parametrize("command", [EVAL, SCORING["shots"], ("study", "cost", *STUDY)])
def test_unreadable_files_are_named_once(collection, cli, command):
    pets = collection(tests=3)
    (pets.images / "1.png").write_bytes(b"not an image")
    with pets.served():
        cli(*command, *pets.flags)
    (row,) = table("Unreadable or unanswered")
    assert (row["Item"], row["Status"]) == ("../images/1.png", "unreadable")
    assert row["Why"] == read_rows("out/unanswered.csv")[0]["reason"] != ""


def test_with_many_classes_the_page_says_what_it_leaves_out(collection, cli):
    pets = collection(classes=[f"kind {number}" for number in range(51)], shots=1, tests=51)
    misread(pets, 30)
    with pets.served():
        assert cli(*EVAL, *pets.flags).code == 0
    assert len(table("Each class")) == 51
    assert "12 weakest classes of 51" in section("Each class")
    assert "the first 25 of 30 rows" in section("Commonest confusions")
    assert len(read_rows("out/commonest_confusions.csv")) == 30
    assert "too many to draw" in section("Confusion matrix")


def test_count_says_what_it_leaves_out(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    rows = [(f"{n}.png", f"kind {n}", 0.9, "false", "ok", "local", n) for n in range(31)]
    rows += [(f"later{n}.png", "", "", "", "pending", "local", 0) for n in range(101)]
    rows += [("torn.png", "", "", "", "unreadable", "local", 0)]
    write_rows("labels.csv", [(*HEADER, "site"), *rows])
    assert cli("count", "labels.csv", "--by", "site", "-o", "out").code == 0
    assert "the 30 largest of 31 classes" in section("All the images")
    assert "12 largest of 31 classes and the first 30 of 31 values" in section("By site")
    assert "101 pending, 1 unreadable. Here are 101;" in section("Not counted")
    assert {"Image": "torn.png", "Status": "unreadable"} in table("Not counted")


def test_the_collage_study_names_every_wrong_cell_and_what_it_left_out(
    collection, cli, tiny_models
):
    pets = collection(tests=20)
    (pets.images / "1.png").write_bytes(b"not an image")
    (pets.images / "3.png").write_bytes((pets.images / "0.png").read_bytes())
    before = dict(zip(pets.classes, ("fox", "cat", "dog"), strict=True))
    reader = CollageReader(pets.labels, lambda truth, _: [before[name] for name in truth])
    with pets.served("openai", reader):
        flags = ("--collage=3x3", "--shuffles=1", "--encoder", f"local:{tiny_models / 'vit'}")
        assert cli("study", "collage", "truth.csv", "-o", "out", *flags, *pets.flags).code == 0
    assert section("Sample collages").split("</figure>")[0].count(": said ") == 9
    assert len(table("Each class")) == 3
    assert [(row["Item"], row["Why"][:10]) for row in table("Left out")] == [
        ("../images/1.png", "unreadable"), ("../images/3.png", "a copy of "),
    ]  # fmt: skip


def test_a_model_that_needs_examples_does_not_say_that_a_class_has_none(pets, cli, tiny_models):
    finished = cli(*SHOTS, "--shots=1", "--model", f"local:{tiny_models / 'vit'}")
    (row,) = table("Not scored")
    assert "has no zero-shot score" in row["Why"]
    assert "has none" not in finished.out + finished.err + row["Why"]
    assert not re.search("Zero-shot|Gain|Efficiency", section("Accuracy against examples"))
    assert "another seed" not in section("Each setting")
    assert lead().startswith("It is not known how many examples")


@pytest.mark.parametrize(
    ("richer", "why"),
    [
        (["cat", "dog"], "because 'fox' has no more."),
        (["dog"], "because these classes have no more: 'cat', 'fox'."),
        ([], "which is all that they have."),
    ],
)
def test_shots_names_the_class_that_ends_its_curve(pets, cli, richer, why):
    for name in richer:
        pets.add(pets.examples / name / "more.png", name)
    limit = f"at most 3 examples of each class, {why}"
    with pets.served():
        command = (*SHOTS, "--no-local", *pets.flags)
        assert limit in words(cli(*command, "--dry-run").out)
        assert limit in words(cli(*command).out)
        assert limit in lead()
        assert "at most" not in cli(*command, "--shots=2").out


def test_shots_reports_the_zero_shot_score_the_gain_and_the_cost(collection, cli):
    pets = collection(shots=3, tests=20)
    (pets.root / "dataset.json").write_text(json.dumps({"version": 1, "dataset": "eurosat"}))
    scores = {0: 0.4, 3: 0.9, 9: 0.75}
    with pets.served("openai", planted(pets, lambda c: scores[len(examples(c))])) as server:
        assert cli(*SHOTS, "--no-local", "--shots=1,3", *pets.flags).code == 0
    assert "It scored 90.0% with 1 and 75.0% with 3, a change of -15.0 points" in lead()
    slope = (50 * math.log10(4) + 35) / (math.log10(4) ** 2 + 1)
    (row,) = table("Accuracy against examples")
    assert [*row.values()][1:] == ["40.0%", "90.0%", "1", "+50.0", f"{slope:.2f}"]
    billed = [1000 * call.cost / 20 for call in server.calls]
    assert [row["Cost of 1,000"] for row in table("Each setting")] == list(map(dollars, billed))
    assert [float(r["usd_per_1000"]) for r in read_rows("out/curve.csv")] == pytest.approx(billed)
    assert "dollars for 1,000 items" in section("Cost against accuracy")
    assert {"Zero-shot", "Best", "Efficiency"} < {*table("In the paper")[0]}


def test_a_zero_shot_eval_reports_its_score_and_what_it_was_billed(pets, cli):
    misread(pets, 3)
    with pets.served("openai") as server:
        assert cli("eval", "truth.csv", "-o", "out", "--price", PRICE, *pets.flags).code == 0
    assert "Accuracy: 75.0%" in lead()
    assert "and 0 examples" in lead()
    assert table("Score and cost")[0]["Cost of this run"] == dollars(server.bill)


def test_the_cost_study_reports_what_an_item_was_billed(pets, cli):
    with pets.served("openai") as server:
        assert cli("study", "cost", *STUDY, "--batch-size=1", *pets.flags).code == 0
    billed = [sum(c.cost for c in server.calls if len(examples(c)) == n) / 3 for n in (0, 9)]
    assert [row["Cost an item"] for row in table("Latency and cost")] == list(map(dollars, billed))


def test_without_a_price_tokens_stand_in_for_the_cost(pets, cli):
    with pets.served():
        assert cli(*SHOTS[:-2], "--no-local", "--shots=1", *pets.flags).code == 0
    assert "tokens stand in for dollars" in section("Cost against accuracy")
    assert "Cost of 1,000" not in table("Each setting")[0]


def test_a_local_model_is_reported_from_zero_shot_on_and_without_a_cost(pets, cli, tiny_models):
    assert cli(*SHOTS[:-2], "--shots=1", "--model", f"local:{tiny_models / 'clip'}").code == 0
    (row,) = table("Accuracy against examples")
    gain = float(row["Best"][:-1]) - float(row["Zero-shot"][:-1])
    assert float(row["Gain"]) == pytest.approx(gain, abs=0.11)
    assert "Cost against" not in Path("out/report.html").read_text(encoding="utf-8")


def test_the_files_and_columns_that_programs_read_are_all_written(pets, cli):
    misread(pets, 1)
    shared = {"confusion": "truth predicted count", "results": "model accuracy std unanswered"}
    of_eval = {"recall": "class recall"}
    of_shots = {
        "summary": "model zero_shot best best_shots best_examples gain efficiency",
        "curve": "model shots examples batch_size seeds accuracy std usd_per_1000 tokens_per_item",
        "answers": "model shots seed item truth label confidence status",
    }
    for command, tables, plots in [
        (EVAL, of_eval, ["recall", "confusion"]),
        (SCORING["shots"], of_shots, ["shots", "cost", "confusion"]),
    ]:
        with pets.served():
            assert cli(*command, *pets.flags).code == 0
        for name, columns in (shared | tables).items():
            assert {*columns.split()} <= {*read_rows(f"out/{name}.csv")[0]}
        assert all(Path(f"out/{p}.{kind}").exists() for p in plots for kind in ("png", "svg"))


def test_cross_validation_names_every_class_that_has_one_example(pets, cli):
    for name in ("elk", "owl"):
        pets.add(pets.examples / name / "0.png", name)
    with pets.served():
        assert "'elk', 'owl'" in words(cli("eval", "-e", "examples", *pets.flags).err)
