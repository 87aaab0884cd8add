"""Slow work, one piece at a time, in a thread that the page asks after."""

import logging
import threading
from dataclasses import replace
from typing import Literal

from manyshot.errors import InputError, ManyshotError
from manyshot.inputs.task_setup import TaskSettings
from manyshot.labelers.factory import ALL_SCORES, SCORES_TO_WEIGH, LabelerFactory
from manyshot.labelers.local import LocalLabeler
from manyshot.review import assistance
from manyshot.review.session import PAGE_SIZE, Json, Session
from manyshot.store import Store
from manyshot.store.database import store_folder
from manyshot.task import Example, Task

logger = logging.getLogger(__name__)

Work = Literal["first_set", "examples", "relabel"]


class Worker:
    """Runs the local labeler for the page, in the background.

    `lock` guards the session. It is held only to read from it and to hand results back.
    """

    def __init__(self, session: Session, lock: threading.Lock) -> None:
        self._session = session
        self._lock = lock
        self._status: Json = {"running": False}
        self._has_kept_a_copy = False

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
        do = {"first_set": self._first_set, "examples": self._examples, "relabel": self._relabel}
        scores = ALL_SCORES if self._session.predictions.score_columns else SCORES_TO_WEIGH
        try:
            with Store(options.store) as store:
                outcome = do[work](LabelerFactory(store, job="review").local(options, scores))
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
        task, examples = self._problem()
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
        return {"numbers": list(notes), "notes": list(notes.values()), "examples": len(examples)}

    def _relabel(self, labeler: LocalLabeler) -> Json:
        before = self._session.predictions
        task, examples = self._problem()
        keep_copy = not self._has_kept_a_copy and bool(self._session.audit.rows)
        store = store_folder(self._session.options.store)
        after = assistance.relabel(labeler, task, examples, before, store, keep_copy, self._report)
        self._has_kept_a_copy = True
        with self._lock:
            self._session.load(after)
        pairs = zip(before.rows, after.rows, strict=True)
        changed = sum(old["label"] != new["label"] for old, new in pairs)
        return {"changed": changed, "examples": len(examples)}

    def _problem(self) -> tuple[Task, list[Example]]:
        session = self._session
        with self._lock:
            classes, sets = session.classes, session.example_sets()
        settings = replace(session.options.settings(TaskSettings), multi_label=session.multi_label)
        return assistance.task_and_examples(settings, classes, sets)
