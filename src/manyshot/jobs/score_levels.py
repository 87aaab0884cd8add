"""Scoring a class tree: the labels at each level, and the sure labels."""

from collections import Counter
from collections.abc import Sequence

from manyshot.core.class_tree import at_level, branches_of, depth_of, lineage
from manyshot.core.summary import Json
from manyshot.core.task import Example, Task
from manyshot.stats.metrics import compare


def level_scores(
    task: Task,
    truth: Sequence[Example],
    answers: Sequence[str | None],
    groups: Sequence[str | None],
) -> list[Json]:
    """A truth that stops at a branch is left out of the levels below it."""
    branches, found = {*branches_of(task.classes)}, []
    for level in range(1, depth_of(task.classes) + 1):
        rows = [
            ((at_level(true, level),), (at_level(answer, level),) if answer else None, group)
            for (true,), answer, group in zip(
                (t.labels for t in truth), answers, groups, strict=True
            )
            if true not in branches or len(lineage(true)) >= level
        ]
        if rows:
            actual, said, grouped = zip(*rows, strict=True)
            outcomes = compare(actual, said, (), False, grouped)
            low, high = outcomes.interval()
            sizes = {"classes": len({at_level(c, level) for c in task.classes}), "items": len(rows)}
            found.append(
                {"level": level, **sizes, "accuracy": outcomes.value(), "low": low, "high": high}
            )
    return found


def sure_scores(task: Task, truth: Sequence[Example], sure: Sequence[str]) -> Json:
    """Shares of all the rows, so a blank one is neither right nor wrong."""
    pairs = [(name, test.labels[0]) for name, test in zip(sure, truth, strict=True) if name]
    right = sum(name in lineage(true) or true in lineage(name) for name, true in pairs)
    levels, leaves = Counter(len(lineage(name)) for name, _ in pairs), {*task.classes}
    return {
        "right": right / len(truth),
        "wrong": (len(pairs) - right) / len(truth),
        "blank": 1 - len(pairs) / len(truth),
        "leaf": sum(name in leaves for name, _ in pairs) / len(truth),
        "at_level": [levels[n + 1] / len(truth) for n in range(depth_of(task.classes))],
    }
