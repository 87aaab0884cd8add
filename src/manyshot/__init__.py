"""Label images from examples with no training.

The names here are the whole public API. Every module below is private, and free to change.
"""

# Only what Python has loaded already: the command cannot catch Ctrl-C until this file has run.
import os
import sys

# Some libraries start their telemetry as they load, so it is turned off before any of them can.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",  # Also for transformers.
    HF_XET_TELEMETRY_ENABLED="0",
    RAY_USAGE_STATS_ENABLED="0",
)
if _hub_settings := sys.modules.get("huggingface_hub.constants"):  # It has read them already.
    _hub_settings.HF_HUB_DISABLE_TELEMETRY = True  # type: ignore[attr-defined]
# Else NumPy's and SciPy's idle threads spin on the cores that the encoders, or the other, need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from manyshot.api import (
        FittedLabeler,
        certify,
        count,
        embed,
        evaluate,
        export,
        fit,
        label,
        load,
        score,
        search,
    )
    from manyshot.core.errors import InputError, ManyshotError, ModelError
    from manyshot.estimator import ManyshotClassifier
    from manyshot.jobs.result import Outcome, Result

__all__ = [
    "FittedLabeler",
    "InputError",
    "ManyshotClassifier",
    "ManyshotError",
    "ModelError",
    "Outcome",
    "Result",
    "certify",
    "count",
    "embed",
    "evaluate",
    "export",
    "fit",
    "label",
    "load",
    "score",
    "search",
]


def __getattr__(name: str) -> "Any":
    # Imported on first use, so that `manyshot --help` loads nothing heavy.
    if name not in __all__:
        raise AttributeError(f"module 'manyshot' has no attribute {name!r}")
    from importlib import import_module

    others = "estimator" if name == "ManyshotClassifier" else "api"
    return getattr(
        import_module(f"manyshot.{'core.errors' if name.endswith('Error') else others}"), name
    )


def __dir__() -> list[str]:
    return __all__
