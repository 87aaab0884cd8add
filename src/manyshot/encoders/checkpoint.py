"""Where a model's files are and which revision they hold, found without loading it."""

import errno
import json
from dataclasses import dataclass
from pathlib import Path

from manyshot.core.errors import InputError, ModelError, first_sentence
from manyshot.core.items import Item, fingerprint

_SETTINGS = ["*config*.json", "*token*.json", "vocab.*", "merges.txt", "*.model"]
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")
_CANNOT_WRITE = (
    errno.EACCES, errno.EDQUOT, errno.EEXIST, errno.ENOSPC, errno.ENOTDIR, errno.EPERM, errno.EROFS,
)  # fmt: skip


@dataclass(frozen=True)
class Checkpoint:
    """A model's files on this machine."""

    name: str
    folder: Path
    revision: str
    """What its features are stored under."""
    reads_text: bool
    """Whether it has a text tower, as CLIP and SigLIP do."""
    commit: str | None = None
    """On the hub. None for a folder of the user's."""
    kind: str = ""
    """Its architecture, by transformers' name for it."""
    registers_left_out: int = 0
    """Tokens after the first that are left out of the patches' mean."""
    patch_edge: int = 0
    """In pixels, where the model is a vision transformer and no more."""

    @property
    def masks_patches(self) -> bool:
        """Whether, unless it is told not to, it shuffles the patches and drops most of them."""
        return self.kind == "vit_mae"


def find_checkpoint(name: str, commit: str | None = None) -> Checkpoint | None:
    """A folder, or a hub model that is already downloaded. Never uses the network."""
    folder = Path(name).expanduser()
    if commit is None and folder.is_dir():
        files = sorted(path for path in folder.iterdir() if path.is_file())
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return _read(name, folder, fingerprint(str(folder.resolve()), stamps))
    return _snapshot(name, commit, offline=True)


def fetch_checkpoint(name: str, commit: str | None = None) -> Checkpoint:
    """Download the model, unless it is here: at that commit, or without one, at any."""
    checkpoint = find_checkpoint(name, commit) or _snapshot(name, commit, offline=False)
    if checkpoint is None:
        raise InputError(f"The model {name} has no weights that transformers can load.")
    return checkpoint


def content_hash(folder: Path) -> str:
    """Of a model's settings and weights, which stays the same when the folder is copied."""
    digests = {}
    for path in {path for pattern in (*_SETTINGS, *_WEIGHTS) for path in folder.glob(pattern)}:
        digests[path.name] = Item(path).key
    return fingerprint(digests)


def _snapshot(name: str, commit: str | None, *, offline: bool) -> Checkpoint | None:
    from huggingface_hub import errors, snapshot_download

    # Many repositories hold the same weights in several formats: take only the first.
    for weights in _WEIGHTS:
        try:
            folder = Path(
                snapshot_download(
                    name,
                    revision=commit,
                    allow_patterns=[*_SETTINGS, weights],
                    local_files_only=offline,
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
            which = f"The model {name}" + (f" at revision {commit[:7]}" if commit else "")
            raise ModelError(f"{which} is not on this machine, and {_why_not(error)}.") from error
        if any(folder.glob(weights)):
            checkpoint = _read(name, folder, f"{name}@{folder.name}", folder.name)
            return None if offline and _is_partial(checkpoint) else checkpoint
    return None


def _why_not(failure: Exception) -> str:
    """Why a download failed, and what would mend it."""
    from huggingface_hub import constants, errors

    cache = constants.HF_HUB_CACHE
    by_hand = f"or copy all of another machine's model cache, blobs included, into {cache}"
    is_wrapped = isinstance(
        failure, errors.LocalEntryNotFoundError | errors.IncompleteSnapshotError
    )
    error = (failure.__cause__ or failure) if is_wrapped else failure
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"HF_HUB_OFFLINE forbids downloading it; unset that, {by_hand}"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"huggingface.co no longer has that revision; fit the labeler again, {by_hand}"
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        advice = "check its name" if status in (403, 404) else "try again later"
        return f"huggingface.co answered {status}; {advice}, {by_hand}"
    if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
        return f"{cache} cannot be written: {error.strerror}; mend that, or set HF_HOME"
    return f"downloading it failed ({first_sentence(error)}); check the connection, {by_hand}"


def _is_partial(checkpoint: Checkpoint) -> bool:
    """Another program may have downloaded the weights alone."""
    needed = ["*processor_config.json"] + ["tokenizer_config.json"] * checkpoint.reads_text
    return not all(any(checkpoint.folder.glob(pattern)) for pattern in needed)


def _read(name: str, folder: Path, revision: str, commit: str | None = None) -> Checkpoint:
    try:
        config = json.loads((folder / "config.json").read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"{name} is not a model: it has no readable config.json.") from error
    kind = str(config.get("model_type"))
    # DINOv2's registers stay in the mean, since its stored features and saved labelers have them.
    registers = config.get("num_register_tokens", 0) if kind == "dinov3_vit" else 0
    reads_text, edge = "text_config" in config, config.get("patch_size", 0)
    return Checkpoint(name, folder, revision, reads_text, commit, kind, registers, edge)
