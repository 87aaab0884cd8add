"""Counting each group of frames once: the classes that it shows, and the most things in a frame."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from manyshot.core.scratch import Scratch
from manyshot.core.task import Labels
from manyshot.stats.arrays import Counts, Floats, Mask
from manyshot.trust.collection_record import CollectionRecord
from manyshot.trust.correction import LOOKS, reach

NOTHING = "(nothing)"
"""The line for groups that have no box, or none of several labels."""

_EVIDENCE = 0.8
"""What a class's confidences must add up to. It takes twice that beside a stronger class."""
_SHARE_OF_THE_STRONGEST = 1 / 3


class Sighting(NamedTuple):
    """What one row says of its frame."""

    value: str
    """Of the column that the groups are counted by."""
    names: Labels
    sure: float | None
    is_calibrated: bool = False
    is_known: bool = False
    time: str = ""
    """A group that spans several periods belongs to the one in which it began."""


class Lines:
    """The classes that are counted, and what a run's record says of its mistakes among them."""

    def __init__(
        self,
        names: Sequence[str],
        are_background: Mask,
        record: CollectionRecord | None,
        line_of: Callable[[str], str] = str,
    ) -> None:
        """`line_of` gives the name under which a class is counted."""
        self.line_of = line_of
        self.numbers = {name: number for number, name in enumerate(names)}
        self.are_background = are_background
        """Such a class, as `empty`, counts only for a group that shows no other."""
        self.runners_up: Floats | None = None
        """(label, class): each class's share of a label's mistakes."""
        self.held_out = 1.0
        if record:
            known = [self.numbers[line_of(name)] for name in record.classes]
            self.runners_up = np.zeros((len(names),) * 2)
            self.runners_up[:, known] = 1 / len({*known})
            if not record.multi_label:
                members = np.eye(len(names))[known]
                merged = members.T @ record.runner_up_shares() @ members
                self.runners_up[known] = merged[known] / members.sum(axis=0)[known, None]
            held_out = record.confusion_tables()[0].sum() / record.group_size
            self.held_out = max(
                held_out, sum(record.finding.found.values()) if record.finding else 1
            )


class Events:
    """Takes rows in any order, and keeps them on disk."""

    def __init__(self) -> None:
        self._scratch = Scratch("CREATE TABLE rows (event BLOB, frame BLOB, sighting BLOB)")

    def add(self, event: object, frame: object, sighting: Sighting) -> None:
        row = ascii(event), ascii(frame), pickle.dumps(sighting)
        self._scratch.write("INSERT INTO rows VALUES (?, ?, ?)", [row])

    def __len__(self) -> int:
        return self._scratch.count("(SELECT DISTINCT event FROM rows)")

    def counts(self, lines: Lines, parts: Mapping[str, int]) -> tuple[Counts, Counts, Floats]:
        """The groups of each line, their things, and all the groups: in the whole, then by part.

        The first two are (1 + parts, lines, 4): an estimate, a low, a high, and what any frame's
        labels would make it. No estimate is corrected, and no limit supposes that mistakes cancel.
        """
        sums = np.zeros((len(parts), 2, len(_Numbers._fields), len(lines.numbers)))
        sizes = np.zeros(len(parts))
        rows = self._scratch.read("SELECT * FROM rows ORDER BY event, frame")
        for _, own in groupby(rows, itemgetter(0)):
            group = _Group(lines)
            for _, frame in groupby(own, itemgetter(1)):
                group.add(pickle.loads(sighting) for _, _, sighting in frame)
            part = parts[min(group.values)[-1]]
            sums[part] += group.numbers()
            sizes[part] += 1
        sums, sizes = np.concatenate([sums.sum(axis=0)[None], sums]), np.append(sizes.sum(), sizes)
        spread = None if lines.runners_up is None else 1 + sizes[:, None] / max(lines.held_out, 1)
        groups, things = (_Numbers(*side) for side in sums.transpose(1, 2, 0, 3))
        return _with_limits(groups, spread), _with_limits(things, spread), sizes


class _Numbers(NamedTuple):
    shown: Floats
    labelled: Floats
    least: Floats
    """What people have confirmed."""
    most: Floats
    false: Floats
    """How many of those shown are likely to be wrong, by the confidences."""
    missed: Floats


