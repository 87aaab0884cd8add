"""From options to a style."""

import os

from manyshot.collage.grid import Grid
from manyshot.collage.packed import PackedExamples
from manyshot.collage.style import CollageStyle
from manyshot.options import Options, side_of
from manyshot.styles.base import Style
from manyshot.styles.template import TemplateStyle
from manyshot.task import Task


def choose_style(options: Options, task: Task, image_size: int) -> Style:
    style: Style
    if options.collage:
        grid = Grid(side_of(options.collage), image_size, options.gutter, options.cell_numbers)
        style = CollageStyle(grid, task)
    else:
        style = TemplateStyle(os.fspath(options.style), task)
    if options.pack_examples:
        return PackedExamples(
            style, Grid(side_of(options.pack_examples), image_size, options.gutter)
        )
    return style
