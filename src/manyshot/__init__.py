"""Label images from examples with no training.

The names here are the whole public API. Every module below is private, and free to change.
"""

# Nothing is imported, not even typing: the command cannot catch Ctrl-C until this file has run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from manyshot.api import FittedLabeler, embed, evaluate, fit, label, load
    from manyshot.errors import InputError, ManyshotError, ModelError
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


def __getattr__(name: str) -> "Any":
    # Imported on first use, so that `manyshot --help` loads nothing heavy.
    if name not in __all__:
        raise AttributeError(f"module 'manyshot' has no attribute {name!r}")
    from importlib import import_module

    others = "estimator" if name == "ManyshotClassifier" else "api"
    return getattr(
        import_module(f"manyshot.{'errors' if name.endswith('Error') else others}"), name
    )


def __dir__() -> list[str]:
    return __all__
