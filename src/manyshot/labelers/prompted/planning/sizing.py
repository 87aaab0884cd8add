"""Sizing a job's prompt: how many examples, in what packing, and how many queries a request."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice

from PIL import Image

from manyshot.core.errors import DoesNotFit, InputError, UnreadableImage
from manyshot.core.items import Item
from manyshot.core.options import GRIDS, PromptOptions, side_of
from manyshot.core.streams import READERS, map_ahead
from manyshot.core.task import Example, Labels, Task
from manyshot.images.decoding import Decoder
from manyshot.images.pictures import encode
from manyshot.inputs.distinct import DistinctItems
from manyshot.inputs.sampling import balanced_rounds
from manyshot.labelers.prompted.planning.builder import PromptBuilder, choose_style
from manyshot.labelers.prompted.planning.request_sizes import RequestSizer
from manyshot.labelers.prompted.planning.server_limits import ServerLimits
from manyshot.labelers.prompted.planning.tokens import TokenEstimator
from manyshot.labelers.prompted.styles.style import Demonstration, Posed, Subject
from manyshot.providers.profile import Profile
from manyshot.store.job_records import Job, JobRecord, Sizing
from manyshot.store.migrations.format_2 import key_of_a_migrated_sizing

logger = logging.getLogger(__name__)

_STYLES_TO_PACK = ("compact", "json")
_UNEVEN_RATIO = 2
_LIMITS = (
    "max_images",
    "max_request_bytes",
    "context_tokens",
    "max_prompt_tokens",
    "tokens_per_minute",
)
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
class SizedPrompt:
    """A prompt that is within the limits known."""

    sizer: RequestSizer
    packing: Packing
    shots: int
    batch_size: int
    earlier: tuple[str, ...] = ()
    """The keys of this job's prompts that it has replaced. Their answers stand."""

    @cached_property
    def builder(self) -> PromptBuilder:
        return self.sizer.builder(self.shots)

    @property
    def examples(self) -> int:
        return sum(shown.labels is not None for shown in self.builder.shown)


