"""From options to a labeler. This is the one place that makes them.

To add a labeler, write its `Labeler` and `Plan`, and give it a row in `LABELERS` below.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from manyshot.core.declarations import Part, names_in
from manyshot.core.errors import InputError
from manyshot.core.options import (
    ClassOptions,
    CollageOptions,
    CostOptions,
    ExampleOptions,
    Hardware,
    LocalOptions,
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
from manyshot.labelers.clips import ByFrames
from manyshot.labelers.interface import Labeler
from manyshot.labelers.prompted.context import WithContext
from manyshot.labelers.prompted.grids import Arrangement, Arranger
from manyshot.labelers.prompted.planning.sizing import Context, Subjects
from manyshot.labelers.prompted.prompted_labeler import PromptedLabeler
from manyshot.labelers.prompted.second_look import SecondLook
from manyshot.labelers.prompted.sending.rate import TokenWindow
from manyshot.providers.model import PROVIDERS
from manyshot.providers.model_choice import choose_model
from manyshot.store import Store

if TYPE_CHECKING:
    from manyshot.labelers.local import LocalLabeler
    from manyshot.labelers.local.saved import LocalFit

logger = logging.getLogger(__name__)

ALL_SCORES = sys.maxsize
SCORES_TO_WEIGH = 100
"""The classes that a row keeps, to be weighed by the collection's mix."""
SAVED_SUFFIX = ".manyshot"

ArrangerMaker = Callable[[Options, Store], Arranger]
"""Makes what `--arrange` names. Arrangers belong to `papers`, so the top level hands this in."""


@dataclass(frozen=True)
class Manner:
    """What a job wants of a labeler, beyond the options. `PromptedLabeler` explains the rest."""

    scores: int = 0
    """How many of the likeliest classes each prediction keeps."""
    context: Context = ()
    replicate: str | None = None
    in_order: bool = False
    quiet: bool = False
    paper_collages: bool = False


@dataclass(frozen=True)
class LabelerKind:
    """A row of `LABELERS`."""

    make: Callable[[LabelerFactory, Options, Manner], Labeler]
    uses: Sequence[Part] = ()
    """The groups of options that it reads. A run warns of those that only other kinds do."""


def _make_local(factory: LabelerFactory, options: Options, manner: Manner) -> Labeler:
    if not (is_local(options.model) and (arrangement := factory.arrangement(options))):
        return factory.local(options, manner.scores)
    from manyshot.labelers.local import CollageReader

    return CollageReader(
        options.model,
        factory.store,
        factory.models,
        options.only(Hardware),
        arrangement,
        manner.scores,
        manner.in_order,
    )


def _make_prompted(factory: LabelerFactory, options: Options, manner: Manner) -> Labeler:
    labeler = replace(
        factory.prompted(replace(options, paper_collages=manner.paper_collages)),
        context=manner.context,
        replicate=manner.replicate,
        in_order=manner.in_order,
        quiet=manner.quiet,
    )
    if options.context:
        return WithContext(labeler, options.context_size, options.context != "unlabelled")
    is_rated = options.collage and not manner.paper_collages
    return SecondLook(labeler, options.ask_again) if is_rated else labeler


_LOCAL = LabelerKind(_make_local, uses=[LocalOptions, CollageOptions])
_PROMPTED = LabelerKind(
    _make_prompted, uses=[TaskOptions, ProviderOptions, PromptOptions, SendOptions]
)
LABELERS = {"local": _LOCAL, **dict.fromkeys(PROVIDERS, _PROMPTED)}
"""By what `--model` has before any colon."""

_READ_BY_JOBS = (ClassOptions, ExampleOptions, ModelOptions, CostOptions)


def kind_of(model: str) -> LabelerKind:
    """A name with no known prefix is a saved labeler's file, or else is in a models file."""
    return LABELERS.get(_prefix(model), _LOCAL if is_saved(model) else _PROMPTED)


def unused_by(model: str) -> frozenset[str]:
    """The options that only other kinds of labeler read."""
    of_any = names_in(*(part for kind in LABELERS.values() for part in kind.uses))
    return of_any - names_in(*kind_of(model).uses, *_READ_BY_JOBS)


def is_local(model: str) -> bool:
    return _prefix(model) == "local"


def is_saved(model: str) -> bool:
    return model.lower().endswith(SAVED_SUFFIX) and _prefix(model) not in LABELERS


def runs_here(model: str) -> bool:
    """Whether `LabelerFactory.local` makes it: a head on encoders, fitted or not."""
    return kind_of(model) is _LOCAL


def is_prompted(model: str) -> bool:
    return kind_of(model) is _PROMPTED


def source_of(model: str) -> str:
    """What a model's rows name as their source. A path would tell of the user's folders."""
    return PurePath(model).name if is_saved(model) else model


def _prefix(model: str) -> str:
    return model.partition(":")[0]


