"""From options to a labeler."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from manyshot.errors import InputError
from manyshot.inputs.sampling import take_shots
from manyshot.labelers.base import Labeler
from manyshot.options import Options, flag
from manyshot.store import Store
from manyshot.task import Example, Task

logger = logging.getLogger(__name__)

PROMPTED_ONLY = (
    "base_url", "instruction", "batch_size", "style", "reshuffle", "image_size", "detail", "effort",
    "context", "context_size", "price", "batch_api", "concurrency", "cell_numbers", "gutter",
    "pack_examples",
)  # fmt: skip


def is_local(model: str) -> bool:
    return model.partition(":")[0] == "local"


def choose_labeler(options: Options, store: Store, job: str, scores: int = 0) -> Labeler:
    """A labeler that has class scores keeps those of each item's `scores` likeliest classes."""
    if options.ray and (not is_local(options.model) or options.collage):
        raise InputError("--ray runs the local labeler, with no --collage.")
    if options.escalate_to:
        from manyshot.labelers.cascade import Cascade

        if not is_local(options.model) or is_local(options.escalate_to):
            raise InputError("--escalate-to goes from a local --model to a prompted one.")
        if options.context:
            raise InputError("--context does not work with --escalate-to.")
        return Cascade(options, store, job, scores)
    if options.escalate_share != Options.escalate_share:
        logger.warning("--escalate-share does nothing without --escalate-to.")
    labeler = _one_model(options, store, job, scores)
    if _calibrates(options):
        from manyshot.labelers.calibrated import Calibrated

        return Calibrated(labeler, options)
    return labeler


def examples_to_offer(task: Task, pool: Sequence[Example], options: Options) -> list[Example]:
    """`--shots` of each class, unless the labeler has a use for the rest and takes them itself."""
    chosen = take_shots(task, pool, options.shots, options.seed)
    return list(pool) if options.escalate_to or _calibrates(options) else chosen


def _calibrates(options: Options) -> bool:
    """The local labeler calibrates itself on its examples, asked or not."""
    return options.held_out is not None or (options.calibrate and not is_local(options.model))


def _one_model(options: Options, store: Store, job: str, scores: int) -> Labeler:
    if not is_local(options.model):
        from manyshot.labelers.prompted import PromptedLabeler, WithContext

        in_grids = options.collage or options.pack_examples
        if (options.gutter or options.cell_numbers) and not in_grids:
            logger.warning("--gutter and --cell-numbers do nothing without --collage.")
        labeler = PromptedLabeler(options, store, job)
        return WithContext(labeler) if options.context else labeler
    from manyshot.labelers.local import CollageReader, LocalLabeler

    defaults = Options()
    if unused := [n for n in PROMPTED_ONLY if getattr(options, n) != getattr(defaults, n)]:
        logger.warning(
            "The local labeler has no use for %s; choose a prompted one with --model.",
            ", ".join(map(flag, unused)),
        )
    if options.collage:
        return CollageReader(options, store, scores)
    return LocalLabeler(options.model, store, scores, options.ray)


def options_for_each(models: Sequence[str], options: Options) -> list[Options]:
    """`--base-url` goes to one provider only, so that no key reaches another's server."""
    models = list(dict.fromkeys(models))
    providers = {model.partition(":")[0] for model in models if not is_local(model)}
    if "compatible" in providers:
        providers = {"compatible"}
    if options.base_url and len(providers) > 1:
        raise InputError("--base-url fits one provider; give each its own in a --models file.")
    if options.price and sum(not is_local(model) for model in models) > 1:
        logger.warning("--price applies to every model; a --models file can give each its own.")
    return [
        replace(
            options,
            model=model,
            base_url=options.base_url if model.partition(":")[0] in providers else None,
        )
        for model in models
    ]
