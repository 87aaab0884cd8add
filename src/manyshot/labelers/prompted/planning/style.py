"""From settings to a style."""

import os

from manyshot.core.grid_sizes import side_of
from manyshot.core.task import Task
from manyshot.labelers.prompted.grids import CollageStyle, Grid, MixedExamples, PackedExamples
from manyshot.labelers.prompted.settings import PromptSettings
from manyshot.labelers.prompted.styles.base import Style
from manyshot.labelers.prompted.styles.template import TemplateStyle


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
