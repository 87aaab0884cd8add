"""Writing plain sentences to a terminal, and keeping repeats and libraries' noise off it."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_is_quiet = ContextVar("is_quiet", default=False)

# Python prints the records of a logger that has no handler. A program's own handlers still work.
for _library in ("PIL", "imagecodecs", "pydicom", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class SaidOnce:
    """Warnings that a run gives once, though many files may call for them."""

    def __init__(self) -> None:
        self.said: dict[str, str] = {}
        """The words that were used for each topic."""

    def say(self, topic: str, words: str) -> None:
        if topic not in self.said and self.said.setdefault(topic, words) is words:
            logging.getLogger(__name__).warning("%s", words)


class StderrLog(logging.Handler):
    """Prints the log to standard error as plain sentences."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(printable(prefix + record.getMessage()), file=sys.stderr)


def printable(text: str) -> str:
    """Names and replies must neither steer the terminal nor exceed what it can show."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return _CONTROL.sub("\ufffd", text).encode(encoding, "replace").decode(encoding)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("manyshot"), StderrLog()
    level = logger.level
    logger.setLevel(level or logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


class _MatchesWhileQuiet(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_quiet.get()


class _WhileQuiet(Warning, metaclass=_MatchesWhileQuiet):
    """To a filter, any warning from a thread that is within `quietly`."""


@contextmanager
def quietly() -> Iterator[None]:
    """Ignore this thread's warnings. `catch_warnings` would change those of every thread."""
    if not warnings.filters or _WhileQuiet not in warnings.filters[0]:
        warnings.simplefilter("ignore", _WhileQuiet)
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)
