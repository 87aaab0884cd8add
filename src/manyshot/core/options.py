"""The options of a job, under the names that the command line and the Python API share.

They are flat here. Below the jobs, code takes only the small settings object that it needs.
"""

import csv
import difflib
import io
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    ValidationError,
    model_validator,
)
from pydantic.dataclasses import dataclass
from pydantic.fields import FieldInfo

from manyshot.core.errors import InputError
from manyshot.core.grid_sizes import GridName, side_of
from manyshot.core.items import RangeOption
from manyshot.core.wording import flag
from manyshot.encoders.ray_session import OWN_CLUSTER
from manyshot.inputs.tables.settings import ReadSettings

Settings = TypeVar("Settings")

IMAGE_OPTIONS = ("image_column", "image_root", "bands", "value_range")
INPUT_OPTIONS = (*IMAGE_OPTIONS, "label_column", "label_separator", "class_level", "group_by")
HARDWARE_OPTIONS = ("device", "precision")
FIT_OPTIONS = (
    *INPUT_OPTIONS, "classes", "multi_label", "allow_unknown", "model", "shots", "seed",
    "overwrite", "store", "ray", *HARDWARE_OPTIONS,
)  # fmt: skip
TEACHING_OPTIONS = (
    "escalate_to", "escalate_share", "held_out", "base_url", "models", "instruction", "batch_size",
    "style", "image_size", "detail", "effort", "collage", "pack_examples", "spot_checks", "price",
    "budget", "batch_api", "concurrency", "timeout", "self_train",
)  # fmt: skip
_RAY_ADDRESS = rf"^(?:{OWN_CLUSTER}|auto|[^/\\]+:[0-9]+)$"


def _converting(kind: Any, convert: Any) -> BeforeValidator:
    """Strict checks would refuse NumPy's numbers and pathlib's paths, which callers do pass."""
    return BeforeValidator(lambda value: convert(value) if isinstance(value, kind) else value)


def _as_switch(value: Any) -> Any:
    return bool(value) if getattr(value, "ndim", 0) == 0 and value in (True, False) else value


def _as_address(value: Any) -> Any:
    return {True: OWN_CLUSTER, False: None}[value] if isinstance(value, bool) else value


def _as_bands(value: Any) -> Any:
    if isinstance(value, str):
        return tuple(int(one) if one.strip().isdecimal() else one for one in value.split(","))
    numbers = value if isinstance(value, Iterable) else [value]
    return tuple(int(number) if isinstance(number, Integral) else number for number in numbers)


def _as_value_range(value: Any) -> Any:
    if isinstance(value, dict) or (isinstance(value, str) and value == "own"):
        return value
    try:
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
    except TypeError as error:
        raise ValueError(value) from error
    if not -math.inf < low < high < math.inf:
        raise ValueError(value)
    return low, high


def _as_headings(value: Any) -> Any:
    """Several are kept as the command line has them, with commas between."""
    if not isinstance(value, list | tuple):
        return str(value) if isinstance(value, Integral) else value
    csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
    return line.getvalue()


# An option's description finishes the sentence "--option must be ...".
_Whole = Annotated[int, _converting(Integral, int)]
_Number = Annotated[float, _converting(Real, float), Field(allow_inf_nan=False)]
_Text = Annotated[str, _converting(os.PathLike, os.fspath)]
_Path = str | InstanceOf[os.PathLike]  # type: ignore[type-arg]
_TEXT, _PATH = Field(description="text"), Field(description="a path")
_SWITCH = Field(description="True or False")
_GRID = Field(description="one of 2x2, 3x3, 4x4, 5x5")
_Band = Annotated[int, Field(ge=1)]
_Bands = Annotated[tuple[_Band] | tuple[_Band, _Band, _Band], BeforeValidator(_as_bands)]
_Heading = Annotated[str, BeforeValidator(_as_headings), Field(min_length=1)]
_AS_SWITCH = BeforeValidator(_as_switch)
Switch = Annotated[bool, _AS_SWITCH, _SWITCH]


