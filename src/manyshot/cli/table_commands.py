"""The commands that work on a table of labels: review, certify, count and export."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from manyshot.cli import display
from manyshot.cli.display import Summary
from manyshot.cli.flags import (
    LOCAL_MODEL_HELP,
    AsJson,
    Examples,
    collection_flag,
    other_flag,
    output_flag,
    with_options,
)
from manyshot.core.options import FOR_COUNTING, FOR_EXPORTING, Hardware, InputOptions, Options
from manyshot.core.paths import as_path
from manyshot.core.progress import progress_bars
from manyshot.core.task import NO_CLASS
from manyshot.core.terminal import printable
from manyshot.core.wording import abridged, counted, percent, upper_limit

Predictions = Annotated[Path, Argument(help="A table of predictions, such as labels.csv.")]

_ROWS_TO_LIST = 60
_WHICH_ATTRIBUTE = "Which attribute, if label was given several."
_EXPORTED = ("files", "images", "sidecars", "tasks", "labels", "items")
_ONLY_BOXES = "A certificate covers the labels of the boxes that were found, not what was missed."


@with_options(
    InputOptions,
    Hardware,
    "find",
    "model",
    "seed",
    "store",
    everyday=["classes"],
    model=LOCAL_MODEL_HELP,
)
def review(
    options: Options,
    predictions: Annotated[
        Path, Argument(help="A table of predictions, or a folder or archive of unlabelled images.")
    ],
    examples: Examples = None,
    output: Annotated[
        Path, output_flag("PATH", "If you give a folder, the table for its labels.")
    ] = Path("labels.csv"),
    port: Annotated[
        int,
        other_flag(min=0, max=65535, metavar="N", help="The page's port. 0 takes any free one."),
    ] = 0,
    browser: Annotated[bool, other_flag(help="Open the page in a browser.")] = True,
) -> None:
    """Accept, correct and audit labels on a local web page."""
    from manyshot.labels.attributes import AttributeTables, one_table
    from manyshot.review.server import serve
    from manyshot.review.session import Session
    from manyshot.review.starting import is_unlabelled, start_table

    tables = AttributeTables(predictions)
    if not (tables.names or tables.missing) and is_unlabelled(predictions):
        predictions = start_table(predictions, output, options.reading)
    predictions, attribute = one_table(predictions, options.attribute)
    options = options.changed(attribute=attribute)
    session = Session(predictions, examples, options)

    def announce(url: str) -> None:
        saved = f"Each decision is saved at once in {session.table.corrections.path}. Ctrl-C stops."
        print(printable(f"Review at {url}\n{saved}"), flush=True)

    try:
        serve(session, port, announce, browser)
    finally:
        if tables.names:  # The joined table shows what the review has changed.
            AttributeTables.up_to_date(tables.path).rewrite()


@with_options("attribute", everyday=["attribute"], attribute=_WHICH_ATTRIBUTE)
def certify(
    options: Options,
    predictions: Predictions,
    max_error: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="The share of certified labels that may be wrong, such as 0.03. It cannot be "
            "changed after --draw.",
        ),
    ] = None,
    draw: Annotated[
        int | None, Option(metavar="N", help="Draw this many rows at random for a person to check.")
    ] = None,
    per_class: Annotated[
        bool,
        collection_flag(
            "--per-class", help="Keep each class within --max-error. This takes more checks."
        ),
    ] = False,
    catch: Annotated[
        str | None,
        collection_flag(
            metavar="NAMES",
            help="Also put a limit on how many images of these classes were missed. Default: "
            "the --catch that label was given.",
        ),
    ] = None,
    catch_rate: Annotated[
        float | None,
        collection_flag(
            metavar="SHARE", help="The share of those classes' images to be caught, such as 0.95."
        ),
    ] = None,
    seed: Annotated[int, other_flag(metavar="N", help="The seed for the random sample.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Mark the labels whose error is within a bound, from a person's check of a random sample."""
    from manyshot.jobs.certify import CertifySettings, certify_job
    from manyshot.labels.attributes import one_table

    predictions, _ = one_table(predictions, options.attribute)
    summary = certify_job(
        predictions, CertifySettings(max_error, draw, per_class, seed, catch, catch_rate)
    )
    lines = {"planning": _plan, "checking": _checking, "certified": _certificate}[summary["stage"]]
    limit = [_ONLY_BOXES] * summary["covers_only_boxes"]
    display.show(summary, [*lines(summary, shlex.quote(str(predictions))), *limit], as_json)
    if summary["stage"] == "checking" and draw is None:
        raise typer.Exit(display.EXIT_STOPPED)


