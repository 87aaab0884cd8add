"""Keeping what the image libraries say about odd files off the terminal.

A fault that matters reaches the user as an item's reason.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_reading = ContextVar("is_reading", default=False)

# Python prints the records of a logger that has no handler. A program's own handlers still work.
for _library in ("PIL", "imagecodecs", "pydicom", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class _MatchesWhileReading(type):
    def __subclasscheck__(cls, category: type) -> bool:
        # `images.limits` turns that one into an error.
        return _is_reading.get() and category.__name__ != "DecompressionBombWarning"


class _WhileReading(Warning, metaclass=_MatchesWhileReading):
    """To a filter, any warning from a thread that is reading an image."""


@contextmanager
def quietly() -> Iterator[None]:
    """Ignore this thread's warnings. `catch_warnings` would change those of every thread."""
    if not warnings.filters or _WhileReading not in warnings.filters[0]:
        warnings.simplefilter("ignore", _WhileReading)
    token = _is_reading.set(True)
    try:
        yield
    finally:
        _is_reading.reset(token)
