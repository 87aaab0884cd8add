"""A prompted job: replaying what the store knows, and asking for the rest."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from textwrap import shorten

from manyshot.core.errors import InputError, ManyshotError
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import PromptOptions, SendOptions
from manyshot.core.progress import Progress
from manyshot.core.prompt import Part, Prompt
from manyshot.core.streams import chunks
from manyshot.core.summary import BudgetUse, Estimate, Forecast, Setup, Spending, Traffic, Usage
from manyshot.core.task import Prediction, Status
from manyshot.inputs.distinct import DistinctItems
from manyshot.labelers.interface import History, PaidPlan, Predictions
from manyshot.labelers.prompted.adapting import AdaptivePrompt
from manyshot.labelers.prompted.grids import Arrangement
from manyshot.labelers.prompted.planning.forecast import Workload, estimate_of, shots_below_the_tier
from manyshot.labelers.prompted.planning.sizing import PromptSizer, SizedPrompt
from manyshot.labelers.prompted.sending.budget import Budget
from manyshot.labelers.prompted.sending.caching import CacheLease, CacheWatch, ParkedRentals
from manyshot.labelers.prompted.sending.control import Control
from manyshot.labelers.prompted.sending.cuts import CutDetector, Send
from manyshot.labelers.prompted.sending.deferred import DeferredRun
from manyshot.labelers.prompted.sending.handler import RequestHandler, Settled
from manyshot.labelers.prompted.sending.live import LiveRun
from manyshot.labelers.prompted.sending.open_jobs import OpenJobs
from manyshot.labelers.prompted.sending.rate import TokenWindow
from manyshot.labelers.prompted.sending.retries import Query, RetryQueue
from manyshot.labelers.prompted.sending.sender import LimitMet, Sender, ServedModel
from manyshot.labelers.prompted.spot_checks.inspector import Standing
from manyshot.labelers.prompted.spot_checks.known import SMALLEST_JOB, Schedule, differ
from manyshot.providers.model import Model, connect
from manyshot.providers.prices import BATCH_DISCOUNT
from manyshot.providers.provider import PrefixCaches, Provider, Reply, Request
from manyshot.store import Store
from manyshot.store.answers import Answers
from manyshot.store.batch_jobs import BatchJobTable, Uploads
from manyshot.store.database import exclusively
from manyshot.store.job_records import Ledger

logger = logging.getLogger(__name__)

_KEYS_AT_ONCE = 1000
_SHARE_TO_CHECK_CLOSELY = 0.1


@dataclass
class Series:
    queries: int
    """How many are expected in all, by which a cache is judged to be worth writing."""
    most_at_once: int | None = None
    """In one plan."""
    has_one_prompt: bool = True
    rentals: ParkedRentals = field(default_factory=dict)
    standing: Standing = field(default_factory=Standing)


@dataclass(frozen=True)
class PlanInputs:
    """What a plan takes over from its labeler."""

    prompt: PromptOptions
    sending: SendOptions
    model: Model
    store: Store
    job: str
    window: TokenWindow
    arrangement: Arrangement | None
    is_measurement: bool
    """A study's prompt and batches are what it measures, so they are kept as they are."""
    quiet: bool
    series: Series | None


