"""The Python API. Options are the command line's, with underscores: see docs/options.md."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from manyshot.core.errors import InputError
from manyshot.core.keywords import (
    CountKeywords,
    EmbedKeywords,
    ExportKeywords,
    FitKeywords,
    LabelKeywords,
    ScoreKeywords,
    SearchKeywords,
)
from manyshot.core.options import Options
from manyshot.core.paths import AnyPath, StrPath, as_path, is_remote
from manyshot.core.progress import Progress, no_progress, progress_bars
from manyshot.core.terminal import logging_to_stderr
from manyshot.encoders.presets import ModelCache
from manyshot.images.decoding import forget_pictures
from manyshot.inputs.layouts.single_images import is_open_file
from manyshot.inputs.layouts.tabular import is_frame
from manyshot.inputs.sources import Source
from manyshot.jobs.evaluate import evaluate_job
from manyshot.jobs.label import label_job
from manyshot.jobs.result import Outcome, Result
from manyshot.labelers.factory import SAVED_SUFFIX, is_saved
from manyshot.papers import make_arranger

if TYPE_CHECKING:
    from manyshot.jobs.search import Ranking
    from manyshot.labelers.local.saved import LocalFit


def label(
    images: Source,
    examples: Source = None,
    *,
    output: StrPath | None = None,
    progress: bool = True,
    **options: Unpack[LabelKeywords],
) -> Result:
    """Label images from examples, class names or both.

    `images` is a path, DataFrame, `datasets.Dataset`, PIL image, array, open file or its bytes, or
    a list of these. `examples` is a path, DataFrame or dataset with labels, `(image, label)` pairs,
    a mapping from class to images, or a list of these. docs/inputs.md has the layouts. With
    `output`, the table is also written there. A path may be a URL, such as `s3://bucket/photos`.

    A job that stops part of the way returns its result with rows `pending`, and the cause in
    `summary["stopped"]`. One that cannot start raises a `ManyshotError`.

        >>> result = label("photos", "labelled")  # doctest: +SKIP
        >>> result.table[result.table.confidence < 0.8]  # doctest: +SKIP
    """
    return _label(images, examples, output, progress, _options(options))


def evaluate(
    truth: Source = None,
    examples: Source = None,
    *,
    output: StrPath | None = None,
    progress: bool = True,
    **options: Unpack[LabelKeywords],
) -> Result:
    """Label the images of `truth` and score them; without it, cross-validate the examples.

    Takes what `label` does, and `truth` in any form that `examples` may have. The summary gains
    `balanced_accuracy` and `accuracy`, or `macro_f1`; and `std`, `recall` and `majority_baseline`.
    """
    with _running(progress) as report:
        return evaluate_job(
            _reusable(truth),
            _reusable(examples),
            _path(output),
            _options(options),
            report,
            make_arranger,
        )


class FittedLabeler:
    """A local labeler that needs no examples any more. `fit` and `load` return one.

    Its encoders are loaded when they are first needed, and then kept.
    """

    __module__ = "manyshot"  # A pickle names its class by this, and the modules below may move.

    def __init__(self, fit: LocalFit, options: Options, models: ModelCache | None = None) -> None:
        self._fit, self._options, self._models = fit, options, models or ModelCache()

    @property
    def classes(self) -> tuple[str, ...]:
        return self._fit.task.classes

    def label(
        self,
        images: Source,
        *,
        output: StrPath | None = None,
        progress: bool = True,
        **options: Unpack[LabelKeywords],
    ) -> Result:
        """As `manyshot.label` does, without examples or a `model`."""
        _refuse_another_fit(options)
        chosen = _options({**self._options.values(), **options})
        return _label(images, None, output, progress, chosen, self._fit, self._models)

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write one `.manyshot` file. Without `overwrite`, it replaces only another such file."""
        from manyshot.jobs.fit import check_labeler_output
        from manyshot.labelers.local.labeler_file import write_fit

        check_labeler_output(output := as_path(path), overwrite)
        write_fit(output, self._fit)

    def __repr__(self) -> str:
        return f"FittedLabeler(model={self._options.model!r}, classes={len(self.classes)})"

    def __getstate__(self) -> tuple[bytes, dict[str, Any]]:
        from manyshot.labelers.local.labeler_file import to_bytes

        return to_bytes(self._fit), self._options.values()

    def __setstate__(self, state: tuple[bytes, dict[str, Any]]) -> None:
        from manyshot.labelers.local.labeler_file import from_bytes

        self._fit = from_bytes(state[0], "The pickled labeler")
        self._options, self._models = Options.named(state[1]), ModelCache()


