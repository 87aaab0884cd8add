"""Accuracy and F1 as the ManyICL paper defines them, and their intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import bdtr, betaincinv, ndtri

from manyshot.core.task import Labels
from manyshot.stats.arrays import Counts, Floats, Indices, Mask

REPLICATES = 1000
TAIL = 0.025


@dataclass(frozen=True)
class Outcomes:
    """Truth against predictions. The tables are boolean, of shape (items, classes)."""

    classes: tuple[str, ...]
    multi_label: bool
    actual: Mask
    predicted: Mask
    right: Mask
    """Shape (items,): whether the whole row is right."""
    groups: Indices
    """Shape (items,), counted from 0: rows with the same number may be right or wrong together."""

    @property
    def metric(self) -> str:
        return "macro_f1" if self.multi_label else "accuracy"

    def value(self, rows: Indices | slice = slice(None)) -> float:
        if self.multi_label:
            return macro_f1(self.actual[rows], self.predicted[rows])
        return float(self.right[rows].mean())

    def replicates(self, seed: int = 0) -> Floats:
        """The metric on resamples of whole groups, which one seed and one truth always repeat."""
        return np.array([self.value(rows) for rows in _resamples(self.groups, seed)])

    def interval(self, tail: float = TAIL) -> tuple[float, float]:
        """Exact for accuracy, and a bootstrap for macro-F1."""
        size = effective_size(self.right, self.groups)
        if not self.multi_label:
            return share_interval(self.value(), size, tail)
        low, high = np.quantile(self.replicates(), [tail, 1 - tail])
        # A bootstrap calls a clean sheet certain, so allow for rows too rare to have shown.
        unseen = 1 - tail ** (1 / size)
        value = self.value()
        return min(float(low), value * (1 - unseen)), max(float(high), value + (1 - value) * unseen)

    def accuracy_at(self, mix: Floats) -> tuple[float, float, float]:
        """Were the classes as common as in `mix`, with its interval. Untested ones are left out."""
        weights = self.actual @ (mix / self.actual.sum(axis=0).clip(1))
        return weighted_share(self.right, weights / weights.sum(), self.groups)

    def lead_over(self, other: "Outcomes", tail: float = TAIL) -> tuple[float, float]:
        """An interval for the difference, paired on the same items."""
        gains = self.right.astype(float) - other.right
        if not self.multi_label:
            return gain_interval(gains, self.groups, tail)
        low, high = np.quantile(self.replicates() - other.replicates(), [tail, 1 - tail])
        lead = self.value() - other.value()
        unseen = 1 - tail ** (1 / effective_size(gains, self.groups))
        return min(float(low), lead - unseen), max(float(high), lead + unseen)


def compare(
    truth: Sequence[Labels],
    predicted: Sequence[Labels | None],
    classes: Sequence[str],
    multi_label: bool,
    groups: Sequence[str | None] = (),
) -> Outcomes:
    """None is an unanswered item: it is wrong, and misses every label that it has."""
    column = {name: position for position, name in enumerate(classes)}

    def table(rows: Sequence[Labels | None]) -> Mask:
        marks = np.zeros((len(rows), len(classes)), dtype=bool)
        for row, labels in enumerate(rows):
            marks[row, [column[name] for name in labels or () if name in column]] = True
        return marks

    right = [p is not None and set(p) == set(t) for t, p in zip(truth, predicted, strict=True)]
    numbers: dict[str | int, int] = {}
    names = groups or [None] * len(truth)
    members = [numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(names)]
    tables = table(truth), table(predicted), np.array(right)
    return Outcomes(tuple(classes), multi_label, *tables, np.array(members, np.intp))


def macro_f1(actual: Mask, predicted: Mask) -> float:
    """The mean F1 of the classes that are present or predicted; for others it is undefined."""
    hits = (actual & predicted).sum(axis=0)
    marks = actual.sum(axis=0) + predicted.sum(axis=0)
    return float((2 * hits[marks > 0] / marks[marks > 0]).mean()) if marks.any() else 0.0


def scores(outcomes: Outcomes, seed: int = 0) -> dict[str, Any]:
    actual = outcomes.actual
    support, hits = actual.sum(axis=0), (actual & outcomes.predicted).sum(axis=0)
    if outcomes.multi_label:
        baseline = macro_f1(actual, np.broadcast_to(support > len(actual) / 2, actual.shape))
    else:
        baseline = float(support.max() / len(actual))
    said, (low, high) = outcomes.predicted.sum(axis=0), outcomes.interval()

    def by_class(parts: Counts, wholes: Counts) -> dict[str, float]:
        rows = zip(outcomes.classes, parts, wholes, strict=True)
        return {name: float(part / whole) for name, part, whole in rows if whole}

    return {
        **({} if outcomes.multi_label else _balanced(outcomes)),
        outcomes.metric: outcomes.value(),
        "std": float(outcomes.replicates(seed).std(ddof=1)),
        "low": low,
        "high": high,
        "groups": int(outcomes.groups.max()) + 1,
        **({"exact_match": float(outcomes.right.mean())} if outcomes.multi_label else {}),
        "majority_baseline": baseline,
        "recall": by_class(hits, support),
        "precision": by_class(hits, said),
        "f1": by_class(2 * hits, support + said),
        "support": dict(zip(outcomes.classes, support.tolist(), strict=True)),
    }


def grade_scores(outcomes: Outcomes, grades: int) -> dict[str, Any]:
    """Where the first so many classes are ordered. No answer is as far off as any could be."""
    actual, said = (marks[:, :grades] for marks in (outcomes.actual, outcomes.predicted))
    if not (graded := actual.any(axis=1)).any():
        return {}
    true, said = actual[graded].argmax(axis=1), said[graded]
    furthest = np.where(2 * true < grades, grades - 1, 0)
    given = np.where(is_given := said.any(axis=1), said.argmax(axis=1), furthest)
    by_chance = true.var() + given.var() + (true.mean() - given.mean()) ** 2
    return {
        "grades": list(outcomes.classes[:grades]),
        "within_one_grade": float((is_given & (abs(true - given) <= 1)).mean()),
        "weighted_kappa": float(1 - np.square(true - given).mean() / by_chance)
        if by_chance
        else None,
    }


def _balanced(outcomes: Outcomes) -> dict[str, float]:
    value, low, high = outcomes.accuracy_at(np.ones(len(outcomes.classes)))
    return {"balanced_accuracy": value, "balanced_low": low, "balanced_high": high}


def detection(
    is_stranger: Mask, is_unknown: Mask, oddness: Floats, groups: Indices
) -> dict[str, Any]:
    """How well images of no class were told from the rest. An `oddness` may be NaN."""
    found: dict[str, Any] = {}
    for key, rows in (("unknown_caught", is_stranger), ("unknown_false_alarms", ~is_stranger)):
        if len(said := is_unknown[rows]):
            low, high = share_interval(said.mean(), effective_size(said, groups[rows]))
            counts = {"unknown": int(said.sum()), "images": len(said)}
            found[key] = counts | {"share": float(said.mean()), "low": low, "high": high}
    odd, usual = (rows & ~np.isnan(oddness) for rows in (is_stranger, ~is_stranger))
    if odd.any() and usual.any():
        auc = area_under_roc(oddness[odd], oddness[usual])
        low, high = area_interval(auc, min(len(np.unique(groups[rows])) for rows in (odd, usual)))
        found |= {"auc": auc, "auc_low": low, "auc_high": high}
    return found


def area_under_roc(positives: Floats, negatives: Floats) -> float:
    """The chance that a positive scores above a negative, where a tie counts half."""
    ordered = np.sort(negatives)
    below, up_to = ordered.searchsorted(positives), ordered.searchsorted(positives, "right")
    return float((below + up_to).mean() / (2 * len(ordered)))


def area_interval(area: float, size: int) -> tuple[float, float]:
    """The true areas that could give this one (Newcombe, 2006), so a perfect one has room too.

    `size` is that of the smaller side. Counting more on the other would make it too narrow where
    the few vary most, as defects do.
    """
    true = np.append(np.linspace(0, 1, 10_001), area)
    shared = (size - 1) * ((1 - true) / (2 - true) + true / (1 + true))
    variance = true * (1 - true) * (1 + shared) / size**2
    possible = true[np.square(area - true) <= ndtri(TAIL) ** 2 * variance]
    return float(possible.min()), float(possible.max())


def paired_scores(first: Outcomes, other: Outcomes) -> dict[str, Any]:
    """How much better the first does on the same items."""
    low, high = first.lead_over(other)
    return {
        "score": other.value(),
        "difference": first.value() - other.value(),
        "low": low,
        "high": high,
        "only_first_right": int((first.right & ~other.right).sum()),
        "only_other_right": int((other.right & ~first.right).sum()),
        "verdict": "better" if low > 0 else "worse" if high < 0 else "cannot tell",
    }


def effective_size(values: Floats | Mask, groups: Indices) -> float:
    """How many independent rows would give as sure a mean: from one a group, to all of them."""
    members = np.unique(groups, return_inverse=True)[1]
    sizes, residuals = np.bincount(members), values - np.mean(values)
    if len(sizes) == len(values):
        return len(values)
    fewest = len(values) ** 2 / (sizes @ sizes)
    together = np.square(np.bincount(members, residuals)).sum()
    # A clean sheet does not show how mistakes would cluster, so it gets the worst case.
    size = len(values) * (residuals @ residuals) / together if together > 1e-9 else fewest
    return float(np.clip(size, fewest, len(values)))


def share_interval(share: float, size: float, tail: float = TAIL) -> tuple[float, float]:
    """Clopper and Pearson's, which is exact for a whole `size`."""
    yes, no = share * size, (1 - share) * size
    low = betaincinv(yes, no + 1, tail) if yes > 0 else 0
    high = betaincinv(yes + 1, no, 1 - tail) if no > 0 else 1
    return float(low), float(high)


