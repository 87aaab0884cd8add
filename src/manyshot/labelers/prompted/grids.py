"""Several images in one picture: drawing a grid, asking about its cells, and packing examples."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import lru_cache
from typing import Any, Protocol
from weakref import WeakValueDictionary

from PIL import Image, ImageDraw, ImageFont

from manyshot.core.errors import InputError
from manyshot.core.items import Item, Question, fingerprint
from manyshot.core.progress import Progress
from manyshot.core.prompt import Part, Picture, Prompt
from manyshot.core.streams import chunks
from manyshot.core.task import Labels, Prediction, Task
from manyshot.images.pictures import encode
from manyshot.labelers.prompted.styles.matching import Vocabulary
from manyshot.labelers.prompted.styles.replies import ParsedAnswer, object_at, readings_of, unwrap
from manyshot.labelers.prompted.styles.style import Demonstration, Posed, Style, Subject
from manyshot.labelers.prompted.styles.template import TemplateStyle, agreed
from manyshot.providers.profile import Profile

_BLANK, _GUTTER = "gray", "white"
_LEAST_CELL = 8
_LEAST_NUMBER = 10

_VERSION = 1
_COLLAGE = re.compile(r'"(?:collage[ _-]?)?(\d{1,9})(?:\.\w+)?"\s*:\s*(?=\{)', re.IGNORECASE)
_CELL = re.compile(r"(?:cell[ _-]?)?(\d{1,9})", re.IGNORECASE)

Cells = list[tuple[int, Any]]

_GRIDS_TO_KEEP = 4096
_NOTE = (
    "Each example below is a grid of separate images, and its label holds for every one of them. "
    "Ignore blank cells.\n"
)
_MIXED_NOTE = (
    "Each example below is a grid of separate images, whose cells show their numbers. Its label "
    "lists the label of each numbered cell. Ignore blank cells.\n"
)

_USEFUL_CELL = 160
"""In pixels. At about this size a frontier model read photographs as well as it did singly."""


@dataclass(frozen=True)
class Grid:
    """A square of `side` by `side` cells, which draws images into one."""

    side: int
    size: int = 512
    """The longest that the whole grid's edge may be, in pixels."""
    gutter: int = 0
    numbered: bool = False

    def __post_init__(self) -> None:
        if self.largest_cell < _LEAST_CELL:
            raise InputError(
                f"A {self.name} grid of {self.size} pixels leaves no room for its images; "
                "raise --image-size or lower --gutter."
            )

    @property
    def name(self) -> str:
        return f"{self.side}x{self.side}"

    @property
    def cells(self) -> int:
        return self.side**2

    @property
    def largest_cell(self) -> int:
        return (self.size - self.gutter * (self.side - 1)) // self.side

    def draw(self, images: Sequence[Image.Image]) -> Image.Image:
        """Cells are no larger than the largest image. Those left over stay blank."""
        edge = min(self.largest_cell, max(max(image.size) for image in images))
        step = edge + self.gutter
        canvas = Image.new("RGB", (step * self.side - self.gutter,) * 2, _GUTTER)
        for cell in range(self.cells):
            tile = Image.new("RGB", (edge, edge), _BLANK)
            if cell < len(images):
                _centre(images[cell], tile)
                if self.numbered:
                    _number(tile, cell)
            canvas.paste(tile, (step * (cell % self.side), step * (cell // self.side)))
        return canvas

    def picture(self, pictures: Sequence[Picture]) -> Picture:
        return encode(self.draw([Image.open(io.BytesIO(picture.data)) for picture in pictures]))


class Arranger(Protocol):
    """Places images in collages by what they look like."""

    key: object
    """Changes whenever the same images would be placed differently."""

    def order(self, shuffled: Sequence[Item], progress: Progress) -> list[Item]:
        """The same items, cell by cell."""


@dataclass(frozen=True)
class Arrangement:
    """How items fill collages: in a seeded random order, unless there is an arranger."""

    side: int
    seed: int
    arranger: Arranger | None = None

    @property
    def key(self) -> object:
        return self.arranger.key if self.arranger else "random"

    def order(self, shuffled: Sequence[Item], progress: Progress) -> list[Item]:
        return self.arranger.order(shuffled, progress) if self.arranger else list(shuffled)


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


class PackedExamples:
    """A style that shows the examples in one-class grids.

    Wraps any style. The planner still counts single examples, and sizes what is drawn.
    """

    note = _NOTE

    def __init__(self, style: Style, grid: Grid) -> None:
        self._style = style
        self._grid = grid
        self._picture = _drawing.setdefault(grid, lru_cache(_GRIDS_TO_KEEP)(grid.picture))
        self.key = fingerprint("packed", self.note, astuple(grid), style.key)
        self.cells = style.cells
        self.read = style.read
        self.sample_answer = style.sample_answer

    def write(self, shown: Sequence[Demonstration], queries: Sequence[Subject]) -> Prompt:
        grids = [
            Demonstration(self._picture(tuple(only_pictures(members))), labels)
            for members, labels in self._fill(shown)
        ]
        prompt = self._style.write(grids, queries)
        return replace(prompt, prefix=(self.note, *prompt.prefix)) if grids else prompt

    def _fill(
        self, shown: Sequence[Demonstration]
    ) -> Iterator[tuple[list[Subject], Labels | None]]:
        piles: defaultdict[Labels | None, list[Subject]] = defaultdict(list)
        for one in shown:
            piles[one.labels].append(one.subject)
        cells = self._grid.cells
        for start in range(0, len(shown), cells):  # The classes take turns, as without grids.
            for labels, pile in piles.items():
                if members := pile[start : start + cells]:
                    yield members, labels


class MixedExamples(PackedExamples):
    """Numbered grids of any classes, for a server that takes fewer images than the classes."""

    note = _MIXED_NOTE

    def _fill(
        self, shown: Sequence[Demonstration]
    ) -> Iterator[tuple[list[Subject], Labels | None]]:
        for members in chunks(shown, self._grid.cells):
            names = (";".join(one.labels or ()) or "no class" for one in members)
            listed = " | ".join(f"cell {cell}: {name}" for cell, name in enumerate(names))
            yield [one.subject for one in members], (listed,)


def _centre(image: Image.Image, tile: Image.Image) -> None:
    scale = tile.width / max(image.size)
    width, height = (max(round(side * scale), 1) for side in image.size)
    fitted = image.resize((width, height), Image.Resampling.LANCZOS)
    tile.paste(fitted, ((tile.width - width) // 2, (tile.height - height) // 2))


def _number(tile: Image.Image, cell: int) -> None:
    pen, font = ImageDraw.Draw(tile), ImageFont.load_default(max(tile.width // 8, _LEAST_NUMBER))
    _, _, right, bottom = pen.textbbox((2, 0), str(cell), font)
    pen.rectangle((0, 0, right + 1, bottom + 2), "black")
    pen.text((2, 0), str(cell), "white", font)


def only_pictures(subjects: Sequence[Subject]) -> list[Picture]:
    if any(isinstance(subject, Posed) for subject in subjects):
        raise InputError("Questions cannot be put into grids.")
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


_drawing = WeakValueDictionary[Grid, Callable[[tuple[Picture, ...]], Picture]]()
"""Styles that are alive together share their grids, which are slow to draw."""


def rewarding_side(profile: Profile, edge: int, size: int) -> int | None:
    """Of a grid that suits images of that edge, where the model's billing rewards one."""
    size = min(size, profile.max_image_edge or size)
    # A tile is billed whole, however little of it an image fills.
    fills_a_tile = profile.image_rule == "tiles" and 2 * edge <= profile.image_unit
    return (
        fitting_side(edge, size)
        if edge and (profile.image_rule == "flat" or fills_a_tile)
        else None
    )


def fitting_side(edge: int, size: int) -> int:
    """Of the finest grid `size` pixels across whose cells keep images of that edge legible."""
    return max(2, min(size // min(edge, _USEFUL_CELL), 5))
