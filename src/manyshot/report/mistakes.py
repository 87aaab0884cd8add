"""What went wrong: how each class fared, and the items with a wrong answer or with none."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.task import Example, Labels, Prediction, Status
from manyshot.core.wording import counted, percent, whole
from manyshot.inputs.tables.locating import paths_from
from manyshot.report.content import Bar, Bars, Card, Column, Matrix, ReportRow, ReportTable, Section
from manyshot.report.spots import marked_picture
from manyshot.report.unfamiliar_groups import Group, consequence, description, finding
from manyshot.stats.arrays import Counts
from manyshot.stats.metrics import Outcomes

Answer = tuple[Example, Prediction]

_CARDS_IN_VIEW, _MOST_CARDS = 20, 100
_UNANSWERED_TO_LIST = 100
_THUMBNAIL_EDGE = 224

_CLASSES_IN_BARS = 12
_CLASSES_IN_A_MATRIX = 50
_CONFUSIONS_TO_LIST = 25
_NO_ANSWER = "(no answer)"
_CLASS = Column("class", "Class")


def error_sections(
    truth: Sequence[Example],
    predictions: Sequence[Prediction],
    outcomes: Outcomes,
    folder: Path,
    of: str = "",
) -> list[Section]:
    """`of` says which run this is, in a report with several."""
    return [*class_sections(outcomes, of), mistake_section(truth, predictions, outcomes, folder)]


def unanswered_sections(answers: Iterable[Answer], folder: Path) -> list[Section]:
    """An item that failed in the same way in several runs is listed once."""
    name_of = item_names(folder)
    failures = dict.fromkeys(
        (name_of(test.item), prediction.status.value, prediction.reason, ";".join(test.labels))
        for test, prediction in answers
        if prediction.status.failed
    )
    if not failures:
        return []
    columns = [Column("item", "Item"), Column("status", "Status"), Column("reason", "Why")]
    keys = [*(column.key for column in columns), "truth"]
    rows = [dict(zip(keys, failure, strict=True)) for failure in failures]
    # Unreadable files come first, since those are the user's to repair.
    rows.sort(key=lambda row: row["status"] != Status.UNREADABLE)
    items = counted(len({row["item"] for row in rows}), "item")
    text = f"{items} could not be read or got no answer. Any score counts that as wrong."
    table = ReportTable("unanswered", rows, columns, _UNANSWERED_TO_LIST)
    return [Section("Unreadable or unanswered", text, tables=[table])]


def metric_name(outcomes: Outcomes) -> str:
    return "Macro-F1" if outcomes.multi_label else "Accuracy"


def item_names(folder: Path) -> Callable[[Item], str]:
    """For a table in `folder`, from which the paths lead to the files."""
    cell_for = paths_from(folder)

    def name_of(item: Item) -> str:
        name = cell_for(item.path) if item.path else item.name
        return name + item.detail if item.question else name

    return name_of


def answer_row(name: str, test: Example, prediction: Prediction) -> ReportRow:
    return {
        "item": name,
        "truth": ";".join(test.labels),
        "label": ";".join(prediction.labels),
        "confidence": prediction.confidence and round(prediction.confidence, 4),
        "status": prediction.status.value,
    }


def class_sections(outcomes: Outcomes, of: str) -> list[Section]:
    rows = [_row(outcomes, column) for column in range(len(outcomes.classes))]
    last = _counts(rows) if outcomes.multi_label else _matrix(outcomes)
    return [_each_class(rows, of), _commonest(outcomes), last]


def mistake_section(
    truth: Sequence[Example], predictions: Sequence[Prediction], outcomes: Outcomes, folder: Path
) -> Section:
    wrong = [
        (test, prediction)
        for test, prediction, right in zip(truth, predictions, outcomes.right, strict=True)
        if prediction.status.answered and not right
    ]
    wrong.sort(key=lambda answer: -(answer[1].confidence or 0))
    name_of = item_names(folder)
    rows = [answer_row(name_of(test.item), test, prediction) for test, prediction in wrong]
    cards = [_card(*answer) for answer in wrong[:_MOST_CARDS]]
    has_boxes = any(prediction.where for _, prediction in wrong)
    return Section(
        "Most confident mistakes",
        _how_many(len(wrong), len(cards)) + " A box marks each image's oddest spot." * has_boxes,
        tables=[ReportTable("mistakes", rows, ())] if rows else [],
        cards=cards[:_CARDS_IN_VIEW],
        more_cards=cards[_CARDS_IN_VIEW:],
    )


def unfamiliar_sections(groups: Sequence[Group], answers: Iterable[Answer]) -> list[Section]:
    if not groups:
        return []
    by_name = {test.item.full_name: (test, answer) for test, answer in answers if answer.unfamiliar}
    cards = [
        Card(card.subject, [f"Group {group['group']}", *card.lines])
        for group in groups
        for card in (_card(*by_name[name]) for name in group["typical"])
    ]
    sentences = [
        finding(groups),
        *(f"{description(group)}." for group in groups),
        consequence(any(a.unfamiliar and not a.labels for _, a in by_name.values())),
        "The most typical are below. Add some like them to the examples, under their true class.",
    ]
    return [Section("Images that resemble no example", " ".join(sentences), cards=cards)]


def _how_many(mistakes: int, shown: int) -> str:
    if not mistakes:
        return "No answer was wrong."
    are_shown = f" This page shows the {shown} most confident." if shown < mistakes else ""
    return (
        f"The model made {counted(mistakes, 'mistake')}, which mistakes.csv lists.{are_shown} "
        "The percentage is how sure the model was. Where it was very sure, check whether your "
        "own label is the wrong one."
    )


def _card(test: Example, prediction: Prediction) -> Card:
    question = test.item.question

    def spell(labels: Labels) -> str:
        if question:
            choices = dict(zip(question.letters, question.choices, strict=True))
            return ", ".join(f"{letter}. {choices[letter]}" for letter in labels)
        return ", ".join(labels) or "none"

    answer = "unknown" if prediction.status is Status.UNKNOWN else spell(prediction.labels)
    sure = "" if prediction.confidence is None else f" ({prediction.confidence:.0%})"
    lines = [f"Said {answer}{sure}", f"Truth: {spell(test.labels)}"]
    if not test.item.image:
        return Card(test.item.name, lines)
    lines = [*([question.text] if question else []), *lines, Path(test.item.name).name]
    try:
        return Card(marked_picture(test.item, _THUMBNAIL_EDGE, prediction.where), lines)
    except UnreadableImage as error:
        return Card(f"This image can no longer be read: {error}.", lines)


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
