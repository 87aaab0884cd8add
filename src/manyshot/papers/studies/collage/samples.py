"""Collages to look at, with right and wrong cells marked."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from math import isqrt

from PIL import ImageDraw, ImageOps

from manyshot.images.decoding import decode
from manyshot.images.pictures import encode
from manyshot.labelers.prompted.grids.grid import Grid
from manyshot.papers.studies.collage.arms import Arm
from manyshot.papers.studies.collage.readings import Reading, first_readings
from manyshot.papers.studies.collage.searches import GENERATIONS
from manyshot.papers.studies.trials import TrialResult
from manyshot.report.content import Card, Section

_EDGE = 360
_RIGHT, _WRONG = "#009E73", "#D55E00"
_KEY = "A right cell has a green frame, and a wrong one an orange frame with a slash."


def sample_sections(arms: Iterable[Arm], results: Sequence[TrialResult]) -> Iterator[Section]:
    cards = [
        _card(reading, f"{arm.grid}, {arm.name}")
        for arm in arms
        if arm.grid != "1x1"
        for reading in islice(first_readings(arm.results[0]), 1)
    ]
    if cards:
        yield Section(
            "Sample collages",
            f"The first of each arrangement. {_KEY}",
            cards=cards,
            large_cards=True,
        )
    steps = [
        (tags["grid"], tags["arm"], number, tags["generation"], reading)
        for result in results
        if (tags := result.trial.tags).get("search") == GENERATIONS
        for number, reading in enumerate(first_readings(result), 1)
    ]
    if cards := [
        _card(reading, f"{grid}, {arm}, group {number}, generation {generation}")
        for grid, arm, number, generation, reading in sorted(steps, key=lambda step: step[:4])
    ]:
        text = f"The fittest order of the first, middle and last generation. {_KEY}"
        yield Section("The genetic search by generation", text, cards=cards, large_cards=True)


def _card(reading: Reading, title: str) -> Card:
    side = isqrt(len(reading.tests))
    grid = Grid(side, _EDGE, numbered=True)
    cell_size = (grid.largest_cell,) * 2  # Small images are enlarged, so that the marks stay thin.
    drawn = grid.draw([ImageOps.contain(decode(test.item), cell_size) for test in reading.tests])
    pen, edge, mistakes = ImageDraw.Draw(drawn), grid.largest_cell, []
    for cell, (test, prediction) in enumerate(zip(reading.tests, reading.predictions, strict=True)):
        left, top = edge * (cell % side), edge * (cell // side)
        box = (left, top, left + edge - 1, top + edge - 1)
        pen.rectangle(box, outline=_RIGHT if reading.right[cell] else _WRONG, width=4)
        if not reading.right[cell]:
            pen.line((left, box[3], box[2], top), _WRONG, width=4)
            answer = ", ".join(prediction.labels) or "nothing"
            mistakes.append(f"{cell}: said {answer}, not {', '.join(test.labels) or 'none'}")
    score = f"{sum(reading.right)} of {len(reading.right)} right"
    return Card(encode(drawn), [title, *mistakes, score])
