"""The encoders that a local model's name stands for."""

from collections.abc import Hashable

from manyshot.encoders.encoder import Encoder, EncoderSpec, LazyModel
from manyshot.encoders.hardware import ANY_HARDWARE, Hardware
from manyshot.errors import InputError
from manyshot.store import Store

SIGLIP = "google/siglip-base-patch16-224"
DINO = "facebook/dinov2-small"

# Only the first of each is asked to read class names.
PRESETS = {
    "local": [EncoderSpec(name, 224, built_in=True) for name in (SIGLIP, DINO)],
    "local:fast": [EncoderSpec(DINO, 112, built_in=True)],
}


class ModelCache:
    """Keeps models loaded from one labeler to the next, whatever their stores."""

    def __init__(self) -> None:
        self._models: dict[tuple[EncoderSpec, Hardware], LazyModel] = {}
        self.pinned: dict[Hashable, EncoderSpec] = {}
        """By `PinnedEncoder`, since finding its folder means hashing the weights."""

    def encoder(self, spec: EncoderSpec, store: Store, hardware: Hardware) -> Encoder:
        if (spec, hardware) not in self._models:
            self._models[spec, hardware] = LazyModel(spec, hardware)
        return Encoder(self._models[spec, hardware], store)


def encoders_for(
    name: str, store: Store, models: ModelCache | None = None, hardware: Hardware = ANY_HARDWARE
) -> list[Encoder]:
    prefix, _, model = name.partition(":")
    if name not in PRESETS and not (prefix == "local" and model):
        raise InputError(f"{name!r} is not local, local:fast or local:<hub id or folder>.")
    models = models or ModelCache()
    return [
        models.encoder(spec, store, hardware) for spec in PRESETS.get(name, [EncoderSpec(model)])
    ]
