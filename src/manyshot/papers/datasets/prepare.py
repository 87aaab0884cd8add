"""From a download to examples.csv, test.csv and dataset.json.

The sets are balanced, and drawn as in section 3.2 of the ManyICL paper.
"""

from __future__ import annotations

import json
import logging
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.items import Question, fingerprint
from manyshot.core.replacing import check_writable, replacing
from manyshot.inputs.tables.headers import squash
from manyshot.inputs.tables.locating import paths_from
from manyshot.inputs.tables.writing import write_table
from manyshot.papers.datasets.catalogue import Dataset, dataset_named
from manyshot.papers.datasets.downloads import WrongLayout
from manyshot.papers.datasets.general_sets import coop
from manyshot.papers.datasets.pool import Molecule, Pool, Record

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
    _require_places(source, output)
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
        _require_nothing_lost(output, texts)
    _write(output, texts, [*examples.records, *test.records])
    return manifest


def _require_places(source: Path, output: Path) -> None:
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


def _require_nothing_lost(output: Path, texts: dict[str, str]) -> None:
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


@dataclass(frozen=True)
class Sample:
    """A class-balanced draw from a pool."""

    records: list[Record]
    per_class: int | None
    """None for an original test split that is taken whole."""
    scarcest: str = ""


def draw_sets(
    pool: Pool, shots: int | None, tests: int | None, seed: int, favour: str | None = None
) -> tuple[Sample, Sample]:
    """The examples and the test set, which share no group and no content.

    With no `shots`, as many as stay balanced. With no `tests`, the whole original test split,
    or else a fifth. `favour` is the side to fill first when a class is short.
    """
    spread = _in_seeded_order(pool.records, seed)
    if not pool.is_split:
        room = _balanced(pool, spread, shots + tests if shots and tests else None)
        tests = _test_share(room.per_class or 0, shots, tests, favour)
    examples, test = _draw(pool, spread, shots, tests)
    if not pool.is_split and examples.per_class != shots and any(r.group for r in spread):
        # Each group that the test set touches is lost to the examples, so touch fewer.
        packed = sorted(spread, key=lambda r: fingerprint(seed, r.group or r.name))
        tighter = _draw(pool, packed, shots, tests)
        if len(tighter[0].records) > len(examples.records):
            examples, test = tighter
    if unreadable := [record.name for record in spread if record.proved_unreadable]:
        logger.warning(
            "Passed over %d unreadable items, such as %s.", len(unreadable), unreadable[0]
        )
    for sample in (test, examples):
        if not sample.records:
            raise InputError(
                f"The class {sample.scarcest or examples.scarcest!r} has too few distinct, "
                "readable items in separate groups to split; choose others with --classes."
            )
    return _shuffled(examples, seed), _shuffled(test, seed)


def _in_seeded_order(records: Iterable[Record], seed: int) -> list[Record]:
    uses = Counter[str]()

    def rank(record: Record) -> str:
        uses[record.name] += 1  # Every CheXpert study has a view1_frontal.jpg.
        return fingerprint(seed, record.name, uses[record.name])

    return sorted(records, key=rank)


def _test_share(room: int, shots: int | None, tests: int | None, favour: str | None) -> int:
    """How many of each class to test, when `room` must serve both sides."""
    if tests is None:
        return max(1, room // 5)
    if shots is None or favour == "test":
        spare = room - 1
    elif favour == "examples" and shots < room:
        spare = room - shots
    else:
        spare = max(room - shots, room // 3)
    return max(1, min(tests, spare))


def _draw(
    pool: Pool, order: Sequence[Record], shots: int | None, tests: int | None
) -> tuple[Sample, Sample]:
    for_test, for_examples = set(pool.on("test")), set(pool.on("examples"))
    candidates = [record for record in order if record in for_test]
    if tests is None:
        test = Sample([record for record in candidates if record.key], None)
    else:
        test = _balanced(pool, candidates, tests)
    groups = {record.group for record in test.records} - {None}
    rest = [record for record in order if record in for_examples and record.group not in groups]
    return _balanced(pool, rest, shots, taken=test.records), test


def _balanced(
    pool: Pool, order: Sequence[Record], wanted: int | None, taken: Iterable[Record] = ()
) -> Sample:
    """The same number from every pile: `wanted`, or the most that each can give."""
    piles = _piles(pool, order)
    used = {record.key for record in taken}

    def deal(count: int) -> Sample:
        seen, hand = {None, *used}, list[Record]()
        for name, pile in piles:
            before = len(hand)
            for record in islice((r for r in pile if r.key not in seen), count):
                seen.add(record.key)
                hand.append(record)
            if len(hand) - before < count:
                return Sample([], 0, name)
        return Sample(hand, count, piles[0][0])

    most = min(len(piles[0][1]), wanted or len(order))
    if (full := deal(most)).per_class == most:
        return full
    count = bisect_left(range(most), True, key=lambda count: deal(count).per_class != count) - 1
    return Sample(deal(count).records, count, deal(count + 1).scarcest)


def _piles(pool: Pool, order: Sequence[Record]) -> list[tuple[str, list[Record]]]:
    """Each class's positives and, if multi-label, its negatives. The smallest pile comes first."""
    positives = defaultdict(list)
    for record in order:
        for name in record.labels:
            positives[name].append(record)
    piles = [(name, positives[name]) for name in pool.classes]
    if pool.multi_label:
        negatives = [(name, [r for r in order if name not in r.labels]) for name in pool.classes]
        piles += [(name, pile) for name, pile in negatives if pile]
    return sorted(piles, key=lambda pile: len(pile[1]))


def _shuffled(sample: Sample, seed: int) -> Sample:
    """Sorted by class, a batch of queries would give its answers away."""
    records = sorted(sample.records, key=lambda record: fingerprint("row", seed, record.key))
    return Sample(records, sample.per_class, sample.scarcest)
