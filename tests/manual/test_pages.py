import re
from pathlib import Path

import pytest

from scripts.generate_options import current_texts

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize(("path", "text"), current_texts().items(), ids=["keywords", "manual"])
def test_what_is_made_from_the_options_is_current(path, text):
    assert path.read_text("utf-8") == text, "Run python scripts/generate_options.py"


def test_the_files_and_names_on_the_architecture_page_exist():
    page, source = (ROOT / "docs/architecture.md").read_text("utf-8"), ROOT / "src/manyshot"
    folders = (ROOT, source, *source.glob("labelers/*/"), ROOT / "tests/released")
    for path in re.findall(r"`([\w/]+\.(?:py|toml)|\w+/[\w/]+)`", page):
        assert any((folder / path).exists() for folder in folders), path
    code = "".join(path.read_text("utf-8") for path in source.rglob("*.py"))
    for name in set(re.findall(r"`(_?[A-Z]\w+)(?:\.\w+)?`", page)):
        assert re.search(rf"^(class {name}\b|{name}[: ])", code, re.MULTILINE), name
