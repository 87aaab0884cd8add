"""Finishing a cascade with the method that began it, so that nothing is paid for twice."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from manyshot.core.items import Item, fingerprint
from manyshot.core.task import Example, Task, contents_of
from manyshot.labelers.interface import Labeler, Plan
from manyshot.labelers.local.version_1 import Version1Labeler
from manyshot.labelers.team.labeler import Cascade
from manyshot.labelers.team.version_1 import Version1Cascade
from manyshot.store.earlier import was_asked_earlier
from manyshot.store.notes import Notes

logger = logging.getLogger(__name__)

# Raise this when the local labeler would choose other checks, and keep the old method for old jobs.
LOCAL_METHOD = 2
_ITEMS_TO_PLAN_WITH = 200


@dataclass(frozen=True)
class ResumableCascade(Labeler):
    """The cascade, unless the store shows that version 1 of its local labeler began the job."""

    cascade: Cascade
    version_1: Version1Labeler

    @property
    def name(self) -> str:
        return self.cascade.name

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        cascade = self.cascade
        earlier = Version1Cascade(self.version_1, cascade.second, cascade.share, cascade.settings)
        notes = Notes(cascade.second.store, "cascade-methods")
        shown = contents_of(examples)
        job = fingerprint(self.name, cascade.second.name, task.classes, shown)
        if (method := notes.get(job)) is None:
            method = 1 if self._was_begun(earlier, task, examples, items) else LOCAL_METHOD
            notes.put(job, method)
        if method == LOCAL_METHOD:
            return cascade.plan(task, examples, items)
        logger.info(
            "An earlier manyshot began this job, so its method is used and no answer is "
            "paid for twice. Another --store would start afresh with today's."
        )
        return earlier.plan(task, examples, items)

    def _was_begun(
        self,
        earlier: Version1Cascade,
        task: Task,
        examples: Sequence[Example],
        items: Sequence[Item],
    ) -> bool:
        store = earlier.second.store
        if not (was_asked_earlier(store) and self.version_1.has_encoded(examples)):
            return False
        # The checks do not depend on the items, so a few of these show the prompt.
        recipes = earlier.recipes(task, examples, list(islice(items, _ITEMS_TO_PLAN_WITH)))
        return any(was_asked_earlier(store, recipe) for recipe in recipes)
