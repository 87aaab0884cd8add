"""The `collage build` and `collage train` jobs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import Options, side_of
from manyshot.core.progress import Progress
from manyshot.core.replacing import check_replaceable, replacing
from manyshot.core.streams import chunks
from manyshot.encoders.images import features_of
from manyshot.encoders.presets import encoders_for
from manyshot.images.decoding import decode
from manyshot.images.pictures import encode
from manyshot.images.ranges import on_ranges
from manyshot.inputs.listing import find_images
from manyshot.inputs.sources import read_items
from manyshot.jobs.preparing import with_a_range
from manyshot.labelers.prompted.grids import Grid
from manyshot.papers.collageprompt.arrangers import FeatureArranger, placeable
from manyshot.papers.collageprompt.collage_records import (
    Cell,
    Collage,
    read_collage_info,
    read_pred_info,
    read_records,
    side_for,
    write_collage_info,
)
from manyshot.papers.scored_settings import total_cost
from manyshot.store import Store

INFO = "collage_info.json"


def build_job(
    images: Sequence[Path], info: Path | None, output: Path, options: Options, progress: Progress
) -> dict[str, Any]:
    """Draw new collages of the images, or with `info`, the collages that it lists."""
    if info:
        listed = read_collage_info(info)
        collages = dict(zip(listed, _found([*listed.values()], images, info), strict=True))
    else:
        collages = _arranged(images, options, progress)
    if not collages:
        raise InputError("There are no images to draw.")
    if odd := [name for name in collages if Path(name).name != name or name in ("", "..", INFO)]:
        raise InputError(f"{odd[0]!r} cannot be the name of a collage's file.")
    least_side = side_for([*collages.values()])
    side = side_of(options.collage) if options.collage else least_side
    if side < least_side:
        raise InputError(f"The collages in {info} do not fit a {options.collage} grid.")
    grid = Grid(side, options.image_size, options.gutter, options.cell_numbers)
    taken = [name for name in (INFO, *collages) if (output / name).exists()]
    if taken and not options.overwrite:
        raise InputError(f"{output / taken[0]} exists; choose another output, or pass --overwrite.")
    items = [Item(cell.image, bands=options.bands) for cells in collages.values() for cell in cells]
    options = with_a_range(options, (), items)
    for done, (name, cells) in enumerate(collages.items(), 1):
        drawn = grid.draw([_decoded(cell.image, options) for cell in cells])
        with replacing(output / name) as file:
            file.buffer.write(encode(drawn, try_lossless=name.lower().endswith(".png")).data)
        progress("Drawing", done, len(collages))
    write_collage_info(output / INFO, collages)
    placed = sum(map(len, collages.values()))
    return {"items": placed, "collages": len(collages), "grid": grid.name, "output": str(output)}


def train_job(
    files: Sequence[Path],
    images: Sequence[Path],
    info: Path | None,
    kind: str,
    output: Path,
    options: Options,
    progress: Progress,
) -> dict[str, Any]:
    from manyshot.papers.collageprompt.predictors import (
        KINDS,
        MOST_EPOCHS,
        Predictor,
        TrainingSet,
        train,
    )

    if kind not in KINDS:
        raise InputError(f"--kind must be {' or '.join(KINDS)}.")
    check_replaceable(output, Predictor.load, options.overwrite)
    collages, cost = _read_all(files, images)
    listed = read_collage_info(info).values() if info else ()
    by_name = {cell.image.name: cell.label for cells in listed for cell in cells}
    labels = {c.image: c.label or by_name.get(c.image.name) for cells in collages for c in cells}
    paths = list(labels)
    with Store(options.store) as store:
        encoders = encoders_for(options.encoder, store, hardware=options)
        features, readable = features_of(encoders, [Item(path) for path in paths], progress)
    if len(readable) < len(paths):
        lost = paths[np.setdiff1d(np.arange(len(paths)), readable)[0]]
        raise InputError(f"The records' image {lost} is missing or unreadable.")
    rows = {path: row for row, path in enumerate(paths)}
    classes = {name: n for n, name in enumerate(sorted(filter(None, set(labels.values()))))}
    training_set = TrainingSet(
        features,
        np.array([classes.get(label or "", -1) for label in labels.values()]),
        np.array([[rows[cell.image] for cell in cells] for cells in collages]),
        np.array([[cell.right for cell in cells] for cells in collages]),
    )
    network, facts = train(
        KINDS[kind],
        training_set,
        options.seed,
        lambda epoch: progress("Training", epoch, MOST_EPOCHS),
    )
    revisions = [encoder.checkpoint.revision for encoder in encoders]
    predictor = Predictor(network, options.encoder, revisions, cost)
    predictor.save(output)
    return {
        "kind": kind,
        "grid": predictor.grid,
        "items": len(paths),
        **facts,
        "output": str(output),
    }


def _read_all(files: Sequence[Path], images: Sequence[Path]) -> tuple[list[Collage], float | None]:
    """The collages of all the files, and what they cost."""
    collages, costs = list[Collage](), []
    for file in files:
        is_pickle = file.suffix.lower() == ".pkl"
        records = read_pred_info(file) if is_pickle else read_records(file)
        collages += _found(records.collages, images, file) if is_pickle else records.collages
        costs.append(records.cost_usd)
    sizes = {len(cells) for cells in collages}
    if len(sizes) != 1 or not sizes <= {4, 9, 16, 25}:
        raise InputError("The records must all be of one grid, from 2x2 to 5x5.")
    if len(outcomes := {cell.right for cells in collages for cell in cells}) == 1:
        read = "right" if True in outcomes else "wrong"
        raise InputError(f"Every cell in the records was read {read}, which teaches nothing.")
    return collages, total_cost(costs)


def _arranged(images: Sequence[Path], options: Options, progress: Progress) -> dict[str, Collage]:
    if not options.collage:
        raise InputError("Say which grid to draw, as in --collage 3x3.")
    items = placeable(read_items(images, options.reading), options.seed)
    if options.arrange != "random":
        with Store(options.store) as store:
            items = FeatureArranger(options, store).order(items, progress)
    return {
        f"{fingerprint([item.key for item in group])[:10]}.jpeg": [
            Cell(Path(item.name), item.columns.get("label")) for item in group
        ]
        for group in chunks(items, side_of(options.collage) ** 2)
    }


def _found(collages: Sequence[Collage], folders: Sequence[Path], file: Path) -> list[Collage]:
    """The benchmark names images without their folders."""
    by_name = defaultdict(list)
    for folder in folders:
        for path in find_images(folder) if folder.is_dir() else [folder]:
            by_name[path.name].append(path)

    def find(image: Path) -> Path:
        if (file.parent / image).is_file():
            return file.parent / image
        if len(matches := by_name[image.name]) != 1:
            how_many = "several are" if matches else "none is"
            raise InputError(f"{file} lists {image}, and {how_many} among the images given.")
        return matches[0]

    return [[replace(cell, image=find(cell.image)) for cell in cells] for cells in collages]


def _decoded(path: Path, options: Options) -> Image:
    try:
        return decode(on_ranges(Item(path, bands=options.bands), options.value_range))
    except UnreadableImage as error:
        raise InputError(f"{path} cannot be drawn: {error}.") from error
