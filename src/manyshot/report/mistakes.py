"""The items that went wrong: those with a wrong answer, and those with none."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, Question
from manyshot.core.task import Example, Labels, Prediction, Status
from manyshot.core.wording import counted
from manyshot.images.pictures import to_picture
from manyshot.inputs.tables.locating import paths_from
from manyshot.report.content import Card, Column, ReportTable, Section
from manyshot.stats.metrics import Outcomes

Answer = tuple[Example, Prediction]

_CARDS_IN_VIEW, _MOST_CARDS = 20, 100
_UNANSWERED_TO_LIST = 100
_THUMBNAIL_EDGE = 224


def item_names(folder: Path) -> Callable[[Item], str]:
    """For a table in `folder`, from which the paths lead to the files."""
    cell_for = paths_from(folder)
    return lambda item: cell_for(item.path) if item.path else item.name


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
    rows = [
        {
            "item": name_of(test.item),
            "truth": ";".join(test.labels),
            "label": ";".join(prediction.labels),
            "confidence": prediction.confidence and round(prediction.confidence, 4),
            "status": prediction.status.value,
        }
        for test, prediction in wrong
    ]
    cards = [_card(*answer) for answer in wrong[:_MOST_CARDS]]
    return Section(
        "Most confident mistakes",
        _how_many(len(wrong), len(cards)),
        tables=[ReportTable("mistakes", rows, ())] if rows else [],
        cards=cards[:_CARDS_IN_VIEW],
        more_cards=cards[_CARDS_IN_VIEW:],
    )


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
    content = test.item.content

    def spell(labels: Labels) -> str:
        if isinstance(content, Question):
            choices = dict(zip(content.letters, content.choices, strict=True))
            return ", ".join(f"{letter}. {choices[letter]}" for letter in labels)
        return ", ".join(labels) or "none"

    answer = "unknown" if prediction.status is Status.UNKNOWN else spell(prediction.labels)
    sure = "" if prediction.confidence is None else f" ({prediction.confidence:.0%})"
    lines = [f"Said {answer}{sure}", f"Truth: {spell(test.labels)}"]
    if isinstance(content, Question):
        return Card(content.text, lines)
    lines.append(Path(test.item.name).name)
    try:
        return Card(to_picture(test.item, _THUMBNAIL_EDGE), lines)
    except UnreadableImage as error:
        return Card(f"This image can no longer be read: {error}.", lines)
