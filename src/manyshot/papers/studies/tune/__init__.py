"""Choosing the cheapest setting that is good enough, from the examples alone."""

from manyshot.papers.studies.tune.job import TuneSpec, tune

__all__ = ["TuneSpec", "tune"]
