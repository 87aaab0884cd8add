"""Classes as paths: reading them, the sure label, and scores and counts at every level."""

from pathlib import Path

import pytest

import manyshot
from manyshot.core.class_tree import sure_class
from manyshot.core.errors import InputError
from manyshot.core.options import ReadSettings
from manyshot.core.task import Task
from manyshot.inputs.class_names import ClassIndex, as_leaves
from manyshot.inputs.sources import read_labelled
from manyshot.labelers.local.local_labeler import captions
from manyshot.labelers.prompted.styles.matching import Vocabulary
from manyshot.labels.exports.file_names import class_folders
from manyshot.labels.people import Spelling
from tests.review.test_server import Page
from tests.support import read_rows, write_rows
from tests.trust import conftest

GALA, FUJI, PEAR, LEEK = CLASSES = ("Fruit/Apple/Gala", "Fruit/Apple/Fuji", "Fruit/Pear", "Leek")
TREE = {"class_level": "all", "progress": False}


@pytest.fixture
def shop(blurry, monkeypatch):
    """The two apples look much alike."""
    plain = conftest.direction

    def direction(text):
        return plain("apple") + 0.2 * plain(text) if text in (GALA, FUJI) else plain(text)

    monkeypatch.setattr(conftest, "direction", direction)
    return blurry(0.6, classes=CLASSES, shots=10, tests=40)


@pytest.fixture
def labelled(shop):
    return manyshot.label("images", "examples", output="labels.csv", scores=True, **TREE)


def edit(**labels):
    rows = read_rows("labels.csv")
    for key, label in labels.items():
        rows[int(key[1:])]["label"] = label
    write_rows("labels.csv", [[*rows[0]], *([*row.values()] for row in rows)])


@pytest.mark.parametrize(
    ("confidence", "others", "expected"),
    [
        (0.9, {FUJI: 0.1}, GALA),
        (0.5, {FUJI: 0.45, PEAR: 0.05}, "Fruit/Apple"),
        (0.5, {FUJI: 0.3, PEAR: 0.15, LEEK: 0.05}, "Fruit"),
        (0.5, {FUJI: 0.3, LEEK: 0.2}, ""),
        (0.3, {FUJI: 0.45}, ""),  # A quarter of the doubt is about no class.
        (0.85, {}, ""),
    ],
)
def test_the_sure_class_is_the_deepest_that_is_likely(confidence, others, expected):
    assert sure_class(GALA, confidence, {GALA: 0.5} | others) == expected


def test_nested_folders_are_a_ragged_tree_whose_sure_labels_follow_the_scores(shop, labelled):
    table = labelled.table
    assert {*table.label} == {*CLASSES}
    assert {"Fruit/Apple", PEAR, LEEK} <= {*table.sure_label}
    for _, row in table.iterrows():
        below = [c for c in CLASSES if f"{c}/".startswith(f"{row.sure_label}/")]
        assert not row.sure_label or sum(row[f"score:{c}"] for c in below) > 0.8999
        assert (row.sure_label == row.label) == (row.confidence >= 0.9)


def test_without_the_flag_a_slash_is_only_a_letter_and_the_flag_is_offered(shop, cli):
    assert "--class-level all" in cli("label", "images", "-e", "examples").err
    assert {row["label"] for row in read_rows("labels.csv")} == {"Fruit", LEEK}
    assert "--class-level all" in cli("label", "images", "-e", "truth.csv", "-o", "flat.csv").err
    assert "sure_label" not in read_rows("flat.csv")[0]


def test_the_end_of_a_path_names_a_class_unless_two_have_it():
    index = ClassIndex(["Apple/Red", "Pepper/Red", "Pepper/Green"], is_tree=True)
    assert [*map(index.find, ["green", "apple / red", "Pepper", "Red"])] == [
        *("Pepper/Green", "Apple/Red", "Pepper", None)
    ]
    with pytest.raises(InputError, match="could be Apple/Red, Pepper/Red; give its path"):
        index.require("Red", "line 2")
    assert ClassIndex(["AC/DC"]).find("DC") is None
    given = {"Fruit": "", "Fruit / Pear": "green", "fruit/Fig/": ""}
    assert as_leaves(given) == {PEAR: "green", "Fruit/Fig": ""}


