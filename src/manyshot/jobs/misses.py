"""The part of a certificate that is about the images that a class's labels miss."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from manyshot.audit.estimates import CheckedSample, checks_to_show, likely_miss_bound
from manyshot.audit.prediction_file import is_flagged
from manyshot.audit.sample import Audit
from manyshot.errors import InputError
from manyshot.inputs.classes import split_label
from manyshot.stats.arrays import Mask
from manyshot.summary import Json
from manyshot.tables.predictions import FLAGGED
from manyshot.trust.record import CollectionRecord
from manyshot.trust.settings import DEFAULT_CATCH_RATE, read_catch


@dataclass(frozen=True)
class Catching:
    """Some classes, and which of the audit's rows a person is shown in order to find them."""

    classes: list[str]
    rate: float
    flagged: Mask
    likely: tuple[float, float] | None = None
    """How many of their images the model expects to be missed, and to be caught."""

    @classmethod
    def of(
        cls, audit: Audit, record: CollectionRecord | None, names: str | None, rate: float | None
    ) -> Self | None:
        """By default, what `label --catch` flagged. Other classes are found by their labels."""
        table, own = audit.predictions, record.settings.catch if record else None
        if rate is not None and not 0 < rate < 1:
            raise InputError("--catch-rate is a share between 0 and 1, such as 0.95.")
        if not (names or own):
            if rate:
                raise InputError("--catch-rate needs --catch, with the classes to catch.")
            return None
        labels = {row.label for row in audit.rows}
        known = record.classes if record else sorted({*labels}.union(*map(split_label, labels)))
        classes = read_catch(names or own, known)
        if record and {*classes} == {*(own or ())} and FLAGGED in table.columns:
            flagged = np.array([is_flagged(table.rows[number]) for number in audit.numbers], bool)
            likely = record.likely_missed, record.likely_caught
            return cls(classes, rate or record.settings.catch_rate, flagged, likely)
        named = {label for label in labels if {label, *split_label(label)} & {*classes}}
        flagged = np.array([row.label in named for row in audit.rows], bool)
        return cls(classes, rate or DEFAULT_CATCH_RATE, flagged)

    def forecast(self, sizes: list[int]) -> Json:
        """With nothing to go by, it supposes the best: that the labels are right."""
        missed, caught = self.likely or (0, int(self.flagged.sum()))
        bounds = [likely_miss_bound(self.flagged, missed, caught, size) for size in sizes]
        return self._heading(missed, caught) | {
            "forecast": [{"draw": n, "miss_bound": b} for n, b in zip(sizes, bounds, strict=True)],
            "supposes_no_misses": self.likely is None,
        }

    def result(self, sample: CheckedSample) -> Json:
        found = sample.misses(self.classes, self.flagged)
        estimates = found["estimated_missed"], found["estimated_caught"]
        heading = self._heading(*(estimates if found["in_checks"] else self.likely or estimates))
        return heading | found | {"is_shown": found["miss_bound"] <= 1 - self.rate}

    def _heading(self, missed: float, caught: float) -> Json:
        return {
            "classes": self.classes,
            "rate": self.rate,
            "flagged": int(self.flagged.sum()),
            "checks_needed": checks_to_show(self.flagged, missed, caught, 1 - self.rate),
        }
