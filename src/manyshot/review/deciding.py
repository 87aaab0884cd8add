"""A person's decisions about rows, each a step that Undo can take back."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from manyshot.core.errors import InputError
from manyshot.core.items import ItemId
from manyshot.core.parts import Kind
from manyshot.core.summary import Json
from manyshot.core.task import NO_CLASS
from manyshot.core.wording import counted
from manyshot.inputs.class_names import ClassIndex
from manyshot.labels.people import Cells
from manyshot.labels.review_record import Step
from manyshot.labels.row import Answer
from manyshot.review.history import change_rows
from manyshot.review.session import Session
from manyshot.review.showing import cards


def decide(session: Session, labels: dict[int, list[str]], is_check: bool = False) -> list[Json]:
    """Record a person's labels, as one step to undo. No labels means that no class fits.

    Returns the cards of these rows, and then of any copies that change with them.
    """
    if is_check:  # It is made blind, so it rests on no label that the tab has shown.
        _require_unchecked(session, labels)
    else:
        session.require_fresh(*labels)
    session.require_fresh(*chain.from_iterable(labels.values()))
    index, rows = ClassIndex(session.classes, session.table.is_tree), {}
    for number, names in labels.items():
        if names and session.kind(number) is Kind.NO_BOX:
            raise InputError("This image has no box. Enlarge it, and draw one around the thing.")
        key, answer = session.id_of(number), Answer.of_person(label_cell(session, index, names))
        rows[key] = session.table.correction(session.rows[session.numbers_of(key)[0]], answer)
    step = Step(summary="the last check" if is_check else _labels_of(session, [*labels]))
    if is_check:
        checks = {key: row | {"label": row["label"] or NO_CLASS} for key, row in rows.items()}
        step.checks = change_rows(session.table.checks, checks)
    if any(len(names) != 1 for names in labels.values()):
        session.remember_multi_label()
    changed = _correct(session, step, rows, labels)
    if is_check and not session.audit.unchecked():
        session.history.clear()  # The result is about to show, and the first result stands.
    return changed


def accept(session: Session, labels: dict[int, list[str]]) -> list[Json]:
    """As `decide`, but a decision that this tab made after showing these labels stands."""
    session.require_fresh(*labels)
    undecided = {n: names for n, names in labels.items() if n not in session.decided}
    changed = [card["number"] for card in decide(session, undecided)] if undecided else []
    return cards(session, list(dict.fromkeys([*labels, *changed])))


def clear(session: Session, number: int) -> list[Json]:
    session.require_fresh(number)
    decision = session.people.decision_on(session.row(number))
    key = decision.key if decision else session.id_of(number)
    if key not in session.table.corrections.read():
        return cards(session, [number])
    step = Step(summary=f"the removal of {_labels_of(session, [number])}")
    return _correct(session, step, {key: None}, [number])


def label_cell(session: Session, index: ClassIndex, names: Sequence[str]) -> str:
    """The cell for these names, in the known spelling of each."""
    names = [index.find(name) or name.strip() for name in names]
    if not all(names) or (len(names) > 1 and not session.multi_label):
        raise InputError("An image takes one class, and a class needs a name.")
    # Elsewhere, one such name would make the whole table look multi-label.
    if any(";" in name and (session.multi_label or not index.find(name)) for name in names):
        way = "" if session.multi_label else " To give several, start again with --multi-label."
        raise InputError(f"A class's name cannot contain ';', which separates labels.{way}")
    return ";".join(names) or ("" if session.multi_label else NO_CLASS)


def _require_unchecked(session: Session, numbers: Iterable[int]) -> None:
    audit = session.audit
    if not {*numbers} <= {audit.numbers[i] for i in audit.drawn}:
        raise InputError("Only the rows that were drawn can be checked.")
    if not {*numbers} <= {audit.numbers[i] for i in audit.unchecked()}:
        raise InputError("This image has been checked already, and its first check stands.")


def _correct(
    session: Session, step: Step, rows: Mapping[ItemId, Cells | None], numbers: Iterable[int]
) -> list[Json]:
    step.corrections = change_rows(session.table.corrections, rows)
    changed = session.read_decisions()
    session.history.add(step, [session.view.tab])
    return cards(session, list(dict.fromkeys([*numbers, *changed])))


def _labels_of(session: Session, numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"the label of {session.name(numbers[0])}"
    return counted(len(numbers), "label")
