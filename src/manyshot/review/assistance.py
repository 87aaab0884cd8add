"""Which images the reviewer should see: a varied first set, and examples that may be wrong."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.progress import Progress, no_progress
from manyshot.core.task import Example, Labels, Task
from manyshot.encoders.images import features_of
from manyshot.images.decoding import pattern_of
from manyshot.inputs.sampling import assign_folds
from manyshot.labelers.example_bursts import find_bursts, in_bursts
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.local.views import Array, unit
from manyshot.labelers.running import label_all
from manyshot.labels.table import LabelTable

# Encoding is what takes time, so a first set is chosen from a random part of a large collection.
_CANDIDATES = 600
_FOLDS = 5
_SURE_ENOUGH_TO_DOUBT = 0.5
# Copies are close both to the encoder and pixel by pixel; look-alikes, in one way at most.
_FEATURE_DISTANCE = 0.15
_PATTERN_DISTANCE = 0.15


def first_set(
    labeler: LocalLabeler, table: LabelTable, size: int, seed: int, progress: Progress
) -> list[int]:
    """The most typical row of each of `size` clusters, with like next to like."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from sklearn.cluster import KMeans

    count = len(table.rows)
    numbers = sorted(random.Random(seed).sample(range(count), min(count, _CANDIDATES)))
    items = [table.item(table.rows[number]) for number in numbers]
    readable, features = _features(labeler, items, progress)
    features, distinct = np.unique(features, axis=0, return_index=True)
    chosen = np.arange(len(features))
    if len(chosen) > size:
        distances = KMeans(size, random_state=seed).fit_transform(features)
        chosen = np.unique(distances.argmin(axis=0))
    if len(chosen) > 1:
        chosen = chosen[leaves_list(linkage(features[chosen], "ward"))]
    return [numbers[readable[distinct[index]]] for index in chosen]


def conflicts(
    labeler: LocalLabeler, examples: Sequence[Example], progress: Progress
) -> list[tuple[Example, Example]]:
    """Pairs of copies, or near copies, that have different labels."""
    from sklearn.neighbors import radius_neighbors_graph

    readable, features = _features(labeler, [example.item for example in examples], progress)
    close = radius_neighbors_graph(features, _FEATURE_DISTANCE, metric="cosine").nonzero()
    pairs = [
        (examples[readable[a]], examples[readable[b]]) for a, b in zip(*close, strict=True) if a < b
    ]
    pattern = cache(pattern_of)
    return [
        (one, other)
        for one, other in pairs
        if one.labels != other.labels
        and np.linalg.norm(pattern(one.item) - pattern(other.item)) <= _PATTERN_DISTANCE
    ]


def suspects(
    labeler: LocalLabeler, task: Task, examples: Sequence[Example], seed: int, progress: Progress
) -> list[tuple[Example, Labels]]:
    """Examples that the others would label differently, with that label, the surest first."""
    if not any(example.item.group for example in examples):
        examples = in_bursts(examples, find_bursts(task, examples, labeler, progress))
    folds, doubts = assign_folds(examples, _FOLDS, seed), []
    for fold in set(folds):
        progress("Cross-validating", fold, _FOLDS)
        held = [e for e, chosen in zip(examples, folds, strict=True) if chosen == fold]
        rest = [e for e, chosen in zip(examples, folds, strict=True) if chosen != fold]
        shown = {name for example in rest for name in example.labels}
        if len(shown) < 2:
            continue
        known = replace(
            task, classes=tuple(n for n in task.classes if n in shown), allow_unknown=False
        )
        answers = label_all(labeler, known, rest, [e.item for e in held], no_progress)
        doubts += [
            (answer.confidence or 0, example, answer.labels)
            for example, answer in zip(held, answers, strict=True)
            if answer.labels != example.labels and shown >= {*example.labels}
        ]
    doubts.sort(key=lambda doubt: -doubt[0])
    return [(example, labels) for sure, example, labels in doubts if sure >= _SURE_ENOUGH_TO_DOUBT]


def _features(
    labeler: LocalLabeler, items: Sequence[Item], progress: Progress
) -> tuple[list[int], Array]:
    """Which items can be read, and their centred features."""
    features, readable = features_of(labeler.encoders, items, progress, "Looking at the images")
    if not len(readable):
        raise InputError("None of the images can be read.")
    return readable.tolist(), unit(features - features.mean(axis=0, dtype=float))
