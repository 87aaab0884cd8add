"""Streaming images through encoders, decoding only those that lack a stored vector."""

import math
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, key_or_fault
from manyshot.core.progress import Progress
from manyshot.core.scratch import Scratch
from manyshot.core.streams import CORES, READERS, chunks, map_ahead
from manyshot.encoders.encoder import Encoder, NewVectors, Parts, Pass
from manyshot.encoders.lenses import CloseUp, Lens, Spotter
from manyshot.encoders.tower import Output, Stage
from manyshot.images.decoding import Decoder, decode, decode_with_size, upright_size
from manyshot.store.features import Vector

BATCH_SIZE = 8
"""What a thread reads at a time, and a CPU encodes."""
GPU_BATCH_SIZE = 256
_GPU_BATCH_BYTES = 80_000_000
_GPU_BATCHES_AT_ONCE = 2  # One is in each network, or on its way to the card.

Encoded = Parts | UnreadableImage
"""An image's vectors from all the encoders in turn, or why it has none."""

Pixels = Mapping[int, Any]
"""An image as each encoder takes it, by the number of each that has yet to see it.

That is an array, or a `CloseUp` for a lens.
"""


@dataclass
class _Batch:
    """Items on their way through the encoders: those already stored, and those decoded."""

    keys: list[str | UnreadableImage] = field(default_factory=list)
    stored: dict[str, Parts] = field(default_factory=dict)
    pixels: dict[str, Pixels] = field(default_factory=dict)

    def extend(self, other: "_Batch") -> None:
        self.keys += other.keys
        self.stored |= other.stored
        self.pixels |= other.pixels


def encode_images(
    encoders: Sequence[Encoder], items: Iterable[Item], decoder: Decoder | None = None
) -> Generator[Encoded, None, None]:
    """Yield the items' vectors in order, saving new ones as they are made.

    Some threads read and decode, others run the networks, and this one writes to the store.
    """
    underway = set[str]()

    def without_copies(batch: _Batch) -> _Batch:
        taken = {*load_vectors(encoders, batch.pixels), *underway}
        batch.pixels = {key: pixels for key, pixels in batch.pixels.items() if key not in taken}
        underway.update(batch.pixels)
        return batch

    def encode(batch: _Batch) -> tuple[_Batch, list[NewVectors]]:
        return batch, encode_pixels(passes_of(encoders), batch.pixels, alone=not readers)

    def encode_all(
        read: Iterator[_Batch],
    ) -> Generator[tuple[_Batch, list[NewVectors]], None, None]:
        for batch in read:
            if batch.pixels:  # Until then no device is chosen, since that may import PyTorch.
                rest, threads = chain[_Batch]([batch], read), CORES
                if any(encoder.model.is_on_a_gpu for encoder in encoders):
                    rest, threads = chain(_joined(rest)), _GPU_BATCHES_AT_ONCE
                yield from map_ahead(encode, map(without_copies, rest), readers and threads)
            else:
                yield batch, []

    for encoder in encoders:
        _ = encoder.checkpoint  # Downloads happen on this thread, where Ctrl-C can stop them.
    batches = chunks(items, BATCH_SIZE)
    first = list(islice(batches, 2))
    readers = READERS if len(first) > 1 else 0
    read_batch = partial(_read, encoders, decoder or Decoder())
    with (
        closing(map_ahead(read_batch, chain(first, batches), readers)) as read,
        closing(encode_all(read)) as encoded,
    ):
        for batch, fresh in encoded:
            save_vectors(encoders, fresh)
            underway.difference_update(batch.pixels)
            # Reading new vectors back gives them as the next run will find them.
            others = [key for key in batch.keys if isinstance(key, str) and key not in batch.stored]
            vectors = batch.stored | load_vectors(encoders, others)
            yield from (vectors[key] if isinstance(key, str) else key for key in batch.keys)


def features_of(
    encoders: Sequence[Encoder], items: Sequence[Item], progress: Progress, stage: str = "Encoding"
) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """A row for each readable item, with its vectors end to end, and those items' positions."""
    rows = {}
    for position, encoded in enumerate(encode_images(encoders, items)):
        if not isinstance(encoded, UnreadableImage):
            rows[position] = np.concatenate(encoded)
        progress(stage, position + 1, len(items))
    return np.array(list(rows.values()), dtype=np.float32), np.array(list(rows), dtype=np.intp)


def count_unencoded(jobs: Iterable[tuple[Sequence[Encoder], Iterable[Item]]]) -> int:
    """How many distinct images lack a vector from their encoders. Downloads and loads nothing."""
    scratch = Scratch("CREATE TABLE keys (key TEXT)")
    for encoders, items in jobs:
        keys: Iterator[str] = (key for key in map(key_or_fault, items) if isinstance(key, str))
        if all(encoder.model.is_downloaded() for encoder in encoders):
            keys = (key for key in keys if not load_vectors(encoders, [key]))
        scratch.write("INSERT INTO keys VALUES (?)", zip(keys))
    return scratch.count("(SELECT DISTINCT key FROM keys)")


