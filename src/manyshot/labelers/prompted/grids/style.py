"""Queries in grids, with a reply in JSON that is keyed by collage, and then by cell."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.items import Question, fingerprint
from manyshot.core.prompt import Part, Picture, Prompt
from manyshot.core.streams import chunks
from manyshot.core.task import Labels, Prediction, Task
from manyshot.labelers.prompted.grids.grid import Grid
from manyshot.labelers.prompted.styles.base import Demonstration, Subject
from manyshot.labelers.prompted.styles.matching import Vocabulary
from manyshot.labelers.prompted.styles.replies import ParsedAnswer, object_at, readings_of, unwrap
from manyshot.labelers.prompted.styles.template import TemplateStyle, agreed

_VERSION = 1
_COLLAGE = re.compile(r'"(?:collage[ _-]?)?(\d{1,9})(?:\.\w+)?"\s*:\s*(?=\{)', re.IGNORECASE)
_CELL = re.compile(r"(?:cell[ _-]?)?(\d{1,9})", re.IGNORECASE)

Cells = list[tuple[int, Any]]


class CollageStyle:
    """A style that asks about the queries in grids.

    The task and examples are worded as in `compact`. Each query is one cell. The CollagePrompt
    paper's reply has no confidences.
    """

    def __init__(self, grid: Grid, task: Task, as_in_the_paper: bool = False) -> None:
        self._rating = "" if as_in_the_paper else "|<confidence 0-100>"
        self._grid = grid
        self._task = task
        self._compact = TemplateStyle("compact", task)
        self._vocabulary = Vocabulary(task)
        self.cells = grid.cells
        self.key = fingerprint("collage", _VERSION, astuple(grid), self._compact.key)
        if self._rating:
            self.key = fingerprint(self.key, self._rating)

    def write(self, shown: Sequence[Demonstration], queries: Sequence[Subject]) -> Prompt:
        grid, pictures = self._grid, only_pictures(queries)
        suffix: list[Part] = [
            f"Now label every image in the collages below. Each collage is a {grid.name} grid of "
            "separate images. Its cells count from 0 at the top left, along each row and then down"
            + (", and show their numbers.\n" if grid.numbered else ".\n")
        ]
        for number, members in enumerate(chunks(pictures, grid.cells), 1):
            blank = "" if len(members) == grid.cells else "; the others are blank"
            suffix += [
                f"collage_{number} (cells 0 to {len(members) - 1}{blank}):",
                grid.picture(members),
            ]
        answer = f'"<label>{self._rating}"'
        suffix.append(
            "Reply with nothing but one JSON object, keyed by collage and then by cell: "
            f'{{"collage_1": {{"0": {answer}, "1": {answer}, ...}}, ...}}'
        )
        if self._task.multi_label:
            none = self._vocabulary.none
            suffix.append(f'\nJoin several labels with ";". Where no class applies: {none}')
        return Prompt(self._compact.write(shown, ()).prefix, tuple(suffix))

    def read(
        self, text: str, questions: Sequence[Question | None], cut_off: bool
    ) -> dict[int, Prediction]:
        text = unwrap(text, self._task.classes)
        collages = list(_collages_in(text))
        if not collages and len(questions) <= self.cells:  # One collage may go without its name.
            collages = [(1, _cells_at(text, max(text.find("{"), 0)))]
        if any(number == 0 for number, _ in collages):
            return {}  # Counted from 0: every answer would land in the wrong collage.
        by_position = defaultdict(list)
        for number, cells in collages:
            start = (number - 1) * self.cells
            filled = min(self.cells, len(questions) - start)
            for cell, label in _from_zero(cells, filled):
                if cell < filled and label is not None:
                    by_position[start + cell].append(self._compact.judge(_readings(label), None))
        answers = {position: agreed(parsed) for position, parsed in by_position.items()}
        return {position: answer for position, answer in answers.items() if answer is not None}

    def sample_answer(self, labels: Labels) -> str:
        share_of_the_frame = " " * (len('"collage_1": {}, ') // self.cells)
        answer = self._vocabulary.spell(labels) + ("|90" if self._rating else "")
        return f'"8": {json.dumps(answer)}, {share_of_the_frame}'


def only_pictures(subjects: Sequence[Subject]) -> list[Picture]:
    if any(isinstance(subject, Question) for subject in subjects):
        raise InputError("Text questions cannot be put into grids.")
    return [subject for subject in subjects if isinstance(subject, Picture)]


def _readings(said: Any) -> list[ParsedAnswer]:
    """A list holds several labels, of which the last may be a confidence, or carry one."""
    if not isinstance(said, list):
        return readings_of(0, str(said))
    *names, last = list(map(str, said)) or [""]
    rated, *others = readings_of(0, f"|{last}" if names and last.isdecimal() else last)
    whole = ParsedAnswer(0, list(map(str, said)))
    parted = ParsedAnswer(0, [*names, *filter(None, [str(rated.label)])], rated.confidence)
    return [whole, parted] if others else [whole]


def _from_zero(cells: Cells, filled: int) -> Cells:
    """Without a cell 0, only a whole count from 1 says which cell an answer is for."""
    numbers = {cell for cell, _ in cells}
    if 0 in numbers:
        return cells
    is_whole = numbers == set(range(1, filled + 1))
    return [(cell - 1, label) for cell, label in cells] if is_whole else []


def _collages_in(text: str) -> Iterator[tuple[int, Cells]]:
    return ((int(match[1]), _cells_at(text, match.end())) for match in _COLLAGE.finditer(text))


def _cells_at(text: str, start: int) -> Cells:
    found = ((_CELL.fullmatch(key), label) for key, label in object_at(text, start))
    return [(int(match[1]), label) for match, label in found if match]
