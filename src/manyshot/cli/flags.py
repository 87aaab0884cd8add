"""The flags that commands share, declared once. Their defaults are those of `Options`."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from manyshot.encoders.ray_session import OWN_CLUSTER
from manyshot.errors import InputError
from manyshot.options import Options, is_ray_address
from manyshot.wording import flag

Command = Callable[..., None]

Examples = Annotated[
    list[str] | None,
    Option(
        "--examples",
        "-e",
        metavar="PATH",
        help="Class folders, a table, or another tool's export. May be repeated.",
    ),
]
Models = Annotated[
    list[str] | None,
    Option("--model", help="As for label. May be repeated.", rich_help_panel="Model"),
]
AsJson = Annotated[bool, Option("--json", help="Print the summary as one JSON object.")]

# By help panel: each option's type, the name of its value, and its help.
_PANELS: dict[str, dict[str, tuple[type, str | None, str]]] = {
    "Task": {
        "classes": (str, "NAMES|FILE", "Comma-separated names, or a file with descriptions."),
        "multi_label": (bool, None, "Any number of labels an image. Default: as the examples."),
        "allow_unknown": (bool, None, "Let 'no class fits' be an answer."),
        "instruction": (str, "TEXT", "Guidance for a prompted model."),
    },
    "Inputs": {
        "image_column": (str, "HEADING", "The column of a table that names or holds the images."),
        "label_column": (
            str,
            "HEADING",
            "The column of labels, or a list of 0/1 columns.",
        ),
        "label_separator": (str, "TEXT", "What stands between several labels in one cell."),
        "image_root": (str, "PATH", "The folder or archive that holds a table's images."),
        "class_level": (int, "N", "The level of folders that names the classes, from 1."),
        "bands": (str, "R,G,B", "The bands to show of a many-band image, such as 4,3,2."),
        "group_by": (
            str,
            "HOW",
            "What makes images one group: a column, folder, folder:N, or a gap such as 30s.",
        ),
    },
    "Model": {
        "model": (
            str,
            "MODEL",
            "local, local:fast, local:<hub id or folder>, a saved NAME.manyshot, or "
            "<provider>:<id> with openai, anthropic, gemini, vertex or compatible.",
        ),
        "base_url": (str, "URL", "The server, such as http://localhost:8000/v1."),
        "models": (Path, "FILE", "TOML that names models, with endpoints, prices and limits."),
        "shots": (int, "N", "Examples per class. Default: all, or as many as fit."),
        "seed": (int, "N", "Seeds the choice and order of examples."),
    },
    "Local labeler": {
        "self_train": (bool, None, "With few examples, also learn from the unlabelled images."),
        "device": (str, "DEVICE", "Where encoders run: auto, cpu, cuda, cuda:N or mps."),
        "precision": (str, "TYPE", "Their arithmetic: auto, int8, float32, bfloat16 or float16."),
    },
    "Prompt": {
        "batch_size": (int, "N", "Queries per request. Default: 50, or as many as fit."),
        "style": (str, "STYLE", "compact, json, paper, paper2, paper3, or a template file."),
        "reshuffle": (bool, None, "Reorder the examples for each request. Defeats caching."),
        "image_size": (int, "PIXELS", "Longest edge sent. Images are never enlarged."),
        "detail": (str, "LEVEL", "The provider's image detail, such as low or high."),
        "effort": (str, "LEVEL", "The provider's reasoning effort, such as none or low."),
        "context": (str, "KIND", "With no examples, show unlabelled or self-labelled images."),
        "context_size": (int, "N", "How many images the context has."),
    },
    "Your collection": {
        "aim": (str, "AIM", "balanced counts every class alike, and accuracy every image."),
        "class_mix": (str, "SHARES", "The classes' shares, such as good=0.9. Default: estimated."),
        "catch": (str, "NAMES", "Flag enough rows for a person to find most of these classes."),
        "catch_rate": (float, "SHARE", "The share of their images that --catch should flag."),
        "label_groups": (bool, None, "Give each group one label, from all of its images."),
    },
    "Trust": {
        "spot_checks": (bool, None, "Put a few known images among the queries, to catch faults."),
        "calibrate": (bool, None, "Hold some examples out of the prompt, to calibrate confidence."),
        "held_out": (str, "PATH", "Other labelled images, to calibrate and check a model on."),
        "escalate_to": (str, "MODEL", "A prompted model for the images that local is unsure of."),
        "escalate_share": (float, "SHARE", "The most of the images to escalate."),
    },
    "Tuning": {
        "tune": (bool, None, "First find the cheapest way to prompt that loses next to nothing."),
        "margin": (float, "SHARE", "How far behind the best setting a cheaper one may be."),
        "target": (float, "SCORE", "An accuracy that is enough, such as 0.95."),
    },
    "Collage": {
        "collage": (str, "GRID", "Put the queries into grids, from 2x2 to 5x5, or auto."),
        "ask_again": (float, "SHARE", "The most of the cells to ask about again, if unsure."),
        "arrange": (str, "HOW", "How to place them: random, similar or lcp."),
        "predictor": (Path, "FILE", "For --arrange lcp, from manyshot collage train."),
        "encoder": (str, "MODEL", "The local model for similar and lcp, or a saved labeler's own."),
        "cell_numbers": (bool, None, "Draw each cell's number in its corner."),
        "gutter": (int, "PIXELS", "The white gap between cells."),
        "pack_examples": (str, "GRID", "Show the examples in one-class grids, so that more fit."),
    },
    "Cost": {
        "price": (str, "RATES", "Dollars per million tokens: in=2,cached=0.1,write=2.5,out=10."),
        "budget": (float, "USD", "A hard cap on this output's job, across invocations."),
        "dry_run": (bool, None, "Estimate, and send nothing."),
        "save_request": (Path, "DIR", "Write the first request as files, and send nothing."),
        "batch_api": (bool, None, "Use the provider's half-price batch API. Can take a day."),
    },
    "Running": {
        "concurrency": (int, "N", "The most requests in flight."),
        "timeout": (float, "SECONDS", "How long one whole reply may take."),
        "retry_failed": (bool, None, "Ask again about unanswered and refused images."),
        "scores": (bool, None, "Add a score:<class> column with each class's probability."),
        "overwrite": (bool, None, "Replace the output even where that loses something."),
        "store": (Path, "DIR", "Where replies and features are kept. Default: MANYSHOT_STORE."),
        "ray": (str, "[ADDRESS]", "Encode on Ray: at HOST:PORT, or with no address, here."),
    },
}
_PAIRS = {
    "self_train": "--self-train/--no-self-train",
    "multi_label": "--multi-label/--single-label",
    "spot_checks": "--spot-checks/--no-spot-checks",
}
ALL = tuple(name for flags in _PANELS.values() for name in flags)
COLLAGE = tuple(_PANELS["Collage"])


def with_options(names: Iterable[str]) -> Callable[[Command], Command]:
    """Give a command these flags, which reach it as one `options` argument."""
    return gathering("options", map(_parameter, names), lambda **given: Options.named(given))


def gathering(
    argument: str, flags: Iterable[inspect.Parameter], build: Callable[..., object]
) -> Callable[[Command], Command]:
    """Typer sees `flags` in place of one argument, and the command gets `build` of their values."""
    gathered = list(flags)

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gather(**values: Any) -> None:
            built = build(**{parameter.name: values.pop(parameter.name) for parameter in gathered})
            command(**values, **{argument: built})

        own = inspect.signature(command).parameters.values()
        seen = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *gathered) if p.name != argument]
        gather.__annotations__ = {parameter.name: parameter.annotation for parameter in seen}
        vars(gather)["__signature__"] = inspect.Signature(seen)
        return gather

    return decorate


def all_but(*left_out: str) -> list[str]:
    """For experiments, which measure each model as it is: uncalibrated and alone."""
    panels = (*_PANELS["Trust"], *_PANELS["Your collection"], *_PANELS["Tuning"])
    others = ("ray", "scores", "save_request", "ask_again", *panels)
    return [name for name in ALL if name not in (*left_out, *others)]


def with_ray_address(arguments: Sequence[str]) -> list[str]:
    """Typer has no flag whose value may be left out, so a bare --ray gets one here."""
    return [
        f"--ray={OWN_CLUSTER}" if word == "--ray" and not _is_meant_as_address(following) else word
        for word, following in pairwise([*arguments, ""])
    ]


def _is_meant_as_address(word: str) -> bool:
    return is_ray_address(word) or word.startswith("ray://")


def numbers(name: str, text: str) -> list[int]:
    pieces = [piece.strip() for piece in text.split(",") if piece.strip()]
    if not pieces or not all(piece.isdecimal() for piece in pieces):
        raise InputError(f"{name} takes whole numbers with commas between, such as 1,5,10.")
    return list(dict.fromkeys(map(int, pieces)))


def _parameter(name: str) -> inspect.Parameter:
    panel = next(title for title, flags in _PANELS.items() if name in flags)
    kind, value_name, description = _PANELS[panel][name]
    default = getattr(Options, name)
    option = Option(
        _PAIRS.get(name, flag(name)),
        help=description,
        metavar=value_name,
        rich_help_panel=panel,
        show_default=default not in (None, ""),
    )
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )
