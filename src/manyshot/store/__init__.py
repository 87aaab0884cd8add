"""The store: features, answers, spending and the records of paid jobs, in one SQLite file."""

from manyshot.store.database import Store

__all__ = ["Store"]
