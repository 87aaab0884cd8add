"""What the words in headings, cells and folders' names are known to mean.

These are all the words that the readers go by, apart from the headings in `headers.HEADINGS`.
"""

import re
from collections.abc import Collection, Iterable

_SPLITS = {
    "train": ("train", "training", "trainval", "default"),
    "val": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing"),
}
_FILLERS = ("set", "data", "images", "img", "seg", "split", "autosplit", "files")
_LABEL = re.compile(
    r"(label|class(es|ification)?|categor(y|ies)|species|breed|diagnosis|dx|disease|defect"
    r"|finding|grade|target|tag|flags|choice)(s|name|id)?"
)
# Where, when or by whom an image was taken, or how it was filed.
_CIRCUMSTANCE = re.compile(
    r"(site|location|station|cam|camera|deployment|plot|haul|patient|session|author|photographer"
    r"|license|sample|batch|part|subset|fold|folder|shard|chunk|task|job|run|export)(s|name|id)?"
)
_FILING = re.compile(r"images|imgs?|jpegimages|dcim")
_OF_A_DATASET = re.compile(
    r"(?<![a-z])((jpeg)?images?|imgs?|labels?|annotations?|annots?|anno?|xmls?|txts?|obj|data)(?![a-z])"
)
_ANY_IMAGES = re.compile(
    r"(image|img|photo|photograph|pic|picture|frame|scan|file|example|sample|shot|reference|ref"
    r"|label|labell?ed|sorted|class|classe|data|dataset|set|input|source|folder|download|upload"
    r"|raw|all|my|new|few|more|extra)s?"
)
_YEAR = r"(19|20)\d\d"
_MONTH = r"(0?[1-9]|1[0-2]|(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*)"
_DATE = re.compile(
    rf"{_YEAR}[01]\d[0-3]\d|{_YEAR}[-_. ]{_MONTH}($|[-_. ]\d)"
    rf"|(\d\d?[-_. ])?{_MONTH}[-_. ]{_YEAR}$",
    re.IGNORECASE,
)
_OF_A_CAMERA = re.compile(r"1\d\d[A-Z_]{5}")  # Such as 100CANON.
_PART_NUMBER = re.compile(r"part\D*[1-9]\d\d", re.IGNORECASE)
# Work that is not done, as in `unsorted` or `needs review`, and what is thrown out.
_NO_LABEL = re.compile(
    r"(yet)?(un|not?(yet)?|to(be)?|needs?)"
    r"(label|sort|annotat|tag|assign|categori[sz]|review|delet)[lg]?(ed?|ing|ion)?"
    r"|(recently)?deleted|duplicates|thumbnails|todo|nan|tbd"
)
_NO_LABEL_AS_WRITTEN = re.compile(r"#?n/a|n\.a\.|<na>|__ignore__|[_#](trash|recycle)|#[a-z]+[!?]")
# These may be classes all the same.
_NO_VERDICT = re.compile(r"(un|not?)(sure|classified|decided)|skip(ped)?|(new|untitled)folder")
_MASK = re.compile(r"masks?|gt|truth|groundtruth|seg|segmentations?|trimaps?|annotations|labels")
_DEPTH = re.compile(r"(depths?|disparity)(maps?)?$")


def words_in(name: object) -> list[str]:
    """Those of `siteName`, `site_name` or `Site name 2`, in lower case and without numbers."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold())


def heads_labels(heading: object) -> bool:
    return any(map(_LABEL.fullmatch, words_in(heading)))


def heads_circumstances(heading: str) -> bool:
    """Whether a column such as `site` or `patient_id` is about something else than the label."""
    words = words_in(heading)
    is_other = words[-1:] == ["id"] or any(map(_CIRCUMSTANCE.fullmatch, words))
    return is_other and not heads_labels(heading)


def only_files(name: str) -> bool:
    """Whether a folder's name, such as `images`, says no more than that it holds images."""
    return _FILING.fullmatch(name.lower()) is not None


