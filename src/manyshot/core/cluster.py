"""Ray: connecting to a cluster, and working through shares of items though workers die."""

import json
import logging
import os
import pickle
import signal
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from itertools import islice
from typing import Any, NamedTuple

from manyshot.core.errors import ManyshotError, ModelError, first_sentence, needs_extra
from manyshot.core.items import Item
from manyshot.core.options import AUTO, OWN_CLUSTER

_AHEAD_FOR_A_WORKER = 3
_PIECES = 32
_MOST_FATAL_IN_A_ROW = 20
_USERS_PROXIES = "MANYSHOT_PROXIES"
_ALWAYS = {"RAY_ENABLE_AUTO_CONNECT": "0"}  # Else a late clean-up starts a new cluster.


class Share(NamedTuple):
    """The items of one task, and their positions among all."""

    name: str
    """By which a later task is sent to the same node."""
    positions: Sequence[int]
    items: Sequence[Item]


Work = Callable[[Share, Any], Any]
Results = Generator[tuple[Sequence[int], Any], None, None]
"""Some items' positions, with what came of their task."""


@contextmanager
def connected(address: str) -> Iterator[None]:
    """To the cluster that this program has already, the one at an address, or a new one."""
    if address == AUTO:  # As Ray would, but that may name a new cluster.
        address = os.environ.get("RAY_ADDRESS") or AUTO
    with ExitStack() as stack:
        own = confined(stack.enter_context(dead_end())) if address == OWN_CLUSTER else {}
        with _environment(_ALWAYS | own), _keeping_sigterm():
            with needs_extra("ray", "--ray"):
                import ray
            if not ray.is_initialized():
                stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints of each death.
                stack.callback(ray.shutdown)
                quiet = {"log_to_driver": False, "logging_level": logging.ERROR}
                try:
                    ray.init(address, include_dashboard=False, **quiet)
                except (OSError, RuntimeError, ValueError) as error:
                    cause = first_sentence(error)
                    raise ModelError(f"Ray at {address} cannot be used: {cause}.") from error
        yield


def dead_end() -> socket.socket:
    """A port of this machine that refuses every connection, and that no one else can take."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


def confined(proxy: socket.socket) -> dict[str, str]:
    """The environment in which Ray's own processes reach nothing but this machine.

    Even with statistics off, they ask cloud metadata servers where they are, but by way of a proxy.
    """
    proxies = dict.fromkeys(
        ["http_proxy", "https_proxy"], "http://{}:{}".format(*proxy.getsockname())
    )
    proxies["no_proxy"] = "127.0.0.1,localhost"
    return proxies | {
        _USERS_PROXIES: json.dumps({name: os.environ.get(name) for name in proxies}),
        "RAY_USAGE_STATS_ENABLED": "0",  # Even if the program has changed it since our import.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps Ray on loopback, on any system.
        "RAY_worker_niceness": "0",  # Else any other busy program starves the workers.
    }


class Tasks:
    """Each is `work` on a share, and on what `beside` gives for the share's positions.

    A share goes to its node in `homes` if that is alive, and `homes` notes where each was done.
    """

    def __init__(
        self, work: Work, beside: Callable[[Sequence[int]], Any], homes: dict[str, str], gpus: int
    ) -> None:
        import ray

        self._work, self._beside, self._homes = ray.put(pickle.dumps(work)), beside, homes
        self._resource, self._fatal_in_a_row = "GPU" if gpus else "CPU", 0
        settings = {"env_vars": {"MANYSHOT_CORES": "" if gpus else "1"}}
        # Without `max_calls`, a worker with a GPU would load its models again for each task.
        self._task = ray.remote(num_gpus=gpus, max_calls=0, max_retries=1, runtime_env=settings)(
            _do
        )
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        for name in [name for name, node in homes.items() if node not in alive]:
            del homes[name]

    def results(self, shares: Iterator[Share]) -> Results:
        """In order. A share that loses two workers is cut up, down to an item that gets None."""
        import ray

        started = deque[tuple[Any, bytes, str, Sequence[int]]]()
        try:
            while True:
                workers = int(ray.cluster_resources().get(self._resource, 1))
                room = max(_AHEAD_FOR_A_WORKER * max(workers, 1) - len(started), 0)
                started.extend(map(self._start, islice(shares, room)))
                if not started:
                    return
                yield from self._finish(*started[0])
                started.popleft()
        except ray.exceptions.RayError as error:
            cause = first_sentence(getattr(error, "cause", None) or error)
            raise ModelError(f"Ray could not finish: {cause}. The same command goes on.") from error
        finally:
            for future, *_ in started:
                ray.cancel(future, force=True)

    def _start(self, share: Share) -> tuple[Any, bytes, str, Sequence[int]]:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        task, packed = self._task, pickle.dumps(share)
        if home := self._homes.get(share.name):
            task = task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(home, soft=True))
        future = task.remote(self._work, packed, self._beside(share.positions))
        return future, packed, share.name, share.positions

    def _finish(self, future: Any, packed: bytes, name: str, positions: Sequence[int]) -> Results:
        import ray
        from ray.exceptions import (
            NodeDiedError,
            ObjectLostError,
            OutOfMemoryError,
            WorkerCrashedError,
        )

        try:
            self._homes[name], result = ray.get(future)
        except (WorkerCrashedError, NodeDiedError, OutOfMemoryError, ObjectLostError) as error:
            if len(positions) > 1:
                yield from self.results(_pieces(pickle.loads(packed)))
                return
            result, self._fatal_in_a_row = None, self._fatal_in_a_row + 1
            if self._fatal_in_a_row > _MOST_FATAL_IN_A_ROW:
                cause = first_sentence(error)
                raise ModelError(f"Ray's workers die of every image: {cause}.") from error
        else:
            self._fatal_in_a_row = 0
        if isinstance(result, ManyshotError):
            raise result
        yield positions, result


def _pieces(share: Share) -> Iterator[Share]:
    size = -(-len(share.items) // _PIECES)
    for start in range(0, len(share.items), size):
        some = slice(start, start + size)
        yield Share(share.name, share.positions[some], share.items[some])


def _do(work: bytes, share: bytes, beside: Any) -> tuple[str, Any]:
    """An error goes back as a value, so that it arrives whole and is not taken for a death."""
    import ray

    try:
        with _environment(json.loads(os.environ.get(_USERS_PROXIES, "{}"))):
            result = pickle.loads(work)(pickle.loads(share), beside)
    except ManyshotError as error:
        result = error
    except Exception as error:
        result = ModelError(f"A Ray worker failed: {first_sentence(error)}.")
    return ray.get_runtime_context().get_node_id(), result


@contextmanager
def _environment(values: Mapping[str, str | None]) -> Iterator[None]:
    def change_to(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})

    before = {name: os.environ.get(name) for name in values}
    change_to(values)
    try:
        yield
    finally:
        change_to(before)


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray's handler exits at once, and no output would be written."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
