"""The store: replies, answers, features and spending, in one SQLite file."""

from manyshot.store.database import Store

__all__ = ["Store"]
