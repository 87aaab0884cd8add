"""The Python API. Options are the command line's, with underscores: see docs/options.md."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from manyshot.inputs.layouts.table import is_frame
from manyshot.inputs.sources import Source
from manyshot.jobs.evaluate import evaluate_job
from manyshot.jobs.label import label_job
from manyshot.jobs.result import Result
from manyshot.options import Options
from manyshot.paths import AnyPath, StrPath, as_path
from manyshot.progress import Progress, no_progress
from manyshot.progress_bars import progress_bars


def label(
    images: Source,
    examples: Source = None,
    *,
    output: StrPath | None = None,
    progress: bool = True,
    **options: Any,
) -> Result:
    """Label images from examples, class names or both.

    `images` is a folder, file, table, PIL image or DataFrame, or a list of these. `examples` is a
    folder of class folders, a table or DataFrame, `(image, label)` pairs, a mapping from class to
    images, or a list of these. With `output`, the table is also written there. A path may be an
    fsspec URL, such as `s3://bucket/photos`.

    A job that stops part of the way returns its result with rows `pending`, and the cause in
    `summary["stopped"]`. One that cannot start raises a `ManyshotError`.

        >>> result = label("photos", "labelled")  # doctest: +SKIP
        >>> result.table[result.table.confidence < 0.8]  # doctest: +SKIP
    """
    with _progress(progress) as report:
        result = label_job(
            _reusable(images), _reusable(examples), _path(output), _options(options), report
        )
    if is_frame(images) and len(images) == len(result.table):
        result.table.index = images.index  # So that its columns can be assigned back.
    return result


def evaluate(
    truth: Source = None,
    examples: Source = None,
    *,
    output: StrPath | None = None,
    progress: bool = True,
    **options: Any,
) -> Result:
    """Label the images of `truth` and score them; without it, cross-validate the examples.

    Takes what `label` does, and `truth` in any form that `examples` may have. The summary gains
    `accuracy` or `macro_f1`, `std`, `recall` and `majority_baseline`.
    """
    with _progress(progress) as report:
        return evaluate_job(
            _reusable(truth), _reusable(examples), _path(output), _options(options), report
        )


def _progress(shown: bool) -> AbstractContextManager[Progress]:
    return progress_bars() if shown else nullcontext(no_progress)


def _options(given: dict[str, Any]) -> Options:
    return Options.named({name: _reusable(value) for name, value in given.items()})


def _reusable(source: Source) -> Source:
    return list(source) if isinstance(source, Iterator) else source


def _path(output: StrPath | None) -> AnyPath | None:
    return None if output is None else as_path(output)
