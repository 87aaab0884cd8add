"""What `count` found, as rows, sentences and a report."""

from manyshot.errors import InputError
from manyshot.paths import AnyPath
from manyshot.report.content import Column, Report, ReportRow, ReportTable, Section
from manyshot.report.plots import ranges
from manyshot.summary import Json
from manyshot.tables.verbatim import read_verbatim
from manyshot.wording import counted, whole

_CLASSES_TO_DRAW, _PARTS_TO_DRAW = 12, 30
_NUMBERS = [
    Column("estimate", "Estimate", whole),
    Column("low", "From", whole),
    Column("high", "To", whole),
    Column("labelled", "Labelled so", whole),
]


def method_of(s: Json) -> str:
    """What the counts rest on."""
    if s["method"] == "checks":
        return (
            f"The counts are corrected by checks of {counted(s['checks'], 'random row')}."
            " Each 95% interval holds whatever the model's mistakes, if the checks are right."
        )
    if s["method"] == "confusions":
        return (
            "The counts are corrected by the model's mistakes on held-out examples. They and their"
            " 95% intervals assume that each class looks here as it does in the examples."
            " The checks of manyshot certify need no such assumption."
        )
    text = f"The counts are as labelled, since {s['not_corrected_because']}."
    if all(count["low"] == count["high"] for count in s["counts"].values()):
        return text
    return f"{text} They may be far off; check a sample with manyshot certify, and count again."


def count_rows(s: Json) -> list[ReportRow]:
    """With a column, those of its values."""
    if not s["column"]:
        return _rows(s["counts"])
    heading = _heading(s)
    return [{heading: value} | row for value, counts in s["by"].items() for row in _rows(counts)]


def count_tables(s: Json) -> list[ReportTable]:
    columns = [Column("class", "Class"), *_NUMBERS]
    tables = [ReportTable("totals", _rows(s["counts"]), columns)]
    if s["column"]:
        tables.append(
            ReportTable("by_value", count_rows(s), [Column(_heading(s), s["column"]), *columns])
        )
    return tables


def count_report(s: Json) -> Report:
    totals, *by_value = count_tables(s)
    largest = sorted(s["counts"], key=lambda name: -s["counts"][name]["estimate"])
    plot = ranges("counts", {n: _range(s["counts"][n]) for n in largest[:_PARTS_TO_DRAW]}, "Images")
    sections = [Section("All the images", plots=[plot], tables=[totals])]
    if by_value:
        values = list(s["by"])[:_PARTS_TO_DRAW]
        plots = [
            ranges(
                f"class-{number}", {v or "(blank)": _range(s["by"][v][name]) for v in values}, name
            )
            for number, name in enumerate(largest[:_CLASSES_TO_DRAW], 1)
        ]
        is_cut = len(values) < len(s["by"]) or len(plots) < len(largest)
        text = "The plots show the largest classes and the first values." if is_cut else ""
        sections.append(Section(f"By {s['column']}", text, plots, by_value))
    settings = {key: s[key] for key in ("method", "checks", "column")}
    return Report("Counts", method_of(s), sections, [], settings)


def require_counts(path: AnyPath) -> None:
    if not {"class", "estimate", "low", "high"} <= {*read_verbatim(path).columns}:
        raise InputError(f"{path} is not a table of counts.")


def _heading(s: Json) -> str:
    is_taken = s["column"] in ("class", *(column.key for column in _NUMBERS))
    return f"input_{s['column']}" if is_taken else str(s["column"])


def _rows(counts: Json) -> list[ReportRow]:
    return [{"class": name, **count} for name, count in counts.items()]


def _range(count: Json) -> tuple[float, float, float]:
    return count["estimate"], count["low"], count["high"]
