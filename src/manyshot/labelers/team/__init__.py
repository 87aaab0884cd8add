"""A local labeler for every image, and a prompted model for those that it is unsure of."""

from manyshot.labelers.team.second_model import SHORTLIST
from manyshot.labelers.team.team import Team

__all__ = ["SHORTLIST", "Team"]
