"""What is shown of an image for one of its regions."""

from manyshot.core.errors import UnreadableImage
from manyshot.core.parts import Box, Kind, Part

CONTEXT = 0.03
"""The share of a box's width and height that is shown beyond each of its edges.

Encoders name a thing better when it fills their view, even if that stretches it.
"""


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
    left, top, right, bottom = box.corners
    across, down = CONTEXT * box.width, CONTEXT * box.height
    return Box.between(left - across, top - down, right + across, bottom + down).within(whole)
