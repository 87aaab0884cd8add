"""The command line: argument parsing and display only."""

import sys

_EXIT_INTERRUPTED = 130


def main(arguments: list[str] | None = None) -> None:
    try:  # The import is inside, since Ctrl-C may come while it loads.
        from manyshot.cli.process import run_command

        run_command(arguments)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