class PromptSizer:
    """Sizes a job's prompt to its model's profile, and again whenever its server shows a limit.

    Each choice goes into the job's record, or adding heavier images would change the prompt. Where
    the examples do not all fit, they are packed into grids before any is dropped.
    """

    def __init__(
        self,
        material: Material,
        key_of: Callable[[PromptBuilder], str],
        job: Job,
        may_repack: bool,
    ) -> None:
        self.job, self.key_of, self._settings = job, key_of, material.settings
        self._material = material = replace(material, shown=job.read().shown)
        self.estimator = TokenEstimator(material.profile)
        """A run's own, which learns from the server. A first sizing never depends on it."""
        profile, self._as_asked = material.profile, Packing(self._settings.pack_examples)
        self._plain = material.sizer(self._as_asked, profile, TokenEstimator(profile))
        self._limits: list[int | None] = [getattr(profile, name) for name in _LIMITS]
        self.may_repack = (
            may_repack
            and bool(material.examples)
            and not material.examples[0].item.question
            and self._settings.style in _STYLES_TO_PACK
        )

    @property
    def shown_items(self) -> dict[str, Item]:
        """By key, all that a prompt could show before its queries."""
        context = {item.key: item for item, _ in self._material.context}
        return context | {example.item.key: example.item for example in self._material.examples}

    def first(self) -> SizedPrompt:
        """As the job's record has it, unless the profile's limits have changed since."""
        record = self._record()
        if record.sizing and record.sizing.limits == self._limits:
            prompt = self._as_recorded(record.sizing)
            is_adapted = record.sizing.batch_size is not None
        else:
            prompt = self._by_the_profile()
            is_adapted = prompt.packing != self._as_asked
        return self._kept(replace(prompt, earlier=tuple(record.prompts)), is_adapted)

    def within(self, limits: ServerLimits, sized: SizedPrompt) -> SizedPrompt:
        """The same prompt if it leaves room for queries, or else another. Raises `DoesNotFit`."""
        profile, asked = limits.profile, self._settings.batch_size
        sizer = self._resized(sized, profile)
        if not sized.shots or sized.shots <= sizer.most_shots(
            min(sized.batch_size, sizer.least_batch)
        ):
            same = replace(
                sized, sizer=sizer, batch_size=sizer.largest_batch(sized.shots, sized.batch_size)
            )
            if same.batch_size:
                return same if same.batch_size == sized.batch_size else self._kept(same)
        mixing = [False, True] if self.may_repack else [False]
        new = self._best(profile, self.estimator, mixing, None)
        earlier = (self.key_of(sized.builder), *sized.earlier)
        batch_size = min(new.batch_size, asked or new.batch_size)
        return self._kept(replace(new, batch_size=batch_size, earlier=earlier))

    def mention(self, sized: SizedPrompt) -> None:
        """Say what became of the examples."""
        offered = len(self._material.examples)
        if sized.packing != self._as_asked:
            kind = (
                "numbered grids of mixed classes"
                if sized.packing.mixed
                else "grids, one class to each"
            )
            logger.info(
                "The examples are packed into %s %s, so that more fit.", sized.packing.grid, kind
            )
        if self._settings.shots is None and sized.examples < offered:
            logger.info(
                "Using %d of %d examples, as many as fit: %d a class.",
                *(sized.examples, offered, sized.shots),
            )
        shown = (one.labels or () for one in sized.builder.shown)
        counts = Counter(name for names in shown for name in names).most_common()
        if not counts or self._material.task.multi_label:
            return
        (commonest, most), (rarest, fewest) = counts[0], counts[-1]
        if most > _UNEVEN_RATIO * fewest:
            logger.warning(
                "The prompt has %d examples of %r and %d of %r, which can tilt the answers; "
                "--shots %d balances it.",
                *(most, commonest, fewest, rarest, fewest),
            )

    def _record(self) -> JobRecord:
        if (record := self.job.read()).sizing:
            return record
        whole, asked = self.key_of(self._plain.builder(len(self._plain.rounds))), self._settings
        key = key_of_a_migrated_sizing(whole, self._limits, asked.batch_size, asked.shots)
        if (record := Job(self.job.store, key).read()).sizing:
            record.sizing.limits = self._limits
        return record

    def _as_recorded(self, sizing: Sizing) -> SizedPrompt:
        if sizing.batch_size is None:
            return self._unpacked(min(sizing.shots, len(self._plain.rounds)))
        packing = Packing(sizing.grid, sizing.mixed)
        sizer = self._material.sizer(packing, self._material.profile, self.estimator)
        shots = min(sizing.shots, len(sizer.rounds))
        batch_size = sizer.largest_batch(shots, sizing.batch_size) or 1
        return SizedPrompt(sizer, packing, shots, batch_size)

    def _by_the_profile(self) -> SizedPrompt:
        """What was asked for is never trimmed."""
        settings, profile = self._settings, self._material.profile
        sizer, shots = self._plain, len(self._plain.rounds)
        if settings.shots is None and shots:
            shots = sizer.usual_shots(settings.batch_size)
            drops_some = shots < len(self._material.rounds) and not sizer.obstacle(shots, 1)
            if drops_some and self.may_repack:
                sized = self._best(profile, sizer.estimator, [False], settings.batch_size)
                if sized.packing != self._as_asked:
                    return replace(sized, sizer=self._resized(sized, profile))
        return self._unpacked(shots)

    def _unpacked(self, shots: int) -> SizedPrompt:
        """With no packing but what was asked for."""
        batch_size = self._plain.batch_for(shots, self._settings.shots, self._settings.batch_size)
        sizer = self._plain.under(self._material.profile, self.estimator)
        return SizedPrompt(sizer, self._as_asked, shots, batch_size)

    def _best(
        self, profile: Profile, estimator: TokenEstimator, mixing: list[bool], batch: int | None
    ) -> SizedPrompt:
        """The smallest grid that holds all the examples, or else whichever holds most."""
        wanted, candidates = len(self._material.rounds), list[SizedPrompt]()
        for mixed in mixing:
            for packing in self._packings(mixed):
                with suppress(InputError):  # The grid, or one query beside it, has no room.
                    sizer = self._material.sizer(packing, profile, estimator)
                    shots = sizer.usual_shots(batch)
                    candidates.append(
                        SizedPrompt(sizer, packing, shots, sizer.batch_for(shots, None, batch))
                    )
                    if shots == wanted:
                        return candidates[-1]
            if candidates:  # Grids of mixed classes are the last resort.
                break
        if not candidates:
            sizer = self._material.sizer(self._as_asked, profile, estimator)
            raise DoesNotFit(sizer.refusal(min(wanted, 1), None, batch))
        best = max(candidates, key=lambda sized: sized.shots)
        if self._settings.shots is None:
            return best
        # What was asked for is kept even if it leaves room for only a few queries.
        for sized in candidates:
            if len(sized.sizer.rounds) == wanted and not sized.sizer.obstacle(wanted, 1):
                return replace(
                    sized, shots=wanted, batch_size=sized.sizer.batch_for(wanted, None, None)
                )
        raise DoesNotFit(
            f"--shots {self._settings.shots} passes the model's limit of "
            f"{best.sizer.obstacle(len(best.sizer.rounds), 1)}; --shots {best.shots} fits."
        )

    def _packings(self, mixed: bool) -> list[Packing]:
        if not self.may_repack:
            return [self._as_asked]
        larger = [Packing(grid, mixed) for grid in GRIDS if grid >= (self._as_asked.grid or "")]
        return larger if mixed else list(dict.fromkeys([self._as_asked, *larger]))

    def _resized(self, sized: SizedPrompt, profile: Profile) -> RequestSizer:
        return sized.sizer.under(profile, self.estimator)

    def _kept(self, sized: SizedPrompt, is_adapted: bool = True) -> SizedPrompt:
        """Put it into the job's record. Unless it `is_adapted`, its batch size may still grow."""
        key, *earlier = dict.fromkeys([self.key_of(sized.builder), *sized.earlier])
        sizing = Sizing(
            shots=sized.shots,
            grid=sized.packing.grid,
            mixed=sized.packing.mixed,
            batch_size=sized.batch_size if is_adapted else None,
            limits=self._limits,
        )
        shown = _keys_of(self._material.rounds[: sized.shots])
        self.job.update(sizing=sizing, shown=shown, prompts=[key, *earlier])
        return replace(sized, earlier=tuple(earlier))


