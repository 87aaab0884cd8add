"""The steps that follow a labeler: drift, the mix of classes, misses, groups and the aim."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyshot.core.items import Item
from manyshot.core.options import TrustOptions
from manyshot.core.summary import Json
from manyshot.core.task import Task
from manyshot.labelers.interface import Drift
from manyshot.stats.arrays import Floats
from manyshot.stats.mix import FAR_FROM_EQUAL, Basis, Mix, estimate_mix
from manyshot.stats.scores import HeldOutScores, Predictions, sample_scores
from manyshot.trust.catching import Catch, flag_rows, set_threshold
from manyshot.trust.collection_record import CollectionRecord, confusions_of
from manyshot.trust.pooling import Pooling, pool_groups
from manyshot.trust.settings import ACCURACY
from manyshot.trust.weighing import Weighing

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assessment:
    """What was found of a collection: for its summary, and for the file beside its table."""

    summary: Json
    record: CollectionRecord


def assess(
    task: Task,
    items: Sequence[Item],
    predictions: Predictions,
    settings: TrustOptions,
    checks: HeldOutScores | None,
    drift: Drift | None,
) -> Assessment:
    """Changes `predictions`, so that they are true of this collection or say that they may not be.

    `settings` are in their plain form.
    """
    has_drifted = bool(drift and drift.is_found)
    mix = _mix(task, predictions, settings, None if has_drifted else checks)
    catch = settings.catch and set_threshold(task, settings.catch, settings.catch_rate, checks)
    if catch:  # Before pooling, since the checks' scores are those of single images.
        flag_rows(task, predictions, catch)
    pooling = pool_groups(task, items, predictions) if settings.label_groups else None
    weighing = Weighing(task, mix, settings, not has_drifted and mix.basis is not Basis.DOUBTFUL)
    weighing.apply(predictions)
    strangest = drift.strangest if drift and has_drifted else []
    record = CollectionRecord(
        table="",
        classes=list(task.classes),
        multi_label=task.multi_label,
        settings=settings,
        labelled=weighing.rows,
        label_counts=weighing.labels,
        mix=mix.factors.tolist(),
        basis=mix.basis,
        drift=drift.is_found if drift else None,
        strangest=list(strangest),
        confusions=confusions_of(checks, task.multi_label) if checks else [],
        group_size=checks.group_size if checks else 1,
        runners_up=weighing.runners_up(),
        likely_caught=weighing.likely_caught,
        likely_missed=weighing.likely_missed,
    )
    summary = {
        "label_counts": dict.fromkeys(task.classes, 0) | weighing.labels,
        "drift": record.drift,
        "strangest": [items[position].name for position in strangest],
    }
    if not task.multi_label:
        summary |= _about_the_mix(task, mix, settings, weighing)
    if has_drifted:
        logger.warning("These images are unlike the examples, so no confidence is calibrated.")
    return Assessment(summary | _about_requests(predictions, catch, pooling), record)


def _mix(
    task: Task, predictions: Predictions, settings: TrustOptions, checks: HeldOutScores | None
) -> Mix:
    if settings.class_mix:
        shares = np.array([settings.class_mix[name] for name in task.classes])
        if checks:
            _warn_if_contradicted(
                task, shares, estimate_mix(sample_scores(predictions, task), checks)
            )
        return Mix(shares, Basis.GIVEN, shares)
    mix = Mix.equal(len(task.classes), Basis.ASSUMED)
    if checks and not task.multi_label and len(task.classes) > 1:
        mix = estimate_mix(sample_scores(predictions, task), checks)
    if settings.aim == ACCURACY and mix.basis in (Basis.ASSUMED, Basis.DOUBTFUL):
        logger.warning(
            "The mix of classes is not known, so --aim accuracy changes nothing; "
            "give it with --class-mix."
        )
    return mix


def _warn_if_contradicted(task: Task, given: Floats, found: Mix) -> None:
    gaps = np.abs(given - found.shares)
    if found.basis not in (Basis.ASSUMED, Basis.DOUBTFUL) and gaps.sum() / 2 > FAR_FROM_EQUAL:
        worst = gaps.argmax()
        logger.warning(
            "--class-mix makes %s %.0f%% of the images, but they look like %.0f%%. "
            "If it is wrong, so are the confidences.",
            *(task.classes[worst], 100 * given[worst], 100 * found.shares[worst]),
        )


def _about_the_mix(task: Task, mix: Mix, settings: TrustOptions, weighing: Weighing) -> Json:
    found: Json = {
        "aim": settings.aim,
        "class_mix": dict(zip(task.classes, mix.shares.round(6).tolist(), strict=True)),
        "class_mix_basis": mix.basis.value,
    }
    if not mix.is_equal_by_default and weighing.rows:
        found["other_aim_changes"] = weighing.changes
        found["other_aim_confidence"] = weighing.other_confidence / weighing.rows
        if settings.aim == ACCURACY:
            found["class_prior"] = "as in the collection"
    return found


def _about_requests(predictions: Predictions, catch: Catch | None, pooling: Pooling | None) -> Json:
    found: Json = pooling._asdict() if pooling else {}
    if catch:
        flagged = sum(bool(row.flagged) for row in predictions)
        found |= {"catch": catch.classes, "catch_rate": catch.rate, "flagged": flagged}
        found["flagged_share"] = flagged / len(predictions)
    return found
