"""The tests' own price table, so that none depends on the date or on what genai-prices lists."""

from datetime import date
from decimal import Decimal

from genai_prices import types
from genai_prices.data_snapshot import DataSnapshot

_UNITS = {
    "input": "input_mtok",
    "cached": "cache_read_mtok",
    "write": "cache_write_mtok",
    "output": "output_mtok",
}


def _rates(long_prompt=None, **rates):
    """`long_prompt` is a length in tokens, and the factor on every rate above it."""

    def rate(dollars):
        base = Decimal(str(dollars))
        if not long_prompt:
            return base
        return types.TieredPrices(base, [types.Tier(long_prompt[0], base * long_prompt[1])])

    return types.ModelPrice(**{_UNITS[name]: rate(dollars) for name, dollars in rates.items()})


def _model(name, prices, *aliases):
    match = types.ClauseOr([types.ClauseEquals(one) for one in (name, *aliases)])
    return types.ModelInfo(name, match, prices=prices)


def _changed(before, after):
    """On a day long past."""
    since = types.StartDateConstraint(date(2000, 1, 1))
    return [
        types.ConditionalPrice(None, prices=before),
        types.ConditionalPrice(since, prices=after),
    ]


_MODELS = {
    "openai": [
        _model("gpt-6-luna", _rates((272_000, 2), input=0.1, cached=0.01, write=0.125, output=0.5)),
        _model("gpt-6.2-sol", _rates((272_000, 2), input=2, cached=0.1, write=2.5, output=10)),
    ],
    "anthropic": [
        _model(
            "claude-haiku-5-5",
            _rates((100_000, 5), input=0.1, cached=0.01, write=0.125, output=0.5),
        ),
    ],
    "google": [
        _model(
            "gemini-3.8-flash", _rates(input=0.75, cached=0.075, output=3.75), "gemini-flash-latest"
        ),
        _model("gemini-4-neon", _rates(input=3, cached=0.15, output=15)),
        _model(
            "gemini-2.5-pro",
            _changed(
                _rates((200_000, 2), input=1.25, cached=0.125, output=10),
                _rates(input=1.5, cached=0.15, output=7.5),
            ),
        ),
    ],
}

PRICE_TABLE = DataSnapshot(
    [types.Provider(name, name, name, models=models) for name, models in _MODELS.items()],
    from_auto_update=False,
)
