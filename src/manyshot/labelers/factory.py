"""From options to a labeler. This is the one place that makes them, and that reads `Options`."""

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from manyshot.core.declarations import names_in
from manyshot.core.errors import InputError
from manyshot.core.options import (
    ClassOptions,
    CollageOptions,
    CostOptions,
    ExampleOptions,
    Hardware,
    ModelOptions,
    Options,
    PromptOptions,
    ProviderOptions,
    SendOptions,
    TaskOptions,
    side_of,
)
from manyshot.core.task import Example, Task
from manyshot.encoders.presets import ModelCache, encoders_for, find_pinned
from manyshot.images.decoding import Decoder
from manyshot.inputs.sampling import take_shots
from manyshot.labelers.interface import Labeler
from manyshot.labelers.prompted.context import WithContext
from manyshot.labelers.prompted.grids import Arrangement, Arranger
from manyshot.labelers.prompted.planning.sizing import Context, Subjects
from manyshot.labelers.prompted.prompted_labeler import PromptedLabeler
from manyshot.labelers.prompted.second_look import SecondLook
from manyshot.labelers.prompted.sending.rate import TokenWindow
from manyshot.providers.choice import choose_model
from manyshot.providers.model import PROVIDERS
from manyshot.store import Store
from manyshot.store.earlier import mark_earlier_answers

if TYPE_CHECKING:
    from manyshot.labelers.local import LocalLabeler
    from manyshot.labelers.local.saved import LocalFit

logger = logging.getLogger(__name__)

ALL_SCORES = sys.maxsize
SCORES_TO_WEIGH = 100
"""The classes that a row keeps, to be weighed by the collection's mix."""
SAVED_SUFFIX = ".manyshot"
PROMPTED_ONLY = names_in(TaskOptions, ProviderOptions, PromptOptions, SendOptions) - names_in(
    ClassOptions, ModelOptions, ExampleOptions, CollageOptions, CostOptions
)

ArrangerMaker = Callable[[Options, Store], Arranger]
"""Makes what `--arrange` names. Arrangers belong to `papers`, so the top level hands this in."""


def is_local(model: str) -> bool:
    return model.partition(":")[0] == "local"


def is_saved(model: str) -> bool:
    names_a_model = model.partition(":")[0] in ("local", *PROVIDERS)
    return model.lower().endswith(SAVED_SUFFIX) and not names_a_model


def source_of(model: str) -> str:
    """What a model's rows name as their source. A path would tell of the user's folders."""
    return PurePath(model).name if is_saved(model) else model


def runs_here(model: str) -> bool:
    """Whether `LabelerFactory.local` makes it: a head on encoders, fitted or not."""
    return is_local(model) or is_saved(model)


