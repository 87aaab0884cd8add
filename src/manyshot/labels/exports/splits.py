"""`--split`: which of the training, validation and test sets each row goes to."""

import logging
import math
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csr_array

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item
from manyshot.core.parts import Part
from manyshot.core.progress import Progress
from manyshot.core.scratch import Spool
from manyshot.core.streams import READERS, map_ahead
from manyshot.core.wording import abridged, counted
from manyshot.images.decoding import PATTERN_LENGTH, pattern_of
from manyshot.labels.exports.exported_rows import SPLITS, ExportedRows, Facts
from manyshot.stats.splitting import deal, join_near_copies

logger = logging.getLogger(__name__)


def shares_in(split: str | Sequence[float]) -> dict[str, float]:
    """By name, of the sets that get any."""
    with suppress(TypeError, ValueError):
        shares = [float(one) for one in (split.split(",") if isinstance(split, str) else split)]
        adds_up = any(math.isclose(sum(shares), whole, rel_tol=0.011) for whole in (1, 100))
        if adds_up and min(shares) >= 0:
            return {name: s / sum(shares) for name, s in zip(SPLITS, shares, strict=True) if s}
    raise InputError(
        "--split takes three shares that add up to 1, for training, validation and test, "
        f"such as 0.8,0.1,0.1 or 0.8,0,0.2, not {split}."
    )


def divide(rows: ExportedRows, shares: dict[str, float], seed: int, progress: Progress) -> Facts:
    """Sets `rows.splits`. All the rows of a file go to one set."""
    rows.table.require_images(present=False)
    files, lumps = dict[Any, int](), DisjointSet()
    strata, owners, kinds = dict[object, int](), array("q"), array("q")

    def one_item_a_file() -> Iterator[Item]:
        firsts = dict[object, int]()
        for row in rows.every_row:
            item, key = rows.table.item(row), rows.table.id_of(row).whole
            lumps.add(file := files.setdefault(key, new := len(files)))
            content = row.content_hash or (file == new and rows.table.hash_now(row))
            for tie in (("group", item.group), ("content", content)):
                if tie[1]:
                    lumps.merge(file, firsts.setdefault(tie, file))
            # Negatives are spread as a class is, and so are rows that have no answer.
            is_answered = row.written.is_ok and not rows.withholds(row)
            for stratum in (is_answered and rows.labels_of(row)) or [is_answered]:
                owners.append(file)
                kinds.append(strata.setdefault(stratum, len(strata)))
            if file == new:
                yield replace(item, columns={}, part=Part(time=item.part.time))

    items, ones = Spool(one_item_a_file()), np.ones(len(owners))
    patterns = np.zeros((len(items), PATTERN_LENGTH), np.float16)
    for file, pattern in enumerate(map_ahead(_pattern, items, READERS) if len(shares) > 1 else ()):
        patterns[file] = pattern
        progress("Looking for near-copies", file + 1, len(items))
    of_files = csr_array((ones, (owners, kinds)))
    apart = join_near_copies(lumps, patterns, of_files, min(shares.values()) / 2)
    if lumps.n_subsets < len(shares):
        raise InputError(
            f"These rows cannot fill {len(shares)} sets. A file's rows, a group and near-copies "
            f"each stay together, which leaves only {counted(lumps.n_subsets, 'part')}. "
            "To put all into one set, give --split 1,0,0."
        )
    lump_of = np.unique([lumps[file] for file in range(len(files))], return_inverse=True)[1]
    of_lumps = csr_array((ones, (lump_of[owners], kinds)))
    names, chosen = list(shares), deal(of_lumps, np.array([*shares.values()]), seed)[lump_of]
    rows.splits, rows.split_of_file = names, {key: names[chosen[at]] for key, at in files.items()}
    if parted := {file for pair in apart if chosen[pair[0]] != chosen[pair[1]] for file in pair}:
        logger.warning(
            "Too many images look alike to keep them all together, so %s have a near-copy in "
            "another set. For a fair test, label with --group-by, such as by camera or site.",
            counted(len(parted), "file"),
        )
    return _described(rows)


def _pattern(item: Item) -> Any:
    with suppress(UnreadableImage):
        return pattern_of(item)
    return 0


def _described(rows: ExportedRows) -> Facts:
    labelled, by_model = Counter[str](), Counter[str]()
    classes = {split: set[str]() for split in rows.splits}
    for row in (row for row in rows if row.written.is_ok):
        labelled[split := rows.split_of(row)] += 1
        by_model[split] += not row.edited
        classes[split].update(rows.labels_of(row))
    for split, found in classes.items():
        if lacking := abridged(name for name in rows.classes if name not in found):
            logger.warning("The %s set has no %s, for lack of independent images.", split, lacking)
    return {
        "splits": {split: labelled[split] for split in rows.splits},
        "model_labelled": {
            split: by_model[split] / (labelled[split] or 1) for split in rows.splits
        },
    }
