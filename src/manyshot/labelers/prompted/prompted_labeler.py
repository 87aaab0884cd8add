"""The prompted labeler, and the recipe that its answers are stored under."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from manyshot.core.errors import InputError
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import PromptOptions, SendOptions
from manyshot.core.task import Example, Task
from manyshot.images.decoding import Decoder
from manyshot.images.pictures import ENCODING_VERSION
from manyshot.inputs.distinct import DistinctItems
from manyshot.labelers.interface import Labeler
from manyshot.labelers.prompted.grids import Arrangement
from manyshot.labelers.prompted.plan import PlanInputs, PromptedPlan, Series
from manyshot.labelers.prompted.planning.builder import PromptBuilder
from manyshot.labelers.prompted.planning.sizing import Context, Material, PromptSizer, Subjects
from manyshot.labelers.prompted.sending.rate import TokenWindow
from manyshot.labelers.prompted.styles.template import BUILT_IN
from manyshot.providers.model import WITH_A_BATCH_API, Model
from manyshot.store import Store
from manyshot.store.earlier import was_asked_earlier


@dataclass
class PromptedLabeler(Labeler):
    """Shows a vision-language model the examples, and asks it about the items in batches."""

    model: Model
    prompt: PromptOptions
    sending: SendOptions
    store: Store
    job: str
    """What the budget is counted against."""
    arrangement: Arrangement | None = None
    """For queries in collages."""
    context: Context = ()
    replicate: str | None = None
    """For measurements: answers are then reused only for the same batches in this replicate."""
    subjects: Subjects = field(default_factory=dict)
    """Shared between labelers, so that a study encodes each example once."""
    windows: dict[str, TokenWindow] = field(default_factory=dict)
    """By model, and shared too, since a rate limit holds across plans."""
    decoder: Decoder = field(default_factory=Decoder)
    in_order: bool = False
    """Ask about the items as they are listed, so that a budget reaches the first ones."""
    quiet: bool = False
    """For one of many plans, which would each say the same about the examples."""
    series: Series | None = None

    def __post_init__(self) -> None:
        if self.sending.budget is not None and self.model.price is None:
            raise InputError(
                f"--budget needs a price, and none is known for {self.name}; "
                "give one, as in --price in=2,out=10."
            )
        if self.sending.batch_api and not self.model.has_batch_api:
            providers = ", ".join(WITH_A_BATCH_API)
            raise InputError(f"--batch-api works only with these providers: {providers}.")

    @property
    def name(self) -> str:
        return self.model.name

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> PromptedPlan:
        queries = DistinctItems(items, None if self.in_order else self.prompt.seed)
        if self.prompt.collage and not self.prompt.paper_collages and was_asked_earlier(self.store):
            # Release 3e9d757 had only the paper's reply, and its jobs are finished with that.
            as_before = replace(self, prompt=replace(self.prompt, paper_collages=True), quiet=True)
            if (plan := as_before._plan(task, examples, queries)).was_asked_earlier():
                return plan
        return self._plan(task, examples, queries)

    def _plan(
        self, task: Task, examples: Sequence[Example], queries: DistinctItems
    ) -> PromptedPlan:
        settings, is_measurement = self.prompt, self.replicate is not None
        material = Material(
            task,
            examples,
            self.context,
            queries,
            settings,
            self.model.profile,
            self.subjects,
            self.decoder,
        )
        fitter = PromptSizer(material, self._prompt_key, self.store, not is_measurement)
        is_the_papers = settings.style in BUILT_IN and str(settings.style).startswith("paper")
        checks = self.sending.spot_checks and not (is_measurement or is_the_papers)
        inputs = PlanInputs(
            settings,
            replace(self.sending, spot_checks=checks),
            self.model,
            self.store,
            self.job,
            self.windows.setdefault(self.name, TokenWindow()),
            self.arrangement,
            is_measurement,
            self.quiet,
            self.series,
        )
        return PromptedPlan(inputs, fitter, queries, partial(self._recipe, queries))

    def _recipe(self, queries: DistinctItems, prompt_key: str, batch_size: int) -> str:
        recipe = prompt_key
        if self.arrangement:  # Or comparing two arrangers would only replay the first.
            recipe = fingerprint(recipe, self.arrangement.key)
        if self.replicate is not None:
            batches = (min(batch_size, len(queries)), list(queries.all_keys()))
            recipe = fingerprint(recipe, self.replicate, batches)
        return recipe

    def _prompt_key(self, builder: PromptBuilder) -> str:
        model, task = self.model, builder.task
        return fingerprint(
            (task.classes, dict(task.descriptions), task.instruction),
            (task.multi_label, task.allow_unknown),
            [(shown.key, shown.labels) for shown in builder.shown],
            (builder.style.key, builder.seed, builder.reshuffle),
            (model.provider, model.id, model.base_url),
            (model.profile.detail, model.profile.effort, model.profile.temperature),
            (builder.image_size, ENCODING_VERSION),
        )
