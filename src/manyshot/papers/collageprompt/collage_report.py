"""The report of `study collage`: accuracy and cost, sample collages, and what was left out."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from PIL import ImageDraw, ImageOps

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.task import Example
from manyshot.core.wording import counted, dollars, in_points, percent, seconds, whole
from manyshot.images.decoding import decode
from manyshot.images.pictures import encode
from manyshot.jobs.trial_runner import TrialResult
from manyshot.labelers.prompted.grids import Grid
from manyshot.papers.collageprompt.arms import (
    PLAIN,
    RANDOM,
    SINGLE,
    Arm,
    Reading,
    arms_of,
    first_readings,
)
from manyshot.papers.collageprompt.effects import effect_sections
from manyshot.papers.collageprompt.search_methods import GENERATIONS, Searches
from manyshot.papers.experiment import Findings
from manyshot.papers.scored_settings import PAIRED
from manyshot.report.content import Card, Column, ReportRow, ReportTable, Section
from manyshot.report.mistakes import item_names

TITLE = "Do collages pay, and does their arrangement matter?"

Arms = Mapping[tuple[str, str], Arm]
Costs = Mapping[tuple[str, str], float | None]

_NAMES = (Column("grid", "Grid"), Column("arm", "Arrangement"))
_ACCURACY = Column("accuracy", "Accuracy", percent)
_DEPARTURES = (
    "The test images are those given, which need not be the CollagePrompt paper's split.",
    "The paper's model, GPT-4V, is retired, and its prompts had no examples.",
    "A missing or off-list cell is asked again in another collage. Accuracy counts the final "
    "answers; the effects of layout count first replies only.",
    "The paper names neither its image encoder nor its rates of crossover and mutation.",
    "The similar arranger and the improved predictor are not from the paper.",
)

_EDGE = 360
_RIGHT, _WRONG = "#009E73", "#D55E00"
_KEY = "A right cell has a green frame, and a wrong one an orange frame with a slash."

_IMAGES_TO_LIST = 100


def findings(
    done: Sequence[TrialResult], searches: Searches, training: Costs, shuffles: int
) -> Findings:
    arms = arms_of(done)
    rows = [_row(arm, arms) for arm in arms.values()]
    shuffled = {grid: arm.shuffles() for (grid, name), arm in arms.items() if name == RANDOM}
    sections = [
        _headline(rows),
        *effect_sections({grid: read for grid, read in shuffled.items() if read}, shuffles),
        *_searches(done, searches),
        *_total_cost(arms, training),
        *sample_sections(arms.values(), done),
    ]
    settings = {"collage": sorted(shuffled), "shuffles": shuffles, "arrange": None}
    return Findings(TITLE, _lead(rows), sections, _DEPARTURES, settings=settings, of_manyicl=False)


def cer(accuracy: float, usd_per_1000: float | None) -> float | None:
    """The cost-effective ratio, Equation 2, with gamma 2 and the accuracy in percent."""
    if not usd_per_1000:
        return None
    return math.log(100 * accuracy + 1) ** 2 / math.log(usd_per_1000 + math.e)


def pce(
    accuracy: float, usd_per_1000: float | None, single: float, single_usd: float | None
) -> float | None:
    """Precision-cost efficiency, Equation 3, against single images. None where it is infinite."""
    if not usd_per_1000 or not single_usd:
        return None
    try:
        return math.exp(abs(usd_per_1000 - single_usd) / (100 * abs(accuracy - single)))
    except (ZeroDivisionError, OverflowError):
        return None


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


def left_out_sections(
    truth: Sequence[Example], placed: Sequence[Example], folder: Path
) -> list[Section]:
    kept, name_of = {test.item for test in placed}, item_names(folder)
    rows = [{"item": name_of(t.item), "reason": _why(t.item)} for t in truth if t.item not in kept]
    columns = [Column("item", "Item"), Column("reason", "Why")]
    table = ReportTable("left_out", rows, columns, _IMAGES_TO_LIST)
    text = f"The scores leave out {counted(len(rows), 'test image')}."
    return [Section("Left out", text, tables=[table])] if rows else []


def _row(arm: Arm, arms: Arms) -> ReportRow:
    row = arm.row | arm.against(arms.get((arm.grid, RANDOM)))
    row["cer"], row["pce"] = cer(row["accuracy"], row["usd_per_1000"]), None
    if (single := arms.get(("1x1", SINGLE))) and single is not arm:
        reference = single.row["accuracy"], single.row["usd_per_1000"]
        row["pce"] = pce(row["accuracy"], row["usd_per_1000"], *reference)
    return row


def _lead(rows: Sequence[ReportRow]) -> str:
    sentences = [f"Without collages: {percent(r['accuracy'])}." for r in rows if r["arm"] == PLAIN]
    for random in (row for row in rows if row["arm"] == RANDOM):
        sentences.append(f"In random {random['grid']} collages: {percent(random['accuracy'])}.")
        if rivals := [row for row in rows if row["grid"] == random["grid"] and "low" in row]:
            best = max(rivals, key=lambda row: row["difference"])
            sentences.append(
                f"The best of {len(rivals)} other arrangements ({best['arm']}) differs by "
                f"{in_points(best['difference'])} points, from {in_points(best['low'])} to "
                f"{in_points(best['high'])}."
            )
    return " ".join(sentences)


def _headline(rows: Sequence[ReportRow]) -> Section:
    columns = [
        *_NAMES,
        _ACCURACY,
        *PAIRED,
        Column("seconds_per_item", "Time an image", seconds),
        Column("usd_per_1000", "Cost of 1,000", dollars),
        Column("cer", "CER", "{:.2f}".format),
        Column("pce", "PCE", "{:.3g}".format),
        Column("unusable_replies", "Unusable replies", percent),
    ]
    text = (
        "Differences are in points, from random collages of the same grid, with paired intervals "
        "that allow for images sharing a collage. 'Groups only' changes who shares a collage, and "
        "'cells only' who gets which cell. "
    ) + (
        "CER and PCE are the paper's measures of value for money, and higher is better. PCE is "
        "against one image a request, and n/a where the accuracy is the same. A reply is unusable "
        "if it left any image without a class."
        if any(row["cer"] for row in rows)
        else "CER and PCE are n/a, as this model is free or has no price."
    )
    return Section("By grid and arrangement", text, tables=[ReportTable("summary", rows, columns)])


def _searches(done: Sequence[TrialResult], searches: Searches) -> Iterator[Section]:
    rows = [
        result.trial.tags | found | {"accuracy": float(result.outcomes.right.mean())}
        for result in done
        if (found := searches.rows.get(result.trial.name))
    ]
    columns = [
        *_NAMES,
        Column("search", "Search"),
        Column("scored", "Steps", whole),
        Column("seconds", "Time a collage", seconds),
        Column("fitness", "Fitness", "{:.2%}".format),
        _ACCURACY,
    ]
    if rows:
        text = (
            "All on the same few groups, so accuracies here are rough. A step "
            "scores one order, and fitness is the accuracy that the predictor expects. Exhaustive "
            "search takes the orders in turn, and stops when its steps run out."
        )
        yield Section("Search methods", text, tables=[ReportTable("searches", rows, columns)])


def _total_cost(arms: Arms, training: Costs) -> Iterator[Section]:
    rows = []
    for key, arm in arms.items():
        price, trained = arm.row["usd_per_1000"], training.get(key, 0)
        if price and not arm.name.endswith(" only"):
            test = price * len(arm.right) / 1000
            total = None if trained is None else trained + test
            ratio = total and 100 * arm.row["accuracy"] / total
            costs = {"training": trained, "test": test, "total": total, "points_per_usd": ratio}
            rows.append(
                {"grid": arm.grid, "arm": arm.name, "accuracy": arm.row["accuracy"]} | costs
            )
    columns = [
        *_NAMES,
        _ACCURACY,
        *(Column(key, key.capitalize(), dollars) for key in ("training", "test", "total")),
        Column("points_per_usd", "Points a dollar", "{:,.3f}".format),
    ]
    if rows:
        text = (
            "Training is what the predictor's records cost, and test is one pass over the test "
            "images. Points a dollar is what the paper's Table 3 calls CER."
        )
        yield Section("Total cost", text, tables=[ReportTable("total_cost", rows, columns)])


def _card(reading: Reading, title: str) -> Card:
    side = math.isqrt(len(reading.tests))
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


def _why(item: Item) -> str:
    try:
        decode(item)
    except UnreadableImage as error:
        return f"unreadable: {error}"
    return "a copy of another test image"
