"""The local labeler takes everything, and a prompted model the images that it is least sure of."""

from manyshot.labelers.cascade.labeler import Cascade

__all__ = ["Cascade"]
