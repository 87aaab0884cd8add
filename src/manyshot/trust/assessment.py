"""The steps that follow a labeler: unfamiliar groups, drift, the mix, flags, and the aim."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyshot.core.item_spool import varieties
from manyshot.core.items import ALL_BLANK, NO_ANIMAL, NO_BOX, Item
from manyshot.core.options import TrustOptions
from manyshot.core.parts import Kind
from manyshot.core.summary import Json
from manyshot.core.task import Prediction, Status, Task
from manyshot.labelers.interface import Closeness, Drift, Observations
from manyshot.stats.arrays import Floats
from manyshot.stats.mix import Basis, Mix, estimate_mix
from manyshot.stats.scores import HeldOutScores, Predictions, sample_scores
from manyshot.trust.catching import Catch, flag_rows, set_threshold
from manyshot.trust.collection_record import CollectionRecord, confusions_of
from manyshot.trust.pooling import Pooling, pool_groups
from manyshot.trust.settings import ACCURACY
from manyshot.trust.unfamiliar import Unfamiliar
from manyshot.trust.weighing import Weighing

logger = logging.getLogger(__name__)

_FAR_OFF = 0.25
"""The share of the images that would have to change class for a given mix to be right."""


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
    seen: Observations,
    *,
    are_examples: bool = False,
) -> Assessment:
    """Changes `predictions`, so that they are true of this collection or say that they may not be.

    `settings` are in their plain form. Images that `are_examples` cannot contradict a given mix.
    """
    unfamiliar, drift = _what_is_unlike(task, predictions, seen)
    checks, has_drifted = seen.held_out, bool(drift and drift.is_found)
    groups = unfamiliar and unfamiliar.summary(items, predictions)
    if unfamiliar:
        unfamiliar.mark(task, predictions)
    shows_the_mix = not has_drifted and not (are_examples and settings.class_mix)
    mix = _mix(task, predictions, settings, checks if shows_the_mix else None)
    catch = settings.catch and set_threshold(task, settings.catch, settings.catch_rate, checks)
    if catch:  # Before pooling, since the checks' scores are those of single images.
        flag_rows(task, predictions, catch)
    pooling = pool_groups(task, items, predictions) if settings.label_groups else None
    weighing = Weighing(task, mix, settings, not has_drifted)
    weighing.apply(predictions)
    if unfamiliar:
        unfamiliar.lower_confidence(predictions)
    boxless = _mark_boxless(items, predictions)
    strangest = drift.strangest if drift and has_drifted else []
    record = CollectionRecord(
        table="",
        classes=list(task.classes),
        multi_label=task.multi_label,
        ordered=task.ordered,
        is_tree=task.is_tree,
        settings=settings,
        labelled=weighing.rows,
        label_counts=weighing.labels,
        mix=mix.factors.tolist(),
        basis=mix.basis,
        drift=drift.is_found if drift else None,
        confusions=confusions_of(checks, task.multi_label) if checks else [],
        group_size=checks.group_size if checks else 1,
        runners_up=weighing.runners_up(),
        likely_caught=weighing.likely_caught,
        likely_missed=weighing.likely_missed,
        closeness=seen.closeness,
    )
    summary: Json = {
        "label_counts": dict.fromkeys(task.classes, 0) | weighing.labels,
        "drift": record.drift,
        "strangest": [items[position].full_name for position in strangest],
        "unfamiliar": groups,
        **({"nothing_to_label": boxless} if boxless else {}),
    }
    if seen.closeness:
        summary |= about_closeness(seen.closeness)
    if not task.multi_label:
        summary |= _about_the_mix(task, mix, settings, weighing)
    if has_drifted:
        logger.warning("These images are unlike the examples, so no confidence is calibrated.")
    return Assessment(summary | _about_requests(predictions, catch, pooling), record)


def _mark_boxless(items: Sequence[Item], predictions: Predictions) -> int:
    """A blank, no box, or a box of no animal has nothing to name, which is no fault."""
    if not any(item.part.fault or item.kind is Kind.NO_BOX for item in varieties(items)):
        return 0
    boxless = [
        n for n, row in enumerate(predictions) if row.reason in (NO_BOX, NO_ANIMAL, ALL_BLANK)
    ]
    for position in boxless:
        predictions[position] = Prediction(Status.UNKNOWN)
    return len(boxless)


def about_closeness(close: Closeness) -> Json:
    """Patches may count towards the labels, or towards the oddness alone."""
    found: Json = {"looked_closely": close.uses_spots or bool(close.maps and close.false_alarms)}
    if close.false_alarms:
        found |= {"false_alarms": close.false_alarms, "oddness_threshold": close.threshold}
    return found


def _what_is_unlike(
    task: Task, predictions: Predictions, seen: Observations
) -> tuple[Unfamiliar | None, Drift | None]:
    """Some groups of the images, or the rest as a whole, or both. None is what cannot be told."""
    if not (looks := seen.looks):
        return None, seen.drift
    unfamiliar = Unfamiliar.among(task, predictions, looks)
    positions = unfamiliar.positions if unfamiliar else np.arange(0)
    rows = enumerate(predictions if task.allow_unknown else ())
    strangers = [position for position, row in rows if row.status is Status.UNKNOWN]
    drift = looks.drift(apart_from=np.union1d(positions, strangers).astype(int))
    # Where everything has changed, as with a new camera, the groups are no new classes.
    if drift and drift.is_found and len(positions) > len(predictions) / 2:
        unfamiliar = Unfamiliar.none()
    return unfamiliar, seen.drift or drift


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
    mix = Mix.assumed(len(task.classes))
    if checks and not task.multi_label and len(task.classes) > 1:
        mix = estimate_mix(sample_scores(predictions, task), checks)
    if settings.aim == ACCURACY and mix.basis is Basis.ASSUMED:
        logger.warning(
            "The mix of classes is not known, so --aim accuracy changes nothing; "
            "give it with --class-mix."
        )
    return mix


def _warn_if_contradicted(task: Task, given: Floats, found: Mix) -> None:
    gaps = np.abs(given - found.shares)
    if found.basis is not Basis.ASSUMED and gaps.sum() / 2 > _FAR_OFF:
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
    if mix.basis is not Basis.ASSUMED and weighing.rows:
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
