import zlib
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from manyshot.core.errors import UnreadableImage
from manyshot.encoders.encoder import Encoder, EncoderSpec
from manyshot.encoders.presets import PRESETS
from tests.loopback import pixel_key


def direction(text):
    return np.random.default_rng(zlib.crc32(text.encode())).normal(size=24)


@pytest.fixture
def blurry(collection, monkeypatch):
    """Makes a collection, and an encoder for it that sees each class through so much noise."""

    def make(noise, **sizes):
        made = collection(edge=8, **sizes)
        by_content = {}

        @cache
        def vector(key):
            pixels = pixel_key(by_content[key])
            return direction(made.labels[pixels]) + noise * direction(pixels)

        def encode(item):
            try:
                by_content[item.key] = item.content
                return [vector(item.key)]
            except (OSError, UnreadableImage):
                return UnreadableImage("not an image")

        checkpoint = SimpleNamespace(reads_text=False, commit="0" * 40)
        for name in PRESETS:
            monkeypatch.setitem(PRESETS, name, [EncoderSpec("blurry")])
        monkeypatch.setattr(Encoder, "checkpoint", checkpoint)
        for name, stand_in in {
            "encode_images": lambda _, items, decoder: (encode(item) for item in items),
            "count_unencoded": lambda *_: 0,
        }.items():
            monkeypatch.setattr(f"manyshot.labelers.local.local_labeler.{name}", stand_in)
        return made

    return make
