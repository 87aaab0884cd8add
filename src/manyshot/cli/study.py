"""`manyshot study`."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from manyshot.cli import display
from manyshot.cli.flags import (
    FOR_EXPERIMENTS,
    AsJson,
    Command,
    Examples,
    Models,
    collages_flag,
    gathering,
    numbers,
    other_flag,
    output_flag,
    with_options,
)
from manyshot.cli.help import App
from manyshot.core.declarations import names_in
from manyshot.core.options import CostOptions, GridOptions, Hardware, Options
from manyshot.core.progress import progress_bars

if TYPE_CHECKING:
    from manyshot.papers.experiment import Findings, Study, StudySpec

app = App(help="Run an experiment from the ManyICL or CollagePrompt paper, and write a report.")

Truth = Annotated[
    str, Argument(help="Labelled images or questions to test on, as a folder or table.")
]
Output = Annotated[Path, output_flag("DIR", "The folder for the report.")]
Shots = Annotated[
    str | None,
    Option(
        "--shots",
        metavar="LIST",
        help="Numbers of examples per class to try. Default: 0,1,2,5,10 and so on.",
    ),
]
Seeds = Annotated[
    str,
    other_flag(
        "--seeds",
        metavar="N|LIST",
        help="How many times to repeat with other examples, or a list of seeds.",
    ),
]


def _spec(
    options: Options,
    truth: Truth,
    output: Output,
    examples: Examples = None,
    model: Models = None,
    shots: Shots = None,
    seeds: Seeds = "1",
) -> "StudySpec":
    from manyshot.papers.experiment import StudySpec

    listed = numbers("--seeds", seeds)
    if "," not in seeds and listed != [0]:
        listed = list(range(options.seed, options.seed + listed[0]))
    counts = None if shots is None else numbers("--shots", shots)
    return StudySpec(truth, examples, output, options, model or ["local"], listed, counts)


def _with_spec(*left_out: str, also: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Give a command the flags that studies share, which reach it as one `spec` argument."""
    flags = [p for p in signature(_spec).parameters.values() if p.name not in left_out]
    collages = names_in(GridOptions) - names_in(Hardware, "seed", *also)
    without = ["model", "shots", "context", *collages, *left_out]
    options = with_options(*FOR_EXPERIMENTS, without=without, everyday=[CostOptions])
    return lambda command: options(gathering("spec", flags, _spec)(command))


@app.command()
@_with_spec("context_size")
def shots(
    spec: "StudySpec",
    local: Annotated[bool, Option(help="Plot the local labeler beside prompted models.")] = True,
    as_json: AsJson = False,
) -> None:
    """Find how many examples are enough (ManyICL, Figure 2 and Table 2)."""
    from manyshot.papers.manyicl.shots_study import study_shots

    _run(partial(study_shots, with_local=local), spec, as_json)


@app.command()
@_with_spec("context_size", "batch_size")
def batching(
    spec: "StudySpec",
    sizes: Annotated[
        str,
        Option(
            "--batch-size",
            "--batch-sizes",
            metavar="LIST",
            help="Numbers of images per request to try.",
        ),
    ] = "1,2,5,10,25,50",
    as_json: AsJson = False,
) -> None:
    """Measure accuracy against the number of images in a request (ManyICL, Figure 3)."""
    from manyshot.papers.manyicl.curves import study_batching

    _run(partial(study_batching, sizes=numbers("--batch-size", sizes)), spec, as_json)


@app.command()
@_with_spec("shots", "batch_size", "reshuffle")
def ablation(spec: "StudySpec", as_json: AsJson = False) -> None:
    """Test whether seeing other images helps a model that has no examples (ManyICL, Figure 4)."""
    from manyshot.papers.manyicl.ablation import study_ablation

    _run(study_ablation, spec, as_json)


@app.command()
@_with_spec("context_size", "style", "reshuffle")
def prompts(
    spec: "StudySpec",
    styles: Annotated[
        str,
        Option(
            metavar="LIST",
            help="The wordings to try. The others are compared with the first, which is also "
            "run with --reshuffle.",
        ),
    ] = "paper,paper2,paper3,compact,json",
    as_json: AsJson = False,
) -> None:
    """Compare the accuracy and cost of different wordings of the prompt (ManyICL, Figure 5)."""
    from manyshot.papers.manyicl.curves import study_prompts

    _run(
        partial(study_prompts, styles=[style.strip() for style in styles.split(",")]), spec, as_json
    )


@app.command()
@_with_spec("context_size", "seeds", "batch_api", "concurrency", "retry_failed")
def cost(spec: "StudySpec", as_json: AsJson = False) -> None:
    """Measure time and cost with and without examples and batching (ManyICL, Table 3).

    It sends fresh requests each time, and never reuses stored replies.
    """
    from manyshot.papers.manyicl.latency import study_cost

    _run(study_cost, spec, as_json)


@app.command()
@_with_spec("context_size", "style", also=("encoder", "cell_numbers", "gutter", "pack_examples"))
def collage(
    spec: "StudySpec",
    grids: Annotated[
        str,
        Option("--collage", "--grids", metavar="LIST", help="The grids to try, from 2x2 to 5x5."),
    ] = "2x2,3x3",
    predictor: Annotated[
        list[Path] | None,
        collages_flag(metavar="FILE", help="A file from manyshot collage train. May be repeated."),
    ] = None,
    shuffles: Annotated[
        int,
        collages_flag(
            min=1, metavar="N", help="How many random orders to try for each collage's images."
        ),
    ] = 5,
    search_collages: Annotated[
        int,
        collages_flag(min=0, metavar="N", help="How many collages to compare search methods on."),
    ] = 20,
    as_json: AsJson = False,
) -> None:
    """Compare the accuracy and cost of grids, and of ways to arrange them (CollagePrompt)."""
    from manyshot.papers.collageprompt.collage_study import Scope, study_collage

    sizes = sorted({grid.strip() for grid in grids.split(",")})

    _run(
        partial(study_collage, scope=Scope(sizes, predictor or [], shuffles, search_collages)),
        spec,
        as_json,
    )


def _run(design: Callable[["Study"], "Findings"], spec: "StudySpec", as_json: bool) -> None:
    from manyshot.papers.experiment import run_study

    with progress_bars() as progress:
        summary = run_study(design, spec, progress)
    display.show_study(summary, as_json)
    raise typer.Exit(display.exit_status(summary))
