"""A Camtrap DP package, in which each label is an observation of one media file."""

import logging
import mimetypes
import pickle
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import Any

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item
from manyshot.core.parts import WHOLE, Kind, Part, as_seconds, is_clip
from manyshot.core.paths import is_remote, is_url
from manyshot.core.replacing import filling
from manyshot.core.scratch import Scratch
from manyshot.core.task import HUMAN
from manyshot.inputs.boxes import Entry
from manyshot.inputs.capture import TIMESTAMP, captures
from manyshot.inputs.class_names import loosely
from manyshot.inputs.layouts.camera_traps import (
    BOX_COLUMNS,
    CATEGORIES,
    REVIEWER,
    TIME_TAG,
    CamtrapDp,
    resource_rows,
)
from manyshot.inputs.layouts.exports import JsonFile
from manyshot.inputs.tables.writing import write_table
from manyshot.inputs.tree import content_at, is_file
from manyshot.labels.exports.annotated import (
    TRAP_MEDIA,
    Annotated,
    AnnotatedImages,
    Says,
    Shape,
    absolute,
    common_folder,
)
from manyshot.labels.exports.documents import Json, write_json
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Mishaps, Target
from manyshot.labels.exports.file_names import safe_name
from manyshot.labels.exports.numbering import unused_ids
from manyshot.labels.exports.original import Original, by_part, source_in
from manyshot.labels.exports.placing import Placer
from manyshot.labels.exports.sightings import ANIMAL, BLANK, KINDS, kind_seen

logger = logging.getLogger(__name__)

_STANDARD = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2"
_UNCLASSIFIED = "unclassified"
_OF_AN_ANIMAL = ("count", "lifeStage", "sex", "behavior", "individualID")
_OF_A_PLACE = ("locationID", "locationName", "latitude", "longitude")
_COLUMNS = {
    "deployments": """deploymentID locationID locationName latitude longitude coordinateUncertainty
        deploymentStart deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight
        cameraDepth cameraTilt cameraHeading detectionDistance timestampIssues baitUse featureType
        habitat deploymentGroups deploymentTags deploymentComments""",
    "media": """mediaID deploymentID captureMethod timestamp filePath filePublic fileName
        fileMediatype exifData favorite mediaComments""",
    "observations": """observationID deploymentID mediaID eventID eventStart eventEnd
        observationLevel observationType cameraSetupType scientificName count lifeStage sex behavior
        individualID individualPositionRadius individualPositionAngle individualSpeed bboxX bboxY
        bboxWidth bboxHeight classificationMethod classifiedBy classificationTimestamp
        classificationProbability observationTags observationComments""",
}


def write_camtrap_dp(rows: ExportedRows, target: Target) -> Facts:
    images = AnnotatedImages(rows, "Camtrap DP", TRAP_MEDIA)
    source = source_in(rows.table, CamtrapDp)
    original = Original(CamtrapDp(), source, images)
    package = source.content if source else _new_package()
    tables = {name: _Table(name, source) for name in _COLUMNS}
    observations = _Observations(tables["observations"])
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


class _Table:
    """One of the package's three tables. The rows that are added to it wait on disk."""

    def __init__(self, name: str, source: JsonFile | None) -> None:
        self.given = list(resource_rows(source, name)) if source else []
        self.has_changed = False
        self._columns = list(self.given[0]) if self.given else _COLUMNS[name].split()
        self._key = _COLUMNS[name].split()[0]
        self._ids = map(unused_ids(row.get(self._key) for row in self.given), count(1))
        self._added = Scratch("CREATE TABLE rows (row BLOB)")

    def add(self, row: Json) -> Json:
        row = {self._key: str(next(self._ids))} | row
        self._added.write("INSERT INTO rows VALUES (?)", [(pickle.dumps(row),)])
        self.has_changed = True
        return row

    def write(self, path: Path) -> None:
        """A row that was emptied is left out. A column that the table lacks is added if need be."""

        def rows() -> Iterator[Json]:
            added = (pickle.loads(row) for (row,) in self._added.read("SELECT row FROM rows"))
            return filter(None, chain(self.given, added))

        filled = (name for row in rows() for name, cell in row.items() if cell not in (None, ""))
        columns = list(dict.fromkeys(chain(self._columns, filled)))
        write_table(path, columns, (list(map(row.get, columns)) for row in rows()))


