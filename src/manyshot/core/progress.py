"""How slow work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, how much of it is done, and its total."""


def no_progress(stage: str, done: int, total: int) -> None:
    pass
