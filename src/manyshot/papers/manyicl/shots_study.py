"""How many examples are enough? ManyICL's Figures 2 and 6 and Table 2, and their answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Self

from manyshot.core.wording import counted, in_points, percent, whole
from manyshot.labelers.factory import is_local
from manyshot.papers.experiment import Findings, Study
from manyshot.papers.scored_settings import (
    BATCH,
    EXAMPLES,
    SHOTS,
    Setting,
    about_bands,
    curves,
    find,
    score_table,
    settings_of,
    split_by,
)
from manyshot.report.content import Column, ReportRow, ReportTable, Section
from manyshot.report.protocol import EFFICIENCY

_TITLE = "How many examples?"

_SMALL_GAIN = 0.02
"""Examples are enough if at least twice as many add no more than this."""
_MOST_HIDDEN_GAIN = 0.05
"""That is shown only if the noise cannot hide a gain of more than this."""

_COLUMNS = (
    Column("model", "Model"),
    Column("zero_shot", "Zero-shot", percent),
    Column("best", "Best", percent),
    Column("best_shots", "With shots", whole),
    Column("gain", "Gain", in_points),
    EFFICIENCY,
)
_MEANINGS = {
    "best": "Shots are the examples of each class. The best score is picked after seeing the test "
    "results, so it is a little too high.",
    "zero_shot": "Zero-shot is the score from the class names alone.",
    "gain": "Gain is how many percentage points the best score adds to it.",
    "efficiency": "Efficiency is the typical gain, in points, from ten times as many examples.",
}


def study_shots(study: Study, with_local: bool = True) -> Findings:
    models = study.models
    has_questions = bool(study.truth[0].item.question)
    if with_local and not has_questions and not any(is_local(model.model) for model in models):
        models.append(models[0].changed(model="local"))
    settings = settings_of(study.run([t for m in models for t in study.trials(m, study.ladder)]))
    if not settings:
        return Findings(_TITLE, "", [], limit=study.ladder_limit)
    by_model = split_by(settings, "model")
    rows = [_summary(curve) for curve in by_model.values()]
    best_first = sorted(by_model.values(), key=lambda curve: -max(s.score for s in curve))
    lead = [*map(_answer, best_first), f"This is on {counted(len(study.truth), 'test item')}."]
    if len(study.spec.seeds) == 1:
        lead.append("Other examples may do better or worse; --seeds 3 would allow for that.")
    shown = [text for key, text in _MEANINGS.items() if any(row[key] is not None for row in rows)]
    each = [setting.row() for setting in settings]
    sections = [
        Section(
            f"{settings[0].metric_name} against examples",
            " ".join(shown),
            [curves("shots", by_model, Column("shots", "Examples of each class"))],
            [ReportTable("summary", rows, _COLUMNS)],
        ),
        Section(
            "Each setting",
            f"Each larger set of examples includes the smaller ones. {about_bands(settings)}",
            tables=[score_table("curve", settings, each, SHOTS, EXAMPLES, BATCH)],
        ),
    ]
    return Findings(_TITLE, " ".join(lead), sections, limit=study.ladder_limit)


def data_efficiency(examples: Sequence[float], scores: Sequence[float], zero_shot: float) -> float:
    """The least-squares slope on log10(N + 1) of a line forced through the zero-shot score."""
    x = [math.log10(count + 1) for count in examples]
    return sum(a * (y - zero_shot) for a, y in zip(x, scores, strict=True)) / sum(a * a for a in x)


@dataclass(frozen=True)
class _Rise:
    """From one number of examples to the larger one that scored best, with a 95% interval."""

    start: Setting
    end: Setting
    low: float
    high: float

    @classmethod
    def deciding(cls, curve: Sequence[Setting]) -> Self | None:
        """The first that is small, or else the last. It starts at half the most shots, or fewer."""
        most, ends = max(setting["shots"] for setting in curve), None
        for start in sorted(curve, key=lambda setting: setting["shots"]):
            if 2 * start["shots"] > most or not most:
                break
            end = max((s for s in curve if s["shots"] > start["shots"]), key=lambda s: s.score)
            ends = start, end
            if _is_small(end.score - start.score):
                break
        return cls._between(*ends) if ends else None

    @classmethod
    def _between(cls, start: Setting, end: Setting) -> Self:
        """The noise is that of the test items, and of the examples that each seed drew."""
        pairs = [(a.outcomes, b.outcomes) for a, b in zip(end.results, start.results, strict=False)]
        gains = [more.value() - fewer.value() for more, fewer in pairs]
        lows, highs = zip(*(more.lead_over(fewer) for more, fewer in pairs), strict=True)
        of_seeds = 2 * stdev(gains) / math.sqrt(len(gains)) if len(gains) > 1 else 0
        below, above = (math.hypot(fmean(ends) - fmean(gains), of_seeds) for ends in (lows, highs))
        gain = end.score - start.score
        return cls(start, end, gain - below, gain + above)

    @property
    def gain(self) -> float:
        return self.end.score - self.start.score

    @property
    def is_enough(self) -> bool:
        return _is_small(self.gain)

    @property
    def is_shown(self) -> bool:
        return self.high <= _MOST_HIDDEN_GAIN if self.is_enough else self.low > 0


def _is_small(gain: float) -> bool:
    return round(gain, 9) <= _SMALL_GAIN


def _answer(curve: Sequence[Setting]) -> str:
    """The answer to the title for one model, and then the figures that it rests on."""
    model, rise = curve[0]["model"], _Rise.deciding(curve)
    if not rise:
        return (
            f"It is not known how many examples {model} needs: that takes the scores of two "
            "numbers of --shots, one at least twice the other."
        )
    fewer, more = rise.start["shots"], rise.end["shots"]
    if not rise.is_enough:
        most = counted(max(setting["shots"] for setting in curve), "example")
        verb = "is still rising" if rise.is_shown else "may still be rising"
        answer = f"The score of {model} {verb} at {most} of each class"
    elif fewer:
        verb = ("is" if fewer == 1 else "are") if rise.is_shown else "may be"
        answer = f"{counted(fewer, 'example')} of each class {verb} enough for {model}"
    else:
        answer = f"Examples {'do' if rise.is_shown else 'may'} not help {model}"
    doubt = "" if rise.is_shown else ", but the test is too small to be sure"
    return (
        f"{answer}{doubt}. It scored {percent(rise.start.score)} with {fewer or 'none'} and "
        f"{percent(rise.end.score)} with {more}, a change of {in_points(rise.gain)} points "
        f"(95% interval {in_points(rise.low)} to {in_points(rise.high)})."
    )


def _summary(curve: Sequence[Setting]) -> ReportRow:
    zero, best = find(curve, shots=0), max(curve, key=lambda setting: setting.score)
    rise = _Rise.deciding(curve)
    row = {
        "model": best["model"],
        "zero_shot": zero and zero.score,
        "best": best.score,
        "best_shots": best["shots"],
        "best_examples": best.examples,
        "gain": None,
        "efficiency": None,
        "enough_shots": rise.start["shots"] if rise and rise.is_enough else None,
        "is_shown": bool(rise and rise.is_shown),
    }
    if zero is None or not any(setting.examples for setting in curve):
        return row
    slope = data_efficiency([s.examples for s in curve], [s.score for s in curve], zero.score)
    return row | {"gain": best.score - zero.score, "efficiency": slope}
