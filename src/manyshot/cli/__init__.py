"""The command line: argument parsing and display only."""

import sys

_EXIT_INTERRUPTED = 130


def main(arguments: list[str] | None = None) -> None:
    try:  # The imports are inside, since Ctrl-C may come while they load.
        from manyshot.cli.interrupts import interruptible

        with interruptible(is_whole_program=arguments is None):
            from manyshot.cli.running import run_command

            run_command(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
