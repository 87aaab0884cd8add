"""Errors, split by who can mend them. Each message is one plain sentence naming the cause."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ManyshotError(Exception):
    """Base of every error that manyshot raises on purpose."""


class InputError(ManyshotError, ValueError):
    """An option, file or folder is wrong."""


class ModelError(ManyshotError):
    """A model could not be loaded or reached, or its server will not go on."""


class StoreError(ManyshotError):
    """The store could not be opened or written."""


class UnreadableImage(InputError):
    """One image is missing or cannot be decoded."""

    def detached(self) -> "UnreadableImage":
        """One to keep, without the traceback that holds on to the half-decoded pixels."""
        return UnreadableImage(str(self))


class DoesNotFit(InputError):
    """The examples or the batch asked for exceed the model's limits."""


class ClassWithoutExample(InputError):
    """A labeler that cannot read class names was given no example of a class."""


class BudgetReached(ManyshotError):
    """The next request could take the spend past the budget."""


_IMPORTING = threading.RLock()
"""While one thread's import fails, another's would be given the half-made module."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, to name its install command."""
    try:
        with _IMPORTING:
            yield
    except ModuleNotFoundError as error:
        raise ManyshotError(
            f"{purpose} needs {error.name}: in manyshot's source folder, "
            f"run pip install '.[{extra}]'."
        ) from error


def first_sentence(error: BaseException) -> str:
    return re.split(r"\.(?:\s|$)|\n", str(error).strip())[0] or type(error).__name__
