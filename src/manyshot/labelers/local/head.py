"""What the single-label and multi-label heads have in common."""

from dataclasses import dataclass, field

import numpy as np

from manyshot.labelers.local.arrays import Array, EncodedNames, Mask
from manyshot.labelers.local.calibration import CHECKS_TO_CALIBRATE
from manyshot.labelers.local.prototypes import Prototypes


@dataclass
class Head:
    """Scores each class by its name and by its examples' prototype."""

    names: EncodedNames | None
    shown: Mask
    """(classes,): which have an example."""
    prototypes: Prototypes | None
    checks: int = field(default=0, kw_only=True)
    """How many independent, human-labelled examples were held out."""

    @property
    def calibrated(self) -> bool:
        return self.checks >= CHECKS_TO_CALIBRATE and bool(self.shown.all())

    def _margins(self, features: Array) -> Array:
        if self.names is None:
            return np.zeros((len(features), len(self.shown)))
        return self.names.margins(features)
