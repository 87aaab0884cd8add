"""Choosing the cheapest setting that is good enough, from the examples alone."""

from manyshot.studies.tune.job import Request, tune

__all__ = ["Request", "tune"]
