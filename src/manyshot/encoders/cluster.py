"""Encoding on Ray Data, to the end though some images may kill their workers.

Workers only read images; the store stays with the process that asked.
"""

import logging
import os
import pickle
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from manyshot.core.errors import (
    InputError,
    ManyshotError,
    ModelError,
    UnreadableImage,
    first_sentence,
    needs_extra,
)
from manyshot.core.items import Item, Member, key_or_fault
from manyshot.core.options import AUTO, OWN_CLUSTER, Hardware
from manyshot.core.progress import Progress
from manyshot.core.streams import READERS, chunks, map_ahead
from manyshot.core.terminal import SaidOnce
from manyshot.encoders.encoder import Encoder, EncoderSpec, LazyModel, NewVectors, Pass
from manyshot.encoders.hardware import lacking_for
from manyshot.encoders.images import (
    GPU_BATCH_SIZE,
    Encoded,
    Pixels,
    encode_pixels,
    lacking,
    load_vectors,
    prepare,
    save_vectors,
)
from manyshot.encoders.lenses import Lens
from manyshot.encoders.tower import Stage
from manyshot.images.decoding import Decoder

_ITEMS_IN_A_ROUND = 100_000
_ITEMS_IN_A_TASK = 32
_MOST_LOST_TASKS = 40
_FATAL = "a Ray worker died each time that it was given this image"

Job = tuple[Any, Item]
"""An item, after whatever else the work needs to know of it."""

TESTED_VERSION = "2.61"
"""Starting a cluster patches a private method, which another version may not use alike."""

_ALWAYS = {
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # Else a late clean-up starts a new cluster, open to all.
}
_OWN = {
    "RAY_USAGE_STATS_ENABLED": "0",  # Even if the program has changed it since our import.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps Ray on loopback, on any system.
    "RAY_worker_niceness": "0",  # Else any other busy program starves the workers.
}


def encode_on_ray(
    encoders: Sequence[Encoder], items: Iterable[Item], progress: Progress, notes: SaidOnce
) -> Generator[Encoded, None, None]:
    """What `encode_images` yields. Each round hashes its items, then encodes the new ones."""
    gpus = _gpus_for_a_worker(encoders)
    for some in chunks(map(_for_any_machine, items), _ITEMS_IN_A_ROUND):
        keys: dict[int, str | UnreadableImage] = {}
        for found in map_on_ray(_keys_of, list(enumerate(some)), _ITEMS_IN_A_TASK):
            keys |= {found.job[0]: UnreadableImage(_FATAL)} if isinstance(found, Fatal) else found
            progress("Reading on Ray", len(keys), len(some))
        in_order = [keys[position] for position in range(len(some))]
        yield from _encode(encoders, some, in_order, gpus, notes)


@dataclass(frozen=True)
class Actors:
    """Workers that each call `make` once, and then keep what it returns to do their tasks with."""

    make: Callable[[], Callable[[Sequence[Job]], Any]]
    gpus: int


@dataclass(frozen=True)
class Fatal:
    """A job whose worker died twice when it had company, and again when it had none."""

    job: Job


def map_on_ray(
    work: Callable[[Sequence[Job]], Any] | Actors, jobs: Sequence[Job], in_a_task: int
) -> Generator[Any, None, None]:
    """What `work` makes of each task's jobs, in any order, and last of all any that are `Fatal`."""
    for alone in (False, True):
        unfinished = dict(enumerate(chunks(jobs, 1 if alone else in_a_task)))
        with closing(_run(work, unfinished, alone)) as results:
            yield from results
        jobs = [job for task in unfinished.values() for job in task]
    yield from map(Fatal, jobs)


