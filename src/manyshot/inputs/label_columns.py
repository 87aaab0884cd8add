"""Which of a table's columns hold its labels: one of class names, or one of 0 and 1 a class."""

import csv
import re
from dataclasses import dataclass
from shlex import quote

from manyshot.errors import InputError
from manyshot.inputs.boxes import OnlyBoxes, has_box_columns, is_region
from manyshot.inputs.classes import fold, listed_classes
from manyshot.tables.headers import HEADINGS, is_output, is_plain, positions, squash
from manyshot.tables.reading import Table
from manyshot.tables.settings import ReadSettings
from manyshot.tables.splits import kind_of
from manyshot.wording import abridged

UNCERTAIN = -1

_MARKS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0}
_DOUBTS = ("?", "na", "n/a", "#n/a", "nan", "null")
# Squashed headings of what tools and people keep beside a label.
_BOOKKEEPING = re.compile(
    r"id|index|unnamed:\d+|width|height|size|split|set|k?fold|is(valid|val|train|test)"
    r"|annotat(or|ionid)|agreement|leadtime|(creat|updat)edat|certified|score:.*"
)
# These too, unless they hold only 0 and 1: a date is also a fruit, and text a part of a page.
_REMARKS = re.compile(r"notes?|comments?|caption|text|description|url|date|time|timestamp")
_LIKE_A_LABEL = re.compile(
    r"label|class|categor|species|breed|diagnos(is)?|finding|target|tag|^dx$"
)
_RANKS = ("genus", "species")
_MANY_CLASSES = 5
_ENOUGH_TO_REPEAT = 20


@dataclass(frozen=True)
class LabelColumns:
    """Either `names` or `marks`, never both."""

    names: str | None = None
    marks: tuple[str, ...] = ()


def choose_label_columns(table: Table, settings: ReadSettings) -> LabelColumns:
    """Those that the flag names, else the one that is headed so, else the only ones that fit."""
    if settings.label_column and (named := _named(table, settings.label_column, settings)):
        return named
    filled = [c for c in table.columns if c != "image" and any(row[c] for row in table.rows)]
    regions = [c for c in filled if any(is_region(row[c]) for row in table.rows)]
    _refuse_hidden_class(table, filled, settings)
    if "label" in table.columns and "label" not in regions:
        is_class = squash(table.as_written("label")) == "class"
        if is_class and len(positions(table.written, _RANKS)) == len(_RANKS):  # Such as Mammalia.
            raise _undecided(table, [], [c for c in filled if c != "label"], settings.label_flag)
        return LabelColumns("label")
    candidates = [c for c in filled if c not in (*HEADINGS, *regions)]
    listed = listed_classes(settings.classes)
    if listed and (by_classes := _by_classes(table, candidates, listed)):
        return by_classes
    candidates = [c for c in candidates if not _is_bookkeeping(table, c, len(candidates))]
    if (regions and not candidates) or has_box_columns(table.written):
        raise OnlyBoxes(table.name)
    marks = [c for c in candidates if _holds_marks(table, c, settings)]
    others = [c for c in candidates if c not in marks]
    if len(marks) == 1 and not others and not settings.one_class_will_do:
        return LabelColumns(marks[0])  # Its 0 and 1 are two classes.
    if len(marks) > 1 and (headed := [c for c in marks if _LIKE_A_LABEL.fullmatch(squash(c))]):
        raise _undecided(table, marks, headed, settings.label_flag)  # Such as `target`, by flags.
    if marks and not _rivals(table, marks, others):
        return LabelColumns(marks=tuple(marks))
    if not marks and len(others) == 1 and _could_be_classes(table, others[0]):
        return LabelColumns(others[0])
    raise _undecided(table, marks, others, settings.label_flag)


