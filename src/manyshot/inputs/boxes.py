"""Labels that are drawn on a part of an image, which manyshot cannot use."""

import re
from collections.abc import Iterable

from manyshot.errors import InputError
from manyshot.tables.headers import squash

_BOX_HEADINGS = (
    {"xmin", "ymin", "xmax", "ymax"}, {"x1", "y1", "x2", "y2"}, {"x", "y", "width", "height"},
    {"x", "y", "w", "h"}, {"bbox"}, {"bboxx", "bboxy"}, {"regionshapeattributes"},
)  # fmt: skip
_REGION_IN_JSON = re.compile(r'"(?:\w+labels|bbox|bounding_box|points)"\s*:')


class OnlyBoxes(InputError):
    def __init__(self, source: object) -> None:
        super().__init__(
            f"{source} labels boxes or other regions, which are not supported yet; "
            "give labels for whole images, or crop the boxes into class folders."
        )


def has_box_columns(headings: Iterable[str]) -> bool:
    squashed = {*map(squash, headings)}
    return any(needed <= squashed for needed in _BOX_HEADINGS)


def is_region(cell: str) -> bool:
    return cell.startswith(("[", "{")) and _REGION_IN_JSON.search(cell) is not None
