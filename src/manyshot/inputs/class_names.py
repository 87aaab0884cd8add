"""Class names: reading `--classes`, and telling when two spellings are one class."""

import csv
import difflib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from pathlib import Path

from manyshot.core.class_tree import SEPARATOR, branches_of, steps_of
from manyshot.core.errors import InputError
from manyshot.core.paths import StrPath
from manyshot.core.wording import abridged
from manyshot.inputs.tables.cells import (
    SEPARATORS,
    WORKBOOK_SUFFIXES,
    NumberedRows,
    only_sheet,
    read_sheets,
    read_text,
    split_rows,
)
from manyshot.inputs.tables.headers import squash

_NAME_HEADINGS = ("name", "class", "classname", "classes", "label", "labels", "category")
_STRAY_MARKS = re.compile(r"""^["'.,]+(?=[^\W\d])|(?<=\w\w)["'.,;:]+$""")
_INVISIBLE = re.compile(r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_](?=[^\W\d_])")

Classes = StrPath | Iterable[str] | Mapping[str, str]
Pairs = list[tuple[str, str]]


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def loosely(name: str) -> str:
    """One form for `Sea lion`, `sea_lion` and `sea lion.`, but not for `A+` and `A-`."""
    name = _INVISIBLE.sub("", name) or name
    is_a_symbol = len(name) < 3  # Otherwise, full-width letters are plain ones.
    bare = _STRAY_MARKS.sub("", fold(name if is_a_symbol else unicodedata.normalize("NFKC", name)))
    return _BETWEEN_WORDS.sub(" ", bare) if bare else name


def split_label(label: str) -> list[str]:
    """The class names in a cell that joins several with `;`."""
    return [name.strip() for name in label.split(";") if name.strip()]


