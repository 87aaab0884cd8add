"""Refusing a repeated --model, where the parser would silently keep the last."""

from collections.abc import Sequence
from typing import Any

import typer

from manyshot.core.errors import InputError

_FLAG = "--model"


def refuse_repeated_model(app: typer.Typer, arguments: Sequence[str]) -> None:
    """Commands that declare the flag as a list may repeat it."""
    if sum(word.partition("=")[0] == _FLAG for word in arguments) < 2:
        return
    command: Any = typer.main.get_command(app)
    given = 0
    words = iter(arguments)
    for word in words:
        if word == "--":
            break
        flag, has_value, _ = word.partition("=")
        options = (each for each in command.params if each.param_type_name == "option")
        if (option := next((each for each in options if flag in each.opts), None)) is None:
            command = getattr(command, "commands", {}).get(word, command)
            continue
        given += flag == _FLAG and not option.multiple
        if not (option.is_flag or has_value):
            next(words, None)  # Its value, whatever that looks like.
    if given > 1:
        raise InputError(
            f"{_FLAG} was given {given} times, and this command takes one model; "
            "manyshot tune compares several."
        )
