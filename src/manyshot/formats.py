"""Numbers as people read them, in the terminal and in reports."""

import math


def percent(share: float) -> str:
    return f"{share:.1%}"


def points(difference: float) -> str:
    """A difference of two shares, in percentage points."""
    return f"{round(100 * difference, 1) or 0:+.1f}"


def whole(number: float) -> str:
    return f"{number:,.0f}"


def seconds(duration: float) -> str:
    return f"{duration:,.2f} s" if duration >= 0.1 else f"{1000 * duration:.3g} ms"


def dollars(amount: float | None) -> str:
    """Whole cents, or three significant digits where cents would hide the amount."""
    if amount is None:
        return "unknown"
    places = 2 if amount <= 0 else max(2, 2 - math.floor(math.log10(amount)))
    return f"${amount:,.{places}f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"
