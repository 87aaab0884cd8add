"""From a download to examples.csv, test.csv and dataset.json."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.items import Question
from manyshot.core.replacing import check_writable, replacing
from manyshot.inputs.tables.cells import write_table
from manyshot.inputs.tables.headers import squash
from manyshot.inputs.tables.locating import paths_from
from manyshot.papers.datasets.catalogue import Dataset, dataset_named
from manyshot.papers.datasets.draw import Sample, draw_sets
from manyshot.papers.datasets.general import coop
from manyshot.papers.datasets.layout import WrongLayout
from manyshot.papers.datasets.molecules import Molecule
from manyshot.papers.datasets.pool import Pool, Record

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MANIFEST = "dataset.json"


def prepare(
    name: str,
    source: Path,
    output: Path,
    *,
    shots: int | None = None,
    test_per_class: int | None = None,
    classes: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the three files into `output`, and return what dataset.json holds."""
    dataset = dataset_named(name)
    _check_places(source, output)
    pool = _choose_classes(dataset, _read(dataset, source), classes)
    pool = pool.present().splittable(pool.classes)
    favour = None
    if bool(shots) != bool(test_per_class):  # A count that was given alone is filled first.
        favour = "examples" if shots else "test"
    shots, tests = shots or dataset.shots, test_per_class or dataset.test_per_class
    examples, test = draw_sets(pool, shots, tests, seed, favour)
    if not pool.is_split:
        logger.info("Found no original train and test split, so the seed makes one.")
    _warn_if_lowered("examples", examples, shots)
    _warn_if_lowered("test items", test, tests)
    manifest = {
        "version": FORMAT_VERSION,
        "dataset": dataset.name,
        "source": source.resolve().name,
        "settings": {"shots": shots, "test_per_class": tests, "seed": seed},
        "original_split": pool.is_split,
        "multi_label": pool.multi_label,
        "questions": isinstance(test.records[0].content, Question),
        "classes": pool.classes,
        "counts": {
            "available": len(pool.records),
            "examples": len(examples.records),
            "test": len(test.records),
            "shots": examples.per_class,
            "test_per_class": test.per_class,
        },
        "per_class": {"examples": _per_class(pool, examples), "test": _per_class(pool, test)},
    }
    tables = {"examples.csv": examples.records, "test.csv": test.records}
    texts = {file: _table_text(pool, records, output) for file, records in tables.items()}
    texts[_MANIFEST] = json.dumps(manifest, indent=2) + "\n"
    if not overwrite:
        _check_nothing_is_lost(output, texts)
    _write(output, texts, [*examples.records, *test.records])
    return manifest


def _check_places(source: Path, output: Path) -> None:
    if not source.exists():
        raise InputError(f"There is no file or folder at {source}.")
    written = [output, output / "examples.csv", output / "test.csv", output / _MANIFEST]
    if any(path.exists() and path.samefile(source) for path in written):
        raise InputError(f"Writing to {output} would change the source; choose another folder.")
    check_writable(output)


def _read(dataset: Dataset, source: Path) -> Pool:
    read = coop if source.name.startswith("split_zhou_") else dataset.read
    try:
        if (pool := read(source)).records:
            return pool
    except WrongLayout:
        pass
    raise InputError(f"{source} is not laid out as {dataset.name}: expected {dataset.layout}.")


def _choose_classes(dataset: Dataset, pool: Pool, asked: str | None) -> Pool:
    if asked == "all":
        return pool.only(pool.classes)
    if asked is not None:
        return pool.only(pool.named([name.strip() for name in asked.split(",")]))
    left_out = set(map(squash, dataset.left_out))
    if unused := [name for name in pool.classes if squash(name) in left_out]:
        logger.info(
            "Left out %s, to have as many classes as the paper; --classes all keeps them.",
            " and ".join(unused),
        )
    return pool.only(dataset.classes or [name for name in pool.classes if name not in unused])


def _warn_if_lowered(what: str, sample: Sample, wanted: int | None) -> None:
    if wanted and sample.per_class != wanted:
        logger.warning(
            "Lowered the %s per class from %d to %d, since %r is short.",
            what,
            wanted,
            sample.per_class,
            sample.scarcest,
        )


def _per_class(pool: Pool, sample: Sample) -> dict[str, int]:
    counts = Counter(name for record in sample.records for name in record.labels)
    return {name: counts[name] for name in pool.classes}


def _table_text(pool: Pool, records: Sequence[Record], output: Path) -> str:
    cell_for = paths_from(output)
    rows = [_row(pool, record, output, cell_for) for record in records]
    widest = max(rows, key=len)
    columns = list(dict.fromkeys([*widest, *(name for row in rows for name in row)]))
    with TemporaryDirectory() as scratch:
        draft = Path(scratch, "table.csv")
        write_table(draft, columns, ([row.get(name) for name in columns] for row in rows))
        return _text_of(draft)


def _row(
    pool: Pool, record: Record, output: Path, cell_for: Callable[[Path], str]
) -> dict[str, object]:
    content = record.content
    row: dict[str, object]
    if isinstance(content, Question):
        row = {"question": content.text, **dict(zip(content.letters, content.choices, strict=True))}
    else:
        path = content.path_in(output) if isinstance(content, Molecule) else content
        row = {"image": cell_for(path)}
    if pool.multi_label:  # Columns keep a row without findings, and a class without rows.
        return (
            row | {name: int(name in record.labels) for name in pool.classes} | {**record.columns}
        )
    return row | {"label": record.labels[0], **record.columns}


def _check_nothing_is_lost(output: Path, texts: dict[str, str]) -> None:
    existing = [name for name in texts if (output / name).exists()]
    changed = [name for name in existing if _text_of(output / name) != texts[name]]
    if changed and not (changed == [_MANIFEST] and existing == list(texts)):
        raise InputError(
            f"{output / changed[0]} exists with other content; "
            "choose another folder, or pass --overwrite."
        )


def _text_of(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape") if path.is_file() else ""


def _write(output: Path, texts: dict[str, str], records: Sequence[Record]) -> None:
    for record in records:
        if isinstance(record.content, Molecule):
            check_writable((path := record.content.path_in(output)).parent)
            record.content.draw(path)
    for name, text in texts.items():
        with replacing(output / name) as file:
            file.write(text)
