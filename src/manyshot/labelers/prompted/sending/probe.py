"""Learning how a server counts image tokens."""

import threading
import time
from collections.abc import Callable
from dataclasses import astuple, replace

from manyshot.core.errors import ModelError
from manyshot.core.items import fingerprint
from manyshot.core.prompt import Picture, Prompt
from manyshot.labelers.prompted.planning.tokens import MeasuredImage, TokenEstimator
from manyshot.labelers.prompted.sending.rate import patiently
from manyshot.labelers.prompted.styles.base import Style
from manyshot.providers.base import Fault, Reply, Request, RequestFailed
from manyshot.providers.model import Model
from manyshot.store.notes import Notes

Send = Callable[[Request], Reply]

_PROBE_OUTPUT_TOKENS = 32
_MUCH_LARGER = 1.5
# A server can be restarted with another model under the same name.
_SECONDS_TO_TRUST_WITH_A_BUDGET = 3600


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
        notes: Notes,
    ) -> None:
        self._estimator = estimator
        self._style = style
        self._query = picture
        if picture and style.cells > 1:  # What the server counts is the grid.
            picture = next(part for part in self._prompt(1).parts if isinstance(part, Picture))
        self._picture = picture if model.profile.image_rule == "unknown" else None
        self._notes = notes
        self._key = fingerprint(
            model.id, model.base_url, picture and (picture.width, picture.height)
        )
        self.counts_are_real = True
        self._counts: dict[int, int] = {}
        self._lock = threading.Lock()
        self._exact_at = 0.0
        if self._picture and (known := notes.get(self._key)):
            *measured, self._exact_at = known
            estimator.measured = MeasuredImage(*measured)
            if larger := notes.get(f"{self._key} larger"):
                estimator.larger = MeasuredImage(*larger)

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
            self._notes.put(f"{self._key} larger", astuple(larger))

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
        self._notes.put(self._key, [*astuple(self._estimator.measured), exact_at])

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