@dataclass
class LabelerFactory:
    """Makes labelers.

    Its labelers share a store, a budget, loaded models and encoded examples.

    Each kind is imported when it is first made, since SciPy is slow to load.
    """

    store: Store
    job: str
    """What a budget is counted against."""
    models: ModelCache = field(default_factory=ModelCache)
    fit: "LocalFit | None" = None
    """The saved labeler that the options' model stands for."""
    make_arranger: ArrangerMaker | None = None
    _decoder: Decoder = field(default_factory=Decoder)
    _subjects: Subjects = field(default_factory=dict)
    _windows: dict[str, TokenWindow] = field(default_factory=dict)

    def build(
        self,
        options: Options,
    ) -> Labeler:
        """All that the options ask for: a model, and any calibration or second model."""
        scores = ALL_SCORES if options.scores else SCORES_TO_WEIGH
        is_free = runs_here(options.model)
        if options.ray and (not is_free or options.collage):
            raise InputError("--ray runs the local labeler, with no --collage.")
        if options.escalate_to:
            if not is_free or runs_here(options.escalate_to):
                raise InputError("--escalate-to goes from a local --model to a prompted one.")
            return self._cascade(options, scores)
        _warn_of_unused(options)
        labeler = self.one_model(options, scores)
        if _calibrates(options):
            from manyshot.labelers.calibrated import Calibrated

            return Calibrated(labeler, options, scores)
        return labeler

    def one_model(
        self,
        options: Options,
        scores: int = 0,
        *,
        context: Context = (),
        replicate: str | None = None,
        in_order: bool = False,
        quiet: bool = False,
        paper_collages: bool = False,
    ) -> Labeler:
        """The options' model alone and uncalibrated. `PromptedLabeler` explains the keywords."""
        if not runs_here(options.model):
            prompted = self._prompted(options)
            labeler = replace(
                prompted,
                prompt=replace(prompted.prompt, paper_collages=paper_collages),
                context=context,
                replicate=replicate,
                in_order=in_order,
                quiet=quiet,
            )
            if options.context:
                return WithContext(labeler, options.context_size, options.context != "unlabelled")
            is_rated = options.collage and not paper_collages
            return SecondLook(labeler, options.ask_again) if is_rated else labeler
        if is_local(options.model) and (arrangement := self._arrangement(options)):
            from manyshot.labelers.local import CollageReader

            hardware = options
            return CollageReader(
                options.model, self.store, self.models, hardware, arrangement, scores, in_order
            )
        return self.local(options, scores)

    def local(self, options: Options, scores: int = 0) -> "LocalLabeler":
        from manyshot.labelers.local import LocalLabeler

        if self.fit:
            return self._saved(self.fit, options, scores)
        if is_saved(options.model):
            raise InputError(
                f"{options.model} is fitted already, and cannot learn from other examples; choose "
                "the model local. A saved labeler can label, and be scored against a truth."
            )
        encoders = encoders_for(options.model, self.store, self.models, options)
        return LocalLabeler(options.model, encoders, scores, options, self._decoder)

    def _saved(self, fit: "LocalFit", options: Options, scores: int) -> "LocalLabeler":
        from manyshot.labelers.local.saved import SavedLabeler

        named = (
            Path(m.removeprefix("local:")).expanduser() for m in (options.encoder, options.model)
        )
        folders = [*named, Path(options.model).expanduser().parent, Path()]
        specs = [find_pinned(one, self.store, self.models, folders) for one in fit.encoders]
        encoders = [self.models.encoder(s, self.store, options) for s in specs]
        has_a_folder = any(one.is_folder for one in fit.encoders)
        if options.given("encoder") and not (has_a_folder or options.collage):
            logger.warning(
                "--encoder does nothing, as %s names its own by revision.", options.model
            )
        return SavedLabeler(
            source_of(options.model),
            fit,
            encoders,
            scores,
            options,
            self._decoder,
        )

    def _prompted(self, options: Options) -> PromptedLabeler:
        mark_earlier_answers(self.store)
        return PromptedLabeler(
            choose_model(options),
            options,
            options,
            self.store,
            self.job,
            self._arrangement(options),
            subjects=self._subjects,
            windows=self._windows,
            decoder=self._decoder,
        )

    def _cascade(self, options: Options, scores: int) -> Labeler:
        from manyshot.labelers.local import Version1Labeler
        from manyshot.labelers.team import SHORTLIST, ResumableCascade, Team

        if options.context:
            raise InputError("--context does not work with --escalate-to.")
        cascade = Team(
            first := self.local(options, scores := max(scores, SHORTLIST)),
            self._prompted(options.changed(model=options.escalate_to)),
            options.escalate_share,
            options,
            teaches=not self.fit,
        )
        if self.fit:
            return cascade
        settings = options
        return ResumableCascade(
            cascade, Version1Labeler(first.name, first.encoders, scores, settings)
        )

    def _arrangement(self, options: Options) -> Arrangement | None:
        if not options.collage:
            return None
        arranger = None
        if options.arrange != "random":
            if self.make_arranger is None:
                raise InputError("--arrange works with label, eval and collage build.")
            arranger = self.make_arranger(options, self.store)
        return Arrangement(side_of(options.collage), options.seed, arranger)


def examples_to_offer(task: Task, pool: Sequence[Example], options: Options) -> list[Example]:
    """`--shots` of each class, unless the labeler has a use for the rest and takes them itself."""
    chosen = take_shots(task, pool, options.shots, options.seed)
    return list(pool) if options.escalate_to or _calibrates(options) else chosen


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
        options.changed(
            model=model,
            base_url=options.base_url if model.partition(":")[0] in providers else None,
        )
        for model in models
    ]


def _calibrates(options: Options) -> bool:
    """The local labeler calibrates itself on its examples, asked or not."""
    return options.held_out is not None or (options.calibrate and not runs_here(options.model))


def _warn_of_unused(options: Options) -> None:
    if options.given("escalate_share"):
        logger.warning("--escalate-share does nothing without --escalate-to.")
    if not options.tune and (unused := options.given("margin", "target")):
        logger.warning("%s does nothing without --tune.", unused[0])
    encodes = runs_here(options.model) or options.arrange != "random"
    if not encodes and (unused := options.given(Hardware)):
        logger.warning("A prompted model has no use for %s.", ", ".join(unused))
    if runs_here(options.model) and (unused := options.given(*PROMPTED_ONLY)):
        logger.warning(
            "The local labeler has no use for %s; choose a prompted one with --model.",
            ", ".join(unused),
        )
    elif options.given("gutter", "cell_numbers") and not options.given("collage", "pack_examples"):
        logger.warning("--gutter and --cell-numbers do nothing without --collage.")
