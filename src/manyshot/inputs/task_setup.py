"""From labels as written to a task, its examples and its truth, and saying what they are."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from manyshot.core.class_tree import SEPARATOR
from manyshot.core.errors import InputError, StoreError, UnreadableImage
from manyshot.core.grades import as_grades
from manyshot.core.item_spool import varieties
from manyshot.core.items import Item, ItemId
from manyshot.core.options import TaskOptions
from manyshot.core.paths import StrPath
from manyshot.core.streams import READERS, map_ahead
from manyshot.core.task import HUMAN, NO_CLASS, Example, Labels, Status, Task
from manyshot.core.wording import abridged, counted
from manyshot.images.decoding import opened
from manyshot.inputs.class_names import (
    ClassIndex,
    as_leaves,
    fold,
    loosely,
    read_classes,
    split_label,
)
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.listing import natural_order
from manyshot.inputs.plausibility import require_meant_alone
from manyshot.inputs.tables.doubts import logger
from manyshot.store import Store
from manyshot.store.known_files import KnownFiles

CORRECTIONS = ".corrections.csv"

_CLASSES_TO_LIST = 40


def define_task(
    settings: TaskOptions,
    examples: Sequence[LabelledSet],
    truth: Sequence[LabelledSet] = (),
    items: Sequence[Item] = (),
) -> Task:
    """The classes are those given, else the examples' labels, else the truth's."""
    grades = attribute.grades if (attribute := settings.one_attribute) else ()
    listed = (grades or None) if settings.classes is None else settings.classes
    described = {} if listed is None else read_classes(listed)
    examples = as_corrected(examples)
    rows = _answered([*examples, *truth])
    multi_label = settings.multi_label
    if multi_label is None:
        unlisted = [r for r in rows if len(r.names) > 1 or not described.keys() >= {*r.names}]
        multi_label = has_several_labels(unlisted)
    asked = [item.question for item in chain(varieties(items), (row.item for row in rows))]
    if questions := list(filter(None, asked)):
        if not all(asked) or described or multi_label:
            raise InputError(
                "Questions with choices cannot go with images that have none, --classes or "
                "--multi-label. To label a table's images by class, rename its question column."
            )
        classes = max((question.letters for question in questions), key=len)
    else:
        classes = tuple(described) or _classes_in(examples or truth, multi_label)
    if not classes and (sets := examples or truth):
        raise InputError(f"{sets[0].name} has no labelled rows.")
    if not classes:
        raise InputError("There are no classes; give --examples, --classes or both.")
    if is_tree := _is_tree(classes, settings, multi_label):
        described = as_leaves({name: described.get(name, "") for name in classes})
        classes = tuple(described)
    is_alone = len(classes) == 1 and not multi_label
    if is_alone and not (settings.allow_unknown or examples):
        raise InputError(
            f"The only class is {classes[0]!r}; give examples of it, name two classes or more, "
            "or use --allow-unknown."
        )
    for labelled in examples if is_alone and not (settings.allow_unknown or described) else ():
        require_meant_alone(labelled)
    if multi_label and (name := next((name for name in classes if ";" in name), None)):
        raise InputError(f"The class {name!r} contains ';', which separates multiple labels.")
    descriptions = {name: text for name, text in described.items() if text}
    allow_unknown = settings.allow_unknown or is_alone
    instruction = settings.instruction.strip()
    task = Task(classes, descriptions, instruction, multi_label, allow_unknown, is_tree)
    in_order = classes if grades else as_grades(classes) if attribute else None
    return replace(task, classes=in_order, ordered=True) if in_order and not multi_label else task


def examples_for(
    task: Task, sets: Sequence[LabelledSet], store: StrPath | None = None
) -> list[Example]:
    """The readable examples. Human labels win over machine labels, later sets over earlier.

    Corrections have the last word, and one that says that no class fits takes its example out.
    """
    index = ClassIndex(task.classes, task.is_tree)
    latest: dict[ItemId, Example] = {}
    for labelled in as_corrected(sets):
        unfit = [r for r in labelled.rows if r.status is Status.UNKNOWN and r.source == HUMAN]
        for row in unfit:
            latest.pop(row.item.id, None)
        if unfit and not _answered([labelled]):
            continue
        rows = _readable(labelled.name, _with_labels(task, labelled), store)
        for item_id, example in _one_per_item(task, index, rows).items():
            if example.source == HUMAN or item_id not in latest or latest[item_id].source != HUMAN:
                latest[item_id] = example
    _leave_out_branches(task, latest)
    by_people = defaultdict(set)
    for example in latest.values():
        if example.source == HUMAN:
            by_people[example.item.key].add(example.labels)
    if disputed := [e.item for e in latest.values() if len(by_people.get(e.item.key, ())) > 1]:
        logger.warning(
            "%d examples are copies of one another with different labels, such as %s.",
            len(disputed),
            disputed[0].name,
        )
    return [e for e in latest.values() if e.source == HUMAN or e.item.key not in by_people]


def truth_for(task: Task, sets: Sequence[LabelledSet]) -> list[Example]:
    """Every labelled row, readable or not. With `allow_unknown`, other classes are `NO_CLASS`."""
    index = ClassIndex([*task.classes, *[NO_CLASS] * task.allow_unknown], task.is_tree)
    truth: list[Example] = []
    for labelled in sets:
        rows = _with_labels(task, labelled)
        if task.allow_unknown and not task.multi_label:
            _say_what_is_no_class(task, labelled.name, {row.names[0] for row in rows})
            rows = [
                r if index.candidates(r.names[0]) else replace(r, names=(NO_CLASS,)) for r in rows
            ]
        truth += _one_per_item(task, index, rows).values()
    if machine := sum(example.source != HUMAN for example in truth):
        logger.warning("%d rows of the truth are model-labelled, by their source column.", machine)
    return truth


def names_in(row: LabelledRow, multi_label: bool) -> Labels:
    if not (multi_label and row.joined):
        return row.names
    return tuple(name for cell in row.names for name in split_label(cell))


def has_several_labels(rows: Sequence[LabelledRow]) -> bool:
    """A `;` counts only if a name beside it recurs, since one class's name may hold a `;`."""
    distinct = {row.names: row for row in rows}.values()
    uses = Counter(fold(name) for row in distinct for name in names_in(row, True))
    for row in distinct:
        names = names_in(row, True)
        if len(row.names) > 1 or (len(names) > 1 and any(uses[fold(n)] > 1 for n in names)):
            logger.info("%s has several labels, so the task is multi-label.", row.place)
            return True
    return False


