"""Predictions as arrays, a few hundred at a time, since a collection's wait on disk."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from manyshot.core.scratch import Spool
from manyshot.core.streams import chunks
from manyshot.core.task import Prediction, Status, Task
from manyshot.stats.arrays import Floats
from manyshot.stats.scores import own_scores

Predictions = list[Prediction] | Spool[Prediction]

_ROWS_AT_ONCE = 256


class Labelled(NamedTuple):
    """Some rows that have a label."""

    positions: Sequence[int]
    predictions: Sequence[Prediction]
    scores: Floats


def labelled(predictions: Predictions, task: Task) -> Iterator[Labelled]:
    """Each may be replaced once it has been yielded."""
    for some in chunks(enumerate(predictions), _ROWS_AT_ONCE):
        if pairs := [pair for pair in some if pair[1].status is Status.OK]:
            positions, rows = zip(*pairs, strict=True)
            yield Labelled(positions, rows, np.array([own_scores(row, task) for row in rows]))
