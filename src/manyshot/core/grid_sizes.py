"""The sizes that a grid may have, as users write them."""

from typing import Literal, get_args

from manyshot.core.errors import InputError

GridName = Literal["2x2", "3x3", "4x4", "5x5"]
AUTO = "auto"

_USEFUL_CELL = 160
"""In pixels. At about this size a frontier model read photographs as well as it did singly."""


def fitting_side(edge: int, size: int) -> int:
    """Of the finest grid `size` pixels across whose cells keep images of that edge legible."""
    return max(2, min(size // min(edge, _USEFUL_CELL), 5))


def grid_name(side: int) -> str:
    return f"{side}x{side}"


def side_of(grid: str) -> int:
    if grid not in (names := get_args(GridName)):
        raise InputError(f"A grid must be one of {', '.join(names)}, and not {grid!r}.")
    return int(grid[0])
