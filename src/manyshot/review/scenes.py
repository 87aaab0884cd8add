"""What the enlarged view has around a row: its image or a part of that, other boxes, and frames."""

import heapq

from manyshot.core.items import Item
from manyshot.core.parts import Box, Kind
from manyshot.core.summary import Json
from manyshot.images.decoding import upright_size
from manyshot.images.video import frame_at, sampled_times
from manyshot.review.session import Session
from manyshot.review.showing import cards

_MOST_PIXELS = 64_000_000
"""Of an image that is shown whole around a box."""
_LEAST_EDGE, _MOST_EDGE = 2048, 4096
_BOXES_ACROSS = 5
_MOST_BOXES = 500


def scene(session: Session, number: int, is_blind: bool = False) -> Json:
    """For an audit it `is_blind`, and has neither labels nor other rows."""
    with session.turn():
        item, time, table = session.image(number), session.time(number), session.table
    frames = sampled_times(item, session.options.every) if item.kind is Kind.CLIP else []
    if frames:
        time = frames[0] if time is None else time
        frames = sorted({*frames, time})
    reach = surroundings(at_time(item, time))
    with session.turn():
        is_bare = is_blind or session.table is not table  # The numbers may be others' by now.
        others = [] if is_bare else _nearest_boxes(session, number, reach)
        return {
            "reach": reach,
            "region": item.part.region,
            "time": time,
            "frames": frames,
            "boxes": cards(session, others),
        }


def at_time(item: Item, time: float | None) -> Item:
    """A clip's frame. Any other item stays as it is."""
    return frame_at(item, time) if item.kind is Kind.CLIP and time is not None else item


def surroundings(item: Item) -> Box:
    """The whole image, or for a tile or in a huge image, the region's neighbourhood."""
    whole, region = Box(0, 0, *upright_size(item)), item.part.region
    is_a_tile = item.part.kind is Kind.TILE
    if not region or (whole.area <= _MOST_PIXELS and not is_a_tile):
        return whole
    longer = max(region.width, region.height, 1)
    edge = max(min(_BOXES_ACROSS * longer, _MOST_EDGE), longer, 0 if is_a_tile else _LEAST_EDGE)
    width, height = min(edge, whole.width), min(edge, whole.height)
    x = min(max(region.x + (region.width - width) // 2, 0), whole.width - width)
    y = min(max(region.y + (region.height - height) // 2, 0), whole.height - height)
    return Box(x, y, width, height)


def _nearest_boxes(session: Session, number: int, reach: Box) -> list[int]:
    own, distances = session.part(number), {}
    middle = own.region or reach
    for other in session.rows_of_file(number):
        part = session.part(other)
        is_in_the_frame = own.time is None or own.time == part.time
        if other != number and (box := part.region) and is_in_the_frame and box.within(reach).area:
            distances[other] = abs(box.x - middle.x) + abs(box.y - middle.y)
    return heapq.nsmallest(_MOST_BOXES, distances, distances.__getitem__)
