"""What the terminal says of a search for things, and of its scores."""

from collections.abc import Iterator

from manyshot.core.summary import Json
from manyshot.core.wording import counted


def search_lines(s: Json) -> Iterator[str]:
    if not (finding := s.get("finding")):
        return
    tried = finding["on_the_examples"]
    if "finds" in finding:
        images = counted(finding["images"], "image")
        yield f"Found {counted(finding['finds'], 'thing')} in {images}."
    yield (
        f"In example images that it had not learned from, the finder found {tried['found']:,} of "
        f"{counted(tried['boxes'], 'box')}, with {counted(tried['false'], 'false find')}."
    )
    if 2 * tried["found"] < tried["boxes"]:
        yield "So it misses most things. Box more of them, and every one in each example image."


def score_rows(s: Json) -> list[list[str]]:
    def row(name: str, figures: Json) -> list[str]:
        shares = (figures[key] for key in ("precision", "recall", "average_precision"))
        counts = (f"{figures[key]:,}" for key in ("boxes", "finds", "right"))
        return [name, *counts, *("n/a" if share is None else f"{share:.1%}" for share in shares)]

    loosely = f"at {s['loosely']['overlap']}"
    return [
        ["Class", "Boxes", "Finds", "Right", "Precision", "Recall", "Average precision"],
        *(row(*one) for one in s["by_class"].items()),
        row(f"All, at an overlap of {s['overlap']}", s),
        row(f"All, {loosely}", s["loosely"]),
        row(f"Under any name, {loosely}", s["under_any_name"]),
    ]
