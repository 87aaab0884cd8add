"""The prompted labeler, and the keys that its job and its answers are stored under."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from manyshot.core.errors import InputError
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import PromptOptions, SendOptions
from manyshot.core.task import HUMAN, Example, Task
from manyshot.images.decoding import Decoder
from manyshot.images.pictures import ENCODING_VERSION
from manyshot.inputs.distinct import DistinctItems
from manyshot.labelers.interface import Labeler, Plan
from manyshot.labelers.prompted.grids import Arrangement
from manyshot.labelers.prompted.plan import PlanInputs, PromptedPlan, Series
from manyshot.labelers.prompted.planning.builder import PromptBuilder
from manyshot.labelers.prompted.planning.sizing import Context, Material, PromptSizer, Subjects
from manyshot.labelers.prompted.sending.rate import TokenWindow
from manyshot.labelers.prompted.styles.template import BUILT_IN, TemplateStyle
from manyshot.labelers.prompted.together import plan_jointly
from manyshot.providers.model import WITH_A_BATCH_API, Model
from manyshot.store import Store
from manyshot.store.job_records import Job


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
        job = Job(self.store, self._job_key(task, examples, queries))
        sizer = PromptSizer(material, self._prompt_key, job, not is_measurement)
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
        return PromptedPlan(inputs, sizer, queries, partial(self._recipe, queries))

    def plan_together(
        self, asked: Mapping[str, tuple[Task, Sequence[Example]]], items: Sequence[Item]
    ) -> dict[str, Plan]:
        has_a_wording = self.prompt.style in ("compact", "json") and not self.prompt.collage
        if len(asked) > 1 and has_a_wording and not any(item.question for item in items[:1]):
            return plan_jointly(self, asked, items)
        return super().plan_together(asked, items)

    def _job_key(self, task: Task, examples: Sequence[Example], queries: DistinctItems) -> str:
        """What the user asked for, whatever prompt a method or a profile's limits make of it."""
        model, asked = self.model, self.prompt
        is_built_in = asked.style in BUILT_IN or asked.collage
        return fingerprint(
            (task.classes, dict(task.descriptions), task.instruction),
            (task.multi_label, task.allow_unknown),
            sorted((one.item.key, one.labels, one.source == HUMAN) for one in examples),
            [(item.key, labels) for item, labels in self.context],
            str(asked.style) if is_built_in else TemplateStyle(str(asked.style), task).key,
            (asked.shots, asked.batch_size, asked.seed, asked.reshuffle),
            (asked.collage, asked.paper_collages, asked.cell_numbers, asked.gutter),
            (asked.pack_examples, self.arrangement and self.arrangement.key),
            (model.provider, model.id, model.base_url),
            (model.profile.detail, model.profile.effort, model.profile.temperature),
            (asked.image_size, ENCODING_VERSION),
            self.replicate is not None and (self.replicate, list(queries.all_keys())),
        )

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
