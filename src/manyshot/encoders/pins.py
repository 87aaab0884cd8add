"""Naming an encoder so that another machine finds the very same weights, with no path."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from manyshot.encoders.checkpoint import content_hash
from manyshot.encoders.encoder import Encoder, EncoderSpec
from manyshot.encoders.presets import ModelCache
from manyshot.errors import InputError
from manyshot.store import Store
from manyshot.store.notes import Notes

_FOLDERS = "encoder-folders"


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
        Notes(encoder.store, _FOLDERS).put(revision, str(folder))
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
    remembered = Notes(store, _FOLDERS).get(pinned.revision)
    places = [*folders, *(folder / pinned.name for folder in folders)]
    places += [Path(remembered)] if remembered else []
    models = [place for place in places if (place / "config.json").is_file()]
    if found := next((m for m in models if content_hash(m) == pinned.revision), None):
        return found
    cause = f"{models[0]} holds other weights or settings" if models else "it was not found"
    raise InputError(
        f"This labeler was fitted on the model in a folder named {pinned.name}, and {cause}; "
        "put that folder beside the labeler's file, or name it with --encoder local:FOLDER."
    )
