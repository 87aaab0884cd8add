"""Several questions about each image, from `label` to `export`."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import manyshot
from manyshot.core.errors import InputError
from manyshot.core.grades import as_grades
from manyshot.core.items import Item
from manyshot.encoders.encoder import EncoderSpec
from manyshot.encoders.lenses import Bank
from manyshot.encoders.onnx_tower import OnnxTower
from manyshot.encoders.presets import PRESETS
from manyshot.encoders.tower import SPOTS
from manyshot.labelers.local.closer_look import CloserLook
from manyshot.labelers.local.local_labeler import LocalLabeler
from manyshot.review.showing import overview
from manyshot.stats.metrics import compare, grade_scores
from tests.support import asked, read_rows, speckled

COLOURS = {"red": (110, 0, 0), "blue": (0, 0, 110)}
GREEN = {"none": 0, "low": 70, "high": 140}
BOTH = ("--attribute", "colour", "--attribute", "green")
LABEL = ("label", "images.csv", "-e", "examples.csv", *BOTH)


def write_rows(path, rows):
    pd.DataFrame(rows).to_csv(path, index=False)


def draw(folder, count):
    Path(folder).mkdir()
    rows = []
    for number in range(count):
        colour, green = [*COLOURS][number % 2], [*GREEN][number % 3]
        tint = np.add(COLOURS[colour], (0, GREEN[green], 0))
        speckled(image := f"{folder}/{number}.png", tint=tuple(tint)).save(image)
        rows.append({"image": image, "colour": colour, "green": green})
    return rows


@pytest.fixture(autouse=True)
def truth(tiny_models, tmp_path, monkeypatch):
    """Each attribute of the examples is only partly filled."""
    monkeypatch.setitem(PRESETS, "local", [EncoderSpec(str(tiny_models / "dinov2"), 28, True)])
    monkeypatch.chdir(tmp_path)
    examples, truth = draw("examples", 24), draw("images", 6)
    examples[0]["colour"] = examples[1]["green"] = examples[2]["green"] = ""
    write_rows("examples.csv", examples)
    write_rows("truth.csv", truth)
    write_rows("images.csv", [{"image": row["image"], "plot": "A"} for row in truth])
    return truth


def column(path, name):
    return [row[name] for row in read_rows(path)]


def edit(path, number, **cells):
    rows = [dict.fromkeys(cells, "") | row for row in read_rows(path)]
    rows[number] |= cells
    write_rows(path, rows)


def test_one_run_gives_the_answers_of_separate_runs(cli):
    summary = cli(*LABEL, "--json").json
    assert {n: s["examples"] for n, s in summary["attributes"].items()} == {
        "colour": 23,
        "green": 22,
    }
    for name in ("colour", "green"):
        cli(
            "label", "images.csv", "-e", "examples.csv", "--label-column", name, "-o", f"{name}.csv"
        )
        assert column("labels.csv", name) == column(f"{name}.csv", "label")
        together, alone = (
            column("labels.csv", f"{name}_confidence"),
            column(f"{name}.csv", "confidence"),
        )
        # Together, a close look measures both against one bank of ordinary patches.
        assert [*map(float, together)] == pytest.approx([*map(float, alone)], abs=0.05)
    assert column("labels.csv", "plot") == ["A"] * 6


def test_an_image_is_encoded_and_looked_at_closely_once(cli, monkeypatch):
    monkeypatch.setattr(CloserLook, "may_help", lambda *_: True)
    monkeypatch.setattr(
        CloserLook,
        "improved",
        lambda look, fit, bank: fit.anew(
            rows := np.arange(len(look.items)), look.describe(bank, rows, *SPOTS)
        ),
    )
    write_rows("images.csv", [{"image": row["image"]} for row in draw("more", 5)])
    wholes, close_ups = [], Counter()
    encode, look = OnnxTower.encode_images, Bank.__call__
    monkeypatch.setattr(
        OnnxTower,
        "encode_images",
        lambda t, some, *more: wholes.extend(some) or encode(t, some, *more),
    )
    monkeypatch.setattr(
        Bank, "__call__", lambda bank, key, *more: close_ups.update([key]) or look(bank, key, *more)
    )
    each = cli(*LABEL, "--json").json["attributes"]
    assert all(one["looked_closely"] for one in each.values())
    assert len(wholes) == 24 + 5
    assert [close_ups[Item(path).key] for path in Path("more").iterdir()] == [1] * 5


def test_edits_of_the_joined_table_are_kept_and_exported(cli):
    cli(*LABEL)
    wrong = next(name for name in GREEN if name != column("labels.csv", "green")[0])
    edit("labels.csv", 0, green=wrong, plot="B", note="torn")
    write_rows("labels.csv", read_rows("labels.csv")[::-1])
    cli(*LABEL)
    cli("export", "labels.csv", "-o", "out/all.csv")
    for path, image in (("labels.csv", "images/0.png"), ("out/all.csv", "../images/0.png")):
        row = read_rows(path)[0]
        assert [row[n] for n in ("image", "green", "plot", "note")] == [image, wrong, "B", "torn"]
        assert (row["green_source"], row["colour_source"]) == ("human", "local")
    cli("export", "labels.csv", "-o", "sure.csv", "--trusted")
    assert [(row["green"], row["colour"]) for row in read_rows("sure.csv")] == [(wrong, "")]


def test_edits_outlive_a_change_of_headings_and_reach_every_table(cli):
    cli(*LABEL)
    edit("labels.csv", 0, green="LOW", plot="B", label="mine")
    frame = pd.DataFrame(read_rows("labels.csv")).rename(columns=str.title)
    frame.to_csv("labels.csv", sep=";", index=False)
    cli("count", "labels-green.csv")
    assert [read_rows("labels.csv")[0][n] for n in ("green", "green_source")] == ["low", "human"]
    assert not Path("labels-colour.corrections.csv").exists()
    for path in ("labels.csv", "labels-colour.csv", "labels-green.csv"):
        assert [read_rows(path)[0][name] for name in ("plot", "input_Label")] == ["B", "mine"]


def test_an_old_copy_saved_over_the_joined_table_makes_no_corrections(cli):
    cli(*LABEL)
    left_open = read_rows("labels.csv")
    edit("labels.csv", 0, colour="purple")
    cli("count", "labels.csv")
    left_open[1] |= {"green": "of an earlier run", "green_confidence": "0.01"}
    left_open[2] |= {"green": "typed"}
    write_rows("labels.csv", left_open)
    assert "Did not take 2 labels" in cli("export", "labels.csv", "-o", "out.csv").err
    assert column("out.csv", "colour")[0] == "purple"
    assert column("labels-green.corrections.csv", "label") == ["typed"]
    assert read_rows("labels.before-1.csv") == left_open
    assert cli("export", "labels.csv", "-o", "again.csv", "--json").json["human"] == 2


def test_a_part_that_is_missing_or_unreadable_is_named_and_no_edit_is_lost(cli):
    cli(*LABEL)
    edit("labels.csv", 0, green="typed")
    Path("labels-green.csv").unlink()
    assert "labels-green.csv, a part of" in cli("export", "labels.csv", "-o", "out.csv").err
    cli(*LABEL)
    assert column("labels.before-1.csv", "green")[0] == "typed"
    written = Path("labels.csv.attributes.jsonl")
    for text in (written.read_text().replace('"version": 1', '"version": 2'), "", "[]"):
        written.write_text(text)
        assert "comes from a newer manyshot" in cli("count", "labels.csv").err
    written.unlink()
    assert "If it joins attributes" in cli("count", "labels.csv").err


def test_an_export_has_splits_and_other_formats_take_one_attribute(cli):
    cli(*LABEL)
    cli("export", "labels.csv", "-o", "out.csv", "--split", "1,0,0")
    assert column("out.csv", "split") == ["train"] * 6
    assert "one attribute" in cli("export", "labels.csv", "-o", "sorted").err
    cli("export", "labels.csv", "-o", "sorted", "--attribute", "colour")
    assert {path.name for path in Path("sorted").glob("*/")} == {*column("labels.csv", "colour")}


def test_datasets_and_sidecars_take_every_attribute(cli, tmp_path):
    import datasets

    cli(*LABEL)
    edit("labels.csv", 0, colour="purple")
    green = column("labels.csv", "green")
    for output, format in {"hf": "huggingface", "fo": "fiftyone", "images": "xmp"}.items():
        assert cli("export", "labels.csv", "-o", output, "--format", format).code == 0
    loaded = datasets.load_dataset("hf", cache_dir=str(tmp_path / "cache"))["train"]
    assert loaded.features["green"].names == [grade for grade in GREEN if grade in green]
    assert loaded.features["green"].int2str(list(loaded["green"])) == green
    assert [loaded[0][n] for n in ("colour_source", "green_source", "plot")] == [
        "human",
        "local",
        "A",
    ]
    first = json.loads(Path("fo/labels.json").read_text())["labels"]["0"]
    assert [(one["label"], one["attributes"]["labelled_by"]) for one in first] == [
        ("colour/purple", "human"),
        (f"green/{green[0]}", "local"),
    ]
    sidecar = Path("images/0.png.xmp").read_text()
    assert all(word in sidecar for word in ("colour|purple", f"green|{green[0]}", ">local<"))
    result = manyshot.label("images", ["examples.csv", "hf"], attribute=["colour", "green"])
    assert result.table.colour_source.tolist() == ["human", *["local"] * 5]


def test_boxes_have_a_row_each_and_an_attribute_may_have_several_labels(cli):
    examples = [row | {"tags": f"{row['green']};any"} for row in read_rows("examples.csv")[3:]]
    write_rows("examples.csv", examples)
    boxes = [{"image": "images/0.png", "region": region} for region in ("0,0,16,16", "8,8,20,20")]
    write_rows("images.csv", boxes)
    command = *LABEL[:6], "--attribute", "tags", "-o", "boxes.xlsx"
    assert "tags:\n  Dry run: 2 items" in cli(*command, "--dry-run").out
    each = cli(*command, "--json").json["attributes"]
    assert [one["multi_label"] for one in each.values()] == [False, True]
    frame = pd.read_excel("boxes.xlsx", engine="openpyxl")
    frame.loc[1, "tags"] = "low;any"
    frame.to_excel("boxes.xlsx", index=False)
    cli("export", "boxes.xlsx", "-o", "out.csv")
    assert column("out.csv", "region") == [box["region"] for box in boxes]
    assert column("out.csv", "tags_source") == ["local", "human"]


def test_each_attribute_has_its_own_report(cli):
    cli("eval", "truth.csv", "-e", "examples.csv", *BOTH, "-o", "tested")
    assert "Within one grade" in Path("tested/green/report.html").read_text()
    assert "Within one grade" not in Path("tested/colour/report.html").read_text()


def test_a_users_file_with_the_name_of_an_attributes_table_is_left_alone(cli):
    Path("labels-green.csv").write_text(theirs := "image,label\nimages/0.png,low\n")
    assert "holds human labels" in cli(*LABEL).err
    assert Path("labels-green.csv").read_text() == theirs
    assert not Path("labels.csv").exists()


def test_a_joined_table_that_is_out_of_date_overrules_nothing(cli):
    cli(*LABEL)
    edit("labels-colour.csv", 0, label="purple")
    cli("export", "labels.csv", "-o", "out.csv")
    assert column("out.csv", "colour")[0] == "purple"


def test_a_run_with_one_attribute_keeps_the_others(cli):
    cli(*LABEL)
    before = column("labels.csv", "colour")
    cli(*LABEL[:4], "--attribute", "green", "--catch", "high")
    assert column("labels.csv", "colour") == before
    assert "green_flagged" in read_rows("labels.csv")[0]


def test_corrections_and_outputs_teach_only_their_own_attribute(cli):
    cli(*LABEL)
    edit("labels.csv", 0, colour="purple")
    cli("export", "labels.csv", "-o", "out.csv")
    for more in ("labels-colour.corrections.csv", "labels.csv", "out.csv"):
        result = manyshot.label("images", ["examples.csv", more], attribute=["colour", "green"])
        assert [one.summary["classes"] for one in result.attributes.values()] == [3, 3]
        assert result.table.colour_source.tolist() == ["human", *["local"] * 5]
        assert "human" not in result.table.green_source.tolist()


def test_eval_score_count_and_certify_go_by_attribute(cli):
    cli(*LABEL)
    each = cli("eval", "truth.csv", "-e", "examples.csv", *BOTH, "--json").json["attributes"]
    assert each["green"]["grades"] == [*GREEN]
    assert "grades" not in each["colour"]
    scored = cli("score", "labels.csv", "truth.csv", "--attribute", "green", "--json").json
    for key in ("accuracy", "within_one_grade", "weighted_kappa"):
        assert scored[key] == each["green"][key]
    counts = cli("count", "labels.csv", "--json").json["attributes"]
    assert [[*one["counts"]] for one in counts.values()] == [["blue", "red"], [*GREEN]]
    audit = "certify", "labels.csv", "--max-error", "0.3", "--draw", "5"
    assert "choose colour or green with --attribute" in cli(*audit).err
    assert cli(*audit, "--attribute", "green").err == ""
    assert [path.name for path in Path().glob("*checks.csv")] == ["labels-green.checks.csv"]


def test_python_goes_on_from_a_result():
    result = manyshot.label("images", "examples.csv", attribute=BOTH[1::2], output="labels.csv")
    assert manyshot.count(result).table.attribute.tolist() == ["colour"] * 2 + ["green"] * 3
    assert manyshot.score(result, "truth.csv", attribute="green").summary["grades"] == [*GREEN]
    assert manyshot.certify(result, attribute="green", max_error=0.3).summary["stage"] == "planning"
    manyshot.export(result, "out.parquet", attribute="green")
    assert pd.read_parquet("out.parquet").green.tolist() == result.table.green.tolist()


def test_each_attribute_is_cross_validated_on_its_own_examples():
    result = manyshot.evaluate(examples="examples.csv", attribute=["colour", "green"])
    assert [one.summary["items"] for one in result.attributes.values()] == [23, 22]
    assert len(result.table) == 24


def test_a_review_has_one_attribute_with_its_listed_grades_as_keys(cli, monkeypatch):
    seen = []
    monkeypatch.setattr("manyshot.review.server.serve", lambda session, *_: seen.append(session))
    cli(*LABEL[:6], "--attribute", "green=high,low,none", "-o", "leaves.csv")
    cli("review", "leaves.csv", "-e", "examples.csv", "--attribute", "green")
    assert seen[0].history.record.keys == ["high", "low", "none"]
    assert len(seen[0].rows) == 6 + 22
    assert [overview(seen[0])[key] for key in ("table", "attribute")] == [
        "leaves-green.csv",
        "green",
    ]


def test_rs_missing_value_is_no_answer_unless_it_is_listed(cli):
    edit("examples.csv", 1, green="NA")
    for more, count in (((), 3), (("--classes", "NA,none,low,high"), 4)):
        summary = cli(*LABEL[:4], "--attribute", "green", *more, "--json").json["attributes"][
            "green"
        ]
        assert (summary["classes"], summary["examples"]) == (count, 19 + count)
    edit("labels.csv", 0, green="NA")
    assert cli("export", "labels.csv", "-o", "out.csv", "--json").json["human"] == 0


def test_numbered_grades_with_gaps_in_a_frame():
    frame = pd.read_csv("examples.csv")
    frame["green"] = frame.green.map({"none": 0, "low": 2, "high": 10})
    task = manyshot.label("images", frame, attribute="green").rows.task
    assert (task.classes, task.ordered) == (("0", "2", "10"), True)


def test_a_stop_keeps_the_attributes_that_are_done(cli, monkeypatch):
    predict = LocalLabeler.predict

    def until_the_last(labeler, classifier, *others):
        if classifier.task.ordered:
            raise KeyboardInterrupt
        return predict(labeler, classifier, *others)

    monkeypatch.setattr(LocalLabeler, "predict", until_the_last)
    assert cli(*LABEL, "--json").json["stopped"]
    assert all(column("labels.csv", "colour"))
    assert column("labels.csv", "green_status") == ["pending"] * 6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attribute": ["colour", "size"]}, "no column 'size'"),
        ({"attribute": ["colour", "Colour"]}, "different columns"),
        ({"attribute": {"green": ["none", "low"]}}, "high"),
        ({"attribute": ["colour", "green"], "catch": "red"}, "about one attribute"),
        ({"attribute": "colour", "output": "truth.csv"}, "not an earlier output"),
        ({"attribute": "colour", "examples": {"red": "images"}}, "no column 'colour'"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(options, cause):
    files = {*Path().iterdir()}
    with pytest.raises(InputError, match=cause):
        manyshot.label("images", **{"examples": "examples.csv", "output": "out.csv"} | options)
    assert {*Path().iterdir()} == files


@pytest.mark.parametrize(
    "grades",
    [
        ("none", "very low", "low", "High", "very_high"),
        ("mild", "moderate", "severe"),
        ("-1", "0.5", "2", "10"),
        ("stage-1", "stage-2", "stage-10"),
    ],
)
def test_the_order_of_grades_is_known(grades):
    assert as_grades(sorted(grades, reverse=True)) == grades


@pytest.mark.parametrize("classes", [("low", "high", "rust"), ("a1", "b2", "c3"), ("0", "1")])
def test_other_classes_have_no_order(classes):
    assert as_grades(classes) is None


def test_weighted_kappa_is_scikit_learns():
    true, said = np.random.default_rng(0).integers(0, 4, (2, 50))
    outcomes = compare(*([(str(n),) for n in one] for one in (true, said)), "0123", False)
    found = grade_scores(outcomes, 4)
    assert found["weighted_kappa"] == pytest.approx(
        cohen_kappa_score(true, said, weights="quadratic")
    )
    assert found["within_one_grade"] == np.mean(abs(true - said) <= 1)


def test_a_prompted_models_bill_is_the_sum_of_the_attributes(pets):
    frame = pd.DataFrame(
        {"image": str(path), "kind": path.parent.name, "twin": path.parent.name}
        for path in sorted(Path(pets.examples).glob("*/*"))
    )
    frame.loc[0, "twin"] = ""
    pets.labels = {key: {"kind": name, "twin": name} for key, name in pets.labels.items()}
    with pets.served() as server:
        options = {"attribute": ["kind", "twin"], "price": "in=1,out=2", **pets.model}
        planned = manyshot.label(pets.images, frame, dry_run=True, **options).summary
        assert not asked(server)
        summary = manyshot.label(pets.images, frame, **options).summary
    assert (planned["requests"], summary["requests"]) == (len(asked(server)), len(server.calls))
    costs = [one["cost_usd"] for one in summary["attributes"].values()]
    assert summary["cost_usd"] == pytest.approx(sum(costs)) != 0


@pytest.mark.parametrize("name", ["Label", "class", "Status", "question"])
def test_an_attribute_may_have_a_heading_that_means_something_else(cli, name):
    write_rows("examples.csv", pd.read_csv("examples.csv").rename(columns={"colour": name}))
    assert cli(*LABEL[:4], "--attribute", name, "--attribute", "green", "--tile", "16").code == 0
    edit("labels.csv", 1, **{name: "purple"})
    assert cli("export", "labels.csv", "-o", "out.csv", "--json").json["human"] == 1
    assert column("out.csv", name)[1] == "purple"
    assert [*read_rows("out.csv")[0]] == [*read_rows("labels.csv")[0]]
