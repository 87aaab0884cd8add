"""How each class fared: recall, precision, and which classes were taken for which."""

import numpy as np

from manyshot.core.wording import percent, whole
from manyshot.report.content import Column, ReportRow, ReportTable, Section
from manyshot.report.plots import Bar, Bars, Matrix
from manyshot.stats.arrays import Counts
from manyshot.stats.metrics import Outcomes

_CLASSES_IN_BARS = 12
_CLASSES_IN_A_MATRIX = 50
_CONFUSIONS_TO_LIST = 25
_NO_ANSWER = "(no answer)"
_CLASS = Column("class", "Class")


def class_sections(outcomes: Outcomes, of: str) -> list[Section]:
    rows = [_row(outcomes, column) for column in range(len(outcomes.classes))]
    last = _counts(rows) if outcomes.multi_label else _matrix(outcomes)
    return [_each_class(rows, of), _commonest(outcomes), last]


def _row(outcomes: Outcomes, column: int) -> ReportRow:
    actual, predicted = outcomes.actual[:, column], outcomes.predicted[:, column]
    images, given, found = (int(marks.sum()) for marks in (actual, predicted, actual & predicted))
    return {
        "class": outcomes.classes[column],
        "images": images,
        "recall": found / images if images else None,
        "precision": found / given if given else None,
        "f1": 2 * found / (images + given) if images + given else None,
        "found": found,
        "missed": images - found,
        "wrongly_given": given - found,
    }


def _only(rows: list[ReportRow], *keys: str) -> list[ReportRow]:
    return [{key: row[key] for key in keys} for row in rows]


def _each_class(rows: list[ReportRow], of: str) -> Section:
    tested = [row for row in rows if row["images"]]
    lowest = sorted(tested, key=lambda row: row["recall"])[:_CLASSES_IN_BARS]
    is_cut = len(lowest) < len(tested)
    title = f"Recall of the {len(lowest)} weakest classes of {len(tested)}" if is_cut else "Recall"
    bars = [Bar(row["class"], row["recall"], percent(row["recall"])) for row in lowest]
    shares = [Column(key, key.capitalize(), percent) for key in ("recall", "precision", "f1")]
    columns = [_CLASS, Column("images", "Tested", whole), *shares]
    text = (
        f"{of} Recall is the share of a class that was found. Precision is how often a label was "
        "right when it was given. F1 combines the two, and is low if either is."
    )
    return Section(
        "Each class",
        text.strip(),
        [Bars("recall", title, bars, are_shares=True)] if bars else [],
        [
            ReportTable("classes", _only(rows, *(column.key for column in columns)), columns),
            ReportTable("recall", _only(tested, "class", "recall"), ()),
        ],
    )


def _confusions(outcomes: Outcomes) -> Counts:
    """Rows are true classes. Columns are the labels given, and last, no answer."""
    actual, given = outcomes.actual, outcomes.predicted
    if outcomes.multi_label:
        actual, given = actual & ~given, given & ~actual
    counts = np.zeros((len(outcomes.classes), len(outcomes.classes) + 1), np.intp)
    for truths, labels in zip(actual, given, strict=True):
        counts[np.ix_(truths, np.append(labels, not (outcomes.multi_label or labels.any())))] += 1
    return counts


def _pairs(outcomes: Outcomes) -> list[ReportRow]:
    names, counts = [*outcomes.classes, _NO_ANSWER], _confusions(outcomes)
    return [
        {"truth": names[row], "predicted": names[column], "count": int(counts[row, column])}
        for row, column in np.argwhere(counts)
    ]


def _commonest(outcomes: Outcomes) -> Section:
    wrong = [row for row in _pairs(outcomes) if row["truth"] != row["predicted"]]
    wrong.sort(key=lambda row: -row["count"])
    columns = [
        Column("truth", "True class"),
        Column("predicted", "Labelled as"),
        Column("count", "Times", whole),
    ]
    if not wrong:
        text = "No class was taken for another."
    elif outcomes.multi_label:
        text = "A row counts the images on which one class was missed and another wrongly given."
    else:
        text = "Each row is a class, and the label that it wrongly got."
    table = ReportTable("commonest_confusions", wrong, columns, _CONFUSIONS_TO_LIST)
    return Section("Commonest confusions", text, tables=[table])


def _matrix(outcomes: Outcomes) -> Section:
    classes, tables = outcomes.classes, [ReportTable("confusion", _pairs(outcomes), ())]
    if len(classes) > _CLASSES_IN_A_MATRIX:
        text = f"{len(classes):,} classes are too many to draw. confusion.csv has every count."
        return Section("Confusion matrix", text, tables=tables)
    counts = _confusions(outcomes)
    labels = [*classes, _NO_ANSWER] if counts[:, -1].any() else classes
    counts = counts[:, : len(labels)]
    shades = counts / counts.sum(axis=1, keepdims=True).clip(1)
    texts = [[str(count or "") for count in row] for row in counts]
    text = (
        "Each row is a true class, and its cells count the labels that the class got. Right "
        "answers lie on the diagonal, and a darker cell holds more of its row."
    )
    plot = Matrix("confusion", "True class", "Labelled as", classes, labels, shades, texts)
    return Section("Confusion matrix", text, [plot], tables)


def _counts(rows: list[ReportRow]) -> Section:
    keys = ("found", "missed", "wrongly_given")
    columns = [_CLASS, *(Column(key, key.replace("_", " ").capitalize(), whole) for key in keys)]
    text = "An image can have several labels, so each class is counted by itself."
    table = ReportTable("by_class", _only(rows, "class", *keys, "f1"), columns)
    return Section("Confusion by class", text, tables=[table])
