"""The lines of a summary that score predictions against a truth."""

from collections.abc import Iterator

from manyshot.cli.columns import CLASSES_TO_LIST, Summary, table
from manyshot.core.wording import counted, in_points


def score_lines(s: Summary) -> Iterator[str]:
    name, value = ("Accuracy", s["accuracy"]) if "accuracy" in s else ("Macro-F1", s["macro_f1"])
    form = ".1%" if "accuracy" in s else ".3f"
    groups = f", over {counted(s['groups'], 'group')}" if s["groups"] < s["items"] else ""
    yield (
        f"{name}: {value:{form}} (95% interval {s['low']:{form}} to {s['high']:{form}}{groups}; "
        f"majority baseline {s['majority_baseline']:{form}})"
    )
    if value < s["majority_baseline"]:
        yield "Always giving the commonest answer would score higher, so judge by class."
    yield from _by_class(s)
    if "against" in s:
        yield from _comparison(s["against"], name, form)


def _by_class(s: Summary) -> Iterator[str]:
    def cell(key: str, name: str, width: int) -> str:
        return f"{s[key][name]:>{width}.1%}" if name in s[key] else f"{'n/a':>{width}}"

    names = sorted(s["f1"], key=s["f1"].get)
    rows = [
        (
            n,
            f"{s['support'][n]:>6,}",
            cell("recall", n, 6),
            cell("precision", n, 9),
            cell("f1", n, 6),
        )
        for n in names[:CLASSES_TO_LIST]
    ]
    yield from table([("Class", "Images", "Recall", "Precision", "    F1"), *rows])
    if len(names) > len(rows):
        yield f"  These have the lowest F1; {len(names) - len(rows):,} more are in --json."


def _comparison(c: Summary, name: str, form: str) -> Iterator[str]:
    yield (
        f"{name} of {c['predictions']}: {c['score']:{form}}. The first table alone is right on "
        f"{c['only_first_right']:,}, and that one alone on {c['only_other_right']:,}."
    )
    verdict = {
        "better": "The first is better.",
        "worse": "The first is worse.",
        "cannot tell": "These images cannot tell which is better.",
    }[c["verdict"]]
    low, high = in_points(c["low"]), in_points(c["high"])
    yield f"Difference: {in_points(c['difference'])} points (95% interval {low} to {high})."
    yield verdict