def without_filing(name: str) -> str:
    """What the names of twin folders share, such as `train_images` and `train_labels`."""
    return _OF_A_DATASET.sub("", name.casefold()).strip("-_ .")


def names_a_batch(name: str) -> bool:
    """As a date does, or `haul_2` or `Site B`. `grade_2` and `site` may well be classes."""
    *words, last = re.findall(r"[^\W\d_]+|\d+", name.casefold()) or [""]
    is_numbered = (last.isdecimal() or len(last) == 1) and not _PART_NUMBER.match(name)
    is_a_series = any(_CIRCUMSTANCE.fullmatch(word) or word in _FILLERS for word in words)
    return bool(_DATE.match(name) or _OF_A_CAMERA.fullmatch(name) or (is_numbered and is_a_series))


def can_stand_alone(name: str) -> bool:
    """Whether a folder's name says what its images show, with no other class to be told from."""
    words = words_in(name)
    fits_any = words and all(_ANY_IMAGES.fullmatch(word) or kind_of(word) for word in words)
    is_filing = only_files(name) or names_a_batch(name) or kind_of(name)
    return not (fits_any or is_filing or gives_no_verdict(name) or placeholders_among([name]))


def mask_words_in(path: str) -> list[str]:
    return list(filter(_MASK.fullmatch, words_in(path)))


def says_depth(path: str) -> bool:
    """As `depth_maps/7.png` and `7_depth.png` do, but not `depth_gauge/7.png`."""
    names = path.rpartition(".")[0].split("/")
    return any(_DEPTH.search("".join(_telling_words(name))) for name in names)


def gives_no_verdict(name: str) -> bool:
    """As `not sure` and `New folder` may."""
    return _NO_VERDICT.fullmatch("".join(words_in(name))) is not None


def heads_predictions(heading: str) -> bool:
    return any(word == "pred" or word.startswith("predict") for word in words_in(heading))


def placeholders_among(names: Collection[str]) -> set[str]:
    """The names that stand for no label, such as `?` or `_unlabeled`.

    `no_label` is a class beside `no_cap`, and so is `?` among other symbols.
    """
    signs = {name for name in names if not name.strip("?-\u2013\u2014[]")}
    worded = {name for name in names if _NO_LABEL.fullmatch("".join(_telling_words(name)))}
    written = {name for name in names if _NO_LABEL_AS_WRITTEN.fullmatch(name.lower())}
    others = {*names} - signs - worded - written
    used = {word for name in others if not name[-1:].isdigit() for word in _telling_words(name)}
    if any(not any(map(str.isalnum, name)) for name in others):
        signs = set()
    return signs | written | {name for name in worded if used.isdisjoint(words_in(name))}


def _telling_words(name: str) -> list[str]:
    return [word for word in words_in(name) if word not in _FILLERS]


def kind_of(name: str) -> str | None:
    """`train`, `val` or `test`, if the name is a split's, as `Validation` and `test_set` are."""
    words = name.lower().replace("-", " ").replace("_", " ").split()
    word = "".join(word for word in words if word not in _FILLERS).rstrip("0123456789")
    return next((kind for kind, names in _SPLITS.items() if word in names), None)


def split_in(names: Iterable[str]) -> str:
    """The kind of the first split that a path's parts mention, as `train_labels.csv` does."""
    return next(filter(None, (kind_of(word) for name in names for word in words_in(name))), "")


def held_back(splits: Collection[str]) -> list[str]:
    """The test split, or where there is none, the validation split."""
    return [s for s in splits if kind_of(s) == "test"] or [s for s in splits if kind_of(s) == "val"]


def chosen_splits(splits: Collection[str], is_truth: bool) -> list[str]:
    """A truth is what is held back, and examples are the rest. A lone split serves as either."""
    tested = held_back(splits)
    return (tested if is_truth else [s for s in splits if s not in tested]) or list(splits)