def test_an_example_at_a_branch_is_no_class(shop, cli):
    shop.add(shop.examples / "Fruit/Apple/loose.png", GALA)
    shop.add(shop.examples / "Fruit/unlabelled/0.png", PEAR)
    run = cli("label", "images", "-e", "examples", "--class-level", "all", "--json")
    assert "Learned nothing from 2 examples" in run.err
    assert run.json["label_counts"].keys() == {*CLASSES}


def test_a_tree_is_not_multi_label(shop):
    with pytest.raises(InputError, match="cannot be multi-label"):
        manyshot.label("images", "examples", multi_label=True, **TREE)


def test_the_sure_label_follows_a_person_in_exports_and_later_runs(shop, labelled, cli):
    edit(r0="leek", r1="Apple", r2="Gala")
    expected = [LEEK, "Fruit/Apple", GALA]
    cli("export", "labels.csv", "-o", "final.csv")
    manyshot.label("images", "examples", output="labels.csv", **TREE)
    for name in ("final.csv", "labels.csv"):
        rows = read_rows(name)[:3]
        assert [row["label"] for row in rows] == [row["sure_label"] for row in rows] == expected


def test_eval_and_score_give_every_level_for_paths_or_leaves(shop, labelled, cli):
    rows = [(f"images/{n}.png", name.split("/")[-1]) for n, name in enumerate(shop.expected)]
    write_rows("leaves.csv", [("image", "label"), *rows])
    found = manyshot.evaluate("truth.csv", "examples", output="report", **TREE).summary
    table = labelled.table
    for level in found["levels"]:
        pairs = zip(table.label, shop.expected, strict=True)
        right = [a.split("/")[: level["level"]] == b.split("/")[: level["level"]] for a, b in pairs]
        assert level["accuracy"] == pytest.approx(sum(right) / 40)
    assert [level["classes"] for level in found["levels"]] == [2, 3, 4]
    assert found["levels"][1]["accuracy"] > found["levels"][2]["accuracy"] == found["accuracy"]
    pairs = zip(table.sure_label, shop.expected, strict=True)
    assert found["sure_label"]["right"] == sum(bool(a) and b.startswith(a) for a, b in pairs) / 40
    assert found["sure_label"]["leaf"] == table.sure_label.isin(CLASSES).mean()
    assert "sure_label is right for" in Path(found["report"]).read_text()
    for truth in ("truth.csv", "leaves.csv"):
        scored = cli("score", "labels.csv", truth, "--json").json
        assert (scored["levels"], scored["sure_label"]) == (found["levels"], found["sure_label"])
    other = cli("score", "leaves.csv", "truth.csv", "--class-level", "all", "--json").json
    assert (other["accuracy"], len(other["levels"])) == (1, 3)


def test_a_truth_at_a_branch_is_scored_as_deep_as_it_goes(shop, labelled, cli):
    rows = [(f"images/{n}.png", "/".join(c.split("/")[:2])) for n, c in enumerate(shop.expected)]
    write_rows("coarse.csv", [("image", "label"), *rows])
    found = cli("score", "labels.csv", "coarse.csv", "--json").json
    assert [level["items"] for level in found["levels"]] == [40, 40, 20]
    assert found["accuracy"] == found["levels"][1]["accuracy"]


def test_count_gives_every_level_and_is_surer_of_a_branch(shop, labelled, cli):
    found = cli("count", "labels.csv", "--by", "calibrated", "-o", "counts.csv", "--json").json
    top, middle, leaves = (level["counts"] for level in found["levels"])
    assert leaves == found["counts"]
    assert ([*top], [*middle]) == (["Fruit", LEEK], ["Fruit/Apple", PEAR, LEEK])
    apples = middle["Fruit/Apple"]
    for key in ("estimate", "labelled"):
        assert apples[key] == leaves[GALA][key] + leaves[FUJI][key]
    assert apples["low"] <= 20 <= apples["high"]
    assert apples["high"] - apples["low"] < leaves[GALA]["high"] - leaves[GALA]["low"]
    for level in "123":
        rows = [row for row in read_rows("counts.csv") if row["level"] == level]
        assert sum(int(row["estimate"]) for row in rows) == 40


