"""A local labeler for every image, and a prompted model for those that it is unsure of."""

from manyshot.labelers.cascade.resuming import ResumableCascade
from manyshot.labelers.cascade.second import SHORTLIST
from manyshot.labelers.cascade.team import Team

__all__ = ["SHORTLIST", "ResumableCascade", "Team"]
