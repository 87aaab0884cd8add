"""A map of each tiled image: the colours of its tiles' labels, over a small overview."""

import hashlib
import io
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.parts import Box, Kind, as_seconds
from manyshot.core.replacing import is_empty, replacing
from manyshot.core.task import NO_CLASS, Status
from manyshot.images.decoding import overview, upright_size
from manyshot.inputs.listing import MAPS_RECORD
from manyshot.labels.row import Row
from manyshot.report.drawing import stand_ins_for

logger = logging.getLogger(__name__)

MOST_MAPS = 50
LONGEST_EDGE = 1600

_SHORTEST_EDGE, _OPACITY = 640, 0.5
_COLOURS = (
    "#e6194b", "#3cb44b", "#4363d8", "#ffe119", "#f58231", "#911eb4", "#42d4f4", "#f032e6",
    "#bfef45", "#9a6324", "#fabed4", "#469990", "#dcbeff", "#800000", "#aaffc3", "#000075",
)  # fmt: skip
_OTHER, _UNKNOWN, _FAILED = "(other labels)", "(unknown)", "(not labelled)"
_GREYS = {_OTHER: "#a9a9a9", _UNKNOWN: "#ffffff", _FAILED: "#000000"}
_KEY = "names.txt"
_LINE, _MARGIN = 26, 16

Tiles = Iterable[tuple[Item, str]]


def write_maps(table: Path, items: Sequence[Item], rows: Iterable[Row]) -> list[Path]:
    """Into a folder beside the table, in place of the last run's. `rows` are read twice."""

    def tiles() -> Iterator[tuple[Item, str]]:
        pairs = zip(items, rows, strict=True)
        return ((i, _label_of(row)) for i, row in pairs if i.part.region and i.kind is Kind.TILE)

    labels = Counter(label for _, label in tiles() if label not in _GREYS)
    commonest = sorted(label for label, _ in labels.most_common(len(_COLOURS)))
    colours, spelt = dict(zip(commonest, _COLOURS, strict=False)) | _GREYS, stand_ins_for(commonest)
    folder, maps = _Folder(table), list[Path]()
    for (path, _, time), some in groupby(tiles(), lambda tile: _picture_of(tile[0])):
        if len(maps) == MOST_MAPS:
            logger.info("Only the first %d images get a map.", MOST_MAPS)
            break
        try:
            drawn = _map_of(some, colours, spelt)
        except UnreadableImage:  # Its rows say why.
            continue
        stem = re.sub(r"[^\w.-]+", "_", Path(path).stem)[:50].lstrip(".") or "image"
        drawn.save(file := io.BytesIO(), "PNG", compress_level=1)
        moment = "" if time is None else f"-{as_seconds(time)}s"
        maps.append(folder.add(f"{stem}{moment}.png", file.getvalue()))
    if maps and spelt:
        key = "".join(f"{number} {label}\n" for label, number in spelt.items())
        folder.add(_KEY, key.encode(errors="replace"))
    return maps


class _Folder:
    """Its record lists the hash of each file that was drawn, and only those are ever removed."""

    def __init__(self, table: Path) -> None:
        names = (table.with_name(f"{table.stem}{_nth(n)}.maps") for n in count(1))
        self._path = next(
            one
            for one in names
            if not one.exists() or is_empty(one) or (one / MAPS_RECORD).exists()
        )
        self._record, self._hashes = self._path / MAPS_RECORD, list[str]()
        if self._record.exists():
            ours = self._record.read_text("ascii", "replace").split()
            for file in [*self._path.iterdir()]:
                if file.suffix in (".png", ".txt") and file.is_file():
                    name, data = file.name, file.read_bytes()
                    if _hash_of(name, data) in ours:
                        file.unlink()

    def add(self, name: str, data: bytes) -> Path:
        wanted = self._path / name
        paths = (wanted.with_stem(wanted.stem + _nth(n)) for n in count(1))
        path = next(one for one in paths if not (one.exists() or one.is_symlink()))
        self._hashes.append(_hash_of(path.name, data))
        with replacing(self._record) as record:
            record.write("\n".join(self._hashes))
        with replacing(path) as file:
            file.buffer.write(data)
        return path


def _map_of(tiles: Tiles, colours: Mapping[str, str], spelt: Mapping[str, str]) -> Image.Image:
    """Where tiles overlap, a pixel takes the colour of the one whose centre is nearest."""
    tiles, counts = iter(tiles), Counter[str]()
    first = next(tiles)
    size, image = upright_size(first[0]), overview(first[0], LONGEST_EDGE)
    if (zoom := _SHORTEST_EDGE / max(image.size)) > 1:
        image = image.resize((round(image.width * zoom), round(image.height * zoom)))
    names, scale = [*colours], np.divide(image.size, size)
    chosen = np.zeros(image.size[::-1], np.uint8)
    nearest = np.full(chosen.shape, np.inf, np.float32)
    for item, label in chain([first], tiles):
        counts[label := label if label in colours else _OTHER] += 1
        if (box := (item.part.region or Box(0, 0, 0, 0)).within(Box(0, 0, *size))).area:
            left, top, right, bottom = np.rint(np.tile(scale, 2) * box.corners).astype(int)
            cell = np.s_[top:bottom, left:right]
            down, across = (np.arange(n) - (n - 1) / 2 for n in nearest[cell].shape)
            distances = np.add.outer(down**2, across**2)
            chosen[cell][distances <= nearest[cell]] = names.index(label)
            nearest[cell] = np.minimum(nearest[cell], distances)
    palette = np.array([ImageColor.getrgb(colours[name]) for name in names], np.uint8)
    opacity = np.isfinite(nearest).astype(np.uint8) * np.uint8(255 * _OPACITY)
    # In grey, so that the picture's own colours are not taken for the labels'.
    tinted = Image.composite(
        Image.fromarray(palette[chosen]),
        image.convert("L").convert("RGB"),
        Image.fromarray(opacity),
    )
    legend = [(colours[n], f"{spelt.get(n, n)}: {counts[n]:,}") for n in names if counts[n]]
    if spelt.keys() & counts.keys():
        legend.append(("", f"Names in brackets: {_KEY}"))
    return _with_legend(tinted, legend)


def _with_legend(image: Image.Image, legend: Sequence[tuple[str, str]]) -> Image.Image:
    from matplotlib import get_data_path

    font = ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), _LINE * 2 // 3)
    left = image.width + _MARGIN
    width = left + _LINE + max(round(font.getlength(text)) for _, text in legend) + _MARGIN
    sheet = Image.new("RGB", (width, max(image.height, len(legend) * _LINE + 2 * _MARGIN)), "white")
    sheet.paste(image)
    draw, side = ImageDraw.Draw(sheet), _LINE * 2 // 3
    for number, (colour, text) in enumerate(legend):
        top = _MARGIN + number * _LINE
        if colour:
            draw.rectangle((left, top, left + side, top + side), colour, "black")
        draw.text((left + _LINE, top), text, "black", font)
    return sheet


def _label_of(row: Row) -> str:
    label, _, _, status, _ = row.written
    if status == Status.OK:
        return label or NO_CLASS
    return _UNKNOWN if status == Status.UNKNOWN else _FAILED


def _picture_of(item: Item) -> tuple[str, str, float | None]:
    return str(item.path or ""), item.snapshot, item.part.time


def _hash_of(name: str, data: bytes) -> str:
    """With the name, since a map that was copied or renamed is the user's."""
    return hashlib.sha256(os.fsencode(name) + data).hexdigest()


def _nth(number: int) -> str:
    return f"-{number}" if number > 1 else ""
