"""`manyshot collage`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from manyshot.cli import display
from manyshot.cli.flags import (
    FOR_EXPERIMENTS,
    AsJson,
    Examples,
    collages_flag,
    inputs_flag,
    output_flag,
    with_options,
)
from manyshot.cli.help import App
from manyshot.core.options import (
    CostOptions,
    FileOptions,
    GridOptions,
    Hardware,
    ImageOptions,
    Options,
)
from manyshot.core.progress import progress_bars
from manyshot.core.wording import counted, percent

app = App(help="Draw collages, which are grids of images, and learn how best to arrange them.")


@app.command()
@with_options(
    GridOptions,
    ImageOptions,
    FileOptions,
    "image_size",
    without=["pack_examples", "ask_again"],
    everyday=["collage"],
)
def build(
    options: Options,
    output: Annotated[Path, output_flag("DIR", "The folder for the collages.")],
    images: Annotated[
        list[Path] | None, Argument(help="The images, as folders, files or tables.")
    ] = None,
    info: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw the collages that this collage_info.json lists."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Draw the grids, with a collage_info.json that says what is in each cell."""
    from manyshot.papers.collageprompt.building import build_job

    with progress_bars() as progress:
        s = build_job(images or [], info, output, options, progress)
    drawn = f"Drew {counted(s['items'], 'image')} in {counted(s['collages'], 'collage')}."
    display.show(s, [drawn, f"Wrote {s['output']}"], as_json)


@app.command()
@with_options(
    *FOR_EXPERIMENTS,
    without=["arrange", "predictor", "style", "context", "context_size"],
    everyday=["model", "collage", CostOptions],
)
def collect(
    options: Options,
    output: Annotated[Path, output_flag("FILE", "The JSON file of records to write.")],
    truth: Annotated[
        Path | None,
        Argument(
            help="Labelled images to put in the collages. Default: each part of the examples in "
            "turn."
        ),
    ] = None,
    examples: Examples = None,
    groups: Annotated[
        int | None,
        collages_flag(
            min=2,
            metavar="L",
            help="How many sets of images to make, each of which fills one collage. Default: "
            "enough to use each image once.",
        ),
    ] = None,
    shuffles: Annotated[
        int | None,
        collages_flag(
            min=1,
            metavar="P",
            help="How many orders to try for each set. Default: 10, or 5 for 2x2.",
        ),
    ] = None,
    look_alikes: Annotated[
        bool,
        collages_flag(
            "--look-alikes", help="Make each set from similar images, and not random ones."
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a model collages of labelled images, and record which cells it gets right."""
    from manyshot.papers.collageprompt.collecting import CollageSampling, collect

    sampling = CollageSampling(groups, shuffles, look_alikes)
    with progress_bars() as progress:
        s = collect(truth, examples, output, sampling, options, progress)
    lines = list(display.trial_totals(s))
    if s["dry_run"]:
        lines = [f"Dry run: {counted(s['collages'], 'collage')}.", *lines]
    elif s["collages"]:
        read = f"Recorded {counted(s['collages'], 'collage')}, {percent(s['accuracy'])} right."
        lines = [read, *lines, f"Wrote {s['output']}"]
    display.show(s, lines or ["Nothing was read."], as_json)
    raise typer.Exit(display.exit_status(s))


@app.command()
@with_options(Hardware, FileOptions, "encoder", "seed")
def train(
    options: Options,
    records: Annotated[
        list[Path],
        Argument(
            help="Files from collage collect, or the CollagePrompt benchmark's pred_info.pkl."
        ),
    ],
    output: Annotated[Path, output_flag("FILE", "The safetensors file to write.")],
    kind: Annotated[
        str, Option(help="Which network to train: improved, or published, which is the paper's.")
    ] = "improved",
    images: Annotated[
        list[Path] | None,
        inputs_flag(metavar="PATH", help="For pred_info.pkl: where its images are."),
    ] = None,
    info: Annotated[
        Path | None,
        inputs_flag(
            metavar="FILE", help="For pred_info.pkl: the collage_info.json that has its labels."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Learn from such records which arrangements a model reads best, for --arrange lcp."""
    from manyshot.papers.collageprompt.building import train_job

    with progress_bars() as progress:
        s = train_job(records, images or [], info, kind, output, options, progress)
    lines = [
        f"Trained the {kind} {s['grid']} predictor on {s['training_collages']:,} collages.",
        f"On {s['validation_collages']:,} collages of other images, its accuracies are off by "
        f"{100 * s['validation_error']:.1f} points (root mean square), against "
        f"{100 * s['constant_error']:.1f} for a constant guess.",
        f"Wrote {s['output']}",
    ]
    display.show(s, lines, as_json)
