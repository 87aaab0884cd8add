"""What each topic's notes look like. A topic that is not listed may hold any JSON."""

from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictBool, StrictInt, StrictStr, TypeAdapter

BATCH_JOBS = "batch-jobs"

_Count = Annotated[StrictInt, Field(ge=0)]
_Size = Annotated[StrictInt, Field(gt=0)]
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Names = list[StrictStr]
_Question = tuple[StrictStr, _Names] | None


class _Limits(BaseModel):
    stated: dict[str, _Size]
    server: StrictStr | None
    cuts: StrictBool
    time: _Number


class _Refit(BaseModel):
    packing: tuple[Annotated[StrictStr, Field(pattern=r"^\dx\d$")] | None, StrictBool]
    shots: _Count
    batch_size: _Size
    earlier: _Names


class _Request(BaseModel):
    keys: _Names
    questions: list[_Question]
    ticket: list[_Number | None]
    checks: list[tuple[_Count, StrictStr, _Question, _Names | None]] = []


class _Job(BaseModel):
    id: StrictStr | None
    since: _Number
    requests: dict[str, _Request]
    closely_checked: StrictBool = False


class _Upload(BaseModel):
    picture: StrictStr
    time: _Number


class _Tuned(BaseModel):
    finding: StrictStr
    changes: dict[str, StrictStr | _Size]


_SHAPES: dict[str, Any] = {
    BATCH_JOBS: _Job,
    "batch-uploads": _Upload,
    "bursts": list[_Names],
    "earlier-answers": tuple[_Count, _Count],
    "cascade-methods": _Size,
    "context": _Names,
    "encoder-folders": str,
    "fitted": _Count,
    "limits": _Limits,
    "refitted": _Refit,
    "rounds": _Names,
    "served": StrictStr,
    "tuned": _Tuned,
    "shortlists": list[tuple[list[str], _Names]],
    "tokens": tuple[_Number, _Size, _Size] | tuple[_Number, _Size, _Size, _Number],
}


@cache
def shape_of(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_SHAPES.get(kind, Any))
