"""Noticing when a server drops part of a prompt without an error, as Ollama does."""

import threading
from dataclasses import replace

from manyshot.core.prompt import Picture, Prompt
from manyshot.labelers.prompted.planning.limits import ServerLimits
from manyshot.labelers.prompted.planning.tokens import TokenEstimator
from manyshot.labelers.prompted.sending.probe import Send, TokenProbe, count_tokens
from manyshot.providers.base import Fault, Reply, RequestFailed, ServerKind, StatedLimits
from manyshot.providers.model import Model

_PADDING = "Read everything below with care. " * 8
_LEAST_FOR_THE_PADDING = 16
_NEARLY_ALL = 0.97
_SHARE_TO_USE = 0.85  # The reply needs room too, and such a server keeps none.
# No context is this small. Ollama counts 768 tokens for any image, and so runs out of images.
_LEAST_CONTEXT = 1600


class CutDetector:
    """Checks each reply's count of the prompt's tokens.

    A large cut shows against our own estimate. For a small one there is an exact test, which costs
    a request: with a few words put in front, an uncut prompt counts more, and a cut one does not.
    """

    def __init__(
        self, model: Model, estimator: TokenEstimator, probe: TokenProbe, limits: ServerLimits
    ) -> None:
        self._model, self._estimator, self._probe, self._limits = model, estimator, probe, limits
        self._lock = threading.Lock()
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
        if not self._probe.learn_exactly(send, may_cut):
            return None
        is_cut = read < self._estimator.least_tokens(prompt.parts)
        if not is_cut and (may_cut or self._is_doubtful(prompt, reply, read)):
            is_cut = not self._is_whole(send, prompt, read)
        return self._failure(prompt, read) if is_cut else None

    def _is_doubtful(self, prompt: Prompt, reply: Reply, read: int) -> bool:
        if read < self._estimator.least_tokens(prompt.parts):
            return True
        # The other servers that we can recognise refuse what is too long.
        is_free_and_unknown = self._model.price is None and reply.server is None
        return is_free_and_unknown and read < _NEARLY_ALL * self._estimator.likely_tokens(
            prompt.parts
        )

    def _is_whole(self, send: Send, prompt: Prompt, read: int) -> bool:
        """A prompt that is no larger in any way than one that passed needs no test."""
        pictures = [part for part in prompt.parts if isinstance(part, Picture)]
        text = sum(len(part) for part in prompt.parts if isinstance(part, str))
        extent = len(pictures), sum(picture.width * picture.height for picture in pictures), text
        with self._lock:
            if any(all(map(int.__le__, extent, passed)) for passed in self._whole):
                return True
            padded = count_tokens(send, replace(prompt, prefix=(_PADDING, *prompt.prefix)))
            if not padded:
                return not self._limits.cuts
            if padded >= read + _LEAST_FOR_THE_PADDING:
                self._whole.append(extent)
            return padded >= read + _LEAST_FOR_THE_PADDING

    def _failure(self, prompt: Prompt, read: int) -> RequestFailed:
        self._limits.cuts = True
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
