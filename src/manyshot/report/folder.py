"""Writing a report's page and files, without replacing anything that a report did not put there."""

import base64
import json
import logging
import secrets
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import check_writable, replacing
from manyshot.inputs.tables.cells import TABLE_SUFFIXES
from manyshot.inputs.tables.writing import WRITTEN_SUFFIXES, write_table
from manyshot.report.content import Bars, Chart, Matrix, Plot, Report, ReportTable
from manyshot.report.drawing import KEY, render, stand_ins, without_legend

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
PAGE, SETTINGS = "report.html", "settings.json"


def places_for(output: AnyPath | None, name: str) -> tuple[AnyPath | None, Path | None]:
    """Where the table and the report go. The output names either, and the other follows."""
    if output is None:
        return None, None
    is_table = output.suffix.lower() in (*WRITTEN_SUFFIXES, *TABLE_SUFFIXES)
    table = output if is_table else output / name
    if not isinstance(output, Path):
        logger.warning("A report needs a folder on this machine, so only %s is written.", table)
        return table, None
    return table, output.with_name(f"{output.stem}-report") if is_table else output


def require_report_folder(folder: Path, overwrite: bool) -> None:
    check_writable(folder)
    if not overwrite and (foreign := _foreign(folder, (PAGE, SETTINGS))):
        raise InputError(
            f"{foreign[0]} is not from a report of manyshot's; "
            "choose another output, or pass --overwrite."
        )


def write_report(report: Report, folder: Path, overwrite: bool) -> Path:
    """Returns the path of the page."""
    plots = [plot for section in report.sections for plot in section.plots]
    tables = [*(table for s in report.sections for table in s.tables), *report.data, *_key(plots)]
    pictures = {
        f"{plot.name}.{kind}": data
        for plot in plots
        for kind, data in zip(("png", "svg"), render(plot), strict=True)
    }
    names = [PAGE, SETTINGS, *pictures, *(f"{table.name}.csv" for table in tables)]
    # The results are paid for by now, so a file in the way is moved and not a reason to stop.
    in_the_way = [] if overwrite else _foreign(folder, names)
    for path in in_the_way:
        aside = path.rename(path.with_stem(f"{path.stem}-yours-{secrets.token_hex(3)}"))
        logger.warning("Renamed %s to %s, since the report needs that name.", path, aside.name)
    for stale in _files_of_the_last_report(folder) - {*names}:
        (folder / stale).unlink(missing_ok=True)
    settings = {"manyshot": version("manyshot"), **report.settings}
    with replacing(folder / SETTINGS) as file:
        json.dump({"version": FORMAT_VERSION, **settings, "files": names}, file, indent=2)
    for table in tables:
        keys = table.keys
        rows = ([row.get(key) for key in keys] for row in table.rows)
        write_table(folder / f"{table.name}.csv", keys, rows)
    for name, data in pictures.items():
        with replacing(folder / name) as file:
            file.buffer.write(data)
    with replacing(folder / PAGE) as file:
        file.write(page_of(report, settings))
    return folder / PAGE


def page_of(report: Report, settings: Mapping[str, Any]) -> str:
    """A report as one HTML page. A user's words are always HTML text, for the browser to draw."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.tests["bars"] = lambda plot: isinstance(plot, Bars)
    environment.tests["matrix"] = lambda plot: isinstance(plot, Matrix)
    environment.filters["data_url"] = _data_url
    return environment.get_template("page.html.jinja").render(report=report, settings=settings)


def _key(plots: Iterable[Plot]) -> list[ReportTable]:
    """What the numbers in the PNG files stand for, if they have any."""
    rows = [
        {"plot": f"{plot.name}.png", "shown_as": number, "name": label}
        for plot in plots
        for label, number in stand_ins(plot).items()
    ]
    return [ReportTable(KEY, rows, ())] if rows else []


def _foreign(folder: Path, names: Iterable[str]) -> list[Path]:
    ours = _files_of_the_last_report(folder)
    return [folder / name for name in names if name not in ours and (folder / name).exists()]


def _files_of_the_last_report(folder: Path) -> set[str]:
    try:
        settings = json.loads((folder / SETTINGS).read_bytes())
        return {Path(name).name for name in settings["files"] if settings["manyshot"]}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _data_url(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(without_legend(chart)).decode()}"
