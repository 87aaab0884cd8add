"""GeoJSON: on the ground for a GeoTIFF, and for any other image in pixels, as QuPath reads it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.parts import Box, Kind
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import filling
from manyshot.core.summary import Json
from manyshot.images.georeference import Georeference, georeference_of
from manyshot.inputs.boxes import LABELLED_BY
from manyshot.inputs.layouts.geojson import CRS, GEOJSON, GeoJson, is_qupaths
from manyshot.inputs.tables.locating import paths_from
from manyshot.labels.exports.annotated import STILLS, Annotated, AnnotatedImages, Shape
from manyshot.labels.exports.documents import write_json
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Target
from manyshot.labels.exports.file_names import UniqueNames, safe_name
from manyshot.labels.exports.original import Original, sources_in

logger = logging.getLogger(__name__)

_IN_PIXELS, _UNNAMED = "pixels", "a system with no EPSG code"


def write_geojson(rows: ExportedRows, target: Target) -> Facts:
    """One file, or in a folder, a file for each image."""
    images = AnnotatedImages(rows, "GeoJSON", STILLS, sized=True)
    sources = [Original(GeoJson(), one, images) for one in sources_in(rows.table, GeoJson)]
    systems = {_system(_ground(image, _own(image, sources))) for image in images}
    if _UNNAMED in systems:
        logger.warning("A GeoTIFF has no EPSG code, so give the export its CRS in your GIS.")
    if target.path.suffix.lower() in (GEOJSON, ".json"):
        if len(systems) > 1:
            raise InputError(
                f"One file cannot hold shapes in {' and in '.join(sorted(systems))}; name a "
                "folder, with --format geojson, to get a file for each image."
            )
        if systems == {_IN_PIXELS} and sum(1 for _ in images) > 1:
            logger.info("QuPath needs a file for each image, which a folder as the output gives.")
        name_of = paths_from(target.path.parent)
        write_json(target.path, _collection(images, sources, name_of))
        return images.summary()
    names, name_of = UniqueNames(), paths_from(target.path)
    with filling(target.path) as draft:
        for image in (image for image in images if image.is_known or _own(image, sources)):
            name = names.take("", safe_name(image.path.stem) + GEOJSON)
            write_json(draft / name, _collection([image], sources, name_of))
    return images.summary()


def _collection(
    images: Iterable[Annotated], originals: Sequence[Original], name_of: Callable[[AnyPath], str]
) -> Json:
    """An image that has no shape is still among its `images`."""

    def known() -> Iterator[Annotated]:
        return (image for image in images if image.is_known or _own(image, originals))

    first = next(iter(images))
    file: Json = {"type": "FeatureCollection"}
    content = (own := _own(first, originals)) and own.source and own.source.content
    if isinstance(content, dict) and content["type"] == file["type"]:
        file |= content
    if (ground := _ground(first, own)) and ground.epsg:
        file["crs"] = {"type": "name", "properties": {"name": f"{CRS}{ground.epsg}"}}
    features = (_features(image, name_of(image.path), _own(image, originals)) for image in known())
    listed = (name_of(image.path) for image in known())
    return file | {"images": listed, "features": chain.from_iterable(features)}


def _own(image: Annotated, originals: Sequence[Original]) -> Original | None:
    return next((one for one in originals if one.position(image) is not None), None)


def _ground(image: Annotated, original: Original | None) -> Georeference | None:
    """None for pixels, which QuPath's own shapes are in even on a GeoTIFF."""
    if original and (features := original.all_records(image)) and all(map(is_qupaths, features)):
        return None
    try:
        return georeference_of(image.item)
    except UnreadableImage as error:
        raise InputError(f"{image.path} cannot be read: {error}.") from error


def _features(image: Annotated, name: str, original: Original | None) -> Iterator[Json]:
    ground, rejected = _ground(image, original), set[int]()
    records = original.records(image) if original else {}
    for shape in image.decided():
        held = records.get(shape.part, [])
        if not shape.labels:
            rejected |= {*map(id, held)}
        elif held:
            for feature in held:
                _relabel(feature, shape, ground)
        else:
            box = shape.part.region or Box(0, 0, *image.size)
            kind = {} if ground else {"objectType": _object_type(shape)}
            properties = {"image": name, **kind} | ({} if shape.part.region else {"whole": True})
            feature = {"type": "Feature", "geometry": _polygon(box, ground)}
            yield _relabel(feature | {"properties": properties}, shape, ground)
    for feature in original.all_records(image) if original else ():
        if id(feature) not in rejected:
            yield feature | {"properties": (feature.get("properties") or {}) | {"image": name}}


def _relabel(feature: Json, shape: Shape, ground: Georeference | None) -> Json:
    properties = feature["properties"] = feature.get("properties") or {}
    label = ";".join(shape.labels)
    properties |= {"label": label, "confidence": shape.confidence, LABELLED_BY: shape.source}
    if not ground:
        if (properties.get("classification") or {}).get("name") != label:  # Or its colour stays.
            properties["classification"] = {"name": label}
        if isinstance(measured := properties.setdefault("measurements", {}), dict):
            measured.pop("confidence", None)
            measured |= {} if shape.confidence is None else {"confidence": shape.confidence}
    return feature


def _object_type(shape: Shape) -> str:
    """QuPath lets a person edit annotations, but is slow with many."""
    if shape.part.kind is Kind.TILE:
        return "tile"
    return "annotation" if shape.is_human or not shape.part.region else "detection"


def _polygon(box: Box, ground: Georeference | None) -> Json:
    """Counterclockwise, as the standard asks."""
    left, top, right, bottom = box.corners
    ring: list[tuple[float, float]] = [(left, top), (right, top), (right, bottom), (left, bottom)]
    if ground:
        ring = [ground.to_ground(*corner) for corner in ring][:: -1 if ground.is_mirrored else 1]
    return {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}


def _system(ground: Georeference | None) -> str:
    return _IN_PIXELS if not ground else f"EPSG:{ground.epsg}" if ground.epsg else _UNNAMED
