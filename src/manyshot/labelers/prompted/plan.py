"""A fitted prompted job: replaying what the store knows, and asking for the rest."""

import logging
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

from manyshot.collage.arranger import Arrangement
from manyshot.errors import InputError, ManyshotError
from manyshot.items import Item
from manyshot.labelers.base import Predictions, Progress
from manyshot.labelers.prompted.budget import Budget
from manyshot.labelers.prompted.planning.advice import dry_run_report, shots_below_the_tier
from manyshot.labelers.prompted.planning.forecast import Forecast, Workload
from manyshot.labelers.prompted.planning.queries import Queries
from manyshot.labelers.prompted.planning.sizer import RequestSizer
from manyshot.labelers.prompted.sending.deferred import DeferredRun
from manyshot.labelers.prompted.sending.handler import RequestHandler, Settled
from manyshot.labelers.prompted.sending.lease import CacheLease
from manyshot.labelers.prompted.sending.live import LiveRun
from manyshot.labelers.prompted.sending.probe import TokenProbe
from manyshot.labelers.prompted.sending.retries import Query, RetryQueue
from manyshot.labelers.prompted.sending.submissions import Submissions
from manyshot.options import Options
from manyshot.prompt import Picture
from manyshot.providers.base import Provider
from manyshot.providers.connect import connect
from manyshot.providers.model import Model
from manyshot.providers.prices import BATCH_DISCOUNT
from manyshot.store import Store
from manyshot.store.answers import Answers, PastReply
from manyshot.store.ledger import Ledger
from manyshot.store.notes import Notes
from manyshot.streams import chunks
from manyshot.styles.base import Style
from manyshot.task import Prediction, Status
from manyshot.usage import Usage

logger = logging.getLogger(__name__)

_REQUESTS_TO_JUDGE_A_CACHE = 3


@dataclass(frozen=True)
class Setup:
    options: Options
    model: Model
    store: Store
    job: str
    recipe: str
    arrangement: Arrangement | None = None


@dataclass(frozen=True)
class History:
    """What a recipe's answers took, in whichever runs they came, at today's price."""

    replies: Sequence[PastReply] = ()
    dollars: float | None = None
    style: Style | None = None
    """What reads the replies."""


