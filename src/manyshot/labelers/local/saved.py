"""A local labeler that was fitted once and is kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, RangeOption, Ranges, fingerprint, with_bands
from manyshot.core.options import LocalOptions
from manyshot.core.parts import Kind
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Task
from manyshot.encoders.encoder import PREPROCESSING_VERSION, Encoder
from manyshot.encoders.presets import PRESETS, ModelCache, PinnedEncoder, pin
from manyshot.images.decoding import Decoder
from manyshot.images.ranges import as_ranges
from manyshot.labelers.finding.finder import Finder
from manyshot.labelers.interface import Plan
from manyshot.labelers.local.classifier import Classifier
from manyshot.labelers.local.local_labeler import LocalLabeler, LocalPlan, refuse_questions


@dataclass(frozen=True)
class LocalFit:
    """All that is needed to label without the examples. It holds no path and no image."""

    model: str
    """Such as `local:fast`."""
    encoders: tuple[PinnedEncoder, ...]
    preprocessing: int
    classifier: Classifier
    example_hashes: NDArray[np.uint64]
    """The start of a hash of each example, so that no example is later taken for a fair test."""
    group_hashes: NDArray[np.uint64]
    """Likewise for their groups."""
    bands: tuple[int, ...] | None = None
    """Those that the examples were shown in."""
    ranges: Ranges | None = None
    """Likewise. None if there was no example to set them, so that each run must."""
    finder: Finder | None = None
    """Where the examples were boxes."""

    @classmethod
    def of(
        cls,
        labeler: LocalLabeler,
        task: Task,
        examples: Sequence[Example],
        models: ModelCache,
        progress: Progress,
        value_range: RangeOption = None,
    ) -> Self:
        refuse_questions(example.item for example in examples)
        classifier = labeler.fit(task, examples, progress)
        pins = tuple(pin(encoder, models) for encoder in labeler.encoders)
        model = f"local:{pins[0].name}" if labeler.name not in PRESETS else labeler.name
        keys = {_content_of(example.item) for example in examples}
        groups = {fingerprint(group) for example in examples if (group := example.item.group)}
        of_keys, of_groups = (np.array(sorted(map(_short, s)), np.uint64) for s in (keys, groups))
        bands = next((example.item.bands for example in examples), None)
        ranges = as_ranges(value_range) if examples or value_range is not None else None
        return cls(
            model, pins, PREPROCESSING_VERSION, classifier, of_keys, of_groups, bands, ranges
        )

    @property
    def task(self) -> Task:
        return self.classifier.task

    def has_seen(self, item: Item) -> bool:
        try:
            # Version 1 of the file hashed keys, which differ for some TIFFs.
            return any(_short(one) in self._hashes for one in (item.key, _content_of(item)))
        except UnreadableImage:
            return False

    def has_seen_the_group_of(self, item: Item) -> bool:
        return bool(item.group) and _short(fingerprint(item.group)) in self._hashes

    @cached_property
    def _hashes(self) -> set[int]:
        return {*self.example_hashes.tolist(), *self.group_hashes.tolist()}


class SavedLabeler(LocalLabeler):
    """Labels by its fit, and learns nothing from the examples that a plan is given."""

    def __init__(
        self,
        name: str,
        fit: LocalFit,
        encoders: Sequence[Encoder],
        scores: int,
        settings: LocalOptions,
        decoder: Decoder | None = None,
    ) -> None:
        super().__init__(name, encoders, scores, settings, decoder)
        self._fit = fit

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        refuse_questions(items)
        return LocalPlan(self, task, (), items, self._as_asked(self._fit.classifier))

    def was_fitted_on(self, item: Item) -> bool:
        return self._fit.has_seen(item) or self._fit.has_seen_the_group_of(item)


def _content_of(item: Item) -> str:
    return with_bands(item.key if item.kind is Kind.TILE else item.digest, item.bands)


def _short(key: str) -> int:
    return int(key[:16], 16)
