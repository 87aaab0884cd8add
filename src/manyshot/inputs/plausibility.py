"""The one check of what any reader found: are these classes, and are these photographs?

What plainly is no label or no photograph is left out. What is doubtful stops the run, unless
`--classes` lists it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from PIL import Image

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.paths import is_remote
from manyshot.core.task import NO_CLASS, Status
from manyshot.core.wording import abridged, counted
from manyshot.images.decoding import decode
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.class_names import fold, listed_classes, loosely, split_label
from manyshot.inputs.label_cells import is_record
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.tables.doubts import Doubt, NoLabels, is_trial, logger, ways_with
from manyshot.inputs.tables.vocabulary import (
    can_stand_alone,
    gives_no_verdict,
    kind_of,
    mask_words_in,
    names_a_batch,
    only_files,
    placeholders_among,
    says_depth,
    split_in,
    words_in,
)

_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_NUMBER = re.compile(r"\d+|[\da-f-]{16,}")  # A checksum is one too.
_DIGITS = 10
"""One example each of so many numbered classes is no surprise."""
_MOST_CODES = 40
"""So many names such as `2.1` may be codes, if each recurs."""
_ENOUGH_TO_REPEAT = 20
_RARE = 2
_LONGEST_NAME = 60
_WORDS_IN_A_SENTENCE = 5
_IMAGES_TO_LOOK_AT = 3
_MOST_MASK_COLOURS = 40
_OF_MASKS, _OF_PHOTOGRAPHS = {".png", ".bmp", ".gif"}, {".jpg", ".jpeg", ".tif", ".tiff"}
_SET_APART = re.compile(r"[_#$@~!].*[^\W\d_]{3}.*|\(.+\)|\[.+]|<.+>|NULL|\\N")
_AS_A_COPY = re.compile(r"(.{3,}?)((?<!s)s|\W*\(\d\)|[-_ ]+copy( ?\(?\d\)?)?)")
_AS_A_GUESS = re.compile(r"\?+$|\s*\(.*\)$")
_ONE_MORE_WORD = re.compile(r"(.+)[-_. ]([^\W\d_]+)")


def plausible(found: LabelledSet, settings: ReadSettings) -> LabelledSet:
    """The set without its masks and placeholders. Raises `InputError` if it is no task."""
    if found.is_own or settings.is_for_predictions or any(r.item.question for r in found.rows[:1]):
        return found
    masks = masks_among([row.item for row in found.rows], found.name, settings)
    rows = [row for row in found.rows if row.item not in masks]
    counts = Counter(name for row in rows for name in row.names)
    unlabelled = without_a_label(counts, found.name, settings)
    found = replace(
        found,
        rows=[_without(unlabelled, row) for row in rows] if unlabelled else rows,
        declared=[name for name in found.declared if name not in unlabelled],
    )
    listed = listed_classes(settings.classes)
    if any(fold(name) not in listed for name in found.classes):
        _require_classes(found)
    if not listed:
        _refuse_odd_names(found)
        _refuse_doubles(found)
        _refuse_typos(found)
        _require_photographs(found)
        if found.is_guessed and words_in(found.column) and not settings.label_column:
            _require_agreement_with_folders(found)
    return found


def require_meant_alone(found: LabelledSet) -> None:
    """With no second class, a source must say that it has labels, and give one to every image."""
    if found.is_own or found.is_chosen or not (names := found.classes):
        return
    if bare := found.loose + sum(row.status is Status.OK and not row.names for row in found.rows):
        fault = f"it leaves {counted(bare, 'image')} without a label"
    elif found.is_guessed and (words_in(found.column) or not can_stand_alone(names[0])):
        fault = f"that comes from {found.origin}, and may be no label"
    else:
        return
    raise InputError(
        f"The only class in {found.name} is {names[0]!r}, and {fault}. Give examples of another "
        "class too; or to find the images that are unlike these, pass --allow-unknown."
    )


def without_a_label(counts: Counter[str], source: str, settings: ReadSettings) -> set[str]:
    """Those of the names that are placeholders, and that `--classes` does not list."""
    listed = listed_classes(settings.classes)
    names = {name for name in placeholders_among(counts) if fold(name) not in listed}
    if NO_CLASS in counts and not settings.is_truth:
        names.add(NO_CLASS)
    if names:
        logger.warning(
            "Left out %s of %s under %s, which is no class unless --classes lists it.",
            *(counted(sum(map(counts.__getitem__, names)), "image"), source),
            abridged(map(repr, sorted(names))),
        )
    return names


def masks_among(items: Sequence[Item], source: str, settings: ReadSettings) -> set[Item]:
    """The images whose names set them apart from the photographs, and whose pixels do too.

    A mask is flat where they are not, and a depth map is grey where they have colour.
    """
    marked, masks = _by_marker(items, listed_classes(settings.classes)), set[Item]()
    if not marked:
        return masks
    suspects = {item for alike in marked.values() for item in alike}
    others = [item for item in items if item not in suspects]
    beside = defaultdict(list)
    for item in others:
        beside[item.path.parts[:-1] if item.path else ()].append(item)
    for (folder, may_be_depth, _), alike in marked.items():
        # Boards and drawings look like masks too, but then so do the images beside them.
        photographs = beside[folder] or others
        tests = [_is_flat, _is_grey] if may_be_depth else [_is_flat]
        if any(_all_look(test, alike) and not _all_look(test, photographs) for test in tests):
            masks.update(alike)
    if masks:
        first = next(item for item in items if item in masks)
        some = counted(len(masks), "depth map" if says_depth(first.name) else "mask")
        logger.warning("Left out %s among the images of %s, such as %s.", some, source, first.name)
    return masks


def _without(unlabelled: set[str], row: LabelledRow) -> LabelledRow:
    if unlabelled.isdisjoint(row.names):
        return row
    names = tuple(name for name in row.names if name not in unlabelled)
    return replace(row, names=names, status=row.status if names else Status.PENDING)


def _require_classes(found: LabelledSet) -> None:
    names = found.classes
    if record := next(filter(is_record, names), None):
        what = f"JSON text such as {record[:60]}"
    elif found.is_chosen or not (kind := _other_kind(found, names)):
        return
    else:
        what = f"{kind}: {abridged(name[:40] for name in names[:_IMAGES_TO_LOOK_AT])}"
    raise NoLabels(
        f"The labels of {found.name} would come from {found.origin}, but those look like {what}.",
        found.alternatives,
        otherwise="Give a table with a class's name for each image; or if these are the classes, "
        "list them in --classes.",
    )


def _other_kind(found: LabelledSet, names: list[str]) -> str | None:
    """What the names are, if they are plainly something else than classes."""
    rows = [row for row in found.rows if row.names]
    if _most(has_image_suffix, names):
        return "the names of files"
    are_many = len(names) > max(_DIGITS, min(len(rows) / 2, _MOST_CODES))
    if are_many and _most(_FRACTION.fullmatch, names):
        return "measurements"
    hardly_recur = len(names) > max(len(rows) / 2, _ENOUGH_TO_REPEAT)
    if hardly_recur and _most(lambda name: len(name.split()) >= _WORDS_IN_A_SENTENCE, names):
        return "captions"
    return _kind_of_filing(found, names, rows) if found.is_guessed else None


def _kind_of_filing(found: LabelledSet, names: list[str], rows: list[LabelledRow]) -> str | None:
    splits = {split_in([name]) for name in names}
    if all(map(kind_of, names)) or (len(splits) > 1 and all(splits)):
        return "a dataset's splits"
    if _most(names_a_batch, names) or any(map(only_files, names)):
        return "batches or places in which images are filed"
    if len(names) == len(rows) and all(any(map(str.isdigit, name)) for name in names):
        paths = [path for row in rows if (path := row.item.path)]
        are_filed_otherwise = 1 < len({path.parent for path in paths}) < len(rows)
        is_numbered = all(map(_NUMBER.fullmatch, names)) and not found.declared
        is_eponymous = [path.stem for path in paths] == names
        if (is_numbered or is_eponymous) and (len(rows) > _DIGITS or are_filed_otherwise):
            return "a number for each image"
    return None


def _most(is_so: Callable[[str], object], names: list[str]) -> bool:
    return sum(bool(is_so(name)) for name in names) > len(names) / 2


def _require_agreement_with_folders(found: LabelledSet) -> None:
    """A column with a heading such as `hospital` must not cut across folders such as `cat`."""
    paths = [(row.item.path, row.names) for row in found.rows if row.item.path and row.names]
    pairs = {(path.parent, labels) for path, labels in paths}
    folders = list(dict.fromkeys(path.parent for path, _ in paths))
    names = [folder.name for folder in folders]
    are_crossed = len(pairs) > max(len(folders), len({labels for _, labels in pairs}))
    could_be_classes = (
        len({folder.parent for folder in folders}) == 1
        and not any(any(map(str.isdigit, name)) for name in names)
        and not _kind_of_filing(found, names, [])
    )
    if are_crossed and could_be_classes:
        raise NoLabels(
            f"The column {found.column!r} of {found.name} gives other labels than the folders that "
            f"its images are in: {abridged(names)}.",
            ways_with("label_column", [found.column]),
        )


def _refuse_odd_names(found: LabelledSet) -> None:
    """One that is written unlike the rest, or that does not sound like a class."""
    names = found.classes
    odd = [name for name in names if _SET_APART.fullmatch(name) or gives_no_verdict(name)]
    odd = [name for name in odd if name != NO_CLASS]
    if "0" in names and [name for name in names if name.startswith("-")] == ["-1"]:
        odd.append("-1")
    if odd and len(odd) < len(names) / 2:
        place = next(row.place for row in found.rows if odd[0] in row.names)
        raise InputError(
            f"{place}: {odd[0]!r} may stand for images that have no label. Take them out; or if "
            "it is a class, list all the classes in --classes."
        )


def _refuse_doubles(found: LabelledSet) -> None:
    """Folders such as `cat` and `cat (1)`, or numbers that are written both as `1` and `1.0`."""
    forms = {loosely(name): name for name in found.classes}
    copies = ((_AS_A_COPY.fullmatch(loosely(name)), name) for name in found.declared)
    pairs = [(forms[copy[1]], name) for copy, name in copies if copy and copy[1] in forms]
    if len(numbers := [(name, f"{name}.0") for name in forms if f"{name}.0" in forms]) > 1:
        pairs += numbers
    for first, second in pairs:
        raise InputError(
            f"{found.name} has both {first!r} and {second!r}, which look like one class. Give "
            "them one name, or list all the classes in --classes."
        )


def _refuse_typos(found: LabelledSet) -> None:
    """A name that is typed once or twice, and is a slip of one key away from a common one."""
    if found.declared:  # Folders and headings are typed only once anyway.
        return
    cells = Counter(cell for row in found.rows for cell in row.names)
    counts = Counter[str]()
    for cell, count in cells.items():
        counts.update(dict.fromkeys(map(loosely, split_label(cell)), count))
    common = {name for name, count in counts.items() if count > _RARE}
    meant = {slip: name for name in sorted(common) for slip in _slips(name)}
    for row in (row for row in found.rows if any(cells[cell] <= _RARE for cell in row.names)):
        for name in split_label(";".join(row.names)):
            if (rare := loosely(name)) in common or name.isupper():
                continue
            near = [meant.get(rare, ""), *_slips(rare), _AS_A_GUESS.sub("", rare)]
            if counts[rare] > 1:  # With a letter of its own, as `cart` has, it was meant.
                near = [n for n in near if {*n} - {"s"} == {*rare} - {"s", "?"}]
            if other := next((n for n in near if counts[n] >= 3 * counts[rare]), None):
                raise InputError(
                    f"{row.place}: {name!r} looks like a slip for {other!r}, which has "
                    f"{counts[other]:,} images. Correct it, or list all the classes in --classes."
                )


def _slips(name: str) -> Iterator[str]:
    """The name with a letter left out, or two swapped, past the start of a word."""
    for word in re.finditer(r"[^\W\d_]{3,}", name[:_LONGEST_NAME]):
        for at in range(word.start() + 1, word.end()):
            yield name[:at] + name[at + 1 :]
            if at + 1 < word.end() and name[at] != name[at + 1]:
                yield name[:at] + name[at + 1] + name[at] + name[at + 2 :]


def _require_photographs(found: LabelledSet) -> None:
    items = _some([row.item for row in found.rows])
    ends = [item.path.parts[-3:] if item.path else () for item in items]
    are_named_so = all(any("mask" in name.lower() for name in end) for end in ends)
    if items and are_named_so and _all_look(_is_flat, items):
        raise Doubt(
            f"The images of {found.name} are masks, such as {items[0].name}.",
            otherwise="Give the photographs; or to label masks, list the classes in --classes.",
        )


class _Marker(NamedTuple):
    folder: Sequence[str]
    may_be_depth: bool
    words: tuple[str, ...]


def _by_marker(items: Sequence[Item], listed: set[str]) -> dict[_Marker, list[Item]]:
    """The images that may be masks, by their folder and by what suggests it.

    That is a word such as `mask` in the path, unless it is a `listed` class, or a name that is
    its neighbour's with one more word or another extension.
    """
    paths = {item: item.path for item in items if item.path}
    levels = zip(*{path.parts[:-1] for path in paths.values()}, strict=False)
    shared = len(list(takewhile(lambda names: len({*names}) == 1, levels)))
    suffixes = defaultdict[tuple[str, ...], set[str]](set)
    for path in paths.values():
        suffixes[*path.parts[:-1], path.stem].add(path.suffix.lower())
    marked = defaultdict(list)
    for item, path in paths.items():
        folder, names = path.parts[:-1], [n for n in path.parts[shared:] if fold(n) not in listed]
        words, is_depth = mask_words_in("/".join(names)), says_depth("/".join(names))
        twins = []
        if (longer := _ONE_MORE_WORD.fullmatch(path.stem)) and (*folder, longer[1]) in suffixes:
            twins.append(longer[2])
        if path.suffix.lower() in _OF_MASKS and suffixes[*folder, path.stem] & _OF_PHOTOGRAPHS:
            twins.append(path.suffix)
        if words or twins or is_depth:
            may_be_depth = is_depth or bool(twins and path.suffix.lower() in _OF_MASKS)
            marked[_Marker(folder, may_be_depth, (*words, *twins))].append(item)
    return marked


def _some(items: Sequence[Item]) -> Sequence[Item]:
    """A few, from all over the list."""
    return items[:: max(1, len(items) // _IMAGES_TO_LOOK_AT)][:_IMAGES_TO_LOOK_AT]


def _all_look(is_so: Callable[[Image.Image], bool], items: Sequence[Item]) -> bool:
    return all(image and is_so(image) for image in map(_thumbnail, _some(items)))


def _thumbnail(item: Item) -> Image.Image | None:
    if is_trial.get() and is_remote(item.path):  # A trial fetches no image.
        return None
    try:
        image = decode(item)
    except UnreadableImage:
        return None
    image.thumbnail((128, 128), Image.Resampling.NEAREST, reducing_gap=None)
    return image


def _is_grey(image: Image.Image) -> bool:
    return not np.diff(np.asarray(image)).any()


def _is_flat(image: Image.Image) -> bool:
    """Whether it is patches of a few colours on black or grey, or is black and white."""
    pixels = np.asarray(image)
    is_black, is_white = pixels.max(axis=2) < 32, pixels.min(axis=2) > 223
    if (is_black | is_white).mean() > 0.98:  # As a JPEG, it has many more than two colours.
        return True
    has_patches = len(pixels) > 1 and (pixels[1:] == pixels[:-1]).all(axis=2).mean() > 0.7
    has_few_colours = len(image.getcolors(_MOST_MASK_COLOURS) or ()) > 1
    return bool(has_patches and has_few_colours and (is_black.any() or _is_grey(image)))
