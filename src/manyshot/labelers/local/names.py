"""Class names and descriptions as vectors in an encoder's image space."""

import re

import numpy as np

from manyshot.core.task import Task
from manyshot.encoders.encoder import Encoder
from manyshot.labelers.local.arrays import EncodedNames, unit

_CAPTIONS = ("a photo of a {}.", "this is a photo of {}.", "an image of {}.")
_ANYTHING = ("object", "something", "image")
_WORD_BREAK = re.compile(r"[_\s]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def readable(name: str) -> str:
    """`SeaLake` and `bare_soil` become `sea lake` and `bare soil`."""
    return " ".join(_WORD_BREAK.sub(" ", name).lower().split())


def captions(name: str, description: str = "") -> list[str]:
    """Sentences whose mean vector stands for the class. A description makes up half of them."""
    words = readable(name)
    named = [caption.format(words) for caption in _CAPTIONS]
    if not description.strip():
        return named
    return [*named, description, f"{words}: {description}", f"a photo of {words}, {description}"]


def encode_names(encoder: Encoder, task: Task) -> EncodedNames:
    texts = [captions(name, task.descriptions.get(name, "")) for name in task.classes]
    texts.append([caption.format(word) for word in _ANYTHING for caption in _CAPTIONS])
    rows = encoder.encode_texts([sentence for sentences in texts for sentence in sentences])
    starts = np.cumsum([0, *map(len, texts[:-1])])
    vectors = encoder.logit_scale() * unit(np.add.reduceat(rows.astype(float), starts))
    return EncodedNames(classes=vectors[:-1], anything=vectors[-1])