class _Group:
    """The frames of one group. Each array has an entry a line."""

    def __init__(self, lines: Lines) -> None:
        self._lines, self._frames, self.values = lines, 0, set[tuple[bool, str, str]]()
        self._seen_in, self._evidence, self._doubts, self._hidden, self._false_at_peak = np.zeros(
            (5, len(lines.numbers))
        )
        self._peaks = np.zeros((4, len(lines.numbers)))
        """The most in a frame: labelled, confirmed, possible, and hidden under other labels."""

    def add(self, frame: Iterable[Sighting]) -> None:
        numbers, runners_up = self._lines.numbers, self._lines.runners_up
        found = np.zeros((7, len(numbers)))
        labelled, confirmed, possible, hidden, false, surest, trusted = found
        for value, names, sure, is_calibrated, is_known, time in frame:
            self.values.add((not time, time, value))
            own = [numbers[self._lines.line_of(name)] for name in names or (NOTHING,)]
            trust = sure = 1.0 if is_known else 0.5 if sure is None else sure
            if is_known:
                confirmed[own] += 1
            elif is_calibrated and runners_up is not None:
                hidden += (1 - sure) * runners_up[own].mean(axis=0)
            else:  # It may be anything.
                trust, hidden[:] = 0, hidden + 1
            labelled[own] += 1
            possible[own if is_known else ...] += 1
            false[own] += 1 - trust
            surest[own], trusted[own] = surest[own].clip(sure), trusted[own].clip(trust)
        self._frames += 1
        self._seen_in += labelled > 0
        self._evidence += surest
        self._doubts += (labelled > 0) - trusted
        self._hidden += hidden
        self._false_at_peak = np.where(labelled > self._peaks[0], false, self._false_at_peak)
        self._peaks = np.maximum(self._peaks, found[:4])

    def numbers(self) -> tuple[_Numbers, _Numbers]:
        """As a group, and as things. Its frames may all err together, so more make it no surer."""
        (labelled, confirmed, possible, hidden), is_back = self._peaks, self._lines.are_background
        shown, is_seen, is_open = self._shown(), labelled > 0, confirmed == 0
        is_empty, doubt = not shown[~is_back].any(), self._doubts / self._seen_in.clip(1)
        # A lone frame may be the stray of any of them.
        false = (shown * is_open * doubt * np.where(self._seen_in == 1, self._frames, 1)).clip(0, 1)
        chance = np.maximum(hidden if is_empty else self._hidden / self._frames, is_seen - doubt)
        missed = ~shown * chance.clip(max=1)
        things = _Numbers(
            shown * labelled,
            labelled,
            shown * confirmed,
            possible,
            shown * np.maximum(self._false_at_peak, false),
            np.where(shown, hidden, missed * labelled.clip(1)),
        )
        # A group is empty just as far as it shows nothing else.
        others, as_shown = ~is_back, (shown, is_seen, ~is_open, possible > 0, false, missed)
        as_empty = (
            shown,
            is_seen * (not is_seen[others].any()),
            shown * (not possible[others].any()),
            (possible > 0) * is_open[others].all(),
            shown * min(missed.sum(), 1),
            missed if is_empty else np.full(len(shown), false[shown].min()),
        )
        return _Numbers(*np.where(is_back, as_empty, as_shown)), things

    def _shown(self) -> Mask:
        """One sure frame can show the strongest class, but never another beside it."""
        is_back, is_seen = self._lines.are_background, self._seen_in > 0
        evidence, lines = np.where(is_seen & ~is_back, self._evidence, -1), np.arange(len(is_back))
        needed = max(2 * _EVIDENCE, _SHARE_OF_THE_STRONGEST * evidence.max())
        is_enough = evidence >= np.where(lines == evidence.argmax(), _EVIDENCE, needed) - 1e-9
        is_usual, is_confirmed = 2 * self._seen_in > self._frames, self._peaks[1] > 0
        shown = ~is_back & (is_enough | is_usual | is_confirmed)
        if shown.any():
            return np.asarray(shown)
        return np.asarray(lines == np.where(is_seen, self._evidence, -1).argmax())


def _with_limits(sums: _Numbers, spread: Floats | None) -> Counts:
    """`spread` is the variance that one mistake adds, if the confidences are to be believed."""
    limits = np.array([sums.least, sums.most])
    if spread is not None:
        below, above = (n + reach(n, n * spread, LOOKS)[1] for n in (sums.false, sums.missed))
        limits = np.clip([sums.shown - below, sums.shown + above], *limits)
    return np.dstack([sums.shown, *limits, sums.labelled]).round().astype(np.intp)
