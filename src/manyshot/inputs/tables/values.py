"""Python values, from JSON, Parquet or a DataFrame, as the cells of a table."""

import io
import json
import math
from collections.abc import Mapping
from typing import Any, Self

from PIL import Image

from manyshot.core.items import Member
from manyshot.images.signatures import looks_like_an_image


class Listed(str):
    """A cell that was a list. As text it is the names with `;` between them."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, names: tuple[str, ...]) -> Self:
        cell = cls(";".join(names))
        cell.names = names
        return cell


def as_names(value: Any) -> tuple[str, ...]:
    """A Python value as text: none for a missing one, and several for a collection."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(name for one in value for name in as_names(one))
    if isinstance(value, float) and math.isnan(value):
        return ()
    if isinstance(value, dict):
        return (json.dumps(value, default=str),)
    return () if value is None or not str(value).strip() else (str(value).strip(),)


def as_cell(value: Any) -> Any:
    """Text, unless the value is an image: its file's bytes, its pixels or a member."""
    if isinstance(value, str):
        return value.rstrip("\0").strip()
    if isinstance(value, Mapping) and "bytes" in value:  # As Hugging Face keeps an image.
        return as_cell(value.get("path")) if value["bytes"] is None else value["bytes"]
    if isinstance(value, bytes | bytearray | memoryview):
        return _from_bytes(bytes(value))
    if isinstance(value, Image.Image | Member) or is_pixels(value):
        return value
    is_list = isinstance(value, list | tuple | set | frozenset) or getattr(value, "ndim", 0) > 0
    return Listed.of(as_names(value)) if is_list else "".join(as_names(value))


def is_pixels(value: Any) -> bool:
    """An array or tensor of numbers, with two axes or more."""
    kind = getattr(getattr(value, "dtype", None), "kind", "f")
    return hasattr(value, "dtype") and getattr(value, "ndim", 0) > 1 and kind in "biuf"


def _from_bytes(value: bytes) -> bytes | str:
    """Some writers store text as bytes. A damaged image is still an image, and gets its row."""
    text = value.decode(errors="replace")
    is_text = text.isprintable() and "\ufffd" not in text
    return text.strip() if is_text and not looks_like_an_image(io.BytesIO(value)) else value


def class_names(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """By column, the names that a Hugging Face dataset's numbers stand for."""
    found = {}
    for column, feature in features.items():
        inner = feature[0] if isinstance(feature, list) and feature else feature
        inner = inner.get("feature", inner) if isinstance(inner, dict) else None
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel" and inner.get("names"):
            found[column] = inner["names"]
    return found


def with_class_names(record: dict[str, Any], names: Mapping[str, list[str]]) -> dict[str, Any]:
    return record | {c: _named(record[c], known) for c, known in names.items() if c in record}


def _named(value: Any, known: list[str]) -> Any:
    if isinstance(value, list):
        return [_named(one, known) for one in value]
    if not isinstance(value, int) or value >= len(known):
        return value
    return None if value < 0 else known[value]  # -1 stands for a hidden label.
