"""Drawing balanced example and test sets, as in section 3.2 of the ManyICL paper."""

import logging
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from manyshot.core.errors import InputError
from manyshot.core.items import fingerprint
from manyshot.papers.datasets.pool import Pool, Record

logger = logging.getLogger(__name__)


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
