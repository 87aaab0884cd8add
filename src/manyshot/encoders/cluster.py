"""Encoding on Ray Data. Workers only read images; the store stays with the process that asked."""

import pickle
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from manyshot.encoders.encoder import Encoder, EncoderSpec, LazyModel, NewVectors
from manyshot.encoders.hardware import Hardware
from manyshot.encoders.images import (
    Encoded,
    Pass,
    Pixels,
    encode_pixels,
    lacking,
    load_vectors,
    prepare,
    save_vectors,
)
from manyshot.encoders.stages import Stage
from manyshot.errors import ManyshotError, ModelError, UnreadableImage, first_sentence
from manyshot.images.notes import Notes, notes_so_far, say_once
from manyshot.items import Item, Member, key_or_fault
from manyshot.progress import Progress
from manyshot.streams import READERS, chunks, map_ahead

_ITEMS_IN_A_ROUND = 100_000
_ITEMS_IN_A_TASK = 32


def encode_on_ray(
    encoders: Sequence[Encoder], items: Iterable[Item], progress: Progress
) -> Generator[Encoded, None, None]:
    """What `encode_images` yields. Each round hashes its items, then encodes the new ones."""
    for some in chunks(map(_for_any_machine, items), _ITEMS_IN_A_ROUND):
        keys: dict[int, str | UnreadableImage] = {}
        for found in _map(_keys_of, list(enumerate(some))):
            keys |= found
            progress("Reading on Ray", len(keys), len(some))
        yield from _encode(encoders, some, [keys[position] for position in range(len(some))])


def _encode(
    encoders: Sequence[Encoder], items: Sequence[Item], keys: Sequence[str | UnreadableImage]
) -> Iterator[Encoded]:
    """Results come in any order, and wait in the store for their turn."""
    distinct = {key: item for key, item in zip(keys, items, strict=True) if isinstance(key, str)}
    awaited = {
        key: (numbers, item.keyed(key))
        for key, item in distinct.items()
        if (numbers := lacking(encoders, key))
    }
    models = [
        (one.model.spec, one.model.hardware, max(one.stages), one.checkpoint.revision)
        for one in encoders
    ]
    faults: dict[str, UnreadableImage] = {}
    with closing(_map(_Worker, list(awaited.values()), models)) as results:
        for key in keys:
            while key in awaited:
                fresh, failed, notes = next(results)
                say_once(notes)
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


def _map(
    work: Any, pairs: Sequence[tuple[Any, Item]], *arguments: Any
) -> Generator[Any, None, None]:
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
        }
    results = None
    try:
        results = ray.data.from_arrow(blocks).map(work, **settings)
        for row in results.iter_rows():
            if isinstance(result := pickle.loads(row["result"]), ManyshotError):
                raise result
            yield result
    except ray.exceptions.RayError as error:
        cause = first_sentence(getattr(error, "cause", None) or error)
        raise ModelError(f"Ray could not finish: {cause}. The same command goes on.") from error
    finally:
        # After Ctrl-C, Ray Data would go on until collected. It has no public way to stop.
        if executor := getattr(results, "_current_executor", None):
            executor.shutdown(force=True)


def _keys_of(row: dict[str, Any]) -> dict[str, bytes]:
    positions, items = zip(*pickle.loads(row["task"]), strict=True)
    keys = map_ahead(key_or_fault, items, READERS)
    return {"result": pickle.dumps(dict(zip(positions, keys, strict=True)))}


class _Worker:
    """A Ray actor that keeps its models loaded and encodes batches."""

    def __init__(self, models: Sequence[tuple[EncoderSpec, Hardware, Stage, str]]) -> None:
        self._passes = [(LazyModel(spec, hardware), depth) for spec, hardware, depth, _ in models]
        self._revisions = [revision for *_, revision in models]

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        try:
            return {"result": pickle.dumps(self._encode(pickle.loads(row["task"])))}
        except ManyshotError as error:  # As a value, so that its sentence arrives whole.
            return {"result": pickle.dumps(error)}

    def _encode(
        self, tasks: Sequence[tuple[list[int], Item]]
    ) -> tuple[list[NewVectors], dict[str, UnreadableImage], Notes]:
        for (model, _), revision in zip(self._passes, self._revisions, strict=True):
            if model.checkpoint.revision != revision:
                raise ModelError(f"A Ray worker has another revision of {model.spec.name}.")
        decoded = map_ahead(partial(_pixels, self._passes), tasks, READERS)
        prepared = dict(zip((item.key for _, item in tasks), decoded, strict=True))
        faults = {key: fault for key, fault in prepared.items() if isinstance(fault, Exception)}
        pixels = {key: value for key, value in prepared.items() if not isinstance(value, Exception)}
        return encode_pixels(self._passes, pixels), faults, notes_so_far()


def _pixels(passes: Sequence[Pass], task: tuple[list[int], Item]) -> Pixels | UnreadableImage:
    numbers, item = task
    try:
        return prepare(passes, item, numbers)
    except UnreadableImage as error:
        return error.detached()
