"""How hard to press a server: one pause for all requests, and a window that adapts."""

import logging
import math
import random
import time
from collections.abc import Callable
from typing import TypeVar

from manyshot.errors import ModelError
from manyshot.providers.base import Fault, RequestFailed

logger = logging.getLogger(__name__)

T = TypeVar("T")

FIRST_PAUSE = 0.25
_LONGEST_RETRY_AFTER = 900
_PAUSE_WORTH_MENTIONING = 5
# By fault: how many failures in a row to bear, and the longest pause unless the server names one.
_PATIENCE = {Fault.RATE_LIMITED: (15, 60), Fault.TRANSIENT: (11, 8), Fault.UNREACHABLE: (8, 8)}
_PATIENCE_WITH_A_SERVER_NEVER_REACHED = 2


class RateLimiter:
    """Says how many requests may be in flight, and when the next may go."""

    def __init__(self, concurrency: int) -> None:
        self._most = concurrency
        self._window = float(concurrency)
        self._replied = False
        self._streak = 0
        self._last_failure = -math.inf
        self._resume_at = 0.0

    @property
    def window(self) -> int:
        """One request goes alone: it fills the cache for the rest, and finds a bad key once."""
        return int(self._window) if self._replied else 1

    @property
    def pause(self) -> float:
        """Seconds until anything may be sent."""
        return max(self._resume_at - time.monotonic(), 0)

    def succeeded(self) -> None:
        self._replied, self._streak = True, 0
        self._window = min(self._window + 1 / self._window, self._most)

    def failed(self, failure: RequestFailed, started: float) -> None:
        """Raises `ModelError` when waiting has stopped making sense."""
        if failure.fault not in _PATIENCE:
            return
        now = time.monotonic()
        # Requests that were in flight together are one piece of evidence, not several.
        if started >= self._last_failure:
            self._streak, self._last_failure = self._streak + 1, now
            if failure.fault is Fault.RATE_LIMITED and self._replied:
                self._window = max(self._window / 2, 1)
        patience, longest = _PATIENCE[failure.fault]
        if failure.fault is Fault.UNREACHABLE and not self._replied:
            patience = _PATIENCE_WITH_A_SERVER_NEVER_REACHED
        pause = failure.retry_after
        if pause is None:
            pause = min(FIRST_PAUSE * 2 ** (self._streak - 1), longest) * random.uniform(0.8, 1.2)
        if pause > _LONGEST_RETRY_AFTER:
            raise ModelError(f"{str(failure).rstrip('.')}; try again in {pause / 60:.0f} minutes.")
        if self._streak >= patience:
            raise ModelError(str(failure))
        if pause - self.pause >= _PAUSE_WORTH_MENTIONING:
            logger.info("Waiting %.0f s. %s", pause, failure)
        self._resume_at = max(self._resume_at, now + pause)


def patiently(call: Callable[[], T]) -> T:
    """Make a call outside the main loop, waiting out the faults that pass."""
    limiter = RateLimiter(1)
    while True:
        started = time.monotonic()
        try:
            return call()
        except RequestFailed as failure:
            if failure.fault is Fault.FATAL:
                raise ModelError(str(failure)) from failure
            if failure.fault not in _PATIENCE:
                raise
            limiter.failed(failure, started)
        time.sleep(limiter.pause)
