"""MegaDetector's results, with each label as a classification, as Timelapse reads them."""

from collections.abc import Iterator, Mapping
from itertools import chain

from manyshot.core.errors import UnreadableImage
from manyshot.core.parts import Kind, Part, is_clip
from manyshot.core.summary import Json
from manyshot.images.video import playing
from manyshot.inputs.boxes import LABELLED_BY
from manyshot.inputs.layouts.camera_traps import CATEGORIES, MegaDetector
from manyshot.labels.exports.annotated import TRAP_MEDIA, Annotated, AnnotatedImages, Says, Shape
from manyshot.labels.exports.documents import write_json
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Target
from manyshot.labels.exports.numbering import numbered
from manyshot.labels.exports.original import Original, source_in
from manyshot.labels.exports.sightings import BLANK, HUMAN, VEHICLE, kind_seen

_VERSION = "1.6"
_CATEGORY_OF = {HUMAN: "person", VEHICLE: "vehicle"}


def write_megadetector(rows: ExportedRows, target: Target) -> Facts:
    source = source_in(rows.table, MegaDetector)
    content = source.content if source else []
    is_microsofts = bool(content) and isinstance(content, list)
    images = AnnotatedImages(rows, "MegaDetector's format", TRAP_MEDIA, sized=is_microsofts)
    original = Original(MegaDetector(), source, images)
    file: Json = content if isinstance(content, dict) else {"info": {}, "images": content}
    info = file["info"] = file.get("info") or {"format_version": _VERSION}
    if rows.models:
        info["classifier"] = " + ".join(sorted(rows.models))
    name_of, detections = original.naming(file, target.path), _Detections(file, rows.classes)

    def new_images() -> Iterator[Json]:
        """Changes the file's own as it goes."""
        for image in images:
            position = original.position(image)
            entry = {"file": name_of(image.path)} if position is None else file["images"][position]
            try:
                detections.write(entry, image, original.records(image))
            except UnreadableImage as error:
                images.unreadable.add(f"{image.path}: {error}")
            if position is None and "detections" in entry:
                yield entry

    new = list(new_images()) if source else new_images()
    for entry in file["images"]:
        if any("confidence" in one for one in entry.get("detections") or ()):
            entry |= {"detections": None, "failure": "Its boxes are in pixels of an unknown size."}
    write_json(target.path, file | {"images": chain(file.pop("images"), new)})
    return images.summary()


class _Detections:
    """Adds the categories to a file, and then writes each image's detections."""

    def __init__(self, file: Json, classes: list[str]) -> None:
        kinds = file["detection_categories"] = file.get("detection_categories") or {**CATEGORIES}
        self._kinds = numbered([*dict.fromkeys([*CATEGORIES.values(), *kinds.values()])], kinds)
        kinds |= {key: name for name, key in self._kinds.items() if key not in kinds}
        # Timelapse refuses a file whose first class is also a category of detection.
        named = [name for name in classes if name not in self._kinds]
        had = file["classification_categories"] = file.get("classification_categories") or {}
        self._classes = {name: str(key) for name, key in numbered(named, had).items()}
        added = {key: name for name, key in self._classes.items() if key not in had}
        had |= added
        if descriptions := file.get("classification_category_descriptions"):
            descriptions |= added

    def write(self, entry: Json, image: Annotated, records: Mapping[Part, list[Json]]) -> None:
        """Raises `UnreadableImage`."""
        self._convert(image, records)
        shapes = [*image.decided(), *image.shapes(Says.BOX_ONLY)]
        if not (shapes or (image.is_finished and not entry.get("failure"))):
            return
        if is_clip(image.path.name) and not entry.get("frame_rate"):
            with playing(image.item) as clip:
                entry["frame_rate"] = round(len(clip.index.times) / clip.index.seconds, 3)
            frames = {_frame(entry, shape) for shape in image.shapes(*Says)}
            entry["frames_processed"] = sorted(frames)
        found: list[Json] = entry.get("detections") or []
        for shape in image.decided():
            held = records[shape.part]
            if not shape.labels:
                found = [one for one in found if not any(one is gone for gone in held)]
            elif held or shape.part.region or {*map(kind_seen, shape.labels)} != {BLANK}:
                if not held:
                    found += (held := [self._new(entry, image, shape)])
                for detection in held:
                    self._classify(detection, shape)
        unnamed = image.shapes(Says.BOX_ONLY)
        found += (self._new(entry, image, shape) for shape in unnamed if not records[shape.part])
        entry["detections"] = found
        entry.pop("failure", None)
        if "max_detection_conf" in entry:
            entry["max_detection_conf"] = max((one.get("conf", 0) for one in found), default=0.0)

    def _convert(self, image: Annotated, records: Mapping[Part, list[Json]]) -> None:
        """Microsoft's form has corners in pixels, and names its categories."""
        for part, held in records.items():
            for one in (one for one in held if "confidence" in one):
                kind = self._kinds.get(one.get("category", ""), self._kinds["animal"])
                sure = float(one.pop("confidence"))
                one |= {"category": kind, "conf": sure, "bbox": image.shares(part.region)}

    def _new(self, entry: Json, image: Annotated, shape: Shape) -> Json:
        seen = kind_seen(shape.labels[0] if shape.labels else shape.category)
        sure = shape.box_confidence if shape.part.kind is Kind.BOX else shape.confidence
        frame = {"frame_number": _frame(entry, shape)} if is_clip(image.path.name) else {}
        return {
            "category": self._kinds[_CATEGORY_OF.get(seen, "animal")],
            "conf": _or_certain(sure),
            "bbox": image.shares(shape.part.region),
            **frame,
        }

    def _classify(self, detection: Json, shape: Shape) -> None:
        detection.pop("classifications", None)
        if detection.get("category") not in map(self._kinds.get, CATEGORIES.values()):
            detection["category"] = self._kinds["animal"]  # It named a species.
        for label in shape.labels:
            if label in self._kinds:
                detection["category"] = self._kinds[label]
            else:
                guess = [self._classes[label], _or_certain(shape.confidence)]
                detection.setdefault("classifications", []).append(guess)
        detection[LABELLED_BY] = shape.source


def _frame(entry: Json, shape: Shape) -> int:
    """That which shows at its time, which was rounded to the millisecond."""
    return int(((shape.part.time or 0) + 0.001) * float(entry["frame_rate"]))


def _or_certain(confidence: float | None) -> float:
    """The format has no way to leave one out."""
    return 1.0 if confidence is None else float(confidence)
