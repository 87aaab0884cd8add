"""What every request of a run has in common, and how queries are put into one."""

import math
import os
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import PromptOptions, side_of
from manyshot.core.prompt import Picture, Prompt
from manyshot.core.streams import map_ahead
from manyshot.core.task import Task
from manyshot.images.decoding import Decoder
from manyshot.images.pictures import to_picture
from manyshot.labelers.prompted.grids import CollageStyle, Grid, MixedExamples, PackedExamples
from manyshot.labelers.prompted.styles.brief import BriefStyle
from manyshot.labelers.prompted.styles.joint import JointStyle, JointTask, as_checked
from manyshot.labelers.prompted.styles.style import Demonstration, Posed, Style, Subject
from manyshot.labelers.prompted.styles.template import TemplateStyle
from manyshot.providers.profile import Profile

# Generous, since digits and bars are a token each, and constrained JSON comes padded.
_BYTES_PER_OUTPUT_TOKEN = 2
_SPARE_TOKENS_PER_ANSWER = 8
_SPARE_TOKENS = 48
_LABELS_TO_MAKE_ROOM_FOR = 12
_DECODING_THREADS = 4


@dataclass(frozen=True)
class PromptBuilder:
    """Puts queries into a prompt, after the task and examples that all requests share."""

    task: Task
    style: Style
    profile: Profile
    image_size: int
    seed: int = 0
    reshuffle: bool = False
    shown: tuple[Demonstration, ...] = ()
    decoder: Decoder | None = None

    @cached_property
    def known(self) -> list[Demonstration]:
        """What is shown, with the labels that a spot check compares."""
        return [replace(one, labels=as_checked(self.task, one.labels)) for one in self.shown]

    def prompt(self, queries: Sequence[Subject]) -> Prompt:
        shown = list(self.shown)
        if self.reshuffle:
            salt = [query.key for query in queries]
            random.Random(fingerprint(self.seed, salt)).shuffle(shown)
        return self.style.write(shown, queries)

    def pictures(self, query: Subject) -> list[Picture]:
        """Those that every request shows, as the style draws them. Any query will do."""
        own = set(self.style.write((), [query]).parts)
        return [p for p in self.prompt([query]).parts if isinstance(p, Picture) and p not in own]

    def to_subjects(self, items: Sequence[Item]) -> list[Subject | UnreadableImage]:
        return list(map_ahead(self._to_subject, items, _DECODING_THREADS))

    def output_room(self, queries: int) -> int:
        """The tokens that a full reply could need."""
        return queries * self._longest_answer + _SPARE_TOKENS + self.profile.reasoning_tokens

    def output_cap(self, queries: int, cut_offs: int = 0) -> int:
        """Each earlier cut-off doubles the room, as reasoning may have used it up."""
        room = self.output_room(queries) << min(cut_offs, 3)
        return min(room, self.profile.max_output_tokens or room)

    def _to_subject(self, item: Item) -> Subject | UnreadableImage:
        most_bytes = self.profile.max_image_bytes
        try:
            if not item.question:
                return to_picture(item, self.image_size, most_bytes, self.decoder)
            picture = (
                to_picture(item, self.image_size, most_bytes, self.decoder) if item.image else None
            )
            return Posed(item.question, picture)
        except UnreadableImage as error:
            return error.detached()

    @cached_property
    def _longest_answer(self) -> int:
        count = _LABELS_TO_MAKE_ROOM_FOR if self.task.multi_label else 1
        longest = sorted(self.task.classes, key=lambda name: len(name.encode()))[-count:]
        answers = self.style.sample_answer(tuple(longest)), *longest  # It may spell one out.
        size = max(len(answer.encode()) for answer in answers)
        return math.ceil(size / _BYTES_PER_OUTPUT_TOKEN) + _SPARE_TOKENS_PER_ANSWER


def choose_style(
    settings: PromptOptions, task: Task, image_size: int, mixed: bool = False
) -> Style:
    style: Style
    if settings.collage:
        grid = Grid(side_of(settings.collage), image_size, settings.gutter, settings.cell_numbers)
        style = CollageStyle(grid, task, settings.paper_collages)
    elif isinstance(task, JointTask):
        style = JointStyle(os.fspath(settings.style), task)
    elif settings.style == "compact" and BriefStyle.suits(task):
        style = BriefStyle(task)
    else:
        style = TemplateStyle(os.fspath(settings.style), task)
    if settings.pack_examples and mixed:
        side = side_of(settings.pack_examples)
        return MixedExamples(style, Grid(side, image_size, settings.gutter, numbered=True))
    if settings.pack_examples:
        return PackedExamples(
            style, Grid(side_of(settings.pack_examples), image_size, settings.gutter)
        )
    return style
