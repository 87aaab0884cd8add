"""What `count` found, as rows, sentences and a report."""

from collections.abc import Iterator, Mapping, Sequence

from manyshot.core.errors import InputError
from manyshot.core.options import ReadSettings
from manyshot.core.paths import AnyPath
from manyshot.core.summary import Json
from manyshot.core.wording import abridged, counted, plural, whole
from manyshot.inputs.tables.reading import stream_table
from manyshot.report.content import Bar, Bars, Column, Report, ReportRow, ReportTable, Section
from manyshot.trust.tally import UNFAMILIAR_LINE

_CLASSES_TO_DRAW, _PARTS_TO_DRAW, _ROWS_ON_THE_PAGE = 12, 30, 2000
_NUMBERS = [
    Column("estimate", "Estimate", whole),
    Column("low", "From", whole),
    Column("high", "To", whole),
    Column("labelled", "With this label", whole),
    Column("things", "Things in them", whole),
]


def method_of(s: Json) -> str:
    """What the counts rest on."""
    return " ".join(filter(None, [_correction(s), _misses(s)]))


def _correction(s: Json) -> str:
    if s["method"] == "confidences":
        return (
            "The estimates are the labels' own, less stray frames, and are not corrected. Their"
            " 95% intervals come from the confidences, and assume that each class looks here much"
            " as it does in the examples. Reviewing the doubtful frames narrows them."
        )
    if s["method"] == "checks":
        return (
            f"The counts are corrected by checks of {counted(s['checks'], 'random row')}."
            " Each 95% interval holds whatever the model's mistakes, if the checks are right."
        )
    if s["method"] == "confusions":
        return (
            "The counts are corrected by the model's mistakes on held-out examples. They and their"
            " 95% intervals assume that each class looks here much as it does in the examples."
            " To do without that assumption, check a random sample with manyshot certify."
        )
    text = f"The counts are as labelled, since {s['not_corrected_because']}."
    if s["allows_for_misses"]:
        return f"The finds are as labelled, since {s['not_corrected_because']}."
    if all(count["low"] == count["high"] for count in s["counts"].values()):
        return text
    if s["group_by"]:
        return f"{text} They may be far off, so From and To rest on people's labels alone."
    return f"{text} They may be far off; check a sample with manyshot certify, and count again."


def _misses(s: Json) -> str:
    if not s["allows_for_misses"]:
        is_boxed = s["rows_are"] in ("box", "thing")
        return "Anything that has no box is in none of these numbers." if is_boxed else ""
    return (
        f"The {'intervals' if s['group_by'] else 'counts'} also allow for things that were never"
        " found, at the rate that they were missed in held-out examples."
        + (" No check of the finds can measure that." if s["checks"] else "")
    )


def _unit_of(s: Json) -> str:
    """What is counted, where that needs saying."""
    if s["group_by"]:
        groups = counted(s["groups"], "group")
        most = "the most of a class in one frame of each group"
        if s["unit"] != "group":
            return f"These are {plural(s['unit'])} in {groups}, counted as {most}."
        has_things = any("things" in count for count in s["counts"].values())
        text = f"These are groups that show each class, of {groups} in all."
        return f"{text} The things in them are {most}." if has_things else text
    text = "" if s["unit"] in ("image", "row") else f"These are {plural(s['unit'])}, not images."
    hint = " To count each group once, add --groups." if s["has_groups"] else ""
    return (text + hint).strip()


def findings_of(s: Json) -> Iterator[str]:
    """What is counted, totals over several lines, and what the line of unfamiliar rows means."""
    yield from filter(None, [_unit_of(s)])
    if (false := s["false_finds"]) and s["method"] != "labels":
        yield (
            f"About {false['estimate']:,} ({false['low']:,} to {false['high']:,}) of the finds are"
            " false, and are left out."
        )
    if other := s["no_class"]:
        yield (
            f"About {other['estimate']:,} ({other['low']:,} to {other['high']:,}) are of no class "
            f"that the examples have, and a person has found {other['found']:,} of them."
        )
    if catch := s["catch"]:
        more = catch["high"] - catch["found"]
        text = f"Of {abridged(catch['classes'])}: {catch['found']:,} found, and "
        text += f"up to {more:,} more" if more else "no more"
        rows = "finds" if s["unit"] == "thing" else f"{plural(s['unit'])} that have a label"
        text += f" among the {rows}." if s["uncounted"] or s["unit"] == "thing" else "."
        if more:
            text += (
                " Only a person's label counts as found. Together, their estimate is"
                f" {catch['estimate']:,} ({catch['low']:,} to {catch['high']:,})."
            )
        yield text
    if line := s["counts"].get(UNFAMILIAR_LINE):
        yield (
            f"{UNFAMILIAR_LINE} is {counted(line['estimate'], s['unit'])} that resemble each other"
            " and no example. They may be a class that the examples lack, so no other estimate"
            " includes them. Name them with manyshot review, and the intervals will narrow."
        )