def mark(cell: str) -> float | None:
    try:
        return float(_MARKS.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return None


def _named(table: Table, given: str, settings: ReadSettings) -> LabelColumns | None:
    names = [given]
    if not table.column_named(given):
        rows = csv.reader(given.splitlines(), skipinitialspace=True)
        names = [name.strip() for row in rows for name in row if name.strip()] or names
    if missing := [name for name in names if table.column_named(name) in (None, "image")]:
        if is_plain(table.written):
            return None
        raise InputError(
            f"{table.name} has no column {missing[0]!r} for {settings.label_flag}; "
            f"it has {abridged(table.written)}."
        )
    columns = tuple(dict.fromkeys(filter(None, map(table.column_named, names))))
    if len(columns) > 1:
        for column in columns:
            _require_marks(table, column, settings)
        return LabelColumns(marks=columns)
    if any(is_region(row[columns[0]]) for row in table.rows):
        raise OnlyBoxes(table.name)
    if settings.multi_label and columns != ("label",) and not _odd_rows(table, columns[0]):
        return LabelColumns(marks=columns)
    return LabelColumns(columns[0])


def _by_classes(table: Table, candidates: list[str], listed: set[str]) -> LabelColumns | None:
    headed = [c for c in candidates if fold(c) in listed]
    holding = [c for c in candidates if {fold(r[c]) for r in table.rows} <= {"", *listed}]
    if len(holding) == 1 and not headed:
        return LabelColumns(holding[0])
    marks = [c for c in candidates if not _odd_rows(table, c)]
    if headed and {*headed} <= {*marks} and not holding:
        # An image of another class must not pass for one of none, if it can have only one.
        is_one_each = all(sum(mark(row[c]) == 1 for c in marks) == 1 for row in table.rows)
        return LabelColumns(marks=tuple(marks if is_one_each else headed))
    return None


def _is_bookkeeping(table: Table, column: str, columns: int) -> bool:
    holds_splits = columns > 1 and all(kind_of(row[column]) for row in table.rows)
    is_remark = _REMARKS.fullmatch(squash(column)) and (
        _odd_rows(table, column) or not any(mark(row[column]) == 1 for row in table.rows)
    )
    return bool(holds_splits or is_remark or _BOOKKEEPING.fullmatch(squash(column)))


def _refuse_hidden_class(table: Table, filled: list[str], settings: ReadSettings) -> None:
    """A column such as `group` may be a class, if it marks just the rows that have no other."""
    marks = [c for c in filled if all(mark(row[c]) in (0, 1) for row in table.rows)]
    reserved = [c for c in marks if c in HEADINGS or _BOOKKEEPING.fullmatch(squash(c))]
    if len(plain := [c for c in marks if c not in reserved]) < 2 or is_output(table.written):
        return
    lacking = [not any(mark(row[c]) for c in plain) for row in table.rows]
    for column in reserved if any(lacking) else ():
        if lacking == [mark(row[column]) == 1 for row in table.rows]:
            classes = [table.as_written(c) for c in marks if c in (*plain, column)]
            without = "label" if column == "label" else ",".join(plain)
            raise InputError(
                f"{table.name} has a 0/1 column {table.as_written(column)!r} that could be a "
                f"class. If it is, pass {settings.label_flag} {quote(','.join(classes))}; "
                f"if not, {settings.label_flag} {quote(without)}."
            )


def _holds_marks(table: Table, column: str, settings: ReadSettings) -> bool:
    """One that nearly does is an error, lest a class vanish."""
    odd = [table.rows[index][column] for index in _odd_rows(table, column)]
    filled = sum(bool(row[column]) for row in table.rows)
    is_counted = all(cell.isdecimal() for cell in odd) and len(table.columns) == 2
    if odd and (is_counted or (len(odd) > filled / 4 and {*map(str.lower, odd)} - {*_DOUBTS})):
        return False
    _require_marks(table, column, settings)
    return True


def _require_marks(table: Table, column: str, settings: ReadSettings) -> None:
    for index in _odd_rows(table, column):
        raise InputError(
            f"{table.place(index)}: the column {table.as_written(column)!r} holds "
            f"{table.rows[index][column]!r}, not 0 or 1; correct it, or name the label's column "
            f"or the classes' columns with {settings.label_flag}."
        )


def _odd_rows(table: Table, column: str) -> list[int]:
    return [i for i, row in enumerate(table.rows) if mark(row[column]) not in (0, 1, UNCERTAIN)]


def _rivals(table: Table, marks: list[str], others: list[str]) -> list[str]:
    """Columns that could be the label, of which the 0/1 columns would then be mere flags."""
    varied = [c for c in others if len({row[c] for row in table.rows}) > 1]
    rivals = [c for c in varied if _could_be_classes(table, c)]
    if len(marks) >= _MANY_CLASSES and len(marks) > len(rivals):
        return [column for column in rivals if _LIKE_A_LABEL.search(squash(column))]
    return rivals


def _could_be_classes(table: Table, column: str) -> bool:
    """Not measurements, and not a new text on every row."""
    cells = [row[column] for row in table.rows if row[column]]
    if any((number := mark(cell)) is not None and number % 1 > 0 and "." in cell for cell in cells):
        return False
    return len(cells) < _ENOUGH_TO_REPEAT or len({*cells}) < len(cells)


def _undecided(table: Table, marks: list[str], others: list[str], flag: str) -> InputError:
    if table.written == ("1",):
        return InputError(
            f"{table.name} lists images with no label column after them. If their folders are the "
            "classes, give the folder above those; if the labels come first, pass --image-column 2."
        )
    if not others:
        return InputError(
            f"{table.name} needs a label column, or a 0/1 column for each class; "
            f"it has {abridged(table.written)}. If one of those is the label, name it with {flag}."
        )
    likeliest = max(
        others, key=lambda c: (bool(_LIKE_A_LABEL.search(squash(c))), _could_be_classes(table, c))
    )
    choices = f"{flag} {quote(likeliest)}"
    if marks:
        choices += f", or for a class in each 0/1 column, {flag} {quote(','.join(marks))}"
    return InputError(
        f"{table.name} does not say which column is the label; it has "
        f"{abridged(filter(None, table.written))}. Name it, as in {choices}."
    )
