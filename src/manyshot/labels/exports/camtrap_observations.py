"""What each label changes among the observations of a Camtrap DP package."""

from collections import defaultdict
from datetime import timedelta

from manyshot.core.parts import WHOLE, Kind, Part, as_seconds
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN
from manyshot.inputs.boxes import Entry
from manyshot.inputs.class_names import loosely
from manyshot.inputs.layouts.camera_traps import (
    BOX_COLUMNS,
    CATEGORIES,
    REVIEWER,
    TIME_TAG,
    CamtrapDp,
)
from manyshot.labels.exports.annotated import Annotated, Says, Shape
from manyshot.labels.exports.camtrap_tables import Table, stamp, with_zone
from manyshot.labels.exports.original import by_part
from manyshot.labels.exports.sightings import ANIMAL, BLANK, KINDS, kind_seen

_UNCLASSIFIED = "unclassified"
_OF_AN_ANIMAL = ("count", "lifeStage", "sex", "behavior", "individualID")


class Observations:
    """A label replaces what was observed of its box or file, but a model's never a person's."""

    def __init__(self, table: Table) -> None:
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
        wanted = list(map(self._taxon, shape.labels))
        by = _authorship(shape.source, shape.confidence)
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


def _about(image: Annotated, medium: Json, part: Part) -> Json:
    """The cells that say what an observation is of."""
    cells = {name: medium.get(name) for name in ("deploymentID", "mediaID", "eventID")}
    start = medium.get("timestamp", "")
    if part.time is not None:
        cells["observationTags"] = f"{TIME_TAG}{as_seconds(part.time)}"
        if time := with_zone(start):
            start = stamp(time + timedelta(seconds=part.time))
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
