"""Telling a fault from a weak model, with trial requests that hold only known images.

However often a sound model is wrong, its answer depends on the image and not on the image's place.
So a fault is blamed only if some places do significantly worse than others: one part of a request,
one request, or a full request against single images.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from manyshot.core.task import Labels
from manyshot.labelers.prompted.spot_checks.known import (
    PARTS,
    SMALLEST_JOB,
    KnownImages,
    SpotCheck,
    deal,
    differ,
    sample,
)
from manyshot.labelers.prompted.styles.style import Demonstration

Ask = Callable[[Sequence[Demonstration]], Sequence[Labels | None]]
"""Sends one request about these images, and gives each one's labels."""

USUAL_HIT_RATE = 0.97
"""How often a sound model gets a known image right, until a trial has measured it."""
WEAK = 0.8
_WEAKEST, _STEADY = 0.6, 0.95

# A p-value between these two calls for more answers.
_PROVEN, _UNREMARKABLE = 3e-4, 0.05
_IMAGES = 16
_ANSWERS, _ANSWERS_SINGLY = (100, 200, 400), (16, 32, 64)
_FEWEST_REQUESTS, _SMALLEST_BATCH, _SMALLEST_TO_COMPARE = 3, 5, 10
_MOST_TO_LEARN, _RARE_ANSWERS_TO_LEARN = 32, 4


@dataclass(frozen=True)
class Diagnosis:
    """How to go on: in requests of `size` images or, with no size, not at all."""

    size: int | None
    checks: Sequence[SpotCheck] = ()
    """The trial's answers at that size."""
    symptom: str = ""
    """What was wrong with the run's replies. Blank if nothing but the model's weakness was."""
    remedy: str = ""
    images: Sequence[Demonstration] = ()
    """The known images that the verdict rests on."""


