"""Write what is made from core/options.py: Python's typed keywords, and the manual's tables.

Run it after adding or changing an option. A test fails while either file is out of date.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from manyshot.cli.commands import app
from manyshot.core.declarations import Heading, declarations_of, names_in
from manyshot.core.options import (
    FOR_COUNTING,
    FOR_EMBEDDING,
    FOR_EXPORTING,
    FOR_SCORING,
    FOR_SEARCHING,
    FOR_TEACHING,
    Options,
)

ROOT = Path(__file__).parents[1]
KEYWORDS, MANUAL = ROOT / "src/manyshot/core/keywords.py", ROOT / "docs/options.md"
DECLARED = declarations_of(Options)

_TABLES = re.compile(r"(?<=<!-- Written by scripts/generate_options.py -->\n).*(?=<!-- End)", re.S)
_KEYWORDS_HEAD = '''\
"""The options as typed keywords of the Python API. None stands for the default.

Written by scripts/generate_options.py from options.py, which is the file to edit.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from manyshot.core.paths import StrPath
'''


def current_texts() -> dict[Path, str]:
    manual = _TABLES.sub(lambda _: "\n".join(_tables()), MANUAL.read_text("utf-8"))
    return {KEYWORDS: _keywords(), MANUAL: manual}


def _keywords() -> str:
    classes = [
        _typed_dict("CountKeywords", "TypedDict", FOR_COUNTING),
        _typed_dict("ExportKeywords", "TypedDict", FOR_EXPORTING),
        _typed_dict("ScoreKeywords", "TypedDict", FOR_SCORING),
        _typed_dict("EmbedKeywords", "TypedDict", FOR_EMBEDDING),
        _typed_dict("SearchKeywords", "TypedDict", FOR_SEARCHING),
        _typed_dict("FitKeywords", "TypedDict", FOR_TEACHING),
        _typed_dict("LabelKeywords", "FitKeywords", names_in(Options) - FOR_TEACHING),
    ]
    return "\n\n".join([_KEYWORDS_HEAD, *classes])


def _typed_dict(name: str, base: str, names: frozenset[str]) -> str:
    types = {key: DECLARED[key].kind.keyword_type.replace("'", '"') for key in sorted(names)}
    keys = "".join(f"    {key}: {annotation} | None\n" for key, annotation in types.items())
    return f"class {name}({base}, total=False):\n{keys}"


def _tables() -> Iterator[str]:
    """They follow `label --help-all`, which also has the flags that are no keywords."""
    group: Any = typer.main.get_command(app)
    flags = [one for one in group.commands["label"].params if one.param_type_name == "option"]
    for heading in Heading:
        rows = [_row(one) for one in flags if (one.rich_help_panel or Heading.EVERYDAY) == heading]
        if rows:
            yield from ("", f"## {heading}", "", "| Option | Default | Meaning |", "|---|---|---|")
            yield from rows
    yield from ("", "")


def _row(flag: Any) -> str:
    declared = DECLARED.get(flag.name)
    spellings = ", ".join(f"`{spelling}`" for spelling in (*flag.opts, *flag.secondary_opts))
    if declared and declared.unset:
        default = re.sub(r"^\[?[a-z]", lambda first: first[0].upper(), declared.unset)
    elif flag.is_flag:
        default = "On" if flag.default else "Off"
    else:
        default = "" if flag.default in (None, "") else f"`{flag.default}`"
    return f"| {spellings} | {default} | {(declared or flag).help} |"


if __name__ == "__main__":
    for path, text in current_texts().items():
        path.write_text(text, "utf-8", newline="\n")
