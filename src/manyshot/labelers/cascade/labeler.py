"""The cascade's steps: label everything locally, check the second model, and escalate."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from manyshot.errors import BudgetReached, ManyshotError
from manyshot.inputs.sampling import apart_from, most_shots, take_shots
from manyshot.items import Item
from manyshot.labelers.base import (
    Predictions,
    Progress,
    add_up,
    collect,
    collect_all,
    label_all,
    no_progress,
)
from manyshot.labelers.cascade.check import (
    FEWEST_CHECKS,
    HELD_OUT_STAGE,
    Check,
    choose_checks,
    least_sure,
    out_of_fold,
    share_worth_sending,
)
from manyshot.labelers.cascade.second import SHORTLIST, SecondModel, UnsureItem
from manyshot.labelers.checks import ConfidenceCurve, checks_among, read_checks
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.prompted import PromptedLabeler
from manyshot.options import Options
from manyshot.store import Store
from manyshot.task import Example, Prediction, Status, Task

logger = logging.getLogger(__name__)


class Cascade:
    def __init__(self, options: Options, store: Store, job: str, scores: int = 0) -> None:
        assert options.escalate_to
        self.name, self.options = options.model, options
        self.first = LocalLabeler(options.model, store, max(scores, SHORTLIST), options.ray)
        self.second = PromptedLabeler(replace(options, model=options.escalate_to), store, job)

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> "CascadePlan":
        return CascadePlan(self, task, examples, list(items))


@dataclass
class _Tally:
    escalate_to: str
    escalation: str = "unfinished"
    """What the check found: `better`, `not better`, `unchecked` or `unfinished`."""
    checks: int = 0
    checks_fixed: int = 0
    checks_broken: int = 0
    escalated: int = 0
    escalated_changed: int = 0
    escalated_failed: int = 0
    stopped_at_budget: bool = False


class CascadePlan:
    def __init__(
        self, cascade: Cascade, task: Task, examples: Sequence[Example], items: Sequence[Item]
    ) -> None:
        self._cascade, self._options = cascade, cascade.options
        self._task, self._examples, self._items = task, examples, items
        self._first = cascade.first.plan(task, examples, items)
        self._second: SecondModel | None = None
        self._tally = _Tally(cascade.second.name)
        options = self._options
        if options.held_out is not None:
            self._held = read_checks(task, options.held_out, examples)
        else:
            half = math.ceil(most_shots(examples)[0] / 2)
            kept = take_shots(task, examples, options.shots or half, options.seed)
            self._held = checks_among(examples, kept)

    def estimate(self) -> dict[str, Any]:
        logger.info("Running the local labeler, which is free, to see what would be escalated.")
        predictions = collect_all(self._first.run(no_progress), len(self._items), no_progress, "")
        checks, second = self._prepare(predictions, no_progress)
        unsure = self._unsure(
            predictions, self._least_sure(predictions, self._options.escalate_share)
        )
        parts = (_as_unsure(checks), unsure)
        estimates = [plan.estimate() for part in parts for _, plan in second.plans(part)]
        note = (
            f"That is for {len(checks):,} held-out images, to check {self._tally.escalate_to}, "
            f"and for the {len(unsure):,} least sure images, which go only if it passes."
        )
        facts = {"escalate_to": self._tally.escalate_to, "checks": len(checks)}
        total = self._total(estimates) | facts | {"escalated": len(unsure)}
        return total | {"notes": [note, *(estimates[-1]["notes"] if estimates else ())]}

    def spent(self) -> dict[str, Any]:
        plans = self._second.plans_run if self._second else []
        return self._total([plan.spent() for plan in plans]) | asdict(self._tally)

    def run(self, progress: Progress) -> Predictions:
        """Whatever stops the second model, every image keeps at least its local label."""
        stream = self._first.run(progress)
        predictions, stopper = collect(stream, len(self._items), progress, "Labelling locally")
        try:
            if not stopper:
                self._escalate(predictions, progress)
        except BudgetReached as reached:
            self._tally.stopped_at_budget = True
            logger.warning("%s The other images keep their local labels.", reached)
        except (ManyshotError, KeyboardInterrupt) as error:
            stopper = error
        yield from (
            (i, answer) for i, answer in enumerate(predictions) if answer.status != Status.PENDING
        )
        if stopper:
            raise stopper

    def _prepare(
        self, predictions: Sequence[Prediction], progress: Progress
    ) -> tuple[list[Check], SecondModel]:
        """The checks do not depend on the items, so adding images leaves the prompt as it was."""
        first, task, options, held = self._cascade.first, self._task, self._options, self._held
        if options.held_out is None:
            answers = out_of_fold(first, task, self._examples, held, options.seed, progress)
        else:
            items = [example.item for example in held]
            answers = label_all(first, task, self._examples, items, progress, HELD_OUT_STAGE)
        checks = choose_checks(held, answers, options.escalate_share)
        if not checks:
            logger.warning(
                "Too few human-labelled images can be held out to check that %s is better: "
                "it takes %d. Give more, with --held-out, or ask for fewer --shots.",
                self._tally.escalate_to,
                FEWEST_CHECKS,
            )
        offered = take_shots(task, self._examples, options.shots, options.seed)
        shown = apart_from(offered, [check.example for check in checks])
        unsure = self._unsure(predictions, self._least_sure(predictions, options.escalate_share))
        sample = [item for item, _ in (*_as_unsure(checks), *unsure)]
        self._second = SecondModel(self._cascade.second, task, shown, sample)
        return checks, self._second

    def _escalate(self, predictions: list[Prediction], progress: Progress) -> None:
        """Replaces in `predictions` what the second model answers."""
        if not any(answer.status.answered for answer in predictions):
            return
        checks, second = self._prepare(predictions, progress)
        share, curve = self._check(checks, second, progress)
        positions, tally = self._least_sure(predictions, share), self._tally
        stream = second.ask(self._unsure(predictions, positions), progress)
        answers, stopper = collect(stream, len(positions), progress, "Escalating")
        for position, answer in zip(positions, answers, strict=True):
            tally.escalated_failed += answer.status.failed
            if answer.status.answered:
                tally.escalated += 1
                tally.escalated_changed += set(answer.labels) != set(predictions[position].labels)
                predictions[position] = replace(curve.apply(answer), source=tally.escalate_to)
        if stopper:
            raise stopper

    def _check(
        self, checks: Sequence[Check], second: SecondModel, progress: Progress
    ) -> tuple[float, ConfidenceCurve]:
        """The share of the images to escalate, and the curve for the answers' confidence."""
        share, tally = self._options.escalate_share, self._tally
        if not checks:
            tally.escalation = "unchecked"
            return share, ConfidenceCurve([], [])
        stream = second.ask(_as_unsure(checks), progress)
        answers = collect_all(stream, len(checks), progress, "Checking the second model")
        gains = [check.gain(answer) for check, answer in zip(checks, answers, strict=True)]
        share = min(share, share_worth_sending(checks, gains))
        tally.checks, tally.escalation = len(checks), "better" if share else "not better"
        tally.checks_fixed, tally.checks_broken = gains.count(1), gains.count(-1)
        if failed := [answer.reason for answer in answers if answer.status.failed]:
            logger.warning("%d checks got no answer, one because: %s.", len(failed), failed[0])
        # Checks that are easier than the images to be sent would flatter the confidence.
        alike = sum(check.share <= share for check in checks)
        return share, ConfidenceCurve([check.example for check in checks[:alike]], answers[:alike])

    def _least_sure(self, predictions: Sequence[Prediction], share: float) -> list[int]:
        order = least_sure(self._items, predictions)
        return order[: max(int(round(share * len(order), 6)), 1)] if share else []

    def _unsure(
        self, predictions: Sequence[Prediction], positions: Sequence[int]
    ) -> list[UnsureItem]:
        return [(self._items[position], predictions[position]) for position in positions]

    def _total(self, reports: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """The first model's facts, with the second's spending."""
        local = self._first.spent()
        if not reports:
            return local | {"images_to_encode": 0}
        return local | add_up(reports) | {"examples": local["examples"]}


def _as_unsure(checks: Sequence[Check]) -> list[UnsureItem]:
    return [(check.example.item, check.first) for check in checks]
