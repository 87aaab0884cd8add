"""Which of a table's columns hold its labels: one of names, or one of marks for each class."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from manyshot.core.errors import InputError
from manyshot.core.options import ReadSettings
from manyshot.core.wording import abridged
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.class_names import fold, listed_classes
from manyshot.inputs.label_cells import stays_json
from manyshot.inputs.tables.doubts import Doubt, NoLabels, Way, ways_with
from manyshot.inputs.tables.headers import HEADINGS, is_output, is_plain, positions, squash
from manyshot.inputs.tables.reading import Table
from manyshot.inputs.tables.values import question_columns
from manyshot.inputs.tables.vocabulary import (
    heads_circumstances,
    heads_labels,
    heads_predictions,
    kind_of,
)

UNCERTAIN = -1
TICKS = frozenset("\u2713\u2714\u2611\u2705\u221a")
CROSSES = frozenset("x\u00d7\u2715\u2716\u2717\u2718\u274c\u2612")

_MARKS = dict.fromkeys(("true", "yes", "y", "\u25cf", "\u2022", *TICKS, *CROSSES), 1)
_MARKS |= dict.fromkeys(("false", "no", "n", "\u2610", "-", ""), 0)
_DOUBTS = ("?", "na", "n/a", "#n/a", "nan", "null", "#div/0!", "#ref!", "#value!", "#name?")
# Squashed headings of what tools and people keep beside a label.
_BOOKKEEPING = re.compile(
    r"id|index|unnamed:\d+|width|height|(file)?size|split|set|k?fold|is(valid|val|train|test)"
    r"|annotat(or|ionid)|agreement|leadtime|(creat|updat)edat|certified|score:.*"
)
# These too, unless they hold only marks: a date is also a fruit, and text a part of a page.
_REMARKS = re.compile(r"notes?|comments?|caption|text|description|url|date|time|timestamp")
# Each with whether it is two corners, or else a corner and a size.
BOX_HEADINGS = (
    (("xmin", "ymin", "xmax", "ymax"), True), (("x1", "y1", "x2", "y2"), True),
    (("bboxx", "bboxy", "bboxwidth", "bboxheight"), False), (("x", "y", "w", "h"), False),
    (("x", "y", "width", "height"), False), (("bbox",), False), (("bbox",), True),
)  # fmt: skip
_REGION_IN_JSON = re.compile(
    r"""["'](?:\w+labels|bbox|bounding_box|points|all_points_x)["']\s*:|"name":\s*"rect\""""
)
_RANKS = ("genus", "species")
_MANY_CLASSES = 5
_ENOUGH_TO_REPEAT = 20


@dataclass(frozen=True)
class LabelColumns:
    """Either `names` or `marks`, never both."""

    names: str | None = None
    marks: tuple[str, ...] = ()
    is_named: bool = False
    """By the flag."""
    has_regions: bool = False
    """The cells of `names` are boxes as JSON, each with its own name."""


def choose_label_columns(table: Table, settings: ReadSettings) -> LabelColumns:
    """Those that the flag names, else the one that is headed so, else the only ones that fit."""
    if settings.label_column and (named := _named(table, settings.label_column, settings)):
        return replace(named, is_named=True)
    asked = question_columns(table.columns)
    if asked and "label" not in table.columns and (answer := table.column_named("answer")):
        return LabelColumns(answer)
    filled = [
        c for c in table.columns if c not in ("image", *asked) and any(row[c] for row in table.rows)
    ]
    of_boxes = [some for some, _ in BOX_HEADINGS if {*some} <= {*map(squash, filled)}]
    filled = [c for c in filled if not any(squash(c) in some for some in of_boxes)]
    regions = [c for c in filled if _holds_regions(table, c)]
    _refuse_hidden_class(table, filled)
    if "label" in table.columns and "label" not in regions:
        is_class = squash(table.as_written("label")) == "class"
        if is_class and len(positions(table.written, _RANKS)) == len(_RANKS):  # Such as Mammalia.
            raise _undecided(table, [], filled[::-1], settings)
        return LabelColumns("label")
    candidates = [c for c in filled if c not in (*HEADINGS, *regions)]
    listed = listed_classes(settings.classes)
    if listed and (by_classes := _by_classes(table, candidates, listed)):
        return by_classes
    candidates = [c for c in candidates if not _is_bookkeeping(table, c, len(candidates))]
    marks = [c for c in candidates if _holds_marks(table, c, settings)]
    others = [c for c in candidates if c not in marks]
    rivals = _rivals(table, marks, others)
    if regions and not (marks or rivals):
        return LabelColumns(regions[0], has_regions=True)
    if settings.only_if_headed:
        rivals = others = [c for c in rivals if heads_labels(c)]
        marks_every_row = all(any(mark(row[c]) == 1 for c in marks) for row in table.rows)
        marks = [c for c in marks if heads_labels(c) or (marks_every_row and len(marks) > 1)]
    if settings.is_for_predictions and not marks:  # A model may give all the same answer.
        rivals = [c for c in others if _could_be_classes(table, c)]
    return _the_one_that_fits(table, marks, rivals, others, settings)


