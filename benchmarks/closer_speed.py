"""What the close look costs, against the same labeler with it switched off.

The fit and a sample of new images are timed apart, which gives the time for any number of images.
"""

import logging
import tempfile
import time
from contextlib import nullcontext
from unittest.mock import patch

import manyshot
from benchmarks.common import SOUND_CLASSES, parser, print_table, truth_of
from manyshot.labelers.local.closer_look import CloserLook

SAMPLE, LARGE = 80, 2000


def timed(function, *arguments, **options):
    started = time.monotonic()
    return function(*arguments, progress=False, **options), time.monotonic() - started


def row(folder):
    images = list(truth_of(folder))
    warm_up, sample, fits, each = images[-16:], images[:SAMPLE], [], []
    with tempfile.TemporaryDirectory() as store:
        for setting in patch.object(CloserLook, "may_help", return_value=False), nullcontext():
            with setting, tempfile.TemporaryDirectory() as empty:
                labeler, seconds = timed(manyshot.fit, folder / "examples", store=store)
                # The second fit finds the whole images' features, so it is charged the first too.
                fits.append(sum(fits) + seconds)
                timed(labeler.label, warm_up, store=empty)
                result, seconds = timed(labeler.label, sample, store=empty)
                each.append(seconds / SAMPLE)
    is_used = result.summary["looked_closely"]
    each = each if is_used else each[:1] * 2  # The images then take the very same route.
    ratios = ((fits[1] + n * each[1]) / (fits[0] + n * each[0]) for n in (len(images), LARGE))
    return [
        *(folder.name, "Yes" if is_used else "No", f"{fits[0]:.0f} s, {fits[1]:.0f} s"),
        *(f"{1000 * each[0]:.0f} ms, {1000 * each[1]:.0f} ms", *(f"{r:.2f}" for r in ratios)),
    ]


def main():
    flags = parser(__doc__)
    flags.add_argument("--sets", nargs="+", default=[*SOUND_CLASSES, "ham10000"])
    given = flags.parse_args()
    logging.disable(logging.WARNING)
    headings = ["Set", "Patches count", "Fit: off, on", "An image: off, on"]
    headings += ["Ratio on its test images", f"Ratio on {LARGE:,}"]
    print_table(headings, (row(given.data / name) for name in given.sets))


if __name__ == "__main__":
    main()
