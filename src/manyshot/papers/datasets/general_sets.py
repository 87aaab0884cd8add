"""Readers for any labelled folder or table, and for the CollagePrompt paper's evaluation sets."""

from collections import Counter
from collections.abc import Collection
from itertools import zip_longest
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.core.items import Question
from manyshot.core.options import TaskOptions
from manyshot.inputs.sources import read_labelled
from manyshot.inputs.tables.vocabulary import held_back, kind_of
from manyshot.inputs.task_setup import define_task, truth_for
from manyshot.papers.datasets.downloads import (
    WrongLayout,
    find_file,
    find_folder,
    image_root,
    images_in,
    read_json,
    read_list,
    subfolders,
)
from manyshot.papers.datasets.pool import Pool, Record, Side


def labelled(source: Path) -> Pool:
    """Class folders or a table. Split folders, or a `split` column, are respected."""
    while len(below := subfolders(source)) == 1 and subfolders(below[0]):
        source = below[0]  # An archive's wrapping folder is not a class.
    splits = {folder.name.lower(): folder for folder in subfolders(source)}
    sides = _sides(splits)
    sets = read_labelled([splits[name] for name in sides] or source)
    task = define_task(TaskOptions(), sets)
    records = []
    for one, side in zip_longest(sets, sides.values()):
        rows = truth_for(task, [one])
        names = [row.item.columns.get("split", "").lower() for row in rows]
        row_sides = _sides(set(names))
        fallback = "examples" if row_sides else side
        for row, name in zip(rows, names, strict=True):
            if row.item.question and row.item.image:
                raise InputError("Questions about images cannot be split here; use label or eval.")
            content = row.item.question or row.item.content
            if not isinstance(content, Path | Question):
                raise InputError(
                    f"{row.item.name} is not on this machine; download the images first."
                )
            # Beside 0/1 class columns, another column could be read as a class.
            skipped = {"label", "question", *one.declared, *getattr(content, "letters", ())}
            kept = ("group", "source") if task.multi_label else row.item.columns.keys() - skipped
            columns = {key: value for key, value in row.item.columns.items() if key in kept}
            records.append(Record(content, row.labels, row_sides.get(name, fallback), columns))
    return Pool(records, task.multi_label)


def coop(source: Path, pattern: str = "split_zhou_*.json") -> Pool:
    file = find_file(source, pattern)
    content = read_json(file)
    try:
        rows = [
            (str(path), str(name).replace("_", " "), side)
            for split, side in (_sides(content) or {"test": "test"}).items()
            for path, _, name in content[split]
        ]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise WrongLayout from error
    root = image_root(file, (path for path, _, _ in rows))
    return Pool([Record(root / path, (name,), side) for path, name, side in rows])


def imagenet(source: Path) -> Pool:
    if source.is_file() and source.suffix != ".txt":
        return labelled(source)
    top = source if source.is_dir() else source.parent
    try:
        names = _synset_names(find_file(source, "classnames.txt", "loc_synset_mapping.txt"))
    except WrongLayout:
        names = {}
    root = find_folder(top, lambda f: bool(subfolders(f / "val") or subfolders(f / "train")))
    sides: dict[str, Side] = {"train": "examples", "val": "test"}
    folders = {folder: side for split, side in sides.items() for folder in subfolders(root / split)}
    if codes := [f for f in folders if f.name[1:].isdigit() and f.name not in names]:
        raise InputError(f"{codes[0]} needs a readable name; put CoOp's classnames.txt in {top}.")
    return Pool(
        [
            Record(path, (names.get(folder.name, folder.name),), side)
            for folder, side in folders.items()
            for path in images_in(folder)
        ]
    )


def aircraft(source: Path) -> Pool:
    try:
        given = find_file(source, "images_variant_test.txt")
    except WrongLayout:
        given = source
    if not given.name.startswith("images_variant_"):
        return labelled(source)
    sides: dict[str, Side] = {"train": "examples", "val": "examples", "test": "test"}
    return Pool(
        [
            Record(given.parent / "images" / f"{number}.jpg", (variant,), side)
            for split, side in sides.items()
            for line in read_list(given.with_name(f"images_variant_{split}.txt"))
            for number, _, variant in [line.partition(" ")]
        ]
    )


def _sides(splits: Collection[str]) -> dict[str, Side]:
    """Validation is the test set only where there is no other. Empty if these are not splits."""
    tested, known = held_back(splits), list(filter(kind_of, splits))
    if not tested or len(known) == len(tested):
        return {}
    return {split: "test" if split in tested else "examples" for split in known}


def _synset_names(file: Path) -> dict[str, str]:
    """Two classes are both called crane, so a repeated name keeps its code."""
    pairs = (line.partition(" ") for line in read_list(file))
    names = {code: synonyms.split(",")[0] for code, _, synonyms in pairs}
    uses = Counter(names.values())
    return {code: name if uses[name] == 1 else f"{name} ({code})" for code, name in names.items()}