def fit(
    examples: Source = None,
    *,
    images: Source = None,
    output: StrPath | None = None,
    progress: bool = True,
    **options: Unpack[FitKeywords],
) -> FittedLabeler:
    """Fit a local labeler to examples, class names or both. With `output`, also save it there.

    With unlabelled `images` and `escalate_to`, that model's answers about some of them teach it.

    >>> labeler = fit("labelled", output="pets.manyshot")  # doctest: +SKIP
    >>> labeler.label("photos").table  # doctest: +SKIP
    """
    from manyshot.jobs.fit import fit_job

    chosen, models = _options(options), ModelCache()
    with _running(progress) as report:
        fitted, _ = fit_job(
            _reusable(examples), _path(output), chosen, report, models, _reusable(images)
        )
    return FittedLabeler(fitted, _options({"model": chosen.model, "store": chosen.store}), models)


def load(path: StrPath, **options: Unpack[LabelKeywords]) -> FittedLabeler:
    """Open a labeler that `fit` saved. The options, such as `store`, hold for each `label`."""
    from manyshot.labelers.local.labeler_file import read_fit

    _refuse_another_fit(options)
    if not is_saved(str(file := as_path(path))):
        raise InputError(f"{file} is not a saved labeler, whose name ends in {SAVED_SUFFIX}.")
    return FittedLabeler(read_fit(file), _options({**options, "model": str(file)}))


def embed(
    images: Source, *, progress: bool = True, **options: Unpack[EmbedKeywords]
) -> NDArray[np.float32]:
    """The features of a local or saved `model`, as (images, dimensions).

    The rows are in the order of `label`'s. An image that cannot be read raises an `InputError`.
    """
    from manyshot.jobs.embed import embed_job

    with _running(progress) as report:
        return embed_job(_reusable(images), _options(options), report)


def search(
    images: Source,
    text: str | Iterable[str] | None = None,
    like: Source = None,
    *,
    top: int | None = None,
    output: StrPath | None = None,
    progress: bool = True,
    **options: Unpack[SearchKeywords],
) -> Ranking:
    """Rank images by words, by the images in `like`, or by both. `top` keeps only so many.

    >>> search("photos", "a river", top=50).table  # doctest: +SKIP
    """
    from manyshot.jobs.search import search_job

    texts, chosen = [text] if isinstance(text, str) else list(text or ()), _options(options)
    with _running(progress) as report:
        return search_job(
            _reusable(images), texts, _reusable(like), _path(output), chosen, report, top
        )


def count(
    predictions: StrPath | Result,
    *,
    by: str | None = None,
    groups: bool = False,
    group_by: str | None = None,
    output: StrPath | None = None,
    progress: bool = True,
    **options: Unpack[CountKeywords],
) -> Outcome:
    """Estimate how many images, things or groups truly have each class.

    The `table` has a row for each class, or with `by`, for each class and value of that column.

    >>> count("labels.csv", by="site").table  # doctest: +SKIP
    """
    from manyshot.jobs.count import count_attributes
    from manyshot.report.count_report import count_rows

    chosen = _options(options, CountKeywords)
    group_by = group_by or ("group" if groups else None)
    settings = chosen.overwrite, chosen.store, group_by, chosen.background
    with _running(progress):
        summary = count_attributes(
            _written(predictions), chosen.attribute, by, _path(output), *settings
        )
    each = summary.get("attributes", {}).items()
    rows = [{"attribute": name} | row for name, one in each for row in count_rows(one)]
    return Outcome(summary, rows or count_rows(summary))


def score(
    predictions: Source | Result,
    truth: Source,
    *,
    prediction_column: str | None = None,
    against: Source | Result = None,
    progress: bool = True,
    **options: Unpack[ScoreKeywords],
) -> Outcome:
    """Compare predictions with the right labels. Both may have any form that examples may.

    The `table` has each class's `support`, `recall`, `precision` and `f1`.
    """
    from manyshot.jobs.score import score_job

    first, other = (
        (one.path or one.table) if isinstance(one, Result) else _reusable(one)
        for one in (predictions, against)
    )
    chosen, keys = _options(options, ScoreKeywords), ("support", "recall", "precision", "f1")
    with _running(progress):
        summary = score_job(first, _reusable(truth), chosen, prediction_column, other)
    names = summary.get("f1", ())
    return Outcome(summary, [{"class": n} | {k: summary[k].get(n) for k in keys} for n in names])