@dataclass
class _Trial:
    """Known images, asked about again and again in requests of one size."""

    ask: Ask
    images: Sequence[Demonstration]
    size: int
    chance: random.Random
    replies: list[dict[int, SpotCheck]] = field(default_factory=list)
    """Each one's answers, by their places."""

    def extend(self, answers: int) -> None:
        """Ask until so many have been asked for in all."""
        requests = -(-answers // self.size) - len(self.replies)
        dealt = deal(self.images, max(requests, 0) * self.size, self.chance)
        for start in range(0, len(dealt), self.size):
            batch = dealt[start : start + self.size]
            given = enumerate(zip(batch, self.ask(batch), strict=True))
            self.replies.append(
                {
                    place: SpotCheck(image.key, image.labels, labels)
                    for place, (image, labels) in given
                    if image.labels is not None and labels is not None
                }
            )

    @property
    def checks(self) -> list[SpotCheck]:
        return [check for reply in self.replies for check in reply.values()]

    @property
    def p_places_are_alike(self) -> float:
        """Whether the parts, and the requests, give images their usual answers equally often."""
        usual = usual_answers(self.checks)
        answers = [
            (place * PARTS // self.size, number, check.given == usual[check.key])
            for number, reply in enumerate(self.replies)
            for place, check in reply.items()
        ]
        by_part = _p_independent((part, is_usual) for part, _, is_usual in answers)
        if self.size < _SMALLEST_TO_COMPARE:
            return by_part
        return min(by_part, _p_independent((number, is_usual) for _, number, is_usual in answers))

    @property
    def with_neighbours(self) -> list[list[SpotCheck]]:
        """Its answers, set against the labels of the images before theirs, and of those after."""
        return [
            [
                check._replace(expected=reply[place + step].expected)
                for reply in self.replies
                for place, check in reply.items()
                if place + step in reply
            ]
            for step in (-1, 1)
        ]

    @property
    def depends_on_place(self) -> bool:
        return min(self.p_places_are_alike, *map(_p_unrelated, self.with_neighbours)) < _PROVEN

    @property
    def has_one_reply(self) -> bool:
        """Whether requests about different images all got the same reply."""
        replies = {tuple(check.given for check in reply.values()) for reply in self.replies}
        return len(self.replies) >= _FEWEST_REQUESTS and len(replies) == 1 and any(replies)


def diagnose(
    ask: Ask,
    known: KnownImages,
    size: int,
    earlier: Collection[SpotCheck],
    answers: Collection[Labels],
) -> Diagnosis:
    """Try the model in requests of `size`, and if it has a fault there, in smaller ones.

    `earlier` are the run's latest checks, and `answers` those that it gave beside them.
    """
    return _Hearing(ask, known, size, earlier, answers).verdict()


class _Hearing:
    """The trials that follow one alarm."""

    def __init__(
        self,
        ask: Ask,
        known: KnownImages,
        size: int,
        earlier: Collection[SpotCheck],
        answers: Collection[Labels],
    ) -> None:
        self._ask, self._known, self._size = ask, known, size
        self._earlier, self._answers = earlier, answers
        self._chance = random.Random(repr(earlier))
        self._images = sample(known.images, _IMAGES, self._chance)

    def verdict(self) -> Diagnosis:
        first, passes = self._try(self._size)
        if passes:
            return self._acquit(first)
        if first.has_one_reply and (found := self._explain_one_reply(first)):
            return found
        full, rare = first, 0
        # The expected answers may be hard for this model, or be the fault's own work.
        if self._size > 1 and _p_unrelated(first.checks) >= _PROVEN:
            rare = self._learn_singly()
        if rare:
            full, passes = self._try(self._size)
        if 0 < rare < _RARE_ANSWERS_TO_LEARN and not uncommon(c.given for c in full.checks):
            # A borderline image or two may fairly get another answer alone than in company.
            full.extend(2 * len(full.checks))
            if not uncommon(check.given for check in full.checks):
                return self._acquit(first)
        if passes and not self._known.are_examples:
            symptom = "its first answers did not hold when it was asked again"
            return Diagnosis(self._size, full.checks, symptom, images=self._images)
        if passes or not differ(self._images):
            return self._acquit(first)
        singly = self._try_singly(full)
        is_worse = _p_no_better(singly.checks, full.checks) < _PROVEN
        if is_worse or first.depends_on_place or full.depends_on_place:
            return self._find_a_size(full, singly)
        return self._acquit(first)

    def _acquit(self, trial: _Trial) -> Diagnosis:
        if self._known.are_examples and _are_guesses(trial.checks):
            return self._stop(trial, works_singly=False)
        return Diagnosis(self._size, trial.checks)

    def _try(self, size: int) -> tuple[_Trial, bool]:
        """A trial at this size, and whether it leaves no reason to suspect a fault."""
        trial = _Trial(self._ask, self._images, size, self._chance)
        trial.extend(SMALLEST_JOB)
        if not differ(self._images):
            if not all(check.is_hit for check in trial.checks):
                trial.extend(_FEWEST_REQUESTS * size)
            return trial, False
        surprises = [one for one in trial.checks if not (one.is_hit or one in self._earlier)]
        is_clean = len(surprises) <= (1 - USUAL_HIT_RATE) * len(trial.checks)
        if is_clean and _p_unrelated(trial.checks) < _PROVEN:
            return trial, True
        for answers in _ANSWERS if size > 1 else _ANSWERS_SINGLY[-1:]:
            trial.extend(max(answers, _FEWEST_REQUESTS * size))
            if not _PROVEN <= trial.p_places_are_alike < _UNREMARKABLE:
                break
        checks = trial.checks
        if trial.depends_on_place:
            return trial, False
        if not self._known.are_examples:
            return trial, _p_unrelated(checks) < _PROVEN
        is_steady = _steadiness(checks) >= _STEADY and uncommon(check.given for check in checks) > 0
        return trial, is_steady or (hit_rate(checks) >= WEAK and _p_unrelated(checks) < _PROVEN)

    def _try_singly(self, full: _Trial) -> _Trial:
        if full.size == 1:
            return full
        singly = _Trial(self._ask, self._images, 1, self._chance)
        for answers in _ANSWERS_SINGLY:
            singly.extend(answers)
            is_unclear = _PROVEN <= _p_no_better(singly.checks, full.checks) < _UNREMARKABLE
            if not is_unclear or full.depends_on_place:
                break
        return singly

    def _learn_singly(self) -> int:
        """Take what the model says of images alone as known, and count its uncommon answers."""
        learned, rare = [], 0
        for image in sample(self._known.images, _MOST_TO_LEARN, self._chance):
            if (labels := self._ask([image])[0]) is not None:
                learned.append(replace(image, labels=labels))
                rare = uncommon(one.labels for one in learned)
            if rare >= _RARE_ANSWERS_TO_LEARN and len(learned) >= _IMAGES // 2:
                break
        if rare:
            self._images = sample(learned, _IMAGES, self._chance)
        return rare

    def _explain_one_reply(self, full: _Trial) -> Diagnosis | None:
        """None if one answer for all these images could be the model's honest opinion."""
        given = {check.given for check in full.checks}
        if len(given) > 1:
            remedy = "A cache or proxy in front of it probably goes by the text alone; turn it off."
            return Diagnosis(None, (), "different images kept getting the same reply", remedy)
        was_right = uncommon(check.given for check in self._earlier if check.is_hit)
        if self._known.are_examples:
            is_fault = bool(was_right) or given.issuperset(self._answers)
        else:
            is_fault = was_right > 1
        if not is_fault:
            return None
        singly = self._try_singly(full)
        return self._find_a_size(full, singly)

    def _find_a_size(self, full: _Trial, singly: _Trial) -> Diagnosis:
        works_singly = full.size > 1 and _p_unrelated(singly.checks) < _UNREMARKABLE
        least = max(_SMALLEST_BATCH, 2 * self._known.schedule.group)
        for size in (full.size // 4, full.size // 16):
            if works_singly and size >= least:
                trial, passes = self._try(size)
                if passes:
                    return Diagnosis(size, trial.checks, _symptom(full), images=self._images)
        return self._stop(full, works_singly)

    def _stop(self, full: _Trial, works_singly: bool) -> Diagnosis:
        remedy = (
            "It works on one image at a time, so --batch-size 1 would do, at a higher cost."
            if works_singly
            else "It does no better on one image at a time, so try another model."
        )
        servers = "vLLM may need --interleave-mm-strings, and Ollama a larger OLLAMA_CONTEXT_LENGTH"
        return Diagnosis(None, (), _symptom(full), f"{remedy} On your own server, {servers}.")


def hit_rate(checks: Sequence[SpotCheck]) -> float:
    return sum(check.is_hit for check in checks) / max(len(checks), 1)


def uncommon(answers: Iterable[Labels | None]) -> int:
    """How many of them are not the commonest one."""
    counts = Counter(answers)
    return counts.total() - max(counts.values(), default=0)


def usual_answers(checks: Iterable[SpotCheck]) -> dict[str, Labels]:
    """What each image was most often given, by its key."""
    given = defaultdict[str, Counter[Labels]](Counter)
    for check in checks:
        given[check.key][check.given] += 1
    # A tie must not go to the earlier answer, which would favour the earlier places.
    return {key: max(sorted(counts), key=counts.__getitem__) for key, counts in given.items()}


def _symptom(trial: _Trial) -> str:
    """Words for a fault that is already proven."""
    checks = trial.checks
    if len({check.given for check in checks}) == 1:
        return "every image got the same answer"
    if trial.size > 1 and not any(uncommon(c.given for c in r.values()) for r in trial.replies):
        return "every image in a request got the same answer"
    if max(map(hit_rate, trial.with_neighbours)) > WEAK:
        return "each answer belonged to the image beside its own"
    if trial.depends_on_place:
        return "its answers changed with an image's place in the requests"
    return f"it got {sum(check.is_hit for check in checks)} of {len(checks)} of them right"


def _steadiness(checks: Sequence[SpotCheck]) -> float:
    """How often an image got its usual answer, right or wrong."""
    usual = usual_answers(checks)
    return hit_rate([check._replace(expected=usual[check.key]) for check in checks])


def _are_guesses(checks: Sequence[SpotCheck]) -> bool:
    """Whether they are no better than chance, and clearly worse than a weak model's."""
    from scipy.stats import binom

    if _steadiness(checks) >= WEAK:
        checks = list({check.key: check for check in checks}.values())  # Repeats add nothing.
    is_poor = binom.cdf(sum(check.is_hit for check in checks), len(checks), _WEAKEST) < _PROVEN
    return bool(is_poor) and _p_unrelated(checks) >= _UNREMARKABLE


def _p_unrelated(checks: Sequence[SpotCheck]) -> float:
    """The chance of so many hits, if these answers were dealt to the images at random."""
    from scipy.stats import binom

    expected, given = Counter(c.expected for c in checks), Counter(c.given for c in checks)
    by_chance = sum(count * given[labels] for labels, count in expected.items())
    hits = sum(check.is_hit for check in checks)
    return float(binom.sf(hits - 1, len(checks), by_chance / max(len(checks), 1) ** 2))


def _p_no_better(these: Sequence[SpotCheck], those: Sequence[SpotCheck]) -> float:
    """Fisher's exact test of whether these have no more hits than those."""
    from scipy.stats import fisher_exact

    counts = [Counter(check.is_hit for check in checks) for checks in (these, those)]
    table = [[count[True], count[False]] for count in counts]
    return float(fisher_exact(table, alternative="greater").pvalue)


def _p_independent(pairs: Iterable[tuple[int, bool]]) -> float:
    """The G-test of whether an outcome is as common in one group as in any other."""
    from scipy.stats import chi2_contingency

    counts = Counter(pairs)
    groups, outcomes = {group for group, _ in counts}, {outcome for _, outcome in counts}
    if len(groups) < 2 or len(outcomes) < 2:
        return 1.0
    table = [[counts[group, outcome] for outcome in outcomes] for group in groups]
    return float(chi2_contingency(table, lambda_="log-likelihood").pvalue)
