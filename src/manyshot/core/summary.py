"""What a plan expects to take, and what it took. These add up over folds, trials and stages.

`as_json` gives their keys in a job's summary, which programs depend on: add, and never rename.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, field, replace
from enum import StrEnum
from operator import add
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Usage:
    """The tokens of one request, or of several added up."""

    input_tokens: int = 0
    """The whole prompt, cached and cache-write tokens included."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    """The whole reply, reasoning tokens included."""
    reasoning_tokens: int = 0

    @property
    def cached_share(self) -> float:
        return self.cached_tokens / max(self.input_tokens, 1)

    def __add__(self, other: Usage) -> Usage:
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Setup:
    """What a plan settled on. A labeler leaves out what does not apply to it."""

    examples: int | None = None
    class_prior: str | None = None
    shots: int | None = None
    batch_size: int | None = None
    pack_examples: str | None = None

    def __or__(self, later: Setup) -> Setup:
        return replace(self, **later.as_json())

    def as_json(self) -> Json:
        return {key: value for key, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Traffic:
    """Requests to a prompted model, and the answers that needed none."""

    requests: int = 0
    usage: Usage = field(default_factory=Usage)
    reused: int = 0
    without_usage: int = 0
    """Requests that may have been billed, but reported no tokens."""

    def __add__(self, other: Traffic) -> Traffic:
        return Traffic(
            self.requests + other.requests,
            self.usage + other.usage,
            self.reused + other.reused,
            self.without_usage + other.without_usage,
        )

    def as_json(self) -> Json:
        counts = {"reused": self.reused, "requests": self.requests, **asdict(self.usage)}
        return counts | {"cached_share": self.usage.cached_share}


@dataclass(frozen=True)
class Forecast:
    """What a number of new items would take. `dollars` is None without a price."""

    requests: int = 0
    usage: Usage = field(default_factory=Usage)
    dollars: float | None = 0.0

    def __add__(self, other: Forecast) -> Forecast:
        dollars = if_both(add, self.dollars, other.dollars)
        return Forecast(self.requests + other.requests, self.usage + other.usage, dollars)

    @property
    def price(self) -> float:
        """To compare one model's settings by: dollars, or without a price, tokens."""
        tokens = self.usage.input_tokens + self.usage.output_tokens
        return tokens if self.dollars is None else self.dollars


