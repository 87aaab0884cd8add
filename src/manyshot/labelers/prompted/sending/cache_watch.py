"""Warning when a cache that the forecast counted on is not being hit."""

import logging

from manyshot.core.summary import Usage
from manyshot.core.wording import dollars
from manyshot.labelers.prompted.planning.forecast import Workload
from manyshot.providers.base import Reply

logger = logging.getLogger(__name__)

_FEWEST_REQUESTS = 3


class CacheWatch:
    """Warns once: at the second reply, which should be the first hit, or else at the end."""

    def __init__(self, workload: Workload) -> None:
        planned, missed = workload.forecast(), workload.forecast(hits=False)
        self._planned, self._replies = planned.usage.cached_share, 0
        # Many self-hosted servers cache without saying so, which matters only if it is billed.
        matters = planned.dollars != missed.dollars or workload.model.provider != "compatible"
        self._is_watching = matters and planned.requests >= _FEWEST_REQUESTS
        self._dollars = planned.dollars, missed.dollars

    def see(self, reply: Reply) -> None:
        self._replies += 1
        if self._replies == 2 and reply.usage and self._falls_short(reply.usage):
            planned, missed = map(dollars, self._dollars)
            priced = f" The run may cost {missed}, and not {planned}." if self._dollars[0] else ""
            logger.warning(
                "Only %.0f%% of the second request's input tokens were cached, against %.0f%% "
                "planned, so the examples may be paid for again and again.%s",
                *(100 * reply.usage.cached_share, 100 * self._planned, priced),
            )

    def conclude(self, usage: Usage) -> None:
        if self._falls_short(usage):
            logger.warning(
                "Only %.0f%% of the input tokens were cached, against %.0f%% planned, "
                "so the examples were paid for again and again.",
                *(100 * usage.cached_share, 100 * self._planned),
            )

    def _falls_short(self, usage: Usage) -> bool:
        if self._is_watching and usage.input_tokens and usage.cached_share < self._planned / 2:
            self._is_watching = False
            return True
        return False
