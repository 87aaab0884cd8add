"""What the table, the summary and a report say of groups of images that resemble no example."""

from dataclasses import replace
from pathlib import Path

import pytest

from manyshot.jobs import evaluate, label
from manyshot.labels.table import LabelTable
from tests.commands.test_rerun import column, copies, edit
from tests.support import read_rows, write_rows


@pytest.fixture
def run(pets, cli, monkeypatch):
    """Labels the pets, and puts the rows of `groups` into those groups."""
    assess = label.assess

    def run(groups, *flags, images="images"):
        def with_groups(task, items, predictions, *more):
            for number, group in groups.items():
                predictions[number] = replace(predictions[number], unfamiliar=group)
            return assess(task, items, predictions, *more)

        monkeypatch.setattr(label, "assess", with_groups)
        assert cli("label", images, "-e", "examples", *flags, *pets.flags).code == 0

    with pets.served():
        yield run


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_each_run_renews_the_groups_and_drops_the_column_with_the_last(run, suffix):
    path = Path(f"labels.{suffix}")
    for groups in ({0: 1, 2: 2}, {1: 1}, {}):
        run(groups, "-o", str(path))
        table = LabelTable(path)
        assert {n: row.unfamiliar for n, row in enumerate(table.rows) if row.unfamiliar} == groups
        assert table.columns[7:] == ["unfamiliar"] * bool(groups) + ["content_hash"]
    assert not copies()


def test_an_inputs_column_of_that_name_keeps_one_name_and_its_edits(run):
    write_rows("list.csv", [("image", "unfamiliar"), *((f"images/{n}.png", 7) for n in range(3))])
    run({}, images="list.csv")
    edit({2: {"input_unfamiliar": "8"}})
    for groups in ({0: 1}, {}):
        run(groups, images="list.csv")
        assert column("input_unfamiliar") == ["7", "7", "8"]
    assert list(read_rows("labels.csv")[0])[7:] == ["content_hash", "input_unfamiliar"]
    assert not copies()


def test_a_column_that_a_person_added_is_kept_and_names_no_group(run):
    run({})
    edit({0: {"unfamiliar": "3"}})
    assert not any(row.unfamiliar for row in LabelTable(Path("labels.csv")).rows)
    run({1: 1})
    assert (column("unfamiliar")[:2], column("input_unfamiliar")[:2]) == (["", "1"], ["3", ""])


@pytest.fixture
def with_a_group(pets, monkeypatch):
    """Any run finds that the first three images are a group."""
    assess = label.assess

    def with_groups(task, items, predictions, *more, **named):
        found = assess(task, items, predictions, *more, **named)
        for number in range(3):
            predictions[number] = replace(predictions[number], unfamiliar=1)
        group = {"group": 1, "images": 3, "labelled_as": {"cat": 1, "<dog>": 2}}
        found.summary["unfamiliar"] = [group | {"typical": [items[2].name]}]
        return found

    for job in (label, evaluate):
        monkeypatch.setattr(job, "assess", with_groups)
    with pets.served():
        yield pets.flags


def test_label_says_what_was_found_and_how_to_name_it(with_a_group, cli):
    said = cli("label", "images", "-e", "examples", *with_a_group).out
    assert "The examples may lack a class: 3 images resemble each other and no example." in said
    assert "Group 1: 3 images, closest to <dog> (2), cat (1)." in said
    assert f"The most typical:\n    {Path('images/2.png')}" in said
    assert "Their confidence was lowered" in said
    assert "manyshot review labels.csv --examples" in said


def test_evals_report_shows_the_most_typical(with_a_group, cli):
    said = cli("eval", "truth.csv", "-e", "examples", "-o", "out", *with_a_group, "--json").json
    section = Path(said["report"]).read_text().split("resemble no example</h2>")[1].split("<h2>")[0]
    assert "closest to &lt;dog&gt; (2), cat (1)" in section
    assert (section.count("<img"), "2.png" in section) == (1, True)
