"""Several plans that ask one prompt in turn, and so should share one cache of it."""

from dataclasses import dataclass, field

from manyshot.labelers.prompted.sending.lease import ParkedRentals


@dataclass
class Series:
    queries: int
    """How many are expected in all, by which a cache is judged to be worth writing."""
    most_at_once: int | None = None
    """In one plan."""
    rentals: ParkedRentals = field(default_factory=dict)
