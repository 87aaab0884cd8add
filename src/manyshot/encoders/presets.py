"""The encoders that a local model's name stands for."""

from manyshot.encoders.encoder import Encoder, EncoderSpec
from manyshot.errors import InputError
from manyshot.store import Store

SIGLIP = "google/siglip-base-patch16-224"
DINO = "facebook/dinov2-small"

# Only the first of each is asked to read class names.
PRESETS = {
    "local": [EncoderSpec(name, 224, int8=True) for name in (SIGLIP, DINO)],
    "local:fast": [EncoderSpec(DINO, 112, int8=True)],
}


def encoders_for(name: str, store: Store) -> list[Encoder]:
    prefix, _, model = name.partition(":")
    if name not in PRESETS and not (prefix == "local" and model):
        raise InputError(f"{name!r} is not local, local:fast or local:<hub id or folder>.")
    return [Encoder(spec, store) for spec in PRESETS.get(name, [EncoderSpec(model)])]
