"""A run beside the ManyICL paper: how it differs, what the paper found, and the run's settings."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from manyshot.core.declarations import declarations_of
from manyshot.core.options import Options
from manyshot.core.paths import AnyPath
from manyshot.core.wording import percent
from manyshot.labelers.factory import is_prompted, runs_here, unused_by
from manyshot.report.content import Column, ReportTable, Section

EFFICIENCY = Column("efficiency", "Efficiency", lambda slope: f"{100 * slope:.2f}")


_MODELS = ("GPT-4o", "Gemini 1.5 Pro")
_TABLE_2 = {
    "ham10000": ((34.93, 53.59, 5.91), (33.33, 56.46, 6.94)),
    "fives": ((31.67, 37.50, 0.30), (25.83, 55.00, 7.56)),
    "chexpert": ((28.47, 42.54, 3.70), (22.16, 42.23, 9.06)),
    "camelyon17": ((77.00, 90.00, 1.00), (71.00, 83.00, 3.00)),
    "terraincognita": ((29.26, 59.26, 20.50), (59.63, 66.67, 3.50)),
    "ucmerced": ((90.95, 98.57, 1.20), (91.19, 98.57, 4.36)),
    "eurosat": ((55.37, 84.23, 19.40), (36.24, 74.16, 20.61)),
    "pets": ((83.14, 94.14, -3.72), (85.29, 97.43, 4.26)),
    "dtd": ((39.26, 74.47, 4.48), (69.89, 83.19, 3.89)),
    "drugood": ((50.00, 55.00, 2.02), (48.00, 55.50, 2.03)),
}
"""Of Jiang et al. 2024, measured there on the authors' own samples."""


def departures(options: Options, models: Sequence[str], styles: Sequence[str] = ()) -> list[str]:
    """Those that hold for any run with these options. A study adds its own."""
    found = ["The examples and test items are those given, which need not be the paper's split."]
    if any(map(runs_here, models)):
        found.append(
            "The local labeler fits a head on frozen encoders. It is a baseline beside "
            "in-context learning, not the paper's method."
        )
    if not any(map(is_prompted, models)):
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
    unused = frozenset.intersection(*map(unused_by, models or [options.model]))
    recorded = [name for name, one in declarations_of(Options).items() if one.is_recorded]
    settings = {name: getattr(options, name) for name in recorded if name not in unused}
    settings["held_out"] = options.held_out is not None
    if settings.get("base_url"):
        settings["base_url"] = urlsplit(settings["base_url"]).netloc.rpartition("@")[2]
    return {key: _plain(value) for key, value in (settings | {"model": models} | more).items()}


def paper_reference(truth_files: Sequence[AnyPath]) -> list[Section]:
    """`manyshot dataset` leaves the dataset's name beside its tables. Else the folder may say."""
    for folder in (file.resolve().parent for file in truth_files):
        name = folder.name.lower()
        with suppress(OSError, ValueError, KeyError, TypeError):
            name = str(json.loads((folder / "dataset.json").read_bytes())["dataset"])
        if published := paper_results(name):
            rows = [
                {
                    "model": model,
                    "zero_shot": zero / 100,
                    "best": best / 100,
                    "efficiency": slope / 100,
                }
                for model, zero, best, slope in published
            ]
            columns = [
                Column("model", "Model"),
                Column("zero_shot", "Zero-shot", percent),
                Column("best", "Best", percent),
                EFFICIENCY,
            ]
            text = (
                f"Table 2 of the ManyICL paper for {name}, on its own split and with its own "
                "models. These are for reference, and were not measured here."
            )
            return [Section("In the paper", text, tables=[ReportTable("paper", rows, columns)])]
    return []


class PaperResult(NamedTuple):
    """A model's scores on a dataset in the ManyICL paper.

    In percent, as printed: accuracy, or for CheXpert macro-F1.
    """

    model: str
    zero_shot: float
    best: float
    efficiency: float
    """Points gained for ten times the examples."""


def paper_results(name: str) -> list[PaperResult] | None:
    """A row for each model, or None unless `name`, as in dataset.json, is one of the ten."""
    if name not in _TABLE_2:
        return None
    return [PaperResult(model, *row) for model, row in zip(_MODELS, _TABLE_2[name], strict=True)]


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