def weighted_share(yes: Mask, weights: Floats, groups: Indices) -> tuple[float, float, float]:
    """The share of the weights, which add up to 1, on rows that are `yes`; then its interval.

    Each limit supposes one more group, as heavy as any, that went wholly against it (after Fay and
    Feuer, 1997). So a few heavy rows widen it even if they all agree. With equal weights and no
    groups, it is Clopper and Pearson's.
    """
    sizes = np.bincount(groups, weights)
    heaviest = sizes.max()

    def lower_limit(rows: Mask) -> float:
        if not (parts := np.bincount(groups, weights * rows)).any():
            return 0.0
        mean = parts.sum() / (1 + heaviest)
        squares = np.square(parts - mean * sizes).sum() + (mean * heaviest) ** 2
        size = mean * (1 - mean) * (1 + heaviest) ** 2 / squares
        return float(betaincinv(mean * size, (1 - mean) * size, TAIL))

    return float(np.average(yes, weights=weights)), lower_limit(yes), 1 - lower_limit(~yes)


def gain_interval(gains: Floats, groups: Indices, tail: float = TAIL) -> tuple[float, float]:
    """For the mean of paired gains of 1, 0 and -1 (Bonett and Price, 2012)."""
    size = effective_size(gains, groups)
    won, lost = ((np.mean(gains == side) * size + 1) / (size + 2) for side in (1, -1))
    reach = -ndtri(tail) * np.sqrt((won + lost - (won - lost) ** 2) / (size + 2))
    return max(float(won - lost - reach), -1), min(float(won - lost + reach), 1)


def chance_of_gains(gains: Floats, groups: Indices) -> float:
    """A sign test, in which each group counts once: the chance of so many wins by luck."""
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
    won, lost = int((totals > 0).sum()), int((totals < 0).sum())
    return float(bdtr(lost, won + lost, 0.5))


def _resamples(groups: Indices, seed: int) -> Iterator[Indices]:
    random, sizes = np.random.default_rng(seed), np.bincount(groups)
    for _ in range(REPLICATES):
        drawn = random.integers(len(sizes), size=len(sizes))
        if len(sizes) < len(groups):
            times = np.bincount(drawn, minlength=len(sizes))[groups]
            drawn = np.repeat(np.arange(len(groups)), times)
        yield drawn
