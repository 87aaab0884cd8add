"""Which splits of a dataset are its examples, and which its truth."""

from collections.abc import Collection

_TRAINING = ("train", "training", "trainval")
_VALIDATION = ("val", "valid", "validation", "dev", "eval")
_TESTING = ("test", "testing")
_FILLERS = ("set", "data", "images", "img", "seg", "split")


def kind_of(name: str) -> str | None:
    """`train`, `val` or `test`, if the name is a split's, as `Validation` and `test_set` are."""
    words = name.lower().replace("-", " ").replace("_", " ").split()
    word = "".join(word for word in words if word not in _FILLERS).rstrip("0123456789")
    kinds = {"train": _TRAINING, "val": _VALIDATION, "test": _TESTING}
    return next((kind for kind, names in kinds.items() if word in names), None)


def held_back(splits: Collection[str]) -> list[str]:
    """The test split, or where there is none, the validation split."""
    return [s for s in splits if kind_of(s) == "test"] or [s for s in splits if kind_of(s) == "val"]


def chosen_splits(splits: Collection[str], is_truth: bool) -> list[str]:
    """A truth is what is held back, and examples are the rest. A lone split serves as either."""
    tested = held_back(splits)
    return (tested if is_truth else [s for s in splits if s not in tested]) or list(splits)
