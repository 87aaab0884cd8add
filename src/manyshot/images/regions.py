"""What is shown of an image for one of its regions."""

from manyshot.core.errors import UnreadableImage
from manyshot.core.parts import Box, Kind, Part

CONTEXT = 0.2
"""A box is shown as a square that is this much wider than its longer side."""


def shown_box(part: Part, size: tuple[int, int]) -> Box:
    """Within an upright image of that size. A tile is shown as it is, with no context."""
    whole = Box(0, 0, *size)
    if not part.region:
        return whole
    if not part.region.area:
        raise UnreadableImage("its box has no area")
    if not (box := part.region.within(whole)).area:
        raise UnreadableImage(f"its box lies outside the image, which is {size[0]} by {size[1]}")
    if part.kind is Kind.TILE:
        return box
    reach = (1 + CONTEXT) * max(box.width, box.height) / 2
    x, y = box.x + box.width / 2, box.y + box.height / 2
    return Box.between(x - reach, y - reach, x + reach, y + reach).within(whole)
