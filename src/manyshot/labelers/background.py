"""The class that means that nothing is there, and a clip's answer from those of its frames."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from manyshot.core.task import Prediction, Status, Task
from manyshot.inputs.class_names import ClassIndex
from manyshot.stats.arrays import Floats
from manyshot.stats.scores import best_first, class_scores, own_scores

_NOTHING = re.compile(
    r"empty|blank|none|nothing|background|negative|absent|normal|good|ok|healthy|misfire"
    r"|false ?trigger|no[ _-]?(?:animal|object|defect|finding|detection|event)s?"
    r"|leer|vide|vac[ií][oa]|vazi[oa]|vuot[oa]|leeg"
)
_LEAST_CHANCE = 1e-9


def named_background(task: Task, given: str | None = None) -> str | None:
    """The one that the user gave, a lone class, or the only one whose name says so."""
    if given:
        return ClassIndex(task.classes, task.is_tree, branches=False).require(given, "--background")
    if task.has_one_class:
        return task.classes[0]
    found = [n for n in task.classes if _NOTHING.fullmatch(n.casefold().replace("_", " "))]
    return found[0] if len(found) == 1 else None


def combined(
    task: Task, frames: Sequence[Prediction], background: str | None
) -> tuple[int, Prediction]:
    """The number of the frame that decides, and the clip's answer.

    A thing in any frame counts. Without one, a frame that fits no class decides, and then one that
    has no answer, since the thing may be there.
    """
    known = [n for n, frame in enumerate(frames) if frame.status is Status.OK]
    unknown = [n for n, frame in enumerate(frames) if frame.status is Status.UNKNOWN]
    failed = [n for n, frame in enumerate(frames) if not frame.status.answered]
    if known:
        best, answer = _weighed(task, [frames[n] for n in known], background)
        if {*answer.labels} - {background} or not (unknown or failed):
            return known[best], answer
    if failed and not (unknown and background):
        return failed[0], frames[failed[0]]
    oddest = max(unknown, key=lambda n: (frames[n].oddness or 0, frames[n].confidence or 0))
    return oddest, frames[oddest]


def _weighed(
    task: Task, frames: Sequence[Prediction], background: str | None
) -> tuple[int, Prediction]:
    """Confidence was calibrated on single pictures, so only a steady clip's stays calibrated."""
    if len(frames) == 1:
        return 0, frames[0]
    if task.has_one_class:
        best = max(range(len(frames)), key=lambda n: frames[n].oddness or 0)
        return best, replace(frames[best], calibrated=False)
    chances = np.array([_chances(frame, task) for frame in frames])
    chances = chances.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    is_background = np.array([name == background for name in task.classes])
    if task.multi_label:  # The background must hold in every frame, and any other class in one.
        signs = np.where(is_background, -1, 1)
        odds = (chances / (1 - chances)) ** signs
        scores = 1 / (1 + _in_some_frame(odds) ** -signs)
        chosen, confidence = scores > 0.5, np.maximum(scores, 1 - scores).prod()
    else:
        nothing = chances[:, is_background] if background else 1 - chances.max(1, keepdims=True)
        odds = chances / nothing
        scores = (pooled := _in_some_frame(odds)) / pooled.sum()
        chosen, confidence = np.arange(len(scores)) == scores.argmax(), scores.max()
    # Where nothing was seen, the frame that came nearest is the one to look at.
    sought = things if (things := chosen & ~is_background).any() else ~is_background
    best = int((odds * sought).max(axis=1).argmax())
    kept = max(len(frame.scores or ()) for frame in frames)
    return best, replace(
        frames[best],
        labels=tuple(compress(task.classes, chosen)),
        confidence=None if frames[best].confidence is None else float(confidence),
        calibrated=False,
        scores=best_first(task.classes, scores, kept) if kept else None,
    )


def _in_some_frame(odds: Floats) -> Floats:
    """The root of the mean square, which leaves a steady clip as a still.

    The mean would be the likelihood of a thing in one unknown frame, but lets a long clip drown a
    brief visit. The maximum makes a false alarm of any doubtful frame.
    """
    return np.asarray(np.sqrt(np.square(odds).mean(axis=0)))


def _chances(frame: Prediction, task: Task) -> Floats:
    agreeing = class_scores(frame, task.classes, True) if task.multi_label else None
    return own_scores(frame, task) if agreeing is None else agreeing
