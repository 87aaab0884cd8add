"""`manyshot tune`."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from manyshot.cli import display
from manyshot.cli.flags import (
    FOR_EXPERIMENTS,
    AsJson,
    Examples,
    Models,
    numbers,
    output_flag,
    with_options,
)
from manyshot.core.declarations import Heading, names_in
from manyshot.core.errors import InputError
from manyshot.core.options import CostOptions, Hardware, InputOptions, Options
from manyshot.core.progress import progress_bars
from manyshot.core.wording import flag, percent

_AXES = ("shots", "batch_size", "image_size")
_OF_ANY_RUN = names_in(InputOptions, "store")
_ONLY_FOR_TUNING = names_in(
    Hardware, CostOptions, "model", "collage", "batch_api", "retry_failed", *_AXES
)
_NOT_TUNED = ("context", "context_size", "batch_api", "arrange", "predictor", "encoder")


def _values(what: str) -> Any:
    return Option(metavar="LIST", help=what, rich_help_panel=Heading.CANDIDATES)


@with_options(
    *FOR_EXPERIMENTS,
    "held_out",
    "margin",
    "target",
    without=["model", "collage", *_AXES, *_NOT_TUNED],
    everyday=[CostOptions, "target"],
    margin="How much accuracy to give up for a lower cost.",
    target="An accuracy that is enough, such as 0.95. A setting must be shown to reach it.",
)
def tune(
    options: Options,
    images: Annotated[
        list[str] | None,
        Argument(
            help="The images that you will label. They are only counted, to work out the cost."
        ),
    ] = None,
    examples: Examples = None,
    model: Models = None,
    shots: Annotated[str | None, _values("Numbers of examples per class, such as 0,5,20.")] = None,
    batch_size: Annotated[
        str | None, _values("Numbers of images per request, such as 10,50.")
    ] = None,
    image_size: Annotated[str | None, _values("Longest edges in pixels, such as 256,512.")] = None,
    collage: Annotated[str | None, _values("Grids of images, such as none,2x2.")] = None,
    local: Annotated[
        bool, Option(help="Include the local labeler.", rich_help_panel=Heading.CANDIDATES)
    ] = True,
    output: Annotated[Path | None, output_flag("DIR", "A folder for a report.")] = None,
    probe: Annotated[
        bool,
        Option(
            "--probe",
            help="Only test whether one model learns from examples, and how many images it can "
            "answer in one request.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare models and settings on your examples, and print the cheapest that will do."""
    from manyshot.jobs.probe import probe as run_probe
    from manyshot.jobs.tuning.comparison import TuneSpec
    from manyshot.jobs.tuning.comparison import tune as run_tune

    lists = zip(_AXES, (shots, batch_size, image_size), strict=True)
    axes: dict[str, list[Any]] = {
        n: numbers(flag(n), text) for n, text in lists if text is not None
    }
    if collage is not None:
        axes["collage"] = [None if g == "none" else g for g in map(str.strip, collage.split(","))]
    with progress_bars() as progress:
        if probe:
            summary = run_probe(examples, _probe_options(options, model, axes), progress)
        else:
            spec = TuneSpec(examples, options, model or (), local, axes, images, output)
            summary = run_tune(spec, progress)
    if choice := summary.get("choice"):
        summary["command"] = _command(images, examples or (), options, model or (), choice)
    lines = [*_verdicts(summary), *display.trial_lines(summary)] if probe else _comparison(summary)
    display.show(summary, lines, as_json)
    raise typer.Exit(display.EXIT_STOPPED if summary["stopped"] else 0)


def _probe_options(
    options: Options, models: list[str] | None, axes: dict[str, list[Any]]
) -> Options:
    given: dict[str, list[Any]] = {"model": models or [options.model], **axes}
    if several := [name for name, values in given.items() if len(values) > 1]:
        raise InputError(f"--probe takes one {flag(several[0])}.")
    return options.changed(**{name: values[0] for name, values in given.items()})


def _command(
    images: Sequence[str] | None,
    examples: Sequence[str],
    options: Options,
    models: Sequence[str],
    choice: display.Summary,
) -> str:
    from manyshot.labelers.factory import kind_of, options_for_each
    from manyshot.providers.redaction import masked_url

    name = choice["options"]["model"]
    own = next(o for o in options_for_each([*models, name], options) if o.model == name)
    carried = _OF_ANY_RUN | (names_in(*kind_of(name).uses) - _ONLY_FOR_TUNING)
    changed = {n: value for n, value in own.values().items() if n in carried and own.given(n)}
    if "base_url" in changed:
        changed["base_url"] = masked_url(changed["base_url"])
    paths = images or ["IMAGES"]
    words: list[object] = [f"./{path}" if path.startswith("-") else path for path in paths]
    for path in examples:
        words += ["--examples", path]
    for option, value in (choice["options"] | changed).items():
        if isinstance(value, bool):
            turned_off = "--single-label" if option == "multi_label" else flag(f"no_{option}")
            words.append(flag(option) if value else turned_off)
        else:
            words += [
                flag(option),
                ",".join(map(str, value)) if isinstance(value, tuple) else value,
            ]
    return shlex.join(["manyshot", "label", *map(str, words)])


def _comparison(s: display.Summary) -> Iterator[str]:
    from manyshot.jobs.tuning.standings import table

    prefix = "Dry run: " if s["dry_run"] else ""
    yield (
        f"{prefix}{s['examples']:,} examples to learn from, "
        f"{s['choosing_items']:,} to choose by, and {s['fresh_items']:,} to score the choice."
    )
    yield from display.table(table(s).cells())
    if s["dry_run"]:
        yield "Tuning takes the most if no setting is dropped early:"
    yield from display.trial_totals(s)
    if s.get("report"):
        yield f"Wrote {s['report']}"
    if s["choice"]:
        yield from (s["finding"], "", s["command"])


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
