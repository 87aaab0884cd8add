"""An input that cannot be read as it was given, and the other ways in which it might be."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath

is_trial = ContextVar("is_trial", default=False)

logger = logging.getLogger("manyshot.inputs")
"""For every reader, since it is silent during a trial."""
logger.addFilter(lambda record: not is_trial.get())


@dataclass(frozen=True)
class Way:
    """Other values for some of the `ReadSettings`, another file or folder, or both."""

    options: Mapping[str, Any] = field(default_factory=dict)
    source: AnyPath | None = None
    about: AnyPath | None = None
    """The folder whose images another source must label, to be of any use."""


class Doubt(InputError):
    """Its message gives only the cause. `trial_reads` adds those of its `ways` that work."""

    def __init__(self, cause: str, ways: Iterable[Way] = (), otherwise: str = "") -> None:
        super().__init__(cause)
        self.ways = list(ways)
        self.otherwise = otherwise
        """What to say if none of the ways works."""


class NoLabels(Doubt):
    """The source may have no labels at all, so the files near it are tried too."""


def ways_with(option: str, values: Iterable[Any]) -> list[Way]:
    return [Way({option: value}) for value in values]


@contextmanager
def on_trial() -> Iterator[None]:
    token = is_trial.set(True)
    try:
        yield
    finally:
        is_trial.reset(token)
