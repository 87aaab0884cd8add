"""A review's corrections, given among the examples, have the last word on them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from manyshot.core.task import HUMAN, Status
from manyshot.inputs.labelled import LabelledRow, LabelledSet

CORRECTIONS = ".corrections.csv"


def as_corrected(sets: Sequence[LabelledSet]) -> list[LabelledSet]:
    """The corrections come last, and the other sets no longer say otherwise.

    A class whose examples were all corrected, as by renaming it, is no longer declared.
    """
    corrections = [one for one in sets if _is_corrections(one)]
    decided = {
        row.item.id: row
        for one in corrections
        for row in one.rows
        if row.source == HUMAN
        and row.status.answered
        and (row.names or row.status is not Status.OK)
    }
    if not decided:
        return sorted(sets, key=_is_corrections)

    def corrected(row: LabelledRow) -> LabelledRow:
        new = decided.get(row.item.id)
        return replace(new, item=row.item) if new else row

    others = []
    for one in (one for one in sets if not _is_corrections(one)):
        rows = list(map(corrected, one.rows))
        emptied = _names_in(one.rows) - _names_in(rows)
        declared = [name for name in one.declared if name not in emptied]
        others.append(replace(one, rows=rows, declared=declared))
    return [*others, *corrections]


def _is_corrections(labelled: LabelledSet) -> bool:
    return labelled.name.lower().endswith(CORRECTIONS)


def _names_in(rows: Iterable[LabelledRow]) -> set[str]:
    return {name for row in rows for name in row.names}