def test_a_group_with_two_leaves_counts_once_for_their_branch(shop, cli):
    rows = [(f"images/{n}.png", n // 4) for n in (0, 1, 4, 5)]
    write_rows("listed.csv", [("image", "group"), *rows])
    manyshot.label("listed.csv", "examples", output="labels.csv", **TREE)
    corrections = [(image, [GALA, FUJI][n % 2]) for n, (image, _) in enumerate(rows)]
    write_rows("labels.corrections.csv", [("image", "label"), *corrections])
    _, middle, leaves = cli("count", "labels.csv", "--groups", "--json").json["levels"]
    assert leaves["counts"][GALA]["estimate"] == leaves["counts"][FUJI]["estimate"] == 2
    assert middle["counts"]["Fruit/Apple"]["estimate"] == 2


def test_a_saved_tree_needs_no_flag(collection, tiny_models):
    collection(classes=CLASSES, tests=4)
    manyshot.fit("examples", model=f"local:{tiny_models / 'clip'}", output="a.manyshot", **TREE)
    assert "sure_label" in manyshot.load("a.manyshot").label("images", progress=False).table
    found = manyshot.evaluate("examples", model="a.manyshot", progress=False).summary
    assert len(found["levels"]) == 3


def test_relabel_keeps_the_tree_and_makes_no_class_of_a_branch(shop, labelled):
    edit(r0="Apple")
    Page("examples", model="local:fast").work("relabel")
    rows = read_rows("labels.csv")
    assert (rows[0]["sure_label"], rows[0]["source"]) == ("Fruit/Apple", "human")
    assert {row["predicted"] for row in rows} == {*CLASSES}
    assert {"Fruit/Apple", LEEK} <= {row["sure_label"] for row in rows[1:]}


def test_the_text_encoder_reads_a_leaf_with_its_parent():
    assert captions("Fruit/Apple/RedStar", is_path=True)[0].endswith("red star, a type of apple.")
    assert captions("AC/DC")[0].endswith("ac/dc.")


def test_a_prompted_model_may_name_only_the_leaf_but_not_a_branch():
    match = Vocabulary(Task(CLASSES, is_tree=True)).match
    assert [*map(match, [GALA, "gala.", "Apple"])] == [(GALA,), (GALA,), None]


@pytest.mark.parametrize("level", ["all", 1, 2])
def test_exported_folders_are_nested_and_still_known_for_the_models(shop, labelled, cli, level):
    assert not cli("export", "labels.csv", "-o", "sorted").err
    (found,) = read_labelled("sorted", ReadSettings(class_level=level))
    assert {row.source for row in found.rows} == {"local"}
    if level == "all":
        filed = {row.item.path.name: row.names[0] for row in found.rows}
        assert filed == {f"{n}.png": label for n, label in enumerate(labelled.table.label)}


def test_nested_folders_stay_inside_and_apart():
    folders = class_folders(["a/../b", "A/x", "a/x"], nested=True)
    assert folders == {"a/../b": "a/%2E%2E/b", "A/x": "A-2/x", "a/x": "a/x"}


def test_flags_take_a_leafs_name_but_no_branch(shop):
    flags = {"catch": "gala", "class_mix": "Fuji=0.4", "output": "labels.csv"}
    result = manyshot.label("images", "examples", **flags, **TREE)
    assert (result.summary["catch"], result.summary["class_mix"][FUJI]) == ([GALA], 0.4)
    assert manyshot.certify(result, max_error=0.2, catch="Pear").summary["stage"] == "planning"
    with pytest.raises(InputError, match="unknown class 'Apple'"):
        manyshot.label("images", "examples", catch="Apple", **TREE)


def test_a_typed_leaf_joins_its_branch_and_an_ambiguous_one_is_pointed_out(caplog):
    spelt = Spelling([*CLASSES, "Fruit/other", "Fruit/Apple/other"], is_tree=True)
    assert [*map(spelt, ["fruit / Kiwi", "Apple/Cox"])] == ["Fruit/Kiwi", "Fruit/Apple/Cox"]
    assert (caplog.text, spelt("other")) == ("", "other")
    assert "could be Fruit/other, Fruit/Apple/other" in caplog.text
