"""Label images from examples with no training.

The names here are the whole public API. Every module below is private, and free to change.
"""

from typing import TYPE_CHECKING, Any

from manyshot.errors import InputError, ManyshotError, ModelError

if TYPE_CHECKING:
    from manyshot.api import FittedLabeler, embed, evaluate, fit, label, load
    from manyshot.estimator import ManyshotClassifier
    from manyshot.jobs.result import Result

__all__ = [
    "FittedLabeler",
    "InputError",
    "ManyshotClassifier",
    "ManyshotError",
    "ModelError",
    "Result",
    "embed",
    "evaluate",
    "fit",
    "label",
    "load",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `manyshot --help` loads nothing heavy.
    if name == "ManyshotClassifier":
        from manyshot.estimator import ManyshotClassifier

        return ManyshotClassifier
    if name in __all__:
        from manyshot import api

        return getattr(api, name)
    raise AttributeError(f"module 'manyshot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
