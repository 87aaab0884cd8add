"""How a run differs from the ManyICL paper's protocol, and the record of its settings."""

import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from manyshot.core.options import Options
from manyshot.labelers.factory import PROMPTED_ONLY, runs_here

_NOT_OF_THE_RESULT = (
    "classes", "store", "overwrite", "dry_run", "retry_failed", "timeout", "ray", "scores",
    "save_request", "image_root",
)  # fmt: skip


def departures(options: Options, models: Sequence[str], styles: Sequence[str] = ()) -> list[str]:
    """Those that hold for any run with these options. A study adds its own."""
    found = ["The examples and test items are those given, which need not be the paper's split."]
    if any(map(runs_here, models)):
        found.append(
            "The local labeler fits a head on frozen encoders. It is a baseline beside "
            "in-context learning, not the paper's method."
        )
    if all(map(runs_here, models)):
        return found
    found += [
        "The paper's models, GPT-4o and Gemini 1.5 Pro of 2024, are retired.",
        "A missing or off-list answer is asked again a few times, in a smaller batch if need be, "
        "and then counts as wrong. The paper asks again until it has an answer.",
    ]
    styles = styles or [os.fspath(options.style)]
    if any(style.startswith("paper") for style in styles):
        found.append("The paper styles have the paper's structure and field names, in other words.")
    else:
        found.append(f"The prompt is the {styles[0]} style; --style paper is nearest the paper's.")
    if not options.reshuffle:
        found.append(
            "The examples keep one order, unless marked reshuffled, so that they can be cached. "
            "The paper's code reorders them for each request."
        )
    return found


def recorded_settings(options: Options, models: Sequence[str], **more: Any) -> dict[str, Any]:
    """Reports get passed around, so a server appears by its host alone."""
    unused = PROMPTED_ONLY if all(map(runs_here, models)) else ()
    settings = {k: v for k, v in vars(options).items() if k not in (*_NOT_OF_THE_RESULT, *unused)}
    settings["held_out"] = options.held_out is not None
    if settings.get("base_url"):
        settings["base_url"] = urlsplit(settings["base_url"]).netloc.rpartition("@")[2]
    return {key: _plain(value) for key, value in (settings | {"model": models} | more).items()}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
