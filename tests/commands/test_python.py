"""The commands on a table from Python, and how a result shows in a notebook."""

import inspect
import re
from html.parser import HTMLParser
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
import typer

import manyshot
from manyshot.cli.commands import app
from manyshot.core import progress
from manyshot.core.errors import InputError
from tests.support import read_rows, write_rows
from tests.trust.conftest import blurry  # noqa: F401
from tests.trust.support import check_all


@pytest.fixture
def pets(blurry):  # noqa: F811
    return blurry(0.3, shots=6, tests=60)


@pytest.fixture
def result(pets):
    return manyshot.label("images", "examples", output="labels.csv", progress=False)


@pytest.mark.parametrize("name", ["count", "score", "certify", "export"])
def test_a_function_takes_what_its_command_does(name):
    function, command = getattr(manyshot, name), typer.main.get_command(app).commands[name]
    parameters = dict(inspect.signature(function).parameters)
    keywords = set()
    if parameters.pop("options", None):
        keywords = get_args(get_type_hints(function)["options"])[0].__annotations__.keys()
    flags = {one.name: one for one in command.params if one.name != "as_json"}
    assert (parameters.keys() | keywords) - {"progress"} == flags.keys()
    for key, parameter in parameters.items():
        if key != "progress" and not flags[key].required:
            assert parameter.default == (None if flags[key].multiple else flags[key].default), key


def test_count_gives_the_commands_summary_and_a_table(result, cli, monkeypatch):
    printed = cli("count", "labels.csv", "--by", "status", "--json").json
    assert manyshot.count("labels.csv", by="status").summary == printed
    monkeypatch.chdir("images")
    table = manyshot.count(result).table
    assert dict(zip(table["class"], table.estimate, strict=True)) == dict.fromkeys(
        ["cat", "dog", "fox"], 20
    )


def test_score_takes_results_whether_written_or_not(result, cli):
    assert (
        manyshot.score(result, "truth.csv").summary
        == cli("score", "labels.csv", "truth.csv", "--json").json
    )
    unwritten = manyshot.label("images", "examples", progress=False)
    cats = unwritten.table[["image"]].assign(label="cat")
    found = manyshot.score(unwritten, "truth.csv", against=cats)
    assert found.summary["against"]["verdict"] == "better"
    assert found.table.set_index("class").loc["dog"].tolist() == [20, 1, 1, 1]


def test_certify_goes_through_its_stages_and_export_follows(pets, result):
    plan = manyshot.certify(result, max_error=0.2)
    assert plan.summary["stage"] == "planning"
    assert {"draw", "coverage"} <= {*plan.table}
    with pytest.raises(manyshot.InputError, match="--seed must be"):
        manyshot.certify(result, max_error=0.2, draw=30, seed=-1)
    assert manyshot.certify(result, max_error=0.2, draw=30).summary["stage"] == "checking"
    check_all(pets)
    found = manyshot.certify(result, catch=["cat", "dog"])
    assert found.table.certified.sum() == found.summary["certified"] > 30
    written = manyshot.export(result, "final.csv", trusted=True).summary
    assert written["items"] == len(read_rows("final.csv")) >= found.summary["certified"]
    assert manyshot.export(Path("labels.csv"), "sorted").summary["files"] == 60


def test_what_cannot_work_is_refused(result):
    for given in (manyshot.label("images", "examples", progress=False), result.table):
        with pytest.raises(InputError, match=r'output="labels\.csv"'):
            manyshot.count(given)
    with pytest.raises(TypeError, match="no use for the option 'shots'"):
        manyshot.count(result, shots=3)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text.append(data)


def test_a_notebook_gets_a_bounded_grid_in_which_names_are_text(pets):
    name = '<script>"x"<b>'
    rows = [(p, name if p.parent.name == "cat" else "dog") for p in pets.examples.glob("*/*")]
    write_rows("known.csv", [("image", "label"), *rows])
    Path("images/1.png").write_text("not an image")
    result = manyshot.label("images", "known.csv", output="labels.csv", progress=False)
    page = Page(result._repr_html_())
    assert (page.tags.count("figure"), page.tags.count("img")) == (24, 23)
    assert any(re.fullmatch(rf"{name} \(\d+%\)", text) for text in page.text)
    assert "unreadable" in page.text
    counts = Page(manyshot.count(result)._repr_html_())
    assert name in counts.text
    assert {"script", "b"}.isdisjoint([*page.tags, *counts.tags])


def test_several_attributes_show_and_count_together_and_one_may_be_a_tree(pets):
    paths = {"cat": "tame/cat", "dog": "tame/dog", "fox": "wild/fox"}
    rows = [(p, paths[p.parent.name], p.parent.name == "dog") for p in pets.examples.glob("*/*")]
    write_rows("known.csv", [("image", "kind", "barks"), *rows])
    asked = {"attribute": ["kind", "barks"], "class_level": "all", "output": "labels.csv"}
    result = manyshot.label("images", "known.csv", progress=False, **asked)
    shown = {text.partition(" (")[0] for text in Page(result._repr_html_()).text}
    assert {"kind", "tame/cat", "barks", "True"} <= shown
    table = manyshot.count(result).table
    assert table[table["class"] == "tame"].estimate.tolist() == [40]
    assert {*table.attribute} == {"kind", "barks"}


def test_off_a_terminal_only_the_command_line_logs_its_progress(pets, cli, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LOG_LINES", -1)
    monkeypatch.setattr(progress, "_SECONDS_A_STEP", 0)
    assert "30/60" in cli("label", "images", "-e", "examples").err
    manyshot.label("images", "examples")
    assert "/60" not in "".join(capsys.readouterr())
