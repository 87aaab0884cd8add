"""From settings to a style."""

import os

from manyshot.collage.grid import Grid
from manyshot.collage.packed import MixedExamples, PackedExamples
from manyshot.collage.sizes import side_of
from manyshot.collage.style import CollageStyle
from manyshot.labelers.prompted.settings import PromptSettings
from manyshot.styles.base import Style
from manyshot.styles.template import TemplateStyle
from manyshot.task import Task


def choose_style(
    settings: PromptSettings, task: Task, image_size: int, mixed: bool = False
) -> Style:
    style: Style
    if settings.collage:
        grid = Grid(side_of(settings.collage), image_size, settings.gutter, settings.cell_numbers)
        style = CollageStyle(grid, task, settings.paper_collages)
    else:
        style = TemplateStyle(os.fspath(settings.style), task)
    if settings.pack_examples and mixed:
        side = side_of(settings.pack_examples)
        return MixedExamples(style, Grid(side, image_size, settings.gutter, numbered=True))
    if settings.pack_examples:
        return PackedExamples(
            style, Grid(side_of(settings.pack_examples), image_size, settings.gutter)
        )
    return style
