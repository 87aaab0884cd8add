"""Training records: collages with the outcome of each cell. Also the benchmark's two formats."""

import json
import math
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from manyshot.core.errors import InputError
from manyshot.core.replacing import replacing
from manyshot.inputs.tables.cells import read_text
from manyshot.inputs.tables.locating import paths_from

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Cell:
    """One image in a collage, and whether it was read right."""

    image: Path
    label: str | None = None
    """The true one."""
    right: bool = False


Collage = Sequence[Cell]


@dataclass(frozen=True)
class Records:
    """Collages that a model has read, and what that cost."""

    collages: Sequence[Collage]
    cost_usd: float | None = None


def write_records(path: Path, records: Records, model: str) -> None:
    images = {cell.image for collage in records.collages for cell in collage}
    cell_for = paths_from(path.parent)
    names = {image: cell_for(image) for image in images}
    collages = [
        {
            "images": [names[cell.image] for cell in collage],
            "labels": [cell.label for cell in collage],
            "right": [int(cell.right) for cell in collage],
        }
        for collage in records.collages
    ]
    heading = {"version": FORMAT_VERSION, "model": model, "cost_usd": records.cost_usd}
    with replacing(path) as file:
        json.dump(heading | {"collages": collages}, file)


def read_records(path: Path) -> Records:
    with _expecting(path, "records from manyshot collage collect"):
        saved = json.loads(read_text(path))
        if saved["version"] != FORMAT_VERSION:
            raise InputError(f"{path} is from another version of manyshot; collect it again.")
        collages = [
            [
                Cell((path.parent / image).resolve(), label, bool(right))
                for image, label, right in zip(c["images"], c["labels"], c["right"], strict=True)
            ]
            for c in saved["collages"]
        ]
        return Records(collages, saved["cost_usd"] and float(saved["cost_usd"]))


def read_pred_info(path: Path) -> Records:
    """`ord[c]` indexes `ori` for cell c, and `pred[c]` is 1 where it was right."""
    with _expecting(path, "a pred_info.pkl of plain data"), path.open("rb") as file:
        collages = []
        for name, entry in _PlainUnpickler(file).load().items():
            images, order, rights = entry["ori"], entry["ord"], entry["pred"]
            if sorted(order) != list(range(len(images))) or not set(rights) <= {0, 1}:
                raise InputError(f"In {path}, {name} needs each image once, with a pred of 0 or 1.")
            outcomes = zip(order, rights, strict=True)
            collages.append([Cell(Path(images[i]), right=bool(right)) for i, right in outcomes])
        return Records(collages)


def read_collage_info(path: Path) -> dict[str, Collage]:
    """By each collage's file name. Images are as the file names them."""
    with _expecting(path, "a collage_info.json"):
        collages: dict[str, Collage] = {}
        for name, entry in json.loads(read_text(path)).items():
            cells = {
                int(c["index"]): Cell(Path(c["image"]), c.get("label")) for c in entry.values()
            }
            if not cells or not all(isinstance(c.label, str | None) for c in cells.values()):
                raise InputError(f"In {path}, {name} needs cells, and their labels must be text.")
            collages[name] = [cells[index] for index in range(len(entry))]
        return collages


def write_collage_info(path: Path, collages: Mapping[str, Collage]) -> None:
    labels = sorted({cell.label for cells in collages.values() for cell in cells if cell.label})
    numbers: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
    cell_for = paths_from(path.parent)
    info = {
        name: {
            str(index): {
                "image": cell_for(cell.image),
                "synset_id": numbers.get(cell.label),
                "label": cell.label,
                "index": index,
            }
            for index, cell in enumerate(cells)
        }
        for name, cells in collages.items()
    }
    with replacing(path) as file:
        json.dump(info, file, indent=1)


def side_for(collages: Sequence[Collage]) -> int:
    """The smallest grid that holds each."""
    return max(math.isqrt(max(map(len, collages)) - 1) + 1, 2)


class _PlainUnpickler(pickle.Unpickler):
    """A pickle runs code only through the classes and functions that it names."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(name)


@contextmanager
def _expecting(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except Exception as error:  # A malformed pickle can raise nearly anything.
        raise InputError(f"{path} is not {what}.") from error
