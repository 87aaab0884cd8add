"""Writing a job's first request as files, so that a person sees what would leave the machine."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.core.paths import StrPath
from manyshot.core.progress import Progress
from manyshot.core.prompt import Picture
from manyshot.core.replacing import check_writable, replacing
from manyshot.labelers.interface import Plan

TEXT, SCHEMA = "request.txt", "request-schema.json"
_OURS = re.compile(rf"{TEXT}|{SCHEMA}|request-\d+\.(?:png|jpeg)")


def save_request(
    plans: Iterable[Plan], given: StrPath, overwrite: bool, progress: Progress
) -> Path:
    """Returns the text's path. It names each image file at the place where the image is sent."""
    check_writable(folder := Path(given).expanduser())
    present = sorted(folder.iterdir()) if folder.is_dir() else []
    if not overwrite and (other := next((p for p in present if not _OURS.fullmatch(p.name)), None)):
        raise InputError(
            f"{other} is not from a saved request; choose another folder, or pass --overwrite."
        )
    prompt = next(filter(None, (plan.paid.first_prompt(progress) for plan in plans)), None)
    if prompt is None:
        raise InputError(
            "There is no request to save: the model is local, or the store has every answer."
        )
    for stale in (path for path in present if _OURS.fullmatch(path.name)):
        stale.unlink()
    pieces, count = [], 0
    for part in prompt.parts:
        if isinstance(part, Picture):
            count += 1
            name = f"request-{count:04}.{part.media_type.removeprefix('image/')}"
            with replacing(folder / name) as file:
                file.buffer.write(part.data)
            pieces.append(f"[{name}]\n")
        else:
            pieces.append(part)
    if prompt.schema:
        with replacing(folder / SCHEMA) as file:
            json.dump(prompt.schema, file, indent=2)
    with replacing(folder / TEXT) as file:
        file.write("".join(pieces))
    return folder / TEXT