@dataclass
class LabelerFactory:
    """Makes labelers, which share a store, a budget, loaded models and encoded examples.

    Each kind is imported when it is first made, since SciPy is slow to load.
    """

    store: Store
    job: str
    """What a budget is counted against."""
    models: ModelCache = field(default_factory=ModelCache)
    fit: LocalFit | None = None
    """The saved labeler that the options' model stands for."""
    make_arranger: ArrangerMaker | None = None
    _decoder: Decoder = field(default_factory=Decoder)
    _subjects: Subjects = field(default_factory=dict)
    _windows: dict[str, TokenWindow] = field(default_factory=dict)

    def build(self, options: Options) -> Labeler:
        """All that the options ask for: a model, and any calibration or second model."""
        return self.by_frames(self._of_stills(options), options)

    def by_frames(self, labeler: Labeler, options: Options) -> ByFrames:
        """A dry run encodes no frame, unless a prompt depends on which are chosen."""
        encodes = runs_here(options.model) and (options.escalate_to or not options.dry_run)
        local = partial(self.local, options) if encodes else None
        return ByFrames(labeler, self.store, options.background, local)

    def _of_stills(self, options: Options) -> Labeler:
        scores = ALL_SCORES if options.scores else SCORES_TO_WEIGH
        is_free = runs_here(options.model)
        if options.ray and (not is_free or options.collage):
            raise InputError("--ray runs the local labeler, with no --collage.")
        if options.escalate_to:
            if not is_free or not is_prompted(options.escalate_to):
                raise InputError("--escalate-to goes from a local --model to a prompted one.")
            return self._team(options, scores)
        _warn_of_unused(options)
        labeler = kind_of(options.model).make(self, options, Manner(scores))
        if _calibrates(options):
            from manyshot.labelers.calibrated import Calibrated

            return Calibrated(
                labeler, options, scores, None if runs_here(options.model) else self.store
            )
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
        """The options' model alone and uncalibrated. The keywords are those of `Manner`."""
        manner = Manner(scores, context, replicate, in_order, quiet, paper_collages)
        return self.by_frames(kind_of(options.model).make(self, options, manner), options)

    def local(self, options: Options, scores: int = 0) -> LocalLabeler:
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

    def prompted(self, options: Options) -> PromptedLabeler:
        return PromptedLabeler(
            choose_model(options),
            options,
            options,
            self.store,
            self.job,
            self.arrangement(options),
            subjects=self._subjects,
            windows=self._windows,
            decoder=self._decoder,
        )

    def arrangement(self, options: Options) -> Arrangement | None:
        if not options.collage:
            return None
        arranger = None
        if options.arrange != "random":
            if self.make_arranger is None:
                raise InputError("--arrange works with label, eval and collage build.")
            arranger = self.make_arranger(options, self.store)
        return Arrangement(side_of(options.collage), options.seed, arranger)

    def _saved(self, fit: LocalFit, options: Options, scores: int) -> LocalLabeler:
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
        return SavedLabeler(source_of(options.model), fit, encoders, scores, options, self._decoder)

    def _team(self, options: Options, scores: int) -> Labeler:
        from manyshot.labelers.team import SHORTLIST, Team

        if options.context:
            raise InputError("--context does not work with --escalate-to.")
        first = self.local(options, max(scores, SHORTLIST))
        second = self.prompted(options.changed(model=options.escalate_to))
        is_set = options.given("collage", "batch_size", "style", "batch_api", "tune")
        return Team(first, second, options.escalate_share, options, not self.fit, not is_set)


def examples_to_offer(task: Task, pool: Sequence[Example], options: Options) -> list[Example]:
    """`--shots` of each class, unless the labeler has a use for the rest and takes them itself."""
    chosen = take_shots(task, pool, options.shots, options.seed)
    return list(pool) if options.escalate_to or _calibrates(options) else chosen


def options_for_each(models: Sequence[str], options: Options) -> list[Options]:
    """`--base-url` goes to one provider only, so that no key reaches another's server."""
    models = list(dict.fromkeys(models))
    providers = {_prefix(model) for model in models if is_prompted(model)}
    if "compatible" in providers:
        providers = {"compatible"}
    if options.base_url and len(providers) > 1:
        raise InputError("--base-url fits one provider; give each its own in a --models file.")
    if options.price and sum(map(is_prompted, models)) > 1:
        logger.warning("--price applies to every model; a --models file can give each its own.")
    return [
        options.changed(
            model=model,
            base_url=options.base_url if _prefix(model) in providers else None,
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
    unused_here = unused_by(options.model)
    if is_prompted(options.model) and options.arrange == "random":
        unused_here |= names_in(Hardware)  # It encodes images only to arrange them.
    if unused := options.given(*unused_here):
        way_on = "; choose a prompted one with --model" if runs_here(options.model) else ""
        name = source_of(options.model)
        logger.warning("The model %s has no use for %s%s.", name, ", ".join(unused), way_on)
    elif options.given("gutter", "cell_numbers") and not options.given("collage", "pack_examples"):
        logger.warning("--gutter and --cell-numbers do nothing without --collage.")
