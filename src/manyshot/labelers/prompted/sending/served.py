"""Which model really answers: a server may run another than the one asked for, or change it."""

import logging
import re
from collections.abc import Callable, Sequence

from manyshot.providers.base import Fault, Reply, RequestFailed
from manyshot.providers.model import Model
from manyshot.store import Store
from manyshot.store.answers import Answers
from manyshot.store.notes import Notes

logger = logging.getLogger(__name__)

# A date or a serial number: 2026-10-01, 20261001, 09-2026, 05-20, 0613 or 001.
_SNAPSHOT = re.compile(r"(?<=[-_@:])(?:\d{3,}(?:-\d\d){0,2}|\d\d-\d\d(?:\d\d)?)(?![^-_:.])")
_FOLDERS = re.compile(r"^(?:[/.~]|\w:).*[/\\]")  # Some servers give the path of the model's file.
# Words that say how a model is released, stored or routed to, and not which it is.
_NO_PART_OF_A_NAME = {"latest", "preview", "exp", "gguf", "free", "nitro", "floor"}


class ServedModel:
    """Keeps a prompt's answers to one model, by the name in the server's replies."""

    def __init__(self, model: Model, store: Store, recipes: Callable[[], Sequence[str]]) -> None:
        """`recipes` gives those whose answers the job uses, the current one first."""
        self._model, self._store, self._recipes = model, store, recipes
        self._notes = Notes(store, "served")
        self._noted: tuple[str, str] | None = None
        self.source = ""
        """The model to credit, where that is not the one asked for."""
        # A model that gave no answer has left nothing to be mixed with.
        answered = (recipe for recipe in recipes() if Answers(store, recipe).has_an_answer())
        self._take_to_be(next(filter(None, map(self._notes.get, answered)), ""))

    def check(self, outcome: Reply | RequestFailed) -> Reply | RequestFailed:
        """A reply from another model than the earlier answers becomes a failure."""
        if not (isinstance(outcome, Reply) and outcome.model):
            return outcome
        name = _FOLDERS.sub("", outcome.model)
        with self._store.reading():  # One thread at a time.
            if self._name and not is_same_model(self._name, name):
                return RequestFailed(Fault.FATAL, self._changed_to(name))
            if not _snapshot(self._name):
                self._take_to_be(name)
            if self._noted is None and self.source:
                logger.warning(
                    "The server answers for %s with %s, so the labels are credited to that.",
                    *(self._model.name, self._name),
                )
            if self._noted != (noted := (self._recipes()[0], self._name)):
                self._notes.put(*noted)
                self._noted = noted
        return outcome

    def _take_to_be(self, name: str) -> None:
        self._name = name
        if name and not is_called(name, _FOLDERS.sub("", self._model.id)):
            self.source = f"{self._model.provider}:{name}"

    def _changed_to(self, new: str) -> str:
        return (
            f"The server now answers for {self._model.name} with {new}, but this job's answers so "
            f"far are from {self._name}, and the two are not mixed. Have it serve {self._name} "
            "again, or label everything anew with another --seed or --store."
        )


def is_same_model(one: str, other: str) -> bool:
    """Whether two names differ at most in spelling, or in that only one gives its snapshot."""
    snapshots = {_snapshot(one), _snapshot(other)} - {""}
    return len(snapshots) < 2 and _words(one) == _words(other)


def is_called(served: str, asked: str) -> bool:
    """Whether a model is the one asked for. An alias such as flash-latest gives no version."""
    if asked.endswith("latest") and _unnumbered(served) == _unnumbered(asked):
        return True
    return is_same_model(served, asked)


def _snapshot(name: str) -> str:
    return "".join(_SNAPSHOT.findall(name.rpartition("/")[2])).replace("-", "")


def _words(name: str) -> list[str]:
    """Sorted, since gateways reorder them. A version such as 5.5 or 5-5 is one word."""
    own = _SNAPSHOT.sub("", name.rpartition("/")[2].casefold())
    words = re.findall(r"\d+(?:[.-]\d+\b)*|[^\W\d_]+", own)
    return sorted(word.replace("-", ".") for word in words if word not in _NO_PART_OF_A_NAME)


def _unnumbered(name: str) -> list[str]:
    return [word for word in _words(name) if word.isalpha()]
