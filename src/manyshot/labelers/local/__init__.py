"""The local labeler: frozen encoders, and a head fitted in seconds."""

from manyshot.labelers.local.collage_reader import CollageReader
from manyshot.labelers.local.labeler import LocalLabeler
from manyshot.labelers.local.version_1 import Version1Labeler

__all__ = ["CollageReader", "LocalLabeler", "Version1Labeler"]
