"""What a job's prompts are made from: its examples in rounds, and a sample of its queries."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice

from PIL import Image

from manyshot.core.errors import UnreadableImage
from manyshot.core.grid_sizes import side_of
from manyshot.core.items import Item
from manyshot.core.streams import READERS, map_ahead
from manyshot.core.task import Example, Labels, Task
from manyshot.images.decoding import Decoder
from manyshot.images.pictures import encode
from manyshot.inputs.distinct import DistinctItems
from manyshot.inputs.sampling import balanced_rounds
from manyshot.labelers.prompted.planning.builder import PromptBuilder
from manyshot.labelers.prompted.planning.sizer import RequestSizer
from manyshot.labelers.prompted.planning.style import choose_style
from manyshot.labelers.prompted.planning.tokens import TokenEstimator
from manyshot.labelers.prompted.settings import PromptSettings
from manyshot.labelers.prompted.styles.base import Demonstration, Subject
from manyshot.providers.profile import Profile

logger = logging.getLogger(__name__)

_SAMPLE_SIZE = 100
_QUERIES_TO_WEIGH = 2000

Context = Sequence[tuple[Item, Labels | None]]
"""Images to show in this order, with or without labels, whatever their balance."""

Subjects = dict[tuple[str, int], Subject | UnreadableImage]
"""Examples as they are sent, by key and size."""


@dataclass(frozen=True)
class Packing:
    """How the examples are drawn: one by one, or in grids of this size."""

    grid: str | None = None
    mixed: bool = False
    """Whether a grid may hold several classes."""

    @property
    def cells(self) -> int:
        return side_of(self.grid) ** 2 if self.grid else 1


@dataclass(frozen=True)
class Material:
    """Encodes each example when a prompt could first have room for it."""

    task: Task
    examples: Sequence[Example]
    context: Context
    queries: DistinctItems
    settings: PromptSettings
    profile: Profile
    subjects: Subjects
    decoder: Decoder

    @cached_property
    def rounds(self) -> list[list[Example]]:
        return balanced_rounds(self.task, self.examples, self.settings.seed)

    def sizer(self, packing: Packing, profile: Profile, estimator: TokenEstimator) -> RequestSizer:
        """For prompts with that packing, under that profile's limits."""
        builder = self._builder(packing, profile)
        subjects = iter(self._as_subjects([item for item, _ in self.context]))
        context = [(item, labels, next(subjects)) for item, labels in self.context]
        shown = tuple(Demonstration(s, labels, item.key) for item, labels, s in context if s)
        rounds = self._rounds_that_could_fit((profile.max_images or math.inf) * packing.cells)
        count = len(self.queries) or 1
        return RequestSizer(replace(builder, shown=shown), estimator, rounds, self._sample, count)

    def _builder(self, packing: Packing, profile: Profile) -> PromptBuilder:
        settings = replace(self.settings, pack_examples=packing.grid)
        size = min(settings.image_size, profile.max_image_edge or settings.image_size)
        style = choose_style(settings, self.task, size, packing.mixed)
        reshuffle = settings.reshuffle and bool(self.examples or self.context)
        return PromptBuilder(
            self.task, style, profile, size, settings.seed, reshuffle, decoder=self.decoder
        )

    @cached_property
    def _plain(self) -> PromptBuilder:
        return self._builder(Packing(), self.profile)

    def _rounds_that_could_fit(self, most: float) -> list[list[Demonstration]]:
        """With the first that cannot."""
        rounds = self.rounds
        if self.examples and not self.examples[0].item.question:
            rounds = rounds[: 1 + sum(total <= most for total in accumulate(map(len, rounds)))]
        subjects = iter(self._as_subjects([example.item for hand in rounds for example in hand]))
        return [
            [Demonstration(s, e.labels, e.item.key) for e in hand if (s := next(subjects))]
            for hand in rounds
        ]

    def _as_subjects(self, items: Sequence[Item]) -> list[Subject | None]:
        size = self._plain.image_size
        fresh = [item for item in items if (item.key, size) not in self.subjects]
        for item, subject in zip(fresh, self._plain.to_subjects(fresh), strict=True):
            self.subjects[item.key, size] = subject
            if isinstance(subject, UnreadableImage):
                logger.warning("Left out the unreadable example %s (%s).", item.name, subject)
        known = (self.subjects[item.key, size] for item in items)
        return [None if isinstance(subject, UnreadableImage) else subject for subject in known]

    @cached_property
    def _sample(self) -> list[Subject]:
        """Queries from the lightest to the heaviest, or a stand-in if none can be read."""
        first = list(islice(self.queries, _QUERIES_TO_WEIGH))
        weights = dict(zip(first, map_ahead(Item.weight, first, READERS), strict=True))
        by_weight = sorted(first, key=weights.__getitem__)
        count = min(_SAMPLE_SIZE, len(by_weight))
        chosen = [by_weight[(2 * i + 1) * len(by_weight) // (2 * count)] for i in range(count)]
        subjects = self._plain.to_subjects(chosen)
        readable = [subject for subject in subjects if not isinstance(subject, UnreadableImage)]
        return readable or [encode(Image.new("RGB", (8, 8)))]
