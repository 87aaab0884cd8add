"""How hard to press a server: one pause for all requests, and a window that adapts."""

import logging
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from manyshot.core.errors import ModelError
from manyshot.providers.provider import Fault, RequestFailed

logger = logging.getLogger(__name__)

T = TypeVar("T")

FIRST_PAUSE = 0.25
MINUTE = 60.0
_SLACK = 1.05  # A server's minute starts when a request arrives, which is after it is sent.
_MOST_CORRECTION = 4
_LONGEST_RETRY_AFTER = 900
_PAUSE_WORTH_MENTIONING = 5
# By fault: how many failures in a row to bear, and the longest pause unless the server names one.
_PATIENCE = {Fault.RATE_LIMITED: (15, 60), Fault.TRANSIENT: (11, 8), Fault.UNREACHABLE: (8, 8)}
_PATIENCE_WITH_A_SERVER_NEVER_REACHED = 2


class TokenWindow:
    """The tokens sent to one model in the last minute, to stay under a limit on them."""

    def __init__(self) -> None:
        self._sent = deque[tuple[float, float]]()
        self._scale = 1.0
        self._lock = threading.Lock()

    def add(self, tokens: float) -> None:
        with self._lock:
            self._sent.append((time.monotonic(), tokens))
        self._recent()

    def correct(self, estimated: float, counted: int) -> None:
        """The server counted more for a request than we did, so it will for the others."""
        self._scale = max(self._scale, min(counted / max(estimated, 1), _MOST_CORRECTION))

    def wait_for(self, tokens: float, limit: int | None) -> float:
        """Seconds until these may go too. Into an empty window, anything may."""
        recent = self._recent()
        excess = sum(count for _, count in recent) + tokens - (limit or math.inf) / self._scale
        wait = 0.0
        for sent_at, count in recent:
            if excess <= 0:
                break
            excess, wait = excess - count, sent_at + MINUTE * _SLACK - time.monotonic()
        return max(wait, 0)

    def _recent(self) -> list[tuple[float, float]]:
        with self._lock:
            while self._sent and self._sent[0][0] + MINUTE * _SLACK < time.monotonic():
                self._sent.popleft()
            return list(self._sent)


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

    def hold(self, seconds: float) -> None:
        self._resume_at = max(self._resume_at, time.monotonic() + seconds)

    def cap(self, concurrency: int) -> None:
        """For good, where `failed` only slows down for a while."""
        self._most = min(self._most, concurrency)
        self._window = min(self._window, self._most)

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
            raise ModelError(str(failure)) from failure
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
