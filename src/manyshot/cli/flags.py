"""The flags of a command: those that several share, and those made from groups of options."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from itertools import pairwise
from typing import Annotated, Any

from typer import Option

from manyshot.core.declarations import (
    Declaration,
    Heading,
    Part,
    declarations_of,
    heading_of,
    names_in,
)
from manyshot.core.errors import InputError
from manyshot.core.options import (
    OWN_CLUSTER,
    RAY_ADDRESS,
    Options,
    TeamOptions,
    TrustOptions,
    TuneOptions,
)
from manyshot.core.wording import flag

Command = Callable[..., None]

# A command's own flags, by the heading that its help lists them under.
other_flag = partial(Option, rich_help_panel=Heading.OTHER)
collages_flag = partial(Option, rich_help_panel=Heading.COLLAGES)
inputs_flag = partial(Option, rich_help_panel=Heading.INPUTS)
collection_flag = partial(Option, rich_help_panel=Heading.COLLECTION)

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
    Option("--model", metavar="MODEL", help="A model to try, named as for label. May be repeated."),
]
AsJson = Annotated[bool, other_flag("--json", help="Print the summary as one JSON object.")]

LOCAL_MODEL_HELP = "The local labeler to use: local, local:fast or local:<hub id or folder>."
FOR_EXPERIMENTS = names_in(Options) - names_in(
    TrustOptions, TeamOptions, TuneOptions,
    "calibrate", "held_out", "spot_checks", "ask_again", "scores", "save_request", "ray",
    "attribute",
)  # fmt: skip
"""An experiment measures each model as it is: uncalibrated and alone."""


def output_flag(metavar: str, help: str) -> Any:
    return Option("--output", "-o", metavar=metavar, help=help)


def with_options(
    *parts: Part, without: Iterable[Part] = (), everyday: Iterable[Part] = (), **own_help: str
) -> Callable[[Command], Command]:
    """Give a command the flags of these groups and options, which reach it as `options`.

    Its help shows those in `everyday` first, and describes those in `own_help` in these words.
    """
    names, first = names_in(*parts) - names_in(*without), names_in(*everyday)
    flags = (
        _parameter(name, declaration, name in first, own_help.get(name))
        for name, declaration in declarations_of(Options).items()
        if name in names
    )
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


def with_ray_address(arguments: Sequence[str]) -> list[str]:
    """Typer has no flag whose value may be left out, so a bare --ray gets one here."""
    return [
        f"--ray={OWN_CLUSTER}" if word == "--ray" and not _is_meant_as_address(following) else word
        for word, following in pairwise([*arguments, ""])
    ]


def _is_meant_as_address(word: str) -> bool:
    return bool(re.fullmatch(RAY_ADDRESS, word)) or word.startswith("ray://")


def numbers(name: str, text: str) -> list[int]:
    pieces = [piece.strip() for piece in text.split(",") if piece.strip()]
    if not pieces or not all(piece.isdecimal() for piece in pieces):
        raise InputError(f"{name} takes whole numbers with commas between, such as 1,5,10.")
    return list(dict.fromkeys(map(int, pieces)))


def _parameter(
    name: str, declared: Declaration, is_everyday: bool, own_help: str | None
) -> inspect.Parameter:
    unset = f" Default: {declared.unset}." if declared.unset else ""
    option = Option(
        f"{flag(name)}/{declared.off}" if declared.off else flag(name),
        help=own_help or _without_markup(declared.help + unset),
        metavar=declared.metavar,
        rich_help_panel=Heading.EVERYDAY if is_everyday else heading_of(name, Options),
    )
    annotation = Annotated[declared.kind.flag_type | None, option]  # type: ignore[name-defined]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=declared.default, annotation=annotation
    )


def _without_markup(markdown: str) -> str:
    return re.sub(r"\[(.*?)\]\(.*?\)", r"\1", markdown).replace("`", "")
