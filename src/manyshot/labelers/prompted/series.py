"""Several plans that ask one model in turn, and share a cache and what spot checks show."""

from dataclasses import dataclass, field

from manyshot.labelers.prompted.checking.inspector import Standing
from manyshot.labelers.prompted.sending.lease import ParkedRentals


@dataclass
class Series:
    queries: int
    """How many are expected in all, by which a cache is judged to be worth writing."""
    most_at_once: int | None = None
    """In one plan."""
    has_one_prompt: bool = True
    rentals: ParkedRentals = field(default_factory=dict)
    standing: Standing = field(default_factory=Standing)
