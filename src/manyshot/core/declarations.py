"""How an option is declared: the kind of value that it takes, its help, and its group.

The options themselves are in options.py.
"""

import csv
import io
import math
import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, fields
from enum import StrEnum
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from manyshot.core.errors import InputError
from manyshot.core.wording import flag

_G = TypeVar("_G", bound="Group")


class Heading(StrEnum):
    """The sections of `--help` and of the manual, in their order."""

    EVERYDAY = "Everyday options"
    CANDIDATES = "Settings to compare"
    CLASSES = "Classes and examples"
    INPUTS = "Reading your files"
    COLLECTION = "Rare classes and groups"
    MODELS = "Models"
    LOCAL = "The local labeler"
    PROVIDER = "A prompted model's server"
    PROMPT = "What a prompted model is sent"
    SENDING = "Sending requests"
    TESTING = "Testing a model's answers"
    COST = "Cost"
    COLLAGES = "Collages, which put several images into one"
    OTHER = "Other options"


@dataclass(frozen=True)
class Group:
    """Options that belong together. A group also holds those of the groups that it inherits."""

    heading: ClassVar[Heading]

    def only(self, group: type[_G]) -> _G:
        """A copy with nothing but that group's options, as for a key or a stored record."""
        return group(**{name: getattr(self, name) for name in names_in(group)})

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in declarations_of(type(self))}

    def given(self, *parts: "Part") -> list[str]:
        """The flags, of these groups and options, that differ from their defaults."""
        wanted = names_in(*parts)
        return [
            declared.off if declared.off and getattr(self, name) is False else flag(name)
            for name, declared in declarations_of(type(self)).items()
            if name in wanted and _differs(getattr(self, name), declared.default)
        ]


Part = type[Group] | str
"""A group, or the name of one option."""


@dataclass(frozen=True)
class Kind:
    """The values that an option takes."""

    wanted: str
    """Finishes the sentence "--option must be ..."."""
    convert: Callable[[Any], Any]
    """Gives a value's plain form, or raises `ValueError` or `TypeError`."""
    keyword_type: str
    """The annotation of the Python keyword."""
    flag_type: type = str
    """What the command line makes of the flag's text, before `convert` sees it."""


@dataclass(frozen=True)
class Declaration:
    """What `option` was told."""

    default: Any
    kind: Kind
    metavar: str | None
    help: str
    unset: str | None
    off: str | None
    is_recorded: bool

    def plain(self, name: str, value: Any) -> Any:
        """The value as a group holds it. None stands for the default."""
        try:
            return self.default if value is None else self.kind.convert(value)
        except (ValueError, TypeError, OverflowError):
            wrong = f"{flag(name)} must be {self.kind.wanted}, and not {value!r}."
            raise InputError(wrong) from None


def option(
    default: Any,
    kind: Kind,
    metavar: str | None = None,
    *,
    help: str,
    unset: str | None = None,
    off: str | None = None,
    is_recorded: bool = True,
    is_secret: bool = False,
) -> Any:
    """Declare a field of a group as an option.

    `help` is Markdown for the manual, and `--help` shows it without the markup. `unset` says what
    leaving the option out means, where the default does not. `off` is the flag that turns a switch
    off. `is_recorded` says whether a report lists the option among the settings of its result.
    """
    declaration = Declaration(default, kind, metavar, help, unset, off, is_recorded)
    return field(default=default, repr=not is_secret, metadata={"option": declaration})


def declarations_of(group: type[Group]) -> dict[str, Declaration]:
    return {one.name: one.metadata["option"] for one in fields(group) if one.metadata}


def names_in(*parts: Part) -> frozenset[str]:
    names = ([part] if isinstance(part, str) else declarations_of(part) for part in parts)
    return frozenset().union(*names)


def heading_of(name: str, group: type[Group]) -> Heading:
    """That of the group which declares the option, among those that `group` inherits."""
    bases = (base for base in reversed(group.__mro__) if issubclass(base, Group))
    return next(base.heading for base in bases if name in declarations_of(base))


def _differs(value: Any, default: Any) -> bool:
    return value is not None if default is None else bool(value != default)


# The kinds. They take NumPy's numbers and pathlib's paths too, since callers do pass those.


def whole(least: int) -> Kind:
    def convert(value: Any) -> int:
        return int(_if(isinstance(value, Integral) and int(value) >= least, value))

    return Kind(f"a whole number, {least} or more", convert, "int", int)


def number(wanted: str, is_allowed: Callable[[float], bool]) -> Kind:
    def convert(value: Any) -> float:
        is_number = isinstance(value, Real) and math.isfinite(value)
        return float(_if(is_number and is_allowed(value), value))

    return Kind(wanted, convert, "float", float)


def text(wanted: str = "text", pattern: str = ".*") -> Kind:
    def convert(value: Any) -> str:
        return str(_if(re.fullmatch(pattern, value, re.DOTALL), value))

    return Kind(wanted, convert, "str")


def one_of(*choices: str) -> Kind:
    def convert(value: Any) -> str:
        return str(_if(isinstance(value, str) and value in choices, value))

    wanted = " or ".join(choices) if len(choices) == 2 else f"one of {', '.join(choices)}"
    return Kind(wanted, convert, f"Literal{list(choices)}")


def headings(wanted: str) -> Kind:
    """Several are kept as the command line has them, with commas between."""

    def convert(value: Any) -> str:
        if isinstance(value, list | tuple):
            csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
            value = line.getvalue()
        return str(_if(isinstance(value, str | Integral) and value != "", value))

    return Kind(wanted, convert, "str | int | Sequence[str]")


def read_later(keyword_type: str) -> Kind:
    """For a value that only the task or a file can show to be right."""
    return Kind("", lambda value: value, keyword_type)


def _as_switch(value: Any) -> bool:
    return bool(_if(getattr(value, "ndim", 0) == 0 and value in (True, False), value))


def _as_path(value: Any) -> Any:
    return _if(isinstance(value, str | os.PathLike), value)


def _as_bands(value: Any) -> tuple[int, ...]:
    given: Collection[Any]
    if isinstance(value, str):
        given = [int(one) for one in value.split(",")]
    else:
        given = list(value) if isinstance(value, Iterable) else [value]
    return tuple(map(whole(1).convert, _if(len(given) in (1, 3), given)))


def _as_value_range(value: Any) -> Any:
    if isinstance(value, str) and value == "own":
        return value
    if isinstance(value, dict):  # A range for each kind of sample, as a job works out.
        return {text().convert(kind): _as_pair(pair) for kind, pair in value.items()}
    low, high = _as_pair(value.split(",") if isinstance(value, str) else value)
    return _if(-math.inf < low < high < math.inf, (low, high))


def _as_pair(value: Any) -> tuple[float, float]:
    low, high = map(float, value)
    return low, high


def _if(is_right: object, value: Any) -> Any:
    if not is_right:
        raise ValueError(value)
    return value


SWITCH = Kind("True or False", _as_switch, "bool", bool)
PATH = Kind("a path", _as_path, "StrPath", Path)
PATH_OR_URL = Kind("a path", _as_path, "StrPath")
NAME_OR_PATH = Kind("text", lambda value: text().convert(os.fspath(value)), "StrPath")
URL = Kind("text", str, "str")
BANDS = Kind(
    "one number or three, counted from 1, such as 4,3,2", _as_bands, "str | int | Iterable[int]"
)
VALUE_RANGE = Kind(
    "a low number and a higher one, such as 0,4095, or own",
    _as_value_range,
    "str | Sequence[float]",
)
