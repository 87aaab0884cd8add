"""Counting classes with no checks of the collection, by what is known of the model's mistakes."""

from collections import Counter

import numpy as np

from manyshot.core.task import Labels
from manyshot.stats.arrays import Floats
from manyshot.stats.counts import Count, rates_of, reach_of_correction
from manyshot.stats.estimated_mix import Basis
from manyshot.stats.mix import IMAGINED, factors_for, imagined_images, likeliest_mix, reweighted
from manyshot.trust.record import CollectionRecord

Answers = Counter[tuple[Labels, float]]
"""How many rows have each set of labels and each `rounded` confidence."""


def rounded(confidence: float) -> float:
    """To two digits of what it lacks from 0 or 1, so that few distinct values remain."""
    nearer = max(float(f"{min(confidence, 1 - confidence):.2g}"), 1e-5)
    return nearer if confidence < 0.5 else 1 - nearer


class Correction:
    """It assumes that, within each class, the images are like the checks."""

    def __init__(self, record: CollectionRecord) -> None:
        self._record, self._confusions = record, record.confusion_tables()
        self._mix, self._runners_up = np.array(record.mix), record.runner_up_shares()
        self._columns = {name: column for column, name in enumerate(record.classes)}

    def counts(self, answers: Answers) -> dict[str, Count]:
        if not (total := answers.total()):
            return dict.fromkeys(self._columns, Count(0, 0, 0))
        estimates, reaches = (self._each if self._record.multi_label else self._one)(answers)
        lows, highs = (estimates - reaches).clip(0), (estimates + reaches).clip(max=total)
        counts = map(Count, estimates.tolist(), lows.tolist(), highs.tolist())
        return dict(zip(self._columns, counts, strict=True))

    def _one(self, answers: Answers) -> tuple[Floats, Floats]:
        """The sum of the rows' probabilities, under these rows' own mix."""
        said = np.array([self._columns[labels[0]] for labels, _ in answers])
        sure, rows = np.array([c for _, c in answers]), np.array([*answers.values()], float)
        scores = (1 - sure)[:, None] * self._runners_up[said]
        scores[np.arange(len(said)), said] = sure
        # A part leans on the whole only while it is small. A mix that was given is no measurement.
        is_given = self._record.basis is Basis.GIVEN
        if is_given or rows.sum() != self._record.labelled:
            scores = reweighted(scores, 1 / self._mix)
            checks, right = self._confusions[0].sum(), self._confusions[0].trace()
            each = imagined_images(rows.sum(), 1 - right / checks, checks / self._record.group_size)
            known = each if is_given else each * len(self._mix) * self._mix
            mix = likeliest_mix(scores, rows, known)
            scores = reweighted(
                scores, factors_for(mix, scores, known * (1 - IMAGINED / each), rows)
            )
        estimates = rows @ scores
        return estimates, self._reach(estimates, self._confusions[0])

    def _each(self, answers: Answers) -> tuple[Floats, Floats]:
        """Each class by itself, from its rates of hits and false alarms."""
        total, said = answers.total(), Counter[str]()
        for (labels, _), rows in answers.items():
            said.update(dict.fromkeys(labels, rows))
        found = []
        for name, confusions in zip(self._columns, self._confusions, strict=True):
            rows_by_answer = np.array([total - said[name], said[name]], float)
            counts = total * likeliest_mix(rates_of(confusions).T, rows_by_answer, 1e-6)
            found.append((counts[1], self._reach(counts, confusions)[1]))
        estimates, reaches = np.array(found).T
        return estimates, reaches

    def _reach(self, counts: Floats, confusions: Floats) -> Floats:
        return reach_of_correction(counts, confusions, self._record.group_size)
