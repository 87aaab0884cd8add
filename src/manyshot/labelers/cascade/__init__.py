"""The local labeler takes everything, and a prompted model the images that it is least sure of."""

from manyshot.labelers.cascade.labeler import Cascade
from manyshot.labelers.cascade.resuming import ResumableCascade
from manyshot.labelers.cascade.second import SHORTLIST

__all__ = ["SHORTLIST", "Cascade", "ResumableCascade"]
