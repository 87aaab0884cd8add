"""Numbers and lists as people read them, in the terminal and in reports."""

import math
from collections.abc import Iterable

_NAMES_TO_LIST = 12


def percent(share: float) -> str:
    return f"{share:.1%}"


def upper_limit(share: float) -> str:
    """In whole percent, and rounded up so that it stays a limit."""
    return f"{math.ceil(100 * share - 1e-9)}%"


def in_points(difference: float) -> str:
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


def plural(noun: str) -> str:
    return f"{noun}es" if noun.endswith(("s", "x")) else f"{noun}s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else plural(noun)}"


def abridged(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_NAMES_TO_LIST]) + (", ..." if len(listed) > _NAMES_TO_LIST else "")


def useless_flags(flagged: int, rows: int) -> str | None:
    """What to tell someone whose flags cover most of the rows. None if they do not."""
    if 2 * flagged <= rows:
        return None
    return (
        f"The flags cover {flagged / rows:.0%} of the rows, so they are of no use for saving work. "
        "To narrow them, mend any wrong examples, add more of the classes to catch and of what "
        "they are mistaken for, or accept more misses and label with a lower --catch-rate."
    )


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
