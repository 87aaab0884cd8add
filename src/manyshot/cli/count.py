"""`manyshot count`."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

from manyshot.cli import display
from manyshot.cli.columns import Summary, table
from manyshot.cli.flags import AsJson, with_options
from manyshot.cli.trust import Predictions
from manyshot.core.options import (
    FileOptions,
    Options,
)
from manyshot.core.paths import as_path

_ROWS_TO_LIST = 60


@with_options(FileOptions, store="The --store that label was given, if any.")
def count(
    options: Options,
    predictions: Predictions,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also count for each value of this column.")
    ] = None,
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A folder for the counts and their plots, or the name of a table.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate how many images truly have each class, allowing for the model's mistakes."""
    from manyshot.jobs.count import count_job

    path = as_path(output) if output else None
    summary = count_job(predictions, by, path, options.overwrite, options.store)
    display.show(summary, _lines(summary), as_json)


def _lines(s: Summary) -> Iterator[str]:
    from manyshot.report.count_report import count_tables, method_of

    for found in count_tables(s):
        headings, *cells = found.cells()
        yield from table([headings, *cells[:_ROWS_TO_LIST]])
        if len(cells) > _ROWS_TO_LIST:
            yield f"  and {len(cells) - _ROWS_TO_LIST:,} more rows, which -o and --json give"
        yield ""
    yield method_of(s)
    if s["uncounted"]:
        rows = (f"{count:,} {status}" for status, count in s["uncounted"].items())
        yield f"Not counted: {', '.join(rows)}."
    yield from (f"Wrote {s[key]}" for key in ("output", "report") if key in s)
    if "output" not in s:
        yield "For a table and plots, add -o DIR."
