"""What the page shows of a session: its overview, and a card for each row."""

from manyshot.core.parts import Kind
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN
from manyshot.core.wording import useless_flags
from manyshot.labels.row import DISPUTED, ODDNESS
from manyshot.review.row_index import Order, Show
from manyshot.review.session import Session

PAGE_SIZE = 48
MOST_AT_ONCE = 24
"""How many images are shown side by side, to get one label."""


def overview(session: Session, show: Show = "open") -> Json:
    counts, total = session.row_index.counts(show), session.row_index.total
    record, classes = session.table.record, session.classes
    last = session.history.last_of(session.view.tab)
    return {
        "table": session.path.name,
        "attribute": next((one.name for one in session.options.attribute), None),
        "corrections": session.table.corrections.path.name,
        "model": session.options.model,
        "multi_label": session.multi_label,
        "classes": [{"name": name, "count": counts[name]} for name in classes],
        "key_order": [n if n in classes else None for n in session.history.record.keys],
        "edition": session.edition,
        "totals": {s: total(s) for s in ("open", "reviewed", "certified", "all", "examples")},
        "given": total("examples"),
        "predicted": len(session.audit.rows),
        "paid_for": session.paid_for,
        "audited": session.audit.terms is not None,
        "can_undo": last is not None,
        "undoes": last and last.summary,
        "undoes_a_check": bool(last and last.checks),
        "flagged": len(flagged := session.row_index.flagged),
        "flagged_to_review": len(session.row_index.unreviewed(flagged)),
        "useless_flags": useless_flags(len(flagged), len(session.table.rows)),
        "drift": record and record.drift,
        "groups": [{"group": g, "images": len(rows)} for g, rows in session.open_groups().items()],
        "has_bursts": session.bursts.are_known,
        "has_oddness": session.has_oddness,
        "oddness_threshold": session.closeness.threshold,
        "has_maps": bool(session.closeness.maps),
        "looks_for_things": session.looks_for_things,
        "has_boxes": bool(session.kinds & {Kind.BOX, Kind.FIND}),
    }


def page(session: Session, show: Show, name: str | None, order: Order, offset: int) -> Json:
    chosen = session.row_index.select(show, name, order)
    offset = max(0, offset if offset < len(chosen) else len(chosen) - PAGE_SIZE)
    numbers = chosen[offset : offset + PAGE_SIZE].tolist()
    return {"cards": cards(session, numbers), "offset": offset, "total": len(chosen)}


def cards(session: Session, numbers: list[int]) -> list[Json]:
    return [_card(session, number) for number in numbers]


def burst(session: Session, number: int) -> Json:
    """This row, and those of its burst that no person has labelled."""
    others = [n for n in session.bursts.of(number) if n != number and not session.is_human(n)]
    shown = cards(session, [number, *others][:MOST_AT_ONCE])
    return {"cards": shown, "total": 1 + len(others), "is_guessed": session.bursts.are_guessed}


def _card(session: Session, number: int) -> Json:
    row = session.row(number)
    before, answer, kind = session.undecided[number], session.answer(number), session.kind(number)
    beside = session.rows_of_file(number) if session.part(number).is_whole else []
    if number in session.decided:
        state = "accepted" if answer.agrees_with(before) else "changed"
    elif session.is_example(number):
        state = "example"
    elif answer.source == HUMAN:
        state = "accepted"
    else:
        state = "certified" if session.row_index.certified[number] else "open"
    return {
        "number": number,
        "file": session.name(number),
        "file_number": session.file_number(number),
        "kind": kind,
        "region": session.part(number).region,
        "time": session.time(number),
        "is_example": session.is_example(number),
        "is_drawn": session.is_drawn(number),
        "boxes": sum(session.kind(n) is Kind.BOX for n in beside),
        "labels": session.row_index.names(answer.label),
        "status": answer.status,
        "was": session.row_index.names(before.label),
        "confidence": before.confidence,
        "state": state,
        "flagged": row.is_flagged,
        "disputed": session.row_index.names(row.text(DISPUTED)),
        "unfamiliar": row.unfamiliar,
        "oddness": row.number(ODDNESS) if session.has_oddness else None,
        "where": session.box(number),
        "burst": len(session.bursts.of(number)),
    }
