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
    labels = Counter({name: count for name, count in group["labelled_as"].items() if name})
    named = labels.most_common(_LABELS_TO_NAME)
    parts = [f"{name} ({count:,})" for name, count in named]
    parts += ["others"] * (len(labels) > len(named))
    fate = f"labelled {', '.join(parts)}" if parts else "with no label"
    return f"Group {group['group']}: {counted(group['images'], 'image')}, {fate}"


def consequence(groups: Sequence[Group]) -> str:
    has_labels = any(name for group in groups for name in group["labelled_as"])
    change = "Their confidence was lowered" if has_labels else "No class was given to them"
    return f"{change}, and the column unfamiliar has each one's group."
