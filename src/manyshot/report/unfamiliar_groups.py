"""What the terminal and a report say of the groups of images that resemble no example."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from manyshot.core.wording import counted

Group = Mapping[str, Any]
"""One entry of a summary's `unfamiliar`."""

_LABELS_TO_NAME = 3


def finding(groups: Sequence[Group]) -> str:
    images = counted(sum(group["images"] for group in groups), "image")
    if len(groups) == 1:
        return f"The examples may lack a class: {images} resemble each other and no example."
    return (
        f"The examples may lack some classes: {images} form {len(groups):,} groups, whose images "
        "resemble each other and no example."
    )


def description(group: Group) -> str:
    labels = Counter[str](group["labelled_as"])
    named = labels.most_common(_LABELS_TO_NAME)
    parts = [f"{name or 'no class'} ({count:,})" for name, count in named]
    parts += ["others"] * (len(labels) > len(named))
    guesses = f", closest to {', '.join(parts)}" if parts else ""
    return f"Group {group['group']}: {counted(group['images'], 'image')}{guesses}"


def consequence(are_unknown: bool) -> str:
    change = "They were marked unknown" if are_unknown else "Their confidence was lowered"
    return f"{change}, and the column unfamiliar has each one's group."
