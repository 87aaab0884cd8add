"""Running one command as a process: its log, its errors as plain sentences, and Ctrl-C."""

import errno
import gc
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from manyshot.core.errors import InputError, ManyshotError
from manyshot.core.terminal import logging_to_stderr, printable

_EXIT_FAILED, _EXIT_BAD_INPUT = 1, 2
_SECONDS_TO_RETRY = 0.02


def run_command(arguments: list[str] | None) -> None:
    """With no list, this is the whole program, and the arguments are those of the process."""
    if arguments is None:  # Else blocks of rows outlive collections, and bring on full ones.
        gc.set_threshold(10_000)
    with _interruptible(is_whole_program=arguments is None), _plain_errors(), logging_to_stderr():
        # Imported here, since Ctrl-C may come while the libraries load.
        from manyshot.cli.commands import app
        from manyshot.cli.flags import with_ray_address

        words = sys.argv[1:] if arguments is None else arguments
        app(with_ray_address(words), prog_name="manyshot")


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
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


@contextmanager
def _interruptible(is_whole_program: bool) -> Iterator[None]:
    """Make Ctrl-C a plain `KeyboardInterrupt`, in whichever library it lands.

    A scheduler's polite kill counts as Ctrl-C, so that it too writes the output.
    """
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def retry_if_lost(lost: "sys.UnraisableHookArgs") -> None:
        """Python prints what is raised in a finalizer, and goes on. Imports run many of them."""
        if received and isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(_SECONDS_TO_RETRY, _signal_main_thread, received[-1:]).start()
        else:
            report(lost)

    # A shell starts a background job with Ctrl-C ignored.
    is_heeded = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    numbers = (signal.SIGTERM, signal.SIGINT) if is_heeded else (signal.SIGTERM,)
    before = {number: signal.signal(number, interrupt) for number in numbers}
    report, sys.unraisablehook = sys.unraisablehook, retry_if_lost
    try:
        yield
    except Exception as error:
        if received:  # An extension module that is interrupted as it loads raises something else.
            raise KeyboardInterrupt from error
        raise
    finally:
        sys.unraisablehook = report
        for number, handler in before.items():
            # While Python shuts down, nothing is left to catch an exception.
            signal.signal(number, signal.SIG_DFL if is_whole_program else handler)


def _signal_main_thread(number: int) -> None:
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:  # Only this also wakes it from a wait.
        signal.pthread_kill(threading.main_thread().ident or 0, number)