@contextmanager
def connected(address: str) -> Iterator[None]:
    """To the cluster that this program has already, the one at an address, or a new one."""
    from unittest.mock import patch

    is_own = address == OWN_CLUSTER
    with patch.dict(os.environ, _ALWAYS | (_OWN if is_own else {})):
        with needs_extra("ray", "--ray"):
            import ray.data
        if ray.is_initialized():
            yield
            return
        if is_own and not ray.__version__.startswith(f"{TESTED_VERSION}."):
            raise ModelError(
                f"manyshot starts a cluster only with Ray {TESTED_VERSION}, and this is "
                f"{ray.__version__}; install that, or start one yourself and pass --ray auto."
            )
        settings: dict[str, Any] = {"_node_ip_address": "127.0.0.1"} if is_own else {}
        try:
            # Even with statistics off, the dashboard's process asks cloud metadata servers,
            # and Ray has no setting that leaves that process out.
            with patch("ray._private.node.Node.start_api_server"), _keeping_sigterm():
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **settings)
        except (OSError, RuntimeError, ValueError) as error:
            cause = first_sentence(error)
            raise ModelError(f"Ray at {address} cannot be used: {cause}.") from error
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        try:
            yield
        finally:
            ray.shutdown()


def _encode(
    encoders: Sequence[Encoder],
    items: Sequence[Item],
    keys: Sequence[str | UnreadableImage],
    gpus: int,
    notes: SaidOnce,
) -> Iterator[Encoded]:
    """Results come in any order, and wait in the store for their turn."""
    distinct = {key: item for key, item in zip(keys, items, strict=True) if isinstance(key, str)}
    awaited = {
        key: (numbers, item.keyed(key))
        for key, item in distinct.items()
        if (numbers := lacking(encoders, key))
    }
    models = [
        (one.model.spec, one.model.hardware, one.as_a_pass.reach, one.checkpoint.revision)
        for one in encoders
    ]
    faults: dict[str, UnreadableImage] = {}
    workers, size = (
        Actors(partial(_Worker, models), gpus),
        GPU_BATCH_SIZE if gpus else _ITEMS_IN_A_TASK,
    )
    with closing(map_on_ray(workers, list(awaited.values()), size)) as results:
        for key in keys:
            while key in awaited:
                if isinstance(result := next(results), Fatal):
                    result = [], {result.job[1].key: UnreadableImage(_FATAL)}, {}
                fresh, failed, said = result
                for topic, words in said.items():
                    notes.say(topic, words)
                save_vectors(encoders, fresh)
                faults |= failed
                for done in chain(failed, *(new.vectors for new in fresh)):
                    awaited.pop(done, None)
            if isinstance(key, UnreadableImage):
                yield key
            else:
                yield faults.get(key) or load_vectors(encoders, [key])[key]


def _for_any_machine(item: Item) -> Item:
    """Workers have their own working directories, and no use for a table's other columns."""
    if isinstance(member := item.content, Member):
        located = replace(member, container=member.container.absolute())
        return replace(item, content=located, columns={})
    return replace(item, content=item.file.absolute(), columns={}) if item.file else item


def _gpus_for_a_worker(encoders: Sequence[Encoder]) -> int:
    """A GPU that a worker could not use would only limit the number of workers."""
    import ray

    hardware, has_gpus = encoders[0].model.hardware, bool(ray.cluster_resources().get("GPU"))
    if hardware.device == AUTO:
        return int(has_gpus and not hardware.rules_out_a_gpu and not lacking_for("cuda"))
    if hardware.device.startswith("cuda:"):
        raise InputError(f"Ray gives each worker a card, so pass cuda, and not {hardware.device}.")
    if hardware.device == "cuda" and not has_gpus:
        raise InputError("--device cuda cannot be used: the Ray cluster has no GPU.")
    return int(hardware.device == "cuda")


def _keys_of(jobs: Sequence[Job]) -> dict[int, str | UnreadableImage]:
    positions, items = zip(*jobs, strict=True)
    return dict(zip(positions, map_ahead(key_or_fault, items, READERS), strict=True))


