"""Encoding on Ray Data. Workers only read images; the store stays with the process that asked."""

import logging
import os
import pickle
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

from manyshot.encoders.checkpoint import first_sentence
from manyshot.encoders.encoder import Encoder, Frozen, Spec
from manyshot.encoders.images import (
    Encoded,
    Fresh,
    Pixels,
    encode_pixels,
    load_vectors,
    prepare,
    save_vectors,
)
from manyshot.errors import ManyshotError, ModelError, UnreadableImage, needs_extra
from manyshot.options import OWN_CLUSTER
from manyshot.streams import READERS, chunks, map_ahead
from manyshot.task import Item, key_or_fault

_ITEMS_IN_A_ROUND = 100_000
_ITEMS_IN_A_TASK = 32
_TRIES_AFTER_A_DEATH = 5
_PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name, the second keeps Ray on the loopback interface on any system."""


@contextmanager
def connected(address: str) -> Iterator[None]:
    """To the cluster that this program has already, the one at an address, or a new one."""
    is_own = address == OWN_CLUSTER
    with patch.dict(os.environ, _PRIVATE if is_own else {}):
        with needs_extra("ray", "--ray"):
            import ray.data
        if ray.is_initialized():
            yield
            return
        settings: dict[str, Any] = {"_node_ip_address": "127.0.0.1"} if is_own else {}
        try:
            # Even with statistics off, the dashboard's process asks cloud metadata servers.
            with patch("ray._private.node.Node.start_api_server"):
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **settings)
        except (OSError, ValueError) as error:
            raise ModelError(
                f"Ray at {address} cannot be used: {first_sentence(error)}."
            ) from error
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        try:
            yield
        finally:
            ray.shutdown()


def encode_on_ray(
    encoders: Sequence[Encoder], items: Sequence[Item], progress: Callable[[str, int, int], None]
) -> Generator[Encoded, None, None]:
    """What `encode_images` yields. Each round hashes its items, then encodes the new ones."""
    models = [(encoder.spec, encoder.checkpoint.revision) for encoder in encoders]
    for some in chunks(map(_for_any_machine, items), _ITEMS_IN_A_ROUND):
        keys: dict[int, str | UnreadableImage] = {}
        for found in _map(_keys_of, list(enumerate(some))):
            keys |= found
            progress("Reading on Ray", len(keys), len(some))
        distinct = {key: some[position] for position, key in keys.items() if isinstance(key, str)}
        new = [(key, item) for key, item in distinct.items() if not load_vectors(encoders, [key])]
        faults: dict[str, UnreadableImage] = {}
        for done, (fresh, failed) in enumerate(_map(_Worker, new, models), 1):
            save_vectors(encoders, fresh)
            faults |= failed
            progress("Encoding on Ray", min(done * _ITEMS_IN_A_TASK, len(new)), len(new))
        for key in map(keys.__getitem__, range(len(some))):
            yield (
                (faults.get(key) or load_vectors(encoders, [key])[key])
                if isinstance(key, str)
                else key
            )


def _for_any_machine(item: Item) -> Item:
    """Workers have their own working directories, and no use for a table's other columns."""
    return replace(item, content=item.file.absolute(), columns={}) if item.file else item


def _map(work: Any, pairs: Sequence[tuple[Any, Item]], *arguments: Any) -> Iterator[Any]:
    """Each task's result, in any order. Ray runs a task again if its worker dies."""
    import pyarrow as pa
    import ray.data

    if not pairs:
        return
    blocks = [pa.table({"task": [pickle.dumps(some)]}) for some in chunks(pairs, _ITEMS_IN_A_TASK)]
    settings: dict[str, Any] = {}
    if arguments:
        resources = ray.cluster_resources()
        settings = {
            "fn_constructor_args": arguments,
            "compute": ray.data.ActorPoolStrategy(min_size=1, max_size=len(blocks)),
            "num_cpus": 1,
            "num_gpus": 1 if resources.get("GPU") else 0,
            "max_task_retries": _TRIES_AFTER_A_DEATH,
        }
    try:
        results = ray.data.from_arrow(blocks).map(work, **settings)
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow"):
            for packed in batch["result"].to_pylist():
                if isinstance(result := pickle.loads(packed), ManyshotError):
                    raise result
                yield result
    except ray.exceptions.RayError as error:
        cause = first_sentence(getattr(error, "cause", None) or error)
        raise ModelError(f"Ray could not finish: {cause}. The same command goes on.") from error


def _keys_of(row: dict[str, Any]) -> dict[str, bytes]:
    positions, items = zip(*pickle.loads(row["task"]), strict=True)
    keys = map_ahead(key_or_fault, items, READERS)
    return {"result": pickle.dumps(dict(zip(positions, keys, strict=True)))}


class _Worker:
    def __init__(self, models: Sequence[tuple[Spec, str]]) -> None:
        self._revisions = {Frozen(spec): revision for spec, revision in models}

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        try:
            return {"result": pickle.dumps(self._encode(dict(pickle.loads(row["task"]))))}
        except ManyshotError as error:  # As a value, so that its sentence arrives whole.
            return {"result": pickle.dumps(error)}

    def _encode(self, items: dict[str, Item]) -> tuple[list[Fresh], dict[str, UnreadableImage]]:
        for model, revision in self._revisions.items():
            if model.checkpoint.revision != revision:
                raise ModelError(f"A Ray worker has another revision of {model.spec.name}.")
        models = list(self._revisions)
        prepared = dict(
            zip(items, map_ahead(partial(_pixels, models), items.values(), READERS), strict=True)
        )
        faults = {key: fault for key, fault in prepared.items() if isinstance(fault, Exception)}
        pixels = {key: value for key, value in prepared.items() if isinstance(value, list)}
        return encode_pixels(models, pixels), faults


def _pixels(models: Sequence[Frozen], item: Item) -> Pixels | UnreadableImage:
    try:
        return prepare(models, item)
    except UnreadableImage as error:
        return error
