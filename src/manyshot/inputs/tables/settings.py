"""What the user said of how to read the inputs."""

from dataclasses import dataclass
from typing import Any

from manyshot.core.paths import StrPath


@dataclass(frozen=True)
class ReadSettings:
    """The fields are named as the options are, down to those that a job or reader sets."""

    image_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    image_root: StrPath | None = None
    class_level: int | None = None
    bands: tuple[int, ...] | None = None
    group_by: str | None = None
    # What is known of the task may settle what a source leaves open.
    classes: Any = None
    multi_label: bool | None = None
    allow_unknown: bool = False

    is_truth: bool = False
    """Of a dataset with splits, a truth is the test split, and examples are the rest."""
    label_flag: str = "--label-column"
    """What a message calls `label_column`."""
    keeps_unnamed: bool = False
    """Whether a column with no heading is kept, under a name such as `column 7`."""
    search: bool = True
    """Whether to look for images that are not where a table says."""
    only_if_headed: bool = False
    """A table that the user did not give has labels only if its headings say so."""

    @property
    def one_class_will_do(self) -> bool:
        return bool(self.multi_label or self.allow_unknown)

    @property
    def is_for_predictions(self) -> bool:
        return self.label_flag != PLAINLY.label_flag


PLAINLY = ReadSettings()