@dataclass(frozen=True)
class BatchComparison:
    """The dollars that the same work takes live and through a provider's batch API."""

    live: float
    batch_api: float
    batch_api_without_cache: float

    def __add__(self, other: BatchComparison) -> BatchComparison:
        return BatchComparison(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Alternative:
    """What a plan would take with one flag changed."""

    change: str
    requests: int
    input_tokens: int
    cost_usd: float | None


@dataclass(frozen=True)
class Estimate:
    """What a dry run reports. A cost is None where a model has no price."""

    setup: Setup = Setup()
    cost_usd: float | None = 0.0
    cost_usd_without_cache: float | None = 0.0
    images_to_encode: int | None = 0
    """None where that depends on how collages are arranged."""
    traffic: Traffic | None = None
    batch_comparison: BatchComparison | None = None
    alternatives: tuple[Alternative, ...] | None = None
    """Only a single plan has them."""
    caveats: tuple[str, ...] = ()
    budget_usd: float | None = None
    checks: int | None = None
    escalate_to: str | None = None
    escalated: int = 0

    def __add__(self, other: Estimate) -> Estimate:
        return Estimate(
            self.setup | other.setup,
            if_both(add, self.cost_usd, other.cost_usd),
            if_both(add, self.cost_usd_without_cache, other.cost_usd_without_cache),
            # Folds and trials share their images, and each image is encoded once.
            if_both(max, self.images_to_encode, other.images_to_encode),
            _add_present(self.traffic, other.traffic),
            _add_present(self.batch_comparison, other.batch_comparison),
            None,
            other.caveats or self.caveats,
            self.budget_usd if other.budget_usd is None else other.budget_usd,
            _add_present(self.checks, other.checks),
            other.escalate_to or self.escalate_to,
            self.escalated + other.escalated,
        )

    @property
    def notes(self) -> list[str]:
        """Worded here, after any adding up, so that their numbers are the totals."""
        notes = list(self.caveats)
        if self.escalate_to and not self.checks:
            notes.insert(0, f"That is for the {self.escalated:,} least sure images, unchecked.")
        elif self.escalate_to:
            notes.insert(
                0,
                f"That is for {self.checks:,} held-out images, to check {self.escalate_to}, "
                f"and for the {self.escalated:,} least sure images, which go only while it helps.",
            )
        elif self.checks:
            notes.insert(0, f"This includes {self.checks:,} held-out images, to calibrate on.")
        if self.budget_usd is not None and (self.cost_usd or 0) > self.budget_usd:
            notes.append(f"The budget of ${self.budget_usd:g} would stop this run before its end.")
        return notes

    def as_json(self) -> Json:
        found = self.setup.as_json() | {"cost_usd": self.cost_usd}
        if self.traffic:
            found |= self.traffic.as_json()
            found["cost_usd_without_cache"] = self.cost_usd_without_cache
        else:
            found["images_to_encode"] = self.images_to_encode
        if self.batch_comparison:
            found |= {f"cost_usd_{way}": usd for way, usd in vars(self.batch_comparison).items()}
        if self.alternatives is not None:
            found["alternatives"] = list(map(asdict, self.alternatives))
        if self.checks is not None:
            found["checks"] = self.checks
        if self.escalate_to:
            found |= {"escalate_to": self.escalate_to, "escalated": self.escalated}
        return found | ({"notes": self.notes} if self.traffic or self.checks is not None else {})


class CheckOutcome(StrEnum):
    """What a team's test of its second model found. Of several, the first here stands."""

    UNFINISHED = "unfinished"
    UNCHECKED = "unchecked"
    BETTER = "better"
    NOT_BETTER = "not better"


@dataclass(frozen=True)
class Escalation:
    """What a team's second model did, on the held-out images and on the collection."""

    escalate_to: str
    outcomes: tuple[CheckOutcome, ...] = (CheckOutcome.UNFINISHED,)
    """One for each fold."""
    checks_fixed: int = 0
    checks_broken: int = 0
    escalated: int = 0
    escalated_changed: int = 0
    escalated_failed: int = 0
    stopped_at_budget: bool = False
    stopped_at_little_gain: bool = False
    rounds: int = 0
    taught: int = 0
    disputed: int = 0

    def __add__(self, other: Escalation) -> Escalation:
        return Escalation(
            self.escalate_to,
            self.outcomes + other.outcomes,
            self.checks_fixed + other.checks_fixed,
            self.checks_broken + other.checks_broken,
            self.escalated + other.escalated,
            self.escalated_changed + other.escalated_changed,
            self.escalated_failed + other.escalated_failed,
            self.stopped_at_budget or other.stopped_at_budget,
            self.stopped_at_little_gain or other.stopped_at_little_gain,
            self.rounds + other.rounds,
            self.taught + other.taught,
            self.disputed + other.disputed,
        )

    def as_json(self) -> Json:
        found = asdict(self)
        outcomes = [outcome.value for outcome in found.pop("outcomes")]
        found["escalation"] = next(one.value for one in CheckOutcome if one in outcomes)
        return found | ({"escalation_by_fold": outcomes} if len(outcomes) > 1 else {})


@dataclass(frozen=True)
class BudgetUse:
    """A job's cap, and what all its invocations have used of it."""

    budget_usd: float
    budget_used_usd: float


@dataclass(frozen=True)
class LocalWork:
    """What the local labeler learned from, and how many images took each of its routes."""

    self_trained_on: int = 0
    small_encoder_only: int = 0
    both_encoders: int = 0

    def __add__(self, other: LocalWork) -> LocalWork:
        return LocalWork(*map(add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Spending:
    """What a plan has used in this invocation. The cost is None where it cannot be known."""

    setup: Setup = Setup()
    cost_usd: float | None = 0.0
    traffic: Traffic | None = None
    budget: BudgetUse | None = None
    checks: int | None = None
    escalation: Escalation | None = None
    local_work: LocalWork | None = None
    asked_again: int | None = None
    """Of the cells of collages, how many were then asked about singly."""

    def __add__(self, other: Spending) -> Spending:
        return Spending(
            self.setup | other.setup,
            if_both(add, self.cost_usd, other.cost_usd),
            _add_present(self.traffic, other.traffic),
            other.budget or self.budget,
            _add_present(self.checks, other.checks),
            _add_present(self.escalation, other.escalation),
            _add_present(self.local_work, other.local_work),
            _add_present(self.asked_again, other.asked_again),
        )

    def as_json(self) -> Json:
        found = self.setup.as_json() | {"cost_usd": self.cost_usd}
        if self.traffic:
            found |= self.traffic.as_json()
            found["requests_without_usage"] = self.traffic.without_usage
        elif self.escalation:
            found["images_to_encode"] = 0
        for part in (self.budget, self.local_work):
            found |= asdict(part) if part else {}
        counts = {"checks": self.checks, "asked_again": self.asked_again}
        found |= {name: count for name, count in counts.items() if count is not None}
        return found | (self.escalation.as_json() if self.escalation else {})


def if_both(combine: Callable[[T, T], T], one: T | None, other: T | None) -> T | None:
    """For amounts of which None means unknown."""
    return None if one is None or other is None else combine(one, other)


def _add_present(one: T | None, other: T | None) -> T | None:
    """For amounts of which None means that there is no such thing."""
    if one is None or other is None:
        return other if one is None else one
    total: T = add(one, other)
    return total
