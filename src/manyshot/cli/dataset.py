"""`manyshot dataset`: example and test tables from a download."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from manyshot.cli import display
from manyshot.cli.flags import AsJson, other_flag, output_flag
from manyshot.core.errors import InputError
from manyshot.core.wording import counted


def dataset(
    name: Annotated[
        str | None,
        Argument(help="A dataset's name, or for your own data, the word folder or table."),
    ] = None,
    source: Annotated[
        Path | None, Argument(help="The unpacked download, or its label file.")
    ] = None,
    output: Annotated[Path | None, output_flag("DIR", "The folder to write.")] = None,
    shots: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Examples per class. Default: as in the list of datasets."),
    ] = None,
    test_per_class: Annotated[
        int | None,
        Option(
            min=1, metavar="N", help="Test items per class. Default: as in the list of datasets."
        ),
    ] = None,
    classes: Annotated[
        str | None, Option(metavar="NAMES", help="Comma-separated classes to keep, or all.")
    ] = None,
    seed: Annotated[
        int, other_flag(min=0, metavar="N", help="The seed for the random sample.")
    ] = 0,
    overwrite: Annotated[
        bool, other_flag("--overwrite", help="Replace existing tables that differ.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Split a labelled dataset into examples and test images.

    With no arguments, it lists the datasets that it knows.
    """
    from manyshot.papers.datasets.catalogue import dataset_named
    from manyshot.papers.datasets.prepare import prepare

    if name is None:
        _list_datasets(as_json)
        return
    known = dataset_named(name)
    if source is None:
        origin = f", from {known.url}" if known.url else ""
        raise InputError(f"Give a SOURCE after {known.name}: {known.layout}{origin}.")
    if output is None:
        raise InputError("Give a folder for the tables, with -o DIR.")
    summary = prepare(
        name,
        source,
        output,
        shots=shots,
        test_per_class=test_per_class,
        classes=classes,
        seed=seed,
        overwrite=overwrite,
    )
    counts = summary["counts"]
    command = ["manyshot", "eval", f"{output / 'test.csv'}"]
    command += ["--examples", f"{output / 'examples.csv'}"]
    if summary["multi_label"]:
        command.append("--multi-label")
    if summary["questions"]:
        command += ["--model", "PROVIDER:ID"]
    lines = [
        f"Wrote {counted(counts['examples'], 'example')} and "
        f"{counted(counts['test'], 'test item')} in "
        f"{counted(len(summary['classes']), 'class')} to {output}, "
        f"out of {counts['available']:,}.",
        f"Next: {shlex.join(command)}",
    ]
    display.show(summary, lines, as_json)


def _list_datasets(as_json: bool) -> None:
    from manyshot.papers.datasets.catalogue import DATASETS

    facts = ("name", "shots", "test_per_class", "layout", "url")
    rows = [
        (d.name, str(d.shots or "most"), str(d.test_per_class or "split"), d.url or d.layout)
        for d in DATASETS
    ]
    lines = [
        *display.table([("Name", "Examples", "Test", "Where to get it"), *rows]),
        "Counts are per class. 'split' is the whole original test split, or else a fifth.",
        "For CollagePrompt's pets, dtd and eurosat, give their split files to coop.",
        "Usage: manyshot dataset NAME SOURCE -o DIR",
    ]
    listed = [{fact: getattr(d, fact) for fact in facts} for d in DATASETS]
    display.show({"datasets": listed}, lines, as_json)
