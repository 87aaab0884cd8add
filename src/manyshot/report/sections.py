"""The sections that every report shares: what went wrong, and what the paper found."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from manyshot.datasets.paper import paper_results
from manyshot.errors import UnreadableImage
from manyshot.images.pictures import to_picture
from manyshot.items import Question
from manyshot.paths import AnyPath
from manyshot.report.content import Card, Column, ReportTable, Section
from manyshot.report.plots import heat_map
from manyshot.stats.metrics import Outcomes
from manyshot.task import Example, Labels, Prediction, Status
from manyshot.wording import percent, whole

EFFICIENCY = Column("efficiency", "Efficiency", lambda slope: f"{100 * slope:.2f}")

_MISTAKES_TO_SHOW = 20
_THUMBNAIL_EDGE = 224
_CLASSES_TO_DRAW = 50
_CONFUSIONS_TO_LIST = 25
_NO_ANSWER = "(no answer)"


def metric_name(outcomes: Outcomes) -> str:
    return "Macro-F1" if outcomes.multi_label else "Accuracy"


def error_sections(
    truth: Sequence[Example], predictions: Sequence[Prediction], outcomes: Outcomes, of: str = ""
) -> list[Section]:
    """`of` says which run this is, in a report with several."""
    return [_confusion(outcomes, of), _mistakes(truth, predictions, outcomes, of)]


def confusion_table(outcomes: Outcomes) -> ReportTable:
    names = [*outcomes.classes, _NO_ANSWER]
    rows = [
        {"truth": names[row], "predicted": names[column], "count": count}
        for (row, column), count in sorted(_confusions(outcomes).items())
    ]
    return ReportTable("confusion", rows, ())


def paper_reference(truth_files: Sequence[AnyPath]) -> list[Section]:
    """`manyshot dataset` leaves the dataset's name beside its tables. Else the folder may say."""
    for folder in (file.resolve().parent for file in truth_files):
        name = folder.name.lower()
        with suppress(OSError, ValueError, KeyError, TypeError):
            name = str(json.loads((folder / "dataset.json").read_bytes())["dataset"])
        if published := paper_results(name):
            rows = [
                {
                    "model": model,
                    "zero_shot": zero / 100,
                    "best": best / 100,
                    "efficiency": slope / 100,
                }
                for model, zero, best, slope in published
            ]
            columns = [
                Column("model", "Model"),
                Column("zero_shot", "Zero-shot", percent),
                Column("best", "Best", percent),
                EFFICIENCY,
            ]
            text = (
                f"Table 2 of the ManyICL paper for {name}, on its own split and with its own "
                "models. These are for reference, and were not measured here."
            )
            return [Section("In the paper", text, tables=[ReportTable("paper", rows, columns)])]
    return []


def _confusions(outcomes: Outcomes) -> Counter[tuple[int, int]]:
    marks = outcomes.predicted
    predicted = np.where(marks.any(axis=1), marks.argmax(axis=1), len(outcomes.classes))
    return Counter(zip(outcomes.actual.argmax(axis=1).tolist(), predicted.tolist(), strict=True))


def _confusion(outcomes: Outcomes, of: str) -> Section:
    if outcomes.multi_label:
        text = f"{of} An image can have several labels, so each class is counted by itself."
        return Section("Confusion by class", text.strip(), tables=[_by_class(outcomes)])
    classes = outcomes.classes
    if len(classes) > _CLASSES_TO_DRAW:
        wrong = [row for row in confusion_table(outcomes).rows if row["truth"] != row["predicted"]]
        wrong.sort(key=lambda row: -row["count"])
        columns = [
            Column("truth", "Truth"),
            Column("predicted", "Predicted"),
            Column("count", "Count", whole),
        ]
        table = ReportTable("commonest_confusions", wrong[:_CONFUSIONS_TO_LIST], columns)
        return Section("Commonest confusions", of, tables=[table])
    counts = np.zeros((len(classes), len(classes) + 1))
    for cell, count in _confusions(outcomes).items():
        counts[cell] = count
    predicted = [*classes, _NO_ANSWER] if counts[:, -1].any() else list(classes)
    counts = counts[:, : len(predicted)]
    plot = heat_map(
        "confusion",
        counts / counts.sum(axis=1, keepdims=True).clip(1),
        [[f"{count:.0f}" if count else "" for count in row] for row in counts],
        (classes, predicted),
        ("Truth", "Predicted"),
    )
    text = f"{of} Each cell counts items, and is shaded by its share of the row."
    return Section("Confusion matrix", text.strip(), plots=[plot])


def _by_class(outcomes: Outcomes) -> ReportTable:
    actual, predicted = outcomes.actual, outcomes.predicted
    counts = {
        "found": actual & predicted,
        "missed": actual & ~predicted,
        "wrongly_given": ~actual & predicted,
    }
    rows = []
    for column, name in enumerate(outcomes.classes):
        found, missed, wrong = (int(marks[:, column].sum()) for marks in counts.values())
        f1 = 2 * found / (2 * found + missed + wrong) if found + missed + wrong else None
        rows.append(
            {"class": name, "found": found, "missed": missed, "wrongly_given": wrong, "f1": f1}
        )
    numbers = [Column(key, key.replace("_", " ").capitalize(), whole) for key in counts]
    return ReportTable(
        "by_class", rows, [Column("class", "Class"), *numbers, Column("f1", "F1", percent)]
    )


def _mistakes(
    truth: Sequence[Example], predictions: Sequence[Prediction], outcomes: Outcomes, of: str
) -> Section:
    wrong = [
        (test, prediction)
        for test, prediction, right in zip(truth, predictions, outcomes.right, strict=True)
        if prediction.status.answered and not right
    ]
    wrong.sort(key=lambda pair: -(pair[1].confidence or 0))
    cards = []
    for test, prediction in wrong[:_MISTAKES_TO_SHOW]:
        with suppress(UnreadableImage):
            cards.append(_card(test, prediction))
    text = (
        "A confident mistake may also be a wrong label in the truth."
        if cards
        else "There are none."
    )
    return Section("Most confident mistakes", f"{of} {text}".strip(), cards=cards)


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
    return Card(to_picture(test.item, _THUMBNAIL_EDGE), [*lines, Path(test.item.name).name])
