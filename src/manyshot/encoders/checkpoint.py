"""Where a model's files are and which revision they hold, found without loading it."""

import json
from dataclasses import dataclass
from pathlib import Path

from manyshot.errors import InputError, ModelError, first_sentence, needs_extra
from manyshot.hashing import fingerprint

_SETTINGS = ["*config*.json", "*token*.json", "vocab.*", "merges.txt", "*.model"]
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str
    reads_text: bool
    """Whether it has a text tower, as CLIP and SigLIP do."""


def find_checkpoint(name: str) -> Checkpoint | None:
    """A folder, or a hub model that is already downloaded. Never uses the network."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        files = sorted(path for path in folder.iterdir() if path.is_file())
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return _read(name, folder, fingerprint(str(folder.resolve()), stamps))
    return _snapshot(name, offline=True)


def fetch_checkpoint(name: str) -> Checkpoint:
    """Download the model, unless some revision of it is already here."""
    checkpoint = find_checkpoint(name) or _snapshot(name, offline=False)
    if checkpoint is None:
        raise InputError(f"The model {name} has no weights that transformers can load.")
    return checkpoint


def _snapshot(name: str, *, offline: bool) -> Checkpoint | None:
    with needs_extra("local", "The local labeler"):
        from huggingface_hub import errors, snapshot_download

    # Many repositories hold the same weights in several formats: take only the first.
    for weights in _WEIGHTS:
        try:
            folder = Path(
                snapshot_download(
                    name, allow_patterns=[*_SETTINGS, weights], local_files_only=offline
                )
            )
        except errors.GatedRepoError as error:
            raise InputError(
                f"The model {name} is gated: accept its terms on huggingface.co and set HF_TOKEN."
            ) from error
        except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
            raise InputError(
                f"{name} is neither a folder nor a model on huggingface.co."
            ) from error
        except Exception as error:  # The hub's client lets its HTTP library's errors through.
            if offline:
                continue
            raise ModelError(
                f"The model {name} is not a folder here, and downloading it from huggingface.co "
                f"failed ({first_sentence(error.__cause__ or error)}); check its name."
            ) from error
        if any(folder.glob(weights)):
            checkpoint = _read(name, folder, f"{name}@{folder.name}")
            return None if offline and _is_partial(checkpoint) else checkpoint
    return None


def _is_partial(checkpoint: Checkpoint) -> bool:
    """Another program may have downloaded the weights alone."""
    needed = ["*processor_config.json"] + ["tokenizer_config.json"] * checkpoint.reads_text
    return not all(any(checkpoint.folder.glob(pattern)) for pattern in needed)


def _read(name: str, folder: Path, revision: str) -> Checkpoint:
    try:
        config = json.loads((folder / "config.json").read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"{name} is not a model: it has no readable config.json.") from error
    return Checkpoint(name, folder, revision, reads_text="text_config" in config)