def _from(least: int) -> Any:
    return Field(ge=least, description=f"a whole number, {least} or more")


@dataclass(frozen=True, config=ConfigDict(strict=True, defer_build=True))
class Options:
    """Every option of `label` and `eval`. docs/options.md describes each."""

    classes: Any = None
    instruction: Annotated[str, _TEXT] = ""
    multi_label: Annotated[bool | None, _AS_SWITCH, _SWITCH] = None
    allow_unknown: Switch = False

    image_column: Annotated[_Heading | None, Field(description="a column's heading")] = None
    label_column: Annotated[_Heading | None, Field(description="one heading or several")] = None
    label_separator: Annotated[
        Annotated[str, Field(min_length=1)] | None, Field(description="text, such as '|'")
    ] = None
    image_root: Annotated[_Path | None, _PATH] = None
    class_level: Annotated[_Whole | None, _from(1)] = None
    bands: Annotated[
        _Bands | None, Field(description="one number or three, counted from 1, such as 4,3,2")
    ] = None
    value_range: Annotated[
        Annotated[RangeOption, BeforeValidator(_as_value_range)] | None,
        Field(description="a low number and a higher one, such as 0,4095, or own"),
    ] = None

    group_by: Annotated[
        _Heading | None, Field(description="a column, a folder level or a gap such as 30s")
    ] = None

    model: Annotated[_Text, _TEXT] = "local"
    models: Annotated[_Path | None, _PATH] = None
    base_url: Annotated[str | None, BeforeValidator(lambda url: url and str(url)), _TEXT] = None
    shots: Annotated[_Whole | None, _from(0)] = None
    seed: Annotated[_Whole, _from(0)] = 0

    device: Annotated[
        str,
        Field(pattern=r"^(?:auto|cpu|mps|cuda(?::[0-9]+)?)$"),
        Field(description="auto, cpu, mps, cuda or one card, such as cuda:1"),
    ] = "auto"
    precision: Annotated[
        Literal["auto", "int8", "float32", "bfloat16", "float16"],
        Field(description="one of auto, int8, float32, bfloat16, float16"),
    ] = "auto"

    self_train: Switch = True

    batch_size: Annotated[_Whole | None, _from(1)] = None
    style: Annotated[_Path, Field(description="a style's name or a path")] = "compact"
    reshuffle: Switch = False
    image_size: Annotated[_Whole, _from(8)] = 512
    detail: Annotated[str | None, _TEXT] = None
    effort: Annotated[str | None, _TEXT] = None
    context: Annotated[
        Literal["unlabelled", "self-labelled"] | None,
        Field(description="unlabelled or self-labelled"),
    ] = None
    context_size: Annotated[_Whole, _from(1)] = 49

    aim: Annotated[Literal["balanced", "accuracy"], Field(description="balanced or accuracy")] = (
        "balanced"
    )
    class_mix: Any = None
    catch: Any = None
    catch_rate: Annotated[
        _Number, Field(gt=0, lt=1, description="above 0 and below 1, such as 0.95")
    ] = 0.95
    label_groups: Switch = False

    spot_checks: Switch = True
    calibrate: Switch = False
    held_out: Any = None
    escalate_to: Annotated[str | None, _TEXT] = None
    escalate_share: Annotated[
        _Number, Field(gt=0, le=1, description="above 0 and at most 1, such as 0.2")
    ] = 0.25

    tune: Switch = False
    margin: Annotated[
        _Number, Field(ge=0, lt=1, description="from 0 to below 1, such as 0.05 for five points")
    ] = 0.05
    target: Annotated[
        _Number | None, Field(gt=0, le=1, description="above 0 and at most 1, such as 0.95")
    ] = None

    collage: Annotated[
        GridName | Literal["auto"] | None, Field(description="one of 2x2, 3x3, 4x4, 5x5, or auto")
    ] = None
    ask_again: Annotated[_Number, Field(ge=0, le=1, description="from 0 to 1, such as 0.2")] = 0.2
    arrange: Annotated[
        Literal["random", "similar", "lcp"], Field(description="one of random, similar, lcp")
    ] = "random"
    predictor: Annotated[_Path | None, _PATH] = None
    encoder: Annotated[str, _TEXT] = "local:fast"
    cell_numbers: Switch = False
    gutter: Annotated[_Whole, _from(0)] = 0
    pack_examples: Annotated[GridName | None, _GRID] = None

    price: Any = None
    budget: Annotated[_Number | None, Field(ge=0, description="a number, 0 or more")] = None
    dry_run: Switch = False
    save_request: Annotated[_Path | None, _PATH] = None
    batch_api: Switch = False

    concurrency: Annotated[_Whole, _from(1)] = 4
    timeout: Annotated[_Number, Field(gt=0, description="a number of seconds above 0")] = 600
    retry_failed: Switch = False
    scores: Switch = False
    overwrite: Switch = False
    store: Annotated[_Path | None, _PATH] = None
    ray: Annotated[
        Annotated[str, Field(pattern=_RAY_ADDRESS)] | None,
        BeforeValidator(_as_address),
        Field(description="auto or a head node's HOST:PORT"),
    ] = None

    @classmethod
    def named(cls, given: Mapping[str, Any]) -> Self:
        """None stands for the default. Raises `InputError` for a wrong value."""
        names = [field.name for field in fields(cls)]
        for name in given.keys() - names:
            near = difflib.get_close_matches(name, names, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else "."
            raise TypeError(f"There is no option {name!r}{hint}")
        values = {name: value for name, value in given.items() if value is not None}
        if "save_request" in values:
            values["dry_run"] = True
        try:
            return cls(**values)
        except ValidationError as error:
            fault = error.errors()[0]
            if not fault["loc"]:
                raise fault["ctx"]["error"] from None
            name = str(fault["loc"][0])
            wanted = FieldInfo.from_annotation(cls.__annotations__[name]).description
            raise InputError(f"{flag(name)} must be {wanted}, and not {given[name]!r}.") from None

    def changed(self, **changes: Any) -> Self:
        return self.named(vars(self) | changes)

    def settings(self, kind: type[Settings]) -> Settings:
        """A dataclass, with those of its fields filled in that are named as options are."""
        names = (field.name for field in fields(kind))  # type: ignore[arg-type]
        return kind(**{name: getattr(self, name) for name in names if hasattr(self, name)})

    @property
    def reading(self) -> ReadSettings:
        names = (*INPUT_OPTIONS, "classes", "multi_label", "allow_unknown")
        return ReadSettings(
            **{name: getattr(self, name) for name in names if name != "value_range"}
        )

    def given(self, *names: str) -> list[str]:
        """The flags, of these options, that differ from their defaults."""
        return [
            flag(name) for name in names if _differs(getattr(self, name), getattr(Options, name))
        ]

    @model_validator(mode="after")
    def _check_collage(self) -> Self:
        if self.arrange == "lcp" and not self.predictor:
            raise InputError("--arrange lcp needs a --predictor, from manyshot collage train.")
        if self.predictor and self.arrange != "lcp":
            raise InputError("--predictor is for --arrange lcp.")
        if self.collage is None:
            if self.arrange != "random":
                raise InputError("--arrange needs a grid, such as --collage 3x3.")
            return self
        cells = 1 if self.collage == "auto" else side_of(self.collage) ** 2
        if self.style != "compact":
            raise InputError("--collage has its own wording, so it cannot go with --style.")
        if (self.batch_size or 0) % cells:
            raise InputError(
                f"--batch-size counts images, so with --collage {self.collage} it must be a "
                f"multiple of {cells}."
            )
        return self


def is_ray_address(text: str) -> bool:
    return re.fullmatch(_RAY_ADDRESS, text) is not None


def _differs(value: Any, default: Any) -> bool:
    return value is not None if default is None else bool(value != default)
