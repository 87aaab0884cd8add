"""GeoJSON, as QuPath, a GIS or `export` writes it. Each shape is read as the box around it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN
from manyshot.images.georeference import Georeference, georeference_of
from manyshot.inputs.boxes import LABELLED_BY, Drawn, Entry, bounds
from manyshot.inputs.class_names import split_label
from manyshot.inputs.labelled import MODEL
from manyshot.inputs.layouts.exports import Export, JsonFile, located
from manyshot.inputs.tables.doubts import on_trial
from manyshot.inputs.tables.values import as_names
from manyshot.inputs.tables.vocabulary import heads_labels

GEOJSON = ".geojson"
CRS = "urn:ogc:def:crs:EPSG::"
"""What an EPSG code follows in the name of a file's coordinate system."""

_WGS_84 = "4326"


class GeoJson(Export):
    """A shape is of the `image` in its properties, or else of the one named as the file is."""

    kind = "GeoJSON shapes"

    def accepts(self, source: object) -> bool:
        content = source.content if isinstance(source, JsonFile) else None
        first = content[0] if isinstance(content, list) and content else content
        return isinstance(first, dict) and first.get("type") in ("FeatureCollection", "Feature")

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        file = source.content if isinstance(source.content, dict) else {"features": source.content}
        features = defaultdict(list, {name: [] for name in file.get("images", ())})
        for one in file.get("features", [file]):
            features[(one.get("properties") or {}).get("image") or source.path.stem].append(one)
        with on_trial():
            images = list(located(source.path, [Entry(name) for name in features], settings))
        for entry, item in images:
            some = features[entry.image]
            ground = _ground(source, file, item) if not all(map(is_qupaths, some)) else None
            yield entry._replace(boxes=[_drawn(one, ground, settings) for one in some])


def _ground(source: JsonFile, file: Json, image: Item) -> Georeference | None:
    """None if the shapes are in pixels."""
    ground = None
    with suppress(UnreadableImage):  # Its rows will say so.
        ground = georeference_of(image)
        named = ((file.get("crs") or {}).get("properties") or {}).get("name", "")
        code = named.rpartition(":")[2].replace("CRS84", _WGS_84)
        if code and not ground:
            raise InputError(f"{source.path} is in {named}, but {image.name} is no GeoTIFF.")
        if ground and ground.epsg and (code or _WGS_84) != str(ground.epsg):
            raise InputError(
                f"{source.path} is in {named or 'WGS 84'}, but {image.name} is in "
                f"EPSG:{ground.epsg}; save the shapes in that system."
            )
    return ground


def is_qupaths(feature: Json) -> bool:
    return bool(
        (feature.get("properties") or {}).keys() & {"objectType", "object_type", "isLocked"}
    )


def _drawn(feature: Json, ground: Georeference | None, settings: ReadSettings) -> Drawn:
    said = feature.get("properties") or {}
    if isinstance(name := said.get(settings.label_column or "classification"), dict):
        name = name.get("name") or ": ".join(name.get("names", ()))
    name = name or next((said[key] for key in said if key != LABELLED_BY and heads_labels(key)), "")
    names = as_names(split_label(name) if LABELLED_BY in said else name)
    is_detected = said.get("objectType") in ("detection", "cell", "tile")
    source = str(said.get(LABELLED_BY) or (MODEL if is_detected else HUMAN))
    points = _points((feature.get("geometry") or {}).get("coordinates") or [])
    edges = bounds(ground.to_pixels(*point) if ground else point for point in points)
    return Drawn(None if said.get("whole") is True else edges, names, source=source, record=feature)


def _points(coordinates: list[Any]) -> Iterator[tuple[float, float]]:
    if coordinates and not isinstance(coordinates[0], list):
        yield coordinates[0], coordinates[1]
    else:
        yield from (point for inner in coordinates for point in _points(inner))
