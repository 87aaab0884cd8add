"""Learning how a server counts tokens, and so noticing when it silently cuts a prompt."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace

from manyshot.core.errors import ModelError
from manyshot.core.items import fingerprint
from manyshot.core.prompt import Picture, Prompt
from manyshot.labelers.prompted.planning.server_limits import ServerLimits
from manyshot.labelers.prompted.planning.tokens import MeasuredImage, TokenEstimator
from manyshot.labelers.prompted.sending.rate import patiently
from manyshot.labelers.prompted.styles.style import Style
from manyshot.providers.model import Model
from manyshot.providers.provider import (
    Fault,
    Reply,
    Request,
    RequestFailed,
    ServerKind,
    StatedLimits,
)
from manyshot.store import Store
from manyshot.store.facts import ImageTokens, UncutPrompts
from manyshot.store.job_records import Job, UncutPrompt

_PADDING = "Read everything below with care. " * 8
_LEAST_FOR_THE_PADDING = 16
_NEARLY_ALL = 0.97
_SHARE_TO_USE = 0.85  # The reply needs room too, and such a server keeps none.
# No context is this small. Ollama counts 768 tokens for any image, and so runs out of images.
_LEAST_CONTEXT = 1600


Send = Callable[[Request], Reply]

_PROBE_OUTPUT_TOKENS = 32
_MUCH_LARGER = 1.5
# A server can be restarted with another model under the same name.
_SECONDS_TO_TRUST_WITH_A_BUDGET = 3600
_SECONDS_TO_TRUST_A_TEST, _TESTS_TO_KEEP = 7 * 24 * 3600, 20
_DOUBT_PER_CHARACTER = 1 / 40  # A tenth of the text's tokens. Pictures are counted exactly.


class CutDetector:
    """Checks each reply's count of the prompt's tokens.

    A large cut shows against our own estimate. For a small one there is an exact test, which costs
    a request: with a few words put in front, an uncut prompt counts more, and a cut one does not.
    """

    def __init__(
        self,
        model: Model,
        estimator: TokenEstimator,
        probe: TokenProbe,
        limits: ServerLimits,
        job: Job,
    ) -> None:
        self._model, self._estimator, self._probe, self._limits = model, estimator, probe, limits
        self._job, self._lock = job, threading.Lock()
        self._recorded = job.read().uncut
        self._key = fingerprint(model.provider, model.id, model.base_url)
        known = UncutPrompts.read(job.store, self._key) or UncutPrompts()
        self._dated = [
            one for one in known.dated if time.time() - one[0] < _SECONDS_TO_TRUST_A_TEST
        ]
        """Of any job."""
        self._whole: list[tuple[int, int, int]] = []

    def check(self, send: Send, prompt: Prompt, reply: Reply) -> RequestFailed | None:
        """The failure that a reply amounts to, if the server read only part of the prompt."""
        read = reply.usage.input_tokens if reply.usage else 0
        if self._model.provider != "compatible" or not read:
            return None
        may_cut = self._limits.cuts or reply.server is ServerKind.OLLAMA
        if not (
            may_cut or (self._probe.counts_are_real and self._is_doubtful(prompt, reply, read))
        ):
            return None
        if self._passed_in_another_run(prompt, read):
            return None
        if not self._probe.learn_exactly(send, may_cut):
            return None
        is_cut = read < self._estimator.least_tokens(prompt.parts)
        if not is_cut and (may_cut or self._is_doubtful(prompt, reply, read)):
            is_cut = not self._is_whole(send, prompt, read)
        return self._failure(prompt, read) if is_cut else None

    def was_read_whole(self, send: Send, prompt: Prompt, read: int) -> bool:
        """For a reply from a run that stopped before its test. The server may have changed."""
        if not self._probe.learn_exactly(send, may_cut=True):
            return False
        least = self._estimator.least_tokens(prompt.parts)
        return read >= least and self._is_whole(send, prompt, read, most_added=len(_PADDING))

    def _passed_in_another_run(self, prompt: Prompt, read: int) -> bool:
        """A server that has been restarted with less room reads less than it did."""
        extent, share = _extent_of(prompt), self._share_read(prompt, read)
        tested = [passed for _, passed in self._dated]
        if alike := [passed for passed in (*self._recorded, *tested) if passed.extent == extent]:
            return any(read == passed.tokens for passed in alike)
        # Our estimate may be off in another way for another job, so its count must foretell ours.
        foretold = ((passed.share_read * read / share, passed.tokens) for passed in tested)
        return any(
            _is_within(extent, passed.extent) and share >= _NEARLY_ALL * passed.share_read
            for passed in self._recorded
        ) or any(
            abs(count - read) <= _DOUBT_PER_CHARACTER * extent[2]
            and max(count, read) <= vouched_for + _LEAST_FOR_THE_PADDING
            for count, vouched_for in foretold
        )

    def _share_read(self, prompt: Prompt, read: int) -> float:
        return read / max(self._estimator.likely_tokens(prompt.parts), 1)

    def _is_doubtful(self, prompt: Prompt, reply: Reply, read: int) -> bool:
        if read < self._estimator.least_tokens(prompt.parts):
            return True
        # The other servers that we can recognise refuse what is too long.
        is_free_and_unknown = self._model.price is None and reply.server is None
        return is_free_and_unknown and read < _NEARLY_ALL * self._estimator.likely_tokens(
            prompt.parts
        )

    def _is_whole(
        self, send: Send, prompt: Prompt, read: int, most_added: float = math.inf
    ) -> bool:
        """A prompt that is no larger in any way than one that passed needs no test."""
        extent = _extent_of(prompt)
        with self._lock:
            if any(_is_within(extent, passed) for passed in self._whole):
                return True
            padded = count_tokens(send, replace(prompt, prefix=(_PADDING, *prompt.prefix)))
            if not padded:
                return not self._limits.cuts
            if not _LEAST_FOR_THE_PADDING <= padded - read <= most_added:
                return False
            self._whole.append(extent)
            share = self._share_read(prompt, read)
            with self._job.editing() as record:
                record.uncut.append(UncutPrompt(extent=extent, tokens=read, share_read=share))
            self._remember([*self._dated, (time.time(), record.uncut[-1])])
            return True

    def _remember(self, dated: list[tuple[float, UncutPrompt]]) -> None:
        self._dated = dated[-_TESTS_TO_KEEP:]
        UncutPrompts(dated=self._dated).save(self._job.store, self._key)

    def _failure(self, prompt: Prompt, read: int) -> RequestFailed:
        self._limits.cuts, self._recorded = True, []
        self._job.update(uncut=[])
        self._remember([])
        sent = round(self._estimator.whole(prompt).tokens)
        of_all = f" of about {sent:,}" if sent > read else ""  # Our estimate may be low.
        failure = RequestFailed(
            Fault.TOO_LARGE,
            f"The server read only {read:,}{of_all} prompt tokens, and cut the rest silently."
            f"{self._limits.how_to_lift()}",
        )
        left, images = float(read), 0
        for part in reversed(prompt.parts):
            if (left := left - self._estimator.size([part]).tokens) < 0:
                break
            images += isinstance(part, Picture)
        if read < _LEAST_CONTEXT and images > 1:
            failure.limits = StatedLimits(max_images=images - 1)
        else:
            failure.limits = StatedLimits(max_prompt_tokens=int(read * _SHARE_TO_USE))
        return failure


class TokenProbe:
    """Measures a server's token counts with small requests of its own.

    A probe with one picture gives a rough count, which includes the server's own preamble.

    A second, with two, gives the exact one. It is sent only for a budget, or before accusing
    the server of cutting.
    """

    def __init__(
        self,
        model: Model,
        estimator: TokenEstimator,
        style: Style,
        picture: Picture | None,
        store: Store,
    ) -> None:
        self._estimator = estimator
        self._style = style
        self._query = picture
        if picture and style.cells > 1:  # What the server counts is the grid.
            picture = next(part for part in self._prompt(1).parts if isinstance(part, Picture))
        self._picture = picture if model.profile.image_rule == "unknown" else None
        self._store = store
        self._key = fingerprint(
            model.id, model.base_url, picture and (picture.width, picture.height)
        )
        self.counts_are_real = True
        self._counts: dict[int, int] = {}
        self._lock = threading.Lock()
        self._exact_at = 0.0
        if self._picture and (known := ImageTokens.read(store, self._key)):
            self._exact_at = known.exact_at
            estimator.measured = MeasuredImage(known.tokens, known.width, known.height)
            if larger := ImageTokens.read(store, f"{self._key} larger"):
                estimator.larger = MeasuredImage(larger.tokens, larger.width, larger.height)

    def learn(self, send: Send, exactly: bool) -> None:
        is_stale = time.time() - self._exact_at > _SECONDS_TO_TRUST_WITH_A_BUDGET
        if self._picture and (is_stale if exactly else self._estimator.measured is None):
            self._probe(send, self._picture, exactly)

    def learn_larger(self, send: Send, picture: Picture) -> None:
        """Measure a second size, such as that of a grid, if the server is one to be measured."""
        measured = self._estimator.measured
        if not measured or self._estimator.larger or measured.area_ratio(picture) < _MUCH_LARGER:
            return
        prompt = self._prompt(1)
        swapped = tuple(picture if isinstance(part, Picture) else part for part in prompt.suffix)
        small, large = self._count(send, 1), count_tokens(send, replace(prompt, suffix=swapped))
        if small and large:
            larger = MeasuredImage(measured.tokens + large - small, picture.width, picture.height)
            self._estimator.larger = larger
            ImageTokens(**asdict(larger)).save(self._store, f"{self._key} larger")

    def learn_exactly(self, send: Send, may_cut: bool) -> bool:
        """Whether the server's counts say anything about a prompt.

        Counts that do not grow with the images are made up, unless the server may have cut the
        second probe. Then the first one's rough count stands.
        """
        if self._picture:
            with self._lock:
                if self.counts_are_real:
                    self._probe(send, self._picture, exactly=True)
                if may_cut and not self.counts_are_real:
                    self._probe(send, self._picture, exactly=False)
        return self.counts_are_real or may_cut

    def _probe(self, send: Send, picture: Picture, exactly: bool) -> None:
        one = self._count(send, 1)
        two = self._count(send, 2) if exactly and one else 0
        if not one or (exactly and two <= one):
            self.counts_are_real = False
            self._estimator.measured = None
            return
        tokens = one - self._text_tokens(1)
        if exactly:
            tokens = two - self._text_tokens(2) - tokens
        self._estimator.measured = MeasuredImage(max(tokens, 1), picture.width, picture.height)
        exact_at = time.time() if exactly else 0.0
        measured = ImageTokens(**asdict(self._estimator.measured), exact_at=exact_at)
        measured.save(self._store, self._key)

    def _count(self, send: Send, copies: int) -> int:
        if copies not in self._counts:
            self._counts[copies] = count_tokens(send, self._prompt(copies))
        return self._counts[copies]

    def _prompt(self, copies: int) -> Prompt:
        assert self._query
        return self._style.write((), [self._query] * copies * self._style.cells)

    def _text_tokens(self, copies: int) -> float:
        parts = self._prompt(copies).parts
        return self._estimator.size(part for part in parts if isinstance(part, str)).tokens


def count_tokens(send: Send, prompt: Prompt) -> int:
    """What the server counts for a prompt, or 0 if it does not say."""
    try:
        usage = patiently(lambda: send(Request(prompt, _PROBE_OUTPUT_TOKENS))).usage
    except RequestFailed:
        return 0  # The real requests will meet the fault, and explain it.
    except ModelError as error:
        if isinstance(error.__cause__, RequestFailed) and error.__cause__.fault is Fault.TRANSIENT:
            return 0  # It may be this picture that the server cannot take.
        raise
    return usage.input_tokens if usage else 0


def _extent_of(prompt: Prompt) -> tuple[int, int, int]:
    pictures = [part for part in prompt.parts if isinstance(part, Picture)]
    text = sum(len(part) for part in prompt.parts if isinstance(part, str))
    return len(pictures), sum(picture.width * picture.height for picture in pictures), text


def _is_within(extent: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return all(map(int.__le__, extent, other))
