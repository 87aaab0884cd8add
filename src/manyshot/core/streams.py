"""Working through a long series while holding only a little of it."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import islice
from queue import SimpleQueue
from threading import Thread
from typing import Generic, TypeVar, overload

In = TypeVar("In")
Out = TypeVar("Out")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
CORES = int(os.environ.get("MANYSHOT_CORES") or CORES)  # A Ray worker shares its machine.
READERS = max(8, CORES)
"""Threads for reading files, which may spend their time waiting for a network."""
_SECONDS_TO_WIND_DOWN = 8


@dataclass(frozen=True)
class Mapped(Sequence[Out], Generic[In, Out]):
    """A function's results for a sequence, worked out as each is asked for."""

    function: Callable[[In], Out]
    series: Sequence[In]

    def __len__(self) -> int:
        return len(self.series)

    def __iter__(self) -> Iterator[Out]:
        return map(self.function, self.series)

    @overload
    def __getitem__(self, position: int) -> Out: ...
    @overload
    def __getitem__(self, position: slice) -> list[Out]: ...
    def __getitem__(self, position: int | slice) -> Out | list[Out]:
        if isinstance(position, slice):
            return list(map(self.function, self.series[position]))
        return self.function(self.series[position])


def chunks(series: Iterable[In], size: int) -> Iterator[list[In]]:
    remaining = iter(series)
    while chunk := list(islice(remaining, size)):
        yield chunk


def map_ahead(
    function: Callable[[In], Out], series: Iterable[In], threads: int
) -> Generator[Out, None, None]:
    """Like `map`, on threads, which stay a bounded way ahead of whoever takes the results.

    With no threads, the taker does the work.
    """
    if not threads:
        yield from map(function, series)
        return
    waiting, started = SimpleQueue[tuple[In, Future[Out]] | None](), deque[Future[Out]]()
    workers: list[Thread] = []
    try:
        for value in series:
            started.append(Future())
            waiting.put((value, started[-1]))
            if len(workers) < threads:
                workers.append(
                    worker := Thread(target=_work, args=(function, waiting), daemon=True)
                )
                worker.start()
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        for future in started:
            future.cancel()
        for _ in workers:
            waiting.put(None)
        # An executor would wait for ever on a stalled download, even after Ctrl-C.
        deadline = time.monotonic() + _SECONDS_TO_WIND_DOWN
        for worker in filter(Thread.is_alive, workers):
            worker.join(max(0, deadline - time.monotonic()))


def _work(
    function: Callable[[In], Out], waiting: SimpleQueue[tuple[In, Future[Out]] | None]
) -> None:
    while task := waiting.get():
        value, future = task
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(value))
            except BaseException as error:  # Raised again where the result is taken.
                future.set_exception(error)
