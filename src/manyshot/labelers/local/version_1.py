"""The local method of release 3e9d757, for the cascades that were begun with it.

Its answers chose the checks, and so the prompt, that such a job has already paid for.
"""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Task
from manyshot.encoders.encoder import Encoder
from manyshot.encoders.images import Encoded
from manyshot.encoders.tower import Stage
from manyshot.labelers.local.classifier import Classifier, head_for
from manyshot.labelers.local.evidence import CrossValidation, Projection, fit_prototypes
from manyshot.labelers.local.fitting import deal_folds
from manyshot.labelers.local.labeler import LocalLabeler
from manyshot.labelers.local.novelty import Novelty
from manyshot.labelers.local.routing import Route
from manyshot.labelers.local.views import NAMED, EncodedNames, View


class Version1Labeler(LocalLabeler):
    """One view: the last stages of all the encoders, end to end."""

    @property
    def views(self) -> list[View]:
        return [NAMED]

    def has_encoded(self, examples: Sequence[Example]) -> bool:
        """Whether the store has a vector for any of them."""
        items = [example.item for example in examples]
        return self.count_unencoded((self.views, items)) != len({item.key for item in items})

    def fit(
        self,
        task: Task,
        examples: Sequence[Example],
        progress: Progress,
        items: Sequence[Item] = (),
    ) -> Classifier:
        encoded, names = self._encode_task(task, examples, progress)
        count, width = encoded.features[NAMED].shape
        if names:
            padding = width - len(names.anything)
            classes = np.pad(names.classes, ((0, 0), (0, padding)))
            names = EncodedNames(classes, np.pad(names.anything, (0, padding)))
        validation = CrossValidation(encoded, names, deal_folds(encoded), count)
        evidence = validation.evidence(
            {NAMED: Projection(np.zeros(width), np.ones(width), np.eye(width))},
            lambda features, labels: fit_prototypes(features, labels, task.multi_label),
        )
        route = Route(head_for(task).fit(replace(evidence, weighs_groups=False), self.views))
        novelty = Novelty.fit(encoded, names) if task.allow_unknown else None
        return Classifier(task, evidence.scorers, names, route, novelty, count)

    def encode(
        self, items: Iterable[Item], views: Sequence[View], progress: Progress
    ) -> Generator[Encoded, None, None]:
        with closing(super().encode(items, views, progress)) as encoded:
            for parts in encoded:
                yield parts if isinstance(parts, UnreadableImage) else [np.concatenate(parts)]

    def _encoders_of(self, views: Sequence[View]) -> list[Encoder]:
        return [encoder.at([Stage.LAST]) for encoder in self.encoders]
