"""The encoders that a local model's name stands for."""

from manyshot.encoders.encoder import Encoder
from manyshot.errors import InputError
from manyshot.store import Store

DINO = "facebook/dinov2-small"

# Each encoder's model and image size. Only the first is asked to read class names.
PRESETS: dict[str, list[tuple[str, int | None]]] = {
    "local": [("google/siglip-base-patch16-224", None), (DINO, 224)],
    "local:fast": [(DINO, 112)],
}


def encoders_for(name: str, store: Store) -> list[Encoder]:
    prefix, _, model = name.partition(":")
    if name not in PRESETS and not (prefix == "local" and model):
        raise InputError(f"{name!r} is not local, local:fast or local:<hub id or folder>.")
    return [Encoder(model, store, size) for model, size in PRESETS.get(name, [(model, None)])]
