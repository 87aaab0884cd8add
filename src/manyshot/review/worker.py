"""Slow work, one piece at a time, in a thread that the page asks after."""

import logging
import threading
from typing import Literal

from manyshot.audit.prediction_file import file_stamp
from manyshot.audit.review_record import Step
from manyshot.encoders.presets import ModelCache
from manyshot.errors import InputError, ManyshotError
from manyshot.labelers.factory import ALL_SCORES, SCORES_TO_WEIGH, LabelerFactory
from manyshot.labelers.local import LocalLabeler
from manyshot.review import assistance
from manyshot.review.bursts import Bursts
from manyshot.review.lesson import Lesson
from manyshot.review.relabelling import relabelled
from manyshot.review.rewriting import replace_table
from manyshot.review.session import PAGE_SIZE, Json, Session
from manyshot.store import Store
from manyshot.task import Example

logger = logging.getLogger(__name__)

Work = Literal["first_set", "examples", "bursts", "relabel"]


class Worker:
    """Runs the local labeler for the page, in the background.

    `lock` guards the session. It is held only to read from it and to hand results back.
    """

    def __init__(self, session: Session, lock: threading.Lock, models: ModelCache) -> None:
        self._session = session
        self._lock = lock
        self._models = models
        self._status: Json = {"running": False}

    def start(self, work: Work) -> Json:
        if not self._status["running"]:
            self._status = {"work": work, "running": True, "stage": "Starting"}
            threading.Thread(target=self._run, args=(work,), daemon=True).start()
        elif self._status["work"] != work:
            raise InputError("The model is still busy; try again when it has finished.")
        return self._status

    def status(self) -> Json:
        return self._status

    def _run(self, work: Work) -> None:
        options = self._session.options
        do = {
            "first_set": self._first_set,
            "examples": self._examples,
            "bursts": self._bursts,
            "relabel": self._relabel,
        }
        scores = ALL_SCORES if self._session.predictions.score_columns else SCORES_TO_WEIGH
        try:
            with Store(options.store) as store:
                outcome = do[work](
                    LabelerFactory(store, "review", self._models).local(options, scores)
                )
        except ManyshotError as error:
            outcome = {"error": str(error)}
        except Exception as error:  # Or the page would wait for ever.
            logger.exception("The review page's work failed: %r", error)
            outcome = {"error": f"That failed: {error!r}."}
        self._status = {"work": work, "running": False, **outcome}

    def _report(self, stage: str, done: int, total: int) -> None:
        self._status = self._status | {"stage": stage, "done": done, "total": total}

    def _first_set(self, labeler: LocalLabeler) -> Json:
        predictions, seed = self._session.predictions, self._session.options.seed
        return {
            "numbers": assistance.first_set(labeler, predictions, PAGE_SIZE, seed, self._report)
        }

    def _examples(self, labeler: LocalLabeler) -> Json:
        session = self._session
        with self._lock:
            lesson = Lesson.of(session)
        task, examples = lesson.task_and_examples(labeler)
        pairs = assistance.conflicts(labeler, examples, self._report)
        doubted = assistance.suspects(labeler, task, examples, session.options.seed, self._report)
        notes: dict[int, str] = {}
        for group, pair in enumerate(pairs, 1):
            for example in pair:
                notes.setdefault(session.number_of(example.item), f"Copies disagree (pair {group})")
        for example, labels in doubted:
            notes.setdefault(
                session.number_of(example.item), f"Looks like {', '.join(labels) or 'none'}"
            )
        with self._lock:
            for card in session.cards([n for n in session.decided if session.is_example(n)]):
                if card["state"] == "changed":  # So that a fix can be seen, and taken back.
                    notes.setdefault(card["number"], "")
        return {"numbers": list(notes), "notes": list(notes.values()), "examples": len(examples)}

    def _bursts(self, labeler: LocalLabeler) -> Json:
        table, names = self._session.predictions, self._session.row_index.names
        rows = [Example(table.item(row), names(row["label"])) for row in table.rows]
        self._session.bursts = Bursts.found(rows, labeler, self._report)
        return {}

    def _relabel(self, labeler: LocalLabeler) -> Json:
        session = self._session
        with self._lock:
            before, lesson = session.predictions, Lesson.of(session)
            known = {
                *session.listed,
                *session.row_index.classes,
                *session.row_index.example_classes,
            }
            made = [name for name in session.key_order(session.classes) if name not in known]
            drawn = file_stamp(session.audit.path)
        task, examples = lesson.task_and_examples(labeler)
        draft = relabelled(labeler, task, examples, before, session.store, self._report)
        with self._lock:
            if session.predictions is not before:
                raise InputError("The labels or classes changed meanwhile; press Relabel again.")
            if file_stamp(session.audit.path) != drawn:
                raise InputError("A sample was drawn meanwhile, so the labels stay as they were.")
            replacement = replace_table(before, draft, session.store)
            session.history.record.made_classes += made
            session.history.add(Step(summary="the last Relabel", replacement=replacement))
            session.reload()
        pairs = zip(before.rows, draft.rows, strict=True)
        return {
            "changed": sum(old["label"] != new["label"] for old, new in pairs),
            "examples": len(examples),
            "dropped": lesson.dropped,
            "copy": replacement.copy_name,
        }
