"""Learning how a server counts image tokens, and noticing when it cuts a prompt silently."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple

from manyshot.errors import DoesNotFit
from manyshot.hashing import fingerprint
from manyshot.labelers.prompted.planning.tokens import MeasuredImage, TokenEstimator
from manyshot.labelers.prompted.sending.rate import patiently
from manyshot.prompt import Picture, Prompt
from manyshot.providers.base import Fault, Reply, Request, RequestFailed
from manyshot.providers.model import Model
from manyshot.store.notes import Notes
from manyshot.styles.base import Style

Send = Callable[[Request], Reply]

_PROBE_OUTPUT_TOKENS = 32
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
        self._suspect = model.provider == "compatible"
        self._counts: dict[int, int] = {}
        self._lock = threading.Lock()
        self._exact_at = 0.0
        if self._picture and (known := notes.get(self._key)):
            *measured, self._exact_at = known
            estimator.measured = MeasuredImage(*measured)

    def learn(self, send: Send, exactly: bool) -> None:
        is_stale = time.time() - self._exact_at > _SECONDS_TO_TRUST_WITH_A_BUDGET
        if self._picture and (is_stale if exactly else self._estimator.measured is None):
            self._probe(send, self._picture, exactly)

    def check(self, send: Send, prompt: Prompt, reply: Reply) -> RequestFailed | None:
        """The failure that a reply amounts to, if the server read only part of the prompt."""
        reported = reply.usage.input_tokens if reply.usage else 0

        def falls_short() -> bool:
            return self._suspect and 0 < reported < self._estimator.least_tokens(prompt.parts)

        if self._picture and falls_short():
            with self._lock:
                self._probe(send, self._picture, exactly=True)
        if not falls_short():
            return None
        cause = (
            f"The server read only {reported:,} of about "
            f"{self._estimator.whole(prompt).tokens:,.0f} prompt tokens, cutting the rest silently"
        )
        if reported < self._estimator.least_tokens(prompt.prefix):
            raise DoesNotFit(f"{cause}; raise its context size, or lower --shots or --image-size.")
        return RequestFailed(Fault.TOO_LARGE, f"{cause}.")

    def _probe(self, send: Send, picture: Picture, exactly: bool) -> None:
        one = self._count(send, 1)
        two = self._count(send, 2) if exactly and one else 0
        if not one or (exactly and two <= one):
            self._suspect = False  # Its counts say nothing about the prompt.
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
            self._counts[copies] = 0
            request = Request(self._prompt(copies), _PROBE_OUTPUT_TOKENS)
            with suppress(RequestFailed):  # The real requests will meet the fault, and explain it.
                usage = patiently(lambda: send(request)).usage
                self._counts[copies] = usage.input_tokens if usage else 0
        return self._counts[copies]

    def _prompt(self, copies: int) -> Prompt:
        assert self._query
        return self._style.write((), [self._query] * copies * self._style.cells)

    def _text_tokens(self, copies: int) -> float:
        parts = self._prompt(copies).parts
        return self._estimator.size(part for part in parts if isinstance(part, str)).tokens
