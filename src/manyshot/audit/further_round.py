"""What a further round of checks is likely to add, in the light of the checks so far."""

import numpy as np

from manyshot.audit.sample import Audit
from manyshot.stats.arrays import Mask

_TRIALS = 21
_LEAST_DOUBT = 1e-3
_PRIOR_ERRORS = 0.5  # So that a sample with no error does not promise another.


def likely_added(audit: Audit, is_open: Mask) -> int:
    """The median number of open rows that the next round would certify, beside those it checks.

    Each new check is made wrong at random: by its row's confidence, scaled so that the checks so
    far would have been wrong as often as they were.
    """
    assert audit.terms
    number, wrong = audit.terms.rounds + 1, audit.wrong()
    checked, doubt = audit.in_sample(number - 1), (1 - audit.confidence).clip(_LEAST_DOUBT)
    doubt *= (wrong.sum() + _PRIOR_ERRORS) / (doubt[checked].sum() + _PRIOR_ERRORS)
    sample, random = audit.in_sample(number), np.random.default_rng(0)
    added = []
    for _ in range(_TRIALS):
        imagined = np.where(checked, wrong, random.random(len(doubt)) < doubt)
        certified = audit.certified_in_round(number, sample, imagined)
        added.append((certified & is_open & ~sample).sum())
    return int(np.median(added))
