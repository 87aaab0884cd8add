"""The sizes that a grid may have, as users write them."""

from typing import Literal, get_args

from manyshot.errors import InputError

GridName = Literal["2x2", "3x3", "4x4", "5x5"]


def side_of(grid: str) -> int:
    if grid not in (names := get_args(GridName)):
        raise InputError(f"A grid must be one of {', '.join(names)}, and not {grid!r}.")
    return int(grid[0])
