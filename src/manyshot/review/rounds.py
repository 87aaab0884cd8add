"""What a Relabel has achieved: how accurate the labels are, and whether to go on.

The score on held-out examples is not used. Reviewed rows are the hardest, or a search's, so it
can be far off either way. Calibrated confidences are about the rows that are left.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from manyshot.core.wording import counted
from manyshot.labels.row import Answer, Row

_FEWEST_NEW_EXAMPLES = 10
# Below either, a round was seen to break about as many labels as it mended.
_CHANGES_FOR_AN_EXAMPLE, _SHARE_CHANGED = 0.5, 0.01
_CLEARLY_WORSE = 0.1


class Round(NamedTuple):
    """It is about the rows that no person has labelled."""

    rows: Sequence[Row]
    before: Sequence[Answer]
    """What they had, or nothing where they are other rows now."""
    new_examples: int
    has_drifted: bool

    def verdict(self) -> str:
        answered = [row for row in self.rows if row.written.confidence is not None]
        # Their confidence is lowered on purpose, and is no chance.
        strange = sum(bool(row.unfamiliar) for row in answered)
        answers = [r.written for r in answered if r.written.is_ok and not r.unfamiliar]
        if answered and (self.has_drifted or strange > len(answers)):
            return (
                "Most of the images are unlike your examples, so these labels may be far off. "
                "Label a more varied set, and press Relabel again."
            )
        if not answers:
            return ""
        if not all(answer.calibrated for answer in answers):
            return (
                "There are too few examples to tell how accurate the labels are. "
                "Label more of each class, and press Relabel again."
            )
        accuracy, weak = _accuracy(answers, strange)
        return f"{accuracy} {self._advice(weak)}"

    def _advice(self, weak: str) -> str:
        pairs = zip(self.before, self.rows, strict=False)
        changes = [not old.agrees_with(row.written) for old, row in pairs if old.is_ok]
        if not changes or self.new_examples < _FEWEST_NEW_EXAMPLES:
            return "Review the least sure, and press Relabel to see whether that still helps."
        changed = sum(changes)
        effect = f"Your {self.new_examples:,} new examples changed {changed:,} of those labels"
        if changed >= max(
            _CHANGES_FOR_AN_EXAMPLE * self.new_examples, _SHARE_CHANGED * len(changes)
        ):
            return f"{effect}, so another round is worth it."
        still = f" Still review those labelled {weak}." if weak else ""
        return f"{effect}, so another round is unlikely to add much.{still}"


def _accuracy(answers: Sequence[Answer], strange: int) -> tuple[str, str]:
    """A rare class can be all wrong while the whole is nearly right, so the worst is named."""
    by_label = defaultdict[str, list[float]](list)
    for answer in answers:
        by_label[answer.label].append(answer.confidence or 0)
    overall = fmean(sure for some in by_label.values() for sure in some)
    worst, its = min(by_label.items(), key=lambda pair: fmean(pair[1]))
    text = f"The model expects about {min(overall, 0.99):.0%} of "
    text += f"{counted(len(answers), 'unreviewed label')} to be right"
    weak = f"“{worst or 'no class'}”" if fmean(its) < overall - _CLEARLY_WORSE else ""
    if weak:
        text += f", but {fmean(its):.0%} for {weak} ({len(its):,} of them)"
    if strange:
        text += f", and cannot tell for {counted(strange, 'unfamiliar image')}"
    text += ". Your examples are not a random sample, so only an audit can confirm that."
    return text, weak
