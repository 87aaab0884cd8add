"""A Relabel that looks for things: the table's finds give way to new ones, and people's stay."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from manyshot.core.errors import InputError
from manyshot.core.items import Item, ItemId
from manyshot.core.parts import Part
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.jobs.finding import Found, find_for, of_things
from manyshot.labelers.factory import LabelerFactory
from manyshot.labelers.finding.scenes import is_a_thing
from manyshot.labels.people import as_searched, kept_by_a_search
from manyshot.labels.predictions import PredictedRows
from manyshot.labels.row import Row, out_of_the_way
from manyshot.review.session import Session
from manyshot.stats.boxes import as_rows, repeats

_NO_ANSWER = Prediction(Status.UNKNOWN)


class Refinding:
    """Made within a turn of the session. The search then needs none."""

    def __init__(self, session: Session) -> None:
        self._session, self._table, self._options = session, session.table, session.options
        self._people = session.people
        files = {key.whole for key in kept_by_a_search(self._people)}
        numbers = [n for file in files for n in session.rows_of(file)]
        numbers += [n for n in session.decided if session.is_example(n)]
        # From these the finder knows which regions are background, and which nobody has judged.
        self._beside = [*session.given.unlabelled, *(_as_labelled(session, n) for n in numbers)]

    def search(
        self,
        task: Task,
        examples: Sequence[Example],
        sets: Sequence[LabelledSet],
        factory: LabelerFactory,
        progress: Progress,
    ) -> tuple[Found, list[Example]]:
        """With the examples to name the finds by."""
        if not any(map(is_a_thing, examples)):
            raise InputError(
                "There is nothing to look for yet; accept or draw a few boxes first, "
                "or start the review with --examples."
            )
        items = list(map(self._table.item, self._table.rows))
        kept = kept_by_a_search(self._people, examples)
        task = of_things(task, examples, replace(self._options, allow_unknown=False))
        sets = [*sets, LabelledSet("", self._beside)]
        return find_for(task, examples, sets, items, kept, self._options, factory, progress)

    def with_latecomers(self, run: PredictedRows) -> PredictedRows:
        """Within a turn: with the rows that people have labelled since, in place of any repeats."""
        found = {item.id: (item, one) for item, one in zip(run.items, run.predictions, strict=True)}
        session, late = self._session, defaultdict[ItemId, list[Part]](list)
        kept = dict.fromkeys(kept_by_a_search(session.people))
        for key in [key for key in kept if key not in found]:
            late[key.whole].append(key.part)
            content = session.image(session.numbers_of(key)[0]).content
            found[key] = Item(content, part=key.part), _NO_ANSWER
        if not late and len(found) == len(run.items):
            return run
        order = {file: n for n, file in enumerate(dict.fromkeys(key.whole for key in found))}
        keys = (k for k in found if k in kept or not _gives_way(k.part, late.get(k.whole, [])))
        pairs = [found[key] for key in sorted(keys, key=lambda key: order[key.whole])]
        return replace(run, items=[p[0] for p in pairs], predictions=[p[1] for p in pairs])

    def rows_of(self, run: PredictedRows) -> list[Row]:
        """Each has what the user's columns say of its image, which a new find has from no row."""
        table = self._table
        names = out_of_the_way(table.columns_about_files, run.own_columns)
        olds = {table.id_of(row).whole: row for row in table.rows}
        return [
            row.with_cells({new: olds[item.id.whole].cells[old] for new, old in names.items()})
            for item, row in zip(run.items, run.sheet(table.path.parent).rows, strict=True)
        ]


def _as_labelled(session: Session, number: int) -> LabelledRow:
    item, answer = session.image(number), session.answer(number)
    status = Status.UNKNOWN if answer.status == Status.UNKNOWN else Status.PENDING
    return LabelledRow(as_searched(item, answer), (), item.name, answer.source, status)


def _gives_way(part: Part, theirs: Sequence[Part]) -> bool:
    boxes = [one.region for one in theirs if one.region and one.time == part.time]
    if boxes and part.region:
        return bool(repeats(as_rows([part.region]), as_rows(boxes)).any())
    return bool(boxes) and not part.fault