def as_corrected(sets: Sequence[LabelledSet]) -> list[LabelledSet]:
    """The corrections come last, and the other sets no longer say otherwise.

    A class whose examples were all corrected, as by renaming it, is no longer declared.
    """
    corrections = [one for one in sets if _is_corrections(one)]
    decided = {
        row.item.id: row
        for one in corrections
        for row in one.rows
        if row.source == HUMAN
        and row.status.answered
        and (row.names or row.status is not Status.OK)
    }
    if not decided:
        return sorted(sets, key=_is_corrections)

    def corrected(row: LabelledRow) -> LabelledRow:
        new = decided.get(row.item.id)
        return replace(new, item=row.item) if new else row

    others = []
    for one in (one for one in sets if not _is_corrections(one)):
        rows = list(map(corrected, one.rows))
        emptied = _names_in(one.rows) - _names_in(rows)
        declared = [name for name in one.declared if name not in emptied]
        others.append(replace(one, rows=rows, declared=declared))
    return [*others, *corrections]


def say_classes(task: Task, examples: Sequence[Example], truth: Sequence[Example] = ()) -> None:
    if any(one.item.question for one in (*examples[:1], *truth[:1])):
        return
    # Whole images of another class, such as empty, may only show a finder the background.
    examples = [one for one in examples if {*one.labels} <= {*task.classes}]
    each = "a box" if any(one.item.part.is_boxed for one in examples[:1]) else "an image"
    kind = f"any number to {each}" if task.multi_label else f"one to {each}"
    noun, order = ("grade", " from the lowest") if task.ordered else ("class", "")
    classes = f"{counted(len(task.classes), noun)}{order}, {kind}"
    logger.info(
        "%s%s%s", classes, ", with " if examples else "", _counts(task, examples, "example")
    )
    if task.has_one_class and task.allow_unknown:
        logger.info("With one class, the images that are unlike it will be unknown.")
    if truth:
        say_truth(task, truth)


def say_truth(task: Task, truth: Sequence[Example]) -> None:
    noun = "box" if any(one.item.part.is_boxed for one in truth[:1]) else "image"
    logger.info("The truth has %s", _counts(task, truth, noun))


def _is_tree(classes: Sequence[str], settings: TaskOptions, multi_label: bool) -> bool:
    paths = [name for name in classes if SEPARATOR in name]
    if not settings.wants_a_tree and not multi_label and len(paths) > len(classes) / 2:
        logger.info("If classes such as %s are a tree, pass --class-level all.", paths[0])
    if settings.wants_a_tree and paths and multi_label:
        raise InputError("A class tree gives an image one label, so it cannot be multi-label.")
    return settings.wants_a_tree and bool(paths)


def _leave_out_branches(task: Task, examples: dict[ItemId, Example]) -> None:
    """Such an image may be of any leaf below, so as a class it would compete with them all."""
    branches = {(name,) for name in task.branches}
    if vague := [examples.pop(key) for key, e in [*examples.items()] if e.labels in branches]:
        logger.warning(
            "Learned nothing from %s with a label such as %s, which has classes below it. "
            "To make a class of them, label them %s/other.",
            *(counted(len(vague), "example"), *vague[0].labels * 2),
        )


