"""The lines of a summary that say what holds for this collection."""

from collections.abc import Iterator

from manyshot.cli.columns import CLASSES_TO_LIST, Summary, table
from manyshot.core.wording import abridged, counted, percent

_FAR_FROM_EQUAL = 0.25
_STRANGEST_TO_NAME = 3
_SOURCES = {
    "given": "as you gave it",
    "estimated": "as estimated from the images",
    "estimated with the held-out images": "as estimated from the images and the held-out ones",
}


def collection_lines(s: Summary) -> Iterator[str]:
    if not s.get("label_counts") or not s["labelled"]:
        return
    yield from _counts(s)
    if s["drift"]:
        yield from _drift(s)
    elif s["multi_label"] and s["calibrated"]:
        yield "The confidences assume that each class is as common here as among the examples."
    elif not s["multi_label"]:
        yield from _mix(s)
    if "groups_labelled" in s:
        yield (
            f"{counted(s['groups_labelled'], 'group')} got one label each; "
            f"in {s['groups_in_conflict']:,} of them the images had disagreed."
        )
    if "catch" in s:
        yield from _catch(s)


def _counts(s: Summary) -> Iterator[str]:
    counts = sorted(s["label_counts"].items(), key=lambda pair: -pair[1])
    has_mix = s.get("class_mix_basis") in _SOURCES
    rows = [
        (name, f"{count:>8,}", f"{s['class_mix'][name]:>12.1%}" if has_mix else "")
        for name, count in counts[:CLASSES_TO_LIST]
    ]
    yield from table([("Class", "Labelled", "Likely share" if has_mix else ""), *rows])
    if len(counts) > len(rows):
        yield f"  and {len(counts) - len(rows):,} more classes, which --json lists"


def _drift(s: Summary) -> Iterator[str]:
    yield "These images are unlike the examples, so the confidences may be far too high."
    yield "The strangest are:"
    yield from (f"  {name}" for name in s["strangest"][:_STRANGEST_TO_NAME])
    yield "Label some images like them as examples, or measure the error with manyshot certify."


def _mix(s: Summary) -> Iterator[str]:
    basis, mix = s["class_mix_basis"], s["class_mix"]
    if basis == "doubtful":
        yield (
            "The classes look far from equally common, but the model is too weak to be sure, so "
            "the confidences may be wrong. Give the mix with --class-mix, or random labelled "
            "images of this collection with --held-out."
        )
    elif basis not in _SOURCES:
        counts = s["label_counts"]
        is_skewed = _is_skewed({name: count / s["labelled"] for name, count in counts.items()})
        if basis == "assumed" and is_skewed and s["labelled"] >= 5 * len(counts):
            yield (
                "These labels are far from equally common. Rare ones are then often wrong, "
                "whatever their confidence; if you know the true mix, give it with --class-mix."
            )
        elif s["calibrated"]:
            yield "The confidences take the classes to be about equally common."
    elif _is_skewed(mix):
        top = max(mix, key=mix.get)
        yield f"The mix is far from equal: {top} is {mix[top]:.0%}, {_SOURCES[basis]}."
        yield from _aims(s)
    else:
        yield f"The confidences are for this mix of classes, {_SOURCES[basis]}."


def _aims(s: Summary) -> Iterator[str]:
    if s["aim"] == "balanced":
        yield "The labels favour no class, so fewer rare ones are lost, but at low confidence."
    else:
        yield "Each image has its likeliest label, so images of rare classes are more often missed."
    if changes := s.get("other_aim_changes"):
        other = "accuracy" if s["aim"] == "balanced" else "balanced"
        effect = "miss" if other == "accuracy" else "find"
        yield (
            f"--aim {other} would change {counted(changes, 'label')}, get about "
            f"{s['other_aim_confidence']:.0%} right, and {effect} more of the rare classes."
        )


def _catch(s: Summary) -> Iterator[str]:
    names = abridged(s["catch"])
    flagged = f"{counted(s['flagged'], 'row')} ({percent(s['flagged_share'])})"
    if not s["catch_rate"]:
        yield f"Flagged {flagged} as {names}; how many that misses is not known."
    else:
        caveat = ", if the images were like the examples" if s["drift"] else ""
        rate = int(100 * s["catch_rate"] + 1e-9)
        yield (
            f"Flagged {flagged} for a person, to catch about {rate}% of "
            f"{names}{caveat}. manyshot certify can bound the misses."
        )
    if s.get("to_catch"):
        yield f"The flags caught {s['caught']:,} of the {s['to_catch']:,} in the truth."


def _is_skewed(shares: dict[str, float]) -> bool:
    return sum(abs(share - 1 / len(shares)) for share in shares.values()) / 2 > _FAR_FROM_EQUAL
