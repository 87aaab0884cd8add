"""What camera-trap tools write: MegaDetector's results, and Camtrap DP packages."""

import math
import re
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.items import NO_ANIMAL
from manyshot.core.options import ReadSettings
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN
from manyshot.core.wording import counted
from manyshot.inputs.boxes import (
    CATEGORY,
    LABELLED_BY,
    Drawn,
    Entry,
    as_boxes,
    bounds,
    is_kept,
    number,
    sized,
)
from manyshot.inputs.class_names import fold, listed_classes
from manyshot.inputs.labelled import MODEL
from manyshot.inputs.layouts.exports import Export, JsonFile
from manyshot.inputs.tables.cells import read_lines, split_lines
from manyshot.inputs.tables.doubts import NoLabels, logger
from manyshot.inputs.tables.values import as_names

CATEGORIES = {"1": "animal", "2": "person", "3": "vehicle"}
_NOT_ANIMALS = ("person", "vehicle")
BOX_COLUMNS = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")
REVIEWER, TIME_TAG = "a reviewer in manyshot", "seconds:"
"""How an export names a person, whose label overrules only its own box's, and a clip's frame."""
_PASSED_ON = ("deploymentID", "locationID", "locationName", "eventID", "timestamp", "mediaID")


class MegaDetector(Export):
    """An object with `images`, whose boxes are in shares, or Microsoft's list, with corners.

    A box's label is its likeliest classification, or else a category that is not MegaDetector's.
    """

    kind = "MegaDetector results"

    def accepts(self, source: object) -> bool:
        content = source.content if isinstance(source, JsonFile) else None
        images = content.get("images") if isinstance(content, dict) else content
        first = images[0] if isinstance(images, list) and images else None
        is_an_image = isinstance(first, dict) and "file" in first
        return bool(first and is_an_image and first.keys() & {"detections", "failure"})

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        content = source.content if isinstance(source.content, dict) else {"images": source.content}
        listed, drawn = listed_classes(settings.classes), list[Drawn]()
        for image in content["images"]:
            boxes = [
                self._drawn(one, image, content, listed) for one in image.get("detections") or ()
            ]
            if image.get("failure") or image.get("detections") is None:
                cause = image.get("failure") or "it gives no detections"
                boxes = [Drawn(bounds(()), fault=f"the detector failed on it: {cause}")]
            drawn += (box for box in boxes if is_kept(box, settings))
            size = image.get("width"), image.get("height")
            yield Entry(image["file"], source=MODEL, boxes=boxes, size=size)
        if labelled and not any(box.names for box in drawn):
            raise NoLabels(
                f"{source.path} says where the animals are, but not of what classes.",
                otherwise="Give it as the images to label, with examples of each class.",
            )
        others = sum(box.fault == NO_ANIMAL for box in drawn)
        if others and not labelled and settings.boxes is not False:
            logger.info(
                "%s has %s of people or vehicles, which will be unknown; to label them too, list "
                "person or vehicle in --classes.",
                *(source.path, counted(others, "box")),
            )

    def boxed(self, entries: Sequence[Entry], settings: ReadSettings) -> Sequence[Entry] | None:
        return None if settings.boxes is False else entries  # Even if it detected nothing.

    def _drawn(self, detection: Json, image: Json, content: Json, listed: set[str]) -> Drawn:
        written, info = str(detection.get("category", "")), content.get("info") or {}
        category = str((content.get("detection_categories") or CATEGORIES).get(written, written))
        is_a_label = category not in CATEGORIES.values() or LABELLED_BY in detection
        names = as_names(category) if is_a_label else ()
        source, columns = info.get("detector"), {CATEGORY: category}
        if guesses := detection.get("classifications"):
            best = str(max(guesses, key=lambda guess: number(guess[1]))[0])
            names = as_names((content.get("classification_categories") or {}).get(best, best))
            source, columns["box_classification"] = info.get("classifier"), "".join(names)
        fault = (
            NO_ANIMAL
            if category in _NOT_ANIMALS and not (names or fold(category) in listed)
            else ""
        )
        time = None
        if (frame := detection.get("frame_number")) is not None:
            if (rate := number(image.get("frame_rate"))) > 0 <= number(frame):
                time = round(number(frame) / rate, 3)
            else:
                fault = "its box is in a frame, and the clip has no frame_rate"
        in_shares, box = "confidence" not in detection, detection.get("bbox")
        confidence = number(detection.get("conf", detection.get("confidence", 1)))
        edges = sized(box) if in_shares else bounds(box)
        return Drawn(
            edges,
            names,
            in_shares,
            str(detection.get(LABELLED_BY) or source or MODEL),
            confidence,
            columns,
            time,
            fault,
            detection,
        )


