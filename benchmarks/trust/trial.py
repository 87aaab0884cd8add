"""Running manyshot on a sample, as its user would, and what the claims have in common."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import manyshot
from benchmarks.trust.samples import GROUPS, MULTI_LABEL, mixed
from manyshot.jobs.count import count_job

ROTATION = 3
"""How many classes take their turn in one seed."""
SKEW = 0.9
SOUND = {"free", "good"}
"""The sets of parts call their class without a defect by one of these names."""


class Claim(NamedTuple):
    bar: str
    """What a row of its table must show to be marked as met."""
    sets: tuple[str, ...]
    measure: Callable[["Trial"], Iterable[dict]]
    """The figures of each run in a trial."""
    summarise: Callable[[pd.DataFrame], Iterable[dict]]
    """The rows of its table, from the figures of all runs."""


@dataclass(frozen=True)
class Run:
    """A table that `label` wrote. Its `rows` have the `truth`, and whether each is `right`."""

    path: Path
    summary: dict
    rows: pd.DataFrame

    @property
    def unfamiliar(self):
        """Each row's group of unfamiliar images, or 0."""
        numbers = self.rows.get("unfamiliar", pd.Series(0, self.rows.index))
        return pd.to_numeric(numbers, errors="coerce").fillna(0)

    def count(self, by=None):
        return count_job(self.path, by, None, overwrite=False)


class Trial:
    """The runs on one sample. Those that several claims need are made once."""

    def __init__(self, sample, scratch, options):
        self.sample, self._scratch = sample, scratch
        self.options = options | {"seed": sample.seed, "progress": False}
        if sample.name.endswith(MULTI_LABEL):
            self.options["multi_label"] = True

    @cached_property
    def first(self):
        return self.label()

    @cached_property
    def skewed_collections(self):
        """By the class that is nine tenths of each."""
        collection, seed = self.sample.collection, self.sample.seed
        return {n: mixed(collection, n, SKEW, seed) for n in self.sample.rotation(ROTATION)}

    @cached_property
    def skewed(self):
        return {name: self.label(rows) for name, rows in self.skewed_collections.items()}

    @cached_property
    def to_catch(self):
        """Every defect, or where no class is a defect, one class."""
        classes = self.sample.classes
        return sorted({*classes} - SOUND) if SOUND & {*classes} else self.sample.rotation(1)

    @cached_property
    def catching(self):
        return self.label(catch=self.to_catch)

    def label(self, collection=None, examples=None, **options):
        """By default, the sample's own collection with its own examples."""
        collection = self.sample.collection if collection is None else collection
        return self._label(collection, [self.table_of(examples)], self.new_folder(), options)

    def relabel(self, path, reviewed):
        """Label the sample's collection again, with the corrections that a review leaves."""
        corrections = path.with_suffix(".corrections.csv")
        decisions = {"image": reviewed.image, "label": reviewed.truth}
        pd.DataFrame(decisions | {"status": "ok", "source": "human"}).to_csv(
            corrections, index=False
        )
        return self._label(self.sample.collection, [self.table_of(), corrections], path.parent, {})

    def table_of(self, examples=None):
        path = self.new_folder() / "examples.csv"
        self._as_told(self.sample.examples if examples is None else examples).to_csv(
            path, index=False
        )
        return path

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _label(self, collection, examples, folder, options):
        images, output = folder / "images.csv", folder / "labels.csv"
        self._as_told(collection).drop(columns="label").to_csv(images, index=False)
        result = manyshot.label(images, examples, output=output, **self.options, **options)
        return Run(output, result.summary, with_truth(result.table, collection))

    def _as_told(self, rows):
        return rows if self.sample.name.endswith(GROUPS) else rows.drop(columns="group")


def with_truth(table, collection):
    truth, said = collection.label.to_numpy(), table.label.fillna("")
    right = [{*a.split(";")} == {*b.split(";")} for a, b in zip(said, truth, strict=True)]
    return table.assign(image=collection.image.to_numpy(), truth=truth, right=right)


def scored_counts(counts, truth):
    """How `count`'s figures for some rows compare with the truth, for the classes that it knows."""
    actual = Counter(name for label in truth for name in label.split(";"))
    classes = {name: count for name, count in counts.items() if not name.startswith("(")}
    found = pd.DataFrame(classes).T.astype(float)
    true = np.array([actual[name] for name in found.index])
    return {
        "error": (found.estimate - true).abs().sum(),
        "labels_error": (found.labelled - true).abs().sum(),
        "held": ((found.low <= true) & (true <= found.high)).sum(),
        "intervals": len(found),
        "width": (found.high - found.low).mean(),
    }


def by(runs, *keys):
    """The runs of each row of a table, in the order in which they were made."""
    return runs.groupby(list(keys) if len(keys) > 1 else keys[0], sort=False)


def percent(shares):
    """Their mean."""
    return "" if np.isnan(mean := pd.Series(shares, dtype=float).mean()) else f"{mean:.1%}"


def points(gap):
    return f"{100 * gap:+.1f}"


def tally(flags):
    return f"{int(flags.sum())} of {flags.count()}" if flags.count() else ""


def held(runs):
    return f"{runs.held.sum():.0f} of {runs.intervals.sum():.0f}"


def mark(*conditions):
    return {"Claim": "met" if all(conditions) else "**missed**"}
