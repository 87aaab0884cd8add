import shutil
from collections import Counter
from pathlib import Path

import pytest

from manyshot.labels.audit import RISK, risk_of_round
from tests.support import read_rows, write_rows

CERTIFY = ("certify", "labels.csv")
DRAW = (*CERTIFY, "--max-error", "0.1", "--draw")


@pytest.fixture
def pets(predicted):
    return predicted(tests=300, wrong=60, shots=0, edge=8)


def fill_in(pets, leave=0, **more):
    truth = {row["image"]: row["label"] for row in read_rows(pets.truth)}
    images = [row["image"] for row in read_rows("labels.checks.csv")]
    rows = [
        (i, "" if n < leave else truth[i].upper(), *more.values()) for n, i in enumerate(images)
    ]
    write_rows("labels.checks.csv", [("image", "label", *more), *rows])


def rewrite(change):
    rows = change(read_rows("labels.csv"))
    write_rows("labels.csv", [rows[0].keys(), *(row.values() for row in rows)])


def test_it_suggests_a_sample_and_writes_nothing(pets, cli):
    finished = cli(*CERTIFY, "--max-error", "0.4")
    assert "Suggested: manyshot certify labels.csv --max-error 0.4 --draw " in finished.out
    assert [path.name for path in Path().glob("labels*")] == ["labels.csv"]


def test_a_draw_that_would_certify_nothing_is_not_suggested(pets, cli):
    assert "none is suggested" in cli(*CERTIFY, "--max-error", "0.02").out
    assert cli(*CERTIFY, "--max-error", "0.02", "--json").json["suggested_draw"] is None


def test_a_filled_in_table_certifies_the_sure_rows(pets, cli):
    before = Path("labels.csv").read_bytes()
    assert cli(*DRAW, 100).code == 0
    drawn = read_rows("labels.checks.csv")
    assert len(drawn) == 100
    assert {(*row, row["label"]) for row in drawn} == {("image", "label", "")}
    fill_in(pets)
    summary = cli(*CERTIFY, "--json").json
    rows = read_rows("labels.certified.csv")
    marked = [
        (r["label"], right)
        for r, right in zip(rows, pets.expected, strict=True)
        if r["certified"] == "true"
    ]
    assert len(marked) == summary["certified"] >= 240
    assert sum(label != right for label, right in marked) <= 0.1 * len(marked)
    assert sum(c["certified"] for c in summary["classes"].values()) == len(marked)
    assert {row["label"] for row in rows} == {*pets.classes}
    assert Path("labels.csv").read_bytes() == before
    assert "Coverage" in cli(*CERTIFY).out


@pytest.mark.parametrize("flaw", [{"leave": 1}, {"source": "openai:some-model"}])
def test_nothing_is_certified_until_a_person_has_checked_every_row(pets, cli, flaw):
    cli(*DRAW, 100)
    fill_in(pets, **flaw)
    finished = cli(*CERTIFY, "--json")
    assert (finished.code, finished.json["stage"]) == (4, "checking")
    assert "wrong" not in finished.json
    assert not Path("labels.certified.csv").exists()


def test_a_hard_row_cannot_be_swapped_for_another(pets, cli):
    cli(*DRAW, 100)
    drawn = [row["image"] for row in read_rows("labels.checks.csv")]
    shutil.copy(pets.truth, "labels.checks.csv")
    rows = [row.values() for row in read_rows(pets.truth) if row["image"] != drawn[0]]
    write_rows("labels.checks.csv", [("image", "label"), *rows])
    assert cli(*CERTIFY, "--json").json["checked"] == 99


def test_the_draw_fixes_the_target(pets, cli):
    cli(*DRAW, 100)
    for flags in (["--max-error", "0.2"], ["--per-class"]):
        finished = cli(*CERTIFY, *flags)
        assert (finished.code, "drawn for --max-error 0.1," in finished.err) == (2, True)


