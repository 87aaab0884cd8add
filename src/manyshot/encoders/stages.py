"""The thirds of a built-in encoder. Each gives a vector, and the network can stop after any."""

from enum import IntEnum

STATISTICS = 4
"""An inner stage's vector is the patches' mean and deviation at one layer, and then at another."""


class Stage(IntEnum):
    """The inner stages describe colour and texture. The last gives the model's own features."""

    EARLY = 0
    MIDDLE = 1
    LAST = 2


def blocks_of(stage: Stage, blocks: int) -> tuple[range, tuple[int, ...]]:
    """The stage's blocks, counted from 0, and those after which the patches are measured."""
    start, middle, end = (blocks * (2 * stage + sixth) // 6 for sixth in range(3))
    return range(start, end), () if stage is Stage.LAST else (middle - 1, end - 1)
