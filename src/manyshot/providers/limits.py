"""The limits that servers state in their errors."""

from typing import Any

from manyshot.providers.base import StatedLimits


def stated_limits(body: Any) -> StatedLimits:
    return StatedLimits()