def test_a_further_round_doubles_the_sample_and_shares_the_risk(pets, cli):
    cli(*DRAW, 50)
    assert "Check the last 50" in cli(*DRAW, 50).err
    fill_in(pets)
    first, checks = cli(*CERTIFY, "--json").json, read_rows("labels.checks.csv")
    assert "use --draw 50" in cli(*DRAW, 10).err
    assert cli(*DRAW, 50, "--json").json["drawn"] == 100
    assert read_rows("labels.checks.csv")[:50] == checks
    fill_in(pets)
    second = cli(*CERTIFY, "--json").json
    assert (second["rounds"], second["checked"]) == (2, 100)
    assert second["certified"] > first["certified"]
    assert sum(map(risk_of_round, range(1, 15))) < RISK


def test_relabelling_voids_the_certificate_but_sorting_does_not(pets, cli):
    cli(*DRAW, 100)
    fill_in(pets)
    summary, checks = cli(*CERTIFY, "--json").json, read_rows("labels.checks.csv")
    rewrite(lambda rows: rows[::-1])
    assert cli(*CERTIFY, "--json").json == summary
    rewrite(lambda rows: [rows[0] | {"label": "cat"}, *rows[1:]])
    assert "voids the certificate" in cli(*CERTIFY).err
    assert "To certify" in cli(*CERTIFY, "--max-error", "0.1").out
    assert cli(*DRAW, 100, "--json").json["checked"] == 0
    assert read_rows("labels.checks-1.csv") == checks
    assert len(read_rows("labels.corrections.csv")) == 100
    assert {r["image"] for r in read_rows("labels.checks.csv")} != {r["image"] for r in checks}


def test_per_class_finds_a_rare_class_that_the_overall_bound_hides(predicted, cli):
    pets = predicted(tests=300, wrong=0, shots=0, edge=8)
    rewrite(lambda rows: [*rows[:-4], *(row | {"label": "wolf"} for row in rows[-4:])])
    cli(*DRAW, 150, "--per-class")
    labels = {row["image"]: row["label"] for row in read_rows("labels.csv")}
    drawn = Counter(labels[row["image"]] for row in read_rows("labels.checks.csv"))
    assert sorted(drawn.values()) == [4, 48, 49, 49]
    fill_in(pets)
    classes = cli(*CERTIFY, "--json").json["classes"]
    assert classes["wolf"] == {"labelled": 4, "certified": 0, "checked": 4, "wrong": 4}
    assert classes["cat"]["certified"] == classes["cat"]["labelled"]


def test_only_a_models_answers_are_drawn(pets, cli):
    changes = [{"source": "human"}, {"status": "unreadable", "label": ""}, {}]
    rewrite(lambda rows: [row | changes[number % 3] for number, row in enumerate(rows)])
    assert cli(*DRAW, 500, "--json").json["drawn"] == 100


def test_several_labels_agree_in_any_order(pets, cli):
    rewrite(lambda rows: [row | {"label": "a;b"} for row in rows])
    cli(*DRAW, 60)
    rows = [(row["image"], "b; a") for row in read_rows("labels.checks.csv")]
    write_rows("labels.checks.csv", [("image", "label"), *rows])
    assert cli(*CERTIFY, "--json").json["certified"] == 300


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (CERTIFY, "such as --max-error 0.03"),
        ((*CERTIFY, "--max-error", "3"), "between 0 and 1"),
        ((*DRAW, "0"), "1 or more"),
        (("certify", "images"), "not a table"),
        (("certify", "absent.csv"), "cannot be read"),
        (("certify", "odd.csv"), "line 2: the confidence"),
    ],
)
def test_bad_input_names_its_cause(predicted, cli, arguments, cause):
    predicted()
    write_rows("odd.csv", [("image", "label", "confidence"), ("a.png", "cat", "high")])
    finished = cli(*arguments)
    assert (finished.code, cause in finished.err) == (2, True)


def check_all_as(label, **more):
    rows = [(row["image"], label, *more.values()) for row in read_rows("labels.checks.csv")]
    write_rows("labels.checks.csv", [("image", "label", *more), *rows])


def test_a_class_that_only_a_person_used_is_not_respelt(pets, cli):
    rewrite(lambda rows: [row | {"label": "A"} for row in rows])
    write_rows("labels.corrections.csv", [("image", "label"), ("other.png", "a")])
    cli(*DRAW, 60)
    check_all_as("a")
    assert cli(*CERTIFY, "--json").json["certified"] == 0


