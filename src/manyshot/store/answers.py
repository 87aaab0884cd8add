"""Replies as they arrived, and the answers read from them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt, TypeAdapter

from manyshot.core.summary import Usage
from manyshot.core.task import Prediction, Status, Task
from manyshot.store.database import DAMAGE, Store, parse

_TEXT, _TEXTS = TypeAdapter(str), TypeAdapter(list[str])
_LABELS = TypeAdapter(list[str] | dict[str, Annotated[float, Field(ge=0, le=1)] | None])
_COUNTS = TypeAdapter(dict[str, NonNegativeInt], config={"strict": True})


@dataclass(frozen=True)
class PastReply:
    """A reply as it was stored."""

    keys: Sequence[str]
    """The items, in the order asked."""
    text: str
    stop: str
    usage: Usage | None
    seconds: float | None

    @property
    def queries(self) -> int:
        return len(self.keys)


class Answers:
    """What one recipe has been told. A recipe is everything that could change an answer."""

    def __init__(self, store: Store, recipe: str, task: Task | None = None) -> None:
        """With its task, an answer that does not fit that is known to be damaged."""
        self._store = store
        self._recipe = recipe
        self._task = task
        self._classes = {*task.classes} if task else set()

    def load(self, keys: Iterable[str]) -> dict[str, Prediction]:
        """A damaged answer is deleted, so that a new one can take its place."""
        query = (
            "SELECT CAST(status AS BLOB), CAST(labels AS BLOB), CAST(reason AS BLOB),"
            " iif(typeof(confidence) IN ('real', 'null'), confidence, -1)"
            " FROM answers WHERE recipe=? AND item=?"
        )
        answers, damaged = {}, []
        with self._store.reading() as connection:
            for key in keys:
                for row in connection.execute(query, (self._recipe, key)):
                    try:
                        answers[key] = self._as_prediction(*row)
                    except DAMAGE:
                        damaged.append(key)
        if damaged:
            self.delete(damaged)
            self._store.report_damage("answer", "which is asked for again")
        return answers

    def has_an_answer(self) -> bool:
        query = "SELECT 1 FROM answers WHERE recipe=? AND status IN ('ok', 'unknown') LIMIT 1"
        with self._store.reading() as connection:
            return bool(connection.execute(query, (self._recipe,)).fetchone())

    def save(self, predictions: Mapping[str, Prediction]) -> None:
        """A failure never replaces an answer, which another run may have saved meanwhile."""
        rows = [
            (self._recipe, key, p.status.value, _labels_of(p), p.confidence, p.reason)
            for key, p in predictions.items()
        ]
        with self._store.writing() as connection:
            connection.executemany(
                "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE"
                " SET (status, labels, confidence, reason) = (excluded.status, excluded.labels,"
                " excluded.confidence, excluded.reason) WHERE status NOT IN ('ok', 'unknown')",
                rows,
            )

    def delete(self, keys: Iterable[str]) -> None:
        rows = [(self._recipe, key) for key in keys]
        with self._store.writing() as connection:
            connection.executemany("DELETE FROM answers WHERE recipe=? AND item=?", rows)

    def save_reply(
        self, keys: Sequence[str], text: str, stop: str, usage: Usage | None, seconds: float | None
    ) -> None:
        counts = usage and json.dumps(asdict(usage))
        with self._store.writing() as connection:
            connection.execute(
                "INSERT INTO replies (recipe, items, text, stop, usage, seconds)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                (self._recipe, json.dumps(keys), json.dumps(text), stop, counts, seconds),
            )

    def replies(self) -> list[PastReply]:
        query = (
            "SELECT CAST(items AS BLOB), CAST(text AS BLOB), CAST(stop AS BLOB),"
            " CAST(usage AS BLOB), CAST(seconds AS REAL) FROM replies WHERE recipe=? ORDER BY rowid"
        )
        replies = []
        with self._store.reading() as connection:
            for row in connection.execute(query, (self._recipe,)):
                try:
                    replies.append(_as_reply(*row))
                except DAMAGE:
                    self._store.report_damage("reply", "which is left out of costs and times")
        return replies

    def _as_prediction(
        self, status: bytes, labels: bytes, reason: bytes, sure: float | None
    ) -> Prediction:
        names, why = parse(labels, _LABELS), reason.decode(errors="replace")
        rated = names.items() if isinstance(names, dict) else ()
        scores = {name: score for name, score in rated if score is not None} or None
        answer = Prediction(Status(status.decode()), tuple(names), sure, reason=why, scores=scores)
        if answer.status is Status.PENDING or not 0 <= (sure or 0) <= 1 or not self._fits(answer):
            raise ValueError(answer)
        return answer

    def _fits(self, answer: Prediction) -> bool:
        if answer.status is not Status.OK:
            return not answer.labels
        return self._task is None or (
            self._classes.issuperset(answer.labels)
            and (self._task.multi_label or len(answer.labels) == 1)
        )


def _labels_of(answer: Prediction) -> str:
    """An answer about several attributes has a confidence for each label."""
    labels, scores = answer.labels, answer.scores
    return json.dumps({name: scores.get(name) for name in labels} if scores else labels)


def _as_reply(
    keys: bytes, text: bytes, stop: bytes, usage: bytes | None, seconds: float | None
) -> PastReply:
    if not (asked := parse(keys, _TEXTS)):
        raise ValueError(keys)
    counts = None if usage is None else Usage(**parse(usage, _COUNTS))
    return PastReply(asked, parse(text, _TEXT), stop.decode(), counts, seconds)