def _the_one_that_fits(
    table: Table, marks: list[str], rivals: list[str], others: list[str], settings: ReadSettings
) -> LabelColumns:
    if len(marks) == 1 and heads_circumstances(marks[0]):  # Such as two cameras, 0 and 1.
        marks, others = [], [*others, *marks]
    if len(marks) == 1 and not rivals and not settings.one_class_will_do:
        return LabelColumns(marks[0])  # Its 0 and 1 are two classes.
    if len(marks) > 1 and (headed := [c for c in marks if heads_labels(c) and c.isalpha()]):
        raise _undecided(table, marks, headed, settings)  # Such as `target`, beside flags.
    if marks and not rivals:
        return LabelColumns(marks=tuple(marks))
    if not marks and len(rivals) == 1 and _is_meant_as_label(table, rivals[0]):
        return LabelColumns(rivals[0])
    raise _undecided(table, marks, rivals or others, settings)


def mark(cell: str) -> float | None:
    """1 for a cell that says yes, 0 for one that says no, or any other number that it holds."""
    try:
        return float(_MARKS.get(bare_mark(cell), cell.replace(",", ".")))
    except ValueError:
        return None


def with_known_ticks(table: Table) -> Table:
    """With 1 for a tick of any other form, such as `ja`, or the letter that Wingdings draws as one.

    It is known by being all that two columns or more hold, and by being on every row.
    """
    if "image" not in table.columns or any(map(heads_labels, table.columns)):
        return table
    used = {c: {row[c] for row in table.rows} - {""} for c in table.columns if c != "image"}
    ticked = [c for c, cells in used.items() if len(cells) == 1 and mark(*cells) is None]
    ticked = [c for c in ticked if not all(row[c] for row in table.rows)]
    is_one_form = len(ticked) > 1 and len({cell.lower() for c in ticked for cell in used[c]}) == 1
    if not (is_one_form and all(any(row[c] for c in ticked) for row in table.rows)):
        return table
    return replace(table, rows=[row | {c: "1" for c in ticked if row[c]} for row in table.rows])


def bare_mark(cell: str) -> str:
    return cell.lower().rstrip("\ufe0f")  # That asks for a symbol in colour.


def holds_regions(cell: str) -> bool:
    return cell.startswith(("[", "{")) and _REGION_IN_JSON.search(cell) is not None


def has_annotators(table: Table) -> bool:
    """Whether it has a row for each annotation, as Label Studio's tables do."""
    return {"annotation_id", "annotator"} <= {*table.columns}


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
    if _holds_regions(table, columns[0]):
        return LabelColumns(columns[0], has_regions=True)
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


def _holds_regions(table: Table, column: str) -> bool:
    return any(holds_regions(row[column]) for row in table.rows)


def _is_bookkeeping(table: Table, column: str, columns: int) -> bool:
    is_remark = _REMARKS.fullmatch(squash(column)) and (
        _odd_rows(table, column) or not any(mark(row[column]) == 1 for row in table.rows)
    )
    holds_splits = columns > 1 and _holds_splits(table, column)
    return bool(holds_splits or is_remark or _BOOKKEEPING.fullmatch(squash(column)))


def _holds_splits(table: Table, column: str) -> bool:
    return all(kind_of(row[column]) for row in table.rows)


