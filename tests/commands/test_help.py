import re
import subprocess
import sys

import pytest

from tests.manual.test_pages import ROOT
from tests.released.surface import commands

FLAGS = commands()
GROUPS = [path for path in FLAGS if any(other.startswith(f"{path} ") for other in FLAGS)]
MOST_EVERYDAY = 8


@pytest.fixture(autouse=True)
def usual_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def help_of(cli, path):
    done = cli(*path.split()[1:], "--help")
    assert (done.code, done.err) == (0, "")
    return done.out


def sections(page):
    """For each heading, what can be typed."""
    blocks = re.findall(r"^(\S.*):\n((?:  .*\n)+)", page, re.MULTILINE)
    return {name: re.findall(r"^  (\S+(?: \S+)*)", text, re.MULTILINE) for name, text in blocks}


@pytest.mark.parametrize("path", FLAGS)
def test_help_shows_every_flag_with_a_few_everyday_ones_first_and_no_python_type(cli, path):
    page = help_of(cli, path)
    assert not re.search(r"<(bool|str|int|float|path|list)|\bNone\b|[{}]|x>=", page)
    assert max(map(len, page.splitlines())) < 80
    found = sections(page)
    shown = " ".join(term for terms in found.values() for term in terms)
    flags = {spelling for spelling in FLAGS[path] if spelling.startswith("-")}
    assert set(re.findall(r"(?<!\S)-[\w-]+", shown)) == flags | {"-h", "--help"}
    if path not in GROUPS:
        first, *_, last = (heading for heading in found if heading != "Arguments")
        assert (first, last) == ("Everyday options", "Other options")
        assert len(found[first]) <= MOST_EVERYDAY


def test_a_switch_has_no_value_and_other_options_name_theirs(cli):
    page = help_of(cli, "manyshot label")
    found = sections(page)
    assert page.startswith("Usage: manyshot label [OPTIONS] IMAGES...\n")
    assert {"-e, --examples PATH", "--budget USD", "--dry-run"} <= set(found["Everyday options"])
    assert "--self-train, --no-self-train" in found["The local labeler"]
    assert "The table to write. Default: labels.csv." in page


def test_the_manual_groups_the_options_as_the_help_does(cli):
    _, *parts = re.split(r"^## ", (ROOT / "docs/options.md").read_text("utf-8"), flags=re.MULTILINE)
    written = [(p.split("\n")[0], re.findall(r"^\| `(--[\w-]+)", p, re.MULTILINE)) for p in parts]
    shown = [
        (heading, re.findall(r"(?:^|^-\w, )(--(?!help)[\w-]+)", "\n".join(terms), re.MULTILINE))
        for heading, terms in sections(help_of(cli, "manyshot label")).items()
    ]
    assert [group for group in written if group[1]] == [group for group in shown if group[1]]


def test_the_everyday_commands_come_first(cli):
    heading, names = next(iter(sections(help_of(cli, "manyshot")).items()))
    assert heading == "Everyday commands"
    assert names == ["label", "review", "certify", "count", "export"]


@pytest.mark.parametrize("path", GROUPS)
def test_with_no_command_they_are_all_listed(cli, path):
    done = cli(*path.split()[1:])
    assert (done.code, done.out) == (2, help_of(cli, path))
    below = {other.rpartition(" ")[2] for other in FLAGS if other.rpartition(" ")[0] == path}
    assert below <= {term for terms in sections(done.out).values() for term in terms}


def test_help_imports_nothing_heavy():
    code = (
        "import atexit, sys; from manyshot.cli import main; "
        "atexit.register(lambda: print({'numpy', 'PIL', 'pandas'} & set(sys.modules))); "
        "main(['label', '--help'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n")
