"""A Camtrap DP package, in which each label is an observation of one media file."""

import logging
import mimetypes
from contextlib import suppress
from datetime import UTC
from pathlib import Path, PurePosixPath
from typing import Any

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item
from manyshot.core.parts import is_clip
from manyshot.core.paths import is_remote, is_url
from manyshot.core.replacing import filling
from manyshot.core.summary import Json
from manyshot.inputs.capture import TIMESTAMP, captures
from manyshot.inputs.layouts.camera_traps import CamtrapDp
from manyshot.inputs.layouts.exports import JsonFile
from manyshot.inputs.tree import content_at, is_file
from manyshot.labels.exports.annotated import (
    TRAP_MEDIA,
    Annotated,
    AnnotatedImages,
    absolute,
    common_folder,
)
from manyshot.labels.exports.camtrap_observations import Observations
from manyshot.labels.exports.camtrap_tables import COLUMNS, Table, stamp, with_zone
from manyshot.labels.exports.documents import write_json
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Mishaps, Target
from manyshot.labels.exports.file_names import safe_name
from manyshot.labels.exports.original import Original, source_in
from manyshot.labels.exports.placing import Placer, file_for

logger = logging.getLogger(__name__)

_STANDARD = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
_OF_A_PLACE = ("locationID", "locationName", "latitude", "longitude")


def write_camtrap_dp(rows: ExportedRows, target: Target) -> Facts:
    images = AnnotatedImages(rows, "Camtrap DP", TRAP_MEDIA)
    source = source_in(rows.table, CamtrapDp)
    original = Original(CamtrapDp(), source, images)
    package = source.content if source else _new_package()
    tables = {name: Table(name, source) for name in COLUMNS}
    observations = Observations(tables["observations"])
    with filling(target.path) as draft, Placer(draft, target) as placer:
        if source:
            _bring_along(source, tables["media"], draft, placer)
        media = _NewMedia(tables["media"], tables["deployments"], images, placer)
        for image in images:
            position = original.position(image)
            try:
                medium = (
                    media.add(image) if position is None else original.entries[position].columns
                )
            except UnreadableImage as error:
                images.unreadable.add(f"{image.path}: {error}")
            else:
                observations.write(image, {**medium})
        media.finish()
        for resource in package["resources"]:
            if (table := tables.get(resource["name"])) and (table.has_changed or not source):
                for outdated in ("bytes", "hash"):
                    resource.pop(outdated, None)
                table.write(draft / _inside(resource["path"]))
        taxa = package.setdefault("taxonomic", [])
        listed = {taxon.get("scientificName") for taxon in taxa}
        taxa += ({"scientificName": name} for name in sorted(observations.species - listed))
        write_json(draft / "datapackage.json", package)
    if not source:
        logger.warning(
            "Before you publish it, check each deployment's place, start and end, and add created, "
            "contributors, project, spatial and temporal to datapackage.json."
        )
    return images.summary()


class _NewMedia:
    """Lists the files that no package did, with what their rows and their headers say."""

    def __init__(
        self, media: Table, deployments: Table, images: AnnotatedImages, placer: Placer
    ) -> None:
        self._media, self._deployments, self._placer = media, deployments, placer
        self._root = common_folder(image.path for image in images)
        self._places: dict[str, Json] = {}
        self._undated, self._without_zone = Mishaps(), Mishaps()

    def add(self, image: Annotated) -> Json:
        """Raises `UnreadableImage`."""
        item, path, cells = image.item, image.path, image.item.columns
        (capture,) = captures([item])
        place = cells.get("deploymentID") or "/".join(capture.place) or self._folder_of(image)
        file = str(path)
        if not is_remote(item.content):
            folder = f"media/{safe_name(place.replace('/', '-'))}"
            file = self._placer.add(folder, file_for(item), image.source)
        time = with_zone(cells.get(TIMESTAMP, ""))
        if not time:
            (self._without_zone if capture.time else self._undated).add(str(path))
            time = capture.time and capture.time.replace(tzinfo=UTC)
        known = {name: cells.get(name, "") for name in _OF_A_PLACE}
        deployment = self._places.setdefault(place, known | {"deploymentID": place, "span": []})
        times = [*deployment["span"], *filter(None, [time])]
        deployment["span"] = [min(times), max(times)] if times else []
        kind = "video" if is_clip(path.name) else "image"
        medium = {
            "deploymentID": place,
            "timestamp": stamp(time) if time else "",
            "filePath": file,
            "filePublic": False,
            "fileName": path.name,
            "fileMediatype": _media_type(path.name, kind),
        }
        return self._media.add(medium) | {"eventID": cells.get("eventID") or item.group}

    def finish(self) -> None:
        had = {row.get("deploymentID") for row in self._deployments.given}
        for place in (one for name, one in self._places.items() if name not in had):
            span = zip(("deploymentStart", "deploymentEnd"), place.pop("span"), strict=False)
            self._deployments.add(place | {name: stamp(time) for name, time in span})
        self._undated.warn("Camtrap DP needs a time, which is blank for %s, such as %s.", "file")
        self._without_zone.warn(
            "No time zone is known for %s, such as %s, so the camera's clock is written as UTC.",
            "file",
        )

    def _folder_of(self, image: Annotated) -> str:
        folder, root = image.path.parent, self._root
        if not (isinstance(folder, Path) and root):
            return folder.name
        return "/".join(absolute(folder).parts[len(root.parts) :]) or root.name


def _new_package() -> Json:
    table = {"profile": "tabular-data-resource", "format": "csv", "encoding": "utf-8"}
    resources = [
        {"name": name, "path": f"{name}.csv", "schema": f"{_STANDARD}/{name}-table-schema.json"}
        | table
        for name in COLUMNS
    ]
    return {"profile": f"{_STANDARD}/camtrap-dp-profile.json", "resources": resources}


def _bring_along(source: JsonFile, media: Table, draft: Path, placer: Placer) -> None:
    """The files that lie within the package. Only media may be links, lest an edit reach back."""
    folder = source.path.parent
    named = [one.get(key) for one in source.content["resources"] for key in ("path", "schema")]
    for name in (name for name in named if _is_inside(name) and is_file(folder / name)):
        with Item(content_at(folder / name)).open() as table:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            with (draft / name).open("wb") as copy:
                copy.writelines(table)
    for name in (row["filePath"] for row in media.given if _is_inside(row["filePath"])):
        with suppress(UnreadableImage):
            file = file_for(Item(content_at(folder / name)))
            path = PurePosixPath(name)
            placer.add(str(path.parent), file._replace(name=path.name), "")


def _is_inside(name: Any) -> bool:
    if not isinstance(name, str) or is_url(name):
        return False
    return not (Path(name).anchor or ".." in Path(name).parts)


def _inside(name: Any) -> str:
    if not _is_inside(name):
        raise InputError(f"The package's table {name} lies outside it, so it cannot be rewritten.")
    return str(name)


def _media_type(name: str, kind: str) -> str:
    guess = mimetypes.guess_type(name)[0] or ""
    suffix = PurePosixPath(name).suffix.lower().lstrip(".")
    return guess if guess.startswith(kind) else f"{kind}/x-{suffix or 'unknown'}"