class PromptedPlan:
    def __init__(
        self,
        setup: Setup,
        sizer: RequestSizer,
        shots: int,
        batch_size: int,
        queries: Queries,
        keep_batches: bool,
    ) -> None:
        self.recipe = setup.recipe
        self._setup = setup
        self._sizer = sizer
        self._shots = shots
        self._batch_size = batch_size
        self._queries = queries
        self._keep_batches = keep_batches
        self._builder = sizer.builder(shots)
        self._answers = Answers(setup.store, setup.recipe)
        self._reused = queries.mark_known(self.recall(k) is not None for k in queries.all_keys())
        self._token_probe = TokenProbe(
            setup.model,
            sizer.estimator,
            self._builder.style,
            self._probe,
            Notes(setup.store, "tokens"),
        )
        ledger = Ledger(setup.store, setup.job)
        self._budget = Budget(ledger, setup.model.price, setup.options.budget, sizer.estimator)
        self._workload = Workload(
            setup.model,
            sizer.measure(shots),
            len(queries) - self._reused,
            batch_size,
            reusable=not setup.options.reshuffle,
            batch_api=setup.options.batch_api,
        )

    def recall(self, key: str) -> Prediction | None:
        """The stored answer about an item, unless it is to be asked for again."""
        known = self._answers.load([key]).get(key)
        return None if known and known.status.failed and self._setup.options.retry_failed else known

    def estimate(self) -> dict[str, Any]:
        report = dry_run_report(self._workload, self._sizer, self._shots, self._setup.options)
        return self._facts() | report

    def spent(self) -> dict[str, Any]:
        budget, usage = self._budget, self._budget.usage
        facts = self._facts() | {"requests": budget.requests} | asdict(usage)
        facts["cached_share"] = usage.cached_tokens / max(usage.input_tokens, 1)
        facts["requests_without_usage"] = budget.uncounted
        is_known = budget.price and (usage.input_tokens or not budget.uncounted)
        facts["cost_usd"] = budget.dollars if is_known else None
        if budget.cap is not None:
            facts |= {"budget_usd": budget.cap, "budget_used_usd": budget.ledger.job_total()}
        return facts

    def forecast(self, queries: int) -> Forecast:
        """For this many new items, with answers as long as those so far, reasoning included."""
        shape = self._workload.shape
        if used := [(r.usage.output_tokens, r.queries) for r in self._answers.replies() if r.usage]:
            tokens, answers = map(sum, zip(*used, strict=True))
            shape = replace(shape, answer_tokens=tokens / answers)
        return replace(self._workload, shape=shape, queries=queries).forecast()

    def history(self) -> History:
        replies, model = self._answers.replies(), self._setup.model
        usages = [reply.usage for reply in replies if reply.usage]
        if model.price is None or len(usages) < len(replies):
            return History(replies, None, self._builder.style)
        dollars = sum(
            model.price.cost(usage) * (BATCH_DISCOUNT if reply.seconds is None else 1)
            for reply, usage in zip(replies, usages, strict=True)
        )
        if model.profile.caching == "resource":  # It was written once, outside any reply.
            cached = max((usage.cached_tokens for usage in usages), default=0)
            dollars += model.price.cost(Usage(cached, cache_write_tokens=cached))
        return History(replies, dollars, self._builder.style)

    def run(self, progress: Progress) -> Predictions:
        queries = self._queries
        for position, reason in queries.unreadable():
            yield position, Prediction(Status.UNREADABLE, reason=reason)
        known = ((key, self._answers.load([key])[key]) for key in queries.known_keys())
        with closing(self._ask(progress)) as settled:
            for key, prediction in chain(known, settled):
                yield from ((position, prediction) for position in queries.positions(key))
        self._judge_the_cache()

    def submit(self, progress: Progress) -> None:
        """With the batch API, start the jobs without waiting, so that several plans' overlap."""
        if self._setup.options.batch_api:
            with suppress(ManyshotError):  # `run` will meet the error again, and report it.
                deque(self._ask(progress, wait=False), maxlen=0)

    def _ask(self, progress: Progress, wait: bool = True) -> Settled:
        setup, workload = self._setup, self._workload
        submissions = Submissions(setup.store, setup.recipe)
        if not workload.queries and not submissions:
            return
        if submissions.jobs.all() and not setup.options.batch_api:
            raise InputError(
                "A batch job for this prompt is open, and asking live would pay twice; "
                "add --batch-api to collect it."
            )
        if wait and (cheaper := shots_below_the_tier(workload, self._sizer, self._shots)):
            logger.warning("Prompts this long pay a higher rate; --shots %d would not.", cheaper)
        handler = RequestHandler(
            self._builder,
            workload.should_cache,
            self._sizer.estimator,
            self._budget,
            setup.store,
            self._answers,
        )
        pending: Iterable[Item] = self._queries.pending()
        if setup.arrangement:
            pending = setup.arrangement.order(list(pending), progress)
        queries = map(Query, pending)
        with closing(connect(setup.model)) as provider:
            if setup.options.batch_api:
                assert provider.batches, "the labeler refuses --batch-api for other providers"
                deferred = DeferredRun(
                    handler, provider.batches, submissions, setup.options.retry_failed
                )
                left = deferred.adopt(queries)
                yield from (deferred.run if wait else deferred.submit)(self._retry_queue(left))
            elif workload.queries:
                yield from self._ask_live(handler, provider, self._retry_queue(queries))

    def _ask_live(
        self, handler: RequestHandler, provider: Provider, retries: RetryQueue
    ) -> Settled:
        workload, options = self._workload, self._setup.options
        rents = workload.should_cache and workload.uses_resource
        lease = (
            CacheLease(provider.caches, handler.budget, handler.estimator)
            if provider.caches and rents
            else None
        )
        images = workload.shape.of(min(workload.batch_size, workload.queries)).images
        run = LiveRun(handler, provider, self._token_probe, lease, options.concurrency)
        yield from run.run(retries, learn_first=round(images) > 1)

    def _retry_queue(self, queries: Iterable[Query]) -> RetryQueue:
        size = self._batch_size
        if not self._keep_batches:
            return RetryQueue(chunks(queries, size), size)
        by_key = {query.item.key: query for query in queries}
        whole = chunks(self._queries.all_keys(), size)
        batches = ([by_key[key] for key in keys if key in by_key] for keys in whole)
        return RetryQueue(filter(None, batches), size)

    @property
    def _probe(self) -> Picture | None:
        """A picture of typical size, and an example if there is one."""
        subjects = [shown.subject for shown in self._builder.shown] or self._sizer.sample
        pictures = [subject for subject in subjects if isinstance(subject, Picture)]
        pictures.sort(key=lambda picture: picture.width * picture.height)
        return pictures[len(pictures) // 2] if pictures else None

    def _facts(self) -> dict[str, Any]:
        asked = self._setup.options.shots
        return {
            "examples": sum(shown.labels is not None for shown in self._builder.shown),
            "shots": self._shots if asked is None else asked,
            "batch_size": min(self._batch_size, len(self._queries)),
            "reused": self._reused,
        }

    def _judge_the_cache(self) -> None:
        planned, usage = self._workload.forecast(), self._budget.usage
        if planned.requests < _REQUESTS_TO_JUDGE_A_CACHE or not usage.input_tokens:
            return
        share = usage.cached_tokens / usage.input_tokens
        missed = self._workload.forecast(hits=False)
        # Many self-hosted servers cache without saying so, which matters only if it is billed.
        matters = planned.dollars != missed.dollars or self._setup.model.provider != "compatible"
        if matters and share < planned.cached_share / 2:
            logger.warning(
                "Only %.0f%% of the input tokens were cached, against %.0f%% planned, "
                "so the examples were paid for again and again.",
                100 * share,
                100 * planned.cached_share,
            )
