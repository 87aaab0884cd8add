"""The page's slow work, Relabel above all: one piece at a time, in a thread of its own."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import Options, TrustOptions
from manyshot.core.parts import Kind
from manyshot.core.replacing import file_stamp
from manyshot.core.summary import Json
from manyshot.core.task import Example, Task
from manyshot.encoders.presets import ModelCache
from manyshot.labelers.clips import ByFrames
from manyshot.labelers.factory import ALL_SCORES, SCORES_TO_WEIGH, LabelerFactory
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.running import collect_all
from manyshot.labels.predictions import PredictedRows, mark_columns, marks_in
from manyshot.labels.renewing import LastTable, Renewal
from manyshot.labels.review_record import Step
from manyshot.labels.row import FLAGGED, WHERE
from manyshot.labels.table import LabelTable
from manyshot.review import assistance
from manyshot.review.assistance import Lesson
from manyshot.review.history import change_rows, replace_table
from manyshot.review.refinding import Refinding
from manyshot.review.rounds import Round
from manyshot.review.row_index import Bursts
from manyshot.review.searching import Searcher
from manyshot.review.session import Session
from manyshot.review.showing import PAGE_SIZE, cards
from manyshot.review.tabs import Whole
from manyshot.store import Store
from manyshot.trust.assessment import assess
from manyshot.trust.collection_record import CollectionRecord

Work = Literal["first_set", "examples", "bursts", "search", "relabel"]


class Worker:
    """Runs the local labeler for the page, in the background.

    It holds the session only to read from it and to hand results back.
    """

    def __init__(self, session: Session, models: ModelCache) -> None:
        self._session, self._models, self._searcher = session, models, Searcher(session)
        self._status: Json = {"running": False}
        self._followers: set[str] = set()
        """The tabs that have asked after this work, and so can undo it."""
        self._joined: Step | None = None
        """The decision that Undo takes back together with this Relabel."""

    def start(
        self, work: Work, joins_last_step: bool = False, text: str = "", like: tuple[int, ...] = ()
    ) -> Json:
        """`text` and the rows in `like` are what a search looks for."""
        images = list(map(self._session.image, like))
        do: dict[Work, Callable[[LocalLabeler], Json]] = {
            "first_set": self._first_set,
            "examples": self._examples,
            "bursts": self._bursts,
            "search": partial(self._searcher.search, text, images, self._report),
            "relabel": self._relabel,
        }
        if work == "relabel":
            self._session.require_fresh(Whole.AUDIT)
        if not self._status["running"]:
            self._status = {"work": work, "running": True, "stage": "Starting"}
            last = self._session.history.last_of(self._session.view.tab)
            self._followers, self._joined = set(), last if joins_last_step else None
            threading.Thread(target=self._run, args=(work, do[work]), daemon=True).start()
        elif self._status["work"] != work or joins_last_step or work == "search":
            raise InputError("The model is still busy; try again when it has finished.")
        return self.status()

    def status(self) -> Json:
        self._followers.add(self._session.view.tab)
        return self._status

    def _run(self, work: Work, do: Callable[[LocalLabeler], Json]) -> None:
        options = _as_labelled(self._session) if work == "relabel" else self._session.options
        scores = ALL_SCORES if self._session.table.score_columns else SCORES_TO_WEIGH
        try:
            with Store(options.store) as store:
                outcome = do(LabelerFactory(store, "review", self._models).local(options, scores))
        except Exception as error:  # Or the page would wait for ever.
            outcome = {"error": assistance.cause_of(error)}
        self._status = {"work": work, "running": False, **outcome}

    def _report(self, stage: str, done: int, total: int) -> None:
        self._status = self._status | {"stage": stage, "done": done, "total": total}

    def _first_set(self, labeler: LocalLabeler) -> Json:
        session = self._session
        with session.turn():
            table, edition = session.table, session.edition
            labeler.small_alone = session.closeness.small_alone
        numbers = assistance.first_set(
            labeler, table, PAGE_SIZE, session.options.seed, self._report
        )
        with session.turn_on_the_rows_of(edition):
            return {"numbers": numbers}

    def _examples(self, labeler: LocalLabeler) -> Json:
        session = self._session
        with session.turn():
            lesson, edition = Lesson.of(session), session.edition
        task, examples = lesson.prepare(labeler)
        pairs = assistance.conflicts(labeler, examples, self._report)
        doubted = assistance.suspects(labeler, task, examples, self._report)
        findings = [
            *((e, f"Copies disagree (pair {n})") for n, pair in enumerate(pairs, 1) for e in pair),
            *((e, f"Looks like {', '.join(labels) or 'none'}") for e, labels in doubted),
        ]
        notes: dict[int, str] = {}
        with session.turn_on_the_rows_of(edition):
            for example, note in findings:
                notes.setdefault(session.number_of(example.item), note)
            for card in cards(session, [n for n in session.decided if session.is_example(n)]):
                if card["state"] == "changed":  # So that a fix can be seen, and taken back.
                    notes.setdefault(card["number"], "")
        return {"numbers": list(notes), "notes": list(notes.values()), "examples": len(examples)}

    def _bursts(self, labeler: LocalLabeler) -> Json:
        session = self._session
        with session.turn():
            table, edition = session.table, session.edition
        rows = [Example(table.item(row), table.names(row.answer.label)) for row in table.rows]
        bursts = Bursts.found(rows, labeler, self._report)
        with session.turn_on_the_rows_of(edition):
            session.show_bursts(bursts)
        return {}

    def _relabel(self, labeler: LocalLabeler) -> Json:
        session = self._session
        with session.turn():
            table, lesson, made = session.table, Lesson.of(session), session.new_classes()
            drawn, given = file_stamp(session.audit.path), session.undecided_examples()
            refinding = Refinding(session) if session.looks_for_things else None
        task, examples = lesson.prepare(labeler)
        own, found = [example for example in examples if example.item.id in given], None
        store = labeler.encoders[0].store
        if refinding:
            factory = LabelerFactory(store, "review", self._models)
            found, examples = refinding.search(task, examples, lesson.sets, factory, self._report)
            task = found.task
        items = list(found.items if found else map(table.item, table.rows))
        settings = _as_before(table, task)
        plan = ByFrames(labeler, store, settings.background, lambda: labeler).plan(
            task, examples, items
        )
        answers = collect_all(plan.run(self._report), len(items), self._report, "Labelling")
        record = assess(task, items, answers, settings, plan.observed()).record
        if found:
            found.weigh(answers)
        kept = (table.record or session.history.record).model_dump(
            include={"input_hashes", "sources"}
        )
        kept |= {"value_range": table.value_range, "finding": found and found.record}
        record = record.model_copy(update=kept | {"relabelled_from": len(examples)})
        run = PredictedRows(
            # Their columns stay as the table has them.
            [Item(item.content, part=item.part) for item in items],
            answers,
            labeler.name,
            task,
            with_scores=bool(table.score_columns),
            marks=mark_columns(marks_in(answers), bool(settings.catch)),
            examples=own,
        )
        rows = refinding.rows_of(run) if refinding else list(run.sheet(table.path.parent).rows)
        with session.turn(writes=True):
            if session.table is not table:
                raise InputError("The labels or classes changed meanwhile; press Relabel again.")
            if file_stamp(session.audit.path) != drawn:
                raise InputError("A sample was drawn meanwhile, so the labels stay as they were.")
            if refinding and (completed := refinding.with_latecomers(run)) is not run:
                run, rows = completed, refinding.rows_of(completed)
            renewal = Renewal(run, rows, LastTable(table, run.items))
            copy = self._replace_labels(renewal, record, made)
            to_review = session.row_index.select("open", None, "least_sure")
            finds = sum(session.kind(number) is Kind.FIND for number in to_review)
            left = [session.rows[number] for number in to_review]
        before = [] if found else [table.rows[number].written for number in to_review]
        known = (table.record and table.record.relabelled_from) or len(own)
        pairs = zip(before, left, strict=False)
        return {
            "changed": sum(old.label != new.written.label for old, new in pairs),
            "finds": finds if found else None,
            "examples": len(examples),
            "dropped": lesson.dropped,
            "copy": copy,
            "verdict": Round(left, before, len(examples) - known, bool(record.drift)).verdict(),
        }

    def _replace_labels(self, renewal: Renewal, record: CollectionRecord, made: list[str]) -> str:
        """As one step to undo. Returns the name of the last table's copy."""
        session, table = self._session, self._session.table
        joined = self._joined and session.history.find(self._joined.id)
        if self._joined and not joined:
            raise InputError("The name was taken back meanwhile, so the labels stay as they were.")
        replacement = replace_table(table, renewal.sheet, record)
        step = Step(summary="the last Relabel", replacement=replacement)
        step.corrections = change_rows(table.corrections, renewal.corrections)
        if joined and not any(s.is_table_wide for s in (joined, *session.history.after(joined))):
            step.summary = f"{joined.summary} and the Relabel that followed"
            step.corrections += joined.corrections
            session.history.drop(joined)
        session.history.record.made_classes += made
        session.history.add(step, self._followers)
        session.reload()
        return replacement.copy_name


def _as_labelled(session: Session) -> Options:
    """With the `--where` and `--false-alarms` of the run that wrote the table."""
    rate = session.closeness.false_alarms or session.options.false_alarms
    return replace(session.options, where=WHERE in session.table.own_columns, false_alarms=rate)


def _as_before(table: LabelTable, task: Task) -> TrustOptions:
    """What `label` was asked for, as far as it still fits the classes and the table."""
    record = table.record
    if not record or record.multi_label != task.multi_label:
        return TrustOptions()
    settings = record.settings
    catch = [name for name in settings.catch or () if name in task.classes]
    return replace(
        settings,
        class_mix=settings.class_mix if {*record.classes} == {*task.classes} else None,
        background=settings.background if settings.background in task.classes else None,
        catch=catch if catch and FLAGGED in table.columns else None,
    )