def _say_what_is_no_class(task: Task, source: str, names: Collection[str]) -> None:
    index = ClassIndex(task.classes, task.is_tree)
    others = sorted((name for name in names if not index.find(name)), key=natural_order)
    if len(others) == len(names):
        logger.warning(
            "No image in %s is labelled %s, so all count as %s. It has %s.",
            *(source, abridged(task.classes), NO_CLASS, abridged(others)),
        )
    elif {*others} - {NO_CLASS}:
        logger.info("In %s, these labels count as %s: %s.", source, NO_CLASS, abridged(others))


def _answered(sets: Iterable[LabelledSet]) -> list[LabelledRow]:
    return [row for labelled in sets for row in labelled.rows if row.status is Status.OK]


def _classes_in(sets: Sequence[LabelledSet], multi_label: bool) -> tuple[str, ...]:
    declared = {name for labelled in sets for name in labelled.declared}
    written = Counter(name for row in _answered(sets) for name in names_in(row, multi_label))
    classes, spellings, merged = set(), dict[str, str](), []
    for name in sorted({*declared, *written}, key=lambda n: (n not in declared, -written[n], n)):
        is_a_letter = len(name) == 1 and name in declared  # In handwriting, a and A differ.
        if spellings.setdefault(loosely(name), name) == name or is_a_letter:
            classes.add(name)
        else:
            merged.append(name)
    if merged:
        logger.warning(
            "Read %r and %r as one class; list both in --classes to keep them apart.",
            merged[0],
            spellings[loosely(merged[0])],
        )
    return tuple(sorted(classes, key=natural_order))


def _with_labels(task: Task, labelled: LabelledSet) -> list[LabelledRow]:
    answered = _answered([labelled])
    rows = [row for row in answered if row.names or task.multi_label]
    if not rows:
        raise InputError(f"{labelled.name} has no labelled rows.")
    if blank := len(answered) - len(rows):
        advice = (
            "; if they have none of the classes, pass --multi-label" if labelled.declared else ""
        )
        logger.warning("Left out %d rows of %s that have no label%s.", blank, labelled.name, advice)
    return rows


def _readable(name: str, rows: Sequence[LabelledRow], folder: StrPath | None) -> list[LabelledRow]:
    """The store knows those that an earlier run found readable, and that have not changed."""

    def fault_of(item: Item) -> str | None:
        try:
            if item.image and item not in known:
                with files.noting(item), opened(item):
                    _ = item.key
        except UnreadableImage as error:
            return f"{item.full_name} ({error})"
        return None

    with Store(folder) as store:
        files, items = KnownFiles(store, check="opens"), [row.item for row in rows]
        known = files.recall(items)
        read = list(map_ahead(fault_of, items, READERS))
        with suppress(StoreError):  # It only saves time, and a run may have nothing else to store.
            files.save()
    kept = [row for row, fault in zip(rows, read, strict=True) if fault is None]
    faults = list(filter(None, read))
    if not kept:
        raise InputError(f"None of the examples in {name} can be read, such as {faults[0]}.")
    if faults:
        logger.warning("Left out %d unreadable examples, such as %s.", len(faults), faults[0])
    return kept


def _one_per_item(
    task: Task, index: ClassIndex, rows: Sequence[LabelledRow]
) -> dict[ItemId, Example]:
    """Rows about one item add up in a multi-label task, and must agree in any other."""
    merged: dict[ItemId, Example] = {}
    order = {
        name: position for position, name in enumerate((*task.classes, *task.branches, NO_CLASS))
    }
    for row in sorted(rows, key=lambda row: row.source != HUMAN):
        labels = {index.require(name, row.place) for name in names_in(row, task.multi_label)}
        item_id = row.item.id
        if earlier := merged.get(item_id):
            if earlier.source != row.source:
                continue
            labels.update(earlier.labels)
        if len(labels) > 1 and not task.multi_label:
            raise InputError(
                f"{row.place}: {row.item.full_name} is labelled both "
                f"{' and '.join(sorted(labels))}; keep one, or use --multi-label."
            )
        merged[item_id] = Example(
            row.item, tuple(sorted(labels, key=order.__getitem__)), row.source
        )
    return merged


def _is_corrections(labelled: LabelledSet) -> bool:
    return labelled.name.lower().endswith(CORRECTIONS)


def _names_in(rows: Iterable[LabelledRow]) -> set[str]:
    return {name for row in rows for name in row.names}


def _counts(task: Task, labelled: Sequence[Example], noun: str) -> str:
    counts = Counter(dict.fromkeys(task.classes, 0))
    counts.update(name for one in labelled for name in one.labels)
    listed = [f"{name} ({count:,})" if labelled else name for name, count in counts.items()]
    if rest := list(counts.values())[_CLASSES_TO_LIST:]:
        each = f" with {min(rest):,} to {max(rest):,} each" if labelled else ""
        listed[_CLASSES_TO_LIST:] = [f"and {len(rest):,} more{each}"]
    return f"{counted(len(labelled), noun) if labelled else ''}: {', '.join(listed)}."
