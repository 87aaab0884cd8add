"""A score in sentences, each of which says what mix of classes its figure is for."""

from collections.abc import Iterator, Mapping
from typing import Any

from manyshot.core.task import NO_CLASS
from manyshot.core.wording import counted, percent

Summary = Mapping[str, Any]


def score_sentences(s: Summary) -> Iterator[str]:
    """From the keys of `stats.metrics.scores` and `detection`."""
    if not scores_one_class(s):
        yield from _accuracy(s)
    if "grades" in s:
        kappa = "n/a" if s["weighted_kappa"] is None else f"{s['weighted_kappa']:.3f}"
        yield f"Within one grade: {s['within_one_grade']:.1%}. Quadratic weighted kappa: {kappa}."
    yield from _detection(s)
    if scores_one_class(s) and all(s["support"].values()):  # Else it repeats the line above.
        yield from _accuracy(s)


def scores_one_class(s: Summary) -> bool:
    return list(s["support"])[1:] == [NO_CLASS]


def _detection(s: Summary) -> Iterator[str]:
    def share(found: Summary, kind: str, notes: str = "") -> str:
        figure = _figure(found["share"], found["low"], found["high"], notes)
        images = f"{found['unknown']:,} of {counted(found['images'], 'image')}"
        return f"{images} {kind} got the status unknown, or {figure}."

    if "auc" in s:
        figure = _figure(s["auc"], s["auc_low"], s["auc_high"], "", ".3f")
        yield f"Area under the ROC curve of oddness: {figure}, for no class against the rest."
    if caught := s.get("unknown_caught"):
        yield f"Caught: {share(caught, 'of no class')}"
    if alarms := s.get("unknown_false_alarms"):
        kind = f"labelled {next(iter(s['support']))}" if scores_one_class(s) else "of a class"
        asked = f"; {100 * s['false_alarms']:g}% was asked for" if "false_alarms" in s else ""
        yield f"False alarms: {share(alarms, kind, asked)}"


def _accuracy(s: Summary) -> Iterator[str]:
    """The figure that no mix sways comes first."""
    groups = f", over {counted(s['groups'], 'group')}" if s["groups"] < s["items"] else ""
    if has_unequal_classes(s):
        figure = _figure(s["balanced_accuracy"], s["balanced_low"], s["balanced_high"], groups)
        yield f"Balanced accuracy: {figure}, for an equal mix of the classes."
    if given := s.get("at_class_mix"):
        figure = _figure(given["accuracy"], given["low"], given["high"], groups)
        yield f"For the mix that you gave: {figure}."
    name, key, form = (
        ("Accuracy", "accuracy", ".1%") if "accuracy" in s else ("Macro-F1", "macro_f1", ".3f")
    )
    notes = f"{groups}; majority baseline {s['majority_baseline']:{form}}"
    yield f"{name}: {_figure(s[key], s['low'], s['high'], notes, form)}, for {tested_mix(s)}."


def has_unequal_classes(s: Summary) -> bool:
    """Whether accuracy and balanced accuracy are two figures."""
    return "balanced_accuracy" in s and len({*s["support"].values()} - {0}) > 1


def tested_mix(s: Summary) -> str:
    """The mix of classes among the images that were scored."""
    support, whose = s["support"], "the examples'" if "folds" in s else "the test images'"
    if "macro_f1" in s:
        return f"{whose} mix of classes"
    if not has_unequal_classes(s):
        present = sum(map(bool, support.values()))
        return "an equal mix of the classes" + (" tested" if present < len(support) else "")
    top = max(support, key=support.get)
    return f"{whose} mix, in which {top} is {percent(support[top] / sum(support.values()))}"


def _figure(value: float, low: float, high: float, notes: str, form: str = ".1%") -> str:
    return f"{value:{form}} (95% interval {low:{form}} to {high:{form}}{notes})"
