"""What `label` and `eval` read before they start."""

import os
from itertools import chain
from pathlib import Path

from manyshot.inputs.sources import Source, source_files
from manyshot.options import Options
from manyshot.paths import AnyPath


def input_files(options: Options, *sources: Source) -> list[AnyPath]:
    named = (options.classes, options.models, options.style, options.predictor)
    files = [Path(n) for n in named if isinstance(n, str | os.PathLike) and os.path.isfile(n)]  # noqa: PTH113
    return [*files, *chain.from_iterable(map(source_files, (*sources, options.held_out)))]
