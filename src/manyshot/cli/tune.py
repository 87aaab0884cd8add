"""`manyshot tune`."""

from collections.abc import Iterator
from typing import Annotated

import typer
from typer import Option

from manyshot.cli import display
from manyshot.cli.flags import AsJson, Examples, with_options
from manyshot.errors import InputError
from manyshot.formats import percent
from manyshot.options import Options

_FLAGS = (
    "model", "base_url", "models", "seed", "batch_size", "style", "image_size", "detail", "effort",
    "price", "budget", "dry_run", "concurrency", "timeout", "store",
)  # fmt: skip


@with_options(_FLAGS)
def tune(
    options: Options,
    examples: Examples = None,
    probe: Annotated[
        bool, Option("--probe", help="Does it learn from examples, and what batch size is safe?")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Check a model for cents, before paying for a run."""
    from manyshot.progress import progress_bars
    from manyshot.studies.probe import probe as run_probe

    if not probe:
        raise InputError("Say what to check: tune takes --probe.")
    with progress_bars() as progress:
        summary = run_probe(examples, options, progress)
    display.show(summary, [*_verdicts(summary), *display.bench_lines(summary)], as_json)
    raise typer.Exit(4 if summary["stopped"] else 0)


def _verdicts(summary: display.Summary) -> Iterator[str]:
    if learning := summary.get("learning"):
        verdict = {True: "yes", False: "no sign of it", None: "too few examples to tell"}
        yield (
            f"Learns from examples: {verdict[learning['learns']]}. With invented class names and "
            f"{learning['examples']} examples it got {percent(learning['accuracy'])} of "
            f"{learning['items']} right, where chance is {percent(learning['chance'])}."
        )
    if batches := summary.get("batches"):
        safe = summary["safe_batch_size"]
        if safe is None:
            yield "Answers stay on the right image: unknown, as it failed single plain colours."
        else:
            limit = ", the largest tried" if batches[-1]["in_place"] else ""
            yield f"Answers stay on the right image up to --batch-size {safe}{limit}."
        rows = [(str(row["batch_size"]), percent(row["right_first_time"])) for row in batches]
        yield from display.table([("Batch", "Plain colours right first time"), *rows])
