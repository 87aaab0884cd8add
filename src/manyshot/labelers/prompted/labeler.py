"""Planning a prompted job: which examples to show, and how many queries a request."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice

from PIL import Image

from manyshot.collage.arranger import Arrangement
from manyshot.collage.sizes import side_of
from manyshot.errors import InputError, UnreadableImage
from manyshot.hashing import fingerprint
from manyshot.images.pictures import ENCODING_VERSION, encode
from manyshot.inputs.distinct import DistinctItems
from manyshot.inputs.sampling import balanced_rounds
from manyshot.items import Item
from manyshot.labelers.base import Labeler
from manyshot.labelers.prompted.plan import PlanInputs, PromptedPlan
from manyshot.labelers.prompted.planning.builder import PromptBuilder
from manyshot.labelers.prompted.planning.sizer import RequestSizer
from manyshot.labelers.prompted.planning.style import choose_style
from manyshot.labelers.prompted.planning.tokens import TokenEstimator
from manyshot.labelers.prompted.settings import PromptSettings, SendSettings
from manyshot.providers.model import WITH_A_BATCH_API, Model
from manyshot.store import Store
from manyshot.store.notes import Notes
from manyshot.streams import READERS, map_ahead
from manyshot.styles.base import Demonstration, Subject
from manyshot.task import Example, Labels, Task

logger = logging.getLogger(__name__)

_SAMPLE_SIZE = 100
_QUERIES_TO_WEIGH = 2000
_UNEVEN_RATIO = 2

Context = Sequence[tuple[Item, Labels | None]]
"""Images to show in this order, with or without labels, whatever their balance."""

Subjects = dict[tuple[str, int], Subject | UnreadableImage]
"""Examples as they are sent, by key and size."""


@dataclass
class PromptedLabeler(Labeler):
    """Shows a vision-language model the examples, and asks it about the items in batches."""

    model: Model
    prompt: PromptSettings
    sending: SendSettings
    store: Store
    job: str
    """What the budget is counted against."""
    arrangement: Arrangement | None = None
    """For queries in collages."""
    context: Context = ()
    replicate: str | None = None
    """For measurements: answers are then reused only for the same batches in this replicate."""
    subjects: Subjects = field(default_factory=dict)
    """Shared between labelers, so that a study encodes each example once."""
    in_order: bool = False
    """Ask about the items as they are listed, so that a budget reaches the first ones."""
    quiet: bool = False
    """For one of many plans, which would each say the same about the examples."""

    def __post_init__(self) -> None:
        if self.sending.budget is not None and self.model.price is None:
            raise InputError(
                f"--budget needs a price, and none is known for {self.name}; "
                "give one, as in --price in=2,out=10."
            )
        if self.sending.batch_api and not self.model.has_batch_api:
            providers = ", ".join(WITH_A_BATCH_API)
            raise InputError(f"--batch-api works only with these providers: {providers}.")

    @property
    def name(self) -> str:
        return self.model.name

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> PromptedPlan:
        settings, profile = self.prompt, self.model.profile
        queries = DistinctItems(items, None if self.in_order else settings.seed)
        size = min(settings.image_size, profile.max_image_edge or settings.image_size)
        builder = PromptBuilder(
            task,
            choose_style(settings, task, size),
            profile,
            size,
            settings.seed,
            settings.reshuffle and bool(examples or self.context),
        )
        subjects = iter(self._shown_as(builder, [item for item, _ in self.context]))
        context = tuple(
            Demonstration(s, labels, item.key)
            for item, labels in self.context
            if (s := next(subjects))
        )
        builder = replace(builder, shown=context)
        rounds = self._rounds(builder, examples)
        sample = _sample(builder, queries) or [_stand_in()]
        sizer = RequestSizer(builder, TokenEstimator(profile), rounds, sample, len(queries) or 1)
        shots = self._fitted_shots(sizer) if settings.shots is None and rounds else len(rounds)
        batch_size = sizer.batch_for(shots, settings.shots, settings.batch_size)
        builder = sizer.builder(shots)
        if examples and not self.quiet:
            _mention_choices(builder, len(examples), shots, settings)
        recipe = self._recipe(builder)
        if self.arrangement:  # Or comparing two arrangers would only replay the first.
            recipe = fingerprint(recipe, self.arrangement.key)
        if self.replicate is not None:
            batches = (min(batch_size, len(queries)), list(queries.all_keys()))
            recipe = fingerprint(recipe, self.replicate, batches)
        inputs = PlanInputs(
            self.prompt, self.sending, self.model, self.store, self.job, recipe, self.arrangement
        )
        keep_batches = self.replicate is not None
        return PromptedPlan(inputs, sizer, shots, batch_size, queries, keep_batches)

    def _fitted_shots(self, sizer: RequestSizer) -> int:
        """Remembered, or adding heavier images would change the prompt and void every answer."""
        profile, batch_size = self.model.profile, self.prompt.batch_size
        limits = (profile.max_images, profile.max_request_bytes, profile.context_tokens)
        key = fingerprint(self._recipe(sizer.builder(len(sizer.rounds))), limits, batch_size)
        notes = Notes(self.store, "fitted")
        if (shots := notes.get(key)) is None:
            notes.put(key, shots := sizer.usual_shots(batch_size))
        return int(shots)

    def _rounds(
        self, builder: PromptBuilder, examples: Sequence[Example]
    ) -> list[list[Demonstration]]:
        """Encodes no more rounds than could fit, plus the first that cannot."""
        rounds = balanced_rounds(builder.task, examples, builder.seed)
        most = self.model.profile.max_images or math.inf
        if self.prompt.pack_examples:
            most *= side_of(self.prompt.pack_examples) ** 2
        if examples and not examples[0].item.question:
            rounds = rounds[: 1 + sum(total <= most for total in accumulate(map(len, rounds)))]
        subjects = iter(
            self._shown_as(builder, [example.item for hand in rounds for example in hand])
        )
        return [
            [Demonstration(s, e.labels, e.item.key) for e in hand if (s := next(subjects))]
            for hand in rounds
        ]

    def _shown_as(self, builder: PromptBuilder, items: Sequence[Item]) -> list[Subject | None]:
        size = builder.image_size
        fresh = [item for item in items if (item.key, size) not in self.subjects]
        for item, subject in zip(fresh, builder.to_subjects(fresh), strict=True):
            self.subjects[item.key, size] = subject
            if isinstance(subject, UnreadableImage):
                logger.warning("Left out the unreadable example %s (%s).", item.name, subject)
        known = (self.subjects[item.key, size] for item in items)
        return [None if isinstance(subject, UnreadableImage) else subject for subject in known]

    def _recipe(self, builder: PromptBuilder) -> str:
        model, task = self.model, builder.task
        return fingerprint(
            (task.classes, dict(task.descriptions), task.instruction),
            (task.multi_label, task.allow_unknown),
            [(shown.key, shown.labels) for shown in builder.shown],
            (builder.style.key, builder.seed, builder.reshuffle),
            (model.provider, model.id, model.base_url),
            (model.profile.detail, model.profile.effort, model.profile.temperature),
            (builder.image_size, ENCODING_VERSION),
        )


def _sample(builder: PromptBuilder, queries: DistinctItems) -> list[Subject]:
    """Queries from the lightest to the heaviest, to size requests by."""
    first = list(islice(queries, _QUERIES_TO_WEIGH))
    weights = dict(zip(first, map_ahead(Item.weight, first, READERS), strict=True))
    by_weight = sorted(first, key=weights.__getitem__)
    count = min(_SAMPLE_SIZE, len(by_weight))
    chosen = [by_weight[(2 * i + 1) * len(by_weight) // (2 * count)] for i in range(count)]
    subjects = builder.to_subjects(chosen)
    return [subject for subject in subjects if not isinstance(subject, UnreadableImage)]


def _stand_in() -> Subject:
    """To size requests by when no query can be read."""
    return encode(Image.new("RGB", (8, 8)))


def _mention_choices(
    builder: PromptBuilder, offered: int, shots: int, settings: PromptSettings
) -> None:
    labels = [shown.labels for shown in builder.shown if shown.labels is not None]
    if settings.shots is None and len(labels) < offered:
        logger.info(
            "Using %d of %d examples, as many as fit: %d a class.", len(labels), offered, shots
        )
    counts = Counter(name for names in labels for name in names).most_common()
    if not counts or builder.task.multi_label:
        return
    (commonest, most), (rarest, fewest) = counts[0], counts[-1]
    if most > _UNEVEN_RATIO * fewest:
        logger.warning(
            "The prompt has %d examples of %r and %d of %r, which can tilt the answers; "
            "--shots %d balances it.",
            *(most, commonest, fewest, rarest, fewest),
        )
