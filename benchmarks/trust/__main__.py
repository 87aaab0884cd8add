"""Runs the trials, and prints a table for each claim."""

import logging
import os
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

import benchmarks.trust
from benchmarks.common import parser, print_table
from benchmarks.trust import audit_claims, count_claims, label_claims
from benchmarks.trust.kept_patches import keep_patches_in
from benchmarks.trust.samples import MULTI_LABEL, SETS, draw_sample
from benchmarks.trust.trial import Trial
from manyshot import InputError

CLAIMS = label_claims.CLAIMS | count_claims.CLAIMS | audit_claims.CLAIMS


def arguments():
    flags = parser(benchmarks.trust.__doc__)
    flags.add_argument("--claims", nargs="+", choices=CLAIMS)
    flags.add_argument(
        "--sets", nargs="+", choices=SETS, help="with --claims, even sets that those leave out"
    )
    flags.add_argument("--seeds", type=int, default=3)
    flags.add_argument("--model", default="local")
    flags.add_argument(
        "--store", help="the folder of the store that all runs share, with 2 GB of patches"
    )
    flags.add_argument("--workers", type=int, default=os.cpu_count())
    flags.add_argument(
        "--on-examples",
        action="store_true",
        help="split the examples in two and leave the truth unread, in order to choose settings",
    )
    flags.add_argument("--runs", type=Path, help="also write each run's figures to this CSV file")
    return flags.parse_args()


def claims_on(name, given):
    if name not in (given.sets or SETS):
        return []
    if given.claims and given.sets and not name.endswith(MULTI_LABEL):
        return given.claims
    return [claim for claim in given.claims or CLAIMS if name in CLAIMS[claim].sets]


def measure(given, name, seed):
    """The figures of every claim on one sample, whose first run they share."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    if given.store:
        keep_patches_in(Path(given.store) / "patches")
    sample, figures, seconds = draw_sample(given.data, name, seed, given.on_examples), {}, []
    # The workers fill the cores, and the matrices are too small to share out.
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        trial = Trial(sample, Path(scratch), {"model": given.model, "store": given.store})
        for claim in claims_on(name, given):
            started = time.process_time()
            try:
                runs = CLAIMS[claim].measure(trial)
                figures[claim] = [{"set": name, "seed": seed, **run} for run in runs]
            except InputError as error:  # Such as a draw that could certify nothing.
                print(f"Not scored: {claim} on {name}, seed {seed}. {error}", flush=True)
            seconds.append(f"{claim} {time.process_time() - started:.0f} s")
    print(f"CPU time of {name}, seed {seed}: {', '.join(seconds)}", file=sys.stderr, flush=True)
    return figures


def main():
    given, runs = arguments(), defaultdict(list)
    trials = [(n, seed) for n in SETS if claims_on(n, given) for seed in range(given.seeds)]
    with ProcessPoolExecutor(given.workers) as pool:
        spread = pool.map if given.workers > 1 else map
        for figures in spread(partial(measure, given), *zip(*trials, strict=True)):
            for claim, some in figures.items():
                runs[claim] += some
    frames = {claim: pd.DataFrame(runs[claim]) for claim in CLAIMS if runs[claim]}
    if given.runs:
        pd.concat(frames, names=["claim", "run"]).to_csv(given.runs)
    for claim, frame in frames.items():
        rows = list(CLAIMS[claim].summarise(frame))
        print(f"\n**{claim}**: {CLAIMS[claim].bar}\n")
        print_table(list(rows[0]), (row.values() for row in rows))


if __name__ == "__main__":
    main()
