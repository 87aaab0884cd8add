"""Batching images whose likeliest classes overlap, so that a prompt needs few classes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass
class Batch:
    """The images of one request, and the classes that its prompt lists."""

    classes: set[str]
    keys: list[str]


def batch_alike(shortlists: Mapping[str, set[str]], most_classes: int, size: int) -> list[Batch]:
    """Greedy: the first image left starts a batch, and those that add fewest classes join it.

    `shortlists` has each image's classes by its key, the most urgent first.
    """
    left, rank = dict(shortlists), {key: number for number, key in enumerate(shortlists)}
    listing = defaultdict(set)
    for key, names in shortlists.items():
        for name in names:
            listing[name].add(key)
    batches = []
    while left:
        batch = Batch(set(), [])
        near: dict[str, int] = {}  # How many classes each image would add.
        while left and len(batch.keys) < size:
            key = min(near, key=lambda k: (near[k], rank[k])) if near else next(iter(left))
            added = left[key] - batch.classes
            if batch.keys and len(batch.classes) + len(added) > most_classes:
                break
            batch.keys.append(key)
            batch.classes |= added
            near.pop(key, None)
            for name in left.pop(key):
                listing[name].remove(key)
            for other in (other for name in added for other in listing[name]):
                near[other] = near.get(other, len(left[other])) - 1
        batches.append(batch)
    return batches
