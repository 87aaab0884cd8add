"""What tokens cost: from `--price`, a models file or the genai-prices table."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.summary import Usage

BATCH_DISCOUNT = 0.5
# genai-prices has no rate for cache storage. This is the dearest that Google has listed.
CAUTIOUS_STORAGE = 4.5

_REGION_PREMIUM = 1.1  # What Vertex charges outside its global endpoint.
_PRICE_FORM = "in=2,cached=0.1,write=2.5,out=10"


@dataclass(frozen=True)
class Rates:
    """Dollars per million tokens."""

    input: float
    cached: float
    write: float
    output: float


@dataclass(frozen=True)
class Price:
    """A model's rates, which may rise with the length of the prompt."""

    tiers: tuple[tuple[int, Rates], ...]
    """From 0 up: a prompt longer than the number pays those rates on all its tokens."""
    storage: float = CAUTIOUS_STORAGE
    """Dollars per million tokens per hour in a cache resource."""

    def rates(self, input_tokens: int) -> Rates:
        passed = [rates for start, rates in self.tiers if input_tokens > start]
        return passed[-1] if passed else self.tiers[0][1]

    def cost(self, usage: Usage) -> float:
        """Dollars for one request."""
        rates = self.rates(usage.input_tokens)
        plain = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
        return (
            plain * rates.input
            + usage.cached_tokens * rates.cached
            + usage.cache_write_tokens * rates.write
            + usage.output_tokens * rates.output
        ) / 1e6

    def storage_cost(self, tokens: int, seconds: float) -> float:
        return tokens / 1e6 * self.storage * seconds / 3600


def parse_price(given: str | Mapping[str, float], write_premium: float = 1.0) -> Price:
    """Read `in=2,out=10`. Rates left out are assumed dear, so that a budget still holds."""
    try:
        pairs = (
            [pair.split("=") for pair in given.split(",") if pair.strip()]
            if isinstance(given, str)
            else given.items()
        )
        values = {key.strip().lower(): float(value) for key, value in pairs}
    except OverflowError:
        raise InputError("The price has a rate that is too large to be a number.") from None
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"The price {given!r} is not of the form {_PRICE_FORM}.") from None
    if not {"in", "out"} <= values.keys() <= {"in", "cached", "write", "out", "storage"}:
        raise InputError(
            f"The price {given!r} needs in and out, and may have cached, write and storage, "
            f"as in {_PRICE_FORM}."
        )
    if not all(0 <= value < math.inf for value in values.values()):
        raise InputError(f"The price {given!r} has a rate that is negative or not finite.")
    rates = Rates(
        input=values["in"],
        cached=values.get("cached", values["in"]),
        write=values.get("write", values["in"] * write_premium),
        output=values["out"],
    )
    return Price(((0, rates),), values.get("storage", CAUTIOUS_STORAGE))


def listed_price(
    listed_as: str, model_id: str, write_premium: float, on_vertex: bool
) -> Price | None:
    """Today's price in the table that ships with genai-prices. Nothing is fetched."""
    if not listed_as:
        return None
    import genai_prices

    try:
        listed = genai_prices.calc_price(
            genai_prices.Usage(), model_id.rpartition("/")[2], provider_id=listed_as
        )
    except LookupError:
        return None
    price = _as_price(listed.model_price, write_premium)
    if price is None or not on_vertex:
        return price
    # The table is the Gemini API's. When that hands an old model's requests to a cheaper one,
    # Vertex goes on serving the old one at its old price.
    dated, now = listed.model.prices, datetime.now(UTC)
    earlier = [
        _as_price(one.prices, write_premium)
        for one in (dated if isinstance(dated, list) else ())
        if one.constraint is None or one.constraint.active(now)
    ]
    is_global = (os.environ.get("GOOGLE_CLOUD_LOCATION") or "global") == "global"
    return _dearest([price, *filter(None, earlier)], 1 if is_global else _REGION_PREMIUM)


def _as_price(listed: Any, write_premium: float) -> Price | None:
    plain, cached, write, output = (
        _steps(getattr(listed, f"{name}_mtok", None))
        for name in ("input", "cache_read", "cache_write", "output")
    )
    if not (plain and output):
        return None
    write = write or {start: rate * write_premium for start, rate in plain.items()}
    steps = (plain, cached or plain, write, output)
    return Price(
        tuple(
            (start, Rates(*(step[max(s for s in step if s <= start)] for step in steps)))
            for start in sorted(set().union(*steps))
        )
    )


def _steps(rate: Any) -> dict[int, float]:
    """One of the table's rates, by the length of prompt above which it applies."""
    from genai_prices.types import TieredPrices

    if isinstance(rate, TieredPrices):
        return {0: float(rate.base)} | {tier.start: float(tier.price) for tier in rate.tiers}
    return {} if rate is None else {0: float(rate)}


def _dearest(prices: list[Price], factor: float) -> Price:
    """Each rate at its highest among the prices, times the factor."""

    def above(start: int) -> Rates:
        rates = (astuple(price.rates(start + 1)) for price in prices)
        return Rates(*(factor * max(same) for same in zip(*rates, strict=True)))

    starts = sorted({start for price in prices for start, _ in price.tiers})
    return Price(tuple((start, above(start)) for start in starts))
