"""From options to a labeler."""

import logging

from manyshot.labelers.base import Labeler
from manyshot.options import Options, flag
from manyshot.store import Store

logger = logging.getLogger(__name__)

_PROMPTED_ONLY = (
    "base_url", "instruction", "batch_size", "style", "reshuffle", "image_size", "detail", "effort",
    "price", "batch_api",
)  # fmt: skip


def is_local(model: str) -> bool:
    return model.partition(":")[0] == "local"


def choose_labeler(options: Options, store: Store, job: str) -> Labeler:
    if not is_local(options.model):
        from manyshot.labelers.prompted import PromptedLabeler

        return PromptedLabeler(options, store, job)
    from manyshot.labelers.local import LocalLabeler

    defaults = Options()
    if unused := [n for n in _PROMPTED_ONLY if getattr(options, n) != getattr(defaults, n)]:
        logger.warning(
            "The local labeler has no use for %s; choose a prompted one with --model.",
            ", ".join(map(flag, unused)),
        )
    return LocalLabeler(options.model, store)
