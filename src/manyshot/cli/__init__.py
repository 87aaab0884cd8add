"""The command line: argument parsing and display only."""

import logging
import signal
import sys

from manyshot.cli.commands import app
from manyshot.cli.display import StderrLog, printable
from manyshot.cli.flags import with_ray_address
from manyshot.cli.repeats import refuse_repeated_model
from manyshot.errors import InputError, ManyshotError
from manyshot.images.notes import forget_notes


def main(arguments: list[str] | None = None) -> None:
    logger, handler = logging.getLogger("manyshot"), StderrLog()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    forget_notes()
    # A scheduler's polite kill then writes the output, as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        words = with_ray_address(sys.argv[1:] if arguments is None else arguments)
        refuse_repeated_model(app, words)
        app(words, prog_name="manyshot")
    except ManyshotError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        logger.removeHandler(handler)
        signal.signal(signal.SIGTERM, before)