def count_rows(s: Json) -> list[ReportRow]:
    """With a column, those of its values. Of a tree, each level's rows count everything once."""
    if "levels" in s:
        flat = {key: value for key, value in s.items() if key != "levels"}
        levels = ((one["level"], count_rows(flat | one)) for one in s["levels"])
        return [{"level": level} | row for level, rows in levels for row in rows]
    if not s["column"]:
        return _rows(s["counts"])
    heading = _heading(s)
    return [{heading: value} | row for value, counts in s["by"].items() for row in _rows(counts)]


def count_tables(s: Json, most_rows: int = _ROWS_ON_THE_PAGE) -> list[ReportTable]:
    columns = [
        *[Column("level", "Level", whole)] * ("levels" in s),
        Column("class", "Class"),
        *_NUMBERS,
    ]
    tables = [ReportTable("totals", count_rows(s | {"column": None}), columns)]
    if s["column"]:
        columns = [Column(_heading(s), s["column"]), *columns]
        tables.append(ReportTable("by_value", count_rows(s), columns, most_rows))
    return tables


def count_report(s: Json, uncounted: Mapping[str, Sequence[str]]) -> Report:
    """`uncounted` has, for each status, some of the images that were left out."""
    totals, *by_value = count_tables(s)
    largest = sorted(s["counts"], key=lambda name: -s["counts"][name]["estimate"])
    bars = [_bar(name, s["counts"][name]) for name in largest[:_PARTS_TO_DRAW]]
    units = plural(s["unit"])
    text = (
        f"The estimate is how many {units} truly have the class, and a black line is its 95% "
        "interval. “With this label” is how many got that label."
    )
    if len(bars) < len(largest):
        text += f" The plot has the {len(bars)} largest of {len(largest):,} classes."
    sections = [
        Section(f"All the {units}", text, [Bars("counts", units.capitalize(), bars)], [totals]),
        *(_by_value(s, largest, table) for table in by_value),
        *_not_counted(s, uncounted),
    ]
    settings = {key: s[key] for key in ("method", "checks", "column", "unit", "group_by")}
    return Report("Counts", " ".join([*findings_of(s), method_of(s)]), sections, [], settings)


def require_counts(path: AnyPath) -> None:
    heading, _ = stream_table(path, ReadSettings(image_column="estimate"))  # It lists no images.
    if not {"class", "estimate", "low", "high"} <= {*heading.written}:
        raise InputError(f"{path} is not a table of counts.")


def _heading(s: Json) -> str:
    is_taken = s["column"] in ("class", *(column.key for column in _NUMBERS))
    is_taken |= s["column"] == "level" and ("level" in s or "levels" in s)
    return f"input_{s['column']}" if is_taken else str(s["column"])


def _rows(counts: Json) -> list[ReportRow]:
    return [{"class": name, **count} for name, count in counts.items()]


def _bar(label: str, count: Json) -> Bar:
    return Bar(label, count["estimate"], whole(count["estimate"]), (count["low"], count["high"]))


def _by_value(s: Json, largest: Sequence[str], table: ReportTable) -> Section:
    names, values = largest[:_CLASSES_TO_DRAW], list(s["by"])[:_PARTS_TO_DRAW]
    plots = [
        Bars(f"class-{number}", name, [_bar(v or "(blank)", s["by"][v][name]) for v in values])
        for number, name in enumerate(names, 1)
    ]
    cuts = []
    if len(names) < len(largest):
        cuts.append(f"the {len(names)} largest of {len(largest):,} classes")
    if len(values) < len(s["by"]):
        cuts.append(f"the first {len(values)} of {len(s['by']):,} values")
    text = f"The plots have {' and '.join(cuts)}. The table has them all." if cuts else ""
    return Section(f"By {s['column']}", text, plots, [table])


def _not_counted(s: Json, uncounted: Mapping[str, Sequence[str]]) -> Iterator[Section]:
    rows = [{"image": image, "status": why} for why, some in uncounted.items() for image in some]
    if not rows:
        return
    kinds = ", ".join(f"{count:,} {status}" for status, count in s["uncounted"].items())
    text = f"Rows with no label are in none of the counts: {kinds}."
    if len(rows) < sum(s["uncounted"].values()):
        text += f" Here are {len(rows):,}; the status column of {s['predictions']} marks them all."
    columns = [Column("image", "Image"), Column("status", "Status")]
    yield Section("Not counted", text, tables=[ReportTable("not_counted", rows, columns)])
