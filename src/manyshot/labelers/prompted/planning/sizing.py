"""Sizing a job's prompt: how many examples, in what packing, and how many queries a request."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from itertools import accumulate, islice

from PIL import Image

from manyshot.core.errors import DoesNotFit, InputError, UnreadableImage
from manyshot.core.items import Item, fingerprint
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
from manyshot.labelers.prompted.styles.base import Demonstration, Subject
from manyshot.providers.profile import Profile
from manyshot.store import Store
from manyshot.store.notes import Notes

logger = logging.getLogger(__name__)

_STYLES_TO_PACK = ("compact", "json")
_UNEVEN_RATIO = 2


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
    """The keys of this job's prompts from before its limits were known. Their answers stand."""

    @cached_property
    def builder(self) -> PromptBuilder:
        return self.sizer.builder(self.shots)

    @property
    def examples(self) -> int:
        return sum(shown.labels is not None for shown in self.builder.shown)


class PromptSizer:
    """Fits a job's prompt to its model's profile, and again whenever its server shows a limit.

    Each choice is remembered, or adding heavier images would change the prompt and void every
    answer. Where the examples do not all fit, they are packed into grids before any is dropped.
    """

    def __init__(
        self,
        material: Material,
        key_of: Callable[[PromptBuilder], str],
        store: Store,
        may_repack: bool,
    ) -> None:
        self._material, self._settings, self.key_of = material, material.settings, key_of
        self._fitted, self._refitted = Notes(store, "fitted"), Notes(store, "refitted")
        self.estimator = TokenEstimator(material.profile)
        """A run's own, which learns from the server. A first fit never depends on it."""
        profile, self._as_asked = material.profile, Packing(self._settings.pack_examples)
        self._plain = material.sizer(self._as_asked, profile, TokenEstimator(profile))
        limits = (profile.max_images, profile.max_request_bytes, profile.context_tokens)
        others = [most for most in (profile.max_prompt_tokens, profile.tokens_per_minute) if most]
        everything = key_of(self._plain.builder(len(self._plain.rounds)))
        self.key = fingerprint(everything, (*limits, *others), self._settings.batch_size)
        """Stands for the job's prompt, however it is fitted."""
        self._refit_key = fingerprint(self.key, self._settings.shots)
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
        """By the profile, or as this job was last fitted. What was asked for is never trimmed."""
        settings, profile = self._settings, self._material.profile
        if note := self._refitted.get(self._refit_key):
            packing = Packing(*note["packing"])
            sizer = self._material.sizer(packing, profile, self.estimator)
            shots = min(note["shots"], len(sizer.rounds))
            batch_size = sizer.largest_batch(shots, note["batch_size"]) or 1
            return SizedPrompt(sizer, packing, shots, batch_size, tuple(note["earlier"]))
        sizer, shots = self._plain, len(self._plain.rounds)
        if settings.shots is None and shots and (shots := self._fitted.get(self.key)) is None:
            shots = sizer.usual_shots(settings.batch_size)
            drops_some = shots < len(self._material.rounds) and not sizer.obstacle(shots, 1)
            if drops_some and self.may_repack:
                fit = self._best(profile, sizer.estimator, [False], settings.batch_size)
                if fit.packing != self._as_asked:
                    return self._kept(replace(fit, sizer=self._resized(fit, profile)))
            self._fitted.put(self.key, shots)
        batch_size = sizer.batch_for(shots, settings.shots, settings.batch_size)
        fit = SizedPrompt(sizer, self._as_asked, shots, batch_size)
        return replace(fit, sizer=self._resized(fit, profile))

    def within(self, limits: ServerLimits, fit: SizedPrompt) -> SizedPrompt:
        """The same prompt if it leaves room for queries, or else another. Raises `DoesNotFit`."""
        profile, asked = limits.profile, self._settings.batch_size
        sizer = self._resized(fit, profile)
        if not fit.shots or fit.shots <= sizer.most_shots(min(fit.batch_size, sizer.least_batch)):
            same = replace(
                fit, sizer=sizer, batch_size=sizer.largest_batch(fit.shots, fit.batch_size)
            )
            if same.batch_size:
                return same if same.batch_size == fit.batch_size else self._kept(same)
        mixing = [False, True] if self.may_repack else [False]
        new = self._best(profile, self.estimator, mixing, None)
        earlier = (self.key_of(fit.builder), *fit.earlier)
        batch_size = min(new.batch_size, asked or new.batch_size)
        return self._kept(replace(new, batch_size=batch_size, earlier=earlier))

    def mention(self, fit: SizedPrompt) -> None:
        """Say what became of the examples."""
        offered = len(self._material.examples)
        if fit.packing != self._as_asked:
            kind = (
                "numbered grids of mixed classes"
                if fit.packing.mixed
                else "grids, one class to each"
            )
            logger.info(
                "The examples are packed into %s %s, so that more fit.", fit.packing.grid, kind
            )
        if self._settings.shots is None and fit.examples < offered:
            logger.info(
                "Using %d of %d examples, as many as fit: %d a class.",
                *(fit.examples, offered, fit.shots),
            )
        shown = (one.labels or () for one in fit.builder.shown)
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

    def _best(
        self, profile: Profile, estimator: TokenEstimator, mixing: list[bool], batch: int | None
    ) -> SizedPrompt:
        """The smallest grid that holds all the examples, or else whichever holds most."""
        wanted, fits = len(self._material.rounds), list[SizedPrompt]()
        for mixed in mixing:
            for packing in self._packings(mixed):
                with suppress(InputError):  # The grid, or one query beside it, has no room.
                    sizer = self._material.sizer(packing, profile, estimator)
                    shots = sizer.usual_shots(batch)
                    fits.append(
                        SizedPrompt(sizer, packing, shots, sizer.batch_for(shots, None, batch))
                    )
                    if shots == wanted:
                        return fits[-1]
            if fits:  # Grids of mixed classes are the last resort.
                break
        if not fits:
            sizer = self._material.sizer(self._as_asked, profile, estimator)
            raise DoesNotFit(sizer.refusal(min(wanted, 1), None, batch))
        best = max(fits, key=lambda fit: fit.shots)
        if self._settings.shots is None:
            return best
        # What was asked for is kept even if it leaves room for only a few queries.
        for fit in fits:
            if len(fit.sizer.rounds) == wanted and not fit.sizer.obstacle(wanted, 1):
                return replace(
                    fit, shots=wanted, batch_size=fit.sizer.batch_for(wanted, None, None)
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

    def _resized(self, fit: SizedPrompt, profile: Profile) -> RequestSizer:
        return fit.sizer.under(profile, self.estimator)

    def _kept(self, fit: SizedPrompt) -> SizedPrompt:
        note = {"packing": astuple(fit.packing), "shots": fit.shots, "earlier": fit.earlier}
        self._refitted.put(self._refit_key, note | {"batch_size": fit.batch_size})
        return fit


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