@dataclass(frozen=True)
class Material:
    """Encodes each example when a prompt could first have room for it."""

    task: Task
    examples: Sequence[Example]
    context: Context
    queries: DistinctItems
    settings: PromptOptions
    profile: Profile
    subjects: Subjects
    decoder: Decoder
    shown: Sequence[Sequence[str]] = ()
    """The rounds that the job has shown so far, which stay its first."""

    @cached_property
    def rounds(self) -> list[list[Example]]:
        task, seed = self.task, self.settings.seed
        dealt = balanced_rounds(task, self.examples, seed)
        by_key = {example.item.key: example for example in self.examples}
        keys = {key for hand in self.shown for key in hand}
        if _keys_of(dealt[: len(self.shown)]) == list(self.shown) or not keys <= by_key.keys():
            return dealt
        rest = balanced_rounds(task, [e for e in self.examples if e.item.key not in keys], seed)
        return [*([by_key[key] for key in hand] for hand in self.shown), *rest]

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
        images = (sum(bool(example.item.image) for example in hand) for hand in self.rounds)
        rounds = self.rounds[: 1 + sum(total <= most for total in accumulate(images))]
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
        blank = encode(Image.new("RGB", (8, 8)))
        question = next((example.item.question for example in self.examples), None)
        return readable or [Posed(question, blank) if question else blank]


def _keys_of(rounds: Sequence[Sequence[Example]]) -> list[list[str]]:
    return [[example.item.key for example in hand] for hand in rounds]
