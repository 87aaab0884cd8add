"""The options of a job, under the names that the command line and the Python API share."""

import difflib
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Self

from manyshot.errors import InputError

StrPath = str | os.PathLike[str]
Classes = StrPath | Iterable[str] | Mapping[str, str]

OWN_CLUSTER = "local"
"""As `ray`, a cluster that manyshot starts on this machine."""

_LEAST = {
    "shots": 0,
    "batch_size": 1,
    "image_size": 8,
    "seed": 0,
    "concurrency": 1,
    "context_size": 1,
    "gutter": 0,
}
_CONTEXTS = ("unlabelled", "self-labelled")
_GRIDS = ("2x2", "3x3", "4x4", "5x5")
_ARRANGERS = ("random", "similar", "lcp")


@dataclass(frozen=True)
class Options:
    """docs/options.md describes each."""

    classes: Classes | None = None
    instruction: str = ""
    multi_label: bool | None = None
    allow_unknown: bool = False

    model: str = "local"
    models: StrPath | None = None
    base_url: str | None = None
    shots: int | None = None
    seed: int = 0

    batch_size: int | None = None
    style: StrPath = "compact"
    reshuffle: bool = False
    image_size: int = 512
    detail: str | None = None
    effort: str | None = None
    context: str | None = None
    context_size: int = 49

    calibrate: bool = False
    held_out: Any = None
    escalate_to: str | None = None
    escalate_share: float = 0.25

    collage: str | None = None
    arrange: str = "random"
    predictor: StrPath | None = None
    encoder: str = "local:fast"
    cell_numbers: bool = False
    gutter: int = 0
    pack_examples: str | None = None

    price: str | Mapping[str, float] | None = None
    budget: float | None = None
    dry_run: bool = False
    batch_api: bool = False

    concurrency: int = 4
    timeout: float = 600
    retry_failed: bool = False
    overwrite: bool = False
    store: StrPath | None = None
    ray: str | None = None

    @classmethod
    def named(cls, given: Mapping[str, Any]) -> Self:
        """None stands for the default."""
        names = [field.name for field in fields(cls)]
        for name in given.keys() - names:
            near = difflib.get_close_matches(name, names, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else "."
            raise TypeError(f"There is no option {name!r}{hint}")
        return cls(**{name: value for name, value in given.items() if value is not None})

    def without_collage(self) -> Self:
        return replace(self, collage=None, arrange="random", predictor=None, batch_size=None)

    def __post_init__(self) -> None:
        self._check_numbers()
        self._check_collage()
        self._check_ray()
        for field in fields(self):
            is_switch = field.type in (bool, bool | None)
            if is_switch and getattr(self, field.name) not in (True, False, None):
                raise InputError(f"The option {field.name} must be True or False.")
        if self.context not in (None, *_CONTEXTS):
            raise InputError(f"--context must be {' or '.join(_CONTEXTS)}.")
        if not self.timeout:
            raise InputError("--timeout must be a number of seconds above 0.")

    def _check_numbers(self) -> None:
        """NumPy's numbers become Python's, which JSON can hold."""
        for name, least in _LEAST.items():
            if (value := getattr(self, name)) is None:
                continue
            if not isinstance(value, Integral) or int(value) < least:
                raise InputError(f"{flag(name)} must be a whole number, {least} or more.")
            object.__setattr__(self, name, int(value))
        for name in ("budget", "timeout", "escalate_share"):
            if (value := getattr(self, name)) is None:
                continue
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise InputError(f"{flag(name)} must be a number, 0 or more.")
            object.__setattr__(self, name, float(value))
        if not 0 < self.escalate_share <= 1:
            raise InputError("--escalate-share must be above 0 and at most 1, such as 0.2.")

    def _check_ray(self) -> None:
        if isinstance(self.ray, bool):
            object.__setattr__(self, "ray", OWN_CLUSTER if self.ray else None)
        if self.ray is not None and not is_ray_address(self.ray):
            raise InputError(f"--ray takes auto or a head node's HOST:PORT, and not {self.ray!r}.")

    def _check_collage(self) -> None:
        if self.pack_examples is not None:
            side_of(self.pack_examples)
        if self.arrange not in _ARRANGERS:
            raise InputError(f"--arrange must be one of {', '.join(_ARRANGERS)}.")
        if self.arrange == "lcp" and not self.predictor:
            raise InputError("--arrange lcp needs a --predictor, from manyshot collage train.")
        if self.predictor and self.arrange != "lcp":
            raise InputError("--predictor is for --arrange lcp.")
        if self.collage is None:
            if self.arrange != "random":
                raise InputError("--arrange needs a grid, such as --collage 3x3.")
            return
        cells = side_of(self.collage) ** 2
        if self.style != "compact":
            raise InputError("--collage has its own wording, so it cannot go with --style.")
        if (self.batch_size or 0) % cells:
            raise InputError(
                f"--batch-size counts images, so with --collage {self.collage} it must be a "
                f"multiple of {cells}."
            )


def is_ray_address(text: str) -> bool:
    return re.fullmatch(rf"{OWN_CLUSTER}|auto|[^/\\]+:[0-9]+", text) is not None


def side_of(grid: str) -> int:
    if grid not in _GRIDS:
        raise InputError(f"A grid must be one of {', '.join(_GRIDS)}, and not {grid!r}.")
    return int(grid[0])


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
