"""Working through a long series while holding only a little of it."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

In = TypeVar("In")
Out = TypeVar("Out")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
READERS = max(8, CORES)
"""Threads for reading files, which may spend their time waiting for a network."""


def chunks(series: Iterable[In], size: int) -> Iterator[list[In]]:
    remaining = iter(series)
    while chunk := list(islice(remaining, size)):
        yield chunk


def map_ahead(
    function: Callable[[In], Out], series: Iterable[In], threads: int
) -> Generator[Out, None, None]:
    """Like `map`, on threads, which stay a bounded way ahead of whoever takes the results."""
    pool, started = ThreadPoolExecutor(threads), deque[Future[Out]]()
    try:
        for value in series:
            started.append(pool.submit(function, value))
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
