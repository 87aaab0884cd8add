"""Telling a sound row of the store from one that a bad disk or another program has changed."""

import json
import logging
from typing import Any

from pydantic import TypeAdapter

from manyshot.store.database import Store

logger = logging.getLogger(__name__)

DAMAGE = (ValueError, TypeError, RecursionError)
"""What reading a damaged row raises."""


def parse(stored: bytes, shape: TypeAdapter[Any]) -> Any:
    """The JSON as it was stored, if it has that shape. Raises one of `DAMAGE`.

    Cells are selected as blobs, since text that is not UTF-8 would fail the whole query.
    """
    value = json.loads(stored.decode())
    shape.validate_python(value)
    return value


def report(store: Store, kind: str, remedy: str) -> None:
    """Once a run for each kind of row."""
    if kind not in store.damaged:
        store.damaged.add(kind)
        logger.warning("The store in %s has a damaged %s, %s.", store.folder, kind, remedy)
