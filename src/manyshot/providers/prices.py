"""What tokens cost: from `--price`, a models file or the genai-prices table."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from manyshot.errors import InputError
from manyshot.usage import Usage

BATCH_DISCOUNT = 0.5
# genai-prices has no rate for cache storage. This is the dearest that Google has listed.
CAUTIOUS_STORAGE = 4.5

_PRICE_FORM = "in=2,cached=0.1,write=2.5,out=10"
_TABLE_PROVIDERS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "gemini": "google",
    "vertex": "google",
}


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


def listed_price(provider: str, model_id: str) -> Price | None:
    """Today's price in the table that ships with genai-prices. Nothing is fetched."""
    if provider not in _TABLE_PROVIDERS:
        return None
    import genai_prices
    from genai_prices.types import TieredPrices

    try:
        listed = genai_prices.calc_price(
            genai_prices.Usage(), model_id, provider_id=_TABLE_PROVIDERS[provider]
        ).model_price
    except LookupError:
        return None
    plain, output = (getattr(listed, f"{name}_mtok", None) for name in ("input", "output"))
    if plain is None or output is None:
        return None
    cached, write = (getattr(listed, f"cache_{name}_mtok", None) for name in ("read", "write"))
    steps = [
        {0: rate.base} | {tier.start: tier.price for tier in rate.tiers}
        if isinstance(rate, TieredPrices)
        else {0: rate}
        for rate in (plain, cached or plain, write or plain, output)
    ]
    return Price(
        tuple(
            (start, Rates(*(float(step[max(s for s in step if s <= start)]) for step in steps)))
            for start in sorted(set().union(*steps))
        )
    )