class _Worker:
    """Keeps its models loaded, and encodes batches."""

    def __init__(self, models: Sequence[tuple[EncoderSpec, Hardware, Stage | Lens, str]]) -> None:
        self._passes = [Pass(LazyModel(spec, on), reach) for spec, on, reach, _ in models]
        self._revisions = [revision for *_, revision in models]
        self._decoder = Decoder()

    def __call__(
        self, tasks: Sequence[tuple[list[int], Item]]
    ) -> tuple[list[NewVectors], dict[str, UnreadableImage], dict[str, str]]:
        for (model, _), revision in zip(self._passes, self._revisions, strict=True):
            if model.checkpoint.revision != revision:
                raise ModelError(f"A Ray worker has another revision of {model.spec.name}.")
        decoded = map_ahead(partial(_pixels, self._passes, self._decoder), tasks, READERS)
        prepared = dict(zip((item.key for _, item in tasks), decoded, strict=True))
        faults = {key: fault for key, fault in prepared.items() if isinstance(fault, Exception)}
        pixels = {key: value for key, value in prepared.items() if not isinstance(value, Exception)}
        return encode_pixels(self._passes, pixels), faults, dict(self._decoder.notes.said)


def _pixels(
    passes: Sequence[Pass], decoder: Decoder, task: tuple[list[int], Item]
) -> Pixels | UnreadableImage:
    numbers, item = task
    try:
        return prepare(passes, item, numbers, decoder)
    except UnreadableImage as error:
        return error.detached()


def _run(work: Any, unfinished: dict[int, list[Job]], alone: bool) -> Generator[Any, None, None]:
    """Takes each task out of `unfinished` as its result comes."""
    import pyarrow as pa
    import ray.data

    if not unfinished:
        return
    blocks = [pa.table({"number": [n], "jobs": [pickle.dumps(t)]}) for n, t in unfinished.items()]
    dataset, results = ray.data.from_arrow(blocks), None
    dataset.context.max_errored_blocks = _MOST_LOST_TASKS
    try:
        results = _mapped(dataset, work, len(blocks), alone)
        for row in results.iter_rows():
            if isinstance(result := pickle.loads(row["result"]), ManyshotError):
                raise result
            del unfinished[row["number"]]
            yield result
    except ray.exceptions.RayError as error:
        cause = first_sentence(getattr(error, "cause", None) or error)
        where = next((f", from {jobs[0][1].name} on" for jobs in unfinished.values()), "")
        raise ModelError(
            f"Ray could not finish{where}: {cause}. The same command goes on."
        ) from error
    finally:
        # After Ctrl-C, Ray Data would go on until collected. It has no public way to stop.
        if executor := getattr(results, "_current_executor", None):
            executor.shutdown(force=True)


def _mapped(dataset: Any, work: Any, tasks: int, alone: bool) -> Any:
    """Left to itself, Ray Data retries the task of a dead worker for ever."""
    import ray.data

    retries = 0 if alone else 1
    if not isinstance(work, Actors):
        return dataset.map(_do, fn_args=[work], max_retries=retries)
    # A task that waits behind a fatal one is lost with it.
    queue = 1 if alone else None
    return dataset.map(
        _Actor,
        fn_constructor_args=[work.make],
        compute=ray.data.ActorPoolStrategy(
            min_size=1, max_size=tasks, max_tasks_in_flight_per_actor=queue
        ),
        num_cpus=1,
        num_gpus=work.gpus,
        max_task_retries=retries,
    )


class _Actor:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._work = make()

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        return _do(row, self._work)


def _do(row: dict[str, Any], work: Callable[[Sequence[Job]], Any]) -> dict[str, Any]:
    """An error goes back as a value, so that it arrives whole and is not taken for a death."""
    try:
        result = work(pickle.loads(row["jobs"]))
    except ManyshotError as error:
        result = error
    except Exception as error:
        result = ModelError(f"A Ray worker failed: {first_sentence(error)}.")
    return {"number": row["number"], "result": pickle.dumps(result)}


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray's handler exits at once, and no output would be written."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
