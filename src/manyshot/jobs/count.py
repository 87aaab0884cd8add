"""The `count` job: how many images, things or groups truly have each class, overall and by site."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from manyshot.core.class_tree import at_level, depth_of
from manyshot.core.errors import InputError
from manyshot.core.grades import Attribute
from manyshot.core.parts import REGION
from manyshot.core.paths import AnyPath, StrPath
from manyshot.core.replacing import check_replaceable
from manyshot.core.summary import Json
from manyshot.core.task import NO_CLASS, Task
from manyshot.inputs.grouping import GROUP
from manyshot.inputs.listing import natural_order
from manyshot.inputs.tables.writing import check_output, write_table
from manyshot.labelers.background import named_background
from manyshot.labels.attributes import place_for, tables_for
from manyshot.labels.row import MARKS, PREDICTED, SCORE, SURE_LABEL, Answer
from manyshot.labels.row_values import GROUPS, row_values
from manyshot.labels.table import LabelTable
from manyshot.labels.tallying import TalliedTable
from manyshot.report.count_report import count_report, count_rows, require_counts
from manyshot.report.folder import places_for, require_report_folder, write_report
from manyshot.stats.arrays import Counts, Floats, Indices, Mask
from manyshot.trust.collection_record import CollectionRecord
from manyshot.trust.correction import CorrectedCensus, Mistakes, strays
from manyshot.trust.counting import Census, CheckedCensus
from manyshot.trust.events import NOTHING, Lines
from manyshot.trust.finds import FoundCensus, among_boxes, mistakes_of_finds, with_misses
from manyshot.trust.tally import NOBODY, UNFAMILIAR_LINE, Tally

_NUMBERS = ("estimate", "low", "high", "labelled", "things")

_LineOf = Callable[[str], str]
"""The name under which a class is counted."""
_Counted = tuple[list[str], Counts, Json]
"""The lines; their (1 + parts, lines, numbers), with the whole first; and totals over several."""


def count_attributes(
    predictions: Path,
    attributes: Sequence[Attribute],
    by: str | None,
    output: AnyPath | None,
    *settings: Any,
) -> Json:
    """`count_job` for each of a table's attributes, or for the table itself if it has none."""
    each = {
        name: count_job(
            table, by, place_for(name, output) if output and name else output, *settings
        )
        for name, table in tables_for(predictions, attributes).items()
    }
    return each.get("") or {"attributes": each}


def count_job(
    predictions: Path,
    by: str | None,
    output: AnyPath | None,
    overwrite: bool,
    store: StrPath | None = None,
    group_by: str | None = None,
    background: str | None = None,
) -> Json:
    """With `group_by`, such as `group` for the table's own column, each group counts once."""
    table = LabelTable(predictions, on_disk=True, store=store)
    written, folder = places_for(output, "counts.csv")
    if written:
        check_output(written, [predictions], overwrite)
        check_replaceable(written, require_counts, overwrite)
    if folder:
        require_report_folder(folder, overwrite)
    counter = ClassCounter(table, by, group_by, background)
    summary = counter.summary()
    if folder:
        report = count_report(summary, counter.read.uncounted_images)
        summary["report"] = str(write_report(report, folder, overwrite))
    if written:
        rows = count_rows(summary)
        write_table(written, list(rows[0]), ([*row.values()] for row in rows))
        summary["output"] = str(written)
    return summary


