"""The table's column for groups of images that resemble each other and no example."""

from dataclasses import replace
from pathlib import Path

import pytest

from manyshot.jobs import label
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
