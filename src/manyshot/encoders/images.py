"""Streaming images through encoders, decoding only those that lack a stored vector."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.progress import Progress
from manyshot.core.scratch import Scratch
from manyshot.core.streams import CORES, READERS, chunks, map_ahead
from manyshot.encoders.encoder import Encoder, NewVectors, Parts
from manyshot.encoders.lenses import CloseUp, Lens, Spotter
from manyshot.encoders.tower import Output, Stage
from manyshot.images.decoding import Decoder, decode, decode_with_size, upright_size
from manyshot.store.features import Vector
from manyshot.store.known_files import KnownFiles

BATCH_SIZE = 8
"""What a thread reads at a time, and a CPU encodes."""
BLOCK_SIZE = 256
"""What is looked up in the store at a time, and the most that waits to be saved."""
_SECONDS_BETWEEN_SAVES = 1
_MOST_IN_A_BATCH = 64
"""With those that are stored. It bounds the vectors that wait behind a new image."""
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
    """Items on their way through the encoders, with what has come of them so far."""

    items: list[Item] = field(default_factory=list)
    unread: list[Item] = field(default_factory=list)
    """Those of them that the store could not serve without their being read."""
    stored: dict[str, Parts] = field(default_factory=dict)
    faults: dict[Item, UnreadableImage] = field(default_factory=dict)
    pixels: dict[str, Pixels] = field(default_factory=dict)
    fresh: list[NewVectors] = field(default_factory=list)

    def extend(self, other: "_Batch") -> None:
        self.items += other.items
        self.unread += other.unread
        self.stored |= other.stored
        self.faults |= other.faults
        self.pixels |= other.pixels
        self.fresh += other.fresh

    @contextmanager
    def noting_a_fault_of(self, item: Item) -> Iterator[None]:
        try:
            yield
        except UnreadableImage as error:
            self.faults[item] = error.detached()


def encode_images(
    encoders: Sequence[Encoder], items: Iterable[Item], decoder: Decoder | None = None
) -> Generator[Encoded, None, None]:
    """Yield the items' vectors in order, and leave each readable item with its key and digest.

    This thread looks up blocks of them and saves what is new. Of those that the store lacks, some
    threads read and decode, and others run the networks. A vector is a slice of its whole block,
    so copy one to keep it long.
    """
    underway, files, last_save = set[str](), KnownFiles(encoders[0].store), time.monotonic()

    def without_copies(batch: _Batch) -> _Batch:
        taken = {*load_vectors(encoders, batch.pixels), *underway.intersection(batch.pixels)}
        batch.pixels = {key: pixels for key, pixels in batch.pixels.items() if key not in taken}
        underway.update(batch.pixels)
        return batch

    def encode(batch: _Batch) -> _Batch:
        fresh = encode_pixels(encoders, batch.pixels, alone=not readers)
        return replace(batch, pixels={}, fresh=fresh)

    def is_due(batch: _Batch) -> bool:
        waited = time.monotonic() - last_save
        return not batch.unread or len(batch.items) >= BLOCK_SIZE or waited > _SECONDS_BETWEEN_SAVES

    def encode_all(read: Iterator[_Batch]) -> Generator[_Batch, None, None]:
        for batch in read:
            if batch.pixels:  # Until then no device is chosen, since that may import PyTorch.
                rest, threads = chain[_Batch]([batch], read), CORES
                if any(encoder.model.is_on_a_gpu for encoder in encoders):
                    rest, threads = chain(_joined(rest, _fills_a_gpu)), _GPU_BATCHES_AT_ONCE
                yield from map_ahead(encode, map(without_copies, rest), readers and threads)
            else:
                yield batch

    for encoder in encoders:
        _ = encoder.checkpoint  # Downloads happen on this thread, where Ctrl-C can stop them.
    batches = (b for some in chunks(items, BLOCK_SIZE) for b in _batches(encoders, files, some))
    first = list(islice(batches, 2))
    readers = READERS if len(first) > 1 else 0
    read_batch = partial(_read, encoders, files, decoder or Decoder())
    with (
        closing(map_ahead(read_batch, chain(first, batches), readers)) as read,
        closing(encode_all(read)) as encoded,
    ):
        for batch in _joined(encoded, is_due):
            _save(encoders, files, batch.fresh)
            last_save = time.monotonic()
            others = {item.key for item in batch.unread if item not in batch.faults}
            underway.difference_update(key for new in batch.fresh for key in new.vectors)
            # Reading new vectors back gives them rounded, as the next run will find them.
            vectors = batch.stored | load_vectors(encoders, others.difference(batch.stored))
            yield from (batch.faults.get(item) or vectors[item.key] for item in batch.items)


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
        can_look = all(encoder.model.is_downloaded() for encoder in encoders)
        for some in chunks(items, BLOCK_SIZE):
            KnownFiles(encoders[0].store).identify([item for item in some if not item.known_key])
            keys = {key for item in some if (key := item.known_key)}
            keys.difference_update(load_vectors(encoders, keys) if can_look else ())
            scratch.write("INSERT INTO keys VALUES (?)", zip(keys))
    return scratch.count("(SELECT DISTINCT key FROM keys)")


def load_vectors(encoders: Sequence[Encoder], keys: Iterable[str]) -> dict[str, Parts]:
    """For the images that every encoder has its vectors of."""
    found: dict[str, Parts] = {key: [] for key in keys}
    for encoder in encoders:
        found = {key: found[key] + parts for key, parts in encoder.load_stages(found).items()}
    return found


def _save(encoders: Sequence[Encoder], files: KnownFiles, fresh: Sequence[NewVectors]) -> None:
    if not fresh:
        files.save()
        return
    with encoders[0].store.writing():
        files.save()
        for new in fresh:
            encoders[new.encoder].save(new.vectors, new.precision, new.stage)
    encoders[0].store.require_room()


def _prepare(
    encoders: Sequence[Encoder], item: Item, numbers: Iterable[int], decoder: Decoder
) -> Pixels:
    """Raises `UnreadableImage`, and then before any network is loaded."""
    sides = [encoder.model.spec.longest_input for encoder in encoders if not encoder.lens]
    whole = cache(partial(decode, item, at_least=max(sides, default=0), decoder=decoder))
    pixels, squares = dict[int, Any](), dict[int | None, NDArray[Any]]()
    for number in numbers:
        model, lens = encoders[number].model, encoders[number].lens
        if lens:
            pixels[number] = close_up(item, lens, model.checkpoint.patch_edge, decoder)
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
    encoders: Sequence[Encoder], pixels: Mapping[str, Pixels], alone: bool
) -> list[NewVectors]:
    """Every stage that is passed on the way is kept, in case a later fit wants it."""
    fresh = []
    for number, encoder in enumerate(encoders):
        model, reach = encoder.model, encoder.reach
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


def _batches(encoders: Sequence[Encoder], files: KnownFiles, block: list[Item]) -> Iterator[_Batch]:
    files.recall(block)
    stored, batch = load_vectors(encoders, (item.key for item in block if item.is_hashed)), _Batch()
    for item in block:
        if len(batch.unread) == BATCH_SIZE or len(batch.items) == _MOST_IN_A_BATCH:
            yield batch
            batch = _Batch()
        batch.items.append(item)
        if item.is_hashed and (key := item.key) in stored:
            batch.stored[key] = stored[key]
        else:
            batch.unread.append(item)
    yield batch


def _read(
    encoders: Sequence[Encoder], files: KnownFiles, decoder: Decoder, batch: _Batch
) -> _Batch:
    # What is downloaded stays in memory until it is decoded, so a thread takes one at a time.
    at_once = 1 if any(item.is_far for item in batch.unread) else BATCH_SIZE
    for some in chunks(batch.unread, at_once):
        fetched = {}
        for item in some:
            with batch.noting_a_fault_of(item):
                fetched[item] = files.read(item)
        found = [encoder.load_stages(item.key for item in fetched) for encoder in encoders]
        for item, source in fetched.items():
            if numbers := [number for number, known in enumerate(found) if item.key not in known]:
                with batch.noting_a_fault_of(item):
                    batch.pixels[item.key] = _prepare(encoders, source, numbers, decoder)
            else:
                batch.stored[item.key] = [part for known in found for part in known[item.key]]
    return batch


def _joined(batches: Iterable[_Batch], is_full: Callable[[_Batch], bool]) -> Iterator[_Batch]:
    joined = _Batch()
    for batch in batches:
        joined.extend(batch)
        if is_full(joined):
            yield joined
            joined = _Batch()
    if joined.items:
        yield joined


def _fills_a_gpu(batch: _Batch) -> bool:
    """Its network splits the batch again if its memory is short."""
    size = sum(one.nbytes for pixels in batch.pixels.values() for one in pixels.values())
    return len(batch.items) >= GPU_BATCH_SIZE or size >= _GPU_BATCH_BYTES
