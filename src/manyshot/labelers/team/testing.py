"""What the held-out images show of the second model, and when they have shown enough."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from scipy.special import bdtrc, ndtri

from manyshot.core.task import Example, Prediction, Task
from manyshot.inputs.sampling import bound_together
from manyshot.labelers.held_out import is_right
from manyshot.labelers.team.combining import FEWEST_HELD_OUT, Combination, HeldOutImage

WORTH = 0.02
"""The least that an answer must add to the number of right labels: one for every fifty."""
EARLY_LOOKS = (40, 70)
# Haybittle and Peto's rule: early looks are so strict that the last can keep its level.
_BY_CHANCE, _BY_CHANCE_EARLY = 0.02, 0.001
_FEWEST_RARE, _MOST_RARE = 8, 20
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2

Ask = Callable[[Sequence[HeldOutImage]], Sequence[Prediction]]


class Verdict:
    """On the second model's `answers`, which may be about more or fewer than the held-out."""

    def __init__(
        self,
        task: Task,
        held_out: Sequence[HeldOutImage],
        answers: Mapping[Example, Prediction],
        spare: Sequence[Example],
    ) -> None:
        asked, self._answers = [i for i in held_out if i.example in answers], answers
        self.pairs = pairs = [(image, answers[image.example]) for image in asked]
        self.both = both = Combination(task, asked, [answer for _, answer in pairs], spare)
        self.changes = [self._ends_right(i, a) - is_right(i.first, i.example) for i, a in pairs]
        doubts = sorted((1 - (image.first.confidence or 0) for image in held_out), reverse=True)
        self._gains = [both.gain(image.first, answer) for image, answer in pairs]
        # One more doubt is imagined, since sure images show nothing of what it can mend.
        self.gain = sum(self._gains) + max(2 * both.accuracy - 1, 0)
        self.doubt = sum(both.doubt(image.first, answer) for image, answer in pairs) + 1
        mends = self.gain / self.doubt * float(np.mean(doubts[:FEWEST_HELD_OUT] or [0]))
        self.helps = both.by_chance < _BY_CHANCE and mends >= WORTH

    @property
    def is_clear(self) -> bool:
        """Whether it surely helps, or else is surely worse than the first model."""
        if self.helps:
            groups = len(bound_together([image.example for image, _ in self.pairs]))
            margin = -ndtri(_BY_CHANCE_EARLY) * np.std(self._gains) / math.sqrt(groups)
            is_worth = np.mean(self._gains) - margin >= WORTH
            return bool(is_worth and self.both.by_chance < _BY_CHANCE_EARLY)
        leads = [is_right(i.first, i.example) - is_right(a, i.example) for i, a in self.pairs]
        lost, won = leads.count(1), leads.count(-1)
        return bool(bdtrc(lost - 1, lost + won, 0.5) < _BY_CHANCE_EARLY)

    def has_lost(self, rare: Sequence[HeldOutImage], ask: Ask) -> bool:
        """Whether asking another way gets more of these right, by over one in ten or one."""
        missed = [one for one in rare if not self._ends_right(one, self._answers[one.example])]
        most = len(rare) - len(missed) + (slack := max(len(rare) // 10, 1))
        return (  # Each step is paid for only if the last leaves a doubt.
            len(missed) > slack
            and sum(map(self._ends_right, missed, ask(missed))) > slack
            and sum(map(self._ends_right, rare, ask(rare))) > most
        )

    def _ends_right(self, image: HeldOutImage, answer: Prediction) -> bool:
        final = self.both.apply(image.first, answer) if answer.status.answered else image.first
        return is_right(final, image.example)


def spread_evenly(held_out: Sequence[HeldOutImage]) -> list[HeldOutImage]:
    """In an order whose every beginning samples the sure and the unsure alike."""
    return [held_out[n] for n in sorted(range(len(held_out)), key=lambda n: n * _GOLDEN_RATIO % 1)]


def rarest(unseen: Sequence[HeldOutImage], rows: Iterable[Prediction]) -> list[HeldOutImage]:
    """Those whose labels are rarest among the rows, or none if too few could show a loss."""
    known = {image.example.labels for image in unseen}
    counts = Counter(row.labels for row in rows if row.labels in known)
    commonest = max(sorted(known), key=counts.__getitem__, default=None)
    rare = [image for image in unseen if image.example.labels != commonest]
    rare.sort(key=lambda image: (counts[image.example.labels], image.first.confidence or 0))
    return rare[:_MOST_RARE] if len(rare) >= _FEWEST_RARE else []
