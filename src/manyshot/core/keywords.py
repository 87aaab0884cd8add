"""The options as typed keywords of the Python API. None stands for the default.

Written by scripts/generate_options.py from options.py, which is the file to edit.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from manyshot.core.paths import StrPath


class CountKeywords(TypedDict, total=False):
    attribute: str | Iterable[Any] | None
    background: str | None
    overwrite: bool | None
    store: StrPath | None


class ExportKeywords(TypedDict, total=False):
    attribute: str | Iterable[Any] | None
    multi_label: bool | None
    overwrite: bool | None
    seed: int | None


class ScoreKeywords(TypedDict, total=False):
    allow_unknown: bool | None
    attribute: str | Iterable[Any] | None
    boxes: bool | None
    class_level: int | Literal["all"] | None
    classes: StrPath | Iterable[Any] | None
    every: float | None
    group_by: str | int | Sequence[str] | None
    image_column: str | int | Sequence[str] | None
    image_root: StrPath | None
    label_column: str | int | Sequence[str] | None
    label_separator: str | None
    min_box_confidence: float | None
    multi_label: bool | None
    overlap: float | None
    seed: int | None
    tile: int | None


class EmbedKeywords(TypedDict, total=False):
    bands: str | int | Iterable[int] | None
    device: str | None
    encoder: str | None
    image_column: str | int | Sequence[str] | None
    image_root: StrPath | None
    model: StrPath | None
    overlap: float | None
    precision: Literal["auto", "int8", "float32", "bfloat16", "float16"] | None
    ray: bool | str | None
    store: StrPath | None
    tile: int | None
    value_range: str | Sequence[float] | None


class SearchKeywords(TypedDict, total=False):
    bands: str | int | Iterable[int] | None
    boxes: bool | None
    device: str | None
    every: float | None
    image_column: str | int | Sequence[str] | None
    image_root: StrPath | None
    min_box_confidence: float | None
    model: StrPath | None
    overlap: float | None
    precision: Literal["auto", "int8", "float32", "bfloat16", "float16"] | None
    ray: bool | str | None
    store: StrPath | None
    tile: int | None
    value_range: str | Sequence[float] | None


class FitKeywords(TypedDict, total=False):
    allow_unknown: bool | None
    attribute: str | Iterable[Any] | None
    bands: str | int | Iterable[int] | None
    base_url: str | None
    batch_api: bool | None
    batch_size: int | None
    boxes: bool | None
    budget: float | None
    cell_numbers: bool | None
    class_level: int | Literal["all"] | None
    classes: StrPath | Iterable[Any] | None
    collage: Literal["2x2", "3x3", "4x4", "5x5", "auto"] | None
    concurrency: int | None
    detail: str | None
    device: str | None
    effort: str | None
    escalate_share: float | None
    escalate_to: str | None
    every: float | None
    false_alarms: float | None
    find: bool | None
    group_by: str | int | Sequence[str] | None
    gutter: int | None
    held_out: Any | None
    image_column: str | int | Sequence[str] | None
    image_root: StrPath | None
    image_size: int | None
    instruction: str | None
    label_column: str | int | Sequence[str] | None
    label_separator: str | None
    min_box_confidence: float | None
    model: StrPath | None
    models: StrPath | None
    multi_label: bool | None
    overlap: float | None
    overwrite: bool | None
    pack_examples: Literal["2x2", "3x3", "4x4", "5x5"] | None
    precision: Literal["auto", "int8", "float32", "bfloat16", "float16"] | None
    price: str | Mapping[str, float] | None
    ray: bool | str | None
    reshuffle: bool | None
    retry_failed: bool | None
    seed: int | None
    self_train: bool | None
    shots: int | None
    spot_checks: bool | None
    store: StrPath | None
    style: StrPath | None
    tile: int | None
    timeout: float | None
    value_range: str | Sequence[float] | None
    where: bool | None


class LabelKeywords(FitKeywords, total=False):
    aim: Literal["balanced", "accuracy"] | None
    arrange: Literal["random", "similar", "lcp"] | None
    ask_again: float | None
    background: str | None
    calibrate: bool | None
    catch: str | int | Iterable[Any] | None
    catch_rate: float | None
    class_mix: Any | None
    context: Literal["unlabelled", "self-labelled"] | None
    context_size: int | None
    dry_run: bool | None
    encoder: str | None
    label_groups: bool | None
    margin: float | None
    predictor: StrPath | None
    save_request: StrPath | None
    scores: bool | None
    target: float | None
    tune: bool | None
