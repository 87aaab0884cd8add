"""Cells that hold several labels: as a list, or with a separator between them."""

import ast
import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from shlex import quote
from typing import Any

from manyshot.errors import InputError
from manyshot.inputs.classes import fold, listed_classes
from manyshot.tables.cells import parsed_json
from manyshot.tables.settings import ReadSettings
from manyshot.tables.values import Listed, as_names
from manyshot.task import Labels

logger = logging.getLogger(__name__)

Splitter = Callable[[str], Labels]

_BY_NAME = {"space": " ", "tab": "\t", "\\t": "\t"}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_ENTRY = re.compile(rf"""{_QUOTED.pattern}|[^,\s'"][^,]*""")
_BRACKETS = ("[]", "()", "{}")


def splitter_for(table: str, cells: Iterable[str], settings: ReadSettings) -> Splitter | None:
    """None if each cell is one name, or may have `;` between several, which the task settles."""
    written = [cell for cell in cells if cell]
    distinct = dict.fromkeys(written)
    listed = listed_classes(settings.classes)
    unlisted = [cell for cell in distinct if fold(cell) not in listed]
    if _are_lists(unlisted) or any(isinstance(cell, Listed) for cell in written):
        _refuse_vectors(table, distinct)
        return _names_in_list
    if given := settings.label_separator:
        return lambda cell: _split(cell, _BY_NAME.get(given.lower(), given))
    if settings.multi_label is False or any(";" in cell for cell in unlisted):
        return None
    for separator in "|,+/ ":
        if _separates(table, distinct, separator, listed, bool(settings.multi_label)):
            return lambda cell: (cell,) if fold(cell) in listed else _split(cell, separator)
    return None


def _separates(
    table: str, cells: Collection[str], separator: str, listed: set[str], multi_label: bool
) -> bool:
    """Raises `InputError` where the names could as well be long ones, as `sea lion` is."""
    parts = {cell: [*map(fold, _split(cell, separator))] for cell in cells}
    joined = {c: names for c, names in parts.items() if len(names) > 1 and fold(c) not in listed}
    if listed or not joined:
        return any({*names} <= listed for names in joined.values())
    uses = Counter(name for names in parts.values() for name in {*names})
    alone = {names[0] for names in parts.values() if len(names) == 1}
    composed = [cell for cell, names in joined.items() if {*names} <= alone]
    recurring = [cell for cell, names in joined.items() if any(uses[name] > 1 for name in names)]
    # Long names bring new words with them, where sets of labels draw on the same few.
    are_sets = (
        len(composed) >= len(cells) / 4
        or all(name.isdecimal() for name in uses)
        or (len(cells) >= len(uses) and len({*map(len, parts.values())}) > 2)
    )
    if separator == "|" and (multi_label or composed):
        return True
    if multi_label and (are_sets or composed or (separator == "," and recurring)):
        return True
    if not (sample := next(iter(composed or recurring or (joined if are_sets else ())), None)):
        return False
    doubt = f"{table} has labels such as {sample!r}"
    flag = f"--label-separator {quote(separator)}"
    if not multi_label and (are_sets or separator == "|"):
        raise InputError(f"{doubt}; pass {flag} if that is several, or --single-label if not.")
    if multi_label or composed:
        logger.warning("%s, each read as one class; if they are several, pass %s.", doubt, flag)
    return False


def _split(cell: str, separator: str) -> Labels:
    return tuple(filter(None, map(str.strip, cell.split(separator))))


def _are_lists(cells: Collection[str]) -> bool:
    """A bare `[unknown]` among other names is a name."""
    bracketed = [cell for cell in cells if cell[0] + cell[-1] in _BRACKETS]
    if any(_QUOTED.match(cell[1:].lstrip(" {")) for cell in bracketed):
        return True
    return len(bracketed) == len(cells) > 0 and all(cell[0] == "[" for cell in cells)


def _names_in_list(cell: str) -> Labels:
    """As JSON, Python or NumPy print one, or as Label Studio's choices or taxonomy."""
    if isinstance(cell, Listed):
        return _chosen([parsed_json(n) or n if n[0] == "{" else n for n in cell.names])
    if not cell or cell[0] + cell[-1] not in _BRACKETS:
        return as_names(cell)
    if isinstance(parsed := parsed_json(cell), list | dict):
        return _chosen(parsed)
    if re.fullmatch(r"[\d\s.]*", inner := cell[1:-1]):
        return tuple(inner.split())
    return as_names([_unquoted(entry) for entry in _ENTRY.findall(inner)])


def _chosen(value: Any) -> Labels:
    if isinstance(value, list):
        return tuple(name for one in value for name in _chosen(one))
    if isinstance(value, dict) and isinstance(paths := value.get("taxonomy"), list):
        return tuple(name for path in paths for name in as_names(path)[-1:])
    return as_names(value.get("choices", value) if isinstance(value, dict) else value)


def _unquoted(entry: str) -> object:
    try:
        return ast.literal_eval(entry) if _QUOTED.fullmatch(entry) else entry
    except (SyntaxError, ValueError):
        return entry[1:-1]


def _refuse_vectors(table: str, cells: Iterable[str]) -> None:
    for names in map(_names_in_list, cells):
        if len(names) > len({*names}) and {*names} <= {"0", "1", "0.", "1.", "0.0", "1.0"}:
            raise InputError(
                f"{table} has lists of 0 and 1 as labels, which name no class; "
                "give each class its own 0/1 column, or list the names."
            )
