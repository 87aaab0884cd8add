"""The report of `study collage`."""

from collections.abc import Iterator, Mapping, Sequence

from manyshot.core.wording import dollars, in_points, percent, seconds, whole
from manyshot.labelers.prompted.grids.statistics import cer, pce
from manyshot.papers.studies.collage.arms import PLAIN, RANDOM, SINGLE, Arm, arms_of
from manyshot.papers.studies.collage.effects import effect_sections
from manyshot.papers.studies.collage.samples import sample_sections
from manyshot.papers.studies.collage.searches import Searches
from manyshot.papers.studies.study import Findings
from manyshot.papers.studies.tables import PAIRED
from manyshot.papers.studies.trials import TrialResult
from manyshot.report.content import Column, ReportRow, ReportTable, Section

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
