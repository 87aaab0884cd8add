"""Records from JSON, Parquet or a DataFrame, and their values as the cells of a table."""

import io
import json
import math
import string
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, Self

from PIL import Image

from manyshot.core.errors import InputError
from manyshot.core.items import Member, Question
from manyshot.core.paths import AnyPath, as_os_errors
from manyshot.images.signatures import looks_like_an_image
from manyshot.inputs.containers import Columns, image_in
from manyshot.inputs.tables.headers import HEADINGS, squash
from manyshot.inputs.tree import StoredMember, open_file

BATCH_ROWS = 16_384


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


def parquet_columns(path: AnyPath) -> list[str]:
    with _opened(path) as columns:
        return list(columns.schema.names)


def parquet_types(path: AnyPath) -> dict[str, Any]:
    with _opened(path) as columns:
        return {field.name: field.type for field in columns.schema}


def holds_images(path: AnyPath) -> bool:
    with _opened(path) as columns:
        return bool(columns.of_images)


def read_parquet(path: AnyPath) -> Iterator[dict[str, Any]]:
    """An image that the file holds comes as a member, and a numbered class by its name."""
    with _opened(path) as columns:
        names = _class_names(columns.schema.metadata or {})
        for row, record in enumerate(columns.records(BATCH_ROWS)):
            for column in columns.of_images:
                name, data = image_in(column, row, record[column])
                record[column] = name if data is None else StoredMember(path, name)
            yield with_class_names(record, names)


def with_choice_columns(record: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Bring a MedQA or MedMCQA record into this layout. Any other is left alone."""
    if "question" in record and isinstance(record.get("options"), dict):
        answer = record.get("answer_idx", record.get("label"))
        image = {key: record[key] for key in record if squash(key) in HEADINGS["image"]}
        return {**image, "question": record["question"], **record["options"], "label": answer}
    if "question" in record and "opa" in record:
        if record.get("cop") == 0:
            raise InputError("A MedMCQA record has cop 0, but the original files count it from 1.")
        choices = {letter: record.get(f"op{letter.lower()}") for letter in "ABCD"}
        answer = dict(enumerate("ABCD", 1)).get(record.get("cop", 0))
        return {"question": record["question"], **choices, "label": answer}
    return record


def question_columns(columns: Collection[str]) -> list[str]:
    """The question's and its choices'. Beside images, a question without choices is only a note."""
    if "question" not in columns:
        return []
    choices = [name for name in columns if len(name) == 1 and name in string.ascii_letters]
    is_asked = "image" not in columns or {"A", "B"} <= {*map(str.upper, choices)}
    return ["question", *choices] if is_asked else []


def read_question(row: Mapping[str, str], place: str) -> Question:
    cells = [row.get(letter) or row.get(letter.lower(), "") for letter in string.ascii_uppercase]
    choices = tuple(takewhile(bool, cells))
    if len(choices) < 2 or any(cells[len(choices) :]):
        raise InputError(f"{place}: a question needs its choices in columns A, B and on, no gaps.")
    return Question(row["question"], choices)


def answer_letter(question: Question, answer: str, place: str) -> str:
    """The letter of an answer that is written as a letter or as the choice itself."""
    if answer.upper() in question.letters:
        return answer.upper()
    if answer in question.choices:
        return question.letters[question.choices.index(answer)]
    raise InputError(f"{place}: {answer!r} is not one of the question's choices.")


def _from_bytes(value: bytes) -> bytes | str:
    """Some writers store text as bytes. A damaged image is still an image, and gets its row."""
    text = value.decode(errors="replace")
    is_text = text.isprintable() and "\ufffd" not in text
    return text.strip() if is_text and not looks_like_an_image(io.BytesIO(value)) else value


def _named(value: Any, known: list[str]) -> Any:
    if isinstance(value, list):
        return [_named(one, known) for one in value]
    if not isinstance(value, int) or value >= len(known):
        return value
    return None if value < 0 else known[value]  # -1 stands for a hidden label.


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    try:
        return class_names(json.loads(metadata[b"huggingface"])["info"]["features"])
    except (LookupError, TypeError, ValueError, AttributeError):
        return {}


@contextmanager
def _opened(path: AnyPath) -> Iterator[Columns]:
    import pyarrow as pa

    try:
        with as_os_errors(path), open_file(path) as file:
            yield Columns(file)
    except (OSError, pa.ArrowException) as error:
        is_missing = isinstance(error, FileNotFoundError)
        kind = "an Arrow" if path.suffix.lower() == ".arrow" else "a Parquet"
        cause = "there is no such file" if is_missing else f"it is not {kind} file"
        cause = getattr(error, "strerror", None) or cause
        raise InputError(f"{path} cannot be read: {cause}.") from error
