"""Finding the examples' bursts before a job splits them, where the user gave no groups."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import fingerprint
from manyshot.core.progress import Progress
from manyshot.core.streams import READERS, map_ahead
from manyshot.core.task import Example, Task, contents_of
from manyshot.images.decoding import Decoder, pattern_of
from manyshot.inputs.grouping import with_group
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.local.fitting import with_bursts
from manyshot.labelers.local.local_labeler import as_arrays, in_order
from manyshot.stats.arrays import Floats, Indices
from manyshot.stats.near_copies import with_near_copies
from manyshot.store import Store
from manyshot.store.job_records import Job

logger = logging.getLogger(__name__)

Bursts = list[list[str]]
"""The keys of each burst's images."""


def find_bursts(
    task: Task,
    examples: Sequence[Example],
    labeler: LocalLabeler | None,
    progress: Progress,
    *,
    by_looks_alone: bool = False,
) -> Bursts:
    """By the small encoder's features. Without one, by the pixels, and nothing is downloaded.

    `by_looks_alone` leaves apart what only a split would keep together, such as a file's boxes.
    """
    if labeler:
        items = [example.item for example in examples]
        views = labeler.small_views
        with closing(labeler.encode(items, views, progress)) as encoded:
            found = dict(zip(examples, encoded, strict=True))
        readable = [one for one in examples if not isinstance(found[one], UnreadableImage)]
        arrays = as_arrays(task, readable, views, map(found.__getitem__, readable), progress)
        if by_looks_alone:
            arrays = replace(arrays, groups=np.arange(len(arrays.groups)))
        kept, groups = arrays.sources, with_bursts(arrays)
    else:
        kept, groups = _by_patterns(task, in_order(examples))
    members: dict[int, set[str]] = {}
    for example, group in zip(kept, groups.tolist(), strict=True):
        members.setdefault(group, set()).add(example.item.key)
    return sorted(sorted(keys) for keys in members.values() if len(keys) > 1)


def recorded_bursts(
    store: Store, examples: Sequence[Example], find: Callable[[], Bursts]
) -> Bursts:
    """For a job that pays: its splits, and so its prompts, must be the same on every run."""
    job = Job(store, fingerprint(contents_of(examples)))
    if (bursts := job.read().bursts) is None:
        job.update(bursts=(bursts := find()))
    return bursts


def in_bursts(examples: Sequence[Example], bursts: Bursts) -> list[Example]:
    """The examples, with each burst as a group."""
    names = {key: f"burst {keys[0][:12]}" for keys in bursts for key in keys}
    if names:
        logger.info(
            "%d examples are near-copies of others, so each of their %d bursts is tested whole. "
            "If you know the true groups, give them with --group-by.",
            *(len(names), len(bursts)),
        )
    return [
        replace(one, item=with_group(one.item, name)) if (name := names.get(one.item.key)) else one
        for one in examples
    ]


def _by_patterns(task: Task, examples: Sequence[Example]) -> tuple[list[Example], Indices]:
    decoder = Decoder()

    def pattern(example: Example) -> Floats | None:
        with suppress(UnreadableImage):
            return pattern_of(example.item, decoder)
        return None

    pairs = zip(examples, map_ahead(pattern, examples, READERS), strict=True)
    # A plain image has no pattern, and would be the copy of every other.
    found = {example: row for example, row in pairs if row is not None and row.any()}
    if not found:
        return [], np.arange(0)
    labels = np.array([[name in example.labels for name in task.classes] for example in found])
    rows, alone = np.array([*found.values()]), np.arange(len(found))
    return list(found), with_near_copies(rows, labels, alone)