class ClassIndex:
    """Finds a class by its exact name or, where that is unambiguous, by another spelling.

    In a tree the end of a path will do for the whole, and it finds `branches` too.
    """

    def __init__(
        self, classes: Iterable[str], is_tree: bool = False, branches: bool = True
    ) -> None:
        self._exact = dict.fromkeys(classes)
        self._alike, self._by_end = defaultdict(list), defaultdict(list)
        if is_tree and branches:
            self._exact |= dict.fromkeys(branches_of(self._exact))
        for name in self._exact:
            self._alike[loosely(name)].append(name)
            steps = _loose_steps(name) if is_tree else ()
            for start in range(len(steps)):
                self._by_end[steps[start:]].append(name)

    def candidates(self, name: str) -> list[str]:
        if name in self._exact:
            return [name]
        alike = self._alike.get(loosely(name), [])
        alike = [other for other in alike if fold(other) == fold(name)] or alike
        return alike or self._by_end.get(_loose_steps(name), [])

    def find(self, name: str) -> str | None:
        return found[0] if len(found := self.candidates(name)) == 1 else None

    def require(self, name: str, place: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        if self._by_end and (several := self.candidates(name)):
            raise InputError(f"{place}: {name!r} could be {abridged(several)}; give its path.")
        near = difflib.get_close_matches(name, self._exact, n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"the classes are {abridged(self._exact)}."
        raise InputError(f"{place}: unknown class {name!r}; {hint}")


def _loose_steps(path: str) -> tuple[str, ...]:
    return tuple(map(loosely, steps_of(path)))


def as_leaves(classes: Mapping[str, str]) -> dict[str, str]:
    """Paths with their descriptions, without the branches, each of which gets one spelling."""
    spelt, paths = dict[tuple[str, ...], str](), dict[str, str]()
    for name, description in classes.items():
        *above, own = steps_of(name)
        steps = _loose_steps(name)
        above = [spelt.setdefault(steps[:n], step) for n, step in enumerate(above, 1)]
        paths.setdefault(SEPARATOR.join([*above, own]), description)
    return {path: text for path, text in paths.items() if _loose_steps(path) not in spelt}


def read_classes(given: Classes) -> dict[str, str]:
    """Class names in the given order, each with its description or ''."""
    if isinstance(given, Mapping):
        pairs = [(str(name), str(text or "")) for name, text in given.items()]
    elif not isinstance(given, str | os.PathLike):
        names = list(map(str, given))  # A set's order changes from run to run.
        pairs = [(name, "") for name in (sorted(names) if isinstance(given, Set) else names)]
    elif _means_a_file(given):
        pairs = _read_class_file(Path(given).expanduser())
    else:
        rows = csv.reader(str(given).splitlines(), skipinitialspace=True)
        pairs = [(name, "") for row in rows for name in row]
    pairs = [(name.strip(), " ".join(text.split())) for name, text in pairs if name.strip()]
    if repeated := [name for name, count in Counter(n for n, _ in pairs).items() if count > 1]:
        raise InputError(f"The class {repeated[0]!r} is listed twice.")
    if not pairs:
        raise InputError("The list of classes is empty.")
    return dict(pairs)


def listed_classes(given: Classes | None) -> set[str]:
    """Those of `--classes`, folded, for a reader to tell which of a source's names are classes."""
    return set() if given is None else {*map(fold, read_classes(given))}


def _means_a_file(given: StrPath) -> bool:
    if not isinstance(given, str):
        return True
    return os.path.isfile(given) or (  # noqa: PTH113 (a long list is too long a name for Path)
        "," not in given and given.lower().endswith((".txt", ".csv", ".tsv", *WORKBOOK_SUFFIXES))
    )


def _read_class_file(path: Path) -> Pairs:
    """A table with a name column, or one class a line with its description after a colon."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return _from_workbook(path)
    text = re.sub(r"^```.*", "", read_text(path), flags=re.MULTILINE)  # Pasted from a chat.
    likeliest = max(SEPARATORS, key=text.count) if suffix in (".csv", ".tsv") else None
    readings = {one: split_rows(text, one, path, strict=one == likeliest) for one in SEPARATORS}
    headed = [pairs for rows in readings.values() if (pairs := _under_header(rows)) is not None]
    if headed:
        # With one column, the right separator is one that cuts no name short.
        return max(headed, key=lambda pairs: (_described(pairs), _letters_in_names(pairs)))
    if suffix in (".csv", ".tsv"):
        # A separator that only some rows have is part of a name.
        usual = [r for r in readings.values() if sum(len(c) > 1 for _, c in r) > len(r) / 2]
        plain = readings["\t" if suffix == ".tsv" else ","]
        return min(map(_without_header, usual or [plain]), key=_letters_in_names)
    lines = [re.sub(r"\t|:\s", ": ", line, count=1) for line in text.splitlines() if line.strip()]
    if len(lines) == 1 and ": " not in lines[0]:
        return [(name, "") for name in next(csv.reader(lines, skipinitialspace=True))]
    return [line.partition(": ")[::2] for line in lines]


def _from_workbook(path: Path) -> Pairs:
    sheets = read_sheets(path)
    headed = {
        name: pairs for name, rows in sheets.items() if (pairs := _under_header(rows)) is not None
    }
    described = {name: pairs for name, pairs in headed.items() if _described(pairs)}
    plain = {name: _without_header(rows) for name, rows in sheets.items()}
    return only_sheet(path, described or headed or plain) or []


def _described(pairs: Pairs) -> int:
    return sum(bool(description) for _, description in pairs)


def _letters_in_names(pairs: Pairs) -> int:
    return sum(len(name) for name, _ in pairs)


def _without_header(rows: NumberedRows) -> Pairs:
    if len(rows) == 1:
        return [(name, "") for name in rows[0][1]]
    # A sheet's table may start to the right of its first column.
    left = min((cells.index(next(filter(None, cells))) for _, cells in rows), default=0)
    return [(cells[left], ", ".join(filter(None, cells[left + 1 :]))) for _, cells in rows]


def _under_header(rows: NumberedRows) -> Pairs | None:
    headed = None
    for index, (_, cells) in enumerate(rows[:10]):
        header = [squash(cell) for cell in cells]
        name = next((header.index(h) for h in _NAME_HEADINGS if h in header), None)
        # Below the first line, a lone "label" is more likely a class than a heading.
        if name is not None and (index == 0 or "description" in header):
            text = header.index("description") if "description" in header else None
            body = [cells + [""] * len(header) for _, cells in rows[index + 1 :]]
            headed = [(row[name], "" if text is None else row[text]) for row in body]
    return headed
