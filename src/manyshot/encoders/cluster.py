"""Encoding on Ray Data. Workers only read images; the store stays with the process that asked."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain

from manyshot.encoders.encoder import Encoder, EncoderSpec, LazyModel, NewVectors
from manyshot.encoders.gpus import lacking_for
from manyshot.encoders.hardware import AUTO, Hardware
from manyshot.encoders.images import (
    GPU_BATCH_SIZE,
    Encoded,
    Pass,
    Pixels,
    encode_pixels,
    lacking,
    load_vectors,
    prepare,
    save_vectors,
)
from manyshot.encoders.ray_tasks import Actors, Fatal, Job, map_on_ray
from manyshot.encoders.stages import Stage
from manyshot.errors import InputError, ModelError, UnreadableImage
from manyshot.images.decoding import Decoder
from manyshot.items import Item, Member, key_or_fault
from manyshot.progress import Progress
from manyshot.streams import READERS, chunks, map_ahead
from manyshot.terminal import SaidOnce

_ITEMS_IN_A_ROUND = 100_000
_ITEMS_IN_A_TASK = 32
_FATAL = "a Ray worker died each time that it was given this image"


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
        (one.model.spec, one.model.hardware, max(one.stages), one.checkpoint.revision)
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

    def __init__(self, models: Sequence[tuple[EncoderSpec, Hardware, Stage, str]]) -> None:
        self._passes = [(LazyModel(spec, hardware), depth) for spec, hardware, depth, _ in models]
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