def certify(
    predictions: StrPath | Result,
    *,
    attribute: str | None = None,
    max_error: float | None = None,
    draw: int | None = None,
    per_class: bool = False,
    catch: str | Sequence[str] | None = None,
    catch_rate: float | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Outcome:
    """Take an audit's next step, which `summary["stage"]` names.

    While `planning`, the `table` has the forecast. While `checking`, a person must label the rows
    of the file `summary["checks"]`. Once `certified`, the `table` has each class's coverage.
    """
    from manyshot.jobs.certify import CertifySettings, certify_job
    from manyshot.labels.attributes import one_table

    chosen = _options({"attribute": attribute, "seed": seed})
    settings = CertifySettings(max_error, draw, per_class, chosen.seed, catch, catch_rate)
    with _running(progress):
        table, _ = one_table(_written(predictions), chosen.attribute)
        summary = certify_job(table, settings)
    classes = [{"class": name, **one} for name, one in summary.get("classes", {}).items()]
    return Outcome(summary, summary.get("forecast") or classes)


def export(
    predictions: StrPath | Result,
    output: StrPath,
    *,
    format: str | None = None,
    split: str | Sequence[float] | None = None,
    trusted: bool = False,
    copy: bool = False,
    image_url: str | None = None,
    progress: bool = True,
    **options: Unpack[ExportKeywords],
) -> Outcome:
    """Write the labels, with people's corrections, as a table, a dataset or another tool's file.

    >>> export("labels.csv", "set", format="yolo", split=[0.8, 0.1, 0.1])  # doctest: +SKIP
    """
    from manyshot.jobs.export import export_job

    chosen = _options(options, ExportKeywords)
    with _running(progress) as report:
        summary = export_job(
            _written(predictions),
            _local(output),
            format=format,
            attribute=chosen.attribute,
            split=split,
            seed=chosen.seed,
            trusted=trusted,
            copy=copy,
            image_url=image_url,
            multi_label=chosen.multi_label,
            overwrite=chosen.overwrite,
            progress=report,
        )
    return Outcome(summary)


def _written(predictions: StrPath | Result) -> Path:
    """People's labels and the run's record lie beside the table, so it must be a file."""
    path = predictions.path if isinstance(predictions, Result) else predictions
    if not (isinstance(path, str | os.PathLike) or is_remote(path)):
        raise InputError('Give the path of a table, or a result with one, as output="labels.csv".')
    return _local(path)


def _local(given: Any) -> Path:
    if not isinstance(path := as_path(given), Path):
        raise InputError(f"{given} must be on this machine.")
    return path


def _label(
    images: Source,
    examples: Source,
    output: StrPath | None,
    progress: bool,
    options: Options,
    fit: LocalFit | None = None,
    models: ModelCache | None = None,
) -> Result:
    with _running(progress) as report:
        result = label_job(
            _reusable(images),
            _reusable(examples),
            _path(output),
            options,
            report,
            fit,
            models,
            make_arranger,
        )
    if is_frame(images) and len(images) == len(result.table):
        result.table.index = images.index  # So that its columns can be assigned back.
    return result


def _refuse_another_fit(options: Mapping[str, Any]) -> None:
    if given := options.keys() & {"model", "examples"}:
        raise InputError(f"This labeler is fitted already, so leave {min(given)} out.")


@contextmanager
def _running(shows_progress: bool) -> Iterator[Progress]:
    try:
        with _progress(shows_progress) as report:
            yield report
    finally:
        forget_pictures()


@contextmanager
def _progress(shown: bool) -> Iterator[Progress]:
    """With the bars goes what was understood, unless the program has set up logging of its own."""
    if not shown:
        yield no_progress
        return
    is_heard = logging.getLogger("manyshot").hasHandlers()
    with (
        nullcontext() if is_heard else logging_to_stderr(),
        progress_bars(or_lines=False) as report,
    ):
        yield report


def _options(given: Mapping[str, Any], keywords: type = LabelKeywords) -> Options:
    options = Options.named({name: _reusable(value) for name, value in given.items()})
    if unused := keywords is not LabelKeywords and given.keys() - keywords.__annotations__.keys():
        raise TypeError(f"This function has no use for the option {min(unused)!r}.")
    return options


def _reusable(source: Source) -> Source:
    return list(source) if isinstance(source, Iterator) and not is_open_file(source) else source


def _path(output: StrPath | None) -> AnyPath | None:
    return None if output is None else as_path(output)
