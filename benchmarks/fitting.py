"""The time that a fit takes once the examples are encoded, on random vectors of the real widths."""

import argparse
import time

import numpy as np

from benchmarks.common import print_table
from manyshot.encoders.tower import Stage
from manyshot.labelers.local.views import EncodedExamples, View
from tests.local.worlds import fit

WIDTHS = ((3072, 3072, 768), (1536, 1536, 768))
SIZES = ((2000, 100), (20_000, 1000))


def seconds(count, classes):
    random, numbers, features = np.random.default_rng(0), np.arange(count), {}
    for encoder, widths in enumerate(WIDTHS):
        for stage, width in zip(Stage, widths, strict=True):
            centres = 0.2 * random.standard_normal((classes, width), np.float32)
            noise = random.standard_normal((count, width), np.float32)
            features[View(encoder, stage)] = centres[numbers % classes] + noise
    labels = numbers[:, None] % classes == np.arange(classes)
    started = time.monotonic()
    fit(EncodedExamples(features, labels, numbers, np.ones(count, bool)))
    return time.monotonic() - started


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows = ([f"{n:,}", f"{k:,}", f"{seconds(n, k):.1f} s"] for n, k in SIZES)
    print_table(["Examples", "Classes", "Fit"], rows)
