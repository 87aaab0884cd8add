"""What `eval` and `score` found of a class tree, for the terminal and the report."""

from collections.abc import Iterator, Mapping
from typing import Any

from manyshot.core.wording import percent, whole
from manyshot.report.content import Column, ReportTable, Section

_COLUMNS = [
    Column("level", "Level", whole),
    Column("classes", "Classes", whole),
    Column("items", "Items", whole, only_if_varied=True),
    Column("accuracy", "Accuracy", percent),
    Column("low", "95% from", percent),
    Column("high", "to", percent),
    Column("sure", "sure_label ends here", percent),
]


def level_sections(s: Mapping[str, Any]) -> Iterator[Section]:
    if "levels" not in s:
        return
    rows, text = s["levels"], ""
    if sure := s.get("sure_label"):
        rows = [row | {"sure": sure["at_level"][row["level"] - 1]} for row in rows]
        text = (
            f"sure_label is right for {percent(sure['right'])} of the items, wrong for "
            f"{percent(sure['wrong'])} and blank for {percent(sure['blank'])}. "
            f"It is a leaf for {percent(sure['leaf'])}."
        )
    yield Section("Levels of the tree", text, tables=[ReportTable("levels", rows, _COLUMNS)])
