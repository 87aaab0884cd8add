"""Reading a window of a TIFF's samples, from only the tiles or strips that it touches."""

import math
import mmap
from collections.abc import Sequence
from functools import partial
from typing import BinaryIO

import numpy as np
from tifffile import TiffFrame, TiffPage

from manyshot.core.errors import UnreadableImage
from manyshot.core.parts import Box
from manyshot.images.canvas import SEGMENTS
from manyshot.images.depth import Samples
from manyshot.images.jpeg import PART_IS_MISSING

_ROWS_OF_PLAIN_DATA = 16
"""Uncompressed rows are read as strips of this height, however the file divides them."""
_FEW_BYTES = 2**15
_LEAST_ROOM, _MOST_ROOM = 2**24, 2**28

Page = tuple[TiffPage | TiffFrame, int]
"""With how many bytes further on its samples lie, where a file lists only its first page."""


class Level:
    """Some bands of some pages, at one level of detail. `key` is a page with their layout."""

    def __init__(self, key: TiffPage, pages: Sequence[Page], bands: Sequence[int]) -> None:
        self.size = key.imagewidth, key.imagelength
        self._key, self._decode, self._bands = key, key.decode, list(bands)
        self._is_plain = not key.is_tiled and all(page.is_final for page, _ in pages)
        rows = _ROWS_OF_PLAIN_DATA if self._is_plain else key.rowsperstrip
        self.segment = (key.tilewidth, key.tilelength) if key.is_tiled else (key.imagewidth, rows)
        self._across = math.ceil(key.imagewidth / self.segment[0])
        self._has_planes = key.shaped[0] > 1
        # Each has segments of its own: a page, or one band of a page that keeps its bands apart.
        self._layers = [
            (page, shift, plane, page.jpegtables, object())
            for page, shift in pages
            for plane in (bands if self._has_planes else [0])
        ]
        self.depth = len(pages) * len(bands)

    def read(self, file: BinaryIO, box: Box, rows_in_use: int, skips_damage: bool) -> Samples:
        """As (rows, columns, bands). What is kept will serve a row of windows of `rows_in_use`."""
        samples = np.full((box.height, box.width, self.depth), self._key.nodata, self._key.dtype)
        room = self._room(rows_in_use, samples.itemsize * self.depth)
        columns = _spans(box.x, box.width, self.segment[0])
        rows, each = _spans(box.y, box.height, self.segment[1]), self.depth // len(self._layers)
        for layer, (*_, name) in enumerate(self._layers):
            bands = slice(layer * each, (layer + 1) * each)
            for row, from_rows, to_rows in rows:
                for column, from_columns, to_columns in columns:
                    number = row * self._across + column
                    decode = partial(self._decoded, file, layer, number)
                    try:
                        if (segment := SEGMENTS.get((name, number), decode, room)) is not None:
                            samples[to_rows, to_columns, bands] = segment[from_rows, from_columns]
                    except Exception:  # Decoders raise nearly every built-in type.
                        if not skips_damage:
                            raise
        return samples

    def _room(self, rows_in_use: int, pixel_bytes: int) -> int:
        """Windows come row by row, and threads are at work on two rows at once."""
        width, height = self.segment
        rows = 2 * (rows_in_use + height)
        if self._key.is_tiled:  # At worst, one is then decoded for each of two rows of windows.
            rows = height * 5 // 4 if rows_in_use < height else 0
        wanted = min(rows * self.size[0] * pixel_bytes, _MOST_ROOM)
        return max(wanted, 2 * width * height * pixel_bytes, _LEAST_ROOM)

    def _decoded(self, file: BinaryIO, layer: int, number: int) -> Samples | None:
        key, (page, shift, plane, tables, _) = self._key, self._layers[layer]
        if self._is_plain:
            segment = self._plain_rows(file, page.dataoffsets[0] + shift, plane, number)
        else:
            number += plane * math.prod(key.chunked) // key.shaped[0]
            if number >= min(len(page.dataoffsets), len(page.databytecounts)):
                raise UnreadableImage(PART_IS_MISSING)
            offset, count = page.dataoffsets[number], page.databytecounts[number]
            if not (offset and count):
                return None
            data = _bytes_at(file, offset + shift, count)
            slices, *_ = self._decode(data, number, jpegtables=tables, jpegheader=key.jpegheader)
            segment = np.asarray(slices)[0]
        is_all = self._has_planes or self._bands == [*range(segment.shape[-1])]
        return _off_the_heap(segment if is_all else segment.take(self._bands, axis=-1))

    def _plain_rows(self, file: BinaryIO, start: int, plane: int, number: int) -> Samples:
        key, top = self._key, number * _ROWS_OF_PLAIN_DATA
        _, slices, height, width, bands = key.shaped
        kind = np.dtype(key.dtype).newbyteorder(key.parent.byteorder)
        row_bytes, rows = width * bands * kind.itemsize, min(_ROWS_OF_PLAIN_DATA, height - top)
        start += (plane * slices * height + top) * row_bytes
        return np.frombuffer(_bytes_at(file, start, rows * row_bytes), kind).reshape(
            rows, width, -1
        )


def _off_the_heap(segment: Samples) -> Samples:
    """Each thread's heap would keep what the cache drops, which triples the memory in use."""
    if segment.nbytes < _FEW_BYTES:
        return segment
    memory = mmap.mmap(-1, segment.nbytes, access=mmap.ACCESS_COPY)
    kept = np.frombuffer(memory, segment.dtype).reshape(segment.shape)
    kept[:] = segment
    return kept


def _bytes_at(file: BinaryIO, offset: int, count: int) -> bytes:
    if offset + count > file.seek(0, 2):
        raise UnreadableImage(PART_IS_MISSING)
    file.seek(offset)
    return file.read(count)


def _spans(start: int, length: int, step: int) -> list[tuple[int, slice, slice]]:
    """For each segment along an axis: its number, and where it meets the window in each of them."""
    spans = []
    for edge in range(start - start % step, start + length, step):
        low, high = max(edge, start), min(edge + step, start + length)
        spans.append(
            (edge // step, slice(low - edge, high - edge), slice(low - start, high - start))
        )
    return spans