@with_options(
    *FOR_COUNTING,
    attribute="Which attribute to count, if label was given several. Default: each in turn.",
    store="The --store that label was given, if any.",
    background="The class that means that nothing is there, where groups are counted.",
)
def count(
    options: Options,
    predictions: Predictions,
    by: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Also count for each value of this column, or for each folder:N, image, group, "
            "year, month, day or hour.",
        ),
    ] = None,
    groups: Annotated[
        bool,
        Option(
            "--groups",
            "--events",
            help="Count each group of the table, such as a sequence of frames, just once.",
        ),
    ] = False,
    group_by: Annotated[
        str | None,
        Option(
            metavar="HOW",
            help="As --groups, for the groups of another column, of folder:N, or of a gap in "
            "capture time such as 60s.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        output_flag("PATH", "A folder for the counts and their plots, or the name of a table."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate how many images, things or groups truly have each class."""
    from manyshot.jobs.count import count_attributes

    path = as_path(output) if output else None
    group_by = group_by or ("group" if groups else None)
    settings = options.overwrite, options.store, group_by, options.background
    summary = count_attributes(predictions, options.attribute, by, path, *settings)
    display.show(summary, display.each_attribute(summary, _counts), as_json)


@with_options(
    *FOR_EXPORTING,
    attribute="Which attribute, if label was given several. A table takes them all by default.",
)
def export(
    options: Options,
    predictions: Predictions,
    output: Annotated[
        Path,
        output_flag(
            "PATH",
            "A .csv, .tsv, .jsonl, .parquet or .xlsx table, a .json file for Label Studio, "
            "a .geojson file, a new folder for a dataset, or for xmp, the images' folder.",
        ),
    ],
    format: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="huggingface, fiftyone, yolo, camtrap-dp or xmp for a folder; coco or "
            "megadetector for a .json file; geojson, label-studio, table or folders. By default, "
            "the output's name decides.",
        ),
    ] = None,
    split: Annotated[
        str | None,
        Option(
            metavar="SHARES",
            help="Make training, validation and test sets, such as 0.8,0.1,0.1. Groups and "
            "near-copies stay together.",
        ),
    ] = None,
    trusted: Annotated[
        bool, Option("--trusted", help="Export only labels that are certified, or from a person.")
    ] = False,
    copy: Annotated[
        bool, Option("--copy", help="Fill a folder with copies of the images, not links.")
    ] = False,
    image_url: Annotated[
        str | None, Option(metavar="URL", help="For Label Studio: where the images are served.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write the labels, with corrections, as a table, class folders or another tool's file."""
    from manyshot.jobs.export import export_job

    with progress_bars() as progress:
        summary = export_job(
            predictions,
            output,
            format=format,
            split=split,
            seed=options.seed,
            attribute=options.attribute,
            trusted=trusted,
            copy=copy,
            image_url=image_url,
            multi_label=options.multi_label,
            overwrite=options.overwrite,
            progress=progress,
        )
    display.show(summary, _exported(summary), as_json)


def _plan(s: Summary, table: str) -> Iterator[str]:
    yield f"To certify {counted(s['labelled'], 'label')} at {_target(s)}:"
    rows = [
        (f"{f['draw']:>13,}", f"{f['coverage']:>21.0%}", f"{f['low']:.0%} to {f['high']:.0%}")
        for f in s["forecast"]
    ]
    yield from display.table([("Rows to check", "Certified, on average", "8 times in 10"), *rows])
    if s["not_certifiable"]:
        rest = counted(s["not_certifiable"], "flagged, unfamiliar or unknown row")
        yield f"No audit certifies the {rest}, which a person must see."
    yield from filter(None, [s["useless_flags"]])
    if not s["has_confidences"]:
        yield "With no confidences, this supposes that the labels are well within the bound."
    elif not s["calibrated"]:
        yield "The confidences are not calibrated, so this forecast is rough. The bound is not."
    if "catch" in s:
        yield from _miss_forecast(s["catch"])
    flags = f"--max-error {s['max_error']}" + (" --per-class" if s["per_class"] else "")
    if s["suggested_draw"]:
        rows_left = counted(s["for_review"], "open row")
        if s["saves_work"]:
            yield f"Against reviewing the {rows_left}, an audit saves about {s['likely_saved']:,}."
        else:
            yield f"Reviewing the {rows_left} is probably less work."
        advice = "Suggested" if s["saves_work"] else "If you need a certificate all the same"
        yield f"{advice}: manyshot certify {table} {flags} --draw {s['suggested_draw']}"
    else:
        yield "No sample short of every row is likely to certify any label, so none is suggested."
        yield "Add examples, allow more error, or review the rows."


def _miss_forecast(catch: Summary) -> Iterator[str]:
    names = abridged(catch["classes"])
    supposing = ", even if none is" if catch["supposes_no_misses"] else ""
    yield f"The share of {names} that may be missed{supposing}:"
    bounds = [
        (f"{f['draw']:>13,}", f"{upper_limit(f['miss_bound']):>12}", upper_limit(f["if_none"]))
        for f in catch["forecast"]
    ]
    yield from display.table([("Rows to check", "Likely bound", "If none is missed"), *bounds])
    yield catch["finding"]


def _misses(s: Summary) -> Iterator[str]:
    missed = sorted(s["misses"].items(), key=lambda pair: -pair[1]["miss_rate"])
    rows = [
        (name, f"{m['missed']:,} of {m['in_checks']:,}", upper_limit(m["miss_bound"]))
        for name, m in missed[: display.CLASSES_TO_LIST]
    ]
    yield from display.table(
        [("True class", "Checks given another label", "Share, at most"), *rows]
    )
    yield from (s[key]["finding"] for key in ("no_class", "catch") if key in s)
    yield from filter(None, [s["useless_flags"]])


def _checking(s: Summary, table: str) -> Iterator[str]:
    yield f"Round {s['rounds']}, for {_target(s)}: {s['checked']:,} of {s['drawn']:,} rows checked."
    yield f"A person must label every one, on the Audit tab of: manyshot review {table}"
    yield f"or in the label column of {s['checks']}, with (no class) where none fits."
    yield f"Then run: manyshot certify {table}"


def _certificate(s: Summary, table: str) -> Iterator[str]:
    yield (
        f"Certified {s['certified']:,} of {counted(s['labelled'], 'label')} "
        f"({percent(s['coverage'])}) at {_target(s)}."
    )
    yield f"{s['wrong']:,} of {counted(s['checked'], 'check')} disagreed with the model."
    classes = sorted(s["classes"].items(), key=lambda c: c[1]["certified"] / c[1]["labelled"])
    rows = [
        (
            name,
            f"{c['certified']:,} of {c['labelled']:,}",
            percent(c["certified"] / c["labelled"]),
            f"{c['wrong']:,} of {c['checked']:,}",
        )
        for name, c in classes[: display.CLASSES_TO_LIST]
    ]
    yield from display.table([("Class", "Certified", "Coverage", "Checks wrong"), *rows])
    if len(classes) > len(rows):
        yield f"These are the least covered; {len(classes) - len(rows):,} more are in --json."
    if not s["per_class"] and len(s["classes"].keys() - {NO_CLASS}) > 1:
        yield "The bound is on all classes together, so one class may be worse (see --per-class)."
    yield from _misses(s)
    yield (
        f"Of all {counted(s['items'], 'row')}, {s['certified']:,} are certified, a person labelled "
        f"{s['human_only']:,} others, and {s['for_review']:,} are neither."
    )
    if s["for_review"]:
        yield f"{counted(s['for_review'], 'row')} left for: manyshot review {table}"
    if s["must_be_seen"]:
        kinds = "flagged, unfamiliar or unknown"
        yield f"{s['must_be_seen']:,} of those are {kinds}, which no audit certifies."
    if s["next_round"]:
        yield f"{s['next_round']['finding']} To draw it, add --draw {s['next_draw']}."
    yield f"Wrote {s['output']}"


def _target(s: Summary) -> str:
    where = " in each class" if s["per_class"] else ""
    return f"{100 * s['max_error']:g}% error or less{where}, with {s['confidence']:.0%} confidence"


def _exported(s: Summary) -> Iterator[str]:
    key = next(key for key in _EXPORTED if key in s)
    what = counted(s[key], "row" if key == "items" else key.removesuffix("s"))
    yield f"Wrote {what} to {s['output']} ({s['human']:,} labelled by a person)."
    for name, size in s.get("splits", {}).items():
        yield f"  {name}: {size:,} labelled, {s['model_labelled'][name]:.0%} only by a model"
    if s.get("model_labelled", {}).get("test"):
        yield "A score on this test set partly measures agreement with that model, not the truth."
    if "dataset_type" in s:
        yield f"In FiftyOne, load it as a {s['dataset_type']}."
    if "interface" in s:
        yield f"In Label Studio, paste {s['interface']} as the labeling interface, then import."
        if s["document_root"]:
            yield f"Start it with these set, and add {s['image_folder']} as local storage:"
            yield "  LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true"
            yield f"  LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={shlex.quote(s['document_root'])}"
        else:
            yield f"Serve {s['image_folder']} at that URL."


def _counts(s: Summary) -> Iterator[str]:
    from manyshot.report.count_report import count_tables, findings_of, method_of

    for found in count_tables(s, _ROWS_TO_LIST):
        yield from display.table(found.cells()[: 1 + _ROWS_TO_LIST])
        if len(found.rows) > _ROWS_TO_LIST:
            yield f"  and {len(found.rows) - _ROWS_TO_LIST:,} more rows, which -o and --json give"
        yield ""
    yield from findings_of(s)
    yield method_of(s)
    if s["uncounted"]:
        rows = (f"{count:,} {status}" for status, count in s["uncounted"].items())
        yield f"Not counted: {', '.join(rows)}."
    yield from (f"Wrote {s[key]}" for key in ("output", "report") if key in s)
    if "output" not in s:
        yield "For a table and plots, add -o DIR."
