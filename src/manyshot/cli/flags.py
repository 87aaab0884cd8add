"""The flags that commands share, declared once. Their defaults are those of `Options`."""

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import wraps
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from manyshot.cli.help import Heading
from manyshot.core.errors import InputError
from manyshot.core.options import Options, is_ray_address
from manyshot.core.wording import flag
from manyshot.encoders.ray_session import OWN_CLUSTER
from manyshot.providers.model import PROVIDERS

Command = Callable[..., None]

Examples = Annotated[
    list[str] | None,
    Option(
        "--examples",
        "-e",
        metavar="PATH",
        help="Your labelled images: a folder with a folder for each class, a table, or "
        "another tool's export. May be repeated.",
    ),
]
Models = Annotated[
    list[str] | None,
    Option("--model", help="A model to try, named as for label. May be repeated."),
]
AsJson = Annotated[
    bool,
    Option("--json", help="Print the summary as one JSON object.", rich_help_panel=Heading.OTHER),
]

# By heading in `--help`: each option's type, the name of its value, and its help.
_DECLARED: dict[Heading, dict[str, tuple[type, str | None, str]]] = {
    Heading.CLASSES: {
        "classes": (
            str,
            "NAMES|FILE",
            "Class names, as in cat,dog, or a file that describes each. Default: the examples' "
            "labels.",
        ),
        "multi_label": (
            bool,
            None,
            "Whether an image may have several labels. Default: as your labels show.",
        ),
        "allow_unknown": (bool, None, "Let 'no class fits' be an answer."),
        "shots": (
            int,
            "N",
            "Use only N examples of each class. Default: all, or as many as fit in a prompt.",
        ),
    },
    Heading.INPUTS: {
        "image_column": (str, "HEADING", "The column of a table that names or holds the images."),
        "label_column": (
            str,
            "HEADING",
            "The column that has the labels, or a list of 0/1 columns.",
        ),
        "label_separator": (str, "TEXT", "What stands between several labels in one cell."),
        "image_root": (str, "PATH", "The folder or archive that holds a table's images."),
        "class_level": (int, "N", "Which level of nested folders names the classes, from 1."),
        "bands": (str, "R,G,B", "The bands to show of a many-band image, such as 4,3,2."),
        "value_range": (str, "LOW,HIGH", "Black and white in 16-bit and float images, or own."),
        "group_by": (
            str,
            "HOW",
            "Which images belong together, as one patient's do: a column's heading, folder, "
            "folder:N, or a gap in capture time such as 30s.",
        ),
    },
    Heading.COLLECTION: {
        "catch": (
            str,
            "NAMES",
            "Classes that you must not miss. Flags the rows that a person should look at.",
        ),
        "catch_rate": (
            float,
            "SHARE",
            "The share of the --catch classes' images to flag.",
        ),
        "aim": (
            str,
            "AIM",
            "balanced to give rare classes a fair chance, or accuracy to get the most rows right.",
        ),
        "class_mix": (
            str,
            "SHARES",
            "How common each class is in your images, such as good=0.9. Default: estimated.",
        ),
        "label_groups": (bool, None, "Give all the images of a group the same label."),
    },
    Heading.MODELS: {
        "model": (
            str,
            "MODEL",
            "local or local:fast, which are free; local:<hub id or folder>; a saved "
            "NAME.manyshot; or a prompted model as <provider>:<id>, where the provider is one of "
            f"{', '.join(PROVIDERS)}.",
        ),
        "escalate_to": (
            str,
            "MODEL",
            "A prompted model to ask about the images that the local labeler is unsure of.",
        ),
        "escalate_share": (
            float,
            "SHARE",
            "The largest share of the images to send to --escalate-to.",
        ),
        "base_url": (
            str,
            "URL",
            "The address of the model's server, such as http://localhost:8000/v1.",
        ),
        "models": (Path, "FILE", "A TOML file of your models' addresses, prices and limits."),
    },
    Heading.LOCAL: {
        "self_train": (bool, None, "With few examples, also learn from the unlabelled images."),
        "device": (str, "DEVICE", "Where to run: auto, cpu, cuda, cuda:N or mps."),
        "precision": (str, "TYPE", "The arithmetic: auto, int8, float32, bfloat16 or float16."),
        "ray": (
            str,
            "[ADDRESS]",
            "Spread the work with Ray, over the cluster at HOST:PORT. With no address, use this "
            "machine.",
        ),
    },
    Heading.PROMPT: {
        "instruction": (str, "TEXT", "Your own guidance for a prompted model."),
        "batch_size": (
            int,
            "N",
            "How many images to ask about in one request. Default: 50, or as many as fit.",
        ),
        "image_size": (int, "PIXELS", "Shrink each image until its longest edge is this long."),
        "style": (
            str,
            "STYLE",
            "The prompt's wording: compact, json, paper, paper2, paper3, or a template file.",
        ),
        "reshuffle": (
            bool,
            None,
            "Reorder the examples for each request. This loses the provider's discount for a "
            "repeated prompt.",
        ),
        "detail": (str, "LEVEL", "The provider's image detail, such as low or high."),
        "effort": (str, "LEVEL", "The provider's reasoning effort, such as none or low."),
        "context": (
            str,
            "KIND",
            "With no examples, show the model some of your other images first: unlabelled or "
            "self-labelled.",
        ),
        "context_size": (int, "N", "How many images --context shows."),
        "save_request": (Path, "DIR", "Write the first request as files, and send nothing."),
    },
    Heading.TESTING: {
        "spot_checks": (
            bool,
            None,
            "Mix a few images with known labels into the requests, to catch faulty replies.",
        ),
        "calibrate": (
            bool,
            None,
            "Keep some examples out of the prompt and test the model on them, so that its "
            "confidence can be read as a probability.",
        ),
        "held_out": (
            str,
            "PATH",
            "Labelled images to test the model on, which it does not learn from.",
        ),
    },
    Heading.COST: {
        "budget": (float, "USD", "The most dollars to spend on this output, over all runs."),
        "dry_run": (bool, None, "Estimate the work and its cost, and send nothing."),
        "price": (
            str,
            "RATES",
            "The model's price in dollars per million tokens, as in "
            "in=2,cached=0.1,write=2.5,out=10.",
        ),
        "batch_api": (bool, None, "Pay half, through the provider's batch API. Can take a day."),
        "tune": (
            bool,
            None,
            "Try cheaper ways to prompt on your examples, and label with the cheapest that is "
            "accurate enough.",
        ),
        "margin": (float, "SHARE", "How much accuracy --tune may give up for a lower cost."),
        "target": (float, "SCORE", "An accuracy that is enough for --tune, such as 0.95."),
    },
    Heading.COLLAGES: {
        "collage": (str, "GRID", "Put the images into grids, from 2x2 to 5x5, or auto."),
        "ask_again": (
            float,
            "SHARE",
            "The largest share of the images to ask about again, singly, where the model was "
            "unsure.",
        ),
        "arrange": (
            str,
            "HOW",
            "How to place the images: random, similar, or lcp, which uses a --predictor.",
        ),
        "predictor": (Path, "FILE", "For --arrange lcp: a file from manyshot collage train."),
        "encoder": (
            str,
            "MODEL",
            "The local model that compares images to arrange them. With a saved labeler, "
            "local:FOLDER says where its encoder is.",
        ),
        "cell_numbers": (bool, None, "Draw each cell's number in its corner."),
        "gutter": (int, "PIXELS", "The white gap between cells."),
        "pack_examples": (
            str,
            "GRID",
            "Show each class's examples in grids, such as 5x5, so that more fit in a prompt.",
        ),
    },
    Heading.SENDING: {
        "concurrency": (int, "N", "How many requests may be under way at once."),
        "timeout": (float, "SECONDS", "How long one whole reply may take."),
        "retry_failed": (bool, None, "Ask again about unanswered and refused images."),
    },
    Heading.OTHER: {
        "scores": (bool, None, "Add a score:<class> column with each class's probability."),
        "seed": (int, "N", "The seed for random choices."),
        "overwrite": (bool, None, "Replace the output even if something in it would be lost."),
        "store": (
            Path,
            "DIR",
            "The folder that keeps finished work, so that none is done twice. Default: "
            "MANYSHOT_STORE, or else your user data folder.",
        ),
    },
}
_PAIRS = {
    "self_train": "--self-train/--no-self-train",
    "multi_label": "--multi-label/--single-label",
    "spot_checks": "--spot-checks/--no-spot-checks",
}
ALL = tuple(name for flags in _DECLARED.values() for name in flags)
COLLAGE = tuple(_DECLARED[Heading.COLLAGES])
SPENDING = ("budget", "dry_run")
LOCAL_MODEL_HELP = "The local labeler to use: local, local:fast or local:<hub id or folder>."
_NOT_FOR_EXPERIMENTS = (
    *_DECLARED[Heading.TESTING], *_DECLARED[Heading.COLLECTION], "escalate_to", "escalate_share",
    "tune", "margin", "target", "ray", "scores", "save_request", "ask_again",
)  # fmt: skip


def with_options(
    names: Iterable[str], everyday: Collection[str] = (), **own_help: str
) -> Callable[[Command], Command]:
    """Give a command these flags, which reach it as one `options` argument.

    Its help shows those in `everyday` first, and describes those in `own_help` in these words.
    """
    in_order = sorted(names, key=ALL.index)
    flags = (_parameter(name, name in everyday, own_help.get(name)) for name in in_order)
    return gathering("options", flags, lambda **given: Options.named(given))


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
    return [name for name in ALL if name not in (*left_out, *_NOT_FOR_EXPERIMENTS)]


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


def _parameter(name: str, is_everyday: bool, own_help: str | None) -> inspect.Parameter:
    heading = next(heading for heading, flags in _DECLARED.items() if name in flags)
    kind, value_name, description = _DECLARED[heading][name]
    default = getattr(Options, name)
    option = Option(
        _PAIRS.get(name, flag(name)),
        help=own_help or description,
        metavar=value_name,
        rich_help_panel=Heading.EVERYDAY if is_everyday else heading,
    )
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )
