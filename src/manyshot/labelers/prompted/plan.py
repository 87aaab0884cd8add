"""A prompted job: replaying what the store knows, and asking for the rest."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from manyshot.collage.arranger import Arrangement
from manyshot.errors import InputError
from manyshot.inputs.distinct import DistinctItems
from manyshot.items import Item
from manyshot.labelers.base import History, Plan, Predictions
from manyshot.labelers.prompted.budget import Budget
from manyshot.labelers.prompted.planning.advice import estimate_of, shots_below_the_tier
from manyshot.labelers.prompted.planning.forecast import Workload
from manyshot.labelers.prompted.planning.sizer import RequestSizer
from manyshot.labelers.prompted.sending.deferred import DeferredRun
from manyshot.labelers.prompted.sending.handler import RequestHandler, Settled
from manyshot.labelers.prompted.sending.lease import CacheLease
from manyshot.labelers.prompted.sending.live import LiveRun
from manyshot.labelers.prompted.sending.probe import TokenProbe
from manyshot.labelers.prompted.sending.retries import Query, RetryQueue
from manyshot.labelers.prompted.sending.submissions import Submissions
from manyshot.labelers.prompted.settings import PromptSettings, SendSettings
from manyshot.progress import Progress
from manyshot.prompt import Picture
from manyshot.providers.base import Provider
from manyshot.providers.connect import connect
from manyshot.providers.model import Model
from manyshot.providers.prices import BATCH_DISCOUNT
from manyshot.store import Store
from manyshot.store.answers import Answers
from manyshot.store.ledger import Ledger
from manyshot.store.notes import Notes
from manyshot.streams import chunks
from manyshot.summary import BudgetUse, Estimate, Forecast, Setup, Spending, Traffic
from manyshot.task import Prediction, Status
from manyshot.usage import Usage

logger = logging.getLogger(__name__)

_REQUESTS_TO_JUDGE_A_CACHE = 3
_KEYS_AT_ONCE = 1000


@dataclass(frozen=True)
class PlanInputs:
    """What a plan takes over from its labeler."""

    prompt: PromptSettings
    sending: SendSettings
    model: Model
    store: Store
    job: str
    recipe: str
    arrangement: Arrangement | None = None


class PromptedPlan(Plan):
    """Replays the answers that the store has for its recipe, and asks for the rest."""

    def __init__(
        self,
        inputs: PlanInputs,
        sizer: RequestSizer,
        shots: int,
        batch_size: int,
        queries: DistinctItems,
        keep_batches: bool,
    ) -> None:
        self._inputs = inputs
        self._sizer = sizer
        self._shots = shots
        self._batch_size = batch_size
        self._queries = queries
        self._keep_batches = keep_batches
        self._builder = sizer.builder(shots)
        self._answers = Answers(inputs.store, inputs.recipe)
        self._reused: int | None = None
        self._token_probe = TokenProbe(
            inputs.model,
            sizer.estimator,
            self._builder.style,
            self._probe,
            Notes(inputs.store, "tokens"),
        )
        ledger = Ledger(inputs.store, inputs.job)
        self._budget = Budget(ledger, inputs.model.price, inputs.sending.budget, sizer.estimator)

    @property
    def recipe(self) -> str:
        return self._inputs.recipe

    def recall(self, keys: Iterable[str]) -> dict[str, Prediction]:
        """The stored answers about these items, less those that are to be asked for again."""
        retry_failed, known = self._inputs.sending.retry_failed, self._answers.load(keys)
        return {key: one for key, one in known.items() if not (retry_failed and one.status.failed)}

    def estimate(self) -> Estimate:
        deque(self._replay(), maxlen=0)
        estimate = estimate_of(self._workload(), self._sizer, self._shots, self._inputs.prompt)
        traffic = (estimate.traffic or Traffic()) + Traffic(reused=self._reused or 0)
        return replace(estimate, setup=self._setup(), traffic=traffic, budget_usd=self._budget.cap)

    def spent(self) -> Spending:
        budget = self._budget
        is_known = budget.price and (budget.usage.input_tokens or not budget.uncounted)
        return Spending(
            self._setup(),
            budget.dollars if is_known else None,
            Traffic(budget.requests, budget.usage, self._reused or 0, budget.uncounted),
            None if budget.cap is None else BudgetUse(budget.cap, budget.ledger.job_total()),
        )

    def forecast(self, items: int) -> Forecast:
        """With answers as long as those so far, reasoning included."""
        workload = self._workload()
        shape = workload.shape
        if used := [(r.usage.output_tokens, r.queries) for r in self._answers.replies() if r.usage]:
            tokens, answers = map(sum, zip(*used, strict=True))
            shape = replace(shape, answer_tokens=tokens / answers)
        return replace(workload, shape=shape, queries=items).forecast()

    def history(self) -> History:
        replies, model = self._answers.replies(), self._inputs.model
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
        with closing(self._replay_and_ask(progress)) as settled:
            for key, prediction in settled:
                yield from ((position, prediction) for position in queries.positions(key))

    def submit(self, progress: Progress) -> Iterator[None]:
        if self._inputs.sending.batch_api:
            deque(self._replay(), maxlen=0)
            deque(self._ask(self._workload(), progress, wait=False), maxlen=0)
            yield

    def _replay_and_ask(self, progress: Progress) -> Settled:
        yield from self._replay()
        workload = self._workload()
        yield from self._ask(workload, progress)
        self._judge_the_cache(workload)

    def _replay(self) -> Settled:
        """Yield the stored answers, and leave only the other queries pending.

        This waits until they are needed, since another plan may have brought more by then.
        """
        for keys in chunks(self._queries.all_keys(), _KEYS_AT_ONCE):
            known = self.recall(keys)
            self._queries.mark_known(known)
            yield from known.items()
        if self._reused is None:
            self._reused = len(self._queries) - self._queries.count_pending()

    def _workload(self) -> Workload:
        return Workload(
            self._inputs.model,
            self._sizer.measure(self._shots),
            self._queries.count_pending(),
            self._batch_size,
            reusable=not self._inputs.prompt.reshuffle,
            batch_api=self._inputs.sending.batch_api,
        )

    def _ask(self, workload: Workload, progress: Progress, wait: bool = True) -> Settled:
        inputs = self._inputs
        submissions = Submissions(inputs.store, inputs.recipe)
        if not workload.queries and not submissions:
            return
        if submissions.jobs.all() and not inputs.sending.batch_api:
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
            inputs.store,
            self._answers,
        )
        pending: Iterable[Item] = self._queries.pending()
        if inputs.arrangement:
            pending = inputs.arrangement.order(list(pending), progress)
        queries = map(Query, pending)
        with closing(connect(inputs.model)) as provider:
            if inputs.sending.batch_api:
                assert provider.batches, "the labeler refuses --batch-api for other providers"
                deferred = DeferredRun(
                    handler, provider.batches, submissions, inputs.sending.retry_failed
                )
                left = deferred.adopt(queries)
                yield from (deferred.run if wait else deferred.submit)(self._retry_queue(left))
            elif workload.queries:
                yield from self._ask_live(workload, handler, provider, self._retry_queue(queries))

    def _ask_live(
        self, workload: Workload, handler: RequestHandler, provider: Provider, retries: RetryQueue
    ) -> Settled:
        rents = workload.should_cache and workload.uses_resource
        lease = (
            CacheLease(provider.caches, handler.budget, handler.estimator)
            if provider.caches and rents
            else None
        )
        images = workload.shape.of(min(workload.batch_size, workload.queries)).images
        run = LiveRun(handler, provider, self._token_probe, lease, self._inputs.sending.concurrency)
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

    def _setup(self) -> Setup:
        asked = self._inputs.prompt.shots
        return Setup(
            examples=sum(shown.labels is not None for shown in self._builder.shown),
            shots=self._shots if asked is None else asked,
            batch_size=min(self._batch_size, len(self._queries)),
        )

    def _judge_the_cache(self, workload: Workload) -> None:
        planned, usage = workload.forecast(), self._budget.usage
        if planned.requests < _REQUESTS_TO_JUDGE_A_CACHE or not usage.input_tokens:
            return
        share = usage.cached_share
        missed = workload.forecast(hits=False)
        # Many self-hosted servers cache without saying so, which matters only if it is billed.
        matters = planned.dollars != missed.dollars or self._inputs.model.provider != "compatible"
        if matters and share < planned.usage.cached_share / 2:
            logger.warning(
                "Only %.0f%% of the input tokens were cached, against %.0f%% planned, "
                "so the examples were paid for again and again.",
                100 * share,
                100 * planned.usage.cached_share,
            )