def _refuse_hidden_class(table: Table, filled: list[str]) -> None:
    """A column such as `group` may be a class, if it marks just the rows that have no other."""
    marks = [c for c in filled if all(mark(row[c]) in (0, 1) for row in table.rows)]
    reserved = [c for c in marks if c in HEADINGS or _BOOKKEEPING.fullmatch(squash(c))]
    if len(plain := [c for c in marks if c not in reserved]) < 2 or is_output(table.written):
        return
    lacking = [not any(mark(row[c]) for c in plain) for row in table.rows]
    for column in reserved if any(lacking) else ():
        if lacking == [mark(row[column]) == 1 for row in table.rows]:
            with_it = [c for c in marks if c in (*plain, column)]
            raise Doubt(
                f"{table.name} has a 0/1 column {table.as_written(column)!r} that may be a class.",
                _ways(table, [with_it, ["label"] if column == "label" else plain]),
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
        raise Doubt(
            f"{table.place(index)}: the column {table.as_written(column)!r} holds "
            f"{table.rows[index][column]!r}, not 0 or 1. Correct it, if that column is a class.",
            _ways(table, ([c] for c in table.columns if heads_labels(c))),
            otherwise=f"If not, name the labels' columns with {settings.label_flag}.",
        )


def _odd_rows(table: Table, column: str) -> list[int]:
    return [i for i, row in enumerate(table.rows) if mark(row[column]) not in (0, 1, UNCERTAIN)]


def _rivals(table: Table, marks: list[str], others: list[str]) -> list[str]:
    """Columns that could be the label, of which any 0/1 columns would then be mere flags."""
    rivals = [c for c in others if _could_be_classes(table, c) and not heads_circumstances(c)]
    varied = [c for c in rivals if len({row[c] for row in table.rows}) > 1]
    if len(marks) >= _MANY_CLASSES and len(marks) > len(varied):
        return [column for column in varied if heads_labels(column)]
    return varied if varied or marks else rivals


def _could_be_classes(table: Table, column: str) -> bool:
    """Not files, JSON or measurements, and unless headed so, not a new text on every row."""
    cells = [row[column] for row in table.rows if row[column]]
    if column == "input_image" or all(map(has_image_suffix, cells)) or stays_json(cells[0]):
        return False
    if any((number := mark(cell)) is not None and number % 1 > 0 and "." in cell for cell in cells):
        return False
    return len(cells) < _ENOUGH_TO_REPEAT or len({*cells}) < len(cells) or heads_labels(column)


def _is_meant_as_label(table: Table, column: str) -> bool:
    """Whether its heading says so, or the table can have been made for nothing else."""
    rest = (c for c in table.columns if c not in (column, *HEADINGS) and not _REMARKS.fullmatch(c))
    return (
        heads_labels(column) or has_annotators(table) or all(_holds_splits(table, c) for c in rest)
    )


def _undecided(table: Table, marks: list[str], others: list[str], settings: ReadSettings) -> Doubt:
    if table.written == ("1",):
        cause = f"{table.name} lists images with no label column after them."
        return NoLabels(cause, ways_with("image_column", ["2"]))
    if not settings.is_for_predictions:  # A model's answers are the last resort.
        others = [c for c in others if not heads_predictions(c)] or others
    headed = [c for c in others if heads_labels(c)]
    fullest_first = sorted(headed or others, key=lambda c: sum(not row[c] for row in table.rows))
    columns, kind = [[c] for c in fullest_first], Doubt if headed else NoLabels
    if all(len({mark(row[c]) for row in table.rows}) == 1 for c in marks):
        marks = []  # They tell no images apart.
    return kind(
        f"{table.name} does not say which column is the label; it has "
        f"{abridged(filter(None, table.written))}.",
        _ways(table, [*columns[:1], *filter(None, [marks]), *columns[1:]]),
        otherwise=f"If it has labels, name their column with {settings.label_flag}.",
    )


def _ways(table: Table, choices: Iterable[Sequence[str]]) -> list[Way]:
    def listed(columns: Sequence[str]) -> str:
        headings = [table.as_written(column) for column in columns]
        return ",".join(f'"{h}"' if "," in h and len(headings) > 1 else h for h in headings)

    return ways_with("label_column", map(listed, choices))