def load_vectors(encoders: Sequence[Encoder], keys: Iterable[str]) -> dict[str, Parts]:
    """For the images that every encoder has its vectors of."""
    found: dict[str, Parts] = {key: [] for key in keys}
    for encoder in encoders:
        found = {key: found[key] + parts for key, parts in encoder.load_stages(found).items()}
    return found


def save_vectors(encoders: Sequence[Encoder], fresh: Sequence[NewVectors]) -> None:
    if fresh:
        with encoders[0].store.writing():
            for new in fresh:
                encoders[new.encoder].save(new.vectors, new.precision, new.stage)
        encoders[0].store.require_room()


def passes_of(encoders: Sequence[Encoder]) -> list[Pass]:
    return [encoder.as_a_pass for encoder in encoders]


def lacking(encoders: Sequence[Encoder], key: str) -> list[int]:
    """The numbers of the encoders that have yet to see an image."""
    return [number for number, encoder in enumerate(encoders) if not encoder.load_stages([key])]


def prepare(passes: Sequence[Pass], item: Item, numbers: Iterable[int], decoder: Decoder) -> Pixels:
    """Raises `UnreadableImage`, and then before any network is loaded."""
    sides = [model.spec.longest_input for model, reach in passes if isinstance(reach, Stage)]
    whole = cache(partial(decode, item, at_least=max(sides, default=0), decoder=decoder))
    pixels, squares = dict[int, Any](), dict[int | None, NDArray[Any]]()
    for number in numbers:
        model, reach = passes[number]
        if not isinstance(reach, Stage):
            pixels[number] = close_up(item, reach, model.checkpoint.patch_edge, decoder)
        elif model.spec.built_in and model.spec.size in squares:  # They take the same bytes.
            pixels[number] = squares[model.spec.size]
        else:
            image = whole()
            pixels[number] = squares[model.spec.size] = model.tower.prepare(image)
    return pixels


def close_up(item: Item, lens: Lens, edge: int, decoder: Decoder) -> CloseUp:
    """Raises `UnreadableImage`."""
    if isinstance(lens, Spotter):
        region = item.part.region
        patches = lens.patches_in(region[2:] if region else upright_size(item))
    else:
        patches = lens.patches
    image, size = decode_with_size(item, edge * math.isqrt(patches), decoder)
    return CloseUp.of(image, size, patches, edge)


def encode_pixels(
    passes: Sequence[Pass], pixels: Mapping[str, Pixels], alone: bool = False
) -> list[NewVectors]:
    """Every stage that is passed on the way is kept, in case a later fit wants it."""
    fresh = []
    for number, (model, reach) in enumerate(passes):
        waiting = {key: image[number] for key, image in pixels.items() if number in image}
        if not waiting:
            continue
        found = defaultdict[Output, dict[str, Vector]](dict)
        if isinstance(reach, Stage):
            for stage, rows in model.tower.encode_images([*waiting.values()], reach, alone).items():
                found[stage] = dict(zip(waiting, rows, strict=True))
        else:
            patches = model.patches_of(waiting, reach.sees_examples)
            for (key, image), some in zip(waiting.items(), patches, strict=True):
                for detail, vector in reach(key, image, some, model.tower).items():
                    found[detail][key] = vector
        fresh += [NewVectors(number, o, model.tower.precision, v) for o, v in found.items()]
    return fresh


def _joined(batches: Iterable[_Batch]) -> Iterator[_Batch]:
    """Large enough to keep a GPU busy. Its network splits them again if its memory is short."""
    joined, size = _Batch(), 0
    for batch in batches:
        joined.extend(batch)
        size += sum(one.nbytes for pixels in batch.pixels.values() for one in pixels.values())
        if len(joined.keys) >= GPU_BATCH_SIZE or size >= _GPU_BATCH_BYTES:
            yield joined
            joined, size = _Batch(), 0
    if joined.keys:
        yield joined


def _read(encoders: Sequence[Encoder], decoder: Decoder, items: Sequence[Item]) -> _Batch:
    batch = _Batch()
    for listed in items:
        try:
            item = listed.fetched()
            batch.stored |= load_vectors(encoders, [item.key])
            if item.key not in batch.stored:
                numbers = lacking(encoders, item.key)
                batch.pixels[item.key] = prepare(passes_of(encoders), item, numbers, decoder)
            batch.keys.append(item.key)
        except UnreadableImage as error:
            batch.keys.append(error.detached())
    return batch
