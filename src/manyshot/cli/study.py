"""`manyshot study`."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from manyshot.cli import display
from manyshot.cli.flags import COLLAGE, AsJson, Examples, Models, all_but, numbers, with_options
from manyshot.options import Options

if TYPE_CHECKING:
    from manyshot.studies.study import Findings, Study

app = typer.Typer(no_args_is_help=True, help="Run an experiment of the papers, and write a report.")

Truth = Annotated[Path, Argument(help="Labelled test items: a folder or table.")]
Output = Annotated[Path, Option("--output", "-o", help="The folder for the report.")]
Shots = Annotated[
    str | None,
    Option("--shots", metavar="LIST", help="Examples per class. Default: 0,1,2,5,10 and so on."),
]
Seeds = Annotated[
    str, Option("--seeds", metavar="N|LIST", help="How many seeds, from --seed on, or a list.")
]

Design = Callable[["Study"], "Findings"]


def study_command(
    *left_out: str, kept: Sequence[str] = ()
) -> Callable[[Callable[..., Design]], None]:
    """Register a function that takes a study's own flags, and returns its design."""

    def register(choose_design: Callable[..., Design]) -> None:
        def command(
            options: Options,
            truth: Truth,
            output: Output,
            examples: Examples = None,
            model: Models = None,
            shots: Shots = None,
            seeds: Seeds = "1",
            as_json: AsJson = False,
            **own: Any,
        ) -> None:
            from manyshot.progress import progress_bars
            from manyshot.studies.study import Request, run_study

            models, counts = (
                model or ["local"],
                None if shots is None else numbers("--shots", shots),
            )
            request = Request(
                truth, examples, output, options, models, _seeds(seeds, options), counts
            )
            with progress_bars() as progress:
                summary = run_study(choose_design(**own), request, progress)
            display.show_study(summary, as_json)
            raise typer.Exit(display.exit_status(summary))

        parameters = {**signature(command).parameters, **signature(choose_design).parameters}
        vars(command)["__signature__"] = Signature(
            [
                p.replace(kind=p.KEYWORD_ONLY)
                for n, p in parameters.items()
                if n not in ("own", *left_out)
            ]
        )
        shared = with_options([*all_but("model", "shots", "context", *COLLAGE, *left_out), *kept])
        app.command(choose_design.__name__, help=choose_design.__doc__)(shared(command))

    return register


@study_command("context_size")
def shots(
    local: Annotated[bool, Option(help="Draw the local labeler beside prompted models.")] = True,
) -> Design:
    """The score against the number of examples (ManyICL, Figure 2 and Table 2)."""
    from manyshot.studies.shots import study_shots

    return partial(study_shots, with_local=local)


@study_command("context_size", "batch_size")
def batching(
    sizes: Annotated[
        str, Option("--batch-size", "--batch-sizes", metavar="LIST", help="Queries per request.")
    ] = "1,2,5,10,25,50",
) -> Design:
    """The score against batch size, zero-shot and at the best of --shots (Figure 3)."""
    from manyshot.studies.batching import study_batching

    return partial(study_batching, sizes=numbers("--batch-size", sizes))


@study_command("shots", "batch_size", "reshuffle")
def ablation() -> Design:
    """Which part of a batch helps a zero-shot query (Figure 4)."""
    from manyshot.studies.ablation import study_ablation

    return study_ablation


@study_command("context_size", "style", "reshuffle")
def prompts(
    styles: Annotated[
        str, Option(metavar="LIST", help="The first is the baseline, and is also run reshuffled.")
    ] = "paper,paper2,paper3,compact,json",
) -> Design:
    """The score and cost of each prompt, and of reshuffling the examples (Figure 5)."""
    from manyshot.studies.prompts import study_prompts

    return partial(study_prompts, styles=[style.strip() for style in styles.split(",")])


@study_command("context_size", "seeds", "batch_api", "concurrency", "retry_failed")
def cost() -> Design:
    """Latency and cost with and without examples and batching, from fresh requests (Table 3)."""
    from manyshot.studies.cost import study_cost

    return study_cost


@study_command("context_size", "style", kept=("encoder", "cell_numbers", "gutter", "pack_examples"))
def collage(
    grids: Annotated[
        str, Option("--collage", "--grids", metavar="LIST", help="From 2x2 to 5x5.")
    ] = "2x2,3x3",
    predictor: Annotated[
        list[Path] | None, Option(help="From manyshot collage train. May be repeated.")
    ] = None,
    shuffles: Annotated[int, Option(min=1, help="Random arrangements of each group.")] = 5,
    search_collages: Annotated[
        int, Option(min=0, help="How many collages to compare search methods on.")
    ] = 20,
) -> Design:
    """Accuracy and cost by grid and arranger, and the effects of layout (CollagePrompt)."""
    from manyshot.studies.collage.design import Scope, study_collage

    sizes = sorted({grid.strip() for grid in grids.split(",")})
    return partial(study_collage, scope=Scope(sizes, predictor or [], shuffles, search_collages))


def _seeds(text: str, options: Options) -> list[int]:
    given = numbers("--seeds", text)
    if "," in text or given == [0]:
        return given
    return list(range(options.seed, options.seed + given[0]))
