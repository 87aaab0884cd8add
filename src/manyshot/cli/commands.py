"""The everyday commands. Each imports its job only when it runs, to keep `--help` quick."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from manyshot.cli import collage, display, study
from manyshot.cli.dataset import dataset
from manyshot.cli.flags import (
    LOCAL_MODEL_HELP,
    AsJson,
    Examples,
    inputs_flag,
    output_flag,
    with_options,
)
from manyshot.cli.help import App
from manyshot.cli.table_commands import certify, count, export, review
from manyshot.cli.tune import tune
from manyshot.core.options import (
    FOR_SCORING,
    FOR_SEARCHING,
    FOR_TEACHING,
    CostOptions,
    Hardware,
    Options,
    ProviderOptions,
)
from manyshot.core.paths import as_path
from manyshot.core.progress import Progress, progress_bars
from manyshot.core.wording import counted
from manyshot.papers import make_arranger

if TYPE_CHECKING:
    from manyshot.jobs.result import Result

_EVERYDAY_OPTIONS = ("classes", "catch", "model", "escalate_to", CostOptions)

app = App()


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"manyshot {version('manyshot')}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Label images from examples with no training, and know how far to trust the labels."""


@with_options(Options, everyday=_EVERYDAY_OPTIONS)
def label(
    options: Options,
    images: Annotated[
        list[str], Argument(help="The images to label: folders, archives, files, tables or URLs.")
    ],
    examples: Examples = None,
    output: Annotated[str, output_flag("PATH", "The table to write.")] = "labels.csv",
    as_json: AsJson = False,
) -> None:
    """Label images, and write a table with a row for each."""
    from manyshot.jobs.label import label_job

    path = as_path(output)
    _run(partial(label_job, images, examples, path, options, make_arranger=make_arranger), as_json)


@with_options(*FOR_SEARCHING, everyday=["model"], model=LOCAL_MODEL_HELP)
def search(
    options: Options,
    images: Annotated[
        list[str], Argument(help="The images to search: folders, archives, files, tables or URLs.")
    ],
    text: Annotated[
        list[str] | None, Option(metavar="WORDS", help="What to look for. May be repeated.")
    ] = None,
    like: Annotated[
        list[str] | None,
        Option(metavar="IMAGE", help="An image of it, or a folder of some. May be repeated."),
    ] = None,
    output: Annotated[str, output_flag("PATH", "The table to write.")] = "search.csv",
    top: Annotated[int | None, Option(metavar="N", help="Write only the best N rows.")] = None,
    as_json: AsJson = False,
) -> None:
    """Rank images by words, by example images, or by both."""
    from manyshot.jobs.search import search_job

    with progress_bars() as progress:
        found = search_job(images, text or (), like, as_path(output), options, progress, top)
    lines = [f"{best['score']:6.1f}  {best['image']}" for best in found.summary["best"]]
    wrote = f"Wrote {counted(found.summary['rows'], 'row')} to {output}, best first."
    display.show(found.summary, [" Score  Image", *lines, wrote], as_json)


@with_options(*FOR_TEACHING, everyday=["model"], model=LOCAL_MODEL_HELP)
def fit(
    options: Options,
    output: Annotated[str, output_flag("NAME.manyshot", "The file to write.")],
    images: Annotated[
        list[str] | None,
        Argument(
            help="Only with --escalate-to: unlabelled images, on which that model teaches the "
            "local labeler."
        ),
    ] = None,
    examples: Examples = None,
    as_json: AsJson = False,
) -> None:
    """Save a labeler, so that you can label later without the examples.

    To use it, give label the saved file as its --model.
    """
    from manyshot.encoders.presets import ModelCache
    from manyshot.jobs.fit import fit_job

    with progress_bars() as progress:
        _, summary = fit_job(
            examples, as_path(output), options, progress, ModelCache(), images or None
        )
    display.show_fit(summary, as_json)


@with_options(Options, everyday=_EVERYDAY_OPTIONS)
def evaluate(
    options: Options,
    truth: Annotated[
        str | None, Argument(help="Labelled images to test on, as a folder or table.")
    ] = None,
    examples: Examples = None,
    output: Annotated[
        str | None,
        output_flag("PATH", "A folder for a report, or the name of a table of predictions."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure the accuracy to expect, on images whose labels you know.

    It labels the images of TRUTH, and compares. Without TRUTH, it tests on each part of the
    examples in turn, and learns from the rest.
    """
    from manyshot.jobs.evaluate import evaluate_job

    path = None if output is None else as_path(output)
    _run(
        lambda progress: evaluate_job(truth, examples, path, options, progress, make_arranger),
        as_json,
    )


@with_options(*FOR_SCORING, classes="Class names, as in cat,dog, or a file that lists them.")
def score(
    options: Options,
    predictions: Annotated[str, Argument(help="A table of predictions, from any tool.")],
    truth: Annotated[str, Argument(help="The right labels, as a folder or table.")],
    prediction_column: Annotated[
        str | None,
        inputs_flag(
            metavar="HEADING",
            help="The column of PREDICTIONS that has the labels. --label-column is for TRUTH.",
        ),
    ] = None,
    against: Annotated[
        str | None,
        Option(metavar="PATH", help="Other predictions, to compare with image by image."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare a table of predictions with the right labels.

    A row that is missing or unanswered counts as wrong.
    """
    from manyshot.jobs.score import score_job

    summary = score_job(predictions, truth, options, prediction_column, against)
    display.show_summary(summary, as_json)


@with_options(
    ProviderOptions,
    Hardware,
    "style",
    "batch_size",
    "budget",
    "seed",
    "store",
    everyday=["model", "budget"],
)
def demo(options: Options, as_json: AsJson = False) -> None:
    """Watch accuracy rise with examples, on handwritten digits."""
    from manyshot.jobs.demo import demo_job

    with progress_bars() as progress:
        points = demo_job(options, progress)
    display.show_demo(points, as_json)


# `manyshot --help` lists the commands in this order.
_MODELS, _EXPERIMENTS = "Trying, comparing and saving models", "Experiments"
for command in (label, search, review, certify, count, export):
    app.command(rich_help_panel="Everyday commands")(command)
for command in (demo, evaluate, score, tune, fit):
    app.command("eval" if command is evaluate else None, rich_help_panel=_MODELS)(command)
app.command(rich_help_panel=_EXPERIMENTS)(dataset)
app.add_typer(study.app, name="study", rich_help_panel=_EXPERIMENTS)
app.add_typer(collage.app, name="collage", rich_help_panel=_EXPERIMENTS)


def _run(job: Callable[[Progress], "Result"], as_json: bool) -> None:
    from manyshot.jobs.result import Interrupted

    try:
        with progress_bars() as progress:
            summary = job(progress).summary
    except Interrupted as interruption:
        summary = interruption.result.summary
    display.show_summary(summary, as_json)
    raise typer.Exit(display.exit_status(summary))
