"""Naming encoders: by a local model's name, or pinned to the same weights on any machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.core.options import Hardware
from manyshot.core.terminal import SaidOnce
from manyshot.encoders.checkpoint import content_hash
from manyshot.encoders.encoder import Encoder, EncoderSpec, LazyModel
from manyshot.encoders.hardware import ANY_HARDWARE
from manyshot.store import Store
from manyshot.store.facts import EncoderFolder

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
        self._notes = SaidOnce()
        self.pinned: dict[PinnedEncoder, EncoderSpec] = {}
        """Kept, since finding its folder means hashing the weights."""

    def encoder(self, spec: EncoderSpec, store: Store, hardware: Hardware) -> Encoder:
        hardware = hardware.only(Hardware)
        if (spec, hardware) not in self._models:
            self._models[spec, hardware] = LazyModel(spec, hardware, self._notes)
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


@dataclass(frozen=True)
class PinnedEncoder:
    """A hub model by its id and commit, or a folder by its name and a hash of its files."""

    name: str
    revision: str
    is_folder: bool
    size: int | None
    built_in: bool


def pin(encoder: Encoder, models: ModelCache) -> PinnedEncoder:
    """The store remembers where a folder is, so that this machine need not be told."""
    spec, checkpoint = encoder.model.spec, encoder.checkpoint
    name, revision = spec.name, checkpoint.commit
    if revision is None:
        folder = checkpoint.folder.resolve()
        name, revision = folder.name, content_hash(folder)
        EncoderFolder(path=str(folder)).save(encoder.store, revision)
    pinned = PinnedEncoder(name, revision, checkpoint.commit is None, spec.size, spec.built_in)
    models.pinned[pinned] = spec
    return pinned


def find_pinned(
    pinned: PinnedEncoder, store: Store, models: ModelCache, folders: Sequence[Path]
) -> EncoderSpec:
    """A folder is looked for among `folders`, then in them, then where the store last saw it."""
    if pinned not in models.pinned:
        spec = EncoderSpec(pinned.name, pinned.size, pinned.built_in, pinned.revision)
        if pinned.is_folder:
            spec = EncoderSpec(
                str(_find_folder(pinned, store, folders)), pinned.size, pinned.built_in
            )
        models.pinned[pinned] = spec
    return models.pinned[pinned]


def _find_folder(pinned: PinnedEncoder, store: Store, folders: Sequence[Path]) -> Path:
    remembered = EncoderFolder.read(store, pinned.revision)
    places = [*folders, *(folder / pinned.name for folder in folders)]
    places += [Path(remembered.path)] if remembered else []
    models = [place for place in places if (place / "config.json").is_file()]
    if found := next((m for m in models if content_hash(m) == pinned.revision), None):
        return found
    cause = f"{models[0]} holds other weights or settings" if models else "it was not found"
    raise InputError(
        f"This labeler was fitted on the model in a folder named {pinned.name}, and {cause}; "
        "put that folder beside the labeler's file, or name it with --encoder local:FOLDER."
    )
