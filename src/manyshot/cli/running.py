"""Running one command, with its log and its errors as plain sentences."""

import errno
import sys
from typing import NoReturn

from manyshot.cli.commands import app
from manyshot.cli.flags import with_ray_address
from manyshot.cli.repeats import refuse_repeated_model
from manyshot.core.errors import InputError, ManyshotError
from manyshot.core.terminal import logging_to_stderr, printable

_EXIT_FAILED, _EXIT_BAD_INPUT = 1, 2


def run_command(arguments: list[str]) -> None:
    try:
        with logging_to_stderr():
            words = with_ray_address(arguments)
            refuse_repeated_model(app, words)
            app(words, prog_name="manyshot")
    except ManyshotError as error:
        _fail(str(error), _EXIT_BAD_INPUT if isinstance(error, InputError) else _EXIT_FAILED)
    except OSError as error:
        if error.filename is None:
            raise
        # Even asking whether a path exists fails for some, such as one with too long a name.
        is_bad = error.errno in (errno.ENAMETOOLONG, errno.ELOOP)
        cause = f"{error.filename} cannot be used: {error.strerror}."
        _fail(cause, _EXIT_BAD_INPUT if is_bad else _EXIT_FAILED)


def _fail(cause: str, status: int) -> NoReturn:
    print(printable(f"Error: {cause}"), file=sys.stderr)
    sys.exit(status)
