import re
import subprocess
import sys

import pytest
import typer

from manyshot.cli.commands import app


def flags_of(command, path="manyshot"):
    spellings = {word for one in command.params for word in (*one.opts, *one.secondary_opts)}
    yield path, {word for word in spellings if word.startswith("-")}
    for name, below in getattr(command, "commands", {}).items():
        yield from flags_of(below, f"{path} {name}")


FLAGS = dict(flags_of(typer.main.get_command(app)))
GROUPS = [path for path in FLAGS if any(other.startswith(f"{path} ") for other in FLAGS)]
MOST_EVERYDAY = 8


@pytest.fixture(autouse=True)
def usual_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def help_of(cli, path, flag="--help-all"):
    done = cli(*path.split()[1:], flag)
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
    assert set(re.findall(r"(?<!\S)-[\w-]+", shown)) == FLAGS[path]
    assert not re.search(r"\w-$", page, re.MULTILINE), "A line breaks inside a flag."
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


@pytest.mark.parametrize("path", FLAGS)
@pytest.mark.parametrize("columns", ["80", "100"])
def test_help_fits_on_a_screen_and_says_where_the_rest_is(cli, monkeypatch, path, columns):
    monkeypatch.setenv("COLUMNS", columns)
    page, whole = help_of(cli, path, "--help"), help_of(cli, path)
    assert len(page.splitlines()) <= 40
    if page != whole:
        short, left_out = sections(page), sections(whole)
        assert short.pop("More") == ["--help-all"]
        assert short == {heading: left_out.pop(heading) for heading in short}
        assert f"Show {sum(map(len, left_out.values()))} more options" in page


def test_the_everyday_commands_come_first(cli):
    heading, names = next(iter(sections(help_of(cli, "manyshot")).items()))
    assert heading == "Everyday commands"
    assert names == ["label", "search", "review", "certify", "count", "export"]


@pytest.mark.parametrize("path", GROUPS)
def test_with_no_command_they_are_all_listed(cli, path):
    done = cli(*path.split()[1:])
    assert (done.code, done.err) == (2, help_of(cli, path))
    below = {other.rpartition(" ")[2] for other in FLAGS if other.rpartition(" ")[0] == path}
    assert below <= {term for terms in sections(done.err).values() for term in terms}


def test_help_imports_nothing_heavy():
    code = (
        "import atexit, sys; from manyshot.cli import main; "
        "atexit.register(lambda: print({'numpy', 'PIL', 'pandas'} & set(sys.modules))); "
        "main(['label', '--help'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n")
