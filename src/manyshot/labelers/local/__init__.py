"""The local labeler: frozen encoders, and a head fitted in seconds."""

from manyshot.labelers.local.collage_reader import CollageReader
from manyshot.labelers.local.local_labeler import LocalLabeler

__all__ = ["CollageReader", "LocalLabeler"]