def test_classes_that_differ_only_in_case_are_different_answers(pets, cli):
    rewrite(lambda rows: [row | {"label": "A" if n else "a"} for n, row in enumerate(rows)])
    cli(*DRAW, 60)
    check_all_as("a")
    assert cli(*CERTIFY, "--json").json["certified"] == 0


@pytest.mark.parametrize(
    ("typed", "label", "status"), [("B; A", "b;a", "ok"), ("(No Class)", "", "unknown")]
)
def test_checks_take_the_tables_own_spelling(pets, cli, typed, label, status):
    rewrite(lambda rows: [row | {"label": "a;b"} for row in rows])
    cli(*DRAW, 60)
    check_all_as(typed)
    cli(*CERTIFY)
    rows = [row for row in read_rows("labels.certified.csv") if row["source"] == "human"]
    assert {(row["label"], row["status"]) for row in rows} == {(label, status)}


def test_a_blank_label_with_a_note_beside_it_is_no_check(pets, cli):
    cli(*DRAW, 60)
    check_all_as("", status="to do")
    assert cli(*CERTIFY, "--json").json["checked"] == 0


def test_it_says_why_filled_in_rows_do_not_count(pets, cli):
    cli(*DRAW, 60)
    fill_in(pets, source="scanner")
    assert "source is not human" in cli(*CERTIFY).err


def test_deleted_rows_come_back_to_be_checked(pets, cli):
    cli(*DRAW, 60)
    fill_in(pets)
    first, *rest = read_rows("labels.checks.csv")
    write_rows("labels.checks.csv", [("image", "label"), *(row.values() for row in rest)])
    assert cli(*CERTIFY).code == 4
    assert read_rows("labels.checks.csv") == [*rest, first | {"label": ""}]


def test_a_correction_that_overrules_a_check_is_named(pets, cli):
    cli(*DRAW, 60)
    fill_in(pets)
    image = read_rows("labels.checks.csv")[0]["image"]
    write_rows("labels.corrections.csv", [("image", "label"), (image, "wolf")])
    assert image in cli(*CERTIFY).err


def test_a_table_without_confidences_gets_a_forecast(pets, cli):
    rewrite(lambda rows: [{"image": row["image"], "label": row["label"]} for row in rows])
    plan = cli(*CERTIFY, "--max-error", "0.1", "--json").json
    (suggested,) = (row for row in plan["forecast"] if row["draw"] == plan["suggested_draw"])
    assert suggested["coverage"] > 0.6
    assert "With no confidences" in cli(*CERTIFY, "--max-error", "0.1").out


def test_certifying_again_keeps_an_added_column_and_a_copy_of_an_edited_label(pets, cli):
    def certify_after(**typed):
        first, *others = read_rows("labels.certified.csv")
        first |= typed
        write_rows("labels.certified.csv", [first, first.values(), *(r.values() for r in others)])
        assert cli(*CERTIFY).code == 0
        return read_rows("labels.certified.csv")[0]

    cli(*DRAW, 100)
    fill_in(pets)
    cli(*CERTIFY)
    image = next(r["image"] for r in read_rows("labels.certified.csv") if r["source"] != "human")
    write_rows("labels.corrections.csv", [("image", "label"), (image, "wolf")])
    row = certify_after(note="blurred")
    assert (row["note"], list(Path().glob("*.before-*"))) == ("blurred", [])
    assert certify_after(label="mine") == row
    assert read_rows("labels.certified.before-1.csv")[0]["label"] == "mine"


def test_several_labels_are_listed_by_class_and_not_by_combination(pets, cli):
    labels = ("a;b", "b;c", "a;b;c")
    rewrite(lambda rows: [row | {"label": labels[n % 3]} for n, row in enumerate(rows)])
    cli(*DRAW, 300)
    rows = [(row["image"], row["label"]) for row in read_rows("labels.csv")]
    write_rows("labels.checks.csv", [("image", "label"), (rows[0][0], "a"), *rows[1:]])
    assert cli(*CERTIFY, "--json").json["classes"] == {
        "a": {"labelled": 200, "certified": 199, "checked": 200, "wrong": 0},
        "b": {"labelled": 300, "certified": 299, "checked": 300, "wrong": 1},
        "c": {"labelled": 200, "certified": 200, "checked": 200, "wrong": 0},
    }