class _Observations:
    """A label replaces what was observed of its box or file, but a model's never a person's."""

    def __init__(self, table: _Table) -> None:
        self._table, self._of_medium = table, defaultdict[str, list[Json]](list)
        self.species: set[str] = set()
        self._known: dict[str, tuple[str, str]] = {}
        for row in table.given:
            if row.get("observationLevel") != "event":
                self._of_medium[row.get("mediaID", "")].append(row)
            if name := row.get("scientificName"):
                self._known[loosely(name)] = row["observationType"], name

    def write(self, image: Annotated, medium: Json) -> None:
        given = self._of_medium.get(medium["mediaID"], [])
        held = by_part(Entry("", boxes=list(map(CamtrapDp().drawn, given))), image.item)
        added = 0
        for shape in image.decided():
            part = WHOLE if shape.part.kind is Kind.CLIP else shape.part
            added += self._replace(held[part], shape, _about(image, medium, part))
        for shape in image.shapes(Says.BOX_ONLY):
            if not held[shape.part]:
                is_detected = shape.category in CATEGORIES.values()
                kind = kind_seen(shape.category) if is_detected else _UNCLASSIFIED
                said = {"observationType": kind, "classificationMethod": "machine"}
                added += bool(self._table.add(_about(image, medium, shape.part) | said))
        if any(shape.part.region for shape in image.shapes()):
            is_sure = any(shape.is_human for shape in image.shapes())
            for row in held[WHOLE]:
                is_refuted = row.get("observationType") in (BLANK, _UNCLASSIFIED)
                if is_refuted and (is_sure or not _is_a_persons(row)):
                    row.clear()
        if not (added or any(given)):
            said = {"observationType": _UNCLASSIFIED}
            if image.is_finished:
                said = {"observationType": BLANK} | _authorship(image.source, None)
            self._table.add(_about(image, medium, WHOLE) | said)

    def _replace(self, held: list[Json], shape: Shape, about: Json) -> int:
        """Returns how many observations it added."""
        wanted, by = (
            list(map(self._taxon, shape.labels)),
            _authorship(shape.source, shape.confidence),
        )
        spare = [row for row in held if row and (shape.is_human or not _is_a_persons(row))]
        agreeing = [row for row in spare if _taxon_of(row) in wanted]
        spare, added = [row for row in spare if row not in agreeing], 0
        for row in agreeing:
            if not _is_a_persons(row):
                row |= by
        for kind, name in (one for one in wanted if one not in map(_taxon_of, agreeing)):
            said = {"observationType": kind, "scientificName": name} | by
            if spare:
                row = spare.pop(0)
                row |= said | ({} if kind == ANIMAL else dict.fromkeys(_OF_AN_ANIMAL, ""))
            else:
                count = {"count": 1} if shape.part.region and kind != BLANK else {}
                added += bool(self._table.add(about | said | count))
        for row in spare:
            row.clear()
        self._table.has_changed = True
        return added

    def _taxon(self, label: str) -> tuple[str, str]:
        """Its type of observation, and its scientific name."""
        kind = kind_seen(label)
        is_a_name = label.casefold() not in KINDS and (kind == ANIMAL or " " in loosely(label))
        kind, name = self._known.get(loosely(label), (kind, label if is_a_name else ""))
        self.species |= {name} - {""}
        return kind, name


class _NewMedia:
    """Lists the files that no package did, with what their rows and their headers say."""

    def __init__(
        self, media: _Table, deployments: _Table, images: AnnotatedImages, placer: Placer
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
            file = self._placer.add(folder, self._placer.file_for(item), image.source)
        time = _with_zone(cells.get(TIMESTAMP, ""))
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
            "timestamp": _stamp(time) if time else "",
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
            self._deployments.add(place | {name: _stamp(time) for name, time in span})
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
        for name in _COLUMNS
    ]
    return {"profile": f"{_STANDARD}/camtrap-dp-profile.json", "resources": resources}


def _bring_along(source: JsonFile, media: _Table, draft: Path, placer: Placer) -> None:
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
            file = placer.file_for(Item(content_at(folder / name)))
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


def _about(image: Annotated, medium: Json, part: Part) -> Json:
    """The cells that say what an observation is of."""
    cells = {name: medium.get(name) for name in ("deploymentID", "mediaID", "eventID")}
    start = medium.get("timestamp", "")
    if part.time is not None:
        cells["observationTags"] = f"{TIME_TAG}{as_seconds(part.time)}"
        if time := _with_zone(start):
            start = _stamp(time + timedelta(seconds=part.time))
    if part.region:
        cells |= zip(BOX_COLUMNS, image.shares(part.region), strict=True)
    return cells | {"eventStart": start, "eventEnd": start, "observationLevel": "media"}


def _authorship(source: str, confidence: float | None) -> Json:
    is_human = source == HUMAN
    return {
        "classificationMethod": "human" if is_human else "machine",
        "classifiedBy": REVIEWER if is_human else source,
        "classificationTimestamp": "",
        "classificationProbability": confidence,
    }


def _is_a_persons(row: Json) -> bool:
    return row.get("classificationMethod") != "machine" and _taxon_of(row)[0] != _UNCLASSIFIED


def _taxon_of(row: Json) -> tuple[str, str]:
    return row.get("observationType", ""), row.get("scientificName", "")


def _with_zone(text: str) -> datetime | None:
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text)).tzinfo:
            return time
    return None


def _stamp(time: datetime) -> str:
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")


def _media_type(name: str, kind: str) -> str:
    guess = mimetypes.guess_type(name)[0] or ""
    suffix = PurePosixPath(name).suffix.lower().lstrip(".")
    return guess if guess.startswith(kind) else f"{kind}/x-{suffix or 'unknown'}"
