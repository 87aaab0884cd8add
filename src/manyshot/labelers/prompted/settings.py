"""The settings of a prompted labeler."""

from dataclasses import dataclass

from manyshot.core.paths import StrPath


@dataclass(frozen=True)
class PromptSettings:
    """What a request shows. None leaves a number to be sized to the model's limits."""

    shots: int | None
    seed: int
    batch_size: int | None
    style: StrPath
    reshuffle: bool
    image_size: int
    collage: str | None
    cell_numbers: bool
    gutter: int
    pack_examples: str | None
    paper_collages: bool = False
    """Whether collages are answered as in the CollagePrompt paper, with no confidences."""


@dataclass(frozen=True)
class SendSettings:
    """How requests are sent and paid for. None of it is part of a recipe."""

    budget: float | None
    batch_api: bool
    concurrency: int
    retry_failed: bool
    spot_checks: bool