class CamtrapDp(Export):
    """A package whose `media` lists the files, and whose `observations` say what they show."""

    kind = "Camtrap DP observations"

    def accepts(self, source: object) -> bool:
        if not (isinstance(source, JsonFile) and source.is_object_with(resources=list)):
            return False
        names = [one.get("name") for one in source.content["resources"] if isinstance(one, dict)]
        return "media" in names and "observations" in names

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        places = {row["deploymentID"]: row for row in resource_rows(source, "deployments")}
        seen, events = defaultdict(list), defaultdict[str, list[Json]](list)
        for row in resource_rows(source, "observations"):
            if row.get("mediaID"):
                seen[row["mediaID"]].append(row)
            elif row.get("eventID") and not math.isnan(_start(row)):
                insort(events[row["deploymentID"]], row, key=_start)
        if labelled and not any(map(_name, (row for rows in seen.values() for row in rows))):
            raise InputError(
                f"The observations of {source.path} are about whole events, and do not say what "
                "each image shows; export them for each media file."
            )
        for medium in resource_rows(source, "media"):
            if medium["fileMediatype"].startswith(("image/", "video/")):
                rows, deployment = seen[medium["mediaID"]], medium.get("deploymentID", "")
                named = (row for row in rows if row.get("eventID"))
                event = next(named, None) or _event_of(medium, events[deployment])
                known = {**event, **places.get(deployment, {}), **medium}
                columns = {name: known[name] for name in _PASSED_ON if known.get(name)}
                boxes = [self.drawn(row) for row in rows if _name(row) or row.get("bboxX")]
                # A person who named what is there overrules any model, even one that drew a box.
                people = [box for box in boxes if box.source == HUMAN and box.names]
                if any(box.record.get("classifiedBy") != REVIEWER for box in people):
                    boxes = people
                yield Entry(medium["filePath"], boxes=boxes or None, columns=columns)

    def boxed(self, entries: Sequence[Entry], settings: ReadSettings) -> Sequence[Entry] | None:
        """Among boxes, `blank` is no class, but an image that has none."""
        emptied = [
            one._replace(boxes=one.boxes and [box for box in one.boxes if box.names != ("blank",)])
            for one in entries
        ]
        return as_boxes(emptied, settings)

    def drawn(self, row: Json) -> Drawn:
        box = [row.get(column) for column in BOX_COLUMNS]
        is_a_models = row.get("classificationMethod") == "machine"
        source = row.get("classifiedBy") or MODEL if is_a_models else HUMAN
        tagged = re.search(rf"{TIME_TAG}(\d+\.?\d*)", row.get("observationTags", ""))
        edges, time = sized(box) if any(box) else None, float(tagged[1]) if tagged else None
        return Drawn(edges, _name(row), True, source, time=time, record=row)


def _name(row: Json) -> tuple[str, ...]:
    kind = row["observationType"]
    return () if kind == "unclassified" else as_names(row.get("scientificName") or kind)


def _event_of(medium: Json, events: list[Json]) -> Json:
    """Of a deployment's events in the order of their starts, the one that it was taken in."""
    time = _seconds(medium.get("timestamp"))
    started = bisect_right(events, time, key=_start)
    return (
        events[started - 1]
        if started and time <= _seconds(events[started - 1].get("eventEnd"))
        else {}
    )


def _start(event: Json) -> float:
    return _seconds(event.get("eventStart"))


def _seconds(time: Any) -> float:
    try:
        return datetime.fromisoformat(time).timestamp()
    except (TypeError, ValueError, OverflowError):
        return math.nan


def resource_rows(source: JsonFile, name: str) -> Iterator[dict[str, Any]]:
    for resource in (one for one in source.content["resources"] if one["name"] == name):
        path = source.path.parent / resource["path"]
        rows = (cells for _, cells in split_lines(read_lines(path), ",", path))
        header = next(rows, [])
        yield from (dict(zip(header, cells, strict=True)) for cells in rows)