class ClassCounter:
    """By an audit's checks if there are any; else by the record; else as labelled."""

    def __init__(
        self,
        table: LabelTable,
        by: str | None = None,
        group_by: str | None = None,
        background: str | None = None,
    ) -> None:
        self._table, self._record = table, table.record
        values = row_values(table, by) if by else None
        self._by = values.heading if values else None
        self._counts_groups, self._named_background = bool(group_by), background
        if not group_by and self._by and _has_boxes_in_frames(table, self._by):
            group_by = self._by  # One animal in ten frames is not ten animals.
        self._groups = row_values(table, group_by) if group_by else None
        self.read = TalliedTable(table, values, self._groups)
        if self._record and self._are_boxes:
            self._record = among_boxes(self._record, self.read.boxes_per_image())
        self._tally, self._labels = self.read.tally, self.read.labels
        self._checks = 0 if group_by else int(self._tally.rows @ self._tally.is_checked)
        self._fault = None if self._checks else self._why_not_corrected()

    def summary(self) -> Json:
        if not self._classes:
            raise InputError(f"{self._table.path} has no labels to count.")
        read, rows = self.read, len(self._table.rows)
        depth = depth_of(self._classes) if self._table.is_tree else 0
        levels = [{"level": n, **self._at_level(n)[0]} for n in range(1, depth)]
        counts, totals = self._at_level(None)
        corrected = "confidences" if self._groups else "confusions"
        return {
            "predictions": str(self._table.path),
            "items": rows,
            "labelled": rows - read.uncounted.total() - read.boxless,
            "uncounted": dict(read.uncounted),
            "no_box": read.boxless,
            "cost_usd": None,
            "rows_are": read.noun,
            "unit": GROUP if self._counts_groups else read.noun,
            "group_by": self._groups and self._groups.heading,
            "groups": len(read.events) if self._groups else None,
            "has_groups": any(name in self._table.columns for name in GROUPS),
            "method": "checks" if self._checks else "labels" if self._fault else corrected,
            "not_corrected_because": self._fault,
            "allows_for_misses": self._allows_for_misses,
            "checks": self._checks,
            "confidence": 0.95,
            "counts": counts["counts"],
            **{name: totals.get(name) for name in ("catch", "no_class", "false_finds")},
            "column": self._by,
            "by": counts["by"],
            **({"levels": [*levels, {"level": depth, **counts}]} if depth else {}),
        }

    def _at_level(self, level: int | None) -> tuple[Json, Json]:
        """The counts with a tree cut off at this level, and the totals over several lines."""
        line_of: _LineOf = partial(at_level, level=level)
        lines, numbers, totals = (self._of_groups if self._groups else self._of_rows)(line_of)

        def counts(of_lines: Counts) -> Json:
            found = (dict(zip(_NUMBERS, one, strict=False)) for one in of_lines.tolist())
            return dict(zip(lines, found, strict=True))

        values = sorted(self.read.values, key=natural_order) if self._by else []
        by = {value: counts(numbers[1 + self.read.values[value]]) for value in values}
        return {"counts": counts(numbers[0]), "by": by}, totals

    def _of_rows(self, line_of: _LineOf) -> _Counted:
        places = dict[str, int]()
        into = np.array([places.setdefault(line_of(c), len(places)) for c in self._classes])
        lines = [*places]
        numbers, totals = self._of_several() if self._table.multi_label else self._of_one(into)
        if self._are_finds and NO_CLASS in lines:
            totals["false_finds"] = dict(zip(_NUMBERS, numbers[0, -1, :3].tolist(), strict=False))
            lines, numbers = lines[:-1], numbers[:, :-1]
        drawn, labels = np.zeros((1 + len(self.read.values), len(lines)), int), [*self._labels]
        for (part, label), count in (+self.read.drawn).items():
            drawn[[0, 1 + part]] += count * np.isin(lines, [*map(line_of, labels[label])])
        numbers = self._with_misses(lines, numbers, drawn[: len(numbers)], line_of)
        if self._is_set_aside.any():
            lines = [*lines, UNFAMILIAR_LINE]
            tallies = [self._tally.whole(), *([self._tally] if self._by else [])]
            numbers = np.hstack([numbers, np.vstack([*map(self._unfamiliar, tallies)])])
        return lines, numbers, totals

    def _of_groups(self, line_of: _LineOf) -> _Counted:
        classes = dict.fromkeys(map(line_of, self._classes))
        names, record = [*classes, UNFAMILIAR_LINE, NOTHING], self._record
        usual = [self._background(), NOTHING, None if self._table.tells_no_class else NO_CLASS]
        are_background = np.array([name in usual for name in names])
        lines = Lines(names, are_background, None if self._fault else record, line_of)
        groups, things, sizes = self.read.events.counts(lines, self.read.values)
        numbers = groups if self._counts_groups else things
        if self._allows_for_misses:  # A miss in one frame may be seen in the next, or may not.
            highs = self._with_misses(names, numbers, 0 * numbers[..., 0], line_of)[..., 2]
            most = sizes[:, None] if self._counts_groups else highs
            numbers[..., 2] = np.where(are_background, numbers[..., 2], np.minimum(highs, most))
        if self._counts_groups and self._are_boxes:
            numbers = np.dstack([numbers, things[..., 0] * ~are_background])
        is_kept = np.isin(names, [name for name in classes if name != NO_CLASS])
        is_kept |= numbers[0, :, 3] > 0
        is_kept[-1] &= self._counts_groups
        return list(compress(names, is_kept)), numbers[:, is_kept], {}

    def _background(self) -> str | None:
        """As for a clip's frames. But boxes or rows that all have one label are what is sought."""
        record = self._record
        given = self._named_background or (record.settings.background if record else None)
        if record and self.read.has_one_class and not given:
            return None if self._are_boxes else record.classes[0]
        task = Task(tuple(self._classes), multi_label=True, is_tree=self._table.is_tree)
        return named_background(task, given)

    def _with_misses(
        self, lines: list[str], numbers: Counts, drawn: Counts, line_of: _LineOf
    ) -> Counts:
        total = numbers + drawn[..., None]
        finding = self.read.finding and self.read.finding.merged(line_of)
        for line, name in enumerate(lines):
            if finding and self._allows_for_misses:
                total[:, line, :3] = with_misses(
                    numbers[:, line, :3], drawn[:, line], finding, name
                )
        return total

    @property
    def _are_boxes(self) -> bool:
        return self.read.noun in ("box", "thing")

    @property
    def _are_finds(self) -> bool:
        return self.read.noun == "thing"

    @property
    def _allows_for_misses(self) -> bool:
        """Not where the false finds cannot be allowed for too."""
        can_tell = self.read.finding and self.read.finding.tells_misses
        return bool(can_tell) and not (self._fault and self._tally.open().any())

    @cached_property
    def _classes(self) -> list[str]:
        names = {name for label in self._labels for name in label}
        names.update(self._record.classes if self._record else ())
        names.update([NO_CLASS] if self.read.finding else ())
        in_order = sorted(names, key=lambda name: (name == NO_CLASS, natural_order(name)))
        return sorted(in_order, key=self._record.rank) if self._record else in_order

    @cached_property
    def _is_set_aside(self) -> Mask:
        """Unfamiliar rows get a line of their own, unless people say what they are."""
        tally = self._tally
        is_open = ~tally.is_known & (tally.said != NOBODY)
        return np.asarray(tally.is_unfamiliar & is_open & (not self._checks))

    def _why_not_corrected(self) -> str | None:
        record, said = self._record, Counter[str]()
        if not self._tally.whole().open().any():
            is_any_known = self._tally.is_known.any() or self.read.drawn
            return "a person labelled every row" if is_any_known else "no row has a label"
        if not record:
            return "this table is not one that manyshot label wrote, with its record beside it"
        if self._are_finds and not record.finding:
            return "no example image was held out, to show how many finds are false or missing"
        if record.finding and not record.finding.tells_misses:
            return "the finder missed over three in four of the examples' boxes"
        if self.read.has_one_class and not record.finding:
            return "examples of one class cannot show how many other images are missed"
        for names, rows in zip(self._labels, self._tally.whole().open()[0], strict=True):
            said.update(dict.fromkeys(names, int(rows)))
        if said - Counter(record.label_counts):
            return "its labels are not those that the record beside it is about"
        if not (record.confusions or record.finding):
            return "the model was not checked on labelled images of these classes"
        return "the images are unlike the examples" if record.drift else None

    def _of_one(self, lines: Indices) -> tuple[Counts, Json]:
        """With one label an image: (1 + parts, lines, numbers), and totals over some classes."""
        numbers = {name: number for number, name in enumerate(self._classes)}
        into = np.array([numbers[name] for (name,) in self._labels], np.intp)
        tally = self._tally.merged(into, len(numbers))
        classes, rows = self._classes, int(tally.rows.sum())
        if self._record and self._record.finding and not (self._checks or self._fault):
            census: Census = FoundCensus(tally, mistakes_of_finds(self._record, classes))
        else:
            census = self._census(tally, lambda record: Mistakes.of_classes(record, classes, rows))
        totals = {}
        if self._to_catch:
            wanted = np.isin(classes, self._to_catch)
            totals["catch"] = _total(self._to_catch, tally.known()[:, wanted], census.total(wanted))
        if self._checks and self._record and self._table.tells_no_class:
            wanted = ~np.isin(classes, self._record.classes)
            others = list(compress(classes, wanted))
            totals["no_class"] = _total(others, tally.known()[:, wanted], census.total(wanted))
        return self._numbers(tally, census, lines), totals

    def _of_several(self) -> tuple[Counts, Json]:
        """The same where each class is a question of its own, with a no and a yes."""

        def having(names: Collection[str]) -> tuple[Tally, Census]:
            wanted = {*names}
            into = np.array([not wanted.isdisjoint(label) for label in self._labels], np.intp)
            tally = self._tally.merged(into, 2).compacted()
            return tally, self._census(tally, lambda record: Mistakes.of_any(record, names))

        totals = {}
        if self._to_catch:
            tally, census = having(self._to_catch)
            count = census.total(np.array([False, True]))
            totals["catch"] = _total(self._to_catch, tally.known()[:, 1], count)
        return np.stack([self._numbers(*having([c]))[:, 1] for c in self._classes], axis=1), totals

    def _census(self, tally: Tally, mistakes: Callable[[CollectionRecord], Mistakes]) -> Census:
        if self._checks:
            return CheckedCensus(tally)
        if self._record and not self._fault:
            return CorrectedCensus(tally, mistakes(self._record))
        return Census(tally)

    def _numbers(self, tally: Tally, census: Census, lines: Indices | None = None) -> Counts:
        merged = tally if lines is None else tally.merged(lines, lines.max() + 1)
        labelled = (merged.known() + merged.open()).astype(np.intp)
        found = [np.column_stack([census.counts(lines), labelled.sum(axis=0)])[None]]
        if by := self._by:
            is_the_models = by in (*Answer._fields, PREDICTED, SURE_LABEL, *MARKS) or by.startswith(
                SCORE
            )
            found.append(np.dstack([census.counts_by_part(is_the_models, lines), labelled]))
        return np.concatenate(found)

    @property
    def _to_catch(self) -> list[str]:
        return list(self._record.settings.catch or ()) if self._record else []

    def _unfamiliar(self, tally: Tally) -> Counts:
        """(parts, 1, numbers). They may all be of known classes, or be most of a new one."""
        tally = tally.merged(np.zeros(len(self._labels), np.intp), 1)
        rows = tally.table(tally.said, self._is_set_aside)
        most = tally.open() if self._fault else rows + np.ceil(strays(tally, np.zeros(1, bool)))
        return np.dstack([rows, 0 * rows, most, 0 * rows]).astype(np.intp)


def _has_boxes_in_frames(table: LabelTable, by: str) -> bool:
    """Whether a value of the column is several views of the same things: a group, or a clip."""
    if by not in (*GROUPS, "image") or REGION not in table.columns:
        return False
    parts = map(table.part_of, table.rows)
    return any(part.is_boxed and (by in GROUPS or part.time is not None) for part in parts)


def _total(classes: list[str], known: Floats, count: Counts) -> Json:
    numbers = dict(zip(_NUMBERS[:3], count.tolist(), strict=True))
    return {"classes": classes, "found": int(known.sum()), **numbers}