class PromptedPlan(PaidPlan):
    """Replays the answers that the store has for its recipe, and asks for the rest.

    `recipe_of` makes a recipe from a prompt's key and its batch size.
    """

    def __init__(
        self,
        inputs: PlanInputs,
        sizer: PromptSizer,
        queries: DistinctItems,
        recipe_of: Callable[[str, int], str],
    ) -> None:
        self._inputs, self._sizer, self._queries = inputs, sizer, queries
        self._recipe_of, self._job = recipe_of, sizer.job
        self._batch_jobs = BatchJobTable(inputs.store)
        self._concurrency = inputs.sending.concurrency
        self._reused: int | None = None
        self._standing = inputs.series.standing if inputs.series else Standing()
        ledger = Ledger(inputs.store, inputs.job)
        self._budget = Budget(ledger, inputs.model.price, inputs.sending.budget, sizer.estimator)
        self._start()
        if not inputs.quiet:
            self._prompt.mention()

    @property
    def recipe(self) -> str:
        return self._recipes[0]

    def recall(self, keys: Iterable[str]) -> dict[str, Prediction]:
        """The stored answers about these items, less those that are to be asked for again."""
        wanted, (_, *earlier) = list(keys), self._recipes
        known = self._answers.load(wanted)
        if self._inputs.sending.retry_failed:
            known = {key: one for key, one in known.items() if not one.status.failed}
        for recipe in earlier:
            old = self._answers_of(recipe).load(k for k in wanted if k not in known)
            known |= {key: one for key, one in old.items() if one.status.answered}
        return known

    def end_series(self) -> None:
        """Give up any cache that was kept for a plan to come."""
        series = self._inputs.series
        if series and series.rentals:
            with suppress(ManyshotError), closing(connect(self._inputs.model)) as provider:
                assert provider.caches
                for prefix in list(series.rentals):
                    self._lease(provider.caches, prefix).end()

    def estimate(self) -> Estimate:
        deque(self._replay(), maxlen=0)
        self._other_batch_jobs.name()
        sized = self._sized
        settings = replace(self._inputs.prompt, pack_examples=sized.packing.grid)
        estimate = estimate_of(self._workload(), sized.sizer, sized.shots, settings)
        traffic = (estimate.traffic or Traffic()) + Traffic(reused=self._reused or 0)
        return replace(estimate, setup=self._setup(), traffic=traffic, budget_usd=self._budget.cap)

    def first_prompt(self, progress: Progress) -> Prompt | None:
        deque(self._replay(), maxlen=0)
        handler = self._handler(self._workload(), _never_sent)
        preparing = handler.next_request(self._retry_queue(self._pending(progress)))
        try:
            while True:
                next(preparing)  # Past the queries that cannot be sent.
        except StopIteration as done:
            return done.value.request.prompt if done.value else None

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
        checks = self._schedule(items, max(items, self._rows), is_new=True)
        return replace(workload, shape=shape, queries=items, checks=checks).forecast()

    def history(self) -> History:
        replies, model = self._answers.replies(), self._inputs.model
        usages = [reply.usage for reply in replies if reply.usage]
        if model.price is None or len(usages) < len(replies):
            return History(replies, None, self._sized.builder.style)
        dollars = sum(
            model.price.cost(usage) * (BATCH_DISCOUNT if reply.seconds is None else 1)
            for reply, usage in zip(replies, usages, strict=True)
        )
        if model.profile.caching == "resource":  # It was written once, outside any reply.
            cached = max((usage.cached_tokens for usage in usages), default=0)
            dollars += model.price.cost(Usage(cached, cache_write_tokens=cached))
        return History(replies, dollars, self._sized.builder.style)

    def run(self, progress: Progress) -> Predictions:
        queries = self._queries
        for position, reason in queries.unreadable():
            yield position, Prediction(Status.UNREADABLE, reason=reason)
        with closing(self._settle(progress, wait=True)) as settled:
            for key, prediction in settled:
                if source := self._served.source:
                    prediction = replace(prediction, source=source)
                yield from ((position, prediction) for position in queries.positions(key))

    def submit(self, progress: Progress) -> Iterator[None]:
        def stages() -> Iterator[None]:
            if self._inputs.sending.batch_api:
                deque(self._settle(progress, wait=False), maxlen=0)
                yield

        # At once, or a plan that is submitted sooner would take this one's jobs for a stranger's.
        self._inputs.store.recipes_in_use.add(self.recipe)
        return stages()

    @property
    def _other_batch_jobs(self) -> OpenJobs:
        return OpenJobs(self._job, self.recipe, self._inputs.model, self._sized.builder)

    @property
    def _has_an_open_job(self) -> bool:
        return self._batch_jobs.has_one_for(self._job.key, self.recipe)

    @property
    def _sized(self) -> SizedPrompt:
        return self._prompt.sized

    @property
    def _batch_size(self) -> int:
        size, series = self._sized.batch_size, self._inputs.series
        return min(size, series.most_at_once or size) if series else size

    @property
    def _rows(self) -> int:
        """Of the whole job, which may be a series of plans."""
        series = self._inputs.series
        return max(len(self._queries), series.queries if series else 0)

    @property
    def _answers(self) -> Answers:
        return self._answers_of(self.recipe)

    def _answers_of(self, recipe: str) -> Answers:
        return Answers(self._inputs.store, recipe, self._sized.builder.task)

    def _start(self) -> None:
        """Take up the prompt as the store now has it."""
        inputs = self._inputs
        self._prompt = AdaptivePrompt(self._sizer, inputs.model, inputs.store)
        self._name_the_recipes()
        if not (inputs.is_measurement or inputs.sending.batch_api or self._has_an_open_job):
            self._prompt.apply_remembered_limits()
            self._name_the_recipes()
        self._served = ServedModel(inputs.model, self._job, lambda: self._recipes)

    def _name_the_recipes(self) -> None:
        sized = self._sized
        earlier = () if self._inputs.is_measurement else sized.earlier
        keys = (self._sizer.key_of(sized.builder), *earlier)
        self._recipes = [self._recipe_of(key, sized.batch_size) for key in keys]

    def _settle(self, progress: Progress, wait: bool) -> Settled:
        inputs = self._inputs
        yield from self._replay()
        inputs.store.recipes_in_use.add(self.recipe)
        has_leftovers = self._has_an_open_job or Uploads(inputs.store, self.recipe).handles()
        if not (self._queries.count_pending() or has_leftovers):
            return
        with self._alone() as waited:
            if waited:
                self._start()
            yield from self._replay(only_pending=True)
            if self._has_an_open_job and not inputs.sending.batch_api:
                raise InputError(
                    "A batch job for this prompt is open, and asking live would pay twice; "
                    "add --batch-api to collect it."
                )
            workload, sized = self._workload(), self._sized
            if wait and (cheaper := shots_below_the_tier(workload, sized.sizer, sized.shots)):
                logger.warning(
                    "Prompts this long pay a higher rate; --shots %d would not.", cheaper
                )
            if not (workload.queries or inputs.sending.batch_api):
                return
            with closing(connect(inputs.model)) as provider:
                self._see_to_open_jobs(provider, wait)
                limits, estimator = self._prompt.limits, self._sizer.estimator
                sender = Sender(
                    provider, self._budget, estimator, limits, inputs.window, self._served
                )
                if inputs.sending.batch_api:
                    yield from self._ask_in_jobs(provider, sender, progress, wait)
                else:
                    yield from self._ask_and_resize(provider, sender, progress)

    def _see_to_open_jobs(self, provider: Provider, wait: bool) -> None:
        """A study asks about the same images in many ways on purpose, and is not stopped."""
        inputs, others = self._inputs, self._other_batch_jobs
        if not self._batch_jobs.others():
            return
        others.take_over_own()
        if not inputs.is_measurement:
            covered = {key for batch in self._batch_jobs.of(self.recipe) for key in batch.keys}
            pending = set(self._queries.all_keys(only_pending=True)) - covered
            api = provider.batches if inputs.sending.batch_api else None
            others.require_no_overlap(pending, api, is_final=wait)
        others.name()

    @contextmanager
    def _alone(self) -> Iterator[bool]:
        """Keep out any other run of the same job, and give whether one had to be waited for."""
        store = self._inputs.store
        job = reduce(fingerprint, chunks(self._queries.all_keys(), _KEYS_AT_ONCE), self._job.key)
        with ExitStack() as locks:
            waited = locks.enter_context(exclusively(store, "job", job))
            if self._inputs.sending.batch_api:  # A recipe's batch jobs are collected together.
                waited |= locks.enter_context(exclusively(store, "batch", self.recipe))
            yield waited

    def _replay(self, only_pending: bool = False) -> Settled:
        """Yield the stored answers, and leave only the other queries pending.

        This waits until they are needed, since another plan may have brought more by then.
        """
        queries, count = self._queries, 0
        for keys in chunks(queries.all_keys(only_pending), _KEYS_AT_ONCE):
            known = self.recall(keys)
            queries.mark_known(known)
            count += len(known)
            yield from known.items()
        if only_pending or self._reused is None:
            self._reused = (self._reused or 0) + count

    def _workload(self) -> Workload:
        sized, inputs = self._sized, self._inputs
        series, pending = inputs.series or Series(0), self._queries.count_pending()
        return Workload(
            inputs.model,
            sized.sizer.measure(sized.shots),
            pending,
            self._batch_size,
            reusable=not inputs.prompt.reshuffle,
            batch_api=inputs.sending.batch_api,
            checks=self._schedule(pending, self._rows, not self._standing.is_vouched_for),
            in_series=series.queries * series.has_one_prompt,
        )

    def _schedule(self, queries: int, rows: int, is_new: bool) -> Schedule | None:
        """The spot checks for so many queries, in a job of so many rows."""
        if not self._inputs.sending.spot_checks or rows < SMALLEST_JOB or queries < 2:
            return None
        builder = self._sized.builder
        is_new &= queries >= min(SMALLEST_JOB, rows * _SHARE_TO_CHECK_CLOSELY)
        return Schedule(
            queries, self._batch_size, builder.style.cells, differ(builder.known), is_new
        )

    def _handler(self, workload: Workload, send: Send) -> RequestHandler:
        inputs, estimator = self._inputs, self._sizer.estimator
        may_resize = not (inputs.is_measurement or inputs.sending.batch_api)
        control = Control(
            self._sized.builder, send, workload.should_cache, self._sizer.shown_items, may_resize
        )
        handler = RequestHandler(
            self._sized.builder,
            workload.should_cache,
            estimator,
            self._budget,
            self._job,
            self.recipe,
            self._answers,
            control,
        )
        if workload.checks:
            handler.check_with(send, replace(workload.checks), self._standing, len(self._queries))
        return handler

    def _ask_in_jobs(
        self, provider: Provider, sender: Sender, progress: Progress, wait: bool
    ) -> Settled:
        assert provider.batches, "the labeler refuses --batch-api for other providers"
        inputs, workload = self._inputs, self._workload()
        handler, retry_failed = self._handler(workload, sender.ask), inputs.sending.retry_failed
        deferred = DeferredRun(
            handler, provider.batches, self._served, self._description(), retry_failed
        )
        left = self._retry_queue(deferred.adopt(self._unanswered(handler, progress)))
        yield from (deferred.run if wait else deferred.submit)(left)
        if wait:
            CacheWatch(workload).conclude(self._budget.usage)

    def _ask_and_resize(self, provider: Provider, sender: Sender, progress: Progress) -> Settled:
        while self._queries.count_pending():
            try:
                with closing(self._ask_live(provider, sender, progress)) as settled:
                    for key, prediction in settled:
                        self._queries.mark_known([key])
                        yield key, prediction
                return
            except LimitMet as met:
                self._prompt.resize(met, sender.ask)
                self._name_the_recipes()
                yield from self._replay(only_pending=True)

    def _ask_live(self, provider: Provider, sender: Sender, progress: Progress) -> Settled:
        inputs, workload, probe = self._inputs, self._workload(), self._prompt.probe
        if round(workload.shape.of(min(workload.batch_size, workload.queries)).images) > 1:
            probe.learn(sender.ask, exactly=self._budget.cap is not None)
        handler, watch, lease = self._handler(workload, sender.ask), CacheWatch(workload), None
        if provider.caches and workload.should_cache and workload.uses_resource:
            prefix = self._sized.builder.prompt(self._sized.sizer.sample[:1]).prefix
            lease = self._lease(provider.caches, prefix)
        cuts = CutDetector(inputs.model, handler.estimator, probe, sender.limits, self._job)
        run = LiveRun(
            handler, sender, cuts, lease, self._concurrency, not inputs.is_measurement, watch.see
        )
        try:
            yield from run.run(self._retry_queue(self._unanswered(handler, progress)))
        finally:
            self._concurrency = run.concurrency
        watch.conclude(self._budget.usage)

    def _lease(self, caches: PrefixCaches, prefix: tuple[Part, ...]) -> CacheLease:
        series = self._inputs.series
        parked = series.rentals if series and series.has_one_prompt else None
        return CacheLease(caches, self._budget, self._sizer.estimator, prefix, parked)

    def _description(self) -> str:
        """Of the prompt, for a person who must tell which command a batch job is from."""
        task = self._sized.builder.task
        instruction = f"the instruction {shorten(task.instruction, 60)!r}"
        return (
            f"{self._inputs.model.name}, {len(task.classes)} classes, {self._sized.examples} "
            f"examples and {instruction if task.instruction else 'no instruction'}"
        )

    def _unanswered(self, handler: RequestHandler, progress: Progress) -> Iterable[Query]:
        """The pending queries, less those that a stopped run has left a reply for."""
        covered = handler.find_unconfirmed(self._queries.item_of)
        return (query for query in self._pending(progress) if query.item.key not in covered)

    def _pending(self, progress: Progress) -> Iterable[Query]:
        pending: Iterable[Item] = self._queries.pending()
        if self._inputs.arrangement:
            pending = self._inputs.arrangement.order(list(pending), progress)
        return map(Query, pending)

    def _retry_queue(self, queries: Iterable[Query]) -> RetryQueue:
        size = self._batch_size
        if not self._inputs.is_measurement:
            return RetryQueue(chunks(queries, size), size)
        by_key = {query.item.key: query for query in queries}
        whole = chunks(self._queries.all_keys(), size)
        batches = ([by_key[key] for key in keys if key in by_key] for keys in whole)
        return RetryQueue(filter(None, batches), size)

    def _setup(self) -> Setup:
        sized, asked = self._sized, self._inputs.prompt.shots
        return Setup(
            examples=sized.examples,
            shots=sized.shots if asked is None else asked,
            batch_size=min(sized.batch_size, len(self._queries)),
            pack_examples=sized.packing.grid,
        )


def _never_sent(request: Request) -> Reply:
    raise AssertionError("A request that is only being looked at has no reply to check.")
