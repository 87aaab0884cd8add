"""What a label cell holds: one name, a path in a taxonomy, several names, or JSON."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from shlex import quote
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.options import ReadSettings
from manyshot.core.task import Labels
from manyshot.core.wording import abridged
from manyshot.inputs.class_names import fold, listed_classes
from manyshot.inputs.tables.cells import parsed_json
from manyshot.inputs.tables.doubts import Doubt, Way, logger
from manyshot.inputs.tables.values import Listed, as_names
from manyshot.inputs.tables.vocabulary import heads_circumstances, heads_labels

Splitter = Callable[[str], Labels]

_BY_NAME = {"space": " ", "tab": "\t", "\\t": "\t"}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_ENTRY = re.compile(rf"""{_QUOTED.pattern}|[^,\s'"][^,]*""")
_BRACKETS = ("[]", "()", "{}")
_RECORD = re.compile(r"""[\[\s]*\{\s*(\}|["'].*["']\s*:)""", re.DOTALL)
_MOST_BRACKETS = 200
_RANKS_OF_A_TAXONOMY = 4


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
    if settings.multi_label is None and are_paths(table, unlisted):
        return as_names
    if settings.multi_label is False or any(";" in cell for cell in unlisted):
        return None
    for separator in "|,+/ ":
        if _separates(table, distinct, separator, listed, bool(settings.multi_label)):
            return lambda cell: (cell,) if fold(cell) in listed else _split(cell, separator)
    return None


def is_record(cell: str) -> bool:
    """Whether it is a JSON object, or a list of them, perhaps as Python prints those."""
    return _RECORD.match(cell) is not None


def stays_json(cell: str) -> bool:
    """Whether it is JSON from which no name can be taken."""
    return is_record(cell) and any(map(is_record, _names_in_list(cell)))


def names_in_json(value: Any) -> Labels:
    """The names that a value plainly gives. An object that gives none stays JSON text."""
    if isinstance(value, list):
        return tuple(name for one in value for name in names_in_json(one))
    if not isinstance(value, dict):
        return as_names(value)
    if isinstance(paths := value.get("taxonomy"), list):
        return tuple(name for path in paths for name in as_names(path)[-1:])
    keys = [key for key in value if heads_labels(key) or key == "name"]
    if all(isinstance(one, bool) or (one in (0, 1) and not keys) for one in value.values()):
        return as_names([name for name, is_set in value.items() if is_set])
    if len(value) == 1 and not heads_circumstances(str(*value)):
        keys = list(value)
    # Beside a score, a name may be only a candidate.
    parts = (part for one in value.values() for part in (one if isinstance(one, list) else [one]))
    if len(keys) != 1 or any(isinstance(part, float) for part in parts):
        return as_names(value)
    return names_in_json(value[keys[0]])


def are_paths(table: str, cells: Collection[str]) -> bool:
    """Whether each cell is one class after the ranks above it, as `aves;anatidae;;duck` is.

    Raises a `Doubt` if the names form a tree, but could as well be several labels.
    """
    paths = [[part.strip() for part in cell.split(";")] for cell in cells]
    lengths = {*map(len, paths)}
    has_ranks = len(lengths) == 1 and min(lengths) >= _RANKS_OF_A_TAXONOMY
    above, uses = defaultdict[str, set[Labels]](set), Counter[str]()
    for path in paths:
        ranks = path[1:] if has_ranks else path  # The first may be the class's own number.
        for name in {*ranks} - {""}:
            above[name].add(tuple(ranks[: ranks.index(name)]))
            uses[name] += 1
    # In a tree, a name that recurs has the same names above it. A few are namesakes.
    agreeing = [len(above[name]) == 1 for name, count in uses.items() if count > 1]
    if not agreeing or sum(agreeing) < 0.8 * len(agreeing):
        return False
    if has_ranks:
        return True
    if sum(len(path) > 1 for path in paths) < min(3, len(paths)):
        return False
    raise Doubt(
        f"{table} has labels such as {max(cells, key=len)!r}, which could be a class's place in a "
        "tree, or several labels.",
        [Way({"multi_label": False}), Way({"label_separator": ";"})],
    )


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
    flag = f"--label-separator {quote(separator)} ({abridged(_split(sample, separator))})"
    if not multi_label and (are_sets or separator == "|"):
        ways = [Way({"label_separator": separator}), Way({"multi_label": False})]
        raise Doubt(f"{doubt}, which could be one class or several.", ways)
    if multi_label or composed:
        logger.warning("%s, each read as one class; if they are several, pass %s.", doubt, flag)
    return False


def _split(cell: str, separator: str) -> Labels:
    return tuple(filter(None, map(str.strip, cell.split(separator))))


def _are_lists(cells: Collection[str]) -> bool:
    """A bare `[unknown]` among other names is a name."""
    bracketed = [cell for cell in cells if cell[0] + cell[-1] in _BRACKETS]
    if any(_QUOTED.match(cell[1:].lstrip()) or is_record(cell) for cell in bracketed):
        return True
    return len(bracketed) == len(cells) > 0 and all(cell[0] == "[" for cell in cells)


def _names_in_list(cell: str) -> Labels:
    """As JSON, Python or NumPy print one, or as Label Studio's choices or taxonomy."""
    if isinstance(cell, Listed):
        return names_in_json(
            [parsed_cell(name) if is_record(name) else name for name in cell.names]
        )
    if not cell or cell[0] + cell[-1] not in _BRACKETS:
        return as_names(cell)
    if is_record(cell) or isinstance(parsed_json(cell), list):
        return names_in_json(parsed_cell(cell))
    if re.fullmatch(r"[\d\s.]*", inner := cell[1:-1]):
        return tuple(inner.split())
    return as_names([parsed_cell(e) if _QUOTED.fullmatch(e) else e for e in _ENTRY.findall(inner)])


def parsed_cell(text: str) -> object:
    """As JSON or as Python. Text that is neither, or could be nested too deeply, stays as it is."""
    if text.count("[") + text.count("{") > _MOST_BRACKETS:
        return text
    try:
        parsed = parsed_json(text)
        return ast.literal_eval(text) if parsed is None else parsed
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text


def _refuse_vectors(table: str, cells: Iterable[str]) -> None:
    for names in map(_names_in_list, cells):
        if len(names) > len({*names}) and {*names} <= {"0", "1", "0.", "1.", "0.0", "1.0"}:
            raise InputError(
                f"{table} has lists of 0 and 1 as labels, which name no class; "
                "give each class its own 0/1 column, or list the names."
            )
