"""Making Ctrl-C a plain `KeyboardInterrupt`, in whichever library it lands."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS_TO_RETRY = 0.02


@contextmanager
def interruptible(is_whole_program: bool) -> Iterator[None]:
    """A scheduler's polite kill counts as Ctrl-C, so that it too writes the output."""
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
