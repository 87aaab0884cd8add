"""The cascade of release 3e9d757, for the jobs that were begun with it.

It sends one round, and the second model's answers replace the first's.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import bdtr

from manyshot.core.items import Item
from manyshot.core.progress import Progress, no_progress
from manyshot.core.summary import CheckOutcome, Escalation
from manyshot.core.task import Example, Prediction, Task
from manyshot.labelers.calibrated import ConfidenceCurve
from manyshot.labelers.held_out import is_right
from manyshot.labelers.interface import Plan
from manyshot.labelers.running import collect
from manyshot.labelers.team.combining import FEWEST_HELD_OUT, HeldOutImage
from manyshot.labelers.team.labeler import Cascade, CascadePlan

_BY_CHANCE = 0.1


class Version1Cascade(Cascade):
    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        return _ReplacingPlan(self, task, examples, items)

    def recipes(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> set[str]:
        """Those of the prompts that the second model would get. Nothing is sent."""
        plans = _ReplacingPlan(self, task, examples, items).possible_plans(no_progress)
        return {plan.recipe for plan in plans if plan.recipe}


class _ReplacingPlan(CascadePlan):
    _checked: tuple[float, ConfidenceCurve] | None = None

    def _planned(self, progress: Progress, is_checked: bool = False) -> list[int]:
        share = self._check(progress)[0] if is_checked else self._cascade.share
        return self._least_sure(self._count_of(share), np.zeros(len(self._items), bool))

    def _check(self, progress: Progress) -> tuple[float, ConfidenceCurve]:
        """The share of the images to escalate, and the curve for the answers' confidence."""
        if self._checked:
            return self._checked
        answers = self._ask_the_checks(progress)
        checks, share, outcome = self._checks, self._cascade.share, CheckOutcome.UNCHECKED
        if gains := list(map(_gain, checks, answers)):
            share = min(share, share_worth_sending(checks, gains))
            outcome = CheckOutcome.BETTER if share else CheckOutcome.NOT_BETTER
        self._escalation = Escalation(
            self._cascade.second.name, (outcome,), gains.count(1), gains.count(-1)
        )
        # Checks that are easier than the images to be sent would flatter the confidence.
        alike = [check.example for check in checks if check.share <= share]
        self._checked = share, ConfidenceCurve(self._task, alike, answers[: len(alike)])
        return self._checked

    def _escalate(self, progress: Progress) -> None:
        (_, curve), name = self._check(progress), self._cascade.second.name
        unsure = self._as_unsure(positions := self._planned(progress, is_checked=True))
        stream = self._prepare(progress).ask(unsure, progress)
        answers, stopper = collect(stream, len(positions), progress, "Escalating")
        for position, (_, first), answer in zip(positions, unsure, answers, strict=True):
            if is_answered := answer.status.answered:
                new = curve.apply(answer, len(first.scores or ()))
                self._local[position] = replace(new, source=name)
            self._escalation += Escalation(
                name,
                (),
                escalated=is_answered,
                escalated_changed=is_answered and {*answer.labels} != {*first.labels},
                escalated_failed=answer.status.failed,
            )
        if stopper:
            raise stopper


def share_worth_sending(checks: Sequence[HeldOutImage], gains: Sequence[int]) -> float:
    """Of all the checks, their less sure half and their quarter, where the gain is largest.

    Only a gain beyond chance counts, by an exact sign test; with none, the share is 0.
    """
    depths = [len(checks) // part for part in (1, 2, 4)]
    shown = [
        (sum(gains[:depth]), checks[depth - 1].share)
        for depth in depths
        if depth >= FEWEST_HELD_OUT and _is_beyond_chance(gains[:depth])
    ]
    return max(shown, default=(0, 0.0))[1]


def _is_beyond_chance(gains: Sequence[int]) -> bool:
    fixed, broken = gains.count(1), gains.count(-1)
    return bool(bdtr(broken, fixed + broken, 0.5) <= _BY_CHANCE)


def _gain(check: HeldOutImage, second: Prediction) -> int:
    """1 if escalating fixes the label, and -1 if it breaks it."""
    final = second if second.status.answered else check.first
    return is_right(final, check.example) - is_right(check.first, check.example)
